"""Observed survival beside predicted risk: risk groups and calibration."""

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.data.table.predictions import outcome_of, survival_columns, time_key
from survcli.outcomes import Outcome
from survcli.settings import Settings
from survcli.stats.group_tests import log_rank
from survcli.stats.kaplan_meier import KaplanMeier

GROUP_NAMES = {1: ["low"], 2: ["low", "high"], 3: ["low", "middle", "high"]}
CURVE_POINTS = 400
EVENTS_PER_CALIBRATION_GROUP = 20
FEWEST_SHOWN = 5  # patients; to describe fewer, beside what they have in common, is to give a patient's row


class RiskCuts(Settings):
    """The bounds of risk groups of equal size. Where risks compare only within strata, each has its own."""

    pooled: list[float]
    strata: dict[str, list[float]]

    @classmethod
    def fit(cls, risk: Floats, strata: pd.Categorical | None, groups: int) -> "RiskCuts":
        names = [] if strata is None else strata.dropna().unique()
        own = {name: _cuts(risk[strata == name], groups) for name in names}
        return cls(pooled=_cuts(risk, groups), strata={k: cuts for k, cuts in own.items() if len(cuts) == groups - 1})

    def groups(self, risk: Floats, strata: pd.Categorical | None) -> np.ndarray:
        """Return each patient's group, numbered from 1 for the lowest risk."""
        numbers = np.searchsorted(self.pooled, risk) + 1
        for name, cuts in self.strata.items():
            numbers[strata == name] = np.searchsorted(cuts, risk[strata == name]) + 1
        return numbers


def _cuts(risk: Floats, groups: int) -> list[float]:
    """Return the bounds between groups. Each lies midway between two patients, so that rounding moves no one."""
    distinct = np.unique(risk)
    quantiles = np.quantile(risk, np.arange(1, groups) / groups, method="lower")
    below = np.unique(np.minimum(np.searchsorted(distinct, quantiles), len(distinct) - 2))
    return ((distinct[below] + distinct[below + 1]) / 2).tolist() if len(distinct) > 1 else []


def risk_groups(predictions: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, float]]:
    return survival_by_group(outcome_of(predictions), named_groups(predictions["risk_group"].to_numpy()))


def named_groups(numbers: np.ndarray) -> pd.Categorical:
    names = GROUP_NAMES.get(numbers.max(), [f"group {number}" for number in range(1, numbers.max() + 1)])
    return pd.Categorical.from_codes(numbers - 1, names)


def survival_by_group(outcome: Outcome, groups: pd.Categorical) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, float]]:
    """Return a table of the groups, their Kaplan-Meier curves with numbers at risk, and the log-rank test."""
    chi_square, p = log_rank(outcome, groups.codes)
    ticks = _round_times(outcome.time.max())
    grid = np.union1d(np.linspace(0, outcome.time.max(), CURVE_POINTS), ticks)
    rows, curves = [], []
    for name in groups.remove_unused_categories().categories:
        members = outcome[groups == name]
        fit = KaplanMeier(members)
        median = "not reached" if np.isnan(fit.median()) else f"{fit.median():.4g}"
        rows.append({"group": name, "n": len(members), "events": members.event.sum(), "median_survival": median})
        curve = pd.DataFrame({"group": name, "time": grid, **vars(fit.at(grid))})
        curves.append(curve.assign(tick=np.isin(grid, ticks), log_rank_p=p))
    table = pd.DataFrame(rows)
    table.loc[0, ["log_rank_chi_square", "p"]] = chi_square, p
    return table, pd.concat(curves), {"chi_square": chi_square, "df": len(rows) - 1, "p": p}


def without_small_groups(table: pd.DataFrame, curves: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Hide the outcomes and the curve of each group that has too few patients, leaving only its size."""
    shown = table["n"] >= FEWEST_SHOWN
    outcomes = {
        "events": table["events"].astype("Int64").where(shown),
        "median_survival": table["median_survival"].where(shown),
    }
    return table.assign(**outcomes), curves[curves["group"].isin(table["group"][shown])]


def calibration(predictions: pd.DataFrame, times: Floats) -> pd.DataFrame:
    """Tabulate predicted and Kaplan-Meier probabilities of the event, in groups of the predicted one."""
    outcome = outcome_of(predictions)
    count = int(np.clip(outcome.event.sum() // EVENTS_PER_CALIBRATION_GROUP, 2, 10))
    rows = []
    for time, column in zip(times, survival_columns(times), strict=True):
        predicted = 1 - predictions[column].to_numpy()
        groups = np.searchsorted(np.quantile(predicted, np.arange(1, count) / count), predicted)
        for group in np.unique(groups):
            members = groups == group
            curve = KaplanMeier(outcome[members]).at(np.array([time]))
            rows.append(
                {
                    "time": time_key(time),
                    "n": members.sum(),
                    "predicted": predicted[members].mean(),
                    "observed": 1 - curve.survival[0],
                    "observed_lower": 1 - curve.upper[0],
                    "observed_upper": 1 - curve.lower[0],
                }
            )
    return pd.DataFrame(rows)


def _round_times(end: float) -> Floats:
    """Return up to seven round times from 0, for the numbers at risk."""
    steps = 10 ** np.floor(np.log10(end / 6)) * np.array([1, 2, 2.5, 5, 10])
    step = steps[np.argmax(end / steps < 7)]
    return step * np.arange(end // step + 1)
