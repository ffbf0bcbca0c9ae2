"""What can be done again from a table of predictions alone, and what may be carried over beside new scores."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from survcli.analyses import analyse
from survcli.analyses.base import Scored
from survcli.analyses.sample_size import enough_patients
from survcli.cohort import Cohort
from survcli.data.table.predictions import tested_once
from survcli.errors import InputError
from survcli.evaluation.predictions.base import Predictions
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.evaluation.predictors.base import Predictor
from survcli.evaluation.predictors.risk_cuts import RiskCuts, score_misleads
from survcli.evaluation.predictors.survival import SurvivalPredictor
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation

NO_TRAINING_ROWS = "The file has no training rows, so the risk groups are cut on the scored patients' risks."
# These analyses show the model's own scores beside others, and the scores that they show.
REPEATING = ("spline_cox", "refits")
REPEATED = ("c_index", "uno_c", "auc", "brier", "ibs")
NOT_CARRIED_OVER = (
    "The scores differ from those that the run stored, so its comparison with a spline Cox model or its correction "
    "for optimism is left out. Train again for those."
)


def evaluate_predictions(
    predictions: Predictions, settings: Evaluation, label: str, predictor: Predictor | None = None
) -> Section:
    """Run the analyses that need no covariates. Without their `predictor`, these are predictions of survival."""
    kind = "survival" if predictor is None else predictor.model.estimator.analysis
    splits = {role: own.with_weights() for role, own in predictions.by_split().items()}
    return analyse(
        Scored(kind=kind, label=label, predictions=predictions, splits=splits, settings=settings, predictor=predictor)
    )


def risk_cuts_of(training: SurvivalPredictions, settings: Evaluation) -> RiskCuts:
    """Cut these rows of predictions as `RiskCuts.of_cohort` cuts a cohort."""
    outcome, risk = replace(training.outcome, strata=None), training.risk
    for time in training.scored_times[-1:].tolist():
        probability = training.probabilities(np.array([time]))[:, 0]
        if score_misleads(risk, probability, settings.risk_groups, training.strata is not None):
            return RiskCuts.fit(probability, outcome, training.patients, settings.risk_groups).replace(time=time)
    return RiskCuts.fit(risk, outcome, training.patients, settings.risk_groups)


def groups_in(rows: SurvivalPredictions, cuts: RiskCuts) -> np.ndarray:
    ranked_by = rows.risk if cuts.time is None else rows.probabilities(np.array([cuts.time]))[:, 0]
    return cuts.groups(ranked_by, _strata(rows))


def regrouped(predictor: Predictor, rows: pd.DataFrame, settings: Evaluation) -> tuple[Predictor, pd.DataFrame]:
    """Return the predictor and its own run's predictions, with the settings' number of risk groups."""
    assert isinstance(predictor, SurvivalPredictor)
    predictions, groups = predictor.typed(rows), settings.risk_groups
    training = predictions.of_split("train")
    if not len(training) or (predictor.risk_cuts.time is not None and predictions.outcome.entry is not None):
        raise InputError(
            "risk groups are cut on the training patients' risks, which this run did not keep.\n"
            f"Train with evaluation.risk_groups={groups}."
        )
    if predictor.model.estimator.analysis == "survival":
        cuts = risk_cuts_of(training, settings)
    else:  # slides are cut within their strata
        outcome = replace(training.outcome, strata=_strata(training))
        cuts = RiskCuts.fit(training.risk, outcome, training.patients, groups)
    return replace(predictor, risk_cuts=cuts), rows.assign(risk_group=groups_in(predictions, cuts))


def sample_size_again(predictor: Predictor, rows: pd.DataFrame, stored: Section, settings: Evaluation) -> Section:
    """Return Riley's criteria for the patients that the saved model learned from. Under folds, that is everyone."""
    if "sample_size" not in stored.tables:
        raise InputError("this run has no table of sample sizes.\nLeave out evaluation.anticipated_r2.")
    assert isinstance(predictor, SurvivalPredictor)
    is_test = (rows["split"] == "test").to_numpy()
    own = predictor.typed(rows[tested_once(rows) if is_test.all() else ~is_test].reset_index(drop=True))
    if own.patient_count != stored.tables["sample_size"]["patients"].iloc[0]:
        raise InputError("this run did not keep all its training patients.\nTrain with evaluation.anticipated_r2.")
    learning = Cohort(pd.Index(own.ids), own.rows[[]], replace(own.outcome, strata=None), clustered=own.is_clustered)
    return enough_patients(predictor, learning, bool(is_test.any()), settings).made_by("anticipated_r2")


def repeats_other_scores(carried: Section, before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """Return the carried analyses that show scores which have since changed, as they may with survcli's version."""
    role = "test" if after.get("test") else "train"
    old, new = (
        pd.json_normalize({name: (each.get(role) or {}).get(name) for name in REPEATED}).iloc[0].astype(float)
        for each in (before, after)
    )
    if not ((old - new).abs() > 1e-6).any():
        return []
    shown = {f"tables/{name}" for name in carried.tables}
    return [name for name in REPEATING if shown & set(carried.origins.get(name, ()))]


def _strata(rows: SurvivalPredictions) -> pd.Categorical | None:
    return None if rows.strata is None else pd.Categorical(rows.strata)
