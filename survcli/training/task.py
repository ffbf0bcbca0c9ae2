"""What a population is asked to learn."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from survcli.cohort import Flags, Sample
from survcli.losses.base import Loss
from survcli.training.network import Member
from survcli.training.settings import Trainer

MIN_IDLE_ITERATIONS = 3


@dataclass(frozen=True)
class Task:
    """Each member descends on `train` and keeps its weights from the iteration with the lowest cost on
    `watch` or on its own held-out rows; with neither, from its last iteration."""

    loss: Loss
    trainer: Trainer
    seed: int  # of the order of batches
    train: Sample
    watch: Sample | None = None
    subsets: Flags | None = None  # [watched rows, subsets], on each of which the lowest cost is kept too
    patience: int | None = None  # a member stops after this many steps without a lower cost

    def iterations(self, members: Sequence[Member]) -> int:
        return max(member.stop or self.trainer.max_epochs for member in members)

    def own_rows(self, members: Sequence[Member]) -> Flags:
        """The training rows that each member learns from, [members or 1, rows]."""
        if members[0].held_out is None:
            return np.ones((1, len(self.train)), bool)
        return ~np.array([member.held_out for member in members])

    def idle_iterations(self, steps_per_iteration: int) -> int | None:
        return self.patience and max(MIN_IDLE_ITERATIONS, self.patience // steps_per_iteration)

    def batch_size(self, member: Member) -> int:
        return self.trainer.batch_size or member.optimizer.batch_size or len(self.train)
