"""Aalen and Johansen's estimator, of which Kaplan-Meier's curve and the mean cumulative count are cases.

Each allows for delayed entry and weights, as R's `survfit` does.
"""

from dataclasses import dataclass, replace

import numpy as np

from survcli.arrays import Flags, Floats, Indices
from survcli.outcomes import Outcome
from survcli.stats.bootstrap import Z_95
from survcli.stats.risk_sets import RiskSets, needs_robust_variance, number_at_risk, time_on_study
from survcli.stats.sums import ratio, running_total, sum_by

FEW_AT_RISK = 10


@dataclass(frozen=True)
class Incidence:
    incidence: Floats
    lower: Floats
    upper: Floats
    at_risk: Indices


class AalenJohansen:
    """The cumulative incidence of the event of interest is F(t) = Σ S(u−) h(u) over its times u up to t.

    h is its hazard, and S the product-limit curve of every event. If the event `recurs`, only the competing events
    enter S, and F is the mean number of events (Ghosh and Lin 2000). Strata are pooled.
    """

    def __init__(self, outcome: Outcome, patients: Indices | None = None, recurs: bool = False) -> None:
        self.outcome, self.recurs = replace(outcome, strata=None), recurs
        self.patients = np.arange(len(outcome)) if patients is None else patients
        self.final = outcome.competed if recurs else outcome.any_event
        self.sets = sets = RiskSets(self.outcome, outcome.any_event)
        self.times = sets.times
        ones = np.ones(len(outcome))
        self.rows_at_risk = sets.at_risk(ones)
        self.at_risk = sets.at_risk(outcome.weights)
        self.hazard = sets.ending(outcome.weights, outcome.event) / self.at_risk
        # The rows are counted, because a difference of weights that should be zero may be only nearly so.
        none_stay = self.rows_at_risk == sets.ending(ones, self.final)
        self.final_hazard = np.where(none_stay, 1, sets.ending(outcome.weights, self.final) / self.at_risk)
        # These two have their value before the first time, and then after each.
        self.survival = np.append(1.0, np.cumprod(1 - self.final_hazard))
        self.incidence = running_total(self.survival[:-1] * self.hazard)

    def at(self, times: Floats) -> Incidence:
        """Return the curve with R's default 95% interval, which is normal on the log scale."""
        step = np.searchsorted(self.times, times, "right")
        incidence = np.where(self.unknown(times), np.nan, self.incidence[step])
        spread = np.exp(Z_95 * ratio(np.sqrt(self.robust_variance()[step]), incidence, otherwise=0))
        upper = np.minimum(incidence * spread, np.inf if self.recurs else 1)
        return Incidence(incidence, incidence / spread, upper, number_at_risk(self.outcome, times))

    def unknown(self, times: Floats) -> Flags:
        """Flag the times beyond the follow-up, unless every row has had an event by then."""
        return (times > self.outcome.time.max()) & (self.survival[-1] > 0)

    def unstable_until(self) -> float | None:
        """Return the time of the last event that met few rows at risk while most had yet to enter, if any did.

        Such an event takes a large step, which stays in the curve however many patients enter later.
        """
        most_later = np.maximum.accumulate(self.rows_at_risk[::-1])[::-1]
        early = (self.rows_at_risk < FEW_AT_RISK) & (most_later >= 2 * self.rows_at_risk)
        return float(self.times[early][-1]) if early.any() else None

    def greenwood_steps(self) -> Floats:
        """Return d / (n (n − d)) at each time, or 0 where no one is left."""
        return ratio(self.final_hazard, self.at_risk * (1 - self.final_hazard), otherwise=0)

    def robust_variance(self) -> Floats:
        """Return the infinitesimal jackknife's variance of F, Σ U(t)² over patients, before and after each time.

        A patient's influence is U(t) = p − F(t) q − y (P(t) − F(t) Q(t)), where y is their weight while at risk. P and
        Q are common to all, and z = (p, q, y) changes only as a row enters or leaves. So Σ z z' is a running total.
        """
        outcome, sets, after = self.outcome, self.sets, self.incidence[1:]
        per_event = self.survival[:-1] / self.at_risk
        per_final = ratio(np.ones(1), self.at_risk * (1 - self.final_hazard), otherwise=0)
        common_q = running_total(self.greenwood_steps())
        common_p = running_total(per_event * self.hazard + after * self.greenwood_steps())
        common = np.column_stack([common_p, common_q, np.ones(len(common_p))])

        # A change at step k holds from the k-th risk set on. A row's own event is added as it leaves.
        own = np.zeros((len(outcome), 3))
        own[outcome.event, 0] = per_event[sets.stop[outcome.event] - 1]
        ended = sets.stop[self.final] - 1
        own[self.final, :2] += np.column_stack([after * per_final, per_final])[ended]
        changes = np.vstack([common[sets.start], own - common[sets.stop]]) * np.tile(outcome.weights, 2)[:, None]
        steps, patients = np.append(sets.start, sets.stop), np.tile(self.patients, 2)
        order = np.lexsort((steps, patients))
        changes, steps, patients = changes[order], steps[order], patients[order]
        total = running_total(changes)
        before = total[:-1] - total[np.searchsorted(patients, patients)]
        now = before + changes

        factors = [np.ones(len(common)), -self.incidence, self.incidence * common_q - common_p]
        variance = np.zeros(len(common))
        for i, j in np.ndindex(3, 3):
            moment = sum_by(steps, now[:, i] * now[:, j] - before[:, i] * before[:, j], len(common)).cumsum()
            variance += factors[i] * factors[j] * moment
        return variance.clip(min=0)


@dataclass(frozen=True)
class Curve:
    survival: Floats
    lower: Floats
    upper: Floats
    at_risk: Indices


class KaplanMeier:
    """The chance of being free of every event, competing ones too. Strata are pooled."""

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
    """Return the median of the reverse Kaplan-Meier curve of the patients' time at risk.

    An event in an interval ends that time at the middle. Had the event not come, the visit that found it might have
    been the last, so counting the patient up to that visit would make the follow-up too long.
    """
    if outcome.last_free is not None and (outcome.left_censored == outcome.event).all():
        # One inspection ends everyone's follow-up, whatever it finds.
        outcome = replace(outcome, event=np.zeros(len(outcome), bool), last_free=None)
    followed = time_on_study(outcome.at_midpoints(), np.arange(len(outcome)) if patients is None else patients)
    return KaplanMeier(replace(followed, event=~followed.event)).median()
