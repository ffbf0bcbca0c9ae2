"""This cuts predicted risks into groups."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survcli.arrays import Floats, Indices
from survcli.data.table.predictions import outcome_of, times_of
from survcli.evaluation.estimand import Estimand
from survcli.evaluation.narrative import estimand as about_estimand
from survcli.evaluation.narrative import risk_groups as narrative
from survcli.evaluation.section import Section
from survcli.evaluation.survival.groups import GRAY, survival_by_group, unstable_groups, without_small_groups
from survcli.findings import note
from survcli.outcomes import Outcome
from survcli.settings import Settings
from survcli.stats.cross_validation import INFLATION
from survcli.stats.horizons import followed
from survcli.stats.incidence import FEW_AT_RISK
from survcli.stats.patients import patient_shares
from survcli.stats.sums import lower_quantiles

if TYPE_CHECKING:  # importing it loads torch, which scoring a file of predictions does not need
    from survcli.losses.prediction import Prediction

ROUNDING = 1e-9
GROUP_NAMES = {1: ["low"], 2: ["low", "high"], 3: ["low", "middle", "high"]}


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
        cls, prediction: "Prediction", outcome: Outcome, patients: Indices, times: Floats, groups: int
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

    def groups_of(self, prediction: "Prediction", strata: pd.Categorical | None) -> np.ndarray:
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


def _probability(prediction: "Prediction", time: float) -> Floats:
    """Return each row's probability of the event from one common start, so that entering late lowers no risk."""
    return prediction.from_start().incidence(np.array([time]))[0, :, 0]


def _cuts(risk: Floats, weights: Floats | None, groups: int) -> list[float]:
    """Return the bounds between groups. Each lies midway between two patients, so that rounding moves no one."""
    distinct = np.unique(risk)
    quantiles = lower_quantiles(risk, np.arange(1, groups) / groups, weights)
    below = np.unique(np.minimum(np.searchsorted(distinct, quantiles), len(distinct) - 2))
    return ((distinct[below] + distinct[below + 1]) / 2).tolist() if len(distinct) > 1 else []


def named_groups(numbers: np.ndarray) -> pd.Categorical:
    names = GROUP_NAMES.get(numbers.max(), [f"group {number}" for number in range(1, numbers.max() + 1)])
    return pd.Categorical.from_codes(numbers - 1, names)


def describe_risk_groups(
    predictions: pd.DataFrame, scored_times: Floats, is_held_out: bool = True
) -> tuple[Section, dict[str, Any]]:
    """Return what happened to each risk group, and the test between them under its name in metrics.json.

    Unless the patients are held out, the groups were fitted to their outcomes, and no test is valid.
    """
    outcome, patients = outcome_of(predictions), pd.factorize(predictions["id"])[0]
    if outcome.outcome_sampled is not None:  # the curves would describe the sampling
        return Section(), {}
    if outcome.entry is not None:  # no horizon is scored
        scored_times = followed(outcome, times_of(predictions), FEW_AT_RISK)
    groups = named_groups(predictions["risk_group"].to_numpy())
    has_folds = "fold" in predictions and predictions["fold"].nunique() > 1
    inflation = (INFLATION if has_folds else 1) if is_held_out else np.nan
    table, curves, test = survival_by_group(outcome, groups, patients, max(scored_times, default=None), inflation)
    if "stratum" in predictions:
        curves = curves.assign(within_strata=True)
    table, curves = without_small_groups(table, curves)
    about_test = [
        about_estimand.group_methods(Estimand.of(outcome, patients), test.get("test", "log-rank"), is_held_out),
        narrative.WITHIN_STRATA if "stratum" in predictions and is_held_out else "",
        narrative.CENSORING_WEIGHTED if "censoring_weighted" in curves else "",
        narrative.WIDENED if has_folds else "",
    ]
    section = Section(
        findings=[
            note("" if is_held_out else narrative.OWN_PATIENTS),
            note(about_estimand.unstable_curves(unstable_groups(outcome, groups))),
        ],
        scoring_methods=about_test,
        tables={"risk_groups": table},
        figures={"risk_groups": curves} if len(curves) else {},
    )
    return section, {"gray" if test.get("test") == GRAY else "log_rank": test}
