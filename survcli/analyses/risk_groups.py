"""What happened to the patients in each group of predicted risk, and the test between the groups."""

from typing import Any

import numpy as np

from survcli.analyses.base import FROM_ENTRY, SCORED, SMALL, Analysis, Exhibit, Heading, Scored
from survcli.analyses.drawing import WEIGHTED, curves_exhibit
from survcli.evaluation.compare import are_cross_validated
from survcli.evaluation.estimand import Estimand
from survcli.evaluation.groups import (
    GRAY,
    named_groups,
    survival_by_group,
    unstable_curves,
    unstable_groups,
    without_small_groups,
)
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.evaluation.predictors.survival import SurvivalPredictor
from survcli.evaluation.section import Section
from survcli.findings import note
from survcli.outcomes import OF_A_COHORT, WITH_INTERVALS
from survcli.stats.cross_validation import INFLATION
from survcli.stats.curves import FEW_AT_RISK
from survcli.stats.horizons import followed
from survcli.time_units import duration

OWN_PATIENTS = "The risk groups are not tested, because the model was fitted to these patients' outcomes."
WITHIN_STRATA = "The test between the risk groups compared patients of the same stratum."
CENSORING_WEIGHTED = "The curves of the risk groups have censoring weights, and their test has none."
DOUBLED = "Because the folds share their training patients, the variance of the test between risk groups was doubled."


def risk_groups(given: Scored[SurvivalPredictions]) -> Section:
    section, test = describe_risk_groups(given.scored, given.is_test, given.settings.time_unit_)
    section += Section(metrics={given.role: given.earlier.metrics[given.role] | test})
    if not isinstance(given.predictor, SurvivalPredictor):
        return section
    cuts = given.predictor.risk_cuts
    return section + Section(scoring_methods=[_cuts(cuts.time, given.settings.time_unit_, bool(cuts.strata))])


def describe_risk_groups(
    predictions: SurvivalPredictions, is_held_out: bool = True, unit: str | None = None
) -> tuple[Section, dict[str, Any]]:
    """Return what happened to each risk group, and the test between them under its name in metrics.json.

    Unless the patients are held out, the groups were fitted to their outcomes, and no test is valid.
    """
    outcome, patients = predictions.outcome, predictions.patient_codes
    scored_times = predictions.scored_times
    if outcome.entry is not None:  # no horizon is scored
        scored_times = followed(outcome, predictions.times, FEW_AT_RISK)
    groups = named_groups(predictions.rows["risk_group"].to_numpy())
    has_folds = are_cross_validated(predictions.folds)
    inflation = (INFLATION if has_folds else 1) if is_held_out else np.nan
    table, curves, test = survival_by_group(outcome, groups, patients, max(scored_times, default=None), inflation)
    if predictions.strata is not None:
        curves = curves.assign(within_strata=True)
    table, curves = without_small_groups(table, curves)
    about_test = [
        _group_methods(Estimand.of(outcome, patients), test.get("test", "log-rank"), is_held_out),
        WITHIN_STRATA if predictions.strata is not None and is_held_out else "",
        CENSORING_WEIGHTED if "censoring_weighted" in curves else "",
        DOUBLED if has_folds else "",
    ]
    section = Section(
        findings=[
            note("" if is_held_out else OWN_PATIENTS),
            note(unstable_curves(unstable_groups(outcome, groups), unit)),
        ],
        scoring_methods=about_test,
        tables={"risk_groups": table},
        figures={"risk_groups": curves} if len(curves) else {},
    )
    return section, {"gray" if test.get("test") == GRAY else "log_rank": test}


def _cuts(time: float | None, unit: str | None, is_by_stratum: bool) -> str:
    if time is not None:
        return f"Risk groups were cut on the predicted probability of the event by {duration(time, unit)}."
    return "Risk groups were cut within each stratum." if is_by_stratum else ""


def _group_methods(estimand: Estimand, test: str, is_tested: bool = True) -> str:
    if estimand == Estimand():
        return ""
    curves = "Kaplan-Meier curves" if estimand.causes is None else "Aalen-Johansen curves"
    if estimand.has_intervals:
        curves = "Turnbull's curves"
    if estimand.recurs:
        curves = "the mean cumulative count of events"
    text = f"Risk groups were described by {curves}"
    if estimand.first_entry is not None:
        text += ", with each row at risk in its own group from its entry,"
    if not is_tested:
        return f"{text.rstrip(',')}."
    text += f" and compared by {test if test.endswith('test') else f'the {test} test'}."
    if "cause-specific" in test:
        text += " It compares hazards, not incidences; Gray's test needs independent, unweighted rows from time zero."
    return text


ANALYSIS = Analysis(
    label="the risk groups",
    run=risk_groups,
    needs=Scored,
    supports=OF_A_COHORT | WITH_INTERVALS,
    tables={
        "risk_groups": Exhibit(
            "Risk groups",
            f"Observed survival in groups of predicted risk, with the log-rank test. {SMALL} {SCORED}",
            Heading.RISK_GROUPS,
            additions={"sum_of_weights": WEIGHTED},
            variants={
                "mean_count": (
                    "Risk groups",
                    "The mean number of events, with its 95% interval, in groups of predicted risk. "
                    + FROM_ENTRY
                    + SCORED,
                ),
                "competing_events": (
                    "Risk groups",
                    "The cumulative incidence of the event (Aalen-Johansen, 95% interval) in groups of predicted risk. "
                    + SCORED,
                ),
                "person_time": ("Risk groups", "Observed survival in groups of predicted risk. " + FROM_ENTRY + SCORED),
            },
        ),
    },
    figures={
        "risk_groups": curves_exhibit("risk group", SCORED, Heading.RISK_GROUPS),
    },
)
