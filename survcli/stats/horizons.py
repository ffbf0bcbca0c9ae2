"""The scores at fixed times, weighted by the inverse probability of censoring: Brier, AUC, calibration."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from survcli.arrays import Flags, Floats, Indices
from survcli.outcomes import Outcome
from survcli.stats.censoring import CensoringCurves, censored_and_later, censored_at, ends_follow_up
from survcli.stats.sums import column_dots, ratio, risk_ranks, running_total


@dataclass(frozen=True)
class Weighted:
    """A sample under case weights, with what Kaplan-Meier's estimator makes of its censoring."""

    weights: Floats  # times the sampling weights
    curves: Floats  # of censoring, [steps + 1, groups, resamples]
    case_weights: Floats  # weight / G(T−) for an event of any cause, and 0 otherwise
    total: Floats  # the weight of the rows that count at each horizon, [horizons, resamples]
    failed: Floats  # the cumulative incidence of the event of interest at each horizon


Scoring = Callable[[Weighted], Floats]


@dataclass(frozen=True)
class Status(ABC):
    """Who had the event by one horizon, as a flag or as a probability."""

    horizons: "AtHorizons"
    number: int  # of the horizon
    is_case: np.ndarray
    weights: Floats  # times the sampling weights

    @abstractmethod
    def fit_influence(self, design: Floats, residuals: Floats) -> Floats:
        """Return each row's first-order effect on Σ weight × design × residual, where `is_case` is the response."""


@dataclass(frozen=True)
class HorizonStatus(Status):
    """A row's weight is 0 if its status is unknown, and otherwise 1 / G."""

    horizons: "Horizons"

    def fit_influence(self, design: Floats, residuals: Floats) -> Floats:
        return self.influence(design * residuals[:, None])

    def influence(self, values: Floats) -> Floats:
        """Return each row's first-order effect on the weighted sums of `values`, [rows, columns], also through G."""
        terms, horizons = self.weights[:, None] * values, self.horizons
        return terms + horizons.censoring.influence(horizons.outcome.weights, terms, self.number)

    def mean(self, values: np.ndarray, among: Flags, units: Indices) -> tuple[float, float]:
        """Return the weighted mean of the values among some rows, and its standard error, or NaN."""
        if not (total := self.weights @ among):
            return np.nan, np.nan
        mean = self.weights @ (values * among) / total
        influence = self.influence(((values - mean) * among)[:, None])[:, 0] / total
        return float(mean), float(np.linalg.norm(np.bincount(units, influence)))


class AtHorizons(ABC):
    """At horizon t, a case had the event by t. A control is followed beyond t, or had a competing event by then.

    `survival` is the predicted chance of being no case, [patients, horizons]: under competing risks, 1 − F(t).
    """

    weights_differ = False  # whether censoring weights differ between kinds of patient

    def __init__(self, outcome: Outcome, times: Floats) -> None:
        if outcome.entry is not None:
            raise ValueError("With delayed entry, patients have no common horizon.")
        self.outcome, self.times, self.counts = outcome, times, np.ones((len(outcome), len(times)), bool)

    @abstractmethod
    def weigh(self, weights: Floats) -> Weighted:
        """Return the samples that count each row by these `weights`, [rows, resamples]."""

    @abstractmethod
    def statuses(self) -> Sequence[Status]: ...

    @abstractmethod
    def brier(self, sample: Weighted, survival: Floats) -> Floats: ...

    @abstractmethod
    def auc(self, risk: Floats | Indices) -> Scoring:
        """Return the function that gives the AUC of a marker for each horizon, [rows, horizons]."""

    def brier_of_kaplan_meier(self, sample: Weighted) -> Floats:
        """Return the Brier score of giving everyone the sample's own Kaplan-Meier or Aalen-Johansen curve."""
        return sample.failed * (1 - sample.failed)

    def integrate(self, scores: Floats) -> Floats:
        """Return the trapezoidal mean of `scores` between the first horizon and the last."""
        if len(self.times) < 2:
            return np.full(scores.shape[1], np.nan)
        return np.asarray(np.trapezoid(scores, self.times, axis=0)) / np.ptp(self.times)

    def observed_over_expected(self, sample: Weighted, survival: Floats) -> Floats:
        """Return the observed probability of the event over the mean predicted one: calibration in the large."""
        return ratio(sample.failed, ratio(((1 - survival) * self.counts).T @ sample.weights, sample.total))


