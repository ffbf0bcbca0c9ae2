"""The sentences about a model that predicts a class or a number."""

import pandas as pd

from survcli.evaluation.narrative.common import OPTIMISTIC, interval, scored_patients


def target_performance(
    subject: str, role: str, rows: pd.DataFrame, metric: str, estimate: tuple[float, float, float]
) -> str:
    """State how well a model predicts a class or a number. `estimate` is the metric's value and its bounds."""
    ending = "." if role == "test" else OPTIMISTIC
    return f"On {scored_patients(role, rows)}, {subject} has an {metric} of {interval(*estimate)}{ending}"


def unseen_classes(rows: float) -> str:
    return f"{rows:.0f} of the scored rows have a class that the training rows lack." if rows else ""
