"""These are the sentences about a model that is recalibrated on another cohort."""

from survcli.arrays import Floats
from survcli.evaluation.narrative.common import interval
from survcli.stats.bootstrap import Z_95

APPARENT = (
    "The model was recalibrated on the patients whom its report scores, so those scores are apparent: its calibration "
    "there is good by construction. Only new patients can validate it."
)
NO_INTERVALS = "the model has been recalibrated"


def result(subject: str, cohort: str, slope: Floats | None) -> str:
    """Say what was changed. `slope` is the estimate and its standard error, if there is one."""
    text = f"This is {subject} with its baseline hazard estimated again, on {cohort}"
    if slope is None:
        return text + "."
    value, error = slope
    factor = interval(value, value - Z_95 * error, value + Z_95 * error, digits=2, against=1)
    return f"{text}, and its log hazard ratios multiplied by {factor}."


def methods(has_slope: bool, has_competing: bool) -> str:
    return (
        f"The saved model was recalibrated{', one cause at a time' if has_competing else ''}: its predicted log hazard "
        f"was the only {'covariate' if has_slope else 'term, with a coefficient of 1,'} in a proportional hazards "
        "model of the new cohort, which gave a new baseline hazard. The risk groups were cut again on that cohort."
    )


def same_patients(repeated: int, events: int) -> str:
    return (
        f"Of these {events:,} events, {repeated:,} have the time and the risk of one that the model was recalibrated "
        "on. If these are the same patients, its scores are apparent, and this is no validation."
    )


def shorter_follow_up(end: float) -> str:
    return f"This cohort's follow-up ends at {end:g}, so the recalibrated model predicts no further."
