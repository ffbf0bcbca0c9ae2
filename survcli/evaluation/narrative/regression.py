"""These are the sentences about a regression's hazard ratios and its equation."""

import math
from collections.abc import Mapping

from survcli.data.table.labels import BLANK

REFERENCE = "reference"
NOT_ESTIMABLE = "not estimable"
NO_UNIVARIABLE = "The cohort is too large to fit each covariate alone, so the univariable hazard ratios are left out."
PENALISED = "The ridge penalty shrinks the adjusted hazard ratios, so they have no intervals and no joint tests."

FINE_GRAY_EQUATION = ("F(t)", "1 - S0(t)^exp(LP)")
CAUSE_SPECIFIC_EQUATION = (
    "F(t)",
    "the integral to t of S dH, where each cause has H = -log(S0) × exp(LP) and S = exp(-sum of all H). "
    "It needs S0 at every event time, which model/model.json holds.",
)
OTHER_STRATA = ("S0(t) of the other strata", "in model/model.json")


def too_wide(limit: int) -> str:
    return f"The regression has more than {limit} terms, so only its coefficients are tabulated."


def survival_equation(has_entry: bool) -> tuple[str, str]:
    return ("S(t), given entry at u", "(S0(t) / S0(u))^exp(LP)") if has_entry else ("S(t)", "S0(t)^exp(LP)")


def suffixes(causes: list[str]) -> list[str]:
    """Return what follows LP and S0 for the event of interest, and then for each competing cause."""
    return ["", *(f"_{cause}" for cause in causes)]


def between(high: float, low: float) -> str:
    """Return a phrase such as '65 vs 45', with enough digits to tell the two apart."""
    digits = next((digits for digits in range(4, 16) if f"{high:.{digits}g}" != f"{low:.{digits}g}"), 16)
    return " vs ".join(_short(value, digits) for value in (high, low))


def blank_against(fill: float) -> str:
    return f"{BLANK} vs {_short(fill)}"


def held_at(values: Mapping[str, float | str]) -> str:
    """Return the values of the covariates that modify a hazard ratio, as in 'at size = <=20, nodes = 1'."""
    pairs = (f"{name} = {value if isinstance(value, str) else _short(value)}" for name, value in values.items())
    return f"at {', '.join(pairs)}" if values else ""


def shape(p_nonlinear: float) -> str:
    """Say whether a curve departs from a line. Without a test, just warn that it may."""
    if math.isnan(p_nonlinear):
        return "a curve"
    return "not linear" if p_nonlinear < 0.05 else "may be linear"


def _short(value: float, digits: int = 4) -> str:
    return f"{float(f'{value:.{digits}g}'):.15g}"
