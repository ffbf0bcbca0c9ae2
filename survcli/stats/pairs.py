"""This is the leave-pair-out concordance of a regression."""

import numpy as np

from survcli.arrays import Floats
from survcli.outcomes import Outcome
from survcli.stats.sums import ratio

MAX_PAIRS = 10**7
TIED = 1e-12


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
