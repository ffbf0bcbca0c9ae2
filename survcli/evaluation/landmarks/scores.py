"""This module scores the rows of predictions.csv in each window after each landmark."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from survcli.arrays import Floats, Indices
from survcli.data.roles import ROLES
from survcli.data.table.predictions import incidence_columns, survival_columns, time_key
from survcli.errors import InputError
from survcli.evaluation import scoring
from survcli.evaluation.folds import cross_validated
from survcli.evaluation.landmarks.columns import Window, censoring_column, windows_of
from survcli.evaluation.narrative import landmarks as narrative
from survcli.evaluation.narrative.folds import widened
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.standing import Standing
from survcli.evaluation.survival import chance
from survcli.evaluation.survival.censoring import COLUMN as CENSORING
from survcli.evaluation.survival.censoring import sharing_censoring
from survcli.findings import Claim, caveat, note
from survcli.stats.bootstrap import Estimate, Statistics
from survcli.stats.landmarks import last_visits

FEWEST = 5  # events within a window, and patients followed beyond it
METRICS = ("auc", "brier", "brier_km", "c_index", "observed_expected")
PAIRED = ("auc", "brier", "c_index")  # these are reported as differences from the Cox model too
COMPARED = {"mean_auc": "mean AUC", "mean_c_index": "mean C", "mean_brier": "mean Brier"}
NAMES = COMPARED | {"mean_brier_km": "mean Brier, no covariates", "cost": "cost"}


@dataclass(frozen=True)
class AtRisk:
    """These are the patients at risk at a window's landmark. Each is represented by their last visit until then."""

    window: Window
    rows: Indices
    predictions: pd.DataFrame  # those rows
    may_follow_predictions: bool = True  # the censoring weights; among runs they may not, since they are shared

    @classmethod
    def of(cls, predictions: pd.DataFrame, window: Window) -> "AtRisk":
        visit, time = predictions["visit"].to_numpy(float), predictions["time"].to_numpy(float)
        rows = last_visits(visit, time, pd.factorize(predictions["id"])[0], window.landmark)
        return cls(window, rows, predictions.iloc[rows])

    @property
    def time(self) -> pd.Series:
        return self.predictions["time"] - self.window.landmark

    @property
    def event(self) -> pd.Series:
        """Flag the events within the window. Later ones count as censored, so that C too is that of the window."""
        return (self.predictions["event"] == 1) & (self.time <= self.window.length)

    @property
    def obstacle(self) -> str:
        """Say why the window cannot be scored, or return an empty string if it can."""
        if self.event.sum() < FEWEST:
            return f"fewer than {FEWEST} events"
        if (self.time > self.window.length).sum() < FEWEST:
            return f"fewer than {FEWEST} patients followed to the end"
        if self.predictions[self.window.network_column].isna().any():
            return "too few events or too little follow-up in training"
        return ""

    @cached_property
    def tables(self) -> list[pd.DataFrame]:
        """Return the network's predictions as those of a table, and then any of the Cox model.

        They share their censoring weights, which follow the predictions if censoring does and no covariate shows it.
        """
        times, window = np.array([self.window.length]), self.window
        common = self.predictions.rename(columns={censoring_column(window.landmark): CENSORING})
        common = common.filter(["fold", "competing", CENSORING]).assign(time=self.time, event=self.event)
        tables = []
        for _, risk in self.predictions.filter([window.network_column, window.cox_column]).astype(float).items():
            curve = (
                {incidence_columns(times)[0]: risk} if "competing" in common else {survival_columns(times)[0]: 1 - risk}
            )
            if risk.notna().all():
                tables.append(common.assign(risk=risk, **curve))
        return sharing_censoring(tables) if self.may_follow_predictions else tables

    def statistics(self, table: pd.DataFrame) -> Statistics:
        """Return the metrics of one of the `tables`, for weights of all the rows of predictions.csv."""
        compute = scoring.statistics(table, np.array([self.window.length]))
        return lambda weights: {name: x.ravel() for name, x in compute(weights[self.rows]).items() if name in METRICS}


def evaluate_landmarks(
    by_split: dict[str, pd.DataFrame], settings: Evaluation, subject: str, causes: list[str]
) -> Section:
    """Score each split. The table and the figure of the windows are those of the last split, normally `test`."""
    metrics, tables, standings = {}, {}, {}
    for role, rows in by_split.items():
        scored = _scored(rows)
        metrics[role], tables[role], standings[role] = _score(rows, scored, role == "test", settings)
    skipped: dict[tuple[float, float], str] = {each.window: each.obstacle for each in _windows(rows) if each.obstacle}
    dependent = [each.window for each in scored if CENSORING in each.tables[0]]
    section = Section(
        findings=[
            narrative.performance(subject, role, rows, metrics[role], tables[role], standings[role]),
            *narrative.against_cox(metrics[role], standings[role] is Standing.BETTER),
            *narrative.miscalibration(tables[role]),
            caveat(narrative.dependent_censoring(dependent), Claim.DEPENDENT_CENSORING),
            caveat(narrative.quantity(causes)),
            note(narrative.skipped_windows(role, skipped)),
        ],
        scoring_methods=[
            narrative.scoring_methods(len(rows), role == "test", bool(causes), settings),
            narrative.censoring_methods(dependent),
            widened(rows),
        ],
        metrics=dict.fromkeys(ROLES) | metrics,
        tables={"landmark_performance": scoring.performance_table(metrics, list(by_split), NAMES)},
    )
    if tables[role].empty:
        return section
    discrimination = tables[role].filter(regex="^(landmark|window|at_risk|events)$|auc")
    errors = tables[role].filter(regex="^(landmark|window)$|brier")
    calibration = tables[role].filter(regex="^(landmark|window)$|observed_expected")
    return section + Section(
        tables={"landmarks": discrimination, "landmark_errors": errors, "landmark_calibration": calibration},
        figures={"landmarks": tables[role]},
    )


