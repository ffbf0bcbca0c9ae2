"""These are the sentences about survival curves from visits."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.data.table.predictions import time_key
from survcli.errors import counted, listing
from survcli.evaluation.narrative.common import OPTIMISTIC, PATIENTS, about_intervals, interval, scored_patients
from survcli.evaluation.narrative.estimand import with_competing
from survcli.evaluation.narrative.validation import INDEPENDENT_CENSORING
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.standing import SMALLEST_SHARE, Standing, against_a_half
from survcli.findings import Claim, Finding, caveat, headline

MOST_NAMED = 100
CALIBRATED = (0.8, 1.25)  # a ratio of observed to expected risk is remarked on if its interval lies outside these


def quantity(causes: list[str]) -> str:
    """Say what a visit's curve is."""
    if not causes:
        return "A visit's curve is the probability of being free of the event at each time after that visit."
    return f"A visit's curve is the cumulative incidence of the event after that visit, {with_competing(causes)}."


def predicted_columns(causes: list[str]) -> str:
    """Say what the columns of `predict` mean, and where their times start."""
    rows = "Each row is a visit, predicted from the patient's visits up to it. Times count from that visit:"
    if not causes:
        return (
            f"{rows} S_<t> is the probability of no event in the next t, and median_survival is the time that remains."
        )
    return (
        f"{rows} F_<t> is the cumulative incidence of the event in the next t, {with_competing(causes)}. S_<t> and "
        "median_survival are of freedom from every event."
    )


def extrapolated(visit: Floats, times: Floats, last_time: float) -> str:
    """Count the visits whose curves are reported beyond the end of every training patient's follow-up."""
    late = int((visit + times.max(initial=0) > last_time).sum())
    if not late:
        return ""
    return (
        f"No training patient was followed beyond {last_time:g}. The reported times pass that point for "
        f"{counted(late, 'visit')}, where they are extrapolations."
    )


def performance(
    subject: str, role: str, rows: pd.DataFrame, metrics: dict, windows: pd.DataFrame, standing: Standing
) -> Finding:
    """Say whether the model predicts, and give its mean scores. `windows` has a row for each that was scored."""
    patients = scored_patients(role, rows)
    if windows.empty:
        return headline(
            f"It is not known whether {subject} predicts. Among {patients}, no window after a landmark has enough "
            "events and follow-up to score it; try split=kfold, or other evaluation.landmarks and evaluation.times."
        )
    landmarks, baseline = windows["landmark"].unique(), "Aalen-Johansen" if "competing" in rows else "Kaplan-Meier"
    digits = 3 if metrics["mean_brier_km"] >= 0.02 else 5  # a rare event has small scores
    scores = (
        f"a mean AUC of {interval(metrics['mean_auc'], *metrics['mean_auc_ci'], against=0.5)} and a mean Brier score "
        f"of {metrics['mean_brier']:.{digits}f}, against {baseline}'s {metrics['mean_brier_km']:.{digits}f}, over "
        f"{counted(len(windows), 'window')} after the {'landmark' if len(landmarks) == 1 else 'landmarks'} at "
        f"{listing(landmarks)}"
    )
    if role != "test":
        return headline(f"On {patients}, {subject} has {scores}{OPTIMISTIC}")
    verdict, claim = against_a_half(standing, metrics["mean_auc_ci"][0])
    return headline(f"On {patients}, {subject} {verdict}: it has {scores}.", claim)


def against_cox(metrics: dict, predicts: bool) -> list[Finding]:
    """Compare the network with the landmark Cox models. Unless it `predicts`, it is not said to beat them."""
    if not np.isfinite(metrics.get("mean_auc_difference_ci", np.nan)).all():
        return []
    auc, brier = _difference(metrics, "auc"), _difference(metrics, "brier")
    ranking = Standing.of(*auc)
    error = Standing.of(-brier[0], -brier[2], -brier[1], SMALLEST_SHARE * metrics["mean_cox_brier"])
    findings = []
    for standing, start, rival, shown in (
        (ranking, "In mean AUC, the network", "a Cox model on the last visit alone", interval(*auc, 3, 0, True)),
        (error, "In mean Brier score, where lower is better, it", "that model", interval(*brier, 4, 0, True)),
    ):
        verb, claim = standing.verb, standing.claim
        if standing is Standing.BETTER and not predicts:
            verb, claim = "is no worse than", None
        findings.append(caveat(f"{start} {verb} {rival}, with a difference of {shown}.", claim))
    return findings


