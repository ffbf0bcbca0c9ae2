"""Is the network worth it? A Cox model with splines is fitted to the same patients, and scored beside it."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd

from survcli.analyses.base import Analysis, Developed, Exhibit, Heading
from survcli.cohort import Cohort, Remarks
from survcli.data.blocks import large_blocks, without_blocks
from survcli.data.formula import FEWEST_KNOTS, quoted
from survcli.data.inputs import Inputs
from survcli.data.transformations import quantile_knots
from survcli.errors import InputError, listing
from survcli.evaluation.compare import about_widening, compare_predictions
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.evaluation.predictors.survival import SurvivalPredictor
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.standing import Standing
from survcli.evaluation.wording import interval
from survcli.findings import Claim, Finding, caveat, headline, note
from survcli.losses.cox import Cox
from survcli.models.base import Estimator
from survcli.models.linear import Linear, LinearModel
from survcli.outcomes import RIGHT_CENSORED

COMPARED = ("c_index", "ibs")
MAX_TERMS = 200
MAX_CELLS = 2_000_000  # rows × terms, summed over the folds
LARGE_TEST_SET = 10_000  # rows, above which the differences are normal and a standard error is enough
FEWER_RESAMPLES = 100
FEWEST_DISTINCT = 10  # values of a covariate that gets a spline
EVENTS_FOR_FOUR_KNOTS = 100
EVENTS_PER_TERM = 10  # above this the penalty fades
TOO_LARGE = (
    "The table is too large for the usual comparison with a spline Cox model. Train one with model=linear loss=cox, "
    "and give both runs to survcli evaluate."
)
NO_COVARIATE = "There is no comparison with a spline Cox model, which would have no covariate besides the strata."
NO_CLINICAL_COVARIATE = "There is no comparison with a spline Cox model, since the table has no clinical covariate."
SCORE_NAMES = {"c_index": "concordance", "ibs": "integrated Brier score"}
LONGEST_FORMULA = 300
TWO_SCORES = 2.241403 / 1.959964  # turns a 95% interval into one of 97.5%
Scores = Mapping[str, Mapping[str, float]]


def has_rival(estimator: Estimator) -> bool:
    """Return whether this is a model of survival from a table, other than the regression itself."""
    return estimator.needs == estimator.analysis == "survival" and not estimator.is_regression


def against_spline_cox(given: Developed) -> Section:
    """Compare the model's test rows with those of a spline Cox model, in the split or in each fold."""
    parts, settings, recipe = given.parts, given.settings, replace(given.recipe, loss=Cox(ties="efron"))
    own = given.predictions.by_split()["test"]
    rows, rivals, shrunk, blocks = [], [], [], large_blocks(parts[0].train)
    for part in parts:
        columns = part.train.covariates.shape[1] - sum(map(len, blocks.values())) - bool(part.train.strata)
        if columns * (len(part.train) + len(part.val or ())) * len(parts) > MAX_CELLS:  # which spares encoding them
            return Section([note(TOO_LARGE)])
        narrow = {role: without_blocks(each, blocks) for role, each in part.parts().items()}
        learning, test = narrow["train"].joined(narrow.get("val")), narrow["test"]
        try:
            inputs = Inputs.fit(learning, stratified=True, remarks=Remarks())
        except InputError:
            return Section([note(NO_CLINICAL_COVARIATE if blocks else NO_COVARIATE)])
        terms = len(inputs.encoder.terms)
        if terms > MAX_TERMS or terms * len(learning) * len(parts) > MAX_CELLS:
            return Section([note(TOO_LARGE)])
        rivals.append(spline_cox(learning, inputs))
        model = rivals[-1].fit(learning, None, recipe)
        shrunk += cast(LinearModel, model).shrunk_covariates
        rows.append(SurvivalPredictor.fit(model, learning, given.times, settings).rows(test, "test"))
    if own.folds is not None:
        fold_of = own.rows.drop_duplicates("id").set_index("id")["fold"]
        rows = [each.assign(fold=fold_of[each["id"].iloc[0]]) for each in rows]
        own = own[np.concatenate([np.flatnonzero(own.folds == each["fold"].iloc[0]) for each in rows])]
    table = paired_scores(own, SurvivalPredictions(pd.concat(rows, ignore_index=True)), settings)
    if table.empty:
        return Section()
    found = table.drop(columns="metric").to_dict("index")
    return Section(
        [verdict(given.label, found, Claim.PREDICTS in given.earlier.claims, is_clinical=bool(blocks))],
        scoring_methods=[
            _methods(rivals[0], list(dict.fromkeys(shrunk)), has_folds=len(parts) > 1),
            about_widening(own.folds),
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


def paired_scores(own: SurvivalPredictions, rival: SurvivalPredictions, settings: Evaluation) -> pd.DataFrame:
    """Tabulate both models' scores and their difference, on the same resamples. The index names the metrics."""
    if len(own) > LARGE_TEST_SET and not settings.resamples:
        settings = settings.replace(resamples=FEWER_RESAMPLES)
    found = compare_predictions(SurvivalPredictions.sharing_weights([own, rival]), COMPARED, settings, reference=1)
    lines = {}
    for name in COMPARED:
        scores = dict(zip(("model", "spline_cox"), found.scores[name].value, strict=True))
        lines[name] = {"metric": own.labels[name], **scores, **found.differences[name][0].columns("difference")}
    return pd.DataFrame(lines.values(), index=list(lines)).dropna(subset="difference")


def verdict(label: str, scores: Scores, predicts: bool, is_clinical: bool = False) -> Finding:
    """Say whether the model beats the spline Cox model. One that does not clearly predict cannot."""
    standings, claim, why = _standings(scores), None, ""
    if {Standing.BETTER, Standing.WORSE} <= standings:
        words = "better in one score, but worse in the other,"
    elif Standing.WORSE in standings:
        words, claim = "worse", Standing.WORSE.claim
    elif Standing.BETTER in standings and predicts:
        words, claim = "better", Standing.BETTER.claim
    elif Standing.BETTER in standings:
        words, why = "not shown to be better", ", since it does not clearly predict"
    elif Standing.ALIKE in standings:
        words, why = "not clearly better or worse", ", by an amount that matters"
    else:
        words = "not clearly better or worse"
        why = ", given that two scores are compared" if any(map(_excludes_zero, scores.values())) else ""
    patients = "the same patients' clinical covariates alone" if is_clinical else "the same patients"
    differences = " and by ".join(f"{_difference(score)} in {SCORE_NAMES[name]}" for name, score in scores.items())
    return (caveat if Standing.WORSE in standings else headline)(
        f"{label[0].upper()}{label[1:]} is {words} than a spline Cox model fitted to {patients}{why}: "
        f"it differs by {differences}.",
        claim,
        "Against a spline Cox model",
    )


def _standings(scores: Scores) -> set[Standing]:
    """Judge each score by Hochberg's rule: unless both are clear at 95%, one must be clear at 97.5%."""
    stretch, standings = 1 if all(map(_excludes_zero, scores.values())) else TWO_SCORES, set()
    for name, score in scores.items():
        value = score["difference"]
        lower, upper = (value + stretch * (score[f"difference_{side}"] - value) for side in ("lower", "upper"))
        standings.add(Standing.of_difference(name, value, lower, upper, score["spline_cox"]))
    return standings


def _excludes_zero(score: Mapping[str, float]) -> bool:
    return score["difference_lower"] > 0 or score["difference_upper"] < 0


def _difference(score: Mapping[str, float]) -> str:
    if score["difference_lower"] == score["difference_upper"] == 0:  # the two rank the patients alike
        return "nothing"
    if math.isnan(score["difference_lower"]):
        return f"{score['difference']:+.3f}"
    return interval(score["difference"], score["difference_lower"], score["difference_upper"], against=0, signed=True)


def _methods(rival: Linear, shrunk: list[str], has_folds: bool) -> str:
    """Describe the rival. The `shrunk` covariates have a level with hardly any events."""
    formula = str(rival.formula)
    details = f"formula {formula}; " if len(formula) <= LONGEST_FORMULA else ""
    rare = f" The terms of {listing(shrunk)} had a further penalty for levels with hardly any events." if shrunk else ""
    return (
        "For comparison, a Cox model with a restricted cubic spline for each continuous covariate was fitted to the "
        f"same patients ({'in the first fold: ' * has_folds}{details}ridge penalty {rival.penalty:g}), and the "
        "differences on the test patients were bootstrapped in pairs. Hochberg's rule allowed for comparing two "
        f"scores.{rare}"
    )


ANALYSIS = Analysis(
    label="the comparison with a spline Cox model",
    run=against_spline_cox,
    needs=Developed,
    supports=RIGHT_CENSORED,
    key="spline_cox",
    when=lambda given: given.parts and has_rival(given.predictor.model.estimator),
    tables={
        "spline_cox": Exhibit(
            "Is the network worth it?",
            "This model and a spline Cox model, fitted to the same patients and scored on the same test patients. "
            "Higher is better for C, and lower for Brier. The 95% intervals are paired, and take both fits as given.",
            Heading.COMPARISON,
        ),
    },
)
