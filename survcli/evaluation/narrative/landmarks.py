"""These are the sentences about survival curves from visits."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from survcli.data.table.predictions import time_key
from survcli.errors import counted, listing
from survcli.evaluation.narrative.common import OPTIMISTIC, PATIENTS, about_intervals, interval, scored_patients
from survcli.evaluation.settings import Evaluation

MOST_NAMED = 100
ABOUT_PREDICTIONS = (
    "Each row is a visit, predicted from the patient's visits up to it. S_<t> is the probability of being free of the "
    "event t after that visit, and median_survival is counted from the visit too."
)
MEANING = "A visit's curve is the probability of being free of the event at each time after that visit."


def performance(subject: str, role: str, rows: pd.DataFrame, metrics: dict, windows: pd.DataFrame) -> str:
    """State the mean AUC and Brier score. `windows` has a row for each window that was scored."""
    patients = scored_patients(role, rows)
    if windows.empty:
        return (
            f"Among {patients}, no window after a landmark has enough events and follow-up to score {subject}; try "
            f"split=kfold, or other evaluation.landmarks and evaluation.times. {MEANING}"
        )
    landmarks = windows["landmark"].unique()
    return (
        f"On {patients}, over {counted(len(windows), 'window')} after the "
        f"{'landmark' if len(landmarks) == 1 else 'landmarks'} at {listing(landmarks)}, {subject} has a mean AUC of "
        f"{interval(metrics['mean_auc'], *metrics['mean_auc_ci'])}, and a mean Brier score of "
        f"{metrics['mean_brier']:.3f} against Kaplan-Meier's {metrics['mean_brier_km']:.3f}"
        f"{'.' if role == 'test' else OPTIMISTIC} {MEANING}"
    )


def against_cox(metrics: dict) -> str:
    """Compare the network with the landmark Cox models, in mean AUC and in mean Brier score."""
    if not np.isfinite(metrics.get("mean_auc_difference_ci", np.nan)).all():
        return ""
    auc, brier = (
        (metrics[f"mean_{name}_difference"], *metrics[f"mean_{name}_difference_ci"]) for name in ("auc", "brier")
    )
    ranking = _side(auc, "worse than", "not clearly better or worse than", "better than")
    error = _side(brier, "lower", "not clearly different", "higher")
    return (
        f"The network ranks patients {ranking} a Cox model on the last visit alone, with a difference in mean AUC of "
        f"{interval(*auc)}; its mean Brier score is {error}, with a difference of {interval(*brier)}."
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


def scoring_methods(rows: int, with_cox: bool, settings: Evaluation) -> str:
    cox = (
        "At each landmark, a Cox model was fitted to the training and validation patients then at risk, on the inputs "
        "that the network had for their last visit, with a ridge penalty chosen by cross-validation; differences from "
        "it are paired by patient. "
    )
    return (
        "At a landmark s, the patients still at risk were predicted from their last visit v at or before s, given that "
        "they had been free of the event since: S(s − v + t) / S(s − v) for a window of length t. The cumulative AUC and "
        "the Brier score were weighted by the inverse probability of censoring among those patients, and Harrell's C "
        f"counted the events within the window. {cox if with_cox else ''}{about_intervals(rows, settings)}"
    )


def _side(estimate: tuple[float, float, float], below: str, unclear: str, above: str) -> str:
    """Return the words for the side of zero on which the estimate's interval lies."""
    _, lower, upper = estimate
    if lower > 0:
        return above
    return below if upper < 0 else unclear
