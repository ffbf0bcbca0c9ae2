"""The full evaluation of fitted models: on the cohort that they were fitted to, or on another."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.cohort import Cohort
from survcli.data.prepared import Partition, Prepared
from survcli.data.roles import ROLES, TEST
from survcli.data.table.predictions import tested_once, times_of
from survcli.evaluation.analyses import predictor_of
from survcli.evaluation.by_column import by_column
from survcli.evaluation.cohort_table import describe
from survcli.evaluation.fold_scores import by_fold
from survcli.evaluation.landmarks.censoring import LandmarkCensoring
from survcli.evaluation.landmarks.predictor import LandmarkPredictor
from survcli.evaluation.narrative import common as narrative
from survcli.evaluation.overlap import check_overlap, fingerprints
from survcli.evaluation.predictor import Predictor, unseen_values
from survcli.evaluation.results import Results
from survcli.evaluation.section import EXTERNAL, SCORES, Section
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.survival.adjustment import adjust
from survcli.evaluation.survival.censoring import CensoringModel
from survcli.evaluation.survival.predictor import SurvivalPredictor
from survcli.findings import caveat, note
from survcli.models.base import Model

Censoring = Callable[[Cohort], dict[str, Floats]]  # It gives the columns that a cohort's censoring weights follow.


def evaluate_fits(
    prepared: Prepared, fits: list[tuple[Model, Partition]], times: Floats, settings: Evaluation
) -> Results:
    """Evaluate the first fit, which is the one to be saved.

    Under cross-validation, the other fits are the folds', and `test` is their pooled predictions.
    """
    model, partition = fits[0]
    kind, learning = predictor_of(model.estimator), partition.learning_set
    predictor, *of_folds = (kind.fit(each, part.train, times, settings) for each, part in fits)
    predictor = predictor.with_intervals(learning)
    # The censoring of the test patients is known only to their own scores, so that nothing is chosen by it.
    censoring = dict.fromkeys(ROLES, _censoring_of(predictor, learning))
    if len(learning) < len(prepared.cohort) or prepared.fold_count:
        censoring["test"] = _censoring_of(predictor, prepared.cohort)
    by_split = {role: rows_of(predictor, part, role, censoring[role]) for role, part in partition.parts().items()}
    predicted = [(predictor, part) for part in partition.parts().values()]
    if not prepared.fold_count:
        tested, kept, places = predicted[-1:], list(by_split.values()), np.argsort(prepared.roles, kind="stable")
    else:  # the saved model's own predictions are scored, and only the folds' are kept
        # Where test sets overlap, a patient is predicted in each and analysed in one.
        tested = [(each, part.parts()["test"]) for each, (_, part) in zip(of_folds, fits[1:], strict=True) if part.test]
        test_rows = list(prepared.groups().values())
        folds = zip(prepared.fold_roles, of_folds, test_rows, strict=True)
        kept = [
            rows_of(each, prepared.cohort[own], "test", censoring["test"]).assign(fold=name)
            for name, each, own in folds
        ]
        places, predicted = np.concatenate(test_rows), predicted + tested
    rows = pd.concat(kept, ignore_index=True).iloc[np.argsort(places, kind="stable")]  # the cohort's order

    balance = Section()
    if model.inputs.treatment:
        *_, scored = split_up(rows).values()
        columns, balance = adjust(scored, prepared.cohort[places[scored.index]], model.inputs.treatment)
        rows = rows.join(columns)
    by_split |= split_up(rows)
    training = fingerprints(model, prepared.cohort[prepared.roles != TEST])
    scores = predictor.score(by_split, settings) + by_fold(rows, settings, predictor.comparison_metrics())
    results = Results(predictions=rows, predictor=predictor, training_patients=training)
    return results.followed_by(
        Section.from_remarks(prepared.remarks),
        Section.from_remarks(model.remarks),
        *(unseen_values(each.model, cohort) for each, cohort in predicted),
        Section(figures=model.figures),  # first, so that a plug-in's figure cannot replace a built-in one
        scores.made_by(SCORES),
        balance,
        Section(methods=[narrative.preprocessing(prepared.cohort, model), model.description]),
        by_column(prepared.cohort, settings.by, times).made_by("by"),
        Section(metrics=model.metrics, tables=model.tables),
        predictor.diagnose(learning, settings),
        predictor.check_development(learning, "test" in by_split, settings),
        Section([note(narrative.far_rows(rows[rows["split"] == "test"]))]),
        kind.analyse(tested, "test" in by_split, settings),
        predictor.explain(learning, settings),
    )


def validate(predictor: Predictor, training: pd.DataFrame, cohort: Cohort, settings: Evaluation) -> Results:
    """Validate a model externally: the whole cohort is `test`, and nothing is fitted to it."""
    predictions, overlap = predict_external(predictor, training, cohort)
    columns, balance = adjust(predictions, cohort, predictor.model.inputs.treatment)
    predictions = predictions.join(columns)
    scores = predictor.score({"test": predictions}, settings)
    results = Results(predictions=predictions, methods=[narrative.APPLIED_UNCHANGED]).made_by(EXTERNAL)
    return results.followed_by(
        scores.made_by(SCORES),
        balance,
        Section(methods=[narrative.missing_values(cohort, predictor.model, is_new=True)]),
        Section(tables={"cohort": describe(cohort, {"test": np.arange(len(cohort))})}),
        by_column(cohort, settings.by, times_of(predictions)).made_by("by"),
        predictor.analyse([(predictor, cohort)], is_test=True, settings=settings),
        unseen_values(predictor.model, cohort),
        Section([note(narrative.far_rows(predictions)), caveat(overlap)]),
    )


def predict_external(predictor: Predictor, training: pd.DataFrame, cohort: Cohort) -> tuple[pd.DataFrame, str]:
    """Return the rows of predictions.csv, and a warning, which is empty unless the model may have seen the patients."""
    predictor.check_external(cohort)
    overlap = check_overlap(training, fingerprints(predictor.model, cohort), cohort.id_column is not None)
    return rows_of(predictor, cohort, "test"), overlap or ""


def split_up(predictions: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return the rows that are scored in each split."""
    by_split = {role: rows for role in ROLES if len(rows := predictions[predictions["split"] == role])}
    return {role: rows[tested_once(rows)] if role == "test" else rows for role, rows in by_split.items()}


def rows_of(predictor: Predictor, cohort: Cohort, role: str, censoring: Censoring | None = None) -> pd.DataFrame:
    """Return the cohort's rows of predictions.csv. By default, its censoring is modelled from these patients alone."""
    censoring = censoring or _censoring_of(predictor, cohort)
    rows = predictor.rows(cohort, role).assign(**censoring(cohort))
    if cohort.reported is not None:
        rows = rows.join(cohort.reported)
    return rows.join(predictor.model.support(cohort, 0)) if role == "test" else rows


def _censoring_of(predictor: Predictor, cohort: Cohort) -> Censoring:
    if isinstance(predictor, LandmarkPredictor):
        return LandmarkCensoring.fit(cohort, predictor.landmarks, predictor.times).columns
    model = CensoringModel.independent()
    if isinstance(predictor, SurvivalPredictor):
        model = CensoringModel.fit(cohort, predictor.times)
    return lambda patients: model.columns(patients.covariates)
