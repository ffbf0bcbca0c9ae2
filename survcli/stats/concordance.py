"""Harrell's and Uno's concordance and Wolbers's forms of them in O(n log n), and a regression's leave-pair-out one."""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from survcli.arrays import Flags, Floats, Indices
from survcli.outcomes import Outcome
from survcli.stats.censoring import CensoringCurves
from survcli.stats.sums import column_dots, count_up_to, ratio, risk_ranks, running_total, sum_over_ranges

CANCELLED = 1e-12  # a weight of partners below this share of all rows' weight is the error of a subtraction
MOST_ROWS_KEPT = 50_000  # up to which the ranges of partners are kept from one block of resamples to the next

MAX_PAIRS = 10**7
TIED = 1e-12


class Concordance:
    """A pair is comparable if i has the event, and j is in i's stratum, at risk then, and outlives i.

    It is concordant if i has the higher risk; tied risks score a half. A row that had a competing event before i's
    event is comparable too, since it never will have the event (Wolbers et al. 2009). With delayed entry it is not,
    because patients who had a competing event before entering are never seen: the index is then cause-specific.
    Under interval censoring, j must be known to be free of the event at the end of i's interval.
    """

    def __init__(self, outcome: Outcome, risk: Floats | Indices, censoring: CensoringCurves | None = None) -> None:
        """Uno's C needs the curves of `censoring`."""
        self.outcome, self.cases, self.censoring = outcome, _cases(outcome), censoring
        rank, everyone = risk_ranks(risk), np.arange(len(outcome))
        groups = [everyone]
        if censoring is not None:
            groups = [np.flatnonzero(censoring.groups == group) for group in range(censoring.count)]
        free, is_exact = outcome.free_until, outcome.exact_event
        self.outliving = [_Partners(outcome, rank, rows, free[rows], is_exact[rows]) for rows in groups]
        self.not_entered = self.competed = None
        if outcome.entry is not None:
            self.not_entered = _Partners(outcome, rank, everyone, outcome.entry, np.zeros(len(outcome), bool))
        elif outcome.competed.any():
            rows = np.flatnonzero(outcome.competed)
            self.competed = _Partners(outcome, rank, rows, outcome.time[rows], outcome.event[rows], earlier=True)

    def harrell(self, weights: Floats) -> Floats:
        """Return concordant over comparable pairs (Harrell et al. 1982)."""
        return ratio(*self.totals(weights))

    def totals(self, weights: Floats) -> Floats:
        """Return the weight of the concordant pairs and of all comparable ones, [2, resamples]."""
        weights = self._sampled(weights)
        return self._totals(weights, self._at_risk(weights))

    def harrell_and_uno(self, weights: Floats, curves: Floats, tau: float) -> tuple[Floats, Floats]:
        """Return Harrell's C, and Uno's for events up to and including `tau` (Uno et al. 2011).

        Uno's pairs have the weight 1 / (Gi(Ti−) Gj(Ti−)), from each patient's own censoring curve (Gerds et al. 2013).
        It is 1 / (Gi(Ti−) Gj(Tj−)) if j had a competing event first (Wolbers et al. 2014).
        """
        assert self.censoring is not None
        weights, steps = self._sampled(weights), self.censoring.step[self.cases]
        at_risk, pairs = np.zeros((2, 2, len(self.cases), weights.shape[1]))
        for group, partners in enumerate(self.outliving):
            own = partners.totals(weights)
            at_risk += own
            pairs += own * ratio(np.ones(1), curves[steps, group], otherwise=0)
        before = self.censoring.before(curves, self.cases)
        if self.competed is not None:
            pairs += self.competed.totals(ratio(weights, self.censoring.before(curves), otherwise=0))
        counted = weights[self.cases] * (self.outcome.time[self.cases] <= tau)[:, None]
        return ratio(*self._totals(weights, at_risk)), ratio(*column_dots(pairs, ratio(counted, before, otherwise=0)))

    def shares(self) -> Floats:
        """Return the weight of the concordant pairs and of all the pairs that each row is in, [2, rows]."""
        assert self.not_entered is None
        weights, shares = self.outcome.weights, np.zeros((2, len(self.outcome)))
        for partners in filter(None, (*self.outliving, self.competed)):
            shares[:, self.cases] += partners.totals(weights[:, None])[..., 0]
            shares[:, partners.rows] += partners.of_their_cases(weights[self.cases])
        return shares * weights

    def _sampled(self, weights: Floats) -> Floats:
        return weights if self.outcome.weight is None else weights * self.outcome.weight[:, None]

    def _at_risk(self, weights: Floats) -> Floats:
        pairs = reduce(np.add, (partners.totals(weights) for partners in self.outliving))
        if self.not_entered is not None:
            pairs -= self.not_entered.totals(weights)
            pairs *= pairs[1] > CANCELLED * weights.sum(0)
        return pairs

    def _totals(self, weights: Floats, at_risk: Floats) -> Floats:
        pairs = at_risk if self.competed is None else at_risk + self.competed.totals(weights)
        return column_dots(pairs, weights[self.cases])


