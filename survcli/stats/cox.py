"""Cox's partial likelihood by its own formulas, in NumPy.

It fits the small regressions by which predictions are validated, and tests proportional hazards as R's `cox.zph` does
(Grambsch and Therneau 1994).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from survcli.arrays import Floats, Indices
from survcli.outcomes import Outcome
from survcli.stats.curves import KaplanMeier
from survcli.stats.minimise import NewtonStep, newton
from survcli.stats.risk_sets import RiskSets
from survcli.stats.sums import sum_by

CONVERGED = 1e-9  # a step in the coefficients of standardised terms
LEVELLED = 1e-11  # the rise in the log likelihood, per event, that a further step promises
LEAST_INFORMATION = 1e-9  # per event, about a finite coefficient of a standardised term
LARGEST_LOG_HAZARD = 200


class TiedEvents:
    """The `rows` that have an event, in order of time, each with the risk set that Efron's or Breslow's rule gives it.

    With competing events the sets are Fine and Gray's: ties are Breslow's, and a row with a competing event at T stays
    in the later sets with the weight G(t−) / G(T−).
    """

    def __init__(self, outcome: Outcome, efron: bool = True) -> None:
        self.outcome, self.sets = outcome, RiskSets(outcome, outcome.event)
        rows = np.flatnonzero(outcome.event)
        self.rows = rows[np.argsort(self.sets.stop[rows], kind="stable")]
        self.own_set = self.sets.stop[self.rows] - 1
        self.ties = np.bincount(self.own_set)[self.own_set]
        self.own_weight = outcome.weights[self.rows]
        self.tie_weight = self.tied_mean(self.own_weight)
        # Under Efron's rule, this share of the tied events has left the risk set before each of them.
        self.gone = efron * (np.arange(len(rows)) - np.searchsorted(self.own_set, self.own_set)) / self.ties
        self.later: RiskSets | None = None
        if outcome.competed.any():
            stay = replace(outcome, entry=outcome.time, time=np.where(outcome.competed, np.inf, outcome.time))
            self.later, self.uncensored = RiskSets(stay, outcome.event), _uncensored_before(outcome)

    def over_rows(self, values: Floats) -> Floats:
        """Sum the rows' values, [rows, columns], over each event's risk set."""
        sums = self.sets.at_risk(values).take(self.own_set, 0)
        if self.later is None:
            return sums - self.gone[:, None] * self._by_set(values[self.rows]).take(self.own_set, 0)
        return sums + self.uncensored[self.rows] * self.later.at_risk(values / self.uncensored)[self.own_set]

    def over_events(self, values: Floats) -> Floats:
        """Sum the events' values, [events, columns], over the risk sets that each row is in."""
        sums = self.sets.while_at_risk(self._by_set(values))
        if self.later is None:
            sums[self.rows] -= self._by_set(values * self.gone[:, None])[self.own_set]
            return sums
        return sums + self.later.while_at_risk(self._by_set(values * self.uncensored[self.rows])) / self.uncensored

    def tied_mean(self, values: Floats) -> Floats:
        """Return for each event the mean of the values of those tied with it."""
        return (self._by_set(values)[self.own_set].T / self.ties).T

    def _by_set(self, values: Floats) -> Floats:
        return sum_by(self.own_set, values, len(self.sets))


