"""Applying a saved model to patients it has not seen."""

import numpy as np
import pandas as pd

from survcli.cohort import Cohort, Remarks
from survcli.data.encoder import filled_in
from survcli.data.table.covariates import read_known_covariates
from survcli.data.table.layout import Layout
from survcli.data.table.outcomes import read_outcome
from survcli.data.table.predictions import survival_columns
from survcli.data.table.source import patient_ids
from survcli.data.table.values import Values
from survcli.errors import InputError, listing
from survcli.protocol.arms import under_every_arm
from survcli.protocol.describe import describe
from survcli.protocol.evaluate import add_importance, ems_horizon, evaluate_predictions, predict_cohort
from survcli.protocol.groups import risk_group
from survcli.protocol.overlap import check_overlap, fingerprints
from survcli.protocol.results import Predictor, Results
from survcli.protocol.settings import Evaluation


def predict_table(predictor: Predictor, layout: Layout, path: str, remarks: Remarks) -> pd.DataFrame:
    """Risk, survival and median survival for each row, which needs no outcome and no treatment."""
    model, times, treatment = predictor.model, predictor.times, predictor.model.inputs.treatment
    values = layout.open(path, list(model.inputs.columns))
    has_ids = layout.id and values.sheet.matches(layout.id)
    id_column = values.sheet.find(str(layout.id), "data.id") if has_ids else None
    covariates, arms = _covariates(predictor, values, remarks), []
    if treatment:
        arms = [under_every_arm(model, covariates, times)]
        if covariates[treatment].isna().any():
            remarks.note("For a patient without a treatment, risk and survival are those of the recommended arm.")
        covariates[treatment] = pd.Categorical(covariates[treatment].astype(object).fillna(arms[0]["recommended"]))
    prediction = model.predict(covariates, remarks)
    table = pd.DataFrame(
        {
            "id": patient_ids(values, id_column, np.arange(len(values.sheet))),
            "risk": prediction.risk,
            **dict(zip(survival_columns(times), prediction.survival(times).T, strict=True)),
            "risk_group": risk_group(prediction.risk, predictor.risk_cuts),
            "median_survival": prediction.median(),
        }
    )
    return pd.concat([table, *arms], axis=1)


def read_cohort(predictor: Predictor, layout: Layout, path: str, remarks: Remarks) -> Cohort:
    values = layout.open(path, [layout.time, layout.event])
    outcome, complete = read_outcome(values, layout, remarks)
    values = values[complete]
    id_column = layout.id and values.sheet.find(layout.id, "data.id; data.id=null goes without")
    ids = patient_ids(values, id_column, np.flatnonzero(complete))
    covariates = _covariates(predictor, values, remarks)
    return Cohort(ids, covariates, outcome.time, outcome.event, predictor.model.inputs.strata)


def validate(predictor: Predictor, training: pd.DataFrame, layout: Layout, path: str, settings: Evaluation) -> Results:
    """External validation: the whole table is `test`, and nothing is fitted to it."""
    remarks, model = Remarks(), predictor.model
    cohort = read_cohort(predictor, layout, path, remarks)
    overlap = check_overlap(training, fingerprints(model, cohort), have_ids=layout.id is not None)
    predictions = predict_cohort(predictor, cohort, "test", remarks)
    results = evaluate_predictions({"test": predictions}, settings, model.estimator.label, ems_horizon(model))
    results.predictions = predictions
    results.tables["cohort"] = describe(cohort, {"test": np.arange(len(cohort))})
    add_importance(results, [(model, cohort)], settings)
    results.remarks.include([remarks])
    if overlap:
        results.caveats.append(overlap)
    results.methods.insert(0, "The saved model, with its preprocessing and risk groups, was applied unchanged.")
    return results


def _covariates(predictor: Predictor, values: Values, remarks: Remarks) -> pd.DataFrame:
    inputs = predictor.model.inputs
    wanted = inputs.columns
    if inputs.treatment and not values.sheet.matches(inputs.treatment):
        del wanted[inputs.treatment]
    covariates = read_known_covariates(values, wanted, inputs.strata)
    missing = covariates.isna().sum().drop([inputs.treatment], errors="ignore")
    if inputs.treatment and inputs.treatment not in wanted:
        covariates[inputs.treatment] = pd.Categorical([None] * len(covariates))
    if missing.any():
        remarks.note(filled_in(missing[missing > 0]))
    for variable in inputs.encoder.variables:
        column = covariates[variable.name]
        if variable.levels and column.nunique() > 1 and variable.codes(column)[1].sum() == column.count():
            raise InputError(
                f'column "{variable.name}" holds {listing(column.cat.categories)}, but the model knows only '
                f"{listing(variable.levels)}.\nCode it as the training table does."
            )
    return covariates
