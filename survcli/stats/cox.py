"""This fits the small regressions by which predictions are validated: Cox's, or Fine and Gray's."""

from dataclasses import dataclass, replace

import numpy as np

from survcli.arrays import Floats
from survcli.outcomes import Outcome
from survcli.stats.risk_sets import RiskSets
from survcli.stats.sums import sum_by

MAX_STEPS = 30
MAX_HALVINGS = 20
CONVERGED = 1e-9  # a step in the coefficients of standardised terms
LEVELLED = 1e-11  # the rise in the log likelihood, per event, that a further step promises
ROUNDING = 1e-14  # of the information, per event
LARGEST_LOG_HAZARD = 200


@dataclass(frozen=True)
class CoxFit:
    """The terms are centred. An influence is a row's first-order effect on an estimate, with its weight."""

    coef: Floats
    centre: Floats
    covariance: Floats  # the inverse of the information
    influence: Floats  # on the coefficients, [rows, terms]
    relative_hazard: Floats
    at_risk: Floats  # the sum of weighted relative hazards that each event is set against
    mean_terms: Floats  # their means over those at risk, [events, terms]


class CoxRegression:
    """This is Cox's regression with Efron's ties, strata and weights, as R's `coxph` fits it.

    With competing events it is Fine and Gray's, as `crr` fits it: ties are Breslow's, and a row with a competing event
    at T stays in the later risk sets with the weight G(t−) / G(T−). Influences take that G as known.
    """

    def __init__(self, outcome: Outcome) -> None:
        self.outcome, self.sets = outcome, RiskSets(outcome, outcome.event)
        cases = np.flatnonzero(outcome.event)
        self.cases = cases[np.argsort(self.sets.stop[cases], kind="stable")]
        self.own_set = self.sets.stop[self.cases] - 1
        self.ties = np.bincount(self.own_set)[self.own_set]
        self.case_weight = self._tied_mean(outcome.weights[self.cases])
        # Under Efron's rule, this share of the tied cases has left the risk set before each of them.
        self.gone = (np.arange(len(cases)) - np.searchsorted(self.own_set, self.own_set)) / self.ties
        self.later: RiskSets | None = None
        if outcome.competed.any():
            stay = replace(outcome, entry=outcome.time, time=np.where(outcome.competed, np.inf, outcome.time))
            self.later, self.uncensored = RiskSets(stay, outcome.event), _uncensored_before(outcome)
            self.gone = np.zeros(len(cases))

    def fit(
        self, x: Floats, guess: Floats | None = None, allows_infinite: bool = False, prior: Floats | None = None
    ) -> CoxFit | None:
        """Fit the terms `x`, [rows, terms], by Newton's method. Return None if they have no finite estimate.

        A `guess` of the coefficients only saves steps. With `allows_infinite`, a coefficient that runs off is left
        where the likelihood stops rising, as `coxph` leaves it. A `prior` is the precision matrix of a normal one.
        """
        prior = np.zeros((x.shape[1], x.shape[1])) if prior is None else prior
        found = None if guess is None else self._fit_from(guess, x, allows_infinite, prior)
        return found or self._fit_from(np.zeros(x.shape[1]), x, allows_infinite, prior)

    def _fit_from(self, coef: Floats, x: Floats, allows_infinite: bool, prior: Floats) -> CoxFit | None:
        x = np.asfortranarray(x)  # NumPy is slow along rows as short as these
        centre, spread, weights = x.mean(0), x.std(0), self.outcome.weights
        if not len(self.cases) or not (spread > 0).all():
            return None
        x = x - centre
        events = self.case_weight.sum()
        least_information = events * (ROUNDING if allows_infinite else CONVERGED)
        observed = (weights * self.outcome.event) @ x
        likelihood, hazard, at_risk, means = self._evaluate(x, coef, prior)
        if not np.isfinite(likelihood):
            return None
        for _ in range(MAX_STEPS):
            steps = (self.case_weight / at_risk)[:, None]
            expected = hazard[:, None] * self._over_cases(steps)
            information = (x * expected).T @ (x * weights[:, None]) - means.T @ (means * self.case_weight[:, None])
            information += prior
            if not np.linalg.eigvalsh(information / np.outer(spread, spread))[0] > least_information:
                return None
            covariance = np.linalg.inv(information)
            gradient = observed - self.case_weight @ means - prior @ coef
            step = covariance @ gradient
            if np.abs(step * spread).max() < CONVERGED or (allows_infinite and step @ gradient < events * LEVELLED):
                residuals = hazard[:, None] * self._over_cases(steps * means) - x * expected
                residuals[self.cases] += x[self.cases] - self._tied_mean(means)
                influence = weights[:, None] * residuals @ covariance
                return CoxFit(coef, centre, covariance, influence, hazard, at_risk, means)
            lowest = likelihood - CONVERGED * abs(likelihood)
            for _ in range(MAX_HALVINGS):
                likelihood, hazard, at_risk, means = self._evaluate(x, coef + step, prior)
                if likelihood >= lowest:
                    break
                step /= 2
            else:
                return None
            coef = coef + step
        return None

    def baseline(self, fit: CoxFit, time: float) -> tuple[float, Floats]:
        """Return the cumulative hazard at the centre by this time, and each row's influence on it, without strata."""
        counted = self.outcome.time[self.cases] <= time
        steps = counted * self.case_weight / fit.at_risk
        own = -fit.relative_hazard * self._over_cases((steps / fit.at_risk)[:, None])[:, 0]
        own[self.cases] += self._tied_mean(counted / fit.at_risk)
        return float(steps.sum()), self.outcome.weights * own - fit.influence @ (steps @ fit.mean_terms)

    def _evaluate(self, x: Floats, coef: Floats, prior: Floats) -> tuple[float, Floats, Floats, Floats]:
        """Return the log likelihood, each row's relative hazard, and each case's risk set: its sum and its means."""
        log_hazard, weights = (x @ coef).clip(-LARGEST_LOG_HAZARD, LARGEST_LOG_HAZARD), self.outcome.weights
        hazard = np.exp(log_hazard)
        sums = self._over_rows((np.vstack([np.ones(len(x)), x.T]) * (weights * hazard)).T)
        with np.errstate(all="ignore"):  # a step that is far too long gives NaN, and is then halved
            likelihood = weights[self.cases] @ log_hazard[self.cases] - self.case_weight @ np.log(sums[:, 0])
            return likelihood - coef @ prior @ coef / 2, hazard, sums[:, 0], sums[:, 1:] / sums[:, :1]

    def _over_rows(self, values: Floats) -> Floats:
        """Sum the rows' values, [rows, columns], over each case's risk set."""
        sums = self.sets.at_risk(values).take(self.own_set, 0)
        if self.later is None:
            return sums - self.gone[:, None] * self._by_set(values[self.cases]).take(self.own_set, 0)
        return sums + self.uncensored[self.cases] * self.later.at_risk(values / self.uncensored)[self.own_set]

    def _over_cases(self, values: Floats) -> Floats:
        """Sum the cases' values, [cases, columns], over the risk sets that each row is in."""
        sums = self.sets.while_at_risk(self._by_set(values))
        if self.later is None:
            sums[self.cases] -= self._by_set(values * self.gone[:, None])[self.own_set]
            return sums
        return sums + self.later.while_at_risk(self._by_set(values * self.uncensored[self.cases])) / self.uncensored

    def _by_set(self, values: Floats) -> Floats:
        return sum_by(self.own_set, values, len(self.sets))

    def _tied_mean(self, values: Floats) -> Floats:
        return (self._by_set(values)[self.own_set].T / self.ties).T


def _uncensored_before(outcome: Outcome) -> Floats:
    """Return G(T−) of each row, [rows, 1]. As in `crr`, a row is at risk of censoring at the time of its event."""
    moment = np.unique(outcome.time, return_inverse=True)[1]
    at_risk = np.bincount(moment, outcome.weights)[::-1].cumsum()[::-1]
    steps = 1 - np.bincount(moment, outcome.weights * ~outcome.any_event) / at_risk
    return np.append(1, steps.cumprod())[moment, None]
