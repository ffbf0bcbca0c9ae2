"""The calibration slope, and the smooth calibration curve of Austin, Harrell and van Klaveren (2020).

Both regress what happened by a horizon on the log of the predicted cumulative hazard, log(−log(1 − F)). A binomial
regression with censoring weights suits any outcome. Cox's is more precise, and is the usual one for a Cox model, so it
takes that one's place where its assumptions hold. `units` numbers, from 0, the patients or matched sets.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, gammaincinv

from survcli.arrays import Floats, Indices
from survcli.data.transformations import spline_basis
from survcli.outcomes import Outcome
from survcli.stats.bootstrap import Z_95, Estimate
from survcli.stats.cox import CoxFit, CoxRegression
from survcli.stats.horizons import Horizons, Status
from survcli.stats.sums import sum_by

FEWEST_EVENTS = 10  # for a slope, or by the horizon of a curve
KNOTS = np.array([0.1, 0.5, 0.9])
DRAWS = 500  # of the curve, for the intervals of its distances
POINTS = 100  # the quantiles of risk at which those are compared
SAME = 1e-9  # log hazards that differ by less do so by rounding
PROPORTIONAL = 0.01  # the mean change of a log hazard ratio between horizons that rounding could explain
HEAVY_TIES = 0.1  # the share of the events at one time, above which Efron's rule biases a slope
LEVEL = 0.01  # of the test that Cox's coefficients are the binomial regression's

MAX_STEPS = 40
CONVERGED = 1e-5  # a step in the coefficients of standardised terms; the error after it is about its square
SINGULAR = 1e-9  # the information on a standardised term, per unit of weight
LARGEST_LOG_HAZARD = 50
LARGEST_LEVERAGE = 0.5


def log_hazards(cumulative_hazard: Floats) -> Floats:
    """Return the logs. A predicted probability of exactly 0 or 1 has none, and counts as the nearest other one."""
    inside = cumulative_hazard[(cumulative_hazard > 0) & np.isfinite(cumulative_hazard)]
    if not len(inside):
        return np.zeros(len(cumulative_hazard))
    return np.log(cumulative_hazard.clip(inside.min(), inside.max()))


def probability(log_hazard: Floats) -> Floats:
    """Return the probability of the event, given the log of the cumulative hazard."""
    return -np.expm1(-np.exp(log_hazard.clip(max=50)))


def calibration_slope(outcome: Outcome, log_hazard: Floats, units: Indices) -> tuple[float, float]:
    """Return Cox's coefficient of the predicted log hazard within strata, and its standard error, or NaN."""
    fit = _cox_line(outcome, log_hazard)
    return (np.nan, np.nan) if fit is None else (float(fit.coef[0]), _cox_error(fit, outcome, units))


def _cox_line(outcome: Outcome, log_hazard: Floats) -> CoxFit | None:
    if outcome.event.sum() < FEWEST_EVENTS or np.ptp(log_hazard) < SAME:
        return None
    return CoxRegression(outcome).fit(log_hazard[:, None], guess=np.ones(1))


def _cox_error(fit: CoxFit, outcome: Outcome, units: Indices) -> float:
    """Return the model's own standard error, or the sandwich under weights, competing events or several rows a unit."""
    is_robust = outcome.weight is not None or outcome.competed.any() or units.max() + 1 < len(units)
    return float(np.sqrt((_sandwich(fit.influence, units) if is_robust else fit.covariance)[0, 0]))


class Slope(NamedTuple):
    value: float = np.nan
    error: float = np.nan
    cox_until: float | None = None  # the time up to which Cox's regression counted events, if it was Cox's

    def again(self, outcome: Outcome, log_hazard: Floats, horizon: float) -> float:
        """Return the slope of other patients or predictions, by the same regression."""
        if self.cox_until is not None:
            fit = _cox_line(_ended_at(outcome, self.cox_until), log_hazard)
            return np.nan if fit is None else float(fit.coef[0])
        line = _binomial(Horizons(outcome, np.array([horizon])).statuses()[0], log_hazard[:, None])
        return np.nan if line is None else float(line.coef[1])