def miscalibration(windows: pd.DataFrame) -> list[Finding]:
    """Name the windows in which the mean predicted risk is clearly too high or too low."""
    if windows.empty:
        return []
    lower, upper = windows["observed_expected_lower"], windows["observed_expected_upper"]
    findings = []
    for side, wrong in (("high", upper < CALIBRATED[0]), ("low", lower > CALIBRATED[1])):
        if wrong.any():
            named = named_windows(windows.loc[wrong, ["landmark", "window"]].astype(float).itertuples(index=False))
            text = f"Its risks are clearly too {side} for these windows: {named}."
            findings.append(caveat(text, Claim.WRONG_ON_AVERAGE))
    return findings


def dependent_censoring(windows: Sequence[tuple[float, float]]) -> str:
    """Name the landmarks of the `windows` whose censoring weights follow the patients."""
    if not windows:
        return ""
    landmarks = dict.fromkeys(time_key(landmark) for landmark, _ in windows)
    named = f"{'landmark' if len(landmarks) == 1 else 'landmarks'} at {listing(landmarks, MOST_NAMED)}"
    return (
        f"Some kinds of patient were censored sooner than others after the {named}. The censoring weights allow for "
        "what was known at the landmark, but not for a later decline."
    )


def censoring_methods(dependent: Sequence[tuple[float, float]]) -> str:
    if not dependent:
        return INDEPENDENT_CENSORING
    return (
        "Where score tests found that censoring after a landmark depended on the last visit's covariates or on the "
        "predicted risks, a Cox regression of censoring divided the patients into groups, and the weights came from "
        "each group's Kaplan-Meier curve. Elsewhere they came from one curve."
    )


def named_windows(windows: Iterable[tuple[float, float]]) -> str:
    """Return a phrase such as '365 and 730 after landmark 0; 365 after landmark 730'."""
    lengths = defaultdict(list)
    for landmark, length in windows:
        lengths[time_key(landmark)].append(time_key(length))
    return "; ".join(f"{listing(own, MOST_NAMED)} after landmark {landmark}" for landmark, own in lengths.items())


def skipped_windows(role: str, reasons: Mapping[tuple[float, float], str]) -> str:
    sentences = []
    for reason in dict.fromkeys(reasons.values()):
        named = named_windows(window for window, own in reasons.items() if own == reason)
        sentences.append(
            f"These windows are not scored on the {PATIENTS[role]} patients, for having {reason}: {named}."
        )
    return " ".join(sentences)


def scoring_methods(rows: int, with_cox: bool, competing: bool, settings: Evaluation) -> str:
    sentences = [
        "At a landmark s, the patients still at risk were predicted from their last visit v at or before s, given that "
        "they had had no event since. With F the probability of the event and S that of none, the risk in a window of "
        "length t is (F(s − v + t) − F(s − v)) / S(s − v). The cumulative AUC and the Brier score were weighted by the "
        "inverse probability of censoring among those patients, and C counted the events within the window."
    ]
    if competing:
        sentences.append("Patients with a competing event counted as controls, and C was Wolbers's.")
    if with_cox:
        sentences.append(
            f"At each landmark, a {'cause-specific ' if competing else ''}Cox model was fitted to the training and "
            "validation patients then at risk, on the inputs of their last visit, with a ridge penalty chosen by "
            "cross-validation. Differences from it are paired by patient."
        )
    return " ".join([*sentences, about_intervals(rows, settings)])


def _difference(metrics: dict, name: str) -> tuple[float, float, float]:
    """Return the mean difference from the Cox model in this metric, with its bounds."""
    lower, upper = metrics[f"mean_{name}_difference_ci"]
    return metrics[f"mean_{name}_difference"], lower, upper
