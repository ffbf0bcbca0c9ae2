"""These are the sentences about survival predictions."""

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.errors import counted
from survcli.evaluation.estimand import Estimand
from survcli.evaluation.narrative.common import OPTIMISTIC, about_intervals, durations, interval, scored_patients
from survcli.evaluation.narrative.estimand import concordance, event_counts
from survcli.evaluation.scoring import part_count
from survcli.evaluation.settings import Evaluation
from survcli.stats.bootstrap import Estimate

NO_TRAINING_ROWS = "The file has no training rows, so the risk groups are cut on the scored patients' risks."


def performance(
    subject: str, role: str, metrics: dict, predictions: pd.DataFrame, estimand: Estimand, widened: Estimate
) -> str:
    """State the main scores. The concordance is compared with chance by its `widened` interval."""
    events = counted(metrics["events"], "event")
    if "competing_events" in metrics:
        events += f" and {counted(metrics['competing_events'], 'competing event')}"
    text = f"On {scored_patients(role, predictions)} with {events}, {subject} has "
    if np.isnan(metrics["c_index"]):
        return text + "no pair of patients to rank."
    text += f"a {concordance(estimand)} of {interval(metrics['c_index'], *metrics['c_index_ci'])}"
    text += event_counts(metrics)
    if not np.isnan(metrics["ibs"]):
        curve = "Kaplan-Meier's" if estimand.causes is None else "the Aalen-Johansen"
        text += (
            f" and an integrated Brier score of {metrics['ibs']:.3f}, against {metrics['ibs_km']:.3f} for "
            f"{curve} curve without covariates"
        )
    if role != "test":
        return text + OPTIMISTIC
    if widened.upper < 0.5:
        return text + "; the concordance is worse than chance, so check that a higher risk means an earlier event."
    if widened.lower <= 0.5:
        why = ", given that the folds share their training patients" if metrics["c_index_ci"][0] > 0.5 else ""
        return f"{text}; the concordance is not clearly better than chance{why}."
    return text + "."


def scoring_methods(predictions: pd.DataFrame, times: Floats, settings: Evaluation, estimand: Estimand) -> str:
    if estimand.first_entry is not None:
        index = f"Harrell's {concordance(estimand)} among the rows at risk at each event"
    elif estimand.causes is not None:
        index = "Wolbers's concordance for competing risks, with and without censoring weights,"
    else:
        index = "Harrell's and Uno's concordance"
    text = f"Discrimination was measured by {index}"
    if "stratum" in predictions:
        text += " within strata"
    if len(times):
        curve = "Kaplan-Meier" if estimand.causes is None else "Aalen-Johansen"
        controls = "" if estimand.causes is None else " (competing events being controls)"
        text += (
            f" and by the cumulative/dynamic AUC{controls} at {durations(times, settings.time_unit_)}, "
            f"accuracy by the Brier score at those times and its trapezoidal mean, and calibration against {curve} "
            "estimates, with inverse-probability-of-censoring weights"
        )
    if estimand.first_entry is not None and "expected_events" in predictions:
        text += ", and calibration by observed over expected events"
    text = f"{text.removesuffix(',')}. {about_intervals(len(predictions), settings)}"
    if (parts := part_count(predictions, times, settings)) > 1:
        text += f" Each resample was of one of {parts} random parts of the patients, and was rescaled to the whole."
    return text


def too_wide_for_importance(limit: int) -> str:
    return f"Permutation importance is not computed above {limit} covariates."
