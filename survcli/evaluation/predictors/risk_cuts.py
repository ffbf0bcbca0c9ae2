"""Predicted risks are cut into groups at bounds that come from the training patients."""

from dataclasses import replace

import numpy as np
import pandas as pd

from survcli.arrays import Floats, Indices
from survcli.losses.prediction import Prediction
from survcli.outcomes import Outcome
from survcli.settings import Settings
from survcli.stats.curves import FEW_AT_RISK
from survcli.stats.horizons import followed
from survcli.stats.risk_sets import patient_shares
from survcli.stats.sums import lower_quantiles

ROUNDING = 1e-9


class RiskCuts(Settings):
    """The bounds of risk groups of equal size.

    They divide the risk score or, where that would mislead, the predicted probability of the event by a `time`.
    The `strata` of slides each have bounds of their own.
    """

    pooled: list[float]
    strata: dict[str, list[float]]
    time: float | None = None

    @classmethod
    def of_cohort(
        cls, prediction: Prediction, outcome: Outcome, patients: Indices, times: Floats, groups: int
    ) -> "RiskCuts":
        """Cut all strata together, with the probability at the last of the `times` that enough patients reach."""
        has_strata, outcome, risk = outcome.strata is not None, replace(outcome, strata=None), prediction.risk
        for time in followed(outcome, times, FEW_AT_RISK)[-1:].tolist():
            probability = _probability(prediction, time)
            if score_misleads(risk, probability, groups, has_strata):
                return cls.fit(probability, outcome, patients, groups).replace(time=time)
        return cls.fit(risk, outcome, patients, groups)

    @classmethod
    def fit(cls, risk: Floats, outcome: Outcome, patients: Indices, groups: int) -> "RiskCuts":
        """Cut within the outcome's strata. A patient counts by their weight, however many start/stop rows they have."""
        shares = None if outcome.entry is None and outcome.weight is None else patient_shares(outcome, patients)
        own = {}
        for name in [] if outcome.strata is None else outcome.strata.dropna().unique():
            rows = outcome.strata == name
            own[name] = _cuts(risk[rows], None if shares is None else shares[rows], groups)
        complete = {name: cuts for name, cuts in own.items() if len(cuts) == groups - 1}
        return cls(pooled=_cuts(risk, shares, groups), strata=complete)

    def groups_of(self, prediction: Prediction, strata: pd.Categorical | None) -> np.ndarray:
        return self.groups(prediction.risk if self.time is None else _probability(prediction, self.time), strata)

    def groups(self, risk: Floats, strata: pd.Categorical | None) -> np.ndarray:
        """Return each patient's group, numbered from 1 for the lowest risk."""
        numbers = np.searchsorted(self.pooled, risk) + 1
        for name, cuts in self.strata.items():
            numbers[strata == name] = np.searchsorted(cuts, risk[strata == name]) + 1
        return numbers


def score_misleads(risk: Floats, probability: Floats, groups: int, has_strata: bool) -> bool:
    """Return whether groups of the risk score would not be groups of the predicted probability.

    A score knows nothing of the strata's baselines. Otherwise it serves unless curves cross so much that its groups
    lie less than half as far apart as those of the probability itself.
    """
    if has_strata:
        return bool((np.diff(probability[np.lexsort((-probability, risk))]) < -ROUNDING).any())

    def gaps(ordered: Floats) -> Floats:
        return np.diff([part.mean() for part in np.array_split(ordered, min(groups, len(ordered)))])

    by_score = probability[np.lexsort((probability, risk))]
    return bool((gaps(by_score) < gaps(np.sort(probability)) / 2 - ROUNDING).any())


def _probability(prediction: Prediction, time: float) -> Floats:
    """Return each row's probability of the event from one common start, so that entering late lowers no risk."""
    return prediction.from_start().incidence(np.array([time]))[0, :, 0]


def _cuts(risk: Floats, weights: Floats | None, groups: int) -> list[float]:
    """Return the bounds between groups. Each lies midway between two patients, so that rounding moves no one."""
    distinct = np.unique(risk)
    quantiles = lower_quantiles(risk, np.arange(1, groups) / groups, weights)
    below = np.unique(np.minimum(np.searchsorted(distinct, quantiles), len(distinct) - 2))
    return ((distinct[below] + distinct[below + 1]) / 2).tolist() if len(distinct) > 1 else []
