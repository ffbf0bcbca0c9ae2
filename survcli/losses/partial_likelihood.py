"""Cox's partial likelihood, and the sums over risk sets that it shares with the other losses that rank patients."""

from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from survcli.arrays import Flags, Floats, Indices
from survcli.losses.base import Objective
from survcli.outcomes import Outcome
from survcli.stats.sums import gram

# Risk sets are summed in float64, which holds a hazard this far below the highest, and its inverse square.
LOG_HAZARD_RANGE = 300.0
NARROW_RANGE = 30.0  # the same for float32
MAX_STRATA_IN_TURN = 32  # with more, all strata are summed at once, in log2(the largest one's size) passes
CELLS_PER_BLOCK = 2**19


def pick(values: Tensor, columns: Tensor) -> Tensor:
    """Return values[:, columns]."""
    return values.gather(1, columns.expand(len(values), -1))


class RiskSetObjective(Objective):
    """Patients are sorted by stratum, then from the latest time to the earliest, with events last at each time.

    In that order, an event's risk set is its stratum's rows up to the last event tied with it, less those that have
    not yet entered. Each patient has a key, a whole number that sorts so, from which `arrange` derives the rest with
    shapes that depend only on the number of patients. That is how a mini-batch finds its risk sets on the device.
    """

    patient_axes: ClassVar = {"key": 0, "entry_key": 0, "is_event": 0, "own_rows": 1, "own_weight": 0}

    # These run over the patients in their given order.
    key: Tensor
    entry_key: Tensor  # the lowest key that a time at or before the patient's entry could have in its stratum
    is_event: Tensor
    own_rows: Tensor  # 1 for a member's own patients
    own_weight: Tensor
    position: Tensor  # in the sorted order

    # These are [members or 1, sorted rows or cases], or just the second.
    order: Tensor
    rows: Tensor  # 1 for a member's own patients, sorted
    weight: Tensor  # their weights, and 0 for the others
    stratum: Tensor
    cases: Tensor  # the sorted positions of the events, or in a batch of all rows; the next four are by case
    event: Tensor  # 1 for a member's own events
    case_weight: Tensor
    tie: Tensor  # the first case with the same key
    tie_end: Tensor  # the sorted position of the last one
    cases_at_risk: Tensor  # for each row, how many cases have its key or a higher one
    before_entry: Tensor  # for each row, the first sorted position whose time is not after its entry
    enters_late: Tensor  # 1 if its stratum has such a position

    def __init__(self, outcome: Outcome, rows: Flags, **more: np.ndarray) -> None:
        outcome.require_exact_times("a partial likelihood")
        times, time_rank = np.unique(-outcome.time, return_inverse=True)
        _, stratum, sizes = np.unique(outcome.stratum_codes, return_inverse=True, return_counts=True)
        self.keys_per_stratum = 2 * len(times) + 1
        entry_rank: Indices | int = len(times) if outcome.entry is None else np.searchsorted(times, -outcome.entry)
        super().__init__(
            key=stratum * self.keys_per_stratum + 2 * time_rank + outcome.event,
            entry_key=stratum * self.keys_per_stratum + 2 * entry_rank,
            is_event=1.0 * outcome.event,
            own_rows=1.0 * rows,
            own_weight=1.0 * outcome.weights,
            **more,
        )
        self.has_entry, self.largest_stratum = outcome.entry is not None, int(sizes.max(initial=0))
        self.stratum_sizes = sizes.tolist() if len(sizes) <= MAX_STRATA_IN_TURN else None
        self.is_one_stratum = len(sizes) == 1
        self.has_ties = len(np.unique(self.key.numpy()[outcome.event])) < outcome.event.sum()
        self.arrange(only_events=True)

    def batch(self, patients: Tensor) -> Self:
        batch = super().batch(patients)
        batch.stratum_sizes = [len(patients)] if self.is_one_stratum else None
        batch.arrange(only_events=False)
        return batch

    def arrange(self, only_events: bool) -> None:
        """Sort the patients, and derive everything that does not depend on the outputs."""
        key, order = self.key.sort(stable=True)
        places = torch.arange(len(order), device=order.device)
        cases = places[self.is_event[order] > 0] if only_events else places
        rows, case_key = self.own_rows.index_select(1, order), key[cases]
        event = pick(rows, cases) * self.is_event[order[cases]]
        self.keep(
            order=order,
            position=torch.empty_like(order).scatter_(0, order, places),
            rows=rows,
            weight=rows * self.own_weight[order],
            stratum=key // self.keys_per_stratum,
            cases=cases,
            event=event,
            case_weight=event * self.own_weight[order[cases]],
            tie=torch.searchsorted(case_key, case_key),
            cases_at_risk=len(cases) - torch.searchsorted(case_key, key),
            tie_end=torch.searchsorted(key, case_key, right=True) - 1,
        )
        if self.has_entry:
            before_entry = torch.searchsorted(key, self.entry_key[order])
            is_late = before_entry < torch.searchsorted(self.stratum, self.stratum, right=True)
            self.keep(before_entry=before_entry * is_late, enters_late=is_late.to(rows.dtype))

    def keep(self, **tensors: Tensor) -> None:
        """Hold the tensors as buffers, in place of any of the same names."""
        self._buffers.update(tensors)

    def log_hazard(self, outputs: Tensor) -> Tensor:
        """Return the sorted outputs less their highest, in float64 unless their own type is sure to do.

        A CPU keeps a running sum in float64 whatever the type, and can look at the outputs' range without waiting.
        """
        predictor = pick(outputs.squeeze(-1), self.order)
        predictor = predictor - predictor.detach().amax(1, keepdim=True)
        if not self.subtracts and predictor.is_cpu and predictor.amin() > -NARROW_RANGE:
            return predictor
        return predictor.clamp_min(-LOG_HAZARD_RANGE).double()

    @property
    def subtracts(self) -> bool:
        """Return whether a small sum may be found as the difference of two large ones."""
        return self.has_entry

    def unsorted(self, values: Tensor, like: Tensor) -> Tensor:
        """Return the sorted rows' `values` in the patients' given order, with the type of `like`."""
        return pick(values.to(like.dtype), self.position)

    def over_risk_set(self, values: Tensor) -> Tensor:
        """Return for each case the sum of the rows' `values`, which are not negative, over its risk set."""
        if not self.has_entry:
            return pick(self.from_latest(values), self.tie_end)
        total = pick(self.from_latest(values - self.spread(values * self.enters_late, self.before_entry)), self.tie_end)
        return total.maximum(self.over_ties(pick(values, self.cases)))  # subtracting can round a small sum away

    def while_at_risk(self, values: Tensor) -> Tensor:
        """Return for each row the sum of the cases' `values` over the cases whose risk set it is in."""
        if self.is_one_stratum and not self.has_entry:  # the quicker way, which sums over the cases alone
            return pick(torch.nn.functional.pad(values.flip(1).cumsum(1), (1, 0)), self.cases_at_risk)
        total = self.from_earliest(self.spread(values, self.tie_end))
        if not self.has_entry:
            return total
        return total - self.enters_late * pick(total, self.before_entry)

    def from_latest(self, values: Tensor) -> Tensor:
        """Return running sums within each stratum, from the latest time."""
        if self.stratum_sizes is None:
            return _running_sums(values, self.stratum, self.largest_stratum)
        return _running_sums_in_turn(values, self.stratum_sizes)

    def from_earliest(self, values: Tensor) -> Tensor:
        if self.stratum_sizes is None:
            return _running_sums(values.flip(1), self.stratum.flip(0), self.largest_stratum).flip(1)
        return _running_sums_in_turn(values.flip(1), self.stratum_sizes[::-1]).flip(1)

    def over_ties(self, values: Tensor) -> Tensor:
        """Return for each event the sum of the cases' `values` over the events tied with it."""
        if not self.has_ties:
            return values
        return pick(torch.zeros_like(values).scatter_add(1, self.tie.expand_as(values), values), self.tie)

    def spread(self, values: Tensor, positions: Tensor) -> Tensor:
        """Return one column per patient, holding the sum of the `values` whose position it is."""
        return values.new_zeros(len(values), len(self.order)).scatter_add_(1, positions.expand_as(values), values)


