"""What the engine runs: a course of training in plain torch, which can stop and go on at the end of any epoch."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from survcli.training import checkpoints
from survcli.training.settings import Trainer

Snapshot = dict[str, Any]  # tensors and plain values


@dataclass(frozen=True)
class Ranks:
    """This process's place among those that train together."""

    rank: int = 0
    size: int = 1

    def share(self, count: int) -> slice:
        """Its own of `count` items. The shares may differ in length, so that no item is repeated."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def total(self, tensor: Tensor) -> Tensor:
        """Sum over the ranks, in place."""
        if self.size > 1:
            torch.distributed.all_reduce(tensor)
        return tensor


class Course(nn.Module):
    def __init__(self, trainer: Trainer, seed: int, epochs: int, steps: int) -> None:
        super().__init__()
        self.trainer, self.seed, self.epochs, self.steps = trainer, seed, epochs, steps

    @abstractmethod
    def start(self, device: torch.device, ranks: Ranks) -> None:
        """Called once the parameters are on the device."""

    @abstractmethod
    def step(self, number: int) -> None:
        """One of the epoch's `steps`, from 0."""

    @abstractmethod
    def has_finished(self, epochs: int) -> bool:
        """Whether to stop early, asked after each epoch."""

    @abstractmethod
    def snapshot(self) -> Snapshot:
        """All that changes in training, apart from torch's random state."""

    @abstractmethod
    def restore(self, snapshot: Snapshot) -> None: ...

    def run(self, advance: Callable[[int], None]) -> Snapshot:
        """Train, from this fit's checkpoint if it has one, telling `advance` of each epoch."""
        with checkpoints.next_checkpoint() as checkpoint:
            saved = checkpoint.read()
            if saved is None or not saved["finished"]:
                from survcli.training.engine import fit  # Lightning takes seconds to import

                saved = fit(self, checkpoint, saved, advance)
            else:
                advance(self.epochs)
        return saved["course"]
