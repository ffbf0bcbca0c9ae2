"""The evaluation of survival predictions alone, whether a run's or another tool's."""

import numpy as np
import pandas as pd

from survcli.cohort import Floats
from survcli.data.splits import ROLES
from survcli.data.table.predictions import times_of
from survcli.errors import counted, listing
from survcli.evaluation.results import Results, interval
from survcli.evaluation.scoring import followed_times, performance_table, score
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.survival.policy import add_policy
from survcli.evaluation.survival.risk_groups import calibration, risk_groups
from survcli.evaluation.wording import OPTIMISTIC, PATIENTS, about_intervals, scored_patients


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


def _conclusion(subject: str, role: str, metrics: dict, predictions: pd.DataFrame) -> str:
    text = f"On {scored_patients(role, predictions)} with {counted(metrics['events'], 'event')}, {subject} has "
    if np.isnan(metrics["c_index"]):
        return text + "no pair of patients to rank."
    text += f"a concordance of {interval(metrics['c_index'], *metrics['c_index_ci'])}"
    if not np.isnan(metrics["ibs"]):
        text += (
            f" and an integrated Brier score of {metrics['ibs']:.3f}, against {metrics['ibs_km']:.3f} for "
            "Kaplan-Meier's curve without covariates"
        )
    if role != "test":
        return text + OPTIMISTIC
    if metrics["c_index_ci"][1] < 0.5:
        return text + "; that is worse than chance, so check that a higher risk means an earlier event."
    return text + ("; that is no better than chance." if metrics["c_index_ci"][0] <= 0.5 else ".")


def _scoring_methods(predictions: pd.DataFrame, times: Floats, settings: Evaluation) -> str:
    text = "Discrimination was measured by Harrell's and Uno's concordance"
    if "stratum" in predictions:
        text += " within strata"
    if len(times):
        text += (
            f" and by the cumulative/dynamic AUC at {listing((f'{time:g}' for time in times), 100)}, accuracy by "
            "the Brier score at those times and its trapezoidal mean, and calibration against Kaplan-Meier "
            "estimates, with inverse-probability-of-censoring weights"
        )
    return f"{text}. {about_intervals(len(predictions), settings)}"
