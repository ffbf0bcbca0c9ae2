"""Phrases that the reports of every kind of outcome share."""

from collections.abc import Collection, Mapping
from typing import Any

from survcli.outcomes import Feature

MOST_DIGITS = 6
CURVES = {Feature.COMPETING: "the Aalen-Johansen", Feature.INTERVAL: "a"}
DISCRIMINATION, ACCURACY, CALIBRATION = "Discrimination", "Overall error", "Calibration"  # topics of findings
OPTIMISTIC = "; no patients were kept for testing, so this is optimistic."


def interval(
    value: float, lower: float, upper: float, digits: int = 3, against: float | None = None, signed: bool = False
) -> str:
    """Return an estimate in the form '0.712 (95% CI 0.655 to 0.768)'.

    It gets more than `digits` decimals if its bounds would look equal. So it does if it is compared `against` a
    value, such as 0 for a difference, and a bound that excludes that value would look equal to it.
    """
    apart = [(lower, upper)] if lower < upper else []
    if against is not None and (lower > against or upper < against):
        apart += [(lower, against), (upper, against)]
    while digits < MOST_DIGITS and any(round(one, digits) == round(other, digits) for one, other in apart):
        digits += 1
    sign = "+" if signed else ""
    shown = (f"{each:{sign}z.{digits}f}" if abs(each) < 1e7 else f"{each:{sign}.2g}" for each in (value, lower, upper))
    return "{} (95% CI {} to {})".format(*shown)


def against_no_covariates(metrics: Mapping[str, Any], name: str, features: Collection[Feature]) -> str:
    """Return a Brier score with its interval, beside that of a curve that is the same for everyone."""
    plain, curve = metrics[f"{name}_km"], next((CURVES[each] for each in features if each in CURVES), "Kaplan-Meier's")
    digits, (lower, upper) = 3 if plain >= 0.02 else 5, metrics[f"{name}_ci"]  # a rare event has small scores
    score = interval(metrics[name], lower, upper, digits)
    return f"{score}, against {plain:.{digits}f} for {curve} curve without covariates; lower is better"


def no_such_column(name: str) -> str:
    return f'These patients have no column "{name}", so the report leaves out what the run showed by it.'
