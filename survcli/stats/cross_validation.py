"""A difference between cross-validated scores varies with the training patients too, which resampling holds fixed."""

import numpy as np
from scipy.special import stdtrit

from survcli.arrays import Floats
from survcli.stats.bootstrap import Z_95, Estimate

# Every patient trains the models that score the others. For learners that are smooth in their patients, the covariance
# that this gives the folds is at most the variance from testing. Nadeau and Bengio's (2003) factor is near this too.
INFLATION = 2


def with_training_error(fixed: Estimate, by_fold: Floats, shares: Floats) -> Estimate:
    """Widen a bootstrap interval that held the folds' models fixed.

    `by_fold` [..., folds] is the estimate in each fold, and `shares` are the folds' sizes. The bootstrap's variance is
    doubled. Where the folds differ by more than it explains, as sites do, the excess is added, with Satterthwaite's t.
    """
    testing = ((fixed.upper - fixed.lower) / (2 * Z_95)) ** 2
    weights = np.where(np.isfinite(by_fold), shares, 0)
    degrees, values = np.maximum(1, (weights > 0).sum(-1) - 1), np.where(weights > 0, by_fold, 0)
    weights = weights / weights.sum(-1, keepdims=True).clip(1e-12)
    between = (weights * (values - (weights * values).sum(-1, keepdims=True)) ** 2).sum(-1) / degrees
    excess = np.maximum(0, between - testing)
    variance = INFLATION * testing + excess
    with np.errstate(divide="ignore", invalid="ignore"):
        margin = np.where(excess > 0, stdtrit(degrees * (variance / excess) ** 2, 0.975), Z_95) * np.sqrt(variance)
    return Estimate(fixed.value, fixed.value - margin, fixed.value + margin)
