"""Sums over risk sets, for the losses that compare a patient with those who outlive them."""

import numpy as np
import torch
from torch import Tensor

from survcli.arrays import Flags
from survcli.losses.base import Objective
from survcli.outcomes import Outcome

# Risk sets are summed in float64, which holds a hazard this far below the highest, and its inverse square.
LOG_HAZARD_RANGE = 300.0


def pick(values: Tensor, columns: Tensor) -> Tensor:
    """values[:, columns]."""
    return values.gather(1, columns.expand(len(values), -1))


class RiskSets(Objective):
    """Patients sorted by stratum, then from the latest time to the earliest, with events last at each time.

    In that order, an event's risk set is its stratum's rows up to the last event tied with it.
    """

    order: Tensor
    rows: Tensor  # 1 for a member's own patients, sorted
    cases: Tensor  # the sorted positions of the events; what follows has one column per case
    event: Tensor  # 1 for a member's own cases
    tie: Tensor  # the first case with the same stratum and time
    tie_end: Tensor  # the sorted position of the last one

    def __init__(self, outcome: Outcome, rows: Flags) -> None:
        order = np.lexsort((outcome.event, -outcome.time, outcome.stratum_codes))
        ranked, rows = outcome[order], rows[:, order]
        cases = np.flatnonzero(ranked.event)
        moment = np.append(0, (np.diff(ranked.stratum_codes) != 0) | (np.diff(ranked.time) != 0)).cumsum()[cases]
        super().__init__(
            order=order,
            rows=1.0 * rows,
            cases=cases,
            event=1.0 * rows[:, cases],
            tie=np.searchsorted(moment, moment),
            tie_end=cases[np.searchsorted(moment, moment, "right") - 1],
        )
        self.stratum_sizes = np.unique(ranked.stratum_codes, return_counts=True)[1].tolist()

    def log_hazard(self, outputs: Tensor) -> Tensor:
        """The sorted outputs in float64, less their highest."""
        predictor = pick(outputs.squeeze(-1), self.order)
        return (predictor - predictor.detach().amax(1, keepdim=True)).clamp_min(-LOG_HAZARD_RANGE).double()

    def from_latest(self, values: Tensor) -> Tensor:
        """Running sums within each stratum, from the latest time."""
        if len(self.stratum_sizes) == 1:
            return values.cumsum(1)
        return torch.cat([stratum.cumsum(1) for stratum in values.split(self.stratum_sizes, 1)], 1)

    def from_earliest(self, values: Tensor) -> Tensor:
        return torch.cat([stratum.flip(1).cumsum(1).flip(1) for stratum in values.split(self.stratum_sizes, 1)], 1)

    def over_ties(self, values: Tensor) -> Tensor:
        """For each case, the sum of `values` over the cases tied with it."""
        return pick(torch.zeros_like(values).scatter_add(1, self.tie.expand_as(values), values), self.tie)

    def spread(self, values: Tensor, positions: Tensor) -> Tensor:
        """One column per patient, holding the sum of the `values` whose position it is."""
        return values.new_zeros(len(values), len(self.order)).scatter_add(1, positions.expand_as(values), values)
