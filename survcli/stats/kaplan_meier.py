"""This is Kaplan-Meier's curve, with delayed entry and weights, as R's `survfit` gives it."""

from dataclasses import dataclass, replace

import numpy as np

from survcli.arrays import Floats, Indices
from survcli.outcomes import Outcome
from survcli.stats.bootstrap import Z_95
from survcli.stats.incidence import AalenJohansen
from survcli.stats.patients import needs_robust_variance, time_on_study
from survcli.stats.risk_sets import number_at_risk
from survcli.stats.sums import ratio, running_total


@dataclass(frozen=True)
class Curve:
    survival: Floats
    lower: Floats
    upper: Floats
    at_risk: Indices


class KaplanMeier:
    """This is the chance of being free of every event, competing ones too. Strata are pooled."""

    def __init__(self, outcome: Outcome, patients: Indices | None = None) -> None:
        self.fit = AalenJohansen(replace(outcome, event=outcome.any_event, competing=None), patients)
        self.times, self.survival = self.fit.times, self.fit.survival

    def at(self, times: Floats) -> Curve:
        """Return the curve with R's default 95% interval, which is normal on the log scale.

        The variance is Greenwood's, or the robust one under weights or where a patient has several events.
        """
        fit, step = self.fit, np.searchsorted(self.times, times, "right")
        if needs_robust_variance(fit.outcome, fit.patients):
            variance = fit.robust_variance()
        else:
            variance = self.survival**2 * running_total(fit.greenwood_steps())
        survival = np.where(fit.unknown(times), np.nan, self.survival[step])
        spread = np.exp(Z_95 * ratio(np.sqrt(variance[step]), survival))
        return Curve(survival, survival / spread, np.minimum(survival * spread, 1), number_at_risk(fit.outcome, times))

    def median(self) -> float:
        """Return when the curve falls to a half: the middle of a stretch at a half, and NaN if not reached."""
        reached = self.times[self.survival[1:] <= 0.5 + 1e-9]
        passed = self.times[self.survival[1:] < 0.5 - 1e-9]
        if not len(reached):
            return np.nan
        return float(reached[0] + (passed[0] if len(passed) else self.fit.outcome.time.max())) / 2


def median_follow_up(outcome: Outcome, patients: Indices | None = None) -> float:
    """Return the median of the reverse Kaplan-Meier curve of the patients' time at risk."""
    followed = time_on_study(outcome, np.arange(len(outcome)) if patients is None else patients)
    return KaplanMeier(replace(followed, event=~followed.event)).median()
