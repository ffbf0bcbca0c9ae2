"""This cuts predicted risks into groups."""

from typing import Any

import numpy as np
import pandas as pd

from survcli.arrays import Floats, Indices
from survcli.data.table.predictions import outcome_of, patients_of, times_of
from survcli.evaluation.estimand import Estimand
from survcli.evaluation.narrative import estimand as about_estimand
from survcli.evaluation.narrative.folds import fragile_groups
from survcli.evaluation.section import Section
from survcli.evaluation.survival.groups import GRAY, survival_by_group, unstable_groups, without_small_groups
from survcli.findings import caveat, note
from survcli.outcomes import Outcome
from survcli.settings import Settings
from survcli.stats.horizons import followed
from survcli.stats.patients import patient_shares
from survcli.stats.sums import lower_quantiles

GROUP_NAMES = {1: ["low"], 2: ["low", "high"], 3: ["low", "middle", "high"]}


class RiskCuts(Settings):
    """These are the bounds of risk groups of equal size. Where risks compare only within strata, each has its own."""

    pooled: list[float]
    strata: dict[str, list[float]]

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

    def groups(self, risk: Floats, strata: pd.Categorical | None) -> np.ndarray:
        """Return each patient's group, numbered from 1 for the lowest risk."""
        numbers = np.searchsorted(self.pooled, risk) + 1
        for name, cuts in self.strata.items():
            numbers[strata == name] = np.searchsorted(cuts, risk[strata == name]) + 1
        return numbers


def _cuts(risk: Floats, weights: Floats | None, groups: int) -> list[float]:
    """Return the bounds between groups. Each lies midway between two patients, so that rounding moves no one."""
    distinct = np.unique(risk)
    quantiles = lower_quantiles(risk, np.arange(1, groups) / groups, weights)
    below = np.unique(np.minimum(np.searchsorted(distinct, quantiles), len(distinct) - 2))
    return ((distinct[below] + distinct[below + 1]) / 2).tolist() if len(distinct) > 1 else []


def named_groups(numbers: np.ndarray) -> pd.Categorical:
    names = GROUP_NAMES.get(numbers.max(), [f"group {number}" for number in range(1, numbers.max() + 1)])
    return pd.Categorical.from_codes(numbers - 1, names)


def describe_risk_groups(predictions: pd.DataFrame, scored_times: Floats) -> tuple[Section, dict[str, Any]]:
    """Return what happened to each risk group, and the test between them under its name in metrics.json."""
    outcome, patients = outcome_of(predictions), patients_of(predictions)
    horizon = max(scored_times if outcome.entry is None else followed(outcome, times_of(predictions)), default=None)
    groups = named_groups(predictions["risk_group"].to_numpy())
    table, curves, test = survival_by_group(outcome, groups, patients, horizon)
    table, curves = without_small_groups(table, curves)
    section = Section(
        findings=[
            caveat(fragile_groups(test, predictions)),
            note(about_estimand.unstable_curves(unstable_groups(outcome, groups))),
        ],
        scoring_methods=[about_estimand.group_methods(Estimand.of(outcome, patients), test.get("test", "log-rank"))],
        tables={"risk_groups": table},
        figures={"risk_groups": curves} if len(curves) else {},
    )
    return section, {"gray" if test.get("test") == GRAY else "log_rank": test}
