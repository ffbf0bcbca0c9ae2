"""Which of several methods is better: over the splits of one cohort, and over cohorts. Higher scores are better."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from survcli.arrays import Flags, Floats

LEVEL = 0.05
PERMUTATIONS = 9999


def clearly_worse(scores: Floats, tested_per_trained: float) -> Flags:
    """Flag the methods that are clearly behind the one with the best mean. `scores` is [splits, methods].

    The splits of one cohort share patients, so their scores are not independent. This is Nadeau and Bengio's (2003)
    corrected resampled t-test, whose variance never falls below the share `tested_per_trained` of one split's. It is
    one-sided, with Bonferroni's correction, since any of the other methods could have come out best.
    """
    splits, methods = scores.shape
    if splits < 2 or methods < 2:
        return np.zeros(methods, bool)
    behind = scores[:, [scores.mean(0).argmax()]] - scores
    error = np.sqrt(behind.var(0, ddof=1) * (1 / splits + tested_per_trained))
    return behind.mean(0) > stdtrit(splits - 1, 1 - LEVEL / (methods - 1)) * error


class RankTest(NamedTuple):
    chi_square: float  # Friedman's, corrected for ties
    p: float
    critical_difference: float  # Nemenyi's, between two mean ranks


def rank_test(ranks: Floats) -> RankTest:
    """Test whether the methods' mean ranks differ (Demšar 2006). `ranks` is [cohorts, methods].

    The p-value comes from shuffling the ranks within each cohort, as the chi-square distribution needs many cohorts.
    """
    from scipy.stats import studentized_range

    cohorts, methods = ranks.shape
    centred, rng = ranks - (methods + 1) / 2, np.random.default_rng(0)
    shuffled = sum(rng.permuted(np.tile(row, (PERMUTATIONS, 1)), axis=1) for row in centred)
    spread, total = (centred.sum(0) ** 2).sum(), (centred**2).sum()
    p = (1 + (np.square(shuffled).sum(1) >= spread).sum()) / (1 + PERMUTATIONS)
    quantile = studentized_range.ppf(1 - LEVEL, methods, np.inf)
    critical = quantile * np.sqrt(methods * (methods + 1) / (12 * cohorts))
    return RankTest(float((methods - 1) * spread / total) if total else 0.0, float(p), float(critical))


def win_rates(scores: Floats) -> Floats:
    """Return the share of the splits in which each row's method beats each column's. A tie is half a win."""
    own, other = scores[:, :, None], scores[:, None, :]
    return ((own > other) + (own == other) / 2).mean(0)
