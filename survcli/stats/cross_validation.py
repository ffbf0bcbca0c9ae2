"""The error of cross-validated scores, and the optimism of a choice that is made on a test set.

A difference between cross-validated scores varies with the training patients too, which resampling holds fixed.

The optimism is how much worse a choice does on new patients than it looks. Choose on nine tenths of the patients,
score the choice on the other tenth, sum over the tenths, subtract the cost of the choice made on everyone, and average
over shuffles. Nothing is retrained.
"""

import numpy as np
from scipy.special import stdtrit

from survcli.arrays import Flags, Floats, Indices
from survcli.stats.bootstrap import Z_95, Estimate

# Every patient trains the models that score the others. For learners that are smooth in their patients, the covariance
# that this gives the folds is at most the variance from testing. Nadeau and Bengio's (2003) factor is near this too.
INFLATION = 2

FOLDS = 10
SHUFFLES = 10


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


def nine_tenths(patients: Indices, seed: int) -> Flags:
    """The subsets to choose on, [rows, SHUFFLES × FOLDS]."""
    rng = np.random.default_rng(seed)
    shuffles = [(rng.permutation(patients.max() + 1) % FOLDS)[patients] for _ in range(SHUFFLES)]
    return np.hstack([fold[:, None] != np.arange(FOLDS) for fold in shuffles])


def optimism(chosen_on: Floats, held_out: Floats, lowest: float) -> float:
    """The cross-validated cost of choosing among candidates, less the `lowest` cost on all patients.

    The arrays are [candidates, subsets]: the cost on each nine tenths, and on the tenth that it omits.
    """
    choice = chosen_on.argmin(0)
    return float(held_out[choice, np.arange(len(choice))].sum() / SHUFFLES - lowest)


def optimism_of_mean(on_subsets: Floats, on_everyone: Floats) -> float:
    """The same for picking the highest of scores such as C, which are means and have no per-patient terms.

    A tenth's own score is its jackknife pseudo-value. The best is scored by those too, so that the score's own
    jackknife bias cancels, and a choice that never changes costs nothing.
    """
    held_out = FOLDS * on_everyone[:, None] - (FOLDS - 1) * on_subsets
    return optimism(-on_subsets, -held_out / FOLDS, -held_out[on_everyone.argmax()].mean())