class Horizons(AtHorizons):
    """Rows whose status is known stand for those who were censored."""

    def __init__(self, outcome: Outcome, times: Floats) -> None:
        super().__init__(outcome, times)
        self.censoring = curves = CensoringCurves(outcome, times)
        self.weights_differ = curves.count > 1
        # A row counts at a horizon unless the follow-up of everyone like it ends sooner.
        self.counts = (curves.horizon_step <= curves.last_step[:, None])[curves.groups]
        # Where follow-up ends at a horizon, those censored then are known to be free of events, and are controls.
        ended = (outcome.time[:, None] <= times) & ~(censored_at(outcome, times) & ends_follow_up(outcome, times))
        self.ended, self.goes_on = ended & self.counts, ~ended & self.counts
        self.is_case = self.ended & outcome.event[:, None]

    def weigh(self, weights: Floats) -> Weighted:
        """Estimate G, the probability of being still uncensored. Events leave its risk set first."""
        if self.outcome.weight is not None:
            weights = weights * self.outcome.weight[:, None]
        curves = self.censoring.fit(weights)
        before = self.censoring.before(curves)
        case_weights = ratio(weights * self.outcome.any_event[:, None], before, otherwise=0)
        total = self.counts.T @ weights
        return Weighted(weights, curves, case_weights, total, ratio(self.is_case.T @ case_weights, total))

    def weights_at(self, sample: Weighted, horizon: int, rows: Indices) -> Floats:
        """Return these rows' weights over G(T−) after an event, and over G(t) if they go on. Otherwise they are 0."""
        inverse = ratio(np.ones(1), sample.curves[self.censoring.horizon_step[horizon]], otherwise=0)
        weights = sample.weights.take(rows, 0) * inverse.take(self.censoring.groups[rows], 0)
        done = np.flatnonzero(~self.goes_on[rows, horizon])
        weights[done] = sample.case_weights[rows[done]] * self.ended[rows[done], horizon, None]
        return weights

    def statuses(self) -> list[HorizonStatus]:
        sample, rows = self.weigh(np.ones((len(self.outcome), 1))), np.arange(len(self.outcome))
        return [
            HorizonStatus(self, number, is_case, self.weights_at(sample, number, rows)[:, 0])
            for number, is_case in enumerate(self.is_case.T)
        ]

    def brier(self, sample: Weighted, survival: Floats) -> Floats:
        """Return the mean squared error, weighted by 1 / G(T−) after an event and by 1 / G(t) (Graf et al. 1999)."""
        errors = np.where(self.is_case, survival, 1 - survival) ** 2
        sums, beyond = (errors * self.ended).T @ sample.case_weights, errors * self.goes_on
        for group in range(self.censoring.count):
            rows = self.censoring.groups == group if self.weights_differ else slice(None)
            uncensored = sample.curves[self.censoring.horizon_step, group]
            sums += ratio(beyond[rows].T @ sample.weights[rows], uncensored, otherwise=0)
        return ratio(sums, sample.total)

    def auc(self, risk: Floats | Indices) -> Scoring:
        return CumulativeAuc(self, risk)

    def restricted_mean(self, sample: Weighted) -> Floats:
        """Return the area under Kaplan-Meier's curve of freedom from every event, up to each horizon."""
        lost = np.maximum(self.times - self.outcome.time[:, None], 0) * self.counts
        return self.times[:, None] - ratio(lost.T @ sample.case_weights, sample.total)


def still_followed(outcome: Outcome, times: Floats) -> Indices:
    """Count the rows that stand for everyone who is free of events at each time."""
    censored, later = censored_and_later(outcome, times)
    return later + censored * ends_follow_up(outcome, times)


def followed(outcome: Outcome, times: Floats, fewest: int = 1) -> Floats:
    """Return the times at which at least the `fewest` rows are known to be still free of events."""
    return times[still_followed(outcome, times) >= fewest]


def status_at(outcome: Outcome, horizon: float) -> tuple[Flags, Floats]:
    """Return who had the event by the horizon, and each row's weight. The weights sum to the sampling weights' sum.

    A row's weight is divided by G(T−) after an event and by G(horizon) if it is followed further. Otherwise it is 0.
    """
    (status,) = Horizons(outcome, np.array([horizon])).statuses()
    return status.is_case, status.weights


class CumulativeAuc:
    """The probability that a case has a higher risk than a control of its stratum (Uno et al. 2007).

    `risk` is one marker, or a column for each horizon. Competing events are controls as in Blanche et al. (2013).
    """

    def __init__(self, horizons: Horizons, risk: Floats | Indices) -> None:
        self.horizons, outcome = horizons, horizons.outcome
        self.has_unequal_controls = outcome.competed.any() or horizons.weights_differ
        is_control = horizons.goes_on | (horizons.ended & outcome.competed[:, None])
        markers = risk.T if risk.ndim == 2 else [risk] * len(horizons.times)
        self.pairs = [
            CasesAndControls(outcome.stratum_codes, *own)
            for own in zip(markers, horizons.is_case.T, is_control.T, strict=True)
        ]

    def __call__(self, sample: Weighted) -> Floats:
        result = np.empty((len(self.pairs), sample.weights.shape[1]))
        for horizon, pairs in enumerate(self.pairs):
            if self.has_unequal_controls:
                control_weights = self.horizons.weights_at(sample, horizon, pairs.controls)
            else:  # a factor of 1 / G(t) for them all would cancel
                control_weights = sample.weights.take(pairs.controls, 0)
            result[horizon] = ratio(*pairs.totals(sample.case_weights.take(pairs.cases, 0), control_weights))
        return result


class CasesAndControls:
    """Every case is paired with every control of its stratum. The `cases` and the `controls` are in order of risk."""

    def __init__(self, strata: Indices, risk: Floats | Indices, is_case: Flags, is_control: Flags) -> None:
        rows = len(risk)
        key = strata * rows + risk_ranks(risk)
        order = np.argsort(key)
        self.controls, self.cases = order[is_control[order]], order[is_case[order]]
        # These are where each case's stratum starts, its ties start and end, and its stratum ends.
        own, stratum = key[self.cases], strata[self.cases]
        self.edges = np.searchsorted(key[self.controls], [stratum * rows, own, own + 1, (stratum + 1) * rows])

    def totals(self, case_weights: Floats, control_weights: Floats) -> Floats:
        """Return the weight of the concordant pairs and of all of them, [2, resamples]. A tie is half concordant."""
        start, below, up_to, end = running_total(control_weights).take(self.edges, 0)
        return np.array([column_dots(case_weights, each) for each in ((below + up_to) / 2 - start, end - start)])
