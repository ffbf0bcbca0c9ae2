"""G is each patient's probability of being still uncensored, from which the censoring weights come.

If censoring follows the covariates, a Cox regression gives each patient a `censoring_risk`, and G is Kaplan-Meier's
curve within groups of it. The regression's own curves would be wrong for tied times and for an end of follow-up that
the date of entry fixes, and their weights would have no bound.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.sparse import csc_array
from scipy.special import ndtri

from survcli.arrays import Flags, Floats, Indices
from survcli.outcomes import Outcome
from survcli.stats.cox import CoxRegression
from survcli.stats.curves import FEW_AT_RISK
from survcli.stats.risk_sets import RiskSets
from survcli.stats.sums import count_up_to, ratio, running_total

LEVEL = 0.005  # of the test that censoring follows any of the terms
CENSORINGS_PER_TERM = 10
MOST_TERMS = 20
MOST_GROUPS = 12
NARROWEST_GROUP = 0.35  # in the log hazard of censoring; finer groups would add more noise than they remove bias
FAR_SOONER = 5  # times the censoring of the group that lasts longest, for a group to be left out
MOST_STEPS = 1000  # of each group's curve
FEWEST_LEFT = 5  # in a group that has a curve of its own
LEAST_CHANCE = 0.04  # of being uncensored, in such a group
PIECES = 16  # of the follow-up, in each of which a row has one censoring weight


def ends_follow_up(outcome: Outcome, times: Floats) -> Flags:
    """Flag the times at which follow-up was ended: several rows are censored then, and none or a handful go on."""
    censored, later = censored_and_later(outcome, times)
    is_last = (later == 0) & (censored > 1)
    return is_last | ((later < FEW_AT_RISK) & (censored >= FEW_AT_RISK))


def censored_and_later(outcome: Outcome, times: Floats) -> tuple[Indices, Indices]:
    """Count the rows that are censored at each time, and those that are known to go on beyond it."""
    is_censored, free = ~outcome.any_event, outcome.free_until
    censored = [np.count_nonzero((free == time) & is_censored) for time in times]
    later = [np.count_nonzero((outcome.time > time) & (free >= time)) for time in times]
    return np.array(censored, np.intp), np.array(later, np.intp)


def censored_at(outcome: Outcome, times: Floats) -> Flags:
    return (outcome.time[:, None] == times) & ~outcome.any_event[:, None]


def censoring_until(outcome: Outcome, horizon: float) -> Outcome:
    """Return the outcome whose event is a censoring that hides the status at the horizon. Events leave first."""
    is_hidden = outcome.time < horizon if ends_follow_up(outcome, np.array([horizon]))[0] else outcome.time <= horizon
    time = np.where(outcome.any_event, np.nextafter(outcome.time, -np.inf), outcome.time)
    return Outcome(
        time, is_hidden & ~outcome.any_event, entry=outcome.entry, weight=outcome.weights / outcome.weights.mean()
    )


def censoring_coefficients(outcome: Outcome, x: Floats, horizon: float) -> Floats:
    """Return the log hazard ratios of censoring by the horizon, for standardised terms `x`, [rows, terms].

    They are all 0 unless the score test of some term is significant, after Bonferroni's correction. The strongest terms
    are then fitted, with a slight ridge penalty, since one may fix the time of censoring.
    """
    censoring, coef = censoring_until(outcome, horizon), np.zeros(x.shape[1])
    most = min(censoring.event.sum() // CENSORINGS_PER_TERM, MOST_TERMS)
    if not most or not len(coef):
        return coef
    z = np.abs(_score_tests(censoring, x))
    if z.max() < -ndtri(LEVEL / len(z) / 2):
        return coef
    strongest = np.argsort(-z)[:most]
    kept = strongest[z[strongest] > -ndtri(min(0.1, 1 / len(z)) / 2)]  # which lets in one term by chance, at most
    fit = CoxRegression(censoring).fit(x[:, kept], prior=np.eye(len(kept)))
    coef[kept] = 0 if fit is None else fit.coef
    return coef


def _score_tests(outcome: Outcome, x: Floats) -> Floats:
    """Return each term's z. Its variance is the larger of the model's and the robust one, which suits rare levels."""
    sets, weights = RiskSets(outcome, outcome.event), outcome.weights
    expected = sets.while_at_risk(sets.ending(weights, outcome.event) / sets.at_risk(weights))
    centred = x - (weights * expected) @ x / (weights @ expected)
    residuals, squares = weights * (outcome.event - expected), centred**2
    variance = np.maximum(residuals**2 @ squares, (weights**2 * expected) @ squares)
    return ratio(residuals @ centred, np.sqrt(variance), otherwise=0) * (np.ptp(x, axis=0) > 0)


class CensoringCurves:
    """Kaplan-Meier's curves of censoring in each group of the outcome's `censoring_risk`.

    A group is thin once few of it are left, or each stands for very many. It then shares its censorings with the
    nearest group that lasts longer. But if its follow-up ends abruptly, as for the last patients to enter a study, or
    while most of it is free of events, no weights can tell what became of them. Its curve then falls to 0, and later
    horizons leave it out.
    """

    def __init__(self, outcome: Outcome, horizons: Floats) -> None:
        outcome.require_exact_times("a censoring weight")
        self.groups = np.zeros(len(outcome), np.intp)
        if len(horizons) and outcome.censoring_risk is not None and np.ptp(outcome.censoring_risk) > 0:
            self.groups = _groups(outcome.censoring_risk)
        self.count, self.is_censored = int(self.groups.max(initial=0)) + 1, ~outcome.any_event
        self.times = np.unique(outcome.time[self.is_censored])
        if self.count > 1 and len(self.times) > MOST_STEPS:
            last = np.searchsorted(self.times, np.append(horizons, np.inf), "right") - 1
            regular = np.linspace(0, len(self.times) - 1, MOST_STEPS).astype(np.intp)
            self.times = self.times[np.unique(np.concatenate([regular, last, last - 1]).clip(0))]
        # A curve's first value comes before its first step. Each row outlasts the steps before its own.
        self.step = count_up_to(self.times, np.nextafter(outcome.time, -np.inf))
        self.horizon_step = np.searchsorted(self.times, horizons, "right") - ends_follow_up(outcome, horizons)
        self.cell = self.step * self.count + self.groups
        shape = (len(self.times) + 1) * self.count, len(outcome)
        self._leaving, self._censored = (
            csc_array((flags, self.cell, np.arange(len(outcome) + 1)), shape)
            for flags in (np.ones(len(outcome)), 1.0 * self.is_censored)
        )
        self.last_step = np.full(self.count, len(self.times))  # after which each group's curve is 0
        self.pools = {0: np.arange(self.count)}  # from each of these steps on, the group that each group has joined
        if self.count > 1:
            self._handle_thin_groups(outcome)

    def fit(self, weights: Floats) -> Floats:
        """Return the curves of the samples with these weights, [steps + 1, groups, resamples]."""
        censored, staying = self._counts(weights)
        curves, at_risk = np.ones((len(self.times) + 1, self.count, weights.shape[1])), censored + staying
        for start, stop in pairwise([*self.pools, len(self.times)]):
            lost, present = censored[start:stop], at_risk[start:stop]
            if self.count > 1:
                joined = 1.0 * (self.pools[start][:, None] == self.pools[start])
                stands_for = ratio(np.ones(1), curves[start], otherwise=0)
                lost, present = joined @ (lost * stands_for), joined @ (present * stands_for)
            curves[start + 1 : stop + 1] = curves[start] * np.cumprod(1 - ratio(lost, present, otherwise=0), axis=0)
        for group, last in enumerate(self.last_step):
            curves[last + 1 :, group] = 0
        return curves

    def before(self, curves: Floats, rows: Indices | slice = slice(None)) -> Floats:
        """Return G(T−) of these rows, [rows, resamples]."""
        return _in_cells(curves, self.cell[rows])

    def influence(self, weights: Floats, terms: Floats, horizon: int) -> Floats:
        """Return each row's effect, through G, on the sums of `terms` that have the censoring weights of a horizon.

        The terms are [rows, columns], and `weights` the sampling weights. A thin group counts as if it were alone.
        """
        censored, staying = self._counts(weights[:, None])
        later = self._by_step(self._leaving @ terms)[:0:-1].cumsum(0)[::-1]
        passed_on = np.zeros((len(self.times) + 1, self.count, terms.shape[1]))
        stop = self.horizon_step[horizon]
        passed_on[:stop] = ratio(later[:stop], staying[:stop], otherwise=0)
        expected = running_total(passed_on[:-1] * ratio(censored, censored + staying, otherwise=0))
        own = self.is_censored[:, None] * _in_cells(passed_on, self.cell)
        return weights[:, None] * (own - _in_cells(expected, self.cell + self.count * self.is_censored))

    def _counts(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return the weight that is censored at each step, and the weight that outlasts it."""
        leaving, censored = self._by_step(self._leaving @ weights), self._by_step(self._censored @ weights)
        return censored[:-1], leaving[:0:-1].cumsum(0)[::-1]

    def _by_step(self, sums: Floats) -> Floats:
        return sums.reshape(len(self.times) + 1, self.count, -1)

    def _handle_thin_groups(self, outcome: Outcome) -> None:
        """Decide which groups end before the last horizon, and which join a neighbour."""
        stop, weights = self.horizon_step.max(), outcome.weights[:, None]
        if not stop:
            return
        left = self._counts(np.ones_like(weights))[1][:stop, :, 0]
        censored, staying = (each[:stop, :, 0] for each in self._counts(weights))
        chance = np.cumprod(1 - ratio(censored, censored + staying, otherwise=0), axis=0)
        thin_at = ((left >= FEWEST_LEFT) & (chance >= LEAST_CHANCE)).sum(0)
        lasting, sizes = int(np.argmax(thin_at)), np.bincount(self.groups)
        risks = np.bincount(self.groups, outcome.censoring_risk) / sizes
        for group in np.flatnonzero(thin_at < stop):
            step, own = thin_at[group], outcome[self.groups == group]
            # A group can be thin merely because few of any group last so long.
            is_far_sooner = risks[group] > risks[lasting] + np.log(FAR_SOONER)
            if not is_far_sooner and chance[step, group] * FAR_SOONER >= chance[step, lasting]:
                continue
            free = (censored + staying)[step, group] / own.weights.sum() / (chance[step - 1, group] if step else 1)
            is_mostly_unknown = free > 0.5 and left[-1, group] + 1 <= LEAST_CHANCE * free * len(own)
            if is_mostly_unknown or (left[-1, group] < FEWEST_LEFT and _ends_abruptly(own)):
                self.last_step[group] = step
        pools, can_be_joined = self.pools[0], self.last_step == len(self.times)
        for group in np.argsort(thin_at, kind="stable"):
            if thin_at[group] < stop and can_be_joined[group] and group != lasting:
                can_be_joined[group] = False
                nearest = min(np.flatnonzero(can_be_joined), key=lambda other: abs(other - group))
                self.pools[thin_at[group]] = pools = np.where(pools == group, nearest, pools)


