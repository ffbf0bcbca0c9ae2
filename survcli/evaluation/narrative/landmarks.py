"""These are the sentences about survival curves from visits."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.data.table.predictions import time_key
from survcli.errors import counted, listing
from survcli.evaluation.narrative.common import OPTIMISTIC, PATIENTS, about_intervals, interval, scored_patients
from survcli.evaluation.narrative.estimand import with_competing
from survcli.evaluation.settings import Evaluation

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
    subject: str, role: str, rows: pd.DataFrame, metrics: dict, windows: pd.DataFrame, competing: bool
) -> str:
    """State the mean AUC and Brier score. `windows` has a row for each window that was scored."""
    patients = scored_patients(role, rows)
    if windows.empty:
        return (
            f"Among {patients}, no window after a landmark has enough events and follow-up to score {subject}; try "
            "split=kfold, or other evaluation.landmarks and evaluation.times."
        )
    landmarks, baseline = windows["landmark"].unique(), "Aalen-Johansen" if competing else "Kaplan-Meier"
    return (
        f"On {patients}, over {counted(len(windows), 'window')} after the "
        f"{'landmark' if len(landmarks) == 1 else 'landmarks'} at {listing(landmarks)}, {subject} has a mean AUC of "
        f"{interval(metrics['mean_auc'], *metrics['mean_auc_ci'])}, and a mean Brier score of "
        f"{metrics['mean_brier']:.3f} against {baseline}'s {metrics['mean_brier_km']:.3f}"
        f"{'.' if role == 'test' else OPTIMISTIC}"
    )


def against_cox(metrics: dict) -> str:
    """Compare the network with the landmark Cox models, in mean AUC and in mean Brier score."""
    if not np.isfinite(metrics.get("mean_auc_difference_ci", np.nan)).all():
        return ""
    auc, brier = _difference(metrics, "auc"), _difference(metrics, "brier")
    ranking = _side(
        auc, "ranks patients worse than", "does not clearly rank patients better than", "ranks patients better than"
    )
    error = _side(brier, "lower", "not clearly different", "higher")
    return (
        f"The network {ranking} a Cox model on the last visit alone, with a difference in mean AUC of "
        f"{interval(*auc)}; its mean Brier score is {error}, with a difference of {interval(*brier, 4)}."
    )


def miscalibration(windows: pd.DataFrame) -> str:
    """Name the windows in which the mean predicted risk is clearly too high or too low."""
    if windows.empty:
        return ""
    lower, upper = windows["observed_expected_lower"], windows["observed_expected_upper"]
    sentences = []
    for side, wrong in (("high", upper < CALIBRATED[0]), ("low", lower > CALIBRATED[1])):
        if wrong.any():
            named = named_windows(windows.loc[wrong, ["landmark", "window"]].astype(float).itertuples(index=False))
            sentences.append(f"Its risks are clearly too {side} for these windows: {named}.")
    return " ".join(sentences)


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


def _side(estimate: tuple[float, float, float], below: str, unclear: str, above: str) -> str:
    """Return the words for the side of zero on which the estimate's interval lies."""
    _, lower, upper = estimate
    if lower > 0:
        return above
    return below if upper < 0 else unclear
