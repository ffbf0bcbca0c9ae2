"""What can be done again from a table of predictions alone, and what may be carried over beside new scores."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from survcli.cohort import Cohort, patient_count
from survcli.data.table.predictions import event_probabilities, outcome_of, patients_of, tested_once
from survcli.errors import InputError
from survcli.evaluation.predictor import Predictor
from survcli.evaluation.scoring import followed_times
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.survival.predictor import SurvivalPredictor
from survcli.evaluation.survival.risk_groups import RiskCuts, score_misleads

# These analyses show the model's own scores beside others, and the scores that they show.
REPEATING = ("spline_cox", "refits")
REPEATED = ("c_index", "uno_c", "auc", "brier", "ibs")
NOT_CARRIED_OVER = (
    "The scores differ from those that the run stored, so its comparison with a spline Cox model or its correction "
    "for optimism is left out. Train again for those."
)


def risk_cuts_of(training: pd.DataFrame, settings: Evaluation) -> RiskCuts:
    """Cut these rows of predictions as `RiskCuts.of_cohort` cuts a cohort."""
    outcome, risk = replace(outcome_of(training), strata=None), training["risk"].to_numpy(float)
    for time in followed_times(training)[-1:].tolist():
        probability = event_probabilities(training, np.array([time]))[:, 0]
        if score_misleads(risk, probability, settings.risk_groups, "stratum" in training):
            return RiskCuts.fit(probability, outcome, patients_of(training), settings.risk_groups).replace(time=time)
    return RiskCuts.fit(risk, outcome, patients_of(training), settings.risk_groups)


def groups_in(rows: pd.DataFrame, cuts: RiskCuts) -> np.ndarray:
    ranked_by = rows["risk"] if cuts.time is None else event_probabilities(rows, np.array([cuts.time]))[:, 0]
    return cuts.groups(np.asarray(ranked_by, float), _strata(rows))


def regrouped(predictor: Predictor, predictions: pd.DataFrame, settings: Evaluation) -> tuple[Predictor, pd.DataFrame]:
    """Return the predictor and its own run's predictions, with the settings' number of risk groups."""
    assert isinstance(predictor, SurvivalPredictor)
    training, groups = predictions[predictions["split"] == "train"], settings.risk_groups
    if training.empty or (predictor.risk_cuts.time is not None and "entry" in predictions):
        raise InputError(
            "risk groups are cut on the training patients' risks, which this run did not keep.\n"
            f"Train with evaluation.risk_groups={groups}."
        )
    if predictor.model.estimator.analysis == "survival":
        cuts = risk_cuts_of(training, settings)
    else:  # slides are cut within their strata
        outcome = replace(outcome_of(training), strata=_strata(training))
        cuts = RiskCuts.fit(training["risk"].to_numpy(float), outcome, patients_of(training), groups)
    return replace(predictor, risk_cuts=cuts), predictions.assign(risk_group=groups_in(predictions, cuts))


def sample_size_again(
    predictor: Predictor, predictions: pd.DataFrame, stored: Section, settings: Evaluation
) -> Section:
    """Return Riley's criteria for the patients that the saved model learned from. Under folds, that is everyone."""
    if "sample_size" not in stored.tables:
        raise InputError("this run has no table of sample sizes.\nLeave out evaluation.anticipated_r2.")
    is_test = (predictions["split"] == "test").to_numpy()
    rows = predictions[tested_once(predictions) if is_test.all() else ~is_test]
    rows = rows.drop(columns="fold", errors="ignore").reset_index(drop=True)
    if patient_count(rows) != stored.tables["sample_size"]["patients"].iloc[0]:
        raise InputError("this run did not keep all its training patients.\nTrain with evaluation.anticipated_r2.")
    outcome = replace(outcome_of(rows), strata=None)
    learning = Cohort(pd.Index(rows["id"]), rows[[]], outcome, clustered="clustered" in rows)
    return predictor.check_development(learning, bool(is_test.any()), settings.replace(refits=0))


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


def _strata(rows: pd.DataFrame) -> pd.Categorical | None:
    return pd.Categorical(rows["stratum"]) if "stratum" in rows else None