def weighted_pieces(outcome: Outcome, groups: Indices) -> tuple[Outcome, Indices]:
    """Cut the follow-up into start/stop rows that are weighted by 1 / G, and return them with the row of each.

    Their curves and robust tests allow for censoring that follows the `censoring_risk` (Robins and Finkelstein 2000).
    In each piece, the censoring weights of each of the `groups` average 1, since a common factor would only add noise.
    """
    ends = np.unique(outcome.time)
    if len(ends) > PIECES:
        ends = np.unique(np.quantile(outcome.time, np.arange(1, PIECES + 1) / PIECES, method="lower"))
    starts, last = np.append(-1, ends[:-1]), np.searchsorted(ends, outcome.time)
    middles = np.array([np.median(outcome.time[last == piece]) for piece in range(len(ends))])
    censoring = CensoringCurves(outcome, middles[-1:])
    chance = censoring.fit(outcome.weights[:, None])[np.searchsorted(censoring.times, middles), :, 0]
    chance = np.minimum.accumulate(np.where(chance > 0, chance, 1))  # a group that has ended keeps its last weight
    rows, piece = np.nonzero(np.arange(len(ends)) <= last[:, None])
    whole, goes_on = outcome[rows], piece < last[rows]
    weight, cell = whole.weights / chance[piece, censoring.groups[rows]], groups[rows].astype(int) * len(ends) + piece
    return replace(
        whole,
        entry=starts[piece],
        time=np.where(goes_on, ends[piece], whole.time),
        event=whole.event & ~goes_on,
        competing=None if whole.competing is None else pd.Series(whole.competing).mask(goes_on).array,
        weight=weight * np.bincount(cell, whole.weights)[cell] / np.bincount(cell, weight)[cell],
        censoring_risk=None,
    ), rows


