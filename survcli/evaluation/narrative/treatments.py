"""These are the sentences about treatment recommendations."""

import numpy as np
import pandas as pd

from survcli.evaluation.narrative.common import interval

NOT_CAUSAL = (
    "Unless the treatment was randomised, this cannot show what a treatment causes: weighting adjusts only for "
    "the covariates in the table."
)
NO_INTERACTIONS = (
    "A regression has no interactions, so it always recommends one arm; nor can data.strata change a "
    "recommendation. Only a network, such as model=ensemble, can find patients who differ."
)
TOO_FEW_TO_PERSONALISE = "There are too few test patients to show a gain from personalising."
WITHOUT_TREATMENT = "For a patient without a treatment, risk and survival are those of the recommended arm."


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
