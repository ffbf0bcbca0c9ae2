"""A smooth hazard for events that are known only within intervals: Weibull's, times a factor in each piece of time.

A row whose event lies in (L, R] has the likelihood S(L) − S(R), divided by S(entry). Visits say little about the hazard
between them, so the log of the factor follows a random walk from one piece to the next.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from survcli.arrays import Floats
from survcli.outcomes import Outcome
from survcli.settings import Settings
from survcli.stats.minimise import newton

PIECES = 10
TAIL = 0.03  # of the events' bounds, so that the first visits and a long tail have pieces of their own
LEAST_GROWTH = 1.1  # of the cumulative hazard from one cut to the next, which joins the cuts at one round of visits
STEP_SD = 0.5  # of the random walk
LEVEL_SD = 10.0  # which only keeps a coefficient finite
LOG_SHAPE_RANGE = (-1.5, 3.5)
EVENTS_FOR_SHAPE = 2000
LOG_HAZARD_RANGE = 30.0
TINY = 1e-300


@dataclass(frozen=True)
class LifeTable:
    """What each row shows of each piece, [pieces, rows], on the scale of the Weibull cumulative hazard."""

    free: Floats  # while it is known to be at risk and free of the event
    within: Floats  # in the interval that holds its event, if that has no exact time
    exact: Floats  # 1 where it has an exact event

    @property
    def events(self) -> Floats:
        """Return roughly what share of each row's event falls in each piece."""
        return self.exact + self.within / self.within.sum(0).clip(TINY)


class Pieces(Settings):
    """The cumulative hazard (rate·t)^shape, cut into pieces. Piece k is (cut k − 1, cut k], and the last has no end."""

    rate: float = 1.0
    shape: float = 1.0
    cuts: tuple[float, ...] = ()

    @classmethod
    def of(cls, outcome: Outcome, count: int = PIECES) -> Self:
        """Fit the shape to everyone, and cut at the bounds of events, since only a visit tells the curve's height."""
        rate, shape = weibull_without_covariates(outcome)
        bounds, cuts = np.append(outcome.free_until[outcome.event], outcome.time[outcome.event]), [0.0]
        bounds, shares = bounds[bounds > 0], np.sort([TAIL, *np.arange(1, count) / count, 1 - TAIL])
        for cut in np.quantile(bounds, shares, method="lower") if len(bounds) else []:
            if cuts[-1] * LEAST_GROWTH ** (1 / shape) < cut < bounds.max():
                cuts.append(float(cut))
        return cls(rate=rate, shape=shape, cuts=tuple(cuts[1:]))

    def until(self, times: Floats) -> Floats:
        """Return how much of each piece's hazard lies before each time, [pieces, times]."""
        starts = (self.rate * np.append(0, self.cuts))[:, None] ** self.shape
        widths = np.diff(starts, axis=0, append=np.inf)
        return ((self.rate * times.clip(0)) ** self.shape - starts).clip(0, widths)

    def life_table(self, outcome: Outcome) -> LifeTable:
        last_free = self.until(outcome.free_until)
        free = last_free if outcome.entry is None else last_free - self.until(outcome.entry)
        piece = np.where(outcome.exact_event, np.searchsorted(self.cuts, outcome.time), -1)
        return LifeTable(free, self.until(outcome.time) - last_free, 1.0 * (piece == np.arange(len(free))[:, None]))


