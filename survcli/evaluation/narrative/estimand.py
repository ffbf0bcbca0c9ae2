"""These sentences say which quantity is given under competing risks, delayed entry and weights."""

from typing import Any

import numpy as np

from survcli.arrays import Floats
from survcli.errors import counted, listing
from survcli.evaluation.estimand import Estimand
from survcli.evaluation.narrative.common import interval
from survcli.stats.incidence import FEW_AT_RISK

WEIGHTED_FIT = "The model was fitted with sampling weights, so it describes the population that they stand for."
NOT_A_COHORT = (
    "The sample is not a cohort, since its rows depend on their outcome. So patients are only ranked, and there is no "
    "absolute risk, survival curve, calibration or calculator."
)


def quantity(estimand: Estimand) -> str:
    """Say what is predicted and scored. Plain survival needs no words."""
    if estimand.relative:
        return NOT_A_COHORT
    sentences = []
    if estimand.causes is not None:
        sentences.append(f"Predictions are the cumulative incidence of the event, {with_competing(estimand.causes)}.")
    if estimand.first_entry is not None:
        sentences.append(_from_entry(estimand))
    if estimand.weighted:
        sentences.append("Estimates are weighted by the sampling weights; counts of patients are not.")
    return " ".join(sentences)


def predicted_columns(estimand: Estimand, entry: Floats | None, times: Floats) -> list[str]:
    """Say what `predict`'s columns mean, for rows that enter at these times."""
    if estimand.relative:
        return [NOT_A_COHORT]
    sentences = []
    if estimand.causes is not None:
        sentences.append(
            f"F_<time> is the cumulative incidence of the event, {with_competing(estimand.causes)}. S_<time> "
            "and median_survival are of freedom from every event, so 1 − S is not the risk of this one."
        )
    if entry is not None:
        sentences.append(_from_entry(estimand))
        if len(times) and (late := int((entry >= times[0]).sum())):
            sentences.append(
                f"Survival is 1 up to a row's entry, which is at or after {times[0]:g} in {counted(late, 'row')}."
            )
    elif estimand.first_entry is not None:
        sentences.append(
            f"These rows have no entry time, so each curve is conditional on being free of events at "
            f"{estimand.first_entry:g}, with the row's covariates held fixed."
        )
    return [*sentences, WEIGHTED_FIT] if estimand.weighted else sentences


def concordance(estimand: Estimand) -> str:
    """Name the kind of concordance."""
    if estimand.causes is None:
        return "concordance"
    return "competing-risks concordance" if estimand.first_entry is None else "cause-specific concordance"


def not_reported(estimand: Estimand, has_expected_events: bool) -> str:
    if estimand.first_entry is None:
        return "" if estimand.causes is None else "EMS is not reported, since not every patient will have the event."
    text = (
        "With delayed entry or start/stop rows, the Brier score, AUC, Uno's C and EMS are not reported: censoring "
        "may depend on entry, so censoring weights cannot be trusted."
    )
    return text if has_expected_events else f"{text} Calibration needs a column expected_events."


def group_methods(estimand: Estimand, test: str, is_tested: bool = True) -> str:
    if estimand == Estimand():
        return ""
    curves = "Kaplan-Meier curves" if estimand.causes is None else "Aalen-Johansen curves"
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


def unstable_curves(groups: dict[str, float], kind: str = "risk groups") -> str:
    if not groups:
        return ""
    return (
        f"The curves of these {kind} are unstable: {listing(groups, 10)}. Up to {max(groups.values()):g} they "
        f"have events with fewer than {FEW_AT_RISK} patients at risk, and each such step stays in the curve. "
        "Concordance and expected events are hardly affected."
    )


def differences(model: Estimand, cohort: Estimand) -> str:
    """Say how the scored cohort's follow-up differs from the one that the model was trained on."""
    sentences = []
    if model.weighted and not cohort.weighted:
        sentences.append("The model was fitted with sampling weights, but these scores are not weighted.")
    if model.recurs and cohort.first_entry is None:
        sentences.append("The model was fitted to recurrent events, but is scored on each row's first event.")
    return " ".join(sentences)


def event_counts(metrics: dict[str, Any]) -> str:
    """Return a clause on observed against expected events, if they were compared."""
    value = metrics.get("observed_expected_events", np.nan)
    if np.isnan(value):
        return ""
    lower, upper = metrics["observed_expected_events_ci"]
    return f" and a ratio of observed to expected events of {interval(value, lower, upper, digits=2)}"


def with_competing(causes: list[str]) -> str:
    named = listing(f'"{cause}"' for cause in causes)
    return f"with {'cause' if len(causes) == 1 else 'causes'} {named} competing" if causes else "with others competing"


def _from_entry(estimand: Estimand) -> str:
    if estimand.recurs:
        return "Events recur, so survival is the chance of none after a row's entry, with its covariates held fixed."
    return (
        "Allowing for delayed entry, each curve is conditional on being free of events at the row's entry, with its "
        "covariates held fixed."
    )
