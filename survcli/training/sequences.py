"""Patients' sequences of visits, their batches, and the interface of a network that reads them."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from survcli.arrays import Floats, Indices
from survcli.losses.base import Buffers
from survcli.plug_ins import Trials, made_up
from survcli.training.devices import upload

PATIENTS_AT_ONCE = 4096
MADE_UP_HISTORIES = (1, 2, 3, 5, 8, 13)  # their lengths


@dataclass(frozen=True)
class Batch:
    """A batch holds some patients' visits in the order of a packed sequence.

    All first visits come first, then all second visits, and so on. Within each, the longest history comes first.
    """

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
        """Return each row's inputs and those of the visits before it, latest first, [rows, visits, inputs].

        The second result, [rows, visits], flags the visits that exist.
        """
        back = torch.arange(visits, device=self.rows.device)
        exists = back <= self.sequences.position[self.rows, None]
        return self.sequences.x[self.rows[:, None] - back * exists], exists


class Sequences(Buffers):
    """Sequences hold a cohort's inputs `x` [rows, inputs] and its weighted labels `y` [rows, classes].

    A row is a visit. Each patient's rows are adjacent, earliest first.
    """

    x: Tensor
    y: Tensor
    position: Tensor

    def __init__(self, x: Floats, y: Floats, patients: Indices) -> None:
        self.lengths = np.bincount(patients)
        self.starts = self.lengths.cumsum() - self.lengths
        super().__init__(x=x, y=y, position=np.arange(len(x)) - self.starts[patients])

    def batches(self, groups: Sequence[Indices]) -> list[Batch]:
        """Return a batch of all the visits of each group of patients. Their rows go to the device in one copy."""
        rows, sizes = zip(*map(self._packed, groups), strict=True)
        on_device = upload(np.concatenate(rows), self.x.device).split(list(map(len, rows)))
        return [Batch(self, *parts) for parts in zip(on_device, sizes, strict=True)]

    def all_batches(self) -> list[Batch]:
        """Return the whole cohort, in batches small enough to evaluate at once."""
        patients = np.arange(len(self.lengths))
        return self.batches(np.split(patients, range(PATIENTS_AT_ONCE, len(patients), PATIENTS_AT_ONCE)))

    def _packed(self, patients: Indices) -> tuple[Indices, list[int]]:
        """Return the `rows` and the `sizes` of a batch of these patients."""
        patients = patients[np.argsort(-self.lengths[patients], kind="stable")]
        sizes = np.bincount(self.lengths[patients])[::-1].cumsum()[::-1][1:].tolist()
        return np.concatenate([self.starts[patients[:size]] + visit for visit, size in enumerate(sizes)]), sizes


@torch.no_grad()
def by_visit(compute: Callable[[Batch], Tensor], sequences: Sequences) -> Tensor:
    """Return what `compute` gives for every visit, in the cohort's order."""
    batches = sequences.all_batches()
    return torch.cat([compute(batch) for batch in batches])[torch.cat([batch.rows for batch in batches]).argsort()]


def made_up_visits(inputs: int, classes: int) -> Batch:
    patients = np.repeat(np.arange(len(MADE_UP_HISTORIES)), MADE_UP_HISTORIES)
    x, y = made_up(len(patients), inputs), (made_up(len(patients), classes) > 0).astype(np.float64)
    return Sequences(x, y, patients).all_batches()[0]


class SequenceModule(nn.Module):
    """A sequence module is a network that defines its own costs, for `SequenceFit` to minimise."""

    tolerance = 0.0  # a smaller relative fall in the validation cost does not count as an improvement

    @abstractmethod
    def costs(self, batch: Batch) -> Iterator[Tensor]:
        """Yield one mean cost for each of the `parameter_groups`. Each group is updated before the next cost."""

    def trials(self, visits: Batch) -> Trials:
        """Return what training depends on, for made-up visits, by which an edit of a plug-in is noticed."""
        return {
            "costs": lambda: torch.stack(list(self.costs(visits))),
            "validation cost": partial(self.validation_cost, visits),
        }

    def parameter_groups(self) -> list[list[nn.Parameter]]:
        """Return the sets of parameters that are updated in turn, each by its own optimiser."""
        return [list(self.parameters())]

    def validation_cost(self, batch: Batch) -> Tensor:
        """Return the cost that early stopping monitors, summed over the batch's visits."""
        return next(self.costs(batch)) * len(batch.rows)

    def concordance(self, sequences: Sequences) -> float | None:
        """Return Harrell's C over these visits, or None if the network predicts no time to an event."""
        return None
