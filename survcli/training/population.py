"""These functions train any list of members, together where they can share a network and fit in memory."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from survcli.arrays import Floats
from survcli.cohort import Remarks
from survcli.console import progress, say
from survcli.errors import FitError, InputError, counted
from survcli.process import importing
from survcli.training.devices import OutOfGpuMemoryError, free_bytes, threads_for
from survcli.training.network import Member
from survcli.training.settings import Trainer
from survcli.training.task import MIN_VALIDATION_BLOCK, Task, Trained, trained_members

FLOATS_PER_FIT = 2**28  # about 1 GB of activations and weights, on a CPU
SHARE_OF_FREE_MEMORY = 0.5  # of a GPU
FLOATS_PER_OUTPUT = 24  # what a loss and its gradient hold for each output of each patient
FLOATS_PER_WEIGHT = 8  # the weight, its gradient, its best values, the optimiser's state and a step's working space
MAX_CURVE_POINTS = 10**8

Advance = Callable[[int], None]


class DivergedError(FitError):
    """Every network of a fit diverged. A search goes on to its other trials."""


def train_population(task: Task, members: Sequence[Member]) -> list[Trained]:
    """Train the members and return their results in order. Each ends where it would have ended alone."""
    if len(members) * task.iterations(members) > MAX_CURVE_POINTS:
        raise InputError(
            f"{len(members):,} networks × {task.iterations(members):,} iterations is past the limit of "
            f"{MAX_CURVE_POINTS:,}.\nLower trainer.max_epochs or the number of restarts."
        )
    chunks = list(_chunks(task, members))
    trained: dict[int, Trained] = {}
    iterations = sum(task.iterations([members[index] for index in chunk]) for chunk in chunks)
    with progress(f"Training {counted(len(members), 'network')}", iterations) as advance:
        for chunk in chunks:
            trained.update(zip(chunk, _train_chunk(task, [members[index] for index in chunk], advance), strict=True))
    return [trained[index] for index in range(len(members))]


def _train_chunk(task: Task, members: Sequence[Member], advance: Advance) -> list[Trained]:
    """Train members of one family in one fit. If the GPU runs out of memory, train each half of them in turn."""
    try:
        return _train_together(task, members, advance)
    except OutOfGpuMemoryError:
        if len(members) == 1:
            raise
    half = len(members) // 2
    say(f"The GPU ran out of memory with {len(members):,} networks at once, so they are trained in two halves.")
    return _train_chunk(task, members[:half], advance) + _train_chunk(task, members[half:], advance)


def _train_together(task: Task, members: Sequence[Member], advance: Advance) -> list[Trained]:
    with importing():  # Lightning takes seconds to import
        from survcli.training.engine import train_or_resume
        from survcli.training.narrowing import NarrowingFit, can_narrow
        from survcli.training.table_fit import TableData, table_fit

    with threads_for(sum(_floats(task, member) for member in members)):
        network = members[0].architecture.network(members, task.train.x.shape[1], task.loss)
        fit = NarrowingFit if can_narrow(task, members[0], network) else table_fit
        state = train_or_resume(fit(network, TableData(task, members)), advance)
    return trained_members(state, network)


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
    """Raise a DivergedError unless at least one of the costs is finite."""
    if not np.isfinite(costs).any():
        raise DivergedError("the networks diverged.\nLower optimizer.lr, or look for extreme covariate values.")


def note_diverged(trained: Sequence[Trained], remarks: Remarks) -> None:
    """Add a note to the report if any member diverged."""
    if diverged := sum(member.diverged for member in trained):
        remarks.note(f"{diverged:,} of {len(trained):,} networks diverged and were dropped.")


def _floats(task: Task, member: Member) -> int:
    """Estimate how many floats of memory the member needs in training."""
    validation_rows = len(task.validation or ()) if member.held_out is None else len(task.train) * task.stops_early
    batch = min(task.batch_size(member), len(task.train))
    rows_at_once = max(batch, min(validation_rows, MIN_VALIDATION_BLOCK))
    units, outputs = member.architecture.units, task.loss.outputs + task.loss.shared_outputs
    weights = units * (task.train.x.shape[1] + outputs)
    by_output = FLOATS_PER_OUTPUT * outputs * max(batch, validation_rows)
    return 2 * units * rows_at_once + by_output + FLOATS_PER_WEIGHT * weights


def _floats_per_fit(trainer: Trainer) -> int:
    """Return the memory for one fit. A GPU's is a power of two, so that a resumed run finds the same chunks."""
    if not trainer.on_gpu:
        return FLOATS_PER_FIT
    return 2 ** int(np.log2(max(1, SHARE_OF_FREE_MEMORY * free_bytes() / 4)))


def _chunks(task: Task, members: Sequence[Member]) -> Iterator[list[int]]:
    """Yield the indices of members that can share a network, in groups that fit in memory."""
    room = _floats_per_fit(task.trainer)
    families = defaultdict(list)
    for index, member in enumerate(members):
        shared = member.architecture.family, member.optimizer.rule, member.held_out is None, task.batch_size(member)
        last_epoch = task.iterations([member]) if task.trainer.averages_weights else None  # where its average ends
        families[*shared, last_epoch].append(index)
    for family in families.values():
        chunk: list[int] = []
        floats = 0
        for index in family:
            size = _floats(task, members[index])
            if chunk and floats + size > room:
                yield chunk
                chunk, floats = [], 0
            chunk.append(index)
            floats += size
        yield chunk
