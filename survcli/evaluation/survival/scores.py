"""This is the evaluation of survival predictions alone, whether a run's or another tool's."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd

from survcli.data.roles import ROLES
from survcli.data.table.predictions import outcome_of, patients_of, times_of
from survcli.evaluation.estimand import Estimand
from survcli.evaluation.narrative import estimand as about_estimand
from survcli.evaluation.narrative import survival as narrative
from survcli.evaluation.narrative import validation as about_validation
from survcli.evaluation.scoring import followed_times, metric_names, performance_table, score
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.survival.calibration import calibration_at_times, calibration_of_counts
from survcli.evaluation.survival.censoring import describe_censoring, with_censoring
from survcli.evaluation.survival.chance import against_chance
from survcli.evaluation.survival.comparator import against_comparator
from survcli.evaluation.survival.decision_curve import decision_curves
from survcli.evaluation.survival.policy import evaluate_policy
from survcli.evaluation.survival.risk_groups import describe_risk_groups
from survcli.evaluation.survival.sites import by_site
from survcli.evaluation.survival.smooth_calibration import SmoothCalibration, smooth_calibration
from survcli.evaluation.survival.subsets import by_subgroup
from survcli.findings import Finding, caveat, headline, note
from survcli.process import usable_cores
from survcli.stats.horizons import still_followed

ROWS_FOR_THREADS = 2000
MOST_THREADS = 2  # One split has about half of the work, so more would add little but memory.


def evaluate_predictions(
    by_split: dict[str, pd.DataFrame], settings: Evaluation, subject: str, ems_horizon: float | None = None
) -> Section:
    """Score each split. Risk groups and calibration are those of the last split, normally `test`."""
    by_split = {role: with_censoring(rows) for role, rows in by_split.items()}
    metrics, smooth = _score_splits(by_split, settings, ems_horizon)
    role, predictions = list(by_split.items())[-1]
    outcome, times, estimand = outcome_of(predictions), followed_times(predictions), estimand_of(predictions)
    groups, test = describe_risk_groups(predictions, times, is_held_out=role == "test")
    metrics[role] |= test
    performance = performance_table(metrics, list(by_split), metric_names(predictions))
    section = Section(
        findings=[
            against_chance(subject, role, metrics[role], predictions, estimand, settings.time_unit_),
            caveat(about_estimand.quantity(estimand)),
            note(about_estimand.not_reported(estimand, "expected_events" in predictions)),
        ],
        scoring_methods=[
            about_estimand.quantity(estimand),
            narrative.scoring_methods(predictions, times, settings, estimand),
        ],
        metrics=dict.fromkeys(ROLES) | metrics,
        tables={"performance": performance},
    )
    section += groups
    if outcome.entry is None:
        section += Section([_unscored(name, rows, name == role, settings) for name, rows in by_split.items()])
    elif "expected_events" in predictions:
        section += Section(figures={"calibration": calibration_of_counts(predictions)})
    section += about_calibration(metrics[role], role, predictions, settings.time_unit_)
    section += Section(scoring_methods=[smooth[role].methods])
    if len(times):
        points = pd.concat([calibration_at_times(predictions, times), smooth[role].points], ignore_index=True)
        section += Section(figures={"calibration": points.astype({"n": "Int64", "patients": "Int64"})})
        section += decision_curves(predictions, times, settings)
        section += describe_censoring(predictions, metrics[role], settings.time_unit_)
    section += against_comparator(by_split, settings) + by_subgroup(predictions, settings) + by_site(by_split, settings)
    if "recommended" in predictions:
        section += evaluate_policy(predictions, role, settings)
    return section


def _score_splits(
    by_split: dict[str, pd.DataFrame], settings: Evaluation, ems_horizon: float | None
) -> tuple[dict[str, dict[str, Any]], dict[str, SmoothCalibration]]:
    """Return each split's metrics and its smooth calibration. On long arrays, NumPy lets threads work at once."""
    # Ids only group the rows here, which numbers do much faster than text.
    by_split = {role: rows.assign(id=pd.factorize(rows["id"])[0]) for role, rows in by_split.items()}
    is_large = sum(map(len, by_split.values())) >= ROWS_FOR_THREADS
    with ThreadPoolExecutor(min(usable_cores(), MOST_THREADS) if is_large else 1) as pool:
        scoring = {role: pool.submit(score, _unshared(rows), settings, ems_horizon) for role, rows in by_split.items()}
        fits = {
            role: pool.submit(smooth_calibration, _unshared(rows), settings.seed) for role, rows in by_split.items()
        }
        try:
            smooth = {role: fit.result() for role, fit in fits.items()}
            return {role: scoring[role].result() | smooth[role].metrics for role in by_split}, smooth
        finally:
            pool.shutdown(cancel_futures=True)


def _unshared(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the table with labels of its own, since pandas indexes them on first use, which is unsafe in threads."""
    return rows.reset_index(drop=True).set_axis(list(rows), axis=1)


def about_calibration(metrics: dict[str, Any], role: str, predictions: pd.DataFrame, unit: str | None) -> Section:
    """Put calibration in the conclusion, unless it is that of the model's own patients, which says little."""
    lacking = about_validation.not_estimated(metrics, len(times_of(predictions)) > 0, "entry" in predictions, unit)
    if role != "test":
        return Section([note(lacking)])
    faults = about_validation.wrong_on_average(metrics, unit), about_validation.wrong_spread(metrics)
    return Section([note(lacking), headline(about_validation.calibration(metrics, unit)), *faults])


def _unscored(role: str, predictions: pd.DataFrame, is_main: bool, settings: Evaluation) -> Finding:
    """Say which horizons a split has too few patients for. That qualifies the result, if the user chose them."""
    times = np.setdiff1d(times_of(predictions), followed_times(predictions))
    text = about_validation.unscored_times(
        role, times, still_followed(outcome_of(predictions), times), settings.time_unit_
    )
    return caveat(text) if is_main and settings.times else note(text)


def estimand_of(predictions: pd.DataFrame) -> Estimand:
    return Estimand.of(outcome_of(predictions), patients_of(predictions))
