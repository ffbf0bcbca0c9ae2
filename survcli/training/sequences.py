"""Training on patients' sequences of visits, where several sets of weights take turns."""

from abc import abstractmethod
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from survcli.cohort import Floats, Indices
from survcli.losses.base import Buffers
from survcli.training.course import Course, Ranks, Snapshot
from survcli.training.descent import BETAS
from survcli.training.settings import Optimizer, Trainer

PATIENTS_AT_ONCE = 4096
BATCHES_PER_EPOCH = 8  # unless the batch size is set, and within these sizes:
BATCH_SIZES = (16, 256)
MIN_IDLE_STEPS = 80  # a small cohort's epochs are too short to judge by a few of them


@dataclass(frozen=True)
class Batch:
    """Some patients' visits: all the first ones, then all the second ones, and so on, longest history first."""

    sequences: "Sequences"
    rows: Tensor
    sizes: list[int]  # how many patients have each visit

    @property
    def x(self) -> Tensor:
        return self.sequences.x[self.rows]

    @property
    def y(self) -> Tensor:
        return self.sequences.y[self.rows]

    def earlier(self, visits: int) -> tuple[Tensor, Tensor]:
        """Each row's own inputs and those before it, [rows, visits, inputs], and which of them exist."""
        back = torch.arange(visits, device=self.rows.device)
        exists = back <= self.sequences.position[self.rows, None]
        return self.sequences.x[self.rows[:, None] - back * exists], exists


class Sequences(Buffers):
    """A cohort's inputs and weighted labels. Each patient's rows are together, earliest first."""

    x: Tensor
    y: Tensor
    position: Tensor

    def __init__(self, x: Floats, y: Floats, patients: Indices) -> None:
        self.lengths = np.bincount(patients)
        self.starts = self.lengths.cumsum() - self.lengths
        super().__init__(x=x, y=y, position=np.arange(len(x)) - self.starts[patients])

    def batch(self, patients: Indices) -> Batch:
        patients = patients[np.argsort(-self.lengths[patients], kind="stable")]
        sizes = np.bincount(self.lengths[patients])[::-1].cumsum()[::-1][1:].tolist()
        rows = np.concatenate([self.starts[patients[:size]] + visit for visit, size in enumerate(sizes)])
        return Batch(self, torch.from_numpy(rows).to(self.x.device), sizes)

    def everyone(self) -> list[Batch]:
        patients = np.arange(len(self.lengths))
        return [
            self.batch(part) for part in np.split(patients, range(PATIENTS_AT_ONCE, len(patients), PATIENTS_AT_ONCE))
        ]


class Learner(nn.Module):
    tolerance = 0.0  # a smaller relative fall in the watched cost is no progress

    @abstractmethod
    def costs(self, batch: Batch) -> Iterator[Tensor]:
        """One mean cost for each of the `players`, whose step is taken before the next is asked for."""

    def players(self) -> list[list[nn.Parameter]]:
        return [list(self.parameters())]

    def watched(self, batch: Batch) -> Tensor:
        """The summed cost by which it is stopped."""
        return next(self.costs(batch)) * len(batch.rows)


class Turns(Course):
    """Keeps the learner's weights from the epoch with the lowest watched cost on Vl."""

    def __init__(
        self,
        learner: Learner,
        sets: tuple[Sequences, Sequences],
        optimizer: Optimizer,
        trainer: Trainer,
        seed: int,
        patience: int,
        weight_decay: float,
    ) -> None:
        patients = len(sets[0].lengths)
        size = trainer.batch_size or optimizer.batch_size or int(np.clip(patients // BATCHES_PER_EPOCH, *BATCH_SIZES))
        super().__init__(trainer, seed, trainer.max_epochs, -(-patients // size))
        self.learner, self.optimizer, self.patience = learner, optimizer, max(patience, MIN_IDLE_STEPS // self.steps)
        self.decay = weight_decay
        self.training_set, self.watched_set = sets
        self.shuffler = np.random.default_rng(seed)
        self.record: Snapshot = {"epoch": 0, "best_epoch": 0, "best_cost": np.inf, "best": None}

    def start(self, device: torch.device, ranks: Ranks) -> None:
        self.optimizers = [_torch_optimizer(each, self.optimizer, self.decay) for each in self.learner.players()]
        self.watched_batches = self.watched_set.everyone()

    def step(self, number: int) -> None:
        if number == 0:
            self.batches = np.array_split(self.shuffler.permutation(len(self.training_set.lengths)), self.steps)
            self.learner.train()
        costs = self.learner.costs(self.training_set.batch(self.batches[number]))
        for optimizer, cost in zip(self.optimizers, costs, strict=True):
            (group,) = optimizer.param_groups
            group["lr"] = self.optimizer.lr / (1 + self.optimizer.lr_decay * self.record["epoch"])
            optimizer.zero_grad()
            cost.backward(inputs=group["params"])
            if self.optimizer.clip:
                nn.utils.clip_grad_norm_(group["params"], self.optimizer.clip)
            optimizer.step()

    @torch.no_grad()
    def has_finished(self, epochs: int) -> bool:
        self.learner.eval()
        cost = sum(float(self.learner.watched(batch)) for batch in self.watched_batches)
        self.record["epoch"] = epochs
        if cost < self.record["best_cost"] * (1 - self.learner.tolerance):
            self.record |= {"best_epoch": epochs, "best_cost": cost, "best": deepcopy(self.learner.state_dict())}
        return epochs - self.record["best_epoch"] >= self.patience

    def snapshot(self) -> Snapshot:
        return {
            "record": self.record,
            "learner": self.learner.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
            "shuffler": self.shuffler.bit_generator.state,
        }

    def restore(self, snapshot: Snapshot) -> None:
        self.record, self.shuffler.bit_generator.state = snapshot["record"], snapshot["shuffler"]
        self.learner.load_state_dict(snapshot["learner"])
        for optimizer, state in zip(self.optimizers, snapshot["optimizers"], strict=True):
            optimizer.load_state_dict(state)


def _torch_optimizer(parameters: list[nn.Parameter], settings: Optimizer, decay: float) -> torch.optim.Optimizer:
    if settings.rule == "sgd":
        return torch.optim.SGD(
            parameters, settings.lr, settings.momentum, weight_decay=decay, nesterov=settings.momentum > 0
        )
    return torch.optim.Adam(parameters, settings.lr, BETAS[settings.rule], weight_decay=decay, fused=True)
