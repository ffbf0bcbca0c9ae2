"""How much worse a choice made on a test set does on new patients than it looks.

Choose on nine tenths of the patients, score the choice on the other tenth, sum over the tenths, subtract
the cost of the choice made on everyone, and average over shuffles. Nothing is retrained.
"""

import numpy as np

from survcli.arrays import Flags, Floats, Indices

FOLDS = 10
SHUFFLES = 10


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
