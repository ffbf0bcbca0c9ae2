"""Networks against the regression, by their costs on the test patients, paired by patient."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd
import torch

from survcli.arrays import Floats
from survcli.cohort import Cohort, Remarks
from survcli.data.inputs import Inputs
from survcli.data.prepared import Partition
from survcli.errors import listing
from survcli.evaluation.compare import WIDENED
from survcli.evaluation.section import Results, Section
from survcli.evaluation.standing import Standing
from survcli.evaluation.wording import interval
from survcli.findings import Claim, Finding, headline
from survcli.losses.competing import learn_loss
from survcli.losses.prediction import LossPrediction
from survcli.models.base import LossModel, Recipe
from survcli.models.linear import Linear
from survcli.solvers.solver import Solver
from survcli.stats.bootstrap import Estimate, sum_and_error, wald
from survcli.stats.concordance import harrell_c
from survcli.stats.cross_validation import with_training_error

SMALLEST_PER_EVENT = 0.005  # of a cost: what it costs to be a tenth wrong in every hazard, in any unit of time
JACKKNIFE_GROUPS = 200
CELLS_PER_BLOCK = 2**21


@dataclass(frozen=True)
class HeldOutFit:
    """A model, with the partition whose test patients it is scored on."""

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


def against_regression(
    networks: dict[str, list[HeldOutFit]], results: Results, recipe: Recipe
) -> tuple[Section, dict[str, float], Finding]:
    """Compare the networks with a fairly fitted regression. Each has a fit for the split, or one for each fold.

    The first is the one that the `results` describe. Return the table, and that network's difference and verdict.
    """
    parts = [fit.partition for fit in next(iter(networks.values()))]
    rivals = [fair_regression(part.learning_set, recipe) for part in parts]
    regressions = [
        HeldOutFit(rival.fit(part.learning_set, None, recipe), part) for rival, part in zip(rivals, parts, strict=True)
    ]
    table = comparison_table({"regression": regressions} | networks)
    difference = table.filter(like="difference").iloc[1].to_dict()
    events = sum(float(fit.test.outcome.weights @ fit.test.outcome.any_event) for fit in regressions)
    value, lower, upper = difference.values()
    standing = Standing.of(-value, -upper, -lower, SMALLEST_PER_EVENT * events)
    section = Section(
        scoring_methods=[_regression_methods(rivals), WIDENED if len(parts) > 1 else ""],
        tables={"comparison": table},
    )
    verdict = verdict_on_cost(standing, (value, lower, upper), Claim.PREDICTS in results.claims, len(parts) > 1)
    return section, difference, verdict


def fair_regression(learning: Cohort, recipe: Recipe) -> Linear:
    """Return the regression with the ridge penalty that cross-validation chooses on these patients.

    Stopping early shrinks a network. That alone would let it beat a regression without a penalty, even on noise.
    """
    sample = Inputs.fit(learning, recipe.loss.stratified, Remarks()).sample(learning)
    loss = learn_loss(recipe.loss.for_regression(), sample.outcome)
    return Linear(penalty=float(f"{Solver(loss).best_penalty(sample, learning, recipe.seed):.3g}"))


def _predict(model: LossModel, cohort: Cohort) -> LossPrediction:
    return cast(LossPrediction, model.predict(cohort))


def costs(model: LossModel, cohort: Cohort) -> Floats:
    return model.predict(cohort).costs(cohort.outcome)


def comparison_table(models: dict[str, list[HeldOutFit]]) -> pd.DataFrame:
    """Compare each model with the first, the regression. Over folds, Ts costs are summed and the rest averaged."""
    rows: list[dict] = []
    regressions = next(iter(models.values()))
    for name, fits in models.items():
        on_le, on_test = (pd.DataFrame(list(part)) for part in zip(*map(HeldOutFit.scores, fits), strict=True))
        row = {"model": name, **on_le.mean().add_suffix("_le"), **on_test.mean().add_suffix("_test")}
        row["cost_test"] = on_test["cost"].sum(skipna=False)
        if rows:
            row |= cost_difference(fits, regressions).cells("difference")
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
    if not first.loss.of_interest.shares_risk_sets:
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


def _regression_methods(rivals: Sequence[Linear]) -> str:
    """Describe the regression of the split, or those of the folds."""
    penalties = listing((f"{rival.penalty:g}" for rival in rivals), 100)
    return (
        "The network was compared with the regression by the paired difference in their costs on the test patients. "
        "The regression was fitted to the training and validation patients, with a ridge penalty that was chosen by "
        f"cross-validation among them ({penalties})."
    )


def verdict_on_cost(
    standing: Standing, difference: tuple[float, float, float], predicts: bool, has_folds: bool
) -> Finding:
    """Say how the chosen network stands against the regression. `difference` is that in cost, with its bounds."""
    subject = "Out of fold, that way of choosing" if has_folds else "The saved model"
    if not np.isfinite(difference).all():
        return headline(
            f"{subject} cannot be compared with the regression: an extreme covariate makes a cost infinite."
        )
    shown = interval(*difference, 1, against=0)
    if standing is Standing.BETTER and not predicts:
        return headline(
            f"{subject} differs in cost from the regression by {shown}, which counts for nothing, "
            "since it does not clearly predict."
        )
    verb = "does not clearly beat" if standing is Standing.UNCLEAR else standing.verb
    return headline(f"{subject} {verb} the regression, with a cost difference of {shown}.", standing.claim)
