"""The scores of curves from visits in each window after each landmark, beside a Cox model on the last visit."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from survcli.analyses.base import SCORED, Analysis, Exhibit, Heading, Scored
from survcli.analyses.censoring import INDEPENDENT_CENSORING
from survcli.analyses.drawing import BLUE, GREY, ORANGE, WIDTH
from survcli.data.roles import ROLES
from survcli.data.table.predictions import time_key
from survcli.errors import counted, listing
from survcli.evaluation.compare import (
    about_intervals,
    about_widening,
    against_chance,
    compare,
    estimate_in,
    estimates,
    performance_table,
    with_intervals,
)
from survcli.evaluation.estimand import with_competing
from survcli.evaluation.predictions.base import PATIENTS
from survcli.evaluation.predictions.landmarks import MOST_NAMED, LandmarkPredictions, named_windows
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.standing import Standing, against_a_half
from survcli.evaluation.wording import ACCURACY, DISCRIMINATION, OPTIMISTIC, against_no_covariates, interval
from survcli.findings import Claim, Finding, caveat, headline, note
from survcli.outcomes import Feature
from survcli.time_units import TimeScale, duration, horizon_label

PAIRED = ("auc", "brier", "c_index")  # these are reported as differences from the Cox model too
CALIBRATED = (0.8, 1.25)  # a ratio of observed to expected risk is remarked on if its interval lies outside these
MODELS = {"": ("network", BLUE, -1), "cox_": ("Cox on the last visit", ORANGE, 1)}  # by the prefix of their columns
PANELS = {"auc": "AUC", "brier": "Brier score"}
MOST_LANDMARKS = 6  # of more, this many are drawn, evenly spread
OFFSET = 0.015  # of the longest window, so that the two models' intervals do not hide each other


def evaluate_landmarks(
    splits: Mapping[str, LandmarkPredictions], settings: Evaluation, subject: str, causes: list[str]
) -> Section:
    """Score each split. The table and the figure of the windows are those of the last split, normally `test`."""
    metrics = {}
    for role, predictions in splits.items():
        metrics[role], table, standing = _score(predictions, role == "test", settings)
    skipped: dict[tuple[float, float], str] = {
        each.window: each.obstacle for each in predictions.windows if each.obstacle
    }
    dependent = [
        each.window for each in predictions.scored_windows if each.weighted_models[0].outcome.censoring_risk is not None
    ]
    unit = settings.time_unit_
    section = Section(
        findings=[
            _performance(subject, role, predictions, metrics[role], table, standing),
            _mean_brier(role, predictions, metrics[role], table, unit),
            *_against_cox(metrics[role], standing is Standing.BETTER),
            *_miscalibration(table, unit),
            caveat(_dependent_censoring(dependent, unit), Claim.DEPENDENT_CENSORING),
            caveat(_quantity(causes)),
            note(_skipped_windows(role, skipped, unit)),
        ],
        scoring_methods=[
            _scoring_methods(len(predictions), role == "test", bool(causes), settings),
            _censoring_methods(dependent),
            about_widening(predictions.folds),
        ],
        metrics=dict.fromkeys(ROLES) | metrics,
        tables={"landmark_performance": performance_table(metrics, list(splits), predictions.labels)},
    )
    if table.empty:
        return section
    tables = {
        "landmarks": table.filter(regex="^(landmark|window|at_risk|events)$|auc"),
        "landmark_errors": table.filter(regex="^(landmark|window)$|brier"),
        "landmark_calibration": table.filter(regex="^(landmark|window)$|observed_expected"),
    }
    return section + Section(tables=tables, figures={"landmarks": table})


def _score(
    predictions: LandmarkPredictions, with_cox: bool, settings: Evaluation
) -> tuple[dict[str, Any], pd.DataFrame, Standing]:
    """Return one split's part of metrics.json, its table of windows, and how it compares with chance."""
    scored, costs = predictions.scored_windows, predictions.rows["cost"].to_numpy(float)
    models = [
        predictions.statistics_of([each.weighted_models[number] for each in scored]) for number in range(1 + with_cox)
    ]
    compared = compare(models, predictions.units, predictions.folds, settings, reference=len(models) - 1)
    found = {name: each[0] for name, each in compared.scores.items()}
    for name, each in compared.scores.items() if with_cox else ():
        metric = name.removeprefix("mean_")
        if metric != "brier_km":
            found[name.replace(metric, f"cox_{metric}")] = each[1]
        if metric in PAIRED:
            found[f"{name}_difference"] = compared.differences[name][0]
    found |= estimates(lambda weights: {"cost": costs @ weights}, predictions.units, settings)
    table = pd.DataFrame(
        {
            "landmark": [time_key(each.window.landmark) for each in scored],
            "window": [time_key(each.window.length) for each in scored],
            "at_risk": [len(each.places) for each in scored],
            "events": [int(each.event.sum()) for each in scored],
        }
    )
    by_window = {name: estimate for name, estimate in found.items() if estimate.value.ndim}
    for name, estimate in by_window.items():
        table = table.assign(**estimate.columns(name))

    metrics: dict[str, Any] = {
        "n": len(predictions),
        "patients": predictions.patient_count,
        "events": predictions.event_count,
    }
    metrics |= with_intervals({name: each for name, each in found.items() if name not in by_window})
    metrics["landmarks"] = {}
    for landmark, own in table.groupby("landmark", sort=False):
        windows = {name: each[own.index.to_numpy()] for name, each in by_window.items()}
        at_risk = {"at_risk": int(own["at_risk"].iloc[0])}
        metrics["landmarks"][landmark] = at_risk | with_intervals(windows, own["window"].tolist())
    if not scored:
        return metrics, table, Standing.UNCLEAR
    return metrics, table, against_chance("mean_auc", found["mean_auc"], models[0], predictions.folds)


