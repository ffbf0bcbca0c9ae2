"""The first sentence of a conclusion says whether the model predicts at all, and gives its main scores."""

from typing import Any

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.data.table.predictions import outcome_of
from survcli.errors import counted
from survcli.evaluation.estimand import Estimand
from survcli.evaluation.folds import cross_validated
from survcli.evaluation.narrative.common import OPTIMISTIC, duration, interval, scored_patients
from survcli.evaluation.narrative.estimand import concordance, event_counts
from survcli.evaluation.standing import SMALLEST_SHARE, Standing, against_a_half
from survcli.findings import Claim, Finding, headline
from survcli.stats.bootstrap import Estimate, Statistics
from survcli.stats.concordance import Concordance
from survcli.stats.cross_validation import INFLATION


def against_chance(
    subject: str, role: str, metrics: dict[str, Any], predictions: pd.DataFrame, estimand: Estimand, unit: str | None
) -> Finding:
    """Judge one split's predictions by their `metrics`. Only test patients can show that a model predicts."""
    events = counted(metrics["events"], "event")
    if "competing_events" in metrics:
        events += f" and {counted(metrics['competing_events'], 'competing event')}"
    start = f"On {scored_patients(role, predictions)} with {events}, {subject}"
    if np.isnan(metrics["c_index"]):
        return headline(f"{start} has no pair of patients to rank.")
    scores = _scores(metrics, estimand)
    if role != "test":
        return headline(f"{start} has {scores}{OPTIMISTIC}")

    def concordance_of(weights: Floats) -> dict[str, Floats]:
        return {"c_index": Concordance(outcome_of(predictions), predictions["risk"].to_numpy(float)).harrell(weights)}

    found = standing("c_index", metrics, concordance_of, predictions.get("fold"))
    if found is not Standing.BETTER and (time := _informed_horizon(metrics, predictions)):
        return headline(
            f"{start} is better than chance in its probabilities by {duration(float(time), unit)}, though not in its "
            f"one risk score, as when curves cross: it has {scores}.",
            Claim.PREDICTS,
        )
    words, claim = against_a_half(found, metrics["c_index_ci"][0])
    cure = " Check that a higher risk means an earlier event." if found is Standing.WORSE else ""
    return headline(f"{start} {words}: it has {scores}.{cure}", claim)


def standing(name: str, metrics: dict[str, Any], compute: Statistics, folds: pd.Series | None) -> Standing:
    """Compare a concordance or an AUC with a half, by an interval that cross-validation widens."""
    fixed = Estimate(*map(np.asarray, (metrics[name], *metrics[f"{name}_ci"])))
    widened = cross_validated({name: fixed}, compute, folds)[name]
    return Standing.of(*(float(each) - 0.5 for each in (widened.value, widened.lower, widened.upper)))


def _scores(metrics: dict[str, Any], estimand: Estimand) -> str:
    lower, upper = metrics["c_index_ci"]
    text = f"a {concordance(estimand)} of {interval(metrics['c_index'], lower, upper, against=0.5)}"
    text += event_counts(metrics)
    if np.isnan(metrics["ibs"]):
        return text
    curve = "Kaplan-Meier's" if estimand.causes is None else "the Aalen-Johansen"
    digits = 3 if metrics["ibs_km"] >= 0.02 else 5  # a rare event has small scores
    return (
        f"{text} and an integrated Brier score of {metrics['ibs']:.{digits}f}, against {metrics['ibs_km']:.{digits}f} "
        f"for {curve} curve without covariates"
    )


def _informed_horizon(metrics: dict[str, Any], predictions: pd.DataFrame) -> str | None:
    """Return a horizon at which the Brier score is clearly below that of a curve without covariates, if there is one.

    The interval is widened as for folds, which also allows for there being several horizons. Strata would lower the
    score by their baselines alone.
    """
    if "stratum" in predictions:
        return None
    for time, gain in metrics["scaled_brier"].items():
        margin = np.sqrt(INFLATION) * (gain - metrics["scaled_brier_ci"][time][0])
        if Standing.of(gain, gain - margin, np.inf, SMALLEST_SHARE) is Standing.BETTER:
            return time
    return None
