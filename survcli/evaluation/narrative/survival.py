"""These are the sentences about survival predictions and treatment recommendations."""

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

NOT_CAUSAL = (
    "Unless the treatment was randomised, this cannot show what a treatment causes: weighting adjusts only for "
    "the covariates in the table."
)
NO_INTERACTIONS = (
    "A regression has no interactions, so it always recommends one arm; nor can data.strata change a "
    "recommendation. Only a network, such as model=ensemble, can find patients who differ."
)
TOO_FEW_TO_PERSONALISE = "There are too few test patients to show a gain from personalising."
NO_TRAINING_ROWS = "The file has no training rows, so the risk groups are cut on the scored patients' risks."
WITHOUT_TREATMENT = "For a patient without a treatment, risk and survival are those of the recommended arm."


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


def raised_propensities(count: int, floor: float) -> str:
    return f"The arms barely overlap: {count:,} propensities were raised to {floor}." if count else ""


def one_arm_for_all(arm: str) -> str:
    return f"Personalising gains nothing with this model: every patient is recommended {arm}."


def policy_gain(best: pd.Series, gains: bool, tau: float) -> str:
    """State what the recommendations gain over the best single arm, given that arm's row of the policy table."""
    digits = max(0, 3 - int(np.floor(np.log10(tau))))
    return (
        f"Personalising {'beats every single arm' if gains else 'shows no gain'}: against {best['policy']}, the "
        f"recommendations change mean survival up to {tau:g} by "
        f"{interval(best['gain'], best['gain_lower'], best['gain_upper'], digits)}."
    )


def policy_methods(tau: float) -> str:
    return (
        f"Each patient was recommended the arm of lowest predicted risk. A policy's mean survival up to {tau:g} is "
        "the area under the Kaplan-Meier curve of the patients whose treatment agreed with it, weighted by the "
        "inverse of their propensity from a penalised logistic regression."
    )