def _quantity(causes: list[str]) -> str:
    """Say what a visit's curve is."""
    if not causes:
        return "A visit's curve is the probability of being free of the event at each time after that visit."
    return f"A visit's curve is the cumulative incidence of the event after that visit, {with_competing(causes)}."


def _performance(
    subject: str, role: str, rows: LandmarkPredictions, metrics: dict, windows: pd.DataFrame, standing: Standing
) -> Finding:
    """Say whether the model predicts, and give its mean AUC. `windows` has a row for each that was scored."""
    patients = rows.described(role)
    if windows.empty:
        return headline(
            f"It is not known whether {subject} predicts. Among {patients}, no window after a landmark has enough "
            "events and follow-up to score it; try split=kfold, or other evaluation.landmarks and evaluation.times."
        )
    score = f"a mean AUC of {interval(*estimate_in(metrics, 'mean_auc').numbers(), against=0.5)}"
    if role != "test":
        return headline(f"On {patients}, {subject} has {score}{OPTIMISTIC}", topic=DISCRIMINATION)
    verdict, claim = against_a_half(standing, metrics["mean_auc_ci"][0])
    return headline(f"On {patients}, {subject} {verdict}: it has {score}.", claim, DISCRIMINATION)


def _mean_brier(
    role: str, rows: LandmarkPredictions, metrics: dict, windows: pd.DataFrame, unit: str | None
) -> Finding:
    if windows.empty:
        return headline("")
    landmarks = [horizon_label(time, unit) for time in windows["landmark"].unique()]
    score = against_no_covariates(metrics, "mean_brier", rows.features)
    return headline(
        f"The {'' if role == 'test' else 'apparent '}mean Brier score is {score}. The means are over "
        f"{counted(len(windows), 'window')} after the {'landmark' if len(landmarks) == 1 else 'landmarks'} at "
        f"{listing(landmarks)}.",
        topic=ACCURACY,
    )


def _against_cox(metrics: dict, predicts: bool) -> list[Finding]:
    """Compare the network with the landmark Cox models. Unless it `predicts`, it is not said to beat them."""
    if not np.isfinite(metrics.get("mean_auc_difference_ci", np.nan)).all():
        return []
    auc, brier = (estimate_in(metrics, f"mean_{name}_difference").numbers() for name in ("auc", "brier"))
    ranking = Standing.of(*auc)
    error = Standing.of_difference("mean_brier", *brier, metrics["mean_cox_brier"])
    findings = []
    for standing, start, rival, shown in (
        (ranking, "In mean AUC, the network", "a Cox model on the last visit alone", interval(*auc, 3, 0, True)),
        (error, "In mean Brier score, where lower is better, it", "that model", interval(*brier, 4, 0, True)),
    ):
        verb, claim = standing.against_baseline(predicts)
        findings.append(caveat(f"{start} {verb} {rival}, with a difference of {shown}.", claim, "Against a Cox model"))
    return findings


def _miscalibration(windows: pd.DataFrame, unit: str | None) -> list[Finding]:
    """Name the windows in which the mean predicted risk is clearly too high or too low."""
    if windows.empty:
        return []
    lower, upper = windows["observed_expected_lower"], windows["observed_expected_upper"]
    findings = []
    for side, wrong in (("high", upper < CALIBRATED[0]), ("low", lower > CALIBRATED[1])):
        if wrong.any():
            named = named_windows(windows.loc[wrong, ["landmark", "window"]].itertuples(index=False), unit)
            text = f"Its risks are clearly too {side} for these windows: {named}."
            findings.append(caveat(text, Claim.WRONG_ON_AVERAGE))
    return findings


