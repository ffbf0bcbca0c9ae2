"""Folds share their training patients, so every comparison of cross-validated predictions widens its interval here."""

import pandas as pd

from survcli.arrays import Floats
from survcli.stats.bootstrap import Estimate, Statistics
from survcli.stats.cross_validation import with_training_error


def cross_validated(found: dict[str, Estimate], compute: Statistics, folds: pd.Series | None) -> dict[str, Estimate]:
    """Widen these intervals of what `compute` gives, if the rows come from several `folds`."""
    if folds is None or folds.nunique() < 2:
        return found
    members: Floats = pd.get_dummies(pd.factorize(folds)[0]).to_numpy(float)
    shares = members.mean(0)
    each = compute(members / shares)  # a cost is a sum, and so has the scale of the whole
    return {name: with_training_error(estimate, each[name], shares) for name, estimate in found.items()}
