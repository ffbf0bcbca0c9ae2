"""The evaluation of survival predictions alone, whether a run's or another tool's."""

import numpy as np
import pandas as pd

from survcli.data.splits import ROLES
from survcli.data.table.predictions import times_of
from survcli.evaluation.narrative import survival as narrative
from survcli.evaluation.scoring import followed_times, performance_table, score
from survcli.evaluation.section import Section, headline, note
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.survival.policy import evaluate_policy
from survcli.evaluation.survival.risk_groups import calibration, risk_groups


def evaluate_predictions(
    by_split: dict[str, pd.DataFrame], settings: Evaluation, subject: str, ems_horizon: float | None = None
) -> Section:
    """Score each split. Risk groups and calibration are those of the last split, normally `test`."""
    metrics = {role: score(rows, settings, ems_horizon) for role, rows in by_split.items()}
    role, predictions = list(by_split.items())[-1]
    times = followed_times(predictions)
    groups, curves, metrics[role]["log_rank"] = risk_groups(predictions)
    section = Section(
        findings=[
            headline(narrative.performance(subject, role, metrics[role], predictions)),
            note(narrative.unscored_times(role, np.setdiff1d(times_of(predictions), times))),
        ],
        scoring_methods=[narrative.scoring_methods(predictions, times, settings)],
        metrics=dict.fromkeys(ROLES) | metrics,
        tables={"performance": performance_table(metrics, list(by_split)), "risk_groups": groups},
        figures={"risk_groups": curves},
    )
    if len(times):
        section += Section(figures={"calibration": calibration(predictions, times)})
    if "recommended" in predictions:
        section += evaluate_policy(predictions, role, times[-1] if len(times) else predictions["time"].max(), settings)
    return section
