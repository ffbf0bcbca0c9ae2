"""The scores of a model of a class or a number, its decisions, and its calibration."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import betaincinv

from survcli.analyses.base import SCORED, TARGETS, Analysis, Exhibit, Heading, Scored
from survcli.analyses.drawing import BLUE, GREY, panel_grid
from survcli.arrays import Floats, Indices
from survcli.data.roles import ROLES
from survcli.disclosure import FEWEST_SHOWN
from survcli.evaluation.compare import (
    about_intervals,
    about_widening,
    against_chance,
    compare,
    estimate_in,
    performance_table,
    score,
    with_intervals,
)
from survcli.evaluation.metrics import METRICS
from survcli.evaluation.predictions.base import Predictions
from survcli.evaluation.predictions.targets import ClassPredictions, NumberPredictions
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.standing import VERDICTS, Standing
from survcli.evaluation.wording import OPTIMISTIC, interval
from survcli.findings import Claim, Finding, headline, note
from survcli.stats.bootstrap import Z_95, Estimate

ROWS_PER_GROUP = 25  # in a figure, which shows no single patient
CLASSES_DRAWN = 10
Bounded = tuple[float, float, float]  # a value with the ends of its interval
DECISIONS = {
    Standing.BETTER: "are better than",
    Standing.WORSE: "are worse than",
    Standing.ALIKE: "differ too little to matter from",
    Standing.UNCLEAR: "are not clearly better than",
}
DECISION_METHODS = "The decisions were compared with the best single decision for all the scored patients."

TargetPredictions = ClassPredictions | NumberPredictions


def targets(given: Scored[TargetPredictions]) -> Section:
    metrics: dict[str, dict[str, Any]] = {
        role: {"n": len(own)} | with_intervals(score(own, given.settings)) for role, own in given.splits.items()
    }
    predictions, name = given.scored, skill_metric(given.scored)
    skill, standing = estimate_in(metrics[given.role], name), None
    if given.is_test:
        standing = whether_it_predicts(predictions, skill)
        sentence = _tells_classes_apart if isinstance(predictions, ClassPredictions) else _beats_the_mean
        verdict = sentence(given.label, predictions, skill.numbers(), standing)
    else:
        scores = f"an {predictions.labels[name]} of {interval(*skill.numbers())}"
        verdict = headline(f"On {predictions.described(given.role)}, {given.label} has {scores}{OPTIMISTIC}")
    section = Section(
        findings=[verdict],
        scoring_methods=[about_intervals(len(predictions), given.settings)],
        metrics=dict.fromkeys(ROLES) | metrics,
        tables={"target_performance": performance_table(metrics, list(given.splits), predictions.labels)},
    )
    if isinstance(predictions, ClassPredictions):
        return section + _decisions(predictions, standing, given.settings) + _class_details(predictions)
    groups = _in_groups(predictions.predicted, predictions.truth)
    margin = 2 * groups["sd"] / np.sqrt(groups["n"])
    bounds = {"observed_lower": groups["observed"] - margin, "observed_upper": groups["observed"] + margin}
    return section + Section(figures={"number_calibration": groups.assign(panel="", **bounds)})


def skill_metric(predictions: TargetPredictions) -> str:
    """Return the metric that says whether the model predicts at all."""
    return next(name for name in predictions.shown if METRICS[name].chance is not None)


def whether_it_predicts(predictions: TargetPredictions, skill: Estimate) -> Standing:
    """An AUC must also pass Mann and Whitney's test, since the few rows of a rare class resample poorly."""
    if isinstance(predictions, ClassPredictions):
        sizes, rows = predictions.indicators.sum(0), len(predictions)
        sizes = sizes[(sizes > 0) & (sizes < rows)]
        variance = ((rows + 1) / (12 * sizes * (rows - sizes))).sum() / max(1, len(sizes) * (len(sizes) - 1))
        if abs(skill.value - 0.5) < Z_95 * np.sqrt(variance):
            return Standing.UNCLEAR
    return against_chance(skill_metric(predictions), skill, predictions.statistics(), predictions.folds)


def _decisions(predictions: ClassPredictions, skill: Standing | None, settings: Evaluation) -> Section:
    """Compare the decisions with the best that ignores the covariates, which by default is the commonest class.

    The model's `skill` against chance is None without test patients.
    """
    name, label, scores = "accuracy", "accuracy", predictions.indicators  # of each decision, [rows, classes]
    best = scores.mean(0).argmax()
    if predictions.has_losses:
        name, label, scores = "decision_loss", "mean loss", predictions.losses[predictions.truth]
        best = scores.mean(0).argmin()
    always, each = predictions.classes[best], (scores[np.arange(len(scores)), predictions.decided], scores[:, best])
    models = [lambda weights, own=own: {name: own @ weights / weights.sum(0)} for own in each]
    difference = compare(models, predictions.units, predictions.folds, settings, reference=1).differences[name][0]
    means = each[0].mean(), each[1].mean()
    standing = Standing.of_difference(name, *difference.numbers(), other=means[1])
    if (predictions.decided == best).all():
        verdict = _one_decision(always, label, means[0])
    elif skill is None or (standing is Standing.BETTER and skill is not Standing.BETTER):
        verdict = _always_deciding(always, label, means)
    else:
        verdict = _about_decisions(always, label, means, difference.numbers(), standing)
    return Section(
        findings=[verdict, headline(_least_found(predictions.classes, predictions.truth, predictions.decided))],
        scoring_methods=[DECISION_METHODS, about_widening(predictions.folds)],
        metrics={"single_decision": {"decision": always, name: means[1]} | with_intervals({"difference": difference})},
    )