class CoxLikelihood:
    """The partial likelihood of the centred terms `x` at some coefficients, its `parameters`.

    Each event is set against the weighted relative hazards that are `at_risk`, whose terms have the `means` x̄. In the
    sums over events, each is multiplied by its `factor`. A `prior` is the precision matrix of a normal one.
    """

    def __init__(self, events: TiedEvents, x: Floats, parameters: Floats, prior: Floats | None = None) -> None:
        self.events, self.x, self.parameters = events, x, parameters
        self.prior = np.zeros((len(parameters), len(parameters))) if prior is None else prior
        log_hazard = (x @ parameters).clip(-LARGEST_LOG_HAZARD, LARGEST_LOG_HAZARD)
        self.hazard = events.outcome.weights * np.exp(log_hazard)
        sums = events.over_rows((np.vstack([np.ones(len(x)), x.T]) * self.hazard).T)
        with np.errstate(all="ignore"):  # a step that is far too long gives NaN, and is then halved
            self.at_risk, self.means = sums[:, 0], sums[:, 1:] / sums[:, :1]
            self.cost = events.tie_weight @ np.log(self.at_risk) - events.own_weight @ log_hazard[events.rows]
        self.cost += parameters @ self.prior @ parameters / 2

    def derivatives(self) -> tuple[Floats, Floats]:
        return self.prior @ self.parameters - self.score(), self.prior + self.information()

    def score(self, factor: Floats | float = 1.0) -> Floats:
        """Return Σ (x − x̄) over the events."""
        events = self.events
        return (factor * events.own_weight) @ self.x[events.rows] - (factor * events.tie_weight) @ self.means

    def information(self, factor: Floats | float = 1.0) -> Floats:
        """Return the sum over the events of the variance of x in the risk set."""
        weight = (factor * self.events.tie_weight)[:, None]
        return (self.x * self.expected(weight)).T @ self.x - (self.means * weight).T @ self.means

    def residuals(self, factor: Floats | float = 1.0) -> Floats:
        """Return each row's share of the score, [rows, terms]."""
        weight = (factor * self.events.tie_weight)[:, None]
        residuals = self.expected(weight * self.means) - self.x * self.expected(weight)
        residuals[self.events.rows] += (factor * self.events.own_weight)[:, None] * self.schoenfeld()
        return residuals

    def schoenfeld(self) -> Floats:
        """Return x − x̄ of each event."""
        return self.x[self.events.rows] - self.events.tied_mean(self.means)

    def expected(self, values: Floats) -> Floats:
        """Share out each event's values among the rows of its risk set, in proportion to their hazards."""
        return self.hazard[:, None] * self.events.over_events(values / self.at_risk[:, None])


@dataclass(frozen=True)
class CoxFit:
    """A fitted regression. An influence is a row's first-order effect on an estimate, with its weight."""

    likelihood: CoxLikelihood  # at its maximum, of the terms divided by their `spread`
    spread: Floats
    covariance: Floats  # the inverse of the information

    @property
    def coef(self) -> Floats:
        return self.likelihood.parameters / self.spread

    @cached_property
    def influence(self) -> Floats:
        """Return each row's influence on the coefficients, [rows, terms]."""
        return self.likelihood.residuals() * self.spread @ self.covariance

    def baseline(self, time: float) -> tuple[float, Floats]:
        """Return the cumulative hazard at the terms' means by this time, and each row's influence on it.

        The outcome must have no strata.
        """
        likelihood, events = self.likelihood, self.likelihood.events
        counted = events.outcome.time[events.rows] <= time
        steps = counted * events.tie_weight / likelihood.at_risk
        own = -likelihood.expected(steps[:, None])[:, 0]
        own[events.rows] += events.own_weight * events.tied_mean(counted / likelihood.at_risk)
        return float(steps.sum()), own - self.influence @ (steps @ likelihood.means * self.spread)


class CoxRegression:
    """Cox's regression with Efron's ties, strata and weights, as R's `coxph` fits it.

    With competing events it is Fine and Gray's, as `crr` fits it. Influences take the curve of censoring as known.
    """

    def __init__(self, outcome: Outcome) -> None:
        self.events = TiedEvents(outcome)

    def fit(
        self, x: Floats, guess: Floats | None = None, allows_infinite: bool = False, prior: Floats | None = None
    ) -> CoxFit | None:
        """Fit the terms `x`, [rows, terms]. Return None if they have no finite estimate.

        A `guess` of the coefficients only saves steps. With `allows_infinite`, a coefficient that runs off is left
        where the likelihood stops rising, as `coxph` leaves it. A `prior` is the precision matrix of a normal one.
        """
        x = np.asfortranarray(x)  # NumPy is slow along rows as short as these
        spread, events = x.std(0), self.events.tie_weight.sum()
        if not len(self.events.rows) or not (spread > 0).all():
            return None
        scale = np.outer(spread, spread)
        evaluate = partial(
            CoxLikelihood, self.events, (x - x.mean(0)) / spread, prior=None if prior is None else prior / scale
        )

        def is_unknown(step: NewtonStep) -> bool:
            is_slight = step.curvature.min() < events * LEAST_INFORMATION
            return bool(step.is_flat.any() or (is_slight and not allows_infinite))

        def is_last(step: NewtonStep) -> bool:
            has_levelled = allows_infinite and step.fall.sum() < events * LEVELLED
            return has_levelled or is_unknown(step) or np.abs(step.step).max() < CONVERGED

        zeros = np.zeros(len(spread))
        for start in map(evaluate, [zeros] if guess is None else [guess * spread, zeros]):
            if not np.isfinite(start.cost):
                continue
            found = newton(evaluate, start, is_last)
            if found.converged and not is_unknown(last := found.last):
                return CoxFit(found.point, spread, (last.axes / last.curvature) @ last.axes.T / scale)
        return None