def mean_statistics(predictions: pd.DataFrame) -> Statistics:
    """Return the network's metrics, each with its mean over the windows that can be scored."""
    return _statistics([replace(each, may_follow_predictions=False) for each in _scored(predictions)], with_cox=False)


def describe_scored(predictions: pd.DataFrame) -> str:
    """Name the windows that can be scored, which must be the same in the runs of a comparison."""
    if not (scored := _scored(predictions)):
        raise InputError("no landmark has enough events among these test patients.\nCompare on more of them.")
    return narrative.named_windows([each.window for each in scored])


def _windows(predictions: pd.DataFrame) -> list[AtRisk]:
    return [AtRisk.of(predictions, window) for window in windows_of(predictions)]


def _scored(predictions: pd.DataFrame) -> list[AtRisk]:
    return [each for each in _windows(predictions) if not each.obstacle]


def _statistics(scored: list[AtRisk], with_cox: bool) -> Statistics:
    """Return each metric in each window, [windows, resamples], and its mean over them."""
    network = [each.statistics(each.tables[0]) for each in scored]
    cox = [each.statistics(each.tables[1]) for each in scored if with_cox]

    def stacked(windows: list[Statistics], weights: Floats) -> dict[str, Floats]:
        found = [compute(weights) for compute in windows]
        return {name: np.array([each[name] for each in found]) for name in METRICS if found}

    def compute(weights: Floats) -> dict[str, Floats]:
        found = stacked(network, weights)
        for name, values in stacked(cox, weights).items():
            if name != "brier_km":
                found[f"cox_{name}"] = values
            if name in PAIRED:
                found[f"{name}_difference"] = found[name] - values
        return found | {f"mean_{name}": values.mean(0) for name, values in found.items()}

    return compute


def _score(
    predictions: pd.DataFrame, scored: list[AtRisk], with_cox: bool, settings: Evaluation
) -> tuple[dict[str, Any], pd.DataFrame, Standing]:
    """Return one split's part of metrics.json, its table of windows, and how it compares with chance."""
    compute, costs = _statistics(scored, with_cox), predictions["cost"].to_numpy(float)
    found = scoring.estimates(lambda weights: compute(weights) | {"cost": costs @ weights}, predictions["id"], settings)
    differences = {name: estimate for name, estimate in found.items() if name.endswith("_difference")}
    found |= cross_validated(differences, compute, predictions.get("fold"))
    found = {name: _within_range(name, estimate) for name, estimate in found.items()}
    table = pd.DataFrame(
        {
            "landmark": [time_key(each.window.landmark) for each in scored],
            "window": [time_key(each.window.length) for each in scored],
            "at_risk": [len(each.rows) for each in scored],
            "events": [int(each.event.sum()) for each in scored],
        }
    )
    by_window = {name: estimate for name, estimate in found.items() if estimate.value.ndim}
    for name, estimate in by_window.items():
        table = table.assign(**estimate.columns(name))

    patients = predictions.drop_duplicates("id")
    metrics: dict[str, Any] = {"n": len(predictions), "patients": len(patients), "events": int(patients["event"].sum())}
    metrics |= scoring.with_intervals({name: each for name, each in found.items() if name not in by_window})
    metrics["landmarks"] = {}
    for landmark, own in table.groupby("landmark", sort=False):
        rows = own.index.to_numpy()
        estimates = {name: Estimate(x.value[rows], x.lower[rows], x.upper[rows]) for name, x in by_window.items()}
        at_risk = {"at_risk": int(own["at_risk"].iloc[0])}
        metrics["landmarks"][landmark] = at_risk | scoring.with_intervals(estimates, own["window"].tolist())
    if not scored:
        return metrics, table, Standing.UNCLEAR
    return metrics, table, chance.standing("mean_auc", metrics, compute, predictions.get("fold"))


def _within_range(name: str, estimate: Estimate) -> Estimate:
    """Keep an interval inside the range of its metric."""
    if name.endswith("_difference"):
        return estimate
    metric = name.removeprefix("mean_").removeprefix("cox_")
    return estimate.within(*scoring.RANGES.get(metric, (-np.inf, np.inf)))
