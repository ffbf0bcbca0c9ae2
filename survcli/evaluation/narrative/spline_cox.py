"""These are the sentences that compare a network with a spline Cox model."""

import math
from collections.abc import Mapping

from survcli.findings import Finding, caveat, headline
from survcli.models.linear import Linear

TOO_LARGE = (
    "The table is too large for the usual comparison with a spline Cox model. Train one with model=linear loss=cox, "
    "and give both runs to survcli evaluate."
)
NO_COVARIATE = "There is no comparison with a spline Cox model, which would have no covariate besides the strata."
NO_CLINICAL_COVARIATE = "There is no comparison with a spline Cox model, since the table has no clinical covariate."
METRICS = {"c_index": "concordance", "ibs": "integrated Brier score"}
LONGEST_FORMULA = 300


def verdict(label: str, scores: Mapping[str, Mapping[str, float]], is_clinical: bool = False) -> Finding:
    """Say whether the model beats the spline Cox model. A difference is clear if its interval excludes zero."""
    clauses, signs = [], set()
    for name, score in scores.items():
        lower, upper = score["difference_lower"], score["difference_upper"]
        interval = "" if math.isnan(lower) else f" (95% CI {lower:+.3f} to {upper:+.3f})"
        clauses.append(f"{score['difference']:+.3f}{interval} in {METRICS[name]}")
        if lower > 0 or upper < 0:
            signs.add((lower > 0) == (name == "c_index"))
    if len(signs) == 1:
        standing = "better" if True in signs else "worse"
    else:
        standing = "better in one score, but worse in the other," if signs else "not clearly better or worse"
    severity = caveat if False in signs else headline
    patients = "the same patients' clinical covariates alone" if is_clinical else "the same patients"
    return severity(
        f"{label[0].upper()}{label[1:]} is {standing} than a spline Cox model fitted to {patients}: "
        f"it differs by {' and by '.join(clauses)}."
    )


def methods(rival: Linear, has_folds: bool) -> str:
    formula = str(rival.formula)
    details = f"formula {formula}; " if len(formula) <= LONGEST_FORMULA else ""
    return (
        "For comparison, a Cox model with a restricted cubic spline for each continuous covariate was fitted to the "
        f"same patients ({'in the first fold: ' * has_folds}{details}ridge penalty {rival.penalty:g}), and the "
        "differences on the test patients were bootstrapped in pairs."
    )