@dataclass(frozen=True)
class SmoothCurve:
    """The observed log hazard by the horizon is a restricted cubic spline of the predicted one, with three knots."""

    knots: Floats  # none for a straight line
    centre: Floats
    coef: Floats  # the intercept first
    covariance: Floats
    is_cox: bool

    def observed(self, log_hazard: Floats) -> Estimate:
        """Return the observed probability at each predicted log hazard, with its 95% interval."""
        design = self._design(log_hazard)
        fitted, error = design @ self.coef, np.sqrt(((design @ self.covariance) * design).sum(1).clip(0))
        return Estimate(*(probability(fitted + side * Z_95 * error) for side in (0, -1, 1)))

    def distances(self, log_hazard: Floats, weights: Floats | None, seed: int) -> Estimate:
        """Return the mean, median and 90th percentile of the rows' distances from the curve: ICI, E50 and E90.

        The upper bounds are percentiles over draws of the curve. A distance is above zero by chance alone, so its
        lower bound takes off what chance explains: the 95th percentile of the draws' distances from the curve itself.
        """
        value = _summaries(probability(self._design(log_hazard) @ self.coef) - probability(log_hazard), weights)
        points = _quantiles(log_hazard, (np.arange(POINTS) + 0.5) / POINTS, weights)
        design, rng = self._design(points), np.random.default_rng(seed)
        drawn = rng.multivariate_normal(self.coef, self.covariance, DRAWS, check_valid="ignore")
        curves = probability(drawn @ design.T)
        upper = np.quantile(_summaries(curves - probability(points)), 0.975, axis=1)
        by_chance = np.quantile(_summaries(curves - probability(design @ self.coef)), 0.95, axis=1)
        return Estimate(value, np.maximum(value - by_chance, 0), np.maximum(upper, value))

    def _design(self, log_hazard: Floats) -> Floats:
        return np.column_stack([np.ones(len(log_hazard)), _spline(log_hazard, self.knots) - self.centre])


class Hazards(Enum):
    """What a model's predictions show of its hazards."""

    PROPORTIONAL = auto()
    NOT_PROPORTIONAL = auto()
    UNKNOWN = auto()  # from one time alone

    @classmethod
    def of(cls, log_hazard: Floats, outcome: Outcome) -> "Hazards":
        """Compare the hazard ratios within strata between the times of `log_hazard`, [rows, times]."""
        if log_hazard.shape[1] < 2:
            return cls.UNKNOWN
        change = np.abs(_within_strata(np.diff(log_hazard), outcome)).mean(0).max()
        return cls.NOT_PROPORTIONAL if change > PROPORTIONAL else cls.PROPORTIONAL


class _Fit(NamedTuple):
    coef: Floats
    influence: Floats