class _Partners:
    """Each case's partners are those `rows` of its stratum whose `time` is later than its own, or else `earlier`.

    A row at the case's own time counts as later, unless it is `tied` with the case.
    """

    def __init__(
        self, outcome: Outcome, rank: Indices, rows: Indices, time: Floats, tied: Flags, earlier: bool = False
    ) -> None:
        cases = _cases(outcome)
        distinct, case_time = np.unique(outcome.time[cases], return_inverse=True)
        width, strata = len(distinct) + 1, outcome.stratum_codes
        cases_outlived = count_up_to(distinct, time) - tied
        key = strata[rows] * width + cases_outlived
        order = np.argsort(key)
        self.rows, self.rank, self.case_rank = rows[order], rank[rows[order]], rank[cases]
        stratum = strata[cases] * width
        own = stratum + case_time + 1
        # In this order, a case's partners are the rows from `start` up to `stop`.
        self.start, self.stop = np.searchsorted(key[order], [stratum, own] if earlier else [own, stratum + width])
        self.bits = int(rank.max(initial=0)).bit_length()
        self.ranges = list(self._ranges()) if len(outcome) <= MOST_ROWS_KEPT else None

    def totals(self, weights: Floats) -> Floats:
        """Return the weight of each case's concordant partners and of all of them, [2, cases, resamples]."""
        weights = weights.take(self.rows, 0)
        total = running_total(weights)
        pairs = np.zeros((2, len(self.start), weights.shape[1]))
        pairs[1] = total.take(self.stop, 0) - total.take(self.start, 0)
        for score, rows, cases, start, stop in self.ranges or self._ranges():
            total = running_total(weights.take(rows, 0))
            pairs[0, cases] += score * (total.take(stop, 0) - total.take(start, 0))
        return pairs

    def of_their_cases(self, weights: Floats) -> Floats:
        """Return, for each of the `rows`, the `weights` of its concordant cases and of all of them, [2, rows]."""
        pairs = np.zeros((2, len(self.rows)))
        pairs[1] = sum_over_ranges(self.start, self.stop, weights, len(self.rows))
        for score, rows, cases, start, stop in self.ranges or self._ranges():
            pairs[0, rows] += score * sum_over_ranges(start, stop, weights[cases], len(rows))
        return pairs

    def _ranges(self) -> Iterator[tuple[float, Indices, Indices, Indices, Indices]]:
        """Yield contiguous ranges of `rows` that together hold each case's concordant partners.

        This is a wavelet matrix. Rows are partitioned stably by each bit of the risk's rank, highest
        first, and each case's range follows the rows that share its bits so far. Where the case has a
        one, the range's rows with a zero have a lower risk. What is left at the end is tied with it.
        """
        rows, rank = np.arange(len(self.rank)), self.rank
        start, stop = self.start, self.stop
        for bit in reversed(range(self.bits)):
            is_zero = (rank >> bit) & 1 == 0
            zeros, ones = np.flatnonzero(is_zero), np.flatnonzero(~is_zero)
            zeros_before = np.concatenate([[0], is_zero.cumsum()])
            zeros_start, zeros_stop = zeros_before[start], zeros_before[stop]
            has_one = (self.case_rank >> bit) & 1 == 1
            higher = np.flatnonzero(has_one)
            yield 1.0, rows[zeros], higher, zeros_start[higher], zeros_stop[higher]
            start = np.where(has_one, len(zeros) + start - zeros_start, zeros_start)
            stop = np.where(has_one, len(zeros) + stop - zeros_stop, zeros_stop)
            partition = np.concatenate([zeros, ones])
            rows, rank = rows[partition], rank[partition]
        yield 0.5, rows, np.arange(len(start)), start, stop


def _cases(outcome: Outcome) -> Indices:
    """Return the rows with the event, in order of time, so that their partners' sums are read in order too."""
    cases = np.flatnonzero(outcome.event)
    return cases[np.argsort(outcome.time[cases])]


def harrell_c(outcome: Outcome, risk: Floats) -> float:
    """Return the concordance that suits the outcome, under its own weights."""
    return float(Concordance(outcome, risk).harrell(np.ones((len(outcome), 1)))[0])


def pair_count(outcome: Outcome) -> int:
    return int(np.bincount(outcome.stratum_codes) @ np.bincount(outcome.stratum_codes, outcome.event))


class PairConcordance:
    """Each comparable pair is ranked by the regression that saw neither patient, β(−i) + β(−j) − β to first order.

    Leave-one-out would rank them by two regressions, each pushed against its patient's outcome, and so be too low.
    Competing events count as censored, and a pair's weight is the product of its patients'.
    """

    def __init__(self, outcome: Outcome, x: Floats, whole: Floats, left_out: Floats) -> None:
        self.strata = []
        for stratum in np.unique(outcome.stratum_codes):
            rows = np.flatnonzero(outcome.stratum_codes == stratum)
            cases = rows[outcome.event[rows]]
            gap = outcome.time[rows] - outcome.time[cases, None]
            comparable = (gap > 0) | ((gap == 0) & ~outcome.event[rows])
            pairs = comparable * outcome.weights[cases, None] * outcome.weights[rows]
            lead = np.zeros(gap.shape)
            for term, coef, without in zip(x.T, whole, left_out.T, strict=True):
                lead += (term[cases, None] - term[rows]) * (without[cases, None] + without[rows] - coef)
            self.strata.append((cases, rows, pairs * (0.5 * (lead > TIED) + 0.5 * (lead >= -TIED)), pairs))

    def harrell(self, weights: Floats) -> Floats:
        concordant, comparable = np.zeros((2, weights.shape[1]))
        for cases, rows, scores, pairs in self.strata:
            concordant += (weights[cases] * (scores @ weights[rows])).sum(0)
            comparable += (weights[cases] * (pairs @ weights[rows])).sum(0)
        return ratio(concordant, comparable)
