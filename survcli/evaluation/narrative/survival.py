"""The sentences about survival predictions, a loss's assumptions, and treatment recommendations."""

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.errors import counted, listing
from survcli.evaluation.narrative.common import OPTIMISTIC, PATIENTS, about_intervals, interval, scored_patients
from survcli.evaluation.settings import Evaluation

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


def performance(subject: str, role: str, metrics: dict, predictions: pd.DataFrame) -> str:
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


def scoring_methods(predictions: pd.DataFrame, times: Floats, settings: Evaluation) -> str:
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


def unscored_times(role: str, times: Floats) -> str:
    late = listing(f"{time:g}" for time in times)
    return f"No {PATIENTS[role]} patient is followed beyond {late}, so it is not scored." if len(times) else ""


def too_wide_for_importance(limit: int) -> str:
    return f"Permutation importance is not computed above {limit} covariates."


def hazard_not_constant(shape: float, lower: float, upper: float) -> str:
    return (
        f"The hazard is not constant: it {'falls' if shape < 1 else 'rises'} with time, with a Weibull shape "
        f"of {interval(shape, lower, upper, 2)}. The exponential survival curves are therefore "
        "miscalibrated; loss=weibull and loss=cox do not assume a constant hazard."
    )


def hazards_not_proportional(term: str) -> str:
    return (
        f"The hazards are not proportional, most clearly for {term}, so hazard ratios "
        "are averages over the follow-up. With loss=cox, data.strata frees one covariate of the assumption."
    )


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
