"""The full evaluation: of fitted models on their cohort, or of predictions alone."""

from dataclasses import replace

import numpy as np
import pandas as pd

from survcli.cohort import Cohort, Floats, Remarks
from survcli.data.prepared import Prepared
from survcli.data.splits import ROLES
from survcli.data.table.predictions import survival_columns, times_of
from survcli.errors import counted, listing
from survcli.models.base import Model
from survcli.protocol import importance
from survcli.protocol.arms import as_treated, under_every_arm
from survcli.protocol.assumption import check_assumption
from survcli.protocol.groups import calibration, risk_group, risk_groups
from survcli.protocol.overlap import fingerprints
from survcli.protocol.policy import add_policy
from survcli.protocol.results import Predictor, Results, interval
from survcli.protocol.scoring import followed_times, performance_table, score
from survcli.protocol.settings import Evaluation
from survcli.stats.bootstrap import ENOUGH_FOR_PERCENTILES, default_resamples

PATIENTS = {"train": "training", "val": "validation", "test": "test"}


def evaluate_fits(
    prepared: Prepared, model: Model, fold_models: list[Model], times: Floats, settings: Evaluation
) -> Results:
    """Evaluate the model to be saved. Under cross-validation, `test` is the fold models' pooled predictions."""
    partition = prepared.partition()
    remarks = Remarks()
    remarks.include([prepared.remarks, model.remarks])
    predictor = _predictor(model, partition.train, times, settings)
    frames = [predict_cohort(predictor, part, role, remarks) for role, part in partition.parts().items()]
    tested = [(model, list(partition.parts().values())[-1])]
    order = np.argsort(prepared.roles, kind="stable")
    if prepared.folds is not None:
        tested, order = [], np.argsort(prepared.folds, kind="stable")
        for number, fold_model in enumerate(fold_models, 1):
            fold = prepared.fold(number)
            assert fold.test is not None
            fold_predictor = _predictor(fold_model, fold.train, times, settings)
            frames.append(predict_cohort(fold_predictor, fold.test, "test", remarks).assign(fold=number))
            tested.append((fold_model, fold.test))

    # Under cross-validation, the saved model's own predictions are scored, and only the folds' are kept.
    kept = frames[-len(fold_models) :] if fold_models else frames
    rows = pd.concat(kept, ignore_index=True).iloc[np.argsort(order)]  # in the cohort's order
    by_split = {frame["split"].iloc[0]: frame for frame in frames} | split_up(rows)
    results = evaluate_predictions(by_split, settings, model.estimator.label, ems_horizon(model))
    results.predictions = rows
    results.predictor = predictor
    results.training_patients = fingerprints(model, prepared.cohort[prepared.roles != ROLES.index("test")])
    results.tables |= model.tables | check_assumption(model, partition.train, remarks)
    add_importance(results, tested, settings)
    results.remarks.notes[:0], results.remarks.left_out = remarks.notes, remarks.left_out
    results.methods = [_preprocessing(prepared.cohort, model), model.description]
    return results


def evaluate_predictions(
    by_split: dict[str, pd.DataFrame], settings: Evaluation, subject: str, ems_horizon: float | None = None
) -> Results:
    """Score each split. Risk groups and calibration are those of the last split, normally `test`."""
    results = Results()
    results.metrics = {
        role: score(by_split[role], settings, ems_horizon) if role in by_split else None for role in ROLES
    }
    results.tables["performance"] = performance_table(results.metrics, list(by_split))
    role, predictions = list(by_split.items())[-1]
    metrics, times = results.metrics[role], followed_times(predictions)
    if late := [f"{time:g}" for time in np.setdiff1d(times_of(predictions), times)]:
        results.remarks.note(f"No {PATIENTS[role]} patient is followed beyond {listing(late)}, so it is not scored.")
    results.tables["risk_groups"], results.figures["risk_groups"], metrics["log_rank"] = risk_groups(predictions)
    if len(times):
        results.figures["calibration"] = calibration(predictions, times)
    results.finding = _conclusion(subject, role, metrics, predictions)
    results.scoring_methods.append(_scoring_methods(predictions, times, settings))
    if "recommended" in predictions:
        add_policy(results, predictions, role, times[-1] if len(times) else predictions["time"].max(), settings)
    return results


