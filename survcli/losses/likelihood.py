"""A loss that is a sum of patients' own log-likelihoods handles delayed entry, weights and intervals in one way."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from survcli.arrays import Flags, Floats
from survcli.losses.base import Loss, Objective
from survcli.outcomes import OF_A_COHORT, Outcome

LEAST_RISE = 1e-20  # of the cumulative hazard over an interval, which rounding could make zero


class Likelihood(Loss):
    """Subclass this if each row's cost is minus the log of its own probability, whoever else is in the cohort.

    Its `objective` need only handle unweighted rows that are followed from time zero. If its time is continuous,
    and nothing that it learns takes `outcome.time` for an exact time, add `WITH_INTERVALS` to what it `supports`.
    """

    supports = OF_A_COHORT  # a baseline of its own would be the sample's

    def bind(self, outcome: Outcome, rows: Flags | None = None) -> Objective:
        objective = super().bind(outcome, rows)
        if outcome.last_free is not None:
            objective = self._of_intervals(outcome, np.ones((1, len(outcome)), bool) if rows is None else rows)
        if outcome.entry is not None:
            late = (outcome.entry > 0)[None] if rows is None else rows & (outcome.entry > 0)
            until_entry = Outcome(outcome.entry, np.zeros(len(outcome), bool), outcome.strata)
            objective = ConditionalCost(objective, self.objective(until_entry, late))
        if outcome.weight is not None:
            objective = WeightedCost(objective, outcome.weight)
        return objective

    def _of_intervals(self, outcome: Outcome, rows: Flags) -> Objective:
        free = Outcome(outcome.free_until, outcome.exact_event, outcome.strata)
        found, bounded = replace(free, time=outcome.time), rows & outcome.in_interval
        until_free = self.objective(free, rows & (free.event | (free.time > 0)))
        return IntervalCost(until_free, self.objective(found, bounded), bounded)


class IntervalCost(Objective):
    """A censoring costs the cumulative hazard H. So an event in (L, R] costs H(L) − log(1 − exp(H(L) − H(R)))."""

    patient_axes: ClassVar = {"bounded": 1}

    bounded: Tensor

    def __init__(self, until_free: Objective, until_found: Objective, bounded: Flags) -> None:
        super().__init__(bounded=1.0 * bounded)
        self.until_free, self.until_found = until_free, until_found

    def per_patient(self, outputs: Tensor) -> Tensor:
        start = self.until_free.per_patient(outputs)
        rise = self.bounded * (self.until_found.per_patient(outputs) - start) + (1 - self.bounded)
        return start - self.bounded * torch.log(-torch.expm1(-rise.clamp_min(LEAST_RISE)))


class ConditionalCost(Objective):
    """Given survival to entry, a row's likelihood is its whole likelihood divided by S(entry)."""

    patient_axes: ClassVar = {}

    def __init__(self, whole: Objective, until_entry: Objective) -> None:
        super().__init__()
        self.whole, self.until_entry = whole, until_entry

    def per_patient(self, outputs: Tensor) -> Tensor:
        return self.whole.per_patient(outputs) - self.until_entry.per_patient(outputs)


class WeightedCost(Objective):
    """Each row's cost is multiplied by its weight."""

    patient_axes: ClassVar = {"weight": 0}

    weight: Tensor

    def __init__(self, unweighted: Objective, weight: Floats) -> None:
        super().__init__(weight=weight)
        self.unweighted = unweighted

    def per_patient(self, outputs: Tensor) -> Tensor:
        return self.weight * self.unweighted.per_patient(outputs)


def bounded_exp(logs: Floats) -> Floats:
    """Return e^x, kept so far inside a float's range that neither its square nor its product with zero is lost.

    Only a wild covariate reaches the bounds, where survival is 0 or 1 to every digit.
    """
    return np.exp(np.clip(logs, -300, 300))


def log_cumulative_hazard(incidence: Floats) -> Floats:
    """Return log(−log(1 − F)), which is finite even where the incidence F is 0 or 1."""
    return np.log(-np.log1p(-np.clip(incidence, 1e-300, 1 - 1e-15)))