class Calibration:
    """The calibration of the predicted log hazards by one horizon, whose `status` says what had happened by then."""

    def __init__(self, status: Status, log_hazard: Floats, hazards_are: Hazards, units: Indices) -> None:
        self.status, self.log_hazard, self.units = status, log_hazard, units
        horizons = status.horizons
        self.outcome, self.time = horizons.outcome, float(horizons.times[status.number])
        self.counted = horizons.counts[:, status.number]
        ties = np.unique(self.outcome.time[status.is_case > 0], return_counts=True)[1]
        has_heavy_ties = ties.max(initial=0) > max(HEAVY_TIES * ties.sum(), FEWEST_EVENTS / 2)
        is_plain = not (has_heavy_ties or self.outcome.competed.any() or horizons.weights_differ)
        is_plain &= self.outcome.last_free is None
        self.hazards_are = hazards_are if is_plain else Hazards.NOT_PROPORTIONAL

    def slope(self, uses_later_events: bool = False) -> Slope:
        """Return the calibration slope. Only a model known to have proportional hazards predicts any later events."""
        if np.ptp(_within_strata(self.log_hazard[:, None], self.outcome)) < SAME:
            return Slope()
        line = _binomial(self.status, self.log_hazard[:, None])
        line = line and _Fit(line.coef[1:], line.influence[:, 1:])
        if self.hazards_are is not Hazards.NOT_PROPORTIONAL:
            until = np.inf if uses_later_events and self.hazards_are is Hazards.PROPORTIONAL else self.time
            fit = _cox_line(_ended_at(self.outcome, until), self.log_hazard)
            if fit is not None and self._agree(_Fit(fit.coef, fit.influence), line):
                return Slope(float(fit.coef[0]), _cox_error(fit, self.outcome, self.units), until)
        if line is None:
            return Slope()
        return Slope(float(line.coef[0]), float(np.sqrt(_sandwich(line.influence, self.units)[0, 0])))

    def curve(self) -> SmoothCurve | None:
        """Return the smooth curve, or None if it has no estimate. It pools the strata, as Cox's regression cannot."""
        if self.status.is_case.sum() < FEWEST_EVENTS or np.ptp(self.log_hazard[self.counted]) < SAME:
            return None
        weights = self.outcome.weight
        knots = _knots(self.log_hazard[self.counted], None if weights is None else weights[self.counted])
        terms = _spline(self.log_hazard, knots)
        fit, is_cox = _binomial(self.status, terms), False
        if self.hazards_are is not Hazards.NOT_PROPORTIONAL and self.outcome.strata is None:
            cox = self._cox_curve(terms)
            if cox is not None and self._agree(cox, fit):
                fit, is_cox = cox, True
        if fit is None:
            return None
        return SmoothCurve(knots, terms.mean(0), fit.coef, _sandwich(fit.influence, self.units), is_cox)

    def _cox_curve(self, terms: Floats) -> _Fit | None:
        fit = CoxRegression(_ended_at(self.outcome, self.time)).fit(terms, guess=np.eye(terms.shape[1])[0])
        if fit is None:
            return None
        hazard, influence = fit.baseline(self.time)
        return _Fit(np.append(np.log(hazard), fit.coef), np.column_stack([influence / hazard, fit.influence]))

    def _agree(self, cox: _Fit, binomial: _Fit | None) -> bool:
        """Return whether chance explains the difference between the two regressions (Hausman 1978)."""
        if binomial is None:
            return True
        gap, variance = cox.coef - binomial.coef, _sandwich(cox.influence - binomial.influence, self.units)
        return bool(chdtrc(len(gap), gap @ np.linalg.pinv(variance, hermitian=True) @ gap) > LEVEL)


def _binomial(status: Status, terms: Floats) -> _Fit | None:
    """Fit the terms, of which the first is the predicted log hazard. The intercept is at their means."""
    if status.is_case.sum() < FEWEST_EVENTS:
        return None
    found = binomial_regression(status, np.column_stack([np.ones(len(terms)), terms - terms.mean(0)]))
    return found and _Fit(*found)


def _ended_at(outcome: Outcome, time: float) -> Outcome:
    return replace(outcome, event=outcome.event & (outcome.time <= time))


def _within_strata(values: Floats, outcome: Outcome) -> Floats:
    """Return the values, [rows, columns], less their strata's means."""
    codes = outcome.stratum_codes
    sizes = np.bincount(codes)
    return values - (sum_by(codes, values, len(sizes)) / sizes.clip(1)[:, None])[codes]


def _knots(log_hazard: Floats, weights: Floats | None) -> Floats:
    """Return three knots, or none if the predictions have too few different values for a spline."""
    knots = _quantiles(log_hazard, KNOTS, weights)
    has_third_value = ((log_hazard > log_hazard.min() + SAME) & (log_hazard < log_hazard.max() - SAME)).any()
    return knots if has_third_value and np.diff(knots).min() > SAME else knots[:0]


