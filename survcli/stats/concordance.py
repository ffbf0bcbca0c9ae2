"""Harrell's and Uno's concordance, in O(n log n)."""

from collections.abc import Iterator

import numpy as np

from survcli.arrays import Floats, Indices
from survcli.outcomes import Outcome
from survcli.stats.sums import ratio, running_total


class Concordance:
    """The comparable pairs of a sample: i has the event, and j is in i's stratum and outlives i.

    A pair is concordant if i has the higher risk; tied risks score a half.
    """

    def __init__(self, outcome: Outcome, risk: Floats) -> None:
        self.outcome = outcome
        strata = outcome.stratum_codes
        key = (strata * len(outcome) + np.unique(outcome.time, return_inverse=True)[1]) * 2 + ~outcome.event
        self.order = np.argsort(key)
        key, strata = key[self.order], strata[self.order]
        self.rank = np.unique(risk, return_inverse=True)[1][self.order]
        self.cases = np.flatnonzero(outcome.event[self.order])
        # In this order, those who outlive a case are the rows from `start` up to `stop`.
        self.start = np.searchsorted(key, key[self.cases], "right")
        self.stop = np.searchsorted(strata, strata[self.cases], "right")

    def harrell(self, weights: Floats) -> Floats:
        """Concordant over comparable pairs (Harrell et al. 1982)."""
        return self.indices(weights, [weights])[0]

    def indices(self, weights: Floats, case_weights: list[Floats]) -> list[Floats]:
        """One index for each way of weighting a pair's earlier patient; the later one has `weights`."""
        weights = weights[self.order]
        total = running_total(weights)
        comparable = total[self.stop] - total[self.start]
        concordant = np.zeros_like(comparable)
        for score, rows, cases, start, stop in self._ranges():
            total = running_total(weights[rows])
            concordant[cases] += score * (total[stop] - total[start])
        earlier = [each[self.order[self.cases]] for each in case_weights]
        return [ratio((each * concordant).sum(0), (each * comparable).sum(0)) for each in earlier]

    def uno_weights(self, weights: Floats, uncensored_before: Floats, tau: float) -> Floats:
        """Case weights 1 / G(T−)² for events up to and including `tau` (Uno et al. 2011)."""
        counts = (self.outcome.time <= tau)[:, None] & (uncensored_before > 0)
        return np.divide(weights, uncensored_before**2, out=np.zeros_like(weights), where=counts)

    def _ranges(self) -> Iterator[tuple[float, Indices, Indices, Indices, Indices]]:
        """Contiguous ranges of `rows` that together hold each case's concordant partners.

        This is a wavelet matrix. Rows are partitioned stably by each bit of the risk's rank, highest
        first, and each case's range follows the rows that share its bits so far. Where the case has a
        one, the range's rows with a zero have a lower risk. What is left at the end is tied with it.
        """
        rows, rank = np.arange(len(self.rank)), self.rank
        case_rank, start, stop = rank[self.cases], self.start, self.stop
        for bit in reversed(range(int(rank.max(initial=0)).bit_length())):
            is_zero = (rank >> bit) & 1 == 0
            zeros, ones = np.flatnonzero(is_zero), np.flatnonzero(~is_zero)
            zeros_before = np.concatenate([[0], is_zero.cumsum()])
            zeros_start, zeros_stop = zeros_before[start], zeros_before[stop]
            has_one = (case_rank >> bit) & 1 == 1
            higher = np.flatnonzero(has_one)
            yield 1.0, rows[zeros], higher, zeros_start[higher], zeros_stop[higher]
            start = np.where(has_one, len(zeros) + start - zeros_start, zeros_start)
            stop = np.where(has_one, len(zeros) + stop - zeros_stop, zeros_stop)
            partition = np.concatenate([zeros, ones])
            rows, rank = rows[partition], rank[partition]
        yield 0.5, rows, np.arange(len(self.cases)), start, stop


def harrell_c(outcome: Outcome, risk: Floats) -> float:
    return float(Concordance(outcome, risk).harrell(np.ones((len(outcome), 1)))[0])