def proportional_hazards_test(
    x: Floats,
    coef: Floats,
    outcome: Outcome,
    efron: bool,
    patients: Indices | None = None,
    groups: Indices | None = None,
) -> tuple[Floats, float]:
    """Return chi-squares for adding x·g(t) to a fitted Cox model: one per term or group of terms, and one for all.

    g is one minus the unweighted Kaplan-Meier curve just before t, centred on the events. Competing events count as
    censored, so the hazard is cause-specific. Like `cox.zph`, the test counts a weight as that many independent rows.
    Given `patients`, its variance comes instead from each patient's share of the score (Lin and Wei 1989).

    The coefficients need only be near their estimates, since the score is corrected for the rest (Neyman's C(α) test).
    """
    g = share_of_follow_up(outcome, outcome.time)
    g -= g[outcome.event].mean()
    terms = x.shape[1]
    scores, moments = np.zeros((2, terms)), np.zeros((3, terms, terms))
    residuals = np.zeros((2, 0 if patients is None else len(x), terms))
    for rows, likelihood in _by_stratum(x, coef, outcome, efron):
        factors = [g[rows[likelihood.events.rows]] ** power for power in range(3)]
        scores += [likelihood.score(each) for each in factors[:2]]
        moments += [likelihood.information(each) for each in factors]
        if patients is not None:
            residuals[:, rows] = [likelihood.residuals(each) for each in factors[:2]]
    explained = moments[1] @ np.linalg.pinv(moments[0], hermitian=True)  # by having fitted the coefficients
    score = scores[1] - explained @ scores[0]
    if patients is None:
        variance = moments[2] - explained @ moments[1]
    else:
        shares = sum_by(patients, residuals[1] - residuals[0] @ explained.T, patients.max() + 1)
        variance = shares.T @ shares
    groups = np.arange(terms) if groups is None else groups
    members = (groups == group for group in range(groups.max() + 1))
    each = np.array([_chi_square(score[own], variance[np.ix_(own, own)]) for own in members])
    return each, _chi_square(score, variance)


def scaled_schoenfeld_residuals(x: Floats, coef: Floats, outcome: Outcome, efron: bool) -> Floats:
    """Return each event's estimate of the coefficients at its own time, [events, terms], in the order of the rows."""
    residuals, information = np.zeros_like(x), np.zeros((x.shape[1], x.shape[1]))
    for rows, likelihood in _by_stratum(x, coef, outcome, efron):
        residuals[rows[likelihood.events.rows]] = likelihood.schoenfeld()
        information += likelihood.information()
    mean_variance = information / outcome.weights[outcome.event].sum()
    return coef + residuals[outcome.event] @ np.linalg.pinv(mean_variance, hermitian=True)


def share_of_follow_up(outcome: Outcome, times: Floats) -> Floats:
    """Return one minus the unweighted Kaplan-Meier curve just before each time, which is `cox.zph`'s time scale."""
    curve = KaplanMeier(replace(outcome, weight=None, competing=None))
    return 1 - curve.survival[np.searchsorted(curve.times, times)]


def _by_stratum(x: Floats, coef: Floats, outcome: Outcome, efron: bool) -> Iterator[tuple[Indices, CoxLikelihood]]:
    """Yield each stratum's rows and cause-specific likelihood, so that no stratum's sums can round another's away."""
    outcome, strata = replace(outcome, competing=None), outcome.stratum_codes
    for stratum in np.unique(strata[outcome.event]):
        rows = np.flatnonzero(strata == stratum)
        yield rows, CoxLikelihood(TiedEvents(outcome[rows], efron), x[rows] - x[rows].mean(0), coef)


def _chi_square(score: Floats, variance: Floats) -> float:
    return float(score @ np.linalg.pinv(variance, hermitian=True) @ score) if variance.any() else np.nan


def _uncensored_before(outcome: Outcome) -> Floats:
    """Return G(T−) of each row, [rows, 1]. As in `crr`, a row is at risk of censoring at the time of its event."""
    moment = np.unique(outcome.time, return_inverse=True)[1]
    at_risk = np.bincount(moment, outcome.weights)[::-1].cumsum()[::-1]
    steps = 1 - np.bincount(moment, outcome.weights * ~outcome.any_event) / at_risk
    return np.append(1, steps.cumprod())[moment, None]
