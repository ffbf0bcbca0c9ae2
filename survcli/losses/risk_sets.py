"""These are the sums over risk sets, for the losses that compare a patient with those who outlive them."""

import numpy as np
import torch
from torch import Tensor

from survcli.arrays import Flags
from survcli.losses.base import Objective
from survcli.outcomes import Outcome

# Risk sets are summed in float64, which holds a hazard this far below the highest, and its inverse square.
LOG_HAZARD_RANGE = 300.0


def pick(values: Tensor, columns: Tensor) -> Tensor:
    """Return values[:, columns]."""
    return values.gather(1, columns.expand(len(values), -1))


class RiskSets(Objective):
    """Patients are sorted by stratum, then from the latest time to the earliest, with events last at each time.

    In that order, an event's risk set is its stratum's rows up to the last event tied with it, less those that have
    not yet entered. Every tensor is [members or 1, sorted rows or cases].
    """

    order: Tensor
    rows: Tensor  # 1 for a member's own patients, sorted
    weight: Tensor  # their weights, and 0 for the others
    cases: Tensor  # the sorted positions of the events; the next four have one column per case
    event: Tensor  # 1 for a member's own cases
    case_weight: Tensor
    tie: Tensor  # the first case with the same stratum and time
    tie_end: Tensor  # the sorted position of the last one
    before_entry: Tensor  # for each row, the first sorted position whose time is not after its entry
    enters_late: Tensor  # 1 if its stratum has such a position

    def __init__(self, outcome: Outcome, rows: Flags) -> None:
        order = np.lexsort((outcome.event, -outcome.time, outcome.stratum_codes))
        ranked, rows = outcome[order], rows[:, order]
        cases = np.flatnonzero(ranked.event)
        moment = np.append(0, (np.diff(ranked.stratum_codes) != 0) | (np.diff(ranked.time) != 0)).cumsum()[cases]
        sizes = np.unique(ranked.stratum_codes, return_counts=True)[1].tolist()
        weight = rows * ranked.weights
        super().__init__(
            order=order,
            rows=1.0 * rows,
            weight=weight,
            cases=cases,
            event=1.0 * rows[:, cases],
            case_weight=weight[:, cases],
            tie=np.searchsorted(moment, moment),
            tie_end=cases[np.searchsorted(moment, moment, "right") - 1],
            **_entry_positions(ranked, sizes),
        )
        self.ranked, self.stratum_sizes = ranked, sizes

    def log_hazard(self, outputs: Tensor) -> Tensor:
        """Return the sorted outputs in float64, less their highest."""
        predictor = pick(outputs.squeeze(-1), self.order)
        return (predictor - predictor.detach().amax(1, keepdim=True)).clamp_min(-LOG_HAZARD_RANGE).double()

    def over_risk_set(self, values: Tensor) -> Tensor:
        """Return for each case the sum of the rows' `values`, which are not negative, over its risk set."""
        if self.ranked.entry is None:
            return pick(self.from_latest(values), self.tie_end)
        total = pick(self.from_latest(values - self.spread(values * self.enters_late, self.before_entry)), self.tie_end)
        return total.maximum(self.over_ties(pick(values, self.cases)))  # subtracting can round a small sum away

    def while_at_risk(self, values: Tensor) -> Tensor:
        """Return for each row the sum of the cases' `values` over the cases whose risk set it is in."""
        total = self.from_earliest(self.spread(values, self.tie_end))
        if self.ranked.entry is None:
            return total
        return total - self.enters_late * pick(total, self.before_entry)

    def from_latest(self, values: Tensor) -> Tensor:
        """Return running sums within each stratum, from the latest time."""
        if len(self.stratum_sizes) == 1:
            return values.cumsum(1)
        return torch.cat([stratum.cumsum(1) for stratum in values.split(self.stratum_sizes, 1)], 1)

    def from_earliest(self, values: Tensor) -> Tensor:
        return torch.cat([stratum.flip(1).cumsum(1).flip(1) for stratum in values.split(self.stratum_sizes, 1)], 1)

    def over_ties(self, values: Tensor) -> Tensor:
        """Return for each case the sum of `values` over the cases tied with it."""
        return pick(torch.zeros_like(values).scatter_add(1, self.tie.expand_as(values), values), self.tie)

    def spread(self, values: Tensor, positions: Tensor) -> Tensor:
        """Return one column per patient, holding the sum of the `values` whose position it is."""
        return values.new_zeros(len(values), len(self.order)).scatter_add(1, positions.expand_as(values), values)


def _entry_positions(ranked: Outcome, stratum_sizes: list[int]) -> dict[str, np.ndarray]:
    if ranked.entry is None:
        return {}
    ends = np.cumsum(stratum_sizes)
    positions = np.concatenate(
        [
            start + np.searchsorted(-ranked.time[start:end], -ranked.entry[start:end])
            for start, end in zip(ends - stratum_sizes, ends, strict=True)
        ]
    )
    is_late = positions < np.repeat(ends, stratum_sizes)
    return {"before_entry": positions * is_late, "enters_late": 1.0 * is_late}
