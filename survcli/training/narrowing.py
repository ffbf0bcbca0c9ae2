"""Members that have stopped early leave their population, so that no more is computed for them."""

from collections.abc import Iterator
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from survcli.cohort import Sample
from survcli.plug_ins import plug_ins
from survcli.training import journal
from survcli.training.network import Member, Network
from survcli.training.table_fit import OneStepFit, TableData
from survcli.training.task import Task

IDLE_ACTIVATIONS = 2**16  # in an epoch. To leave out members with fewer costs more than it saves.
BY_WEIGHT = ("weights", "mean", "square", "best_weights")


def can_narrow(task: Task[Sample], member: Member, network: Network) -> bool:
    """Return whether members stop early, and nothing needs them all: no hook, checkpoint, journal or CUDA graph."""
    trainer = task.trainer
    needs_all = trainer.needs_each_step or trainer.checkpoint_folder_ or journal.current() or trainer.on_gpu
    return bool(task.patience and network.is_batched and not needs_all and not plug_ins(member.architecture))


class NarrowingFit(OneStepFit):
    """The running members move to a smaller network, and their results are copied back to the whole population's."""

    def on_train_start(self) -> None:
        super().on_train_start()
        self.whole = self.network, self.data, self.parts, self.iteration
        self.owner = self.optimizer.ownership.of_each_weight()
        self.kept = torch.ones(len(self.data.members), dtype=torch.bool)

    def should_stop(self) -> bool:
        stopped = (torch.stack([each.stop for each in self.stoppers]).amax(0) <= self.iteration).tolist()
        idle_units = sum(member.architecture.units for member in compress(self.data.members, stopped))
        if all(stopped):
            self._widen()
        elif idle_units * len(self.data.x) >= IDLE_ACTIVATIONS:
            self._widen()
            self.kept[self.kept.clone()] = ~torch.tensor(stopped)
            self._narrow()
        return all(stopped)

    def _widen(self) -> None:
        if not self.kept.all():
            for own, whole, place in self._pairs():
                whole[place] = own
            self.network, self.data, self.parts, self.iteration = self.whole

    def _narrow(self) -> None:
        task, rng, members = self.data.task, self.data.rng, list(compress(self.data.members, self.kept.tolist()))
        self.network = members[0].architecture.network(members, self.data.columns, task.loss)
        self.data, self.replayed, self.has_gradient = TableData(task, members), {}, False
        self.data.rng = rng
        self.data.move_to(self.device)
        self.new_optimizers()
        for own, whole, place in self._pairs():
            own.copy_(whole[place])

    def _pairs(self) -> Iterator[tuple[Tensor, Tensor, Any]]:
        """Yield each tensor that changes in training, the whole population's, and where in that one it belongs."""
        _, _, parts, iteration = self.whole
        yield self.iteration, iteration, ...
        weights = self.kept[self.owner].nonzero()[:, 0]
        for part, whole in zip(self.parts.values(), parts.values(), strict=True):
            for (name, own), of_all in zip(part.tensors().items(), whole.tensors().values(), strict=True):
                if name == "curves":
                    yield own, of_all, (slice(len(own)), self.kept)
                elif name == "steps":
                    yield own, of_all, ...
                elif own.numel():
                    yield own, of_all, weights if name in BY_WEIGHT else self.kept

    def release(self) -> None:
        super().release()
        vars(self).pop("whole", None)
