"""These functions train any list of members, together where they can share a network and fit in memory."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from survcli.arrays import Floats
from survcli.cohort import Remarks
from survcli.console import progress
from survcli.errors import InputError, counted
from survcli.training.early_stopping import Trained, trained_members
from survcli.training.network import Member
from survcli.training.resume import train_or_resume
from survcli.training.table_loop import TableLoop
from survcli.training.task import Task
from survcli.training.threads import threads_for

FLOATS_PER_FIT = 2**28  # about 1 GB of activations and weights
FLOATS_PER_OUTPUT = 24  # what a loss and its gradient hold for each output of each patient
FLOATS_PER_WEIGHT = 12  # the weight, its gradient, its best value, its owner and the optimiser's state
MAX_CURVE_POINTS = 10**8


def train_population(task: Task, members: Sequence[Member]) -> list[Trained]:
    """Train the members and return their results in order. Each ends where it would have ended alone."""
    if len(members) * task.iterations(members) > MAX_CURVE_POINTS:
        raise InputError(
            f"{len(members):,} networks × {task.iterations(members):,} iterations is past the limit of "
            f"{MAX_CURVE_POINTS:,}.\nLower trainer.max_epochs or the number of restarts."
        )
    chunks = [(chunk, [members[index] for index in chunk]) for chunk in _chunks(task, members)]
    trained: dict[int, Trained] = {}
    iterations = sum(task.iterations(together) for _, together in chunks)
    with progress(f"Training {counted(len(members), 'network')}", iterations) as advance:
        for chunk, together in chunks:
            with threads_for(sum(_floats(task, member) for member in together)):
                network = together[0].architecture.network(together, task.train.x.shape[1], task.loss)
                state = train_or_resume(TableLoop(task, together, network), advance)["early_stopping"]
                trained.update(zip(chunk, trained_members(state), strict=True))
    return [trained[index] for index in range(len(members))]


def train_grid(task: Task, grid: Sequence[Sequence[Member]]) -> list[list[Trained]]:
    """Train all members of the grid as one population, and return their results in the grid's shape."""
    trained = iter(train_population(task, [member for row in grid for member in row]))
    return [[next(trained) for _ in row] for row in grid]


def best_of(trained: Sequence[Trained]) -> int:
    """Return the index of the member with the lowest validation cost."""
    costs = np.array([member.cost for member in trained])
    require_finite(costs)
    return int(costs.argmin())


def require_finite(costs: Floats) -> None:
    """Raise an InputError unless at least one of the costs is finite."""
    if not np.isfinite(costs).any():
        raise InputError("the networks diverged.\nLower optimizer.lr, or look for extreme covariate values.")


def note_diverged(trained: Sequence[Trained], remarks: Remarks) -> None:
    """Add a note to the report if any member diverged."""
    if diverged := sum(member.diverged for member in trained):
        remarks.note(f"{diverged:,} of {len(trained):,} networks diverged and were dropped.")


def _floats(task: Task, member: Member) -> int:
    """Estimate how many floats of memory the member needs in training."""
    validation_rows = len(task.validation or ()) if member.held_out is None else len(task.train)
    rows = max(min(task.batch_size(member), len(task.train)), validation_rows)
    units, outputs = member.architecture.units, task.loss.outputs + task.loss.shared_outputs
    weights = units * (task.train.x.shape[1] + outputs)
    return rows * (2 * units + FLOATS_PER_OUTPUT * outputs) + FLOATS_PER_WEIGHT * weights


def _chunks(task: Task, members: Sequence[Member]) -> Iterator[list[int]]:
    """Yield the indices of members that can share a network, in groups that fit in memory."""
    families = defaultdict(list)
    for index, member in enumerate(members):
        families[member.architecture.family, member.held_out is None, task.batch_size(member)].append(index)
    for family in families.values():
        chunk: list[int] = []
        floats = 0
        for index in family:
            size = _floats(task, members[index])
            if chunk and floats + size > FLOATS_PER_FIT:
                yield chunk
                chunk, floats = [], 0
            chunk.append(index)
            floats += size
        yield chunk
