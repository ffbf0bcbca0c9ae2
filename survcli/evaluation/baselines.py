"""This sets a model of classes, numbers or phenotypes beside the simpler models that were fitted with it."""

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.evaluation.folds import cross_validated
from survcli.evaluation.scoring import estimates
from survcli.evaluation.settings import Evaluation
from survcli.stats.bootstrap import Statistics


def baseline_table(
    models: dict[str, Statistics], compared: str, ids: pd.Index | pd.Series, folds: pd.Series, settings: Evaluation
) -> pd.DataFrame:
    """Tabulate each model's metrics, and the first model's paired lead over the others in the `compared` metric."""

    def compute(weights: Floats) -> dict[str, Floats]:
        scores = [each(weights) for each in models.values()]
        found = {name: np.array([each[name] for each in scores]) for name in scores[0]}
        return found | {
            "difference": np.vstack([found[compared][0] * np.nan, found[compared][0] - found[compared][1:]])
        }

    found = estimates(compute, ids, settings)
    found |= cross_validated({"difference": found["difference"]}, compute, folds)
    columns = {key: values for name, estimate in found.items() for key, values in estimate.columns(name).items()}
    return pd.DataFrame({"model": list(models), **columns})