def _dependent_censoring(windows: Sequence[tuple[float, float]], unit: str | None) -> str:
    """Name the landmarks of the `windows` whose censoring weights follow the patients."""
    if not windows:
        return ""
    landmarks = dict.fromkeys(horizon_label(landmark, unit) for landmark, _ in windows)
    named = f"{'landmark' if len(landmarks) == 1 else 'landmarks'} at {listing(landmarks, MOST_NAMED)}"
    return (
        f"Some kinds of patient were censored sooner than others after the {named}. The censoring weights allow for "
        "what was known at the landmark, but not for a later decline."
    )


def _censoring_methods(dependent: Sequence[tuple[float, float]]) -> str:
    if not dependent:
        return INDEPENDENT_CENSORING
    return (
        "Where score tests found that censoring after a landmark depended on the last visit's covariates or on the "
        "predicted risks, a Cox regression of censoring divided the patients into groups, and the weights came from "
        "each group's Kaplan-Meier curve. Elsewhere they came from one curve."
    )


def _skipped_windows(role: str, reasons: Mapping[tuple[float, float], str], unit: str | None) -> str:
    sentences = []
    for reason in dict.fromkeys(reasons.values()):
        named = named_windows((window for window, own in reasons.items() if own == reason), unit)
        sentences.append(
            f"These windows are not scored on the {PATIENTS[role]} patients, for having {reason}: {named}."
        )
    return " ".join(sentences)


def _scoring_methods(rows: int, with_cox: bool, competing: bool, settings: Evaluation) -> str:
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


def draw(points: pd.DataFrame, time_unit: str | None) -> Figure:
    points = points.astype({"landmark": float, "window": float})
    scale, times = TimeScale.of(time_unit, (points["landmark"] + points["window"]).max()), points["landmark"].unique()
    points["window"] /= scale.size
    times = times[np.linspace(0, len(times) - 1, min(len(times), MOST_LANDMARKS)).round().astype(int)]
    figure = Figure((WIDTH, 1 + 1.7 * len(times)))
    grid = figure.subplots(len(times), len(PANELS), sharex=True, sharey="col", squeeze=False)
    offset = OFFSET * points["window"].max()
    for panels, landmark in zip(grid, times, strict=True):
        own = points[points["landmark"] == landmark]
        for panel, metric in zip(panels, PANELS, strict=True):
            panel.set_ylabel(PANELS[metric])
            for prefix, (label, colour, side) in MODELS.items():
                name, x = prefix + metric, own["window"] + side * offset
                if name in own:
                    panel.plot(x, own[name], "o-", color=colour, markersize=3.5, linewidth=1, label=label)
                    panel.vlines(x, own[f"{name}_lower"], own[f"{name}_upper"], color=colour, linewidth=1)
        panels[1].plot(own["window"], own["brier_km"], "x:", color=GREY, markersize=4, label="no covariates")
        panels[0].set_title(f"Landmark at {duration(landmark, time_unit)}", loc="left")
        panels[1].set_title(f"{own['at_risk'].iloc[0]:,} at risk", loc="right")
    grid[0, 1].set_xlim(left=0)
    grid[0, 1].set_ylim(bottom=0)
    figure.supxlabel(scale.label("Window after the landmark"), fontsize="medium")
    figure.legend(*grid[0, 1].get_legend_handles_labels(), loc="outside upper center", ncols=3, columnspacing=1)
    return figure


ANALYSIS = Analysis(
    label="the scores at landmarks",
    run=lambda given: evaluate_landmarks(given.splits, given.settings, given.label, given.predictor.model.causes),
    needs=Scored,
    supports=frozenset({Feature.COMPETING}),
    kinds=("landmarks",),
    tables={
        "landmark_performance": Exhibit(
            "Performance",
            "Means over the windows that each split can score, with 95% intervals over patients. Higher is better for "
            "AUC and C, and lower for Brier.",
            Heading.PERFORMANCE,
        ),
        "landmark_errors": Exhibit(
            "Brier score after each landmark",
            "With 95% intervals. Lower is better. The difference is the network's less Cox's, paired by patient. "
            + SCORED,
            Heading.PERFORMANCE,
        ),
        "landmark_calibration": Exhibit(
            "Calibration after each landmark",
            "The observed risk within the window over the mean predicted risk, with 95% intervals. Above 1, the "
            "predictions are too low. " + SCORED,
            Heading.CALIBRATION,
        ),
        "landmarks": Exhibit(
            "AUC after each landmark",
            "For an event within the window, among the patients at risk at the landmark, with 95% intervals. Cox is a "
            "regression on the last visit; the difference is the network's AUC less Cox's, paired by patient. "
            + SCORED,
            Heading.PERFORMANCE,
            leads=True,
        ),
    },
    figures={
        "landmarks": Exhibit(
            "Prediction after each landmark",
            "For an event within the window, with 95% intervals, at up to six landmarks. " + SCORED,
            Heading.PERFORMANCE,
            draw=draw,
        ),
    },
)
