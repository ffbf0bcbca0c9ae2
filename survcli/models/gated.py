"""`model=gated` is a linear term plus one hidden layer, f(z) = β·u + Σ v·(√(1 + (w·u + b)²) − 1) + c, with u = g ⊙ z.

The gates g and the weights behind them all have ridge penalties, which together remove useless covariates. A unit is a
square near zero, so a few hundred patients are enough for it to find an interaction or a U shape.
"""

from collections.abc import Hashable, Sequence
from typing import Any, cast

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from survcli.errors import counted
from survcli.losses.base import Loss
from survcli.models.mlp import Mlp, OneHiddenLayer
from survcli.training.network import Member, Network


class Gated(Mlp):
    linear_penalty: NonNegativeFloat
    layer_penalty: NonNegativeFloat
    gate_penalty: PositiveFloat

    @property
    def label(self) -> str:
        return f"a gated network with {counted(self.hidden, 'hidden unit')}"

    @property
    def details(self) -> str:
        return (
            "smooth absolute values beside a linear term, with a gate on each covariate; ridge penalties of "
            f"{self.layer_penalty:g} on the layer, {self.linear_penalty:g} on the linear term and "
            f"{self.gate_penalty:g} on the gates"
        )

    @property
    def family(self) -> Hashable:
        return Gated

    @property
    def search_space(self) -> dict[str, Any]:
        penalty = {"low": 1, "high": 30, "log": True}
        return super().search_space | {"model.layer_penalty": penalty, "model.gate_penalty": penalty}

    def network(self, members: Sequence[Member], inputs: int, loss: Loss) -> Network:
        return GatedLayer(members, inputs, loss)


class GatedLayer(OneHiddenLayer):
    activation = "smooth_abs"
    input_limit = 4.0  # in sd; nothing else bounds the hazard of a patient with one wild value

    directions: Tensor

    def __init__(self, members: Sequence[Member], inputs: int, loss: Loss) -> None:
        super().__init__(members, inputs, loss)
        self.shapes = [cast(Gated, member.architecture) for member in members]
        self.register_buffer("directions", torch.tensor(loss.linear_directions).float(), persistent=False)
        # The shifts b have no penalty, and so are a parameter of their own.
        self.hidden, self.shift = (nn.Parameter(each.clone()) for each in self.hidden.data.split([inputs, 1], 1))
        self.gate = nn.Parameter(torch.ones(len(members), inputs))
        self.linear = nn.Parameter(torch.zeros(len(members), len(self.directions), inputs))

    def owner(self, name: str) -> Tensor:
        return super().owner("bias" if name in ("gate", "linear") else name)

    def penalty(self, name: str) -> Tensor | float:
        if name in ("bias", "shift"):
            return 0.0
        key = {"gate": "gate_penalty", "linear": "linear_penalty"}.get(name, "layer_penalty")
        return torch.tensor([getattr(shape, key) for shape in self.shapes])

    def unit_weights(self) -> Tensor:
        return torch.cat([self.hidden * self.gate.index_select(0, self.unit_owner), self.shift], 1)

    def linear_term(self) -> Tensor:
        return self.directions.T @ (self.linear * self.gate[:, None])

    def body(self, x: Tensor, rows: Tensor | None) -> Tensor:
        x = x.clamp(-self.input_limit, self.input_limit)
        linear = (self.linear_term().flatten(0, 1) @ x.T).unflatten(0, (len(self.gate), -1)).mT
        return super().body(x, rows) + linear
