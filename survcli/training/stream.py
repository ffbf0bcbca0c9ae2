"""A large table's networks take a set number of steps on a stream of batches, which may end within the first epoch.

Such a fit is over sooner than Lightning is imported, so it has a loop of its own unless a hook must watch it.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from survcli.arrays import Floats, Indices
from survcli.cohort import Sample
from survcli.console import progress
from survcli.errors import counted
from survcli.losses.base import Loss, Objective
from survcli.outcomes import Outcome
from survcli.plug_ins import plug_ins
from survcli.training import journal
from survcli.training.checkpoints import Checkpoint
from survcli.training.devices import CudaGraphStep, deterministic, upload
from survcli.training.network import Member
from survcli.training.optimizer import PopulationOptimizer
from survcli.training.population import train_population
from survcli.training.task import Task

ITERATIONS = 25  # The steps are divided into this many runs, each of which counts as an epoch does in other fits.
FEWEST_EPOCHS = 10  # under Lightning, where the learning rate changes only once an epoch
LONGEST_MEMORY = 0.95  # Adam's β2. With more, the large gradients of the first steps would slow all the others.
EVENT_SHARE = 0.25  # Where events are rarer than this, the other rows are thinned.
ROWS_TOGETHER = 256  # of a stratum, in a batch
SMALLEST_THINNED_STRATUM = 64  # since a few heavy rows would be a poor stand-in for a risk set
ROWS_DIGESTED = 1000


def train_on_stream(task: Task[Sample], x: Tensor, members: Sequence[Member], steps: int) -> Sequence[Tensor]:
    """Train members of one family on the inputs `x`, which are on the device, and return each one's weights.

    The task's own sample gives only the outcome.
    """
    trainer = task.trainer
    if trainer.needs_each_step or plug_ins([task.loss]):
        epochs = max(FEWEST_EPOCHS, math.ceil(steps * task.batch_size(members[0]) / len(x)))
        trainer = trainer.replace(max_epochs=min(epochs, trainer.max_epochs))
        sample = replace(task.train, x=x.cpu().float().numpy())
        return [each.weights for each in train_population(replace(task, trainer=trainer, train=sample), members)]
    fit = StreamFit(task, x, members)
    inputs = task, members, steps, x[:: len(x) // ROWS_DIGESTED + 1] > 1  # flags, since machines round differently
    with deterministic(trainer), torch.random.fork_rng(devices=[0] if trainer.on_gpu else []):
        fit.run(steps, Checkpoint.of(inputs, trainer.checkpoint_folder_))
    return fit.network.split_members(fit.optimizer.weights.cpu())


class StreamFit:
    """Each pass over the table takes a row with its own chance, and weights it by one over that chance."""

    def __init__(self, task: Task[Sample], x: Tensor, members: Sequence[Member]) -> None:
        self.task, self.x, outcome, own_rows = task, x, task.train.outcome, task.own_rows(members)
        self.chances, self.rows = chances_of(outcome, task.loss), upload(own_rows, x.device)
        if self.chances.min() < 1:
            outcome = replace(outcome, weight=outcome.weights / self.chances)
        self.objective = task.loss.bind(outcome, own_rows).to(x.device, torch.float32)
        self.network = members[0].architecture.network(members, x.shape[1], task.loss).to(x.device)
        learned = {name for name, parameter in self.network.named_parameters() if parameter.requires_grad}
        settings = [member.optimizer.replace(warmup=max(member.optimizer.warmup, 1)) for member in members]
        self.optimizer = PopulationOptimizer(self.network, learned, settings, self.rows.sum(1), ITERATIONS)
        self.optimizer.betas = self.optimizer.betas[0], min(self.optimizer.betas[1], LONGEST_MEMORY)
        self.unit = task.loss.weight_unit_ / self.chances.mean()  # the weight that a row of a batch has on average
        # A step reads its batch from this tensor, so that a GPU can replay it as a CUDA graph.
        self.patients = torch.zeros(min(task.batch_size(members[0]), len(x)), dtype=torch.long, device=x.device)

    def run(self, steps: int, checkpoint: Checkpoint | None) -> None:
        """Take the steps that the checkpoint, if there is one, has not taken."""
        optimizer, trainer, kept = self.optimizer, self.task.trainer, journal.current()
        state = optimizer.tensors() | {"iteration": optimizer.iteration}
        for name, saved in ((checkpoint and checkpoint.read()) or {}).items():
            state[name].copy_(saved)
        done, ends = int(optimizer.iteration), np.ceil(np.linspace(0, steps, ITERATIONS + 1)).astype(int).tolist()
        batches = islice(self._batches(), ends[done], None)
        step: Callable[[], None] = CudaGraphStep(self._step) if trainer.cuda_graph and trainer.on_gpu else self._step
        number, last_saved = kept.number_of(checkpoint.path.stem) if kept and checkpoint else 0, time.monotonic()
        with progress(f"Training {counted(len(self.rows), 'network')}", ITERATIONS - done) as advance:
            for iteration in range(done + 1, ITERATIONS + 1):
                torch.manual_seed(self.task.seed + iteration)  # of any dropout
                for patients in islice(batches, ends[iteration] - ends[iteration - 1]):
                    self.patients.copy_(patients)
                    step()
                if kept and number:
                    kept.append(number, [{"epoch": iteration, "time": round(time.time(), 3), **self._losses()}])
                optimizer.iteration.add_(1)
                is_due = time.monotonic() - last_saved >= trainer.checkpoint_seconds
                if checkpoint and (is_due or iteration == ITERATIONS):
                    checkpoint.write(state)
                    last_saved = time.monotonic()
                advance(1)

    def _batches(self) -> Iterator[Tensor]:
        """Yield the row numbers of one full batch after another, without end."""
        rng, size, order = np.random.default_rng(self.task.seed), len(self.patients), np.empty(0, np.intp)
        while True:
            drawn = rng.permutation(np.flatnonzero(rng.random(len(self.x)) < self.chances))
            if self.task.train.outcome.strata is not None:
                drawn = drawn[_in_runs(self.task.train.outcome.stratum_codes[drawn] + 1, rng)]
            order = np.append(order, drawn)
            whole, order = np.split(order, [len(order) // size * size])
            yield from upload(whole, self.x.device).view(-1, size)

    def _step(self) -> None:
        outputs, objective, units = self._batch()
        by_output = objective.gradient(outputs.detach()) / units[:, None, None]
        self.optimizer.set_gradient((outputs * by_output).sum())
        self.optimizer.update()

    @torch.no_grad()
    def _losses(self) -> dict[str, float]:
        """Return the median over the members of the cost for each patient of the latest batch, and the rate."""
        outputs, objective, units = self._batch()
        rates = self.optimizer.rates(self.optimizer.iteration)
        return {"train_loss": (objective(outputs) / units).nanmedian().item(), "lr": rates[0].item()}

    def _batch(self) -> tuple[Tensor, Objective, Tensor]:
        """Return the batch's outputs and objective, and what to divide each member's cost by."""
        rows = self.rows.index_select(1, self.patients).float()
        outputs = self.network(self.x.index_select(0, self.patients).float(), rows)
        return outputs, self.objective.batch(self.patients), rows.sum(1).clamp_min(1) * self.unit


def chances_of(outcome: Outcome, loss: Loss) -> Floats:
    """Return each row's chance of being in a pass. Where events are rare, each pass is a new case-cohort sample."""
    own, ended, strata = loss.of_interest, outcome.any_event, outcome.stratum_codes + 1
    if not (own.is_cox or own.varies_with_time) or ended.mean() >= EVENT_SHARE:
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
