"""What an analysis hands to the report and the run folder."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from survcli.cohort import Floats, Remarks
from survcli.data.table.layout import Layout
from survcli.models.base import Model


@dataclass(frozen=True)
class Predictor:
    """A model with what its predictions are reported by, all taken from its training rows."""

    model: Model
    times: Floats
    risk_cuts: Floats
    follow_up: float  # the last training time


@dataclass
class Results:
    conclusion: str = ""
    methods: list[str] = field(default_factory=list)  # how the model was made
    scoring_methods: list[str] = field(default_factory=list)
    remarks: Remarks = field(default_factory=Remarks)
    metrics: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    figures: dict[str, pd.DataFrame] = field(default_factory=dict)  # the points that each figure shows
    predictions: pd.DataFrame | None = None
    predictor: Predictor | None = None
    training_patients: pd.DataFrame | None = None
    layout: Layout | None = None  # how the table was read


def interval(value: float, lower: float, upper: float, digits: int = 3) -> str:
    """'0.712 (95% CI 0.655 to 0.768)'."""
    return f"{value:.{digits}f} (95% CI {lower:.{digits}f} to {upper:.{digits}f})"