def _running_sums_in_turn(values: Tensor, sizes: list[int]) -> Tensor:
    if len(sizes) <= 1:
        return values.cumsum(1)
    return torch.cat([stratum.cumsum(1) for stratum in values.split(sizes, 1)], 1)


def _running_sums(values: Tensor, stratum: Tensor, longest: int) -> Tensor:
    """Sum within strata by Hillis and Steele's doubling. Subtracting earlier strata instead could round a sum away."""
    reach = 1
    while reach < min(longest, len(stratum)):
        earlier = values[:, :-reach] * (stratum[reach:] == stratum[:-reach])
        values = values + torch.nn.functional.pad(earlier, (reach, 0))
        reach *= 2
    return values


class PartialLikelihood(RiskSetObjective):
    """The cost is Σ over events of w̄·log(Σ_risk set w·e^f − j/d · Σ_tied w·e^f) − w·f, as in R's `coxph`.

    The event is the j-th, from 0, of d tied ones, whose mean weight is w̄. Breslow's form leaves out the j/d term.
    """

    gone: Tensor  # j/d
    tie_weight: Tensor  # w̄

    def __init__(self, outcome: Outcome, rows: Flags, efron: bool, **more: np.ndarray) -> None:
        self.efron = efron
        super().__init__(outcome, rows, **more)

    def arrange(self, only_events: bool) -> None:
        super().arrange(only_events)
        self.corrects_ties = self.efron and self.has_ties
        if not self.has_ties:
            self.keep(tie_weight=self.case_weight)
            return
        before, tied = self.event.cumsum(1) - self.event, self.over_ties(self.event).clamp_min(1)
        self.keep(
            gone=(before - pick(before, self.tie)) / tied * self.event,
            tie_weight=self.over_ties(self.case_weight) / tied * self.event,
        )

    def denominators(self, hazard: Tensor) -> Tensor:
        """Return the sum under each event's logarithm, or 1 where the event is not the member's."""
        total = self.over_risk_set(hazard)
        if self.corrects_ties:
            total = total - self.gone * self.over_ties(pick(hazard, self.cases))
        return torch.addcmul(1 - self.event, total, self.event)

    def baseline_steps(self, hazard: Tensor) -> Tensor:
        """Return how much each case adds to the baseline hazard, given each sorted row's w·e^f."""
        return self.tie_weight / self.denominators(hazard)

    def expected_events(self, hazard: Tensor, steps: Tensor) -> Tensor:
        """Return the events expected of each sorted row, given its w·e^f and each case's step of the baseline."""
        return self._excess(hazard, steps) + self.spread(self.case_weight, self.cases)

    def forward(self, outputs: Tensor) -> Tensor:
        log_hazard = self.log_hazard(outputs)
        logs = self.denominators(log_hazard.exp() * self.weight).log()
        return (self.tie_weight * logs - self.case_weight * pick(log_hazard, self.cases)).sum(1).to(outputs.dtype)

    def per_patient(self, outputs: Tensor) -> Tensor:
        return self.unsorted(self.sorted_shares(self.log_hazard(outputs)), outputs)

    def gradient(self, outputs: Tensor) -> Tensor:
        """Return the events expected of each patient less those observed, which is minus the martingale residual."""
        hazard = self.log_hazard(outputs).exp_().mul_(self.weight)
        return self.unsorted(self._excess(hazard, self.baseline_steps(hazard)), outputs)[..., None]

    def information(self, x: Tensor, predictor: Tensor) -> Floats:
        """Return the Hessian of one member's cost by the coefficients of the terms `x`, [patients, terms].

        It is the sum over the events of the covariance of x in the risk set, whose hazards follow the `predictor`.
        """
        hazard = self.log_hazard(predictor[None, :, None]).exp() * self.weight
        denominators = self.denominators(hazard)
        expected = self.unsorted(self.expected_events(hazard, self.tie_weight / denominators), x)[0].clamp_min(0)
        means = []
        for terms in x.split(max(1, CELLS_PER_BLOCK // len(x)), 1):
            values = pick(terms.T.contiguous(), self.order)
            lowest = values.amin(1, keepdim=True)  # only positive values can be summed over risk sets
            means.append(self.denominators(values.sub_(lowest).mul_(hazard)) / denominators + lowest)
        return gram(x.numpy(), expected.numpy()) - gram(torch.cat(means).T.numpy(), self.tie_weight[0].numpy())

    def sorted_shares(self, log_hazard: Tensor) -> Tensor:
        """Return each patient's own term, plus the events expected of the patient, less those observed.

        The additions sum to zero. They charge each patient for being in the others' risk sets, which makes
        the shares independent to first order, as standard errors need.
        """
        hazard = log_hazard.exp() * self.weight
        denominators = self.denominators(hazard)
        own = self.over_ties(denominators.log()) / self.over_ties(self.event).clamp_min(1)
        as_case = self.case_weight * (own - pick(log_hazard, self.cases))
        return self._excess(hazard, self.tie_weight / denominators) + self.spread(as_case, self.cases)

    def _excess(self, hazard: Tensor, steps: Tensor) -> Tensor:
        """Return the events expected of each sorted row, less those observed."""
        observed = self.case_weight
        if self.corrects_ties:  # a tied event is at risk for only a part of its own step
            observed = observed + pick(hazard, self.cases) * self.over_ties(steps * self.gone)
        return hazard * self.while_at_risk(steps) - self.spread(observed, self.cases)