def _ends_abruptly(outcome: Outcome) -> bool:
    """Return whether many censorings fall in the later half of the follow-up. Dropping out leaves few so late."""
    censored = outcome.time[~outcome.any_event]
    return bool((censored > outcome.time.max() / 2).sum() >= max(FEW_AT_RISK, len(censored) / 3))


def _in_cells(values: Floats, cells: Indices) -> Floats:
    """Look up `values`, [steps, groups, columns], in the cells that number the steps and the groups together."""
    return values.reshape(-1, values.shape[-1]).take(cells, 0)


def _groups(censoring_risk: Floats) -> Indices:
    """Number the groups of similar risks, from the lowest. They are those of k-means, which cuts at gaps."""
    ordered = np.sort(censoring_risk)
    span, totals = np.ptp(np.quantile(ordered, [0.01, 0.99])), running_total(ordered)
    count = int(np.clip(min(np.sqrt(len(ordered)) / 3, span / NARROWEST_GROUP), 2, MOST_GROUPS))
    means = np.unique(np.quantile(ordered, np.linspace(0.01, 0.99, count)))
    if len(means) == 1:
        means = ordered[[0, -1]]
    for _ in range(10):
        edges = np.unique([0, *np.searchsorted(ordered, (means[1:] + means[:-1]) / 2), len(ordered)])
        means = np.diff(totals[edges]) / np.diff(edges)
    return np.searchsorted(ordered[edges[1:-1]], censoring_risk, "right")
