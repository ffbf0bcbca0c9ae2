"""Models fitted on Le against the regression, paired by patient on Ts."""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import cast

import numpy as np
import pandas as pd
import torch

from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort
from survcli.data.prepared import Partition
from survcli.losses.baseline import RankingLoss
from survcli.losses.prediction import LossPrediction
from survcli.models.base import LossModel
from survcli.stats.bootstrap import Estimate, sum_and_error, wald
from survcli.stats.concordance import harrell_c
from survcli.stats.cross_validation import with_training_error

JACKKNIFE_GROUPS = 200
CELLS_PER_BLOCK = 2**21


@dataclass(frozen=True)
class HeldOutFit:
    """A model fitted on Le, with the partition whose Ts it is scored on."""

    model: LossModel
    partition: Partition

    @property
    def test(self) -> Cohort:
        assert self.partition.test is not None
        return self.partition.test

    @cached_property
    def on_test(self) -> LossPrediction:
        return _predict(self.model, self.test)

    def scores(self) -> tuple[dict[str, float], dict[str, float]]:
        """Return the scores on Le and on Ts."""
        learning = self.partition.learning_set
        return _scores(_predict(self.model, learning), learning), _scores(self.on_test, self.test)


def _predict(model: LossModel, cohort: Cohort) -> LossPrediction:
    return cast(LossPrediction, model.predict(cohort))


def costs(model: LossModel, cohort: Cohort) -> Floats:
    return model.predict(cohort).costs(cohort.outcome)


def units_of_all(cohorts: list[Cohort]) -> Indices:
    return reduce(Cohort.joined, cohorts).units


def comparison_table(models: dict[str, list[HeldOutFit]]) -> pd.DataFrame:
    """Compare each model with the first, the regression. Over folds, Ts costs are summed and the rest averaged."""
    rows: list[dict] = []
    regressions = next(iter(models.values()))
    for name, fits in models.items():
        on_le, on_test = (pd.DataFrame(list(part)) for part in zip(*map(HeldOutFit.scores, fits), strict=True))
        row = {"model": name, **on_le.mean().add_suffix("_le"), **on_test.mean().add_suffix("_test")}
        row["cost_test"] = on_test["cost"].sum(skipna=False)
        if rows:
            difference = cost_difference(fits, regressions)
            row |= {key: float(value) for key, value in difference.columns("difference").items()}
        rows.append(row)
    table = pd.DataFrame(rows)
    if table["ems_test"].isna().all():
        return table
    return table.assign(ems="restricted") if np.isfinite(fits[0].model.loss.mean_horizon) else table


def cost_difference(fits: list[HeldOutFit], regressions: list[HeldOutFit]) -> Estimate:
    """Return the Ts cost less the regression's, summed over any folds."""
    differences, errors = [], []
    for fit, regression in zip(fits, regressions, strict=True):
        first, second = (float(each.on_test.costs(fit.test.outcome).sum()) for each in (fit, regression))
        differences.append(first - second)
        errors.append(paired_error(fit.on_test, regression.on_test, fit.test))
    fixed = wald(sum(differences), float(np.linalg.norm(errors)))
    if len(fits) == 1 or not np.isfinite(fixed.value):
        return fixed
    sizes = np.array([len(fit.test) for fit in fits])
    shares = sizes / sizes.sum()
    return with_training_error(fixed, differences / shares, shares)


def paired_error(first: LossPrediction, second: LossPrediction, cohort: Cohort) -> float:
    """Return the standard error of the difference between two models' costs on the same patients.

    Where patients share risk sets, one of them can move every other's term, so a patient's part is found by
    leaving the patient out: a jackknife, over at most JACKKNIFE_GROUPS groups.
    """
    outcome, patients = cohort.outcome, cohort.units
    if not isinstance(first.loss.of_interest, RankingLoss):
        return sum_and_error(first.costs(outcome) - second.costs(outcome), patients)[1]
    groups = np.random.default_rng(0).permutation(patients.max() + 1)[patients] % JACKKNIFE_GROUPS
    numbers, differences = np.arange(groups.max() + 1), []
    for block in np.array_split(numbers, min(len(numbers), len(numbers) * len(cohort) // CELLS_PER_BLOCK + 1)):
        objective = first.loss.bind(outcome, groups != block[:, None])
        without = [objective(torch.tensor(each.outputs).expand(len(block), -1, -1)) for each in (first, second)]
        differences.append((without[0] - without[1]).numpy())
    return sum_and_error(np.concatenate(differences), numbers)[1]


def _scores(prediction: LossPrediction, cohort: Cohort) -> dict[str, float]:
    outcome = cohort.outcome
    return {
        "cost": prediction.costs(outcome).sum(),
        "ems": np.average(prediction.squared_errors(outcome), weights=outcome.weights),
        "c_index": harrell_c(outcome, prediction.risk),
    }
