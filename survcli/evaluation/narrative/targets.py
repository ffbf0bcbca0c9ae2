"""The sentences about a model that predicts a class or a number."""

import numpy as np
import pandas as pd

from survcli.evaluation.narrative.common import OPTIMISTIC, interval, scored_patients
from survcli.evaluation.standing import VERDICTS, Standing
from survcli.findings import Claim, Finding, headline

Bounded = tuple[float, float, float]  # a value with the ends of its interval

DECISIONS = {
    Standing.BETTER: "are better than",
    Standing.WORSE: "are worse than",
    Standing.ALIKE: "differ too little to matter from",
    Standing.UNCLEAR: "are not clearly better than",
}
DECISION_METHODS = "The decisions were compared with the best single decision for all the scored patients."


def untested(subject: str, role: str, rows: pd.DataFrame, metric: str, score: Bounded) -> Finding:
    return headline(f"On {scored_patients(role, rows)}, {subject} has an {metric} of {interval(*score)}{OPTIMISTIC}")


def tells_classes_apart(subject: str, rows: pd.DataFrame, auc: Bounded, standing: Standing) -> Finding:
    start = f"On {scored_patients('test', rows)}, {subject}"
    if np.isnan(auc[0]):
        return headline(f"{start} cannot be compared with chance, because it has no two classes to tell apart.")
    verdict, claim = VERDICTS[standing]
    if standing is Standing.UNCLEAR and auc[1] > 0.5:
        shared = " and that the folds share their training patients" if "fold" in rows else ""
        verdict += f", given the size of its smallest class{shared}"
    return headline(f"{start} {verdict}: it has an AUC of {interval(*auc, against=0.5)}.", claim)


def beats_the_mean(subject: str, rows: pd.DataFrame, r2: Bounded, standing: Standing) -> Finding:
    start = f"On {scored_patients('test', rows)}, {subject}"
    if np.isnan(r2[0]):
        return headline(f"{start} cannot be compared with their mean, because they all have one value.")
    verdict = {
        Standing.BETTER: "predicts better than their mean",
        Standing.ALIKE: "differs too little to matter from predicting their mean",
        Standing.UNCLEAR: "does not clearly predict better than their mean",
        Standing.WORSE: "predicts no better than their mean",
    }[standing]
    if standing is Standing.UNCLEAR and r2[1] > 0:
        verdict += ", given that the folds share their training patients"
    claim = Claim.PREDICTS if standing is Standing.BETTER else None
    return headline(f"{start} {verdict}: it has an R² of {interval(*r2, against=0)}.", claim)


def decisions(
    always: str, metric: str, scores: tuple[float, float], difference: Bounded, standing: Standing
) -> Finding:
    """Compare the model's decisions with `always` making one. `scores` are the model's and that decision's."""
    return headline(
        f'Its decisions {DECISIONS[standing]} always deciding "{always}": their {metric} is {scores[0]:.3f} against '
        f"{scores[1]:.3f}, a difference of {interval(*difference, against=0, signed=True)}.",
        standing.claim,
    )


def always_deciding(always: str, metric: str, scores: tuple[float, float]) -> Finding:
    return headline(
        f'The {metric} of its decisions is {scores[0]:.3f}; always deciding "{always}" has {scores[1]:.3f}.'
    )


def one_decision(always: str, metric: str, score: float) -> Finding:
    return headline(
        f'It decides "{always}" for every row, so its {metric} of {score:.3f} is no better than that of a model '
        "without covariates."
    )


def least_found(name: str, found: int, rows: int) -> str:
    return f'It finds {f"only {found:,}" if found else "none"} of the {rows:,} rows of class "{name}".'


def unseen_classes(rows: float) -> str:
    return f"{rows:.0f} of the scored rows have a class that the training rows lack." if rows else ""
