"""These are the sentences that compare a network with a spline Cox model."""

import math
from collections.abc import Mapping

from survcli.errors import listing
from survcli.evaluation.narrative.common import interval
from survcli.evaluation.standing import SMALLEST_IN_RANKING, SMALLEST_SHARE, Standing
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
TWO_SCORES = 2.241403 / 1.959964  # turns a 95% interval into one of 97.5%

Scores = Mapping[str, Mapping[str, float]]


def verdict(label: str, scores: Scores, predicts: bool, is_clinical: bool = False) -> Finding:
    """Say whether the model beats the spline Cox model. One that does not clearly predict cannot."""
    standings, claim, why = _standings(scores), None, ""
    if {Standing.BETTER, Standing.WORSE} <= standings:
        words = "better in one score, but worse in the other,"
    elif Standing.WORSE in standings:
        words, claim = "worse", Standing.WORSE.claim
    elif Standing.BETTER in standings and predicts:
        words, claim = "better", Standing.BETTER.claim
    elif Standing.BETTER in standings:
        words, why = "not shown to be better", ", since it does not clearly predict"
    elif Standing.ALIKE in standings:
        words, why = "not clearly better or worse", ", by an amount that matters"
    else:
        words = "not clearly better or worse"
        why = ", given that two scores are compared" if any(map(_excludes_zero, scores.values())) else ""
    patients = "the same patients' clinical covariates alone" if is_clinical else "the same patients"
    differences = " and by ".join(f"{_difference(score)} in {METRICS[name]}" for name, score in scores.items())
    return (caveat if Standing.WORSE in standings else headline)(
        f"{label[0].upper()}{label[1:]} is {words} than a spline Cox model fitted to {patients}{why}: "
        f"it differs by {differences}.",
        claim,
    )


def _standings(scores: Scores) -> set[Standing]:
    """Judge each score by Hochberg's rule: unless both are clear at 95%, one must be clear at 97.5%."""
    stretch, standings = 1 if all(map(_excludes_zero, scores.values())) else TWO_SCORES, set()
    for name, score in scores.items():
        value = score["difference"]
        lower, upper = (value + stretch * (score[f"difference_{side}"] - value) for side in ("lower", "upper"))
        if name == "c_index":
            standings.add(Standing.of(value, lower, upper, SMALLEST_IN_RANKING))
        else:
            standings.add(Standing.of(-value, -upper, -lower, SMALLEST_SHARE * score["spline_cox"]))
    return standings


def _excludes_zero(score: Mapping[str, float]) -> bool:
    return score["difference_lower"] > 0 or score["difference_upper"] < 0


def _difference(score: Mapping[str, float]) -> str:
    if math.isnan(score["difference_lower"]):
        return f"{score['difference']:+.3f}"
    return interval(score["difference"], score["difference_lower"], score["difference_upper"], against=0, signed=True)


def methods(rival: Linear, shrunk: list[str], has_folds: bool) -> str:
    """Describe the rival. The `shrunk` covariates have a level with hardly any events."""
    formula = str(rival.formula)
    details = f"formula {formula}; " if len(formula) <= LONGEST_FORMULA else ""
    rare = f" The terms of {listing(shrunk)} had a further penalty for levels with hardly any events." if shrunk else ""
    return (
        "For comparison, a Cox model with a restricted cubic spline for each continuous covariate was fitted to the "
        f"same patients ({'in the first fold: ' * has_folds}{details}ridge penalty {rival.penalty:g}), and the "
        "differences on the test patients were bootstrapped in pairs. Hochberg's rule allowed for comparing two "
        f"scores.{rare}"
    )
