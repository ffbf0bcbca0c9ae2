"""A large table's networks take a set number of steps on a stream of batches, which may end within the first pass.

An epoch of this fit is therefore a run of steps, and not a pass over the table.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from survcli.arrays import Floats, Indices
from survcli.cohort import Sample
from survcli.losses.base import Loss, Objective
from survcli.outcomes import Outcome
from survcli.training.devices import upload
from survcli.training.engine import train_or_resume
from survcli.training.network import Member
from survcli.training.population_fit import PatientBatch
from survcli.training.table_fit import TableData, table_fit
from survcli.training.task import Task, Trained, trained_members

EVENT_SHARE = 0.25  # Where events are rarer than this, the other rows are thinned.
ROWS_TOGETHER = 256  # of a stratum, in a batch
SMALLEST_THINNED_STRATUM = 64  # since a few heavy rows would be a poor stand-in for a risk set
ROWS_DIGESTED = 1000
MOST_VALIDATED_ROWS = 40_000  # for the concordance that hooks see


def train_on_stream(
    task: Task[Sample], x: Tensor, members: Sequence[Member], steps_per_epoch: int, advance: Callable[[int], None]
) -> list[Trained]:
    """Train members of one family on the inputs `x`, of any precision. The task's own sample gives only the outcome."""
    network = members[0].architecture.network(members, x.shape[1], task.loss)
    # Until they have run on a real GPU, these steps are CUDA graphs only if the user asks.
    task = replace(task, trainer=task.trainer.replace(cuda_graph=bool(task.trainer.cuda_graph)))
    fit = table_fit(network, StreamData(task, members, x, steps_per_epoch))
    return trained_members(train_or_resume(fit, advance), network)


class StreamData(TableData):
    """Each pass over the table takes a row with its own chance, and weights it in inverse proportion to that chance."""

    def __init__(self, task: Task[Sample], members: Sequence[Member], x: Tensor, steps_per_epoch: int) -> None:
        outcome = task.train.outcome
        self.chances = _chances(outcome, task.loss)
        if self.chances.min() < 1:  # The rows of a batch keep their mean weight.
            outcome = replace(outcome, weight=outcome.weights * self.chances.mean() / self.chances)
        super().__init__(replace(task, train=replace(task.train, outcome=outcome)), members)
        self.x, self.columns, self.steps_per_epoch, self.is_full_batch = x, x.shape[1], steps_per_epoch, False
        self.validated_rows = _pass(outcome, self.chances, self.rng)[:MOST_VALIDATED_ROWS]

    def inputs(self) -> object:
        """Return flags in place of the covariates themselves, which machines round differently."""
        return super().inputs(), self.steps_per_epoch, self.x[:: len(self.x) // ROWS_DIGESTED + 1] > 1

    def covariates(self) -> tuple[Tensor, Tensor]:
        x = self.x.to(self.device)
        return x, x.index_select(0, upload(self.validated_rows, self.device))

    def move_to(self, device: torch.device) -> None:
        super().move_to(device)
        self.batches = _batches(self.task, self.chances, self.batch_size, device)

    def shuffled(self) -> Iterator[tuple[Indices, Tensor]]:
        return islice(self.batches, self.steps_per_epoch)

    def held_out_of(self, batch: PatientBatch) -> Objective:
        """Bind the loss to this batch alone, which is asked for too seldom to bind it to the whole table."""
        numbers = batch.patients.cpu().numpy()
        return self.objective_of(self.task.train.outcome[numbers], ~self.own_rows[:, numbers])

    def resume(self, rng: dict[str, Any], epochs: int) -> None:
        """Draw the earlier batches again, since a pass may be half used."""
        self.batches = islice(self.batches, epochs * self.steps_per_epoch, None)


def _batches(task: Task[Sample], chances: Floats, size: int, device: torch.device) -> Iterator[tuple[Indices, Tensor]]:
    """Yield the row numbers of one full batch after another, without end, on the host and on the device."""
    rng, order = np.random.default_rng(task.seed), np.empty(0, np.intp)
    while True:
        order = np.append(order, _pass(task.train.outcome, chances, rng))
        whole, order = np.split(order, [len(order) // size * size])
        yield from zip(whole.reshape(-1, size), upload(whole, device).view(-1, size), strict=True)


def _pass(outcome: Outcome, chances: Floats, rng: np.random.Generator) -> Indices:
    drawn = rng.permutation(np.flatnonzero(rng.random(len(chances)) < chances))
    return drawn if outcome.strata is None else drawn[_in_runs(outcome.stratum_codes[drawn] + 1, rng)]


def _chances(outcome: Outcome, loss: Loss) -> Floats:
    """Return each row's chance of being in a pass. Where events are rare, each pass is a new case-cohort sample."""
    own, ended, strata = loss.of_interest, outcome.any_event, outcome.stratum_codes + 1
    if not (own.is_cox or (own.varies_with_time and own.has_steps)) or ended.mean() >= EVENT_SHARE:
        return np.ones(len(outcome))
    chance = ended.sum() / (~ended).sum() * (1 / EVENT_SHARE - 1)
    return np.where(ended, 1, np.clip(SMALLEST_THINNED_STRATUM / np.bincount(strata)[strata], chance, 1))


def _in_runs(strata: Indices, rng: np.random.Generator) -> Indices:
    """Return an order in which a small stratum stays whole and a large one comes in long runs.

    Patients are compared only with those of their stratum who are in their batch.
    """
    runs = np.bincount(strata) // ROWS_TOGETHER + 1
    run = (runs.cumsum() - runs)[strata] + rng.integers(runs[strata])
    return rng.permutation(runs.sum())[run].argsort(kind="stable")
