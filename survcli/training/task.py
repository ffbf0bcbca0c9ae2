"""What a population is asked to learn."""

from collections.abc import Sequence
from dataclasses import dataclass

from survcli.cohort import Flags
from survcli.losses.base import Loss
from survcli.training.network import Member
from survcli.training.sample import Sample
from survcli.training.settings import Trainer


@dataclass(frozen=True)
class Task:
    """Each member descends on `train` and keeps its weights from the iteration with the lowest cost on
    `watch`, or from its last iteration if nothing is watched."""

    loss: Loss
    trainer: Trainer
    seed: int  # of the order of batches
    train: Sample
    watch: Sample | None = None
    subsets: Flags | None = None  # [watched rows, subsets], on each of which the lowest cost is kept too

    def iterations(self, members: Sequence[Member]) -> int:
        return max(member.stop or self.trainer.max_epochs for member in members)

    def batch_size(self, member: Member) -> int:
        return self.trainer.batch_size or member.optimizer.batch_size or len(self.train)
