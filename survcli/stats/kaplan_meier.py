"""Kaplan-Meier's curve and the log-rank test, from statsmodels."""

from dataclasses import dataclass

import numpy as np
from statsmodels.duration.survfunc import SurvfuncRight, survdiff

from survcli.arrays import Floats, Indices
from survcli.outcomes import Outcome
from survcli.stats.bootstrap import Z_95


@dataclass(frozen=True)
class Curve:
    survival: Floats
    lower: Floats
    upper: Floats
    at_risk: Indices


class KaplanMeier:
    def __init__(self, outcome: Outcome) -> None:
        self.observed = np.sort(outcome.time)
        with np.errstate(divide="ignore", invalid="ignore"):
            fit = SurvfuncRight(outcome.time, outcome.event)
        self.times = fit.surv_times
        self.survival, self.error = np.append(1.0, fit.surv_prob), np.append(0.0, fit.surv_prob_se)

    def at(self, times: Floats) -> Curve:
        """The curve with R's default 95% interval, which is normal on the log scale."""
        step = np.searchsorted(self.times, times, "right")
        unknown = (times > self.observed[-1]) & (self.survival[step] > 0)
        survival = np.where(unknown, np.nan, self.survival[step])
        with np.errstate(divide="ignore", invalid="ignore"):
            spread = np.exp(Z_95 * self.error[step] / survival)
        at_risk = len(self.observed) - np.searchsorted(self.observed, times)
        return Curve(survival, survival / spread, np.minimum(survival * spread, 1), at_risk)

    def median(self) -> float:
        """When the curve falls to a half: the middle of a stretch at a half, and NaN if not reached."""
        reached = self.times[self.survival[1:] <= 0.5 + 1e-9]
        passed = self.times[self.survival[1:] < 0.5 - 1e-9]
        if not len(reached):
            return np.nan
        return float(reached[0] + (passed[0] if len(passed) else self.observed[-1])) / 2


def median_follow_up(outcome: Outcome) -> float:
    """The median of the reverse Kaplan-Meier curve."""
    return KaplanMeier(Outcome(outcome.time, ~outcome.event)).median()


def log_rank(outcome: Outcome, groups: Indices) -> tuple[float, float]:
    """The chi-square and p-value for equal survival in all groups, within strata; NaN if undefined."""
    if len(np.unique(groups)) < 2 or not outcome.event.any():
        return np.nan, np.nan
    try:
        with np.errstate(divide="ignore", invalid="ignore"):
            chi_square, p = survdiff(outcome.time, outcome.event, groups, strata=outcome.stratum_codes)
    except np.linalg.LinAlgError:  # a group has left the study before the first event
        return np.nan, np.nan
    return float(chi_square), float(p)
