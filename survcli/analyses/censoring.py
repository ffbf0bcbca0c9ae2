"""What the censoring weights follow, and whom a horizon leaves out."""

from typing import Any

import numpy as np

from survcli.analyses.base import Analysis, Scored
from survcli.arrays import Floats, Indices
from survcli.data.table.predictions import time_key
from survcli.errors import listing
from survcli.evaluation.censoring import some_rows
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.evaluation.section import Section
from survcli.evaluation.wording import interval
from survcli.findings import Claim, caveat
from survcli.outcomes import FROM_TIME_ZERO, OF_A_COHORT
from survcli.stats.censoring import censoring_until
from survcli.stats.concordance import harrell_c
from survcli.time_units import duration

SMALLEST_DEPARTURE = 0.05  # of the concordance for censoring from a half, for the conclusion to mention it
INDEPENDENT_CENSORING = (
    "The censoring weights came from one Kaplan-Meier curve, as no dependence of censoring that mattered was found."
)


def describe_censoring(predictions: SurvivalPredictions, metrics: dict[str, Any], unit: str | None) -> Section:
    """Say what the weights follow, and whom a horizon leaves out. `metrics` are those of these predictions."""
    outcome, times = predictions.outcome, predictions.scored_times
    if not len(times):
        return Section()
    if outcome.censoring_risk is None:
        return Section(scoring_methods=[INDEPENDENT_CENSORING])
    horizons, rows = predictions.horizons, some_rows(len(outcome), 1)
    concordance = harrell_c(censoring_until(outcome[rows], times[-1]), outcome.censoring_risk[rows])
    left_out = (~horizons.counts).sum(0)
    findings = [caveat(_unfollowed(times, left_out, len(outcome), unit))]
    if concordance > 0.5 + SMALLEST_DEPARTURE:
        text = _dependent_censoring(metrics, outcome.competing is not None)
        findings.insert(0, caveat(text, Claim.DEPENDENT_CENSORING))
    summary = {"c_index": concordance, "left_out": dict(zip(map(time_key, times), left_out.tolist(), strict=True))}
    methods = _censoring_methods(horizons.censoring.count)
    return Section(findings, scoring_methods=[methods], metrics={"censoring": summary})


def _dependent_censoring(metrics: dict[str, Any], has_competing: bool) -> str:
    text = (
        "Some kinds of patient were censored sooner than others. The scores at each horizon allow for that, but the "
        "plain concordance cannot"
    )
    if np.isnan(metrics["uno_c"]):
        return text + "."
    name = "its censoring-weighted form" if has_competing else "Uno's C, which does,"
    return f"{text}; {name} is {interval(metrics['uno_c'], *metrics['uno_c_ci'])}."


def _unfollowed(times: Floats, left_out: Indices, patients: int, unit: str | None) -> str:
    """Say how many of the patients each horizon leaves out, because no one like them was followed so long."""
    counts = [f"{count:,} at {duration(time, unit)}" for time, count in zip(times, left_out, strict=True) if count]
    if not counts:
        return ""
    return (
        f"Of the {patients:,} patients, the scores at a horizon leave out {listing(counts, 100)}, because hardly "
        "anyone like them was followed that long, as with late recruits or a site that closed early."
    )


def _censoring_methods(groups: int) -> str:
    return (
        "Score tests showed that censoring depended on the patients' covariates or predicted risks. A Cox "
        f"regression of censoring divided the patients into {groups} groups, and the censoring weights came from each "
        "group's Kaplan-Meier curve. A group with few patients left was pooled with its neighbour. The plain "
        "concordance has no such weights, and so depends on who was followed."
    )


ANALYSIS = Analysis(
    label="the check of censoring",
    run=lambda given: describe_censoring(given.scored, given.earlier.metrics[given.role], given.settings.time_unit_),
    needs=Scored,
    supports=OF_A_COHORT & FROM_TIME_ZERO,
)
