"""Is the network worth it? A Cox model with splines is fitted to the same patients, and scored beside it."""

from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.cohort import Cohort, Remarks
from survcli.data.blocks import large_blocks, without_blocks
from survcli.data.formula import FEWEST_KNOTS, quoted
from survcli.data.inputs import Inputs
from survcli.data.prepared import Partition
from survcli.data.transformations import quantile_knots
from survcli.errors import InputError
from survcli.evaluation.evaluate import split_up
from survcli.evaluation.folds import cross_validated
from survcli.evaluation.narrative import spline_cox as narrative
from survcli.evaluation.narrative.folds import widened
from survcli.evaluation.results import Results
from survcli.evaluation.scoring import followed_times, metric_names, statistics, survival_estimates
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.survival.censoring import sharing_censoring
from survcli.evaluation.survival.predictor import SurvivalPredictor
from survcli.findings import Claim, note
from survcli.losses.cox import Cox
from survcli.models.base import Estimator, Recipe
from survcli.models.linear import Linear, LinearModel
from survcli.stats.bootstrap import Statistics

COMPARED = ("c_index", "ibs")
MAX_TERMS = 200
MAX_CELLS = 2_000_000  # rows × terms, summed over the folds
LARGE_TEST_SET = 10_000  # rows, above which the differences are normal and a standard error is enough
FEWER_RESAMPLES = 100
FEWEST_DISTINCT = 10  # values of a covariate that gets a spline
EVENTS_FOR_FOUR_KNOTS = 100
EVENTS_PER_TERM = 10  # above this the penalty fades


def has_rival(estimator: Estimator) -> bool:
    """Return whether this is a model of survival from a table, other than the regression itself."""
    return estimator.needs == estimator.analysis == "survival" and not isinstance(estimator, Linear)


def against_spline_cox(
    results: Results, label: str, parts: list[Partition], times: Floats, recipe: Recipe, settings: Evaluation
) -> Section:
    """Compare the test rows of a model's `results` with a spline Cox model's. The `parts` are a split or folds."""
    own, recipe = split_up(results.predictions)["test"], replace(recipe, loss=Cox(ties="efron"))
    rows, rivals, shrunk, blocks = [], [], [], large_blocks(parts[0].train)
    for part in parts:
        learning, test = (without_blocks(each, blocks) for each in (part.learning_set, part.parts()["test"]))
        try:
            inputs = Inputs.fit(learning, stratified=True, remarks=Remarks())
        except InputError:
            return Section([note(narrative.NO_CLINICAL_COVARIATE if blocks else narrative.NO_COVARIATE)])
        terms = len(inputs.encoder.terms)
        if terms > MAX_TERMS or terms * len(learning) * len(parts) > MAX_CELLS:
            return Section([note(narrative.TOO_LARGE)])
        rivals.append(spline_cox(learning, inputs))
        model = rivals[-1].fit(learning, None, recipe)
        shrunk += cast(LinearModel, model).shrunk_covariates
        rows.append(SurvivalPredictor.fit(model, learning, times, settings).rows(test, "test"))
    if "fold" in own:
        fold_of = own.drop_duplicates("id").set_index("id")["fold"]
        rows = [each.assign(fold=fold_of[each["id"].iloc[0]]) for each in rows]
        own = pd.concat([own[own["fold"] == each["fold"].iloc[0]] for each in rows])
    table = paired_scores(own.reset_index(drop=True), pd.concat(rows, ignore_index=True), settings)
    if table.empty:
        return Section()
    found = table.drop(columns="metric").to_dict("index")
    return Section(
        [narrative.verdict(label, found, Claim.PREDICTS in results.claims, is_clinical=bool(blocks))],
        scoring_methods=[
            narrative.methods(rivals[0], list(dict.fromkeys(shrunk)), has_folds=len(parts) > 1),
            widened(own),
        ],
        metrics={"spline_cox": found},
        tables={"spline_cox": table.reset_index(drop=True)},
    )


def spline_cox(learning: Cohort, inputs: Inputs) -> Linear:
    """Return the rival, whose degrees of freedom suit the number of events.

    Every continuous covariate gets a spline. A ridge penalty equal to the number of terms is a prior sd of about 1 for
    the linear predictor. It holds back the nonlinear terms most, so it fades once the events can support them.
    """
    events, terms = int(learning.event.sum()), len(inputs.encoder.terms)
    knots, splines = 4 if events >= EVENTS_FOR_FOUR_KNOTS else 3, []
    for variable in inputs.encoder.variables:
        if variable.levels is None and (name := quoted(variable.name)):
            values = learning.values_held(variable.name).to_numpy()
            if len(np.unique(values)) >= FEWEST_DISTINCT and len(quantile_knots(values, knots)) >= FEWEST_KNOTS:
                splines.append(f"rcs({name}, {knots})")
    penalty = terms * min(1, EVENTS_PER_TERM * terms / events) ** 2
    return Linear(formula=" + ".join([*splines, "."]), penalty=float(f"{penalty:.2g}"))


def paired_scores(own: pd.DataFrame, rival: pd.DataFrame, settings: Evaluation) -> pd.DataFrame:
    """Tabulate both models' scores and their difference, on the same resamples. The index names the metrics."""
    (own, rival), times = sharing_censoring([own, rival]), followed_times(own)

    def paired(*tables: pd.DataFrame) -> Statistics:
        computers = [statistics(rows, times) for rows in tables]

        def compute(weights: Floats) -> dict[str, Floats]:
            first, second = (
                np.array([scores[name] for name in COMPARED]) for scores in (each(weights) for each in computers)
            )
            return {"model": first, "spline_cox": second, "difference": first - second}

        return compute

    if len(own) > LARGE_TEST_SET and not settings.resamples:
        settings = settings.replace(resamples=FEWER_RESAMPLES)
    found = survival_estimates(paired, [own, rival], times, settings)
    if "fold" in own:
        found |= cross_validated({"difference": found["difference"]}, paired(own, rival), own["fold"])
    columns = {name: found[name].value for name in ("model", "spline_cox")} | found["difference"].columns("difference")
    table = pd.DataFrame({"metric": [metric_names(own)[name] for name in COMPARED], **columns}, index=list(COMPARED))
    return table.dropna(subset="difference")
