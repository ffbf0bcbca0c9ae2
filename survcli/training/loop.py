"""A training loop is plain torch code that the engine can stop, and resume, at the end of any epoch."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from survcli.training.settings import Trainer

State = dict[str, Any]  # tensors and JSON values, nested in dicts and lists


@dataclass(frozen=True)
class Ranks:
    """Ranks gives this process's place among the processes that train together."""

    rank: int = 0
    world_size: int = 1

    def shard(self, count: int) -> slice:
        """Return this rank's slice of `count` items. The slices may differ in length, so that no item repeats."""
        return slice(count * self.rank // self.world_size, count * (self.rank + 1) // self.world_size)

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Sum the tensor over all ranks, in place, and return it."""
        if self.world_size > 1:
            torch.distributed.all_reduce(tensor)
        return tensor


class TrainingLoop(nn.Module):
    """A training loop holds a network, its data and its optimiser. `engine.fit` calls its hooks."""

    def __init__(self, trainer: Trainer, seed: int, max_epochs: int, steps_per_epoch: int) -> None:
        super().__init__()
        self.trainer, self.seed, self.max_epochs, self.steps_per_epoch = trainer, seed, max_epochs, steps_per_epoch

    @abstractmethod
    def inputs(self) -> object:
        """Return the data and settings that determine the result. Their digest names the checkpoint.

        Initial weights are left out, and their seeds and settings stand for them: they can differ by rounding from
        one node to another.
        """

    @abstractmethod
    def setup(self, device: torch.device, ranks: Ranks) -> None:
        """Build the optimiser and the tensors of the data. The parameters are already on `device`."""

    @abstractmethod
    def training_step(self, batch: int) -> None:
        """Take one optimiser step. `batch` counts from 0 within the epoch."""

    def losses(self) -> dict[str, Tensor]:
        """Return `train_loss` and any `val_loss` of the latest epoch, as single numbers on the device."""
        return {}

    @abstractmethod
    def should_stop(self, epochs: int) -> bool:
        """Return whether to stop early, now that `epochs` epochs are done."""

    @abstractmethod
    def checkpoint_state(self) -> State:
        """Return everything that changes in training, apart from torch's random state."""

    def checked(self, state: State) -> State:
        """Return a saved state for the present code of any plug-ins, or refuse it if they no longer behave alike."""
        return state

    @abstractmethod
    def load_checkpoint_state(self, state: State) -> None:
        """Restore what `checkpoint_state` returned. The engine calls this after `setup`."""