def split_up(predictions: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return {role: rows for role in ROLES if len(rows := predictions[predictions["split"] == role])}


def predict_cohort(predictor: Predictor, cohort: Cohort, role: str, remarks: Remarks) -> pd.DataFrame:
    """Rows of predictions.csv."""
    model, outcome = predictor.model, cohort.outcome
    prediction = model.predict(cohort.covariates, remarks)
    if role == "val" and model.out_of_fold is not None:
        prediction = replace(prediction, outputs=model.out_of_fold)
    rows = pd.DataFrame(
        {
            "id": cohort.ids,
            "split": role,
            "time": cohort.time,
            "event": cohort.event.astype(int),
            "risk": prediction.risk,
            **dict(zip(survival_columns(predictor.times), prediction.survival(predictor.times).T, strict=True)),
            "risk_group": risk_group(prediction.risk, predictor.risk_cuts),
            "cost": prediction.costs(outcome),
            "squared_error": prediction.squared_errors(outcome),
            **({} if outcome.strata is None else {"stratum": outcome.strata}),
        }
    )
    if model.inputs.treatment:
        return rows.join([as_treated(model, cohort), under_every_arm(model, cohort.covariates, predictor.times)])
    return rows


def add_importance(results: Results, tested: list[tuple[Model, Cohort]], settings: Evaluation) -> None:
    if not settings.importance:
        return
    if len(tested[0][0].inputs.encoder.variables) > importance.MAX_COLUMNS:
        results.remarks.note(f"Permutation importance is not computed above {importance.MAX_COLUMNS} covariates.")
        return
    drops = [importance.shuffled_drops(model, cohort, settings.seed) for model, cohort in tested]
    results.tables["importance"] = results.figures["importance"] = importance.importance_table(drops)


def ems_horizon(model: Model) -> float | None:
    return model.loss.horizon if np.isfinite(model.loss.horizon) else None


def _predictor(model: Model, train: Cohort, times: Floats, settings: Evaluation) -> Predictor:
    return Predictor(model, times, settings.risk_cuts(model.predict(train.covariates).risk), float(train.time.max()))


def _conclusion(subject: str, role: str, metrics: dict, predictions: pd.DataFrame) -> str:
    kind = "cross-validated" if "fold" in predictions else PATIENTS[role]
    patients = counted(predictions["id"].nunique(), f"{kind} patient")
    text = f"On {patients} with {counted(metrics['events'], 'event')}, {subject} has "
    if np.isnan(metrics["c_index"]):
        return text + "no pair of patients to rank."
    text += f"a concordance of {interval(metrics['c_index'], *metrics['c_index_ci'])}"
    if not np.isnan(metrics["ibs"]):
        text += (
            f" and an integrated Brier score of {metrics['ibs']:.3f}, against {metrics['ibs_km']:.3f} for "
            "Kaplan-Meier's curve without covariates"
        )
    if role != "test":
        return text + "; no patients were kept for testing, so this is optimistic."
    if metrics["c_index_ci"][1] < 0.5:
        return text + "; that is worse than chance, so check that a higher risk means an earlier event."
    return text + ("; that is no better than chance." if metrics["c_index_ci"][0] <= 0.5 else ".")


def _preprocessing(cohort: Cohort, model: Model) -> str:
    steps = ["covariates were standardised"]
    if any(isinstance(dtype, pd.CategoricalDtype) for dtype in cohort.covariates.dtypes):
        steps.insert(0, "categories were coded as indicators")
    if cohort.covariates.isna().any(axis=None):
        steps.insert(0, "missing values were filled with the median or the commonest level")
    role = "had its own baseline hazard" if model.inputs.strata else "entered as a covariate"
    strata = f' Each stratum of "{cohort.strata}" {role}.' if cohort.strata else ""
    return f"Using the training rows only, {listing(steps)}.{strata}"


def _scoring_methods(predictions: pd.DataFrame, times: Floats, settings: Evaluation) -> str:
    resamples = settings.resamples or default_resamples(len(predictions))
    kind = "percentile" if resamples >= ENOUGH_FOR_PERCENTILES else "standard-error"
    text = "Discrimination was measured by Harrell's and Uno's concordance"
    if "stratum" in predictions:
        text += " within strata"
    if len(times):
        text += (
            f" and by the cumulative/dynamic AUC at {listing((f'{time:g}' for time in times), 100)}, accuracy by "
            "the Brier score at those times and its trapezoidal mean, and calibration against Kaplan-Meier "
            "estimates, with inverse-probability-of-censoring weights"
        )
    return f"{text}. The 95% intervals are {kind} intervals from {resamples:,} bootstrap resamples of patients."