def _spline(values: Floats, knots: Floats) -> Floats:
    if not len(knots):
        return values[:, None]
    return np.column_stack([values, spline_basis(values, knots.tolist(), 0)])


def _quantiles(values: Floats, levels: Floats, weights: Floats | None) -> Floats:
    if weights is None:
        return np.quantile(values, levels, axis=-1)
    return np.quantile(values, levels, weights=weights, method="inverted_cdf")


def _summaries(differences: Floats, weights: Floats | None = None) -> Floats:
    """Return the mean, the median and the 90th percentile of the absolute differences, along their last axis."""
    distances = np.abs(differences)
    return np.array([np.average(distances, -1, weights), *_quantiles(distances, np.array([0.5, 0.9]), weights)])


def _sandwich(influence: Floats, units: Indices) -> Floats:
    by_unit = influence if units.max() + 1 == len(units) else sum_by(units, influence, units.max() + 1)
    return by_unit.T @ by_unit


def binomial_regression(status: Status, design: Floats) -> tuple[Floats, Floats] | None:
    """Regress "had the event by the horizon" on some terms, which assumes nothing about the hazard before then.

    Return the coefficients and each row's influence on them, or None if they have no finite estimate.

    The design has a column of ones, and then centred terms, of which the first predicts the log hazard. The link is
    log(−log(1 − p)). The equations are Σ w x (y − p) = 0, with censoring weights w (Scheike, Zhang and Gerds 2008).
    Maximum likelihood would rest on the few survivors at the highest risks, whose weights can be the largest too.
    """
    known = status.weights > 0
    x, weights, is_case = np.asfortranarray(design[known]), status.weights[known], status.is_case[known]
    total, spread = weights.sum(), np.append(1, x[:, 1:].std(0))
    if is_case.min(initial=1) >= is_case.max(initial=0) or not (spread > 0).all():
        return None
    coef = np.zeros(design.shape[1])
    coef[:2] = np.log(-np.log1p(-(weights @ is_case) / total)), min(1, 1 / spread[1])
    for _ in range(MAX_STEPS):
        hazard = np.exp((x @ coef).clip(max=LARGEST_LOG_HAZARD))
        survival = np.exp(-hazard)
        residuals, curvatures = is_case - 1 + survival, weights * hazard * survival
        information = (x.T * curvatures) @ x
        if not np.linalg.eigvalsh(information / np.outer(spread, spread))[0] > SINGULAR * total:
            return None
        inverse = np.linalg.inv(information)
        step = inverse @ ((weights * residuals) @ x)
        coef = coef + step / max(1, np.sqrt(np.mean((x @ step) ** 2)))  # Newton's steps can overshoot from afar
        if np.abs(step * spread).max() < CONVERGED:
            # A row pulls the fit towards itself, so its residual is enlarged by its leverage, as in HC3.
            leverage, enlarged = curvatures * np.einsum("ij,ij->i", x @ inverse, x), np.zeros(len(design))
            enlarged[known] = residuals / (1 - leverage.clip(max=LARGEST_LEVERAGE))
            return coef, status.fit_influence(design, enlarged) @ inverse
    return None


def count_interval(outcome: Outcome, expected: Floats, patients: Indices, robust: bool) -> tuple[float, float]:
    """Return the exact 95% Poisson interval of the weighted number of events (Crowson et al. 2016).

    If it is to be `robust`, the count is taken as a multiple of a Poisson count. The multiple allows for the weights,
    and for patients whose counts vary more than their `expected` events explain.
    """
    observed, expected = outcome.weights * outcome.event, outcome.weights * expected
    count, scale = observed.sum(), 1.0
    if robust and expected.any():
        scale = outcome.weights @ expected / expected.sum()
        residuals = np.bincount(patients, observed - expected * count / expected.sum())
        scale = max(scale, residuals @ residuals / count if count else 0)
    lower = gammaincinv(count / scale, 0.025) if count else 0
    return float(scale * lower), float(scale * gammaincinv(count / scale + 1, 0.975))
