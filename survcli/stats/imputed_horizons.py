"""The scores at fixed times under interval censoring, where a row's interval may hold the horizon.

Such a row counts as a case by its probability of being one, given its interval. So does a row that was censored before
the horizon. Taking that probability from the predictions would let a model mark its own work. It comes from a
regression of the scored patients' own intervals on the predictions, which each resample fits again by one Newton step.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from survcli.arrays import Flags, Floats, Indices
from survcli.data.transformations import spline_basis
from survcli.outcomes import Outcome
from survcli.stats.calibration import log_hazards
from survcli.stats.horizons import AtHorizons, CasesAndControls, Scoring, Status, Weighted
from survcli.stats.piecewise import Pieces, PiecewiseRegression
from survcli.stats.sums import ratio

STEP_SDS = 1.0, 0.25, 0.1  # of the constant, the predicted log hazard and its spline term, each per sd
KNOTS = [-1.3, 0, 1.3]  # in sd
FARTHEST = 4.0  # sd
NEAR = 0.2  # of a horizon
UNSURE_TO_ONE_NEAR = 20


def is_seen(outcome: Outcome, times: Floats) -> Flags:
    """Flag the times near which enough visits were made to tell the share of events, as between two rounds none are."""
    left, right = outcome.free_until[:, None], outcome.time[:, None]
    near = (np.abs(left - times) <= NEAR * times) | (np.abs(right - times) <= NEAR * times)
    return UNSURE_TO_ONE_NEAR * near.sum(0) >= ((left < times) & (times < right)).sum(0)


def unseen_spans(outcome: Outcome) -> list[float]:
    """Return the start and the end of each span of times that fail `is_seen`, in order. The last may have no end."""
    if outcome.last_free is None:
        return []
    times = np.append(0, outcome.time.max() * np.geomspace(1e-3, 1, 200))
    is_unseen = np.concatenate([~is_seen(outcome, own) for own in np.array_split(times, 20)])
    return [float(f"{time:.3g}") for time in times[:-1][np.diff(is_unseen)]]


@dataclass(frozen=True)
class ImputedStatus(Status):
    horizons: "ImputedHorizons"

    def fit_influence(self, design: Floats, residuals: Floats) -> Floats:
        weighted, horizons = self.weights[:, None] * design, self.horizons
        return weighted * residuals[:, None] + horizons.fit.influence.T @ (horizons.slopes(self.number) @ weighted)


class ImputedHorizons(AtHorizons):
    def __init__(
        self, outcome: Outcome, times: Floats, survival: Floats, survival_times: Floats, share: float = 1.0
    ) -> None:
        """`survival` holds the predictions at the `survival_times`, which include the `times` to be scored.

        Rows that stand for a larger cohort get their `share` of the prior. The whole of it would smooth them more than
        it does the cohort, and so understate the variance of the cohort's scores.
        """
        super().__init__(outcome, times)
        self.predicted, self.predicted_times, self.share = survival, survival_times, share

    @cached_property
    def pieces(self) -> Pieces:
        return Pieces.of(self.outcome)

    @cached_property
    def fit(self) -> PiecewiseRegression:
        """Regress each piece's log hazard on a spline of the one that was predicted for it."""
        times, cuts = np.append(0, self.predicted_times), np.array(self.pieces.cuts)
        edges = np.concatenate([[0], cuts[cuts < (1 - NEAR / 2) * times[-1]], times[-1:]])
        shares = np.array([np.interp(edges, times, unit) for unit in np.eye(len(times))[1:]])
        predicted = np.diff(-np.log(self.predicted.clip(1e-300, 1)) @ shares).T
        logs = np.array([log_hazards(each) for each in predicted])
        logs -= logs.mean(1, keepdims=True)
        z = (logs / max(logs.std(), 1e-6)).clip(-FARTHEST, FARTHEST)[np.arange(len(cuts) + 1).clip(max=len(logs) - 1)]
        bend = spline_basis(z.ravel(), KNOTS, 0).reshape(z.shape) - 3 / 4 * z
        terms = np.array([np.ones(z.shape), z, bend - bend.mean(1, keepdims=True)])
        step_sds = tuple(sd / self.share**0.5 for sd in STEP_SDS)
        return PiecewiseRegression.fit(self.pieces.life_table(self.outcome), self.outcome.weights, terms, 0, step_sds)

    @cached_property
    def chances(self) -> Floats:
        """Return each row's probability of being a case, [horizons, rows]."""
        chances = [self._chance(number)[0] for number in range(len(self.times))]
        return np.reshape(chances, (len(self.times), len(self.outcome)))

    def slopes(self, horizon: int) -> Floats:
        """Return the derivatives of one horizon's `chances` by the regression's parameters, [parameters, rows]."""
        fit, (chance, passed) = self.fit, self._chance(horizon)
        by_piece = np.exp(-passed.sum(0)) * passed - chance * np.exp(-fit.rise) * fit.within
        return fit.by_parameter(by_piece / fit.chance * self._is_unsure(horizon))

    def weigh(self, weights: Floats) -> Weighted:
        """The `case_weights` are [horizons, rows, resamples]."""
        chances = self.chances[..., None]
        if len(self.times) and (weights != 1).any():
            chances = chances + self._every_slope @ (self.fit.influence @ (weights - 1))
        weights = weights * self.outcome.weights[:, None]
        cases, total = chances * weights, self.counts.T @ weights
        return Weighted(weights, np.empty(0), cases, total, ratio(cases.sum(1), total))

    def statuses(self) -> list[Status]:
        return [ImputedStatus(self, number, each, self.outcome.weights) for number, each in enumerate(self.chances)]

    def brier(self, sample: Weighted, survival: Floats) -> Floats:
        as_cases = np.einsum("nh,hnr->hr", 2 * survival - 1, sample.case_weights)
        return ratio(as_cases + np.square(1 - survival).T @ sample.weights, sample.total)

    def auc(self, risk: Floats | Indices) -> Scoring:
        strata, each = self.outcome.stratum_codes, zip(risk.T, self.chances, strict=True)
        pairs = [CasesAndControls(strata, own, chance > 0, chance < 1) for own, chance in each]

        def scores(sample: Weighted) -> Floats:
            result = np.empty((len(pairs), sample.weights.shape[1]))
            for horizon, (own, cases) in enumerate(zip(pairs, sample.case_weights, strict=True)):
                controls = sample.weights - cases
                concordant, total = own.totals(cases[own.cases], controls[own.controls])
                itself = (cases * controls).sum(0)  # no row is its own control
                result[horizon] = ratio(concordant - itself / 2, total - itself)
            return result

        return scores

    @cached_property
    def _every_slope(self) -> Floats:
        return np.array([self.slopes(number).T for number in range(len(self.times))])

    @cached_property
    def _last_free(self) -> Floats:
        return self.pieces.until(self.outcome.free_until)

    def _is_unsure(self, horizon: int) -> Flags:
        outcome, time = self.outcome, self.times[horizon]
        return (outcome.free_until < time) & ~(outcome.event & (outcome.time <= time))

    def _chance(self, horizon: int) -> tuple[Floats, Floats]:
        """Return the chances, and the hazard in each piece from each row's last visit up to the horizon."""
        passed = (self.pieces.until(self.times[[horizon]]) - self._last_free).clip(0) * self.fit.factors
        is_case = self.outcome.event & (self.outcome.time <= self.times[horizon])
        return np.where(self._is_unsure(horizon), -np.expm1(-passed.sum(0)) / self.fit.chance, is_case), passed
