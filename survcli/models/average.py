"""Every fitted neural model of a table is a weighted average of one or more trained networks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch

from survcli.arrays import Floats
from survcli.data.embedding import Embedding
from survcli.data.inputs import Inputs
from survcli.losses.base import Loss
from survcli.models.base import Arrays, Estimator, LossModel, Model, load_weights, under, weights_of
from survcli.settings import Settings
from survcli.training.network import Architecture, Member, Network
from survcli.training.settings import Optimizer
from survcli.training.task import Trained

CELLS_PER_CHUNK = 2**16


@dataclass(frozen=True)
class Block:
    """A block holds networks of one architecture. They predict on the CPU in float64, wherever they were trained."""

    architecture: Architecture
    network: Network
    shares: Floats  # each member's weight in the average

    @classmethod
    def blank(cls, architecture: Architecture, shares: Sequence[float], inputs: int, loss: Loss) -> "Block":
        """Return a block of untrained networks, into which weights can be loaded."""
        members = [Member(architecture, Optimizer.model_construct(), (0,))] * len(shares)
        return cls(architecture, architecture.network(members, inputs, loss).double(), np.array(shares))

    @classmethod
    def of(
        cls, architecture: Architecture, trained: Sequence[Trained], share: float, inputs: int, loss: Loss
    ) -> "Block":
        """Return a block of the trained networks, which divide the `share` of the average equally."""
        block = cls.blank(architecture, [share / len(trained)] * len(trained), inputs, loss)
        block.network.load_members([member.weights for member in trained])
        return block

    def member_outputs(self, x: Floats) -> Floats:
        """Return each network's outputs, [members, rows, outputs]."""
        with torch.no_grad():
            return np.concatenate([self.network(torch.from_numpy(part).double()).numpy() for part in _chunks(x)], 1)

    def centred_outputs(self, x: Floats, loss: Loss) -> Floats:
        """Return the `member_outputs`, after moving the networks to agree on zero if the loss has no intercept."""
        outputs = self.member_outputs(x)
        if not loss.has_intercept:
            means = outputs.mean(1, keepdims=True)
            self.network.bias.data -= torch.from_numpy(means)
            outputs -= means
        return outputs

    def with_share(self, share: float) -> "Block":
        return replace(self, shares=self.shares * share / self.shares.sum())


@dataclass
class Average(LossModel):
    """The outputs are the weighted sum of the outputs of all the blocks' networks."""

    blocks: list[Block]
    embedding: Embedding | None = None

    def outputs(self, x: Floats) -> Floats:
        means = []
        for chunk in _chunks(x):
            inputs = self.embedding(chunk) if self.embedding else chunk
            means.append(sum(np.tensordot(block.shares, block.member_outputs(inputs), 1) for block in self.blocks))
        return np.concatenate(means)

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
            architecture = cast(Architecture, Settings.restore(saved["architecture"]))
            block = Block.blank(architecture, saved["shares"], width, loss)
            load_weights(block.network, under(f"{number}.", arrays))
            blocks.append(block)
        return cls(estimator, inputs, loss, blocks, embedding)


def _chunks(x: Floats) -> list[Floats]:
    """Split the rows into chunks, so that memory does not grow with the cohort."""
    rows = int(np.clip(CELLS_PER_CHUNK // x.shape[1], 256, 4096))
    return np.split(x, range(rows, len(x), rows))
