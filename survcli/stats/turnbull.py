"""Turnbull's (1976) curve, for events that are known only within intervals.

The curve is the maximum of the likelihood over all cumulative hazards. With exact times alone, it is Kaplan-Meier's.
It allows for weights, and for delayed entry (Frydman 1994).
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from survcli.arrays import Floats, Indices
from survcli.outcomes import Outcome
from survcli.stats.bootstrap import Z_95
from survcli.stats.curves import FEW_AT_RISK, Curve, KaplanMeier
from survcli.stats.risk_sets import needs_robust_variance, number_at_risk
from survcli.stats.sums import ratio, running_total, sum_by, sum_over_ranges

MAX_STEPS = 1000
MAX_HALVINGS = 20
CONVERGED = 1e-6  # the largest change in survival
MOST_NODES = 300  # at which the variance is computed
NO_STEP = 1e-7  # of the cumulative hazard
TINY = 1e-12


class Turnbull:
    """The curve falls only in the gaps, (start, end], from a time when one row was free to the next that matters.

    The data cannot say where within a gap. As in R's `survfit`, it falls at the middle. Strata are pooled.
    """

    def __init__(self, outcome: Outcome, patients: Indices | None = None) -> None:
        self.outcome = outcome = replace(outcome, strata=None)
        self.patients = np.arange(len(outcome)) if patients is None else patients
        free = np.where(outcome.exact_event, np.nextafter(outcome.time, -np.inf), outcome.free_until)
        entry = np.full(len(outcome), -np.inf) if outcome.entry is None else outcome.entry
        lefts, rights = np.unique(np.append(free, -np.inf)), np.unique(np.append(outcome.time[outcome.event], entry))
        starts = lefts[np.searchsorted(lefts, rights[1:]) - 1]
        self.starts, self.ends = starts[starts >= rights[:-1]], rights[1:][starts >= rights[:-1]]
        # Each row enters, is last free, and has had any event, after these numbers of gaps.
        self.entered, self.free, last = (
            np.searchsorted(self.ends, each, "right") for each in (entry, free, outcome.time)
        )
        # A gap that no one is known to outlast takes everyone who is left.
        is_final = self._covering(self.entered, self.free, np.ones(len(outcome))) == 0
        is_final &= self._covering(self.free, last, outcome.event.astype(float)) > 0
        finals = running_total(1.0 * is_final)
        self.bounded = np.flatnonzero(outcome.event & (finals[last] == finals[self.free]))
        self.left, self.right = self.free[self.bounded], last[self.bounded]
        self.hazard = self._maximum()  # before the first gap, and after each
        self.survival = np.exp(-self.hazard) * (finals == 0)

    def at(self, times: Floats) -> Curve:
        """Return the curve with a 95% interval on the scale of log(−log S). Within a gap, that spans the whole fall."""
        middles = (self.starts + self.ends) / 2
        is_known = (times <= self.outcome.time.max()) | (self.survival[-1] == 0)
        survival = np.where(is_known, self.survival[np.searchsorted(middles, times, "right")], np.nan)
        passed, begun = np.searchsorted(self.ends, times, "right"), np.searchsorted(self.starts, times)
        spread = np.exp(Z_95 * ratio(np.sqrt(self.variance()), self.hazard, otherwise=0).clip(max=10))
        # Survival never rises, so a bound also holds where a small step says little, or before the first step.
        lowest = np.maximum.accumulate((self.survival**spread * (self.hazard > NO_STEP))[::-1])[::-1]
        could_have_begun = times > self.outcome.free_until[self.outcome.event].min(initial=np.inf)
        lower = np.where(could_have_begun | (survival < 1), lowest[begun], 1)
        upper = np.minimum.accumulate(self.survival ** (1 / spread))[passed]
        lower, upper = (np.where(survival > 0, each, np.nan) for each in (lower, upper))
        return Curve(survival, lower, upper, number_at_risk(self.outcome, times))

    def median_gap(self) -> tuple[float, float]:
        """Return the start and the end of the gap in which the curve falls to a half, or NaN.

        If the last few visits happen to find events, it falls to zero there. That is no median.
        """
        last = np.sort(self.outcome.time)[-min(FEW_AT_RISK, len(self.outcome) // 4 + 1)]
        gaps = np.flatnonzero((self.survival[1:] <= 0.5 + CONVERGED) & (self.ends <= last))
        return (float(self.starts[gaps[0]]), float(self.ends[gaps[0]])) if len(gaps) else (np.nan, np.nan)

    def residuals(self) -> Floats:
        """Return each row's event less the cumulative hazard that it is expected to have met (Farrington 2000)."""
        residuals, rise = self.hazard[self.entered] - self.hazard[self.free], self._rise(self.hazard)
        residuals[self.bounded] += rise / np.expm1(rise)
        return residuals

    def _covering(self, first: Indices, stop: Indices, values: Floats) -> Floats:
        """Sum, for each gap, the values of the rows whose range holds it."""
        return sum_over_ranges(first, stop, values, len(self.ends))

    def _rise(self, hazard: Floats) -> Floats:
        return (hazard[self.right] - hazard[self.left]).clip(TINY, 200)

    def _maximum(self) -> Floats:
        """Alternate a step of EM with one of the iterative convex minorant (Wellner and Zhan 1997)."""
        from scipy.optimize import isotonic_regression

        weights, count = self.outcome.weights / self.outcome.weights.mean(), len(self.ends) + 1
        outlasting, own = self._covering(self.entered, self.free, weights), weights[self.bounded]
        events = self._covering(self.left, self.right, own)
        at_risk = (outlasting + events).clip(TINY)

        def likelihood(hazard: Floats) -> float:
            return float(own @ np.log(-np.expm1(-self._rise(hazard))) - outlasting @ np.diff(hazard))

        hazard = running_total(self._covering(self.left, self.right, own / (self.right - self.left)).clip(0) / at_risk)
        for _ in range(MAX_STEPS if len(own) else 0):
            before, expected = hazard, self._covering(self.left, self.right, own / -np.expm1(-self._rise(hazard)))
            hazard = running_total(np.diff(hazard) * expected.clip(0) / at_risk)
            odds, least = 1 / np.expm1(self._rise(hazard)), likelihood(hazard)
            by_gap = self._covering(self.left, self.right, own * odds) - outlasting
            curvature = sum(sum_by(side, own * odds * (1 + odds), count)[1:] for side in (self.left, self.right))
            curvature = np.maximum(curvature, 1e-3)
            aim = hazard[1:] - np.diff(by_gap, append=0) / curvature
            step = np.append(0, isotonic_regression(aim, weights=curvature).x.clip(0)) - hazard
            for _ in range(MAX_HALVINGS):
                if likelihood(hazard + step) >= least:
                    hazard = np.maximum.accumulate(hazard + step)
                    break
                step /= 2
            if np.abs(np.exp(-hazard) - np.exp(-before)).max() < CONVERGED:
                break
        return hazard

    def variance(self) -> Floats:
        """Return the variance of the cumulative hazard, from the information on its steps. Many steps are grouped."""
        steps = np.flatnonzero(np.diff(self.hazard) > NO_STEP) + 1
        if not len(steps):
            return np.zeros(len(self.hazard))
        passed = np.searchsorted(steps, np.arange(len(self.hazard)), "right")
        size = -(-len(steps) // MOST_NODES)
        down, up = passed // size, -(-passed // size)
        levels = np.append(0, self.hazard[steps])[(np.arange(up[-1] + 1) * size).clip(max=len(steps))]
        left, right, weights = down[self.left], up[self.right], self.outcome.weights
        odds = 1 / np.expm1((levels[right] - levels[left]).clip(NO_STEP, 200))

        def ranges(rows: Indices, start: Indices, stop: Indices) -> csr_array:
            """Return, for each row, the derivative of the hazard's rise from `start` to `stop` by the levels."""
            signs, shape = np.repeat([-1.0, 1.0], len(rows)), (len(rows), len(levels))
            return csr_array((signs, (np.tile(np.arange(len(rows)), 2), np.append(start, stop))), shape)[:, 1:]

        rises = ranges(self.bounded, left, right)
        information = ((rises.T * (weights[self.bounded] * odds * (1 + odds))) @ rises).toarray()
        covariance = np.linalg.pinv(information, hermitian=True)
        if needs_robust_variance(self.outcome, self.patients):
            everyone, shape = np.arange(len(weights)), (self.patients.max() + 1, len(weights))
            summing = csr_array((weights, (self.patients, everyone)), shape)
            scores = (summing[:, self.bounded] * odds) @ rises
            scores -= summing @ ranges(everyone, down[self.entered], down[self.free])
            covariance = covariance @ (scores.T @ scores) @ covariance
        return np.interp(self.hazard, levels, np.append(0, covariance.diagonal().clip(0)))


def survival_curve(outcome: Outcome, patients: Indices | None = None) -> KaplanMeier | Turnbull:
    """Return Kaplan-Meier's curve, or under interval censoring Turnbull's."""
    return (KaplanMeier if outcome.last_free is None else Turnbull)(outcome, patients)
