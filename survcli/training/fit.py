"""A fit is a LightningModule that trains one network, or one population, and keeps its best weights."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DataLoader, IterableDataset

from survcli.errors import InputError
from survcli.training import hooks
from survcli.training.checkpoints import State
from survcli.training.settings import Optimizer, Trainer


class FitData:
    """A fit's data lie outside its module, so that Lightning neither saves them nor averages them with the weights."""

    def __init__(self, seed: int, steps_per_epoch: int) -> None:
        self.rng, self.steps_per_epoch = np.random.default_rng(seed), steps_per_epoch

    def __deepcopy__(self, copies: dict[int, Any]) -> "FitData":
        """Share the data with the copy of the module that weight averaging makes."""
        return self

    @abstractmethod
    def move_to(self, device: torch.device) -> None:
        """Put on the device whatever stays there throughout the fit."""

    @abstractmethod
    def training_batches(self) -> Iterator[Any]:
        """Yield the batches of a new epoch, on the device."""

    @abstractmethod
    def validation_batch(self) -> Any:
        """Return all the validation patients. They are one batch, because a risk set spans them all."""


class Fit(pl.LightningModule):
    """A subclass gives the optimisers, the step and the validation. `engine.train_or_resume` runs it."""

    is_one_step = False  # whether all the epochs run in one of Lightning's steps

    def __init__(
        self, network: nn.Module, data: FitData, settings: Trainer, schedule: Optimizer, seed: int, max_epochs: int
    ) -> None:
        """`schedule` gives the learning rate that Lightning sees in each epoch."""
        super().__init__()
        self.network: Any = network
        self.data: Any = data
        self.settings, self.schedule, self.seed, self.max_epochs = settings, schedule, seed, max_epochs
        self.strict_loading = False  # `load_checkpoint_state` restores the weights, even if a plug-in has renamed them
        self.epochs = 0  # that are finished
        self.uncounted_epochs = 0  # those of a checkpoint that lacks Lightning's counters
        self.is_done = False
        self.initial_checksum = self._checksum() if settings.averages_weights else None

    @abstractmethod
    def inputs(self) -> object:
        """Return the data and settings that determine the result. Their digest names the checkpoint.

        Initial weights are left out, and their seeds and settings stand for them: they can differ by rounding from
        one node to another.
        """

    @abstractmethod
    def new_optimizers(self) -> list[torch.optim.Optimizer]:
        """Build the optimisers. The network and the data are already on the device."""

    @abstractmethod
    def validate(self, batch: Any) -> None:
        """Compute the validation cost at the end of an epoch."""

    @abstractmethod
    def should_stop(self) -> bool:
        """Return whether to stop early, after the latest validation. This may make the host wait for the device."""

    @abstractmethod
    def keep_present_weights(self) -> None:
        """Validate the weights as they are now, and keep them in place of the best ones."""

    @abstractmethod
    def losses(self) -> dict[str, Tensor]:
        """Return `train_loss`, `lr` and any `val_loss` of the latest epoch, as single numbers on the device."""

    @abstractmethod
    def concordance(self, batch: Any) -> float | None:
        """Return Harrell's C of the patients who were just validated, or None if they have no times to an event."""

    @abstractmethod
    def checkpoint_state(self) -> State:
        """Return everything that changes in training, apart from Lightning's own state and torch's random state."""

    @abstractmethod
    def checked(self, state: State) -> State:
        """Return a saved state for the present code of any plug-ins, or refuse it if they no longer behave alike."""

    @abstractmethod
    def load_checkpoint_state(self, state: State) -> None:
        """Restore what `checkpoint_state` returned."""

    def release(self) -> None:
        """Let go of every tensor. Lightning's trainer holds this module until the next garbage collection."""
        del self.network, self.data

    def learning_rate(self, epoch: int) -> float:
        """Return the scheduled learning rate. A fit of fewer epochs than the trainer's keeps the trainer's schedule."""
        return float(self.schedule.learning_rate(epoch, max(self.max_epochs, self.settings.max_epochs)))

    def configure_optimizers(self) -> Any:
        self.data.move_to(self.device)
        optimizers = self.new_optimizers()
        if self.schedule.is_constant or self.is_one_step:
            return optimizers

        def factor(epoch: int) -> float:
            return self.learning_rate(self.uncounted_epochs + epoch) / self.schedule.lr

        return optimizers, [LambdaLR(optimizer, factor) for optimizer in optimizers]

    def train_dataloader(self) -> DataLoader:
        return batch_loader(lambda: self.data.training_batches(), self.data.steps_per_epoch)

    def val_dataloader(self) -> Any:
        return batch_loader(lambda: iter([self.data.validation_batch()]), 1)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        """Return the batch as it is, since it was made on the device."""
        return batch

    def on_train_start(self) -> None:
        self.train()

    def validation_step(self, batch: Any) -> None:
        self.validate(batch)
        self.end_epoch()
        if not self.settings.has_hooks:  # Logging would make the host wait for the device, and nothing would see it.
            return
        metrics: dict[str, Any] = self.losses()
        if (concordance := self.concordance(batch)) is not None:
            metrics["val_c_index"] = concordance
        self.log_dict(metrics, prog_bar=True, batch_size=1)

    def end_epoch(self) -> None:
        self.epochs += 1
        self.is_done = self.should_stop() or self.epochs == self.max_epochs

    def on_train_epoch_end(self) -> None:
        self.trainer.should_stop |= self.is_done
        if self.settings.callbacks:
            hooks.check_monitors(self.trainer)

    @torch.no_grad()
    def keep_average(self) -> None:
        """Make the average that a callback has put in the network the result of the fit."""
        hooks.check_average_was_applied(self.trainer, self.max_epochs - self.epochs)
        if self._checksum() == self.initial_checksum:
            raise InputError(
                f"the average of the weights never moved from the initial weights in {self.epochs:,} epochs.\n"
                "Start the averaging sooner, or lower its decay."
            )
        self.eval()
        self.keep_present_weights()

    def _checksum(self) -> list[float]:
        return [float(each.detach().cpu().double().nan_to_num().sum()) for each in self.parameters()]


class _Batches(IterableDataset):
    """Each pass over this data set calls `draw` for its batches."""

    def __init__(self, draw: Callable[[], Iterator[Any]], length: int) -> None:
        self.draw, self.length = draw, length

    def __iter__(self) -> Iterator[Any]:
        return self.draw()

    def __len__(self) -> int:
        return self.length


def batch_loader(draw: Callable[[], Iterator[Any]], length: int) -> DataLoader:
    """Return a loader of whole batches. With a generator of its own, it leaves the draws of dropout as they are."""
    return DataLoader(_Batches(draw, length), None, collate_fn=lambda batch: batch, generator=torch.Generator())