def _class_details(predictions: ClassPredictions) -> Section:
    classes, own = predictions.classes, predictions.indicators
    counts = pd.DataFrame(
        (own.T @ np.eye(len(classes))[predictions.decided]).astype(int), classes, "decided " + classes
    )
    panels = []
    for column in np.argsort(-own.sum(0), kind="stable")[:CLASSES_DRAWN] if len(classes) > 2 else [1]:
        groups = _in_groups(predictions.probabilities[:, column], own[:, column])
        hits, misses = groups["n"] * groups["observed"], groups["n"] * (1 - groups["observed"])
        lower, upper = betaincinv(hits, misses + 1, 0.025).fillna(0), betaincinv(hits + 1, misses, 0.975).fillna(1)
        panels.append(groups.assign(panel=classes[column], observed_lower=lower, observed_upper=upper))
    return Section(
        findings=[note(_unseen_classes(own[:, len(predictions.known) :].sum()))],
        tables={"confusion": counts.reset_index(names="true class")},
        figures={"class_calibration": pd.concat(panels)},
    )


def _least_found(classes: pd.Index, truth: Indices, decided: Indices) -> str:
    """Name the class of which the least share is found, if that is less than half, which an accuracy can hide."""
    sizes, found = (np.bincount(truth, weights, len(classes)) for weights in (None, truth == decided))
    shares = np.where(sizes >= FEWEST_SHOWN, found / sizes.clip(1), 1)
    worst = int(shares.argmin())
    if shares[worst] >= 0.5:
        return ""
    count = f"only {found[worst]:,.0f}" if found[worst] else "none"
    return f'It finds {count} of the {sizes[worst]:,} rows of class "{classes[worst]}".'


def _in_groups(predicted: Floats, observed: Floats) -> pd.DataFrame:
    """Return the mean predicted and observed values, in groups of the predicted value."""
    count = int(np.clip(len(predicted) // ROWS_PER_GROUP, 1, 10))
    groups = pd.DataFrame({"predicted": predicted, "observed": observed}).groupby(
        predicted.argsort().argsort() * count // len(predicted)
    )
    return groups.mean().assign(n=groups.size(), sd=groups["observed"].std())


def _tells_classes_apart(subject: str, rows: Predictions, auc: Bounded, standing: Standing) -> Finding:
    start = f"On {rows.described('test')}, {subject}"
    if np.isnan(auc[0]):
        return headline(f"{start} cannot be compared with chance, because it has no two classes to tell apart.")
    verdict, claim = VERDICTS[standing]
    if standing is Standing.UNCLEAR and auc[1] > 0.5:
        shared = " and that the folds share their training patients" if rows.folds is not None else ""
        verdict += f", given the size of its smallest class{shared}"
    return headline(f"{start} {verdict}: it has an AUC of {interval(*auc, against=0.5)}.", claim)


def _beats_the_mean(subject: str, rows: Predictions, r2: Bounded, standing: Standing) -> Finding:
    start = f"On {rows.described('test')}, {subject}"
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


def _about_decisions(
    always: str, metric: str, scores: tuple[float, float], difference: Bounded, standing: Standing
) -> Finding:
    """Compare the model's decisions with `always` making one. `scores` are the model's and that decision's."""
    return headline(
        f'Its decisions {DECISIONS[standing]} always deciding "{always}": their {metric} is {scores[0]:.3f} against '
        f"{scores[1]:.3f}, a difference of {interval(*difference, against=0, signed=True)}.",
        standing.claim,
    )


def _always_deciding(always: str, metric: str, scores: tuple[float, float]) -> Finding:
    return headline(
        f'The {metric} of its decisions is {scores[0]:.3f}; always deciding "{always}" has {scores[1]:.3f}.'
    )


def _one_decision(always: str, metric: str, score: float) -> Finding:
    return headline(
        f'It decides "{always}" for every row, so its {metric} of {score:.3f} is no better than that of a model '
        "without covariates."
    )


def _unseen_classes(rows: float) -> str:
    return f"{rows:.0f} of the scored rows have a class that the training rows lack." if rows else ""


def draw(points: pd.DataFrame, time_unit: str | None) -> Figure:
    groups = list(points.groupby(points["panel"].fillna(""), sort=False))
    figure, panels = panel_grid(len(groups), shared=True)
    span = points.filter(regex="predicted|observed").stack().agg(["min", "max"])
    for panel, (name, rows) in zip(panels, groups, strict=True):
        panel.plot(span, span, color=GREY, linewidth=0.6)
        panel.vlines(rows["predicted"], rows["observed_lower"], rows["observed_upper"], color=BLUE, lw=1)
        panel.plot(rows["predicted"], rows["observed"], "o", color=BLUE, markersize=3.5)
        panel.set(title=name, aspect="equal")
    figure.supylabel("Observed", fontsize="medium")
    figure.supxlabel("Predicted", fontsize="medium")
    return figure


ANALYSIS = Analysis(
    label="the scores",
    run=targets,
    needs=Scored,
    supports=frozenset(),
    kinds=TARGETS,
    tables={
        "target_performance": Exhibit(
            "Performance",
            "With 95% bootstrap intervals. For several classes, AUC averages each against the rest.",
            Heading.PERFORMANCE,
        ),
        "confusion": Exhibit(
            "Confusion matrix", "Each decision is that of least expected loss. " + SCORED, Heading.PERFORMANCE
        ),
    },
    figures={
        "class_calibration": Exhibit(
            "Calibration",
            "The share of each class, with its exact 95% interval, in groups of its probability. " + SCORED,
            Heading.CALIBRATION,
            draw=draw,
        ),
        "number_calibration": Exhibit(
            "Calibration",
            "The mean target ± 2 SE, in groups of the predicted value. " + SCORED,
            Heading.CALIBRATION,
            draw=draw,
        ),
    },
)
