"""A loss that is a sum of patients' own log-likelihoods handles delayed entry and weights in one way."""

from typing import ClassVar

import numpy as np
from torch import Tensor

from survcli.arrays import Flags, Floats
from survcli.losses.base import Loss, Objective
from survcli.outcomes import OF_A_COHORT, Outcome


class Likelihood(Loss):
    """Subclass this if each row's cost is minus the log of its own probability, whoever else is in the cohort.

    Its `objective` need only handle unweighted rows that are followed from time zero.
    """

    supports = OF_A_COHORT  # a baseline of its own would be the sample's

    def bind(self, outcome: Outcome, rows: Flags | None = None) -> Objective:
        objective = super().bind(outcome, rows)
        if outcome.entry is not None:
            late = (outcome.entry > 0)[None] if rows is None else rows & (outcome.entry > 0)
            until_entry = Outcome(outcome.entry, np.zeros(len(outcome), bool), outcome.strata)
            objective = ConditionalCost(objective, self.objective(until_entry, late))
        if outcome.weight is not None:
            objective = WeightedCost(objective, outcome.weight)
        return objective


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
