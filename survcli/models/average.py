"""The fitted form of every neural model: a weighted average of one or more trained networks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch

from survcli.arrays import Floats
from survcli.data.embedding import Embedding
from survcli.data.inputs import Inputs
from survcli.losses.base import Loss
from survcli.models.base import Arrays, Estimator, LossModel, Model, load_weights, under, weights_of
from survcli.settings import Settings
from survcli.training.early_stopping import Trained
from survcli.training.network import Architecture, Member, Network
from survcli.training.settings import Optimizer

CELLS_PER_BLOCK = 2**16


@dataclass(frozen=True)
class Block:
    """Networks of one architecture, which predict on the CPU in float64 wherever they were trained."""

    architecture: Architecture
    network: Network
    shares: Floats  # each member's weight in the average

    @classmethod
    def blank(cls, architecture: Architecture, shares: Sequence[float], inputs: int, loss: Loss) -> "Block":
        members = [Member(architecture, Optimizer.model_construct(), (0,))] * len(shares)
        return cls(architecture, architecture.network(members, inputs, loss).double(), np.array(shares))

    @classmethod
    def of(
        cls, architecture: Architecture, trained: Sequence[Trained], share: float, inputs: int, loss: Loss
    ) -> "Block":
        block = cls.blank(architecture, [share / len(trained)] * len(trained), inputs, loss)
        block.network.load_members([member.weights for member in trained])
        return block

    def each(self, x: Floats) -> Floats:
        """[members, patients, outputs]."""
        with torch.no_grad():
            return np.concatenate([self.network(torch.from_numpy(part)).numpy() for part in _parts(x)], 1)


@dataclass
class Average(LossModel):
    blocks: list[Block]
    embedding: Embedding | None = None

    def outputs(self, x: Floats) -> Floats:
        parts = map(self.embedding, _parts(x)) if self.embedding else _parts(x)
        return np.concatenate(
            [np.sum([np.tensordot(block.shares, block.each(part), 1) for block in self.blocks], 0) for part in parts]
        )

    def arrays(self) -> Arrays:
        arrays = {f"embedding.{name}": array for name, array in vars(self.embedding).items()} if self.embedding else {}
        for number, block in enumerate(self.blocks):
            arrays |= weights_of(block.network, f"{number}.")
        return arrays

    def state(self) -> dict[str, Any]:
        blocks = [{"architecture": cast(Settings, b.architecture).dump(), "shares": b.shares} for b in self.blocks]
        return super().state() | {"blocks": blocks}

    @classmethod
    def load(cls, estimator: Estimator, inputs: Inputs, arrays: Arrays, state: dict[str, Any]) -> Model:
        loss, stored = Loss.restore(state["loss"]), under("embedding.", arrays)
        embedding = Embedding(**stored) if stored else None
        width = embedding.center.size if embedding else len(inputs.encoder.terms)
        blocks = []
        for number, saved in enumerate(state["blocks"]):
            block = Block.blank(
                cast(Architecture, Settings.restore(saved["architecture"])), saved["shares"], width, loss
            )
            load_weights(block.network, under(f"{number}.", arrays))
            blocks.append(block)
        return cls(estimator, inputs, loss, blocks, embedding)


def _parts(x: Floats) -> list[Floats]:
    rows = int(np.clip(CELLS_PER_BLOCK // x.shape[1], 256, 4096))
    return np.split(x, range(rows, len(x), rows))
