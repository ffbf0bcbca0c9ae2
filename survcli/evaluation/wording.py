"""Phrases that the reports of every kind of outcome share."""

import pandas as pd

from survcli.errors import counted
from survcli.evaluation.settings import Evaluation
from survcli.stats.bootstrap import ENOUGH_FOR_PERCENTILES, default_resamples

PATIENTS = {"train": "training", "val": "validation", "test": "test"}
OPTIMISTIC = "; no patients were kept for testing, so this is optimistic."


def scored_patients(role: str, predictions: pd.DataFrame) -> str:
    """'177 test patients'."""
    kind = "cross-validated" if "fold" in predictions else PATIENTS[role]
    return counted(predictions["id"].nunique(), f"{kind} patient")


def about_intervals(rows: int, settings: Evaluation) -> str:
    resamples = settings.resamples or default_resamples(rows)
    kind = "percentile" if resamples >= ENOUGH_FOR_PERCENTILES else "standard-error"
    return f"The 95% intervals are {kind} intervals from {resamples:,} bootstrap resamples of patients."
