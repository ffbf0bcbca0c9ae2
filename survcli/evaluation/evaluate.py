"""The full evaluation of fitted models: on the cohort that they were fitted to, or on another."""

import numpy as np
import pandas as pd

from survcli.cohort import Cohort, Floats, Remarks
from survcli.data.prepared import Partition, Prepared
from survcli.data.splits import ROLES, TEST
from survcli.data.table.labels import BLANK
from survcli.errors import listing
from survcli.evaluation.analyses import predictor_of
from survcli.evaluation.cohort_table import describe
from survcli.evaluation.overlap import check_overlap, fingerprints
from survcli.evaluation.predictor import Predictor, note_far
from survcli.evaluation.results import Results
from survcli.evaluation.settings import Evaluation
from survcli.models.base import Model


def evaluate_fits(
    prepared: Prepared, fits: list[tuple[Model, Partition]], times: Floats, settings: Evaluation
) -> Results:
    """The first fit is the one to be saved. Under cross-validation, `test` is the others' pooled predictions."""
    (model, partition), remarks = fits[0], Remarks()
    remarks.include([prepared.remarks, model.remarks])
    kind = predictor_of(model.estimator)
    predictor, *by_fold = (kind.fit(each, part.train, times, settings) for each, part in fits)
    by_split = {role: _rows(predictor, part, role, remarks) for role, part in partition.parts().items()}
    if prepared.folds is None:
        tested = [(predictor, list(partition.parts().values())[-1])]
        kept, places = list(by_split.values()), prepared.roles
    else:  # the saved model's own predictions are scored, and only the folds' are kept
        tested = [(each, part.parts()["test"]) for each, (_, part) in zip(by_fold, fits[1:], strict=True)]
        kept = [_rows(*pair, "test", remarks).assign(fold=number) for number, pair in enumerate(tested, 1)]
        places = prepared.folds
    rows = pd.concat(kept, ignore_index=True).iloc[np.argsort(np.argsort(places, kind="stable"))]  # the cohort's order

    results = predictor.score(by_split | split_up(rows), settings)
    results.predictions, results.predictor = rows, predictor
    results.training_patients = fingerprints(model, prepared.cohort[prepared.roles != TEST])
    results.tables |= model.tables
    results.figures |= model.figures
    results.metrics |= model.metrics
    remarks.include([results.remarks])
    results.remarks = remarks
    results.methods = list(filter(None, [_preprocessing(prepared.cohort, model), model.description]))
    predictor.check_fit(results, partition.train)
    note_far(rows[rows["split"] == "test"], results.remarks)
    kind.explain(results, tested, settings)
    return results


def validate(predictor: Predictor, training: pd.DataFrame, cohort: Cohort, settings: Evaluation) -> Results:
    """External validation: the whole cohort is `test`, and nothing is fitted to it."""
    remarks = Remarks()
    predictions, overlap = predict_external(predictor, training, cohort, remarks)
    results = predictor.score({"test": predictions}, settings)
    results.predictions = predictions
    results.tables["cohort"] = describe(cohort, {"test": np.arange(len(cohort))})
    predictor.explain(results, [(predictor, cohort)], settings)
    note_far(predictions, remarks)
    results.remarks.include([remarks])
    results.caveats += [overlap] if overlap else []
    results.methods.insert(0, "The saved model, with its preprocessing and risk groups, was applied unchanged.")
    return results


def predict_external(
    predictor: Predictor, training: pd.DataFrame, cohort: Cohort, remarks: Remarks
) -> tuple[pd.DataFrame, str | None]:
    """Rows of predictions.csv, and a warning if the model may have seen some of the patients."""
    predictor.check_external(cohort)
    overlap = check_overlap(training, fingerprints(predictor.model, cohort), cohort.id_column is not None)
    return _rows(predictor, cohort, "test", remarks), overlap


def split_up(predictions: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return {role: rows for role in ROLES if len(rows := predictions[predictions["split"] == role])}


def _rows(predictor: Predictor, cohort: Cohort, role: str, remarks: Remarks) -> pd.DataFrame:
    predictor.model.inputs.note_unseen(cohort.covariates, remarks)
    rows = predictor.rows(cohort, role)
    return rows.join(predictor.model.support(cohort, 0)) if role == "test" else rows


def _preprocessing(cohort: Cohort, model: Model) -> str:
    if not model.inputs.encoder.variables:
        return ""
    steps = ["covariates were standardised"]
    if any(isinstance(dtype, pd.CategoricalDtype) for dtype in cohort.covariates.dtypes):
        steps.insert(0, "categories were coded as indicators")
    if any(term.level == BLANK for _, term in model.inputs.encoder.terms):
        steps.insert(0, "missing values were given a level or an indicator of their own, or if few were filled in")
    elif cohort.covariates.isna().any(axis=None):
        steps.insert(0, "missing values were filled with the median or the commonest level")
    role = "had its own baseline hazard" if model.inputs.strata else "entered as a covariate"
    if cohort.strata and cohort.units.max() < cohort.patient_codes.max():
        role += ", but the small ones were kept whole in splits and resamples, and their curves use a pooled baseline"
    strata = f' Each stratum of "{cohort.strata}" {role}.' if cohort.strata else ""
    return f"Using the training rows only, {listing(steps)}.{strata}"
