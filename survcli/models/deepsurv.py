"""`model=deepsurv` is the deep perceptron of Katzman et al. (2018)."""

from collections.abc import Hashable, Sequence
from typing import Annotated, Any, Literal, cast

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from survcli.errors import counted
from survcli.losses.base import Loss
from survcli.models.layers import DenseLayer, Layers
from survcli.models.neural import Dropout, Hidden, NeuralEstimator
from survcli.training.network import Member, Network


class DeepSurv(NeuralEstimator):
    depth: Annotated[int, Field(ge=1, le=16)]
    hidden: Hidden
    activation: Literal["relu", "selu"]
    batch_norm: bool | None
    dropout: Dropout
    weight_decay: NonNegativeFloat

    @property
    def label(self) -> str:
        return f"DeepSurv with {counted(self.depth, 'layer')} of {self.hidden} units"

    @property
    def details(self) -> str:
        norm = " after batch normalisation" if self.normalises else ""
        return f"{self.activation.upper()}{norm}, dropout {self.dropout:g}, weight decay {self.weight_decay:g}"

    @property
    def normalises(self) -> bool:
        """Return whether batch normalisation is used. By default it is with ReLU, since SELU normalises itself."""
        return self.activation == "relu" if self.batch_norm is None else self.batch_norm

    @property
    def units(self) -> int:
        return self.depth * self.hidden

    @property
    def family(self) -> Hashable:
        return DeepSurv, self.depth, self.hidden, self.activation, self.normalises

    @property
    def search_space(self) -> dict[str, Any]:
        return {
            "model.depth": [1, 2],
            "model.hidden": [16, 32],
            "model.batch_norm": [False],
            "model.dropout": {"low": 0, "high": 0.5},
            "model.weight_decay": {"low": 0.3, "high": 100, "log": True},
            "optimizer.lr": {"low": 0.01, "high": 0.1, "log": True},
        }

    def network(self, members: Sequence[Member], inputs: int, loss: Loss) -> Network:
        return Perceptron(self, members, inputs, loss)


class Perceptron(Network):
    """The members have the same layers, but each has its own dropout rate and weight decay."""

    is_replayable = is_portable = True

    def __init__(self, shape: DeepSurv, members: Sequence[Member], inputs: int, loss: Loss) -> None:
        super().__init__(len(members), loss)
        own = [cast(DeepSurv, member.architecture) for member in members]
        sizes = [inputs, *[shape.hidden] * shape.depth, loss.outputs]
        streams = [member.rng() for member in members]
        self.layers = Layers(streams, sizes, shape.activation, shape.normalises, [each.dropout for each in own])
        self.weight_decay = [each.weight_decay for each in own]

    def penalty(self, name: str) -> Tensor | float:
        return torch.tensor(self.weight_decay) if Layers.is_weight(name) else 0.0

    def dense_layers(self, member: int) -> list[DenseLayer]:
        return self.layers.dense(member)

    def body(self, x: Tensor, rows: Tensor | None) -> Tensor:
        return self.layers(x, rows)