def weibull_without_covariates(outcome: Outcome) -> tuple[float, float]:
    """Return the rate and the shape. A standard normal prior on the log shape decides it if the visits cannot."""
    from scipy.optimize import minimize

    outcome = outcome[np.arange(0, len(outcome), outcome.event.sum() // EVENTS_FOR_SHAPE + 1)]
    positive = outcome.time[outcome.time > 0]
    typical, weights = float(np.median(positive)), _in_patients(outcome.weights)
    bounded, exact = outcome.in_interval, outcome.exact_event
    free, ends = outcome.free_until / typical, outcome.time[bounded] / typical
    entry = 0.0 if outcome.entry is None else outcome.entry / typical
    events, log_times = weights[exact].sum(), weights[exact] @ np.log(free[exact].clip(positive.min() / typical / 2))

    def cost(parameters: Floats) -> float:
        (level, log_shape), (scale, shape) = parameters, np.exp(parameters)
        reached = free**shape
        chances = -np.expm1(scale * (reached[bounded] - ends**shape))
        of_events = weights[bounded] @ np.log(chances.clip(TINY)) + events * (level + log_shape) + shape * log_times
        prior = (log_shape**2 + (level / LEVEL_SD) ** 2) / 2
        return float(scale * (weights @ (reached - entry**shape)) - of_events + prior)

    start = np.array([np.log((weights @ outcome.event + 0.5) * typical / (weights @ outcome.exposure)), 0])
    options = {"initial_simplex": start + np.array([[0, 0], [0.5, 0], [0, 0.5]]), "xatol": 1e-3, "fatol": 1e-2}
    found = minimize(cost, start, method="Nelder-Mead", bounds=[(None, None), LOG_SHAPE_RANGE], options=options)
    scale, shape = np.exp(found.x)
    return float(scale ** (1 / shape) / typical), float(shape)


@dataclass
class PiecewiseRegression:
    """The log of a row's factor in each piece is an `offset` plus its `terms` times that piece's coefficients."""

    table: LifeTable
    weights: Floats
    terms: Floats  # [terms, pieces, rows]
    offset: Floats | float
    prior: Floats  # the precision of the parameters
    parameters: Floats  # [terms × pieces]

    @classmethod
    def fit(
        cls,
        table: LifeTable,
        weights: Floats,
        terms: Floats | None = None,
        offset: Floats | float = 0.0,
        step_sds: tuple[float, ...] = (STEP_SD,),
    ) -> "PiecewiseRegression":
        """Return the posterior mode, with each term's own `step_sds`. By default the only term is a constant."""
        terms = np.ones((1, *table.free.shape)) if terms is None else terms
        steps, weights = np.diff(np.eye(len(table.free)), axis=0), _in_patients(weights)
        prior = np.kron(np.diag(np.power(step_sds, -2.0)), steps.T @ steps)
        prior += np.eye(len(prior)) / LEVEL_SD**2 / len(table.free)

        def at(parameters: Floats) -> "PiecewiseRegression":
            return cls(table, weights, terms, offset, prior, parameters)

        return newton(at, at(np.zeros(len(prior))), lambda step: step.fall.sum() < 1e-3).point

    def __post_init__(self) -> None:
        logs = np.einsum("jk,jkn->kn", self.parameters.reshape(len(self.terms), -1), self.terms) + self.offset
        logs = logs.clip(-LOG_HAZARD_RANGE, LOG_HAZARD_RANGE)
        self.factors = np.exp(logs)
        self.free, self.within = self.table.free * self.factors, self.table.within * self.factors
        self.rise = self.within.sum(0)
        self.chance = np.where(self.rise > 0, -np.expm1(-self.rise), 1)  # of the event in its interval
        costs = (self.free - self.table.exact * logs).sum(0) - np.log(self.chance)
        self.cost = self.weights @ costs + self.parameters @ self.prior @ self.parameters / 2

    def by_parameter(self, by_piece: Floats) -> Floats:
        """Turn derivatives by the rows' log factors, [pieces, rows], into those by the parameters."""
        return (self.terms * by_piece).reshape(len(self.parameters), -1)

    @cached_property
    def _expected(self) -> Floats:
        return self.free - self.within * (np.exp(-self.rise) / self.chance)

    def derivatives(self) -> tuple[Floats, Floats]:
        gradient = np.einsum("jkn,kn->jk", self.terms, (self._expected - self.table.exact) * self.weights).ravel()
        across = self.by_parameter(self.within * (np.sqrt(self.weights * np.exp(-self.rise)) / self.chance))
        own = np.einsum("jkn,lkn->jlk", self.terms * (self._expected * self.weights), self.terms)
        hessian = across @ across.T + np.block([[np.diag(each) for each in row] for row in own])
        return gradient + self.prior @ self.parameters, hessian + self.prior

    @cached_property
    def influence(self) -> Floats:
        """Return each row's first-order effect on the parameters, [parameters, rows]."""
        scores = self.by_parameter((self.table.exact - self._expected) * self.weights)
        return np.linalg.pinv(self.derivatives()[1], hermitian=True) @ scores


def _in_patients(weights: Floats) -> Floats:
    """Scale sampling weights to sum to the number of equal patients who would hold as much information."""
    return weights / np.average(weights, weights=weights)
