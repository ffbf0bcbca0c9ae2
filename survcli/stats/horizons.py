"""Scores at fixed times, weighted by the inverse probability of censoring: Brier, AUC, calibration."""

from dataclasses import dataclass

import numpy as np

from survcli.arrays import Flags, Floats
from survcli.outcomes import Outcome
from survcli.stats.sums import ratio, running_total


@dataclass(frozen=True)
class Weighted:
    """A sample under case weights, with what Kaplan-Meier's estimator makes of it."""

    weights: Floats
    uncensored_before: Floats  # G(T−) of each patient, [patients, resamples]
    case_weights: Floats  # weight / G(T−) for an event and 0 otherwise
    uncensored: Floats  # G(t) at each horizon, [horizons, resamples]
    failed: Floats  # 1 − S(t) at each horizon


class Horizons:
    """At horizon t, a case had the event by t and a control is followed beyond t."""

    def __init__(self, outcome: Outcome, times: Floats) -> None:
        self.outcome, self.times = outcome, times
        self.order = np.argsort(outcome.time)
        distinct, self.first = np.unique(outcome.time[self.order], return_index=True)
        self.time_rank = np.searchsorted(distinct, outcome.time)
        self.horizon_rank = np.searchsorted(distinct, times, "right")
        self.ended = outcome.time[:, None] <= times

    def weigh(self, weights: Floats) -> Weighted:
        """Estimate G, the probability of being still uncensored. Events leave its risk set first."""
        event = self.outcome.event[:, None]
        leaving = np.add.reduceat(weights[self.order], self.first)
        censored = np.add.reduceat((weights * ~event)[self.order], self.first)
        at_risk = leaving[::-1].cumsum(0)[::-1] - leaving + censored
        steps = np.cumprod(1 - ratio(censored, at_risk, otherwise=0), axis=0)
        uncensored = np.vstack([np.ones(weights.shape[1]), steps])
        before = uncensored[self.time_rank]
        case_weights = ratio(weights * event, before, otherwise=0)
        failed = self.ended.T @ case_weights / weights.sum(0)
        return Weighted(weights, before, case_weights, uncensored[self.horizon_rank], failed)

    def brier(self, sample: Weighted, survival: Floats) -> Floats:
        """The mean of S(t)² / G(T−) over cases and (1 − S(t))² / G(t) over controls (Graf et al. 1999)."""
        cases = (survival**2 * self.ended).T @ sample.case_weights
        controls = ((1 - survival) ** 2 * ~self.ended).T @ sample.weights
        return (cases + ratio(controls, sample.uncensored, otherwise=0)) / sample.weights.sum(0)

    def brier_of_kaplan_meier(self, sample: Weighted) -> Floats:
        """The Brier score of giving everyone the sample's own Kaplan-Meier curve: S(t) (1 − S(t))."""
        return sample.failed * (1 - sample.failed)

    def integrate(self, scores: Floats) -> Floats:
        """The trapezoidal mean of `scores` between the first horizon and the last."""
        if len(self.times) < 2:
            return np.full(scores.shape[1], np.nan)
        return np.asarray(np.trapezoid(scores, self.times, axis=0)) / np.ptp(self.times)

    def restricted_mean(self, sample: Weighted) -> Floats:
        """The area under Kaplan-Meier's curve up to each horizon."""
        lost = np.maximum(self.times - self.outcome.time[:, None], 0)
        return self.times[:, None] - lost.T @ sample.case_weights / sample.weights.sum(0)

    def observed_over_expected(self, sample: Weighted, survival: Floats) -> Floats:
        """Calibration in the large: Kaplan-Meier's probability of the event over the mean predicted one."""
        return ratio(sample.failed, (1 - survival).T @ sample.weights / sample.weights.sum(0))


def status_at(outcome: Outcome, horizon: float) -> tuple[Flags, Floats]:
    """Who had the event by the horizon, and each row's weight: 1 / G(T−) for those, 1 / G(horizon) for those
    followed beyond it, and 0 for those censored before. The weights sum to the number of rows."""
    horizons = Horizons(outcome, np.array([horizon]))
    sample, ended = horizons.weigh(np.ones((len(outcome), 1))), horizons.ended[:, 0]
    return ended & outcome.event, np.where(ended, sample.case_weights[:, 0], ratio(np.ones(1), sample.uncensored[0], 0))


class CumulativeAuc:
    """The probability that a case has a higher risk than a control of the same stratum (Uno et al. 2007)."""

    def __init__(self, horizons: Horizons, risk: Floats) -> None:
        strata = horizons.outcome.stratum_codes
        key = strata * len(risk) + np.unique(risk, return_inverse=True)[1]
        order = np.argsort(key)
        self.plans = []
        for ended in horizons.ended.T:
            controls = order[~ended[order]]
            cases = order[(ended & horizons.outcome.event)[order]]
            # Where each case's stratum starts, its ties start and end, and its stratum ends.
            edges = [strata[cases] * len(risk), key[cases], key[cases] + 1, (strata[cases] + 1) * len(risk)]
            self.plans.append((cases, controls, np.searchsorted(key[controls], edges)))

    def __call__(self, sample: Weighted) -> Floats:
        result = np.empty((len(self.plans), sample.weights.shape[1]))
        for horizon, (cases, controls, edges) in enumerate(self.plans):
            start, below, up_to, end = running_total(sample.weights[controls])[edges]
            weights = sample.case_weights[cases]
            concordant = (weights * ((below + up_to) / 2 - start)).sum(0)
            result[horizon] = ratio(concordant, (weights * (end - start)).sum(0))
        return result
