"""What an analysis hands to the report and the run folder."""

import hashlib
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survcli.cohort import Remarks
from survcli.data.table.reader import Reader
from survcli.evaluation.slides.heatmaps import Heatmaps

if TYPE_CHECKING:
    from survcli.evaluation.predictor import Predictor

OUTCOME_COLUMNS = r"^(id|time|event|stratum|visit|target|y_.*)$"


@dataclass
class Results:
    finding: str = ""
    caveats: list[str] = field(default_factory=list)  # sentences that follow any finding
    methods: list[str] = field(default_factory=list)  # how the model was made
    scoring_methods: list[str] = field(default_factory=list)
    remarks: Remarks = field(default_factory=Remarks)
    metrics: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    figures: dict[str, pd.DataFrame] = field(default_factory=dict)  # the points that each figure shows
    predictions: pd.DataFrame | None = None
    predictor: "Predictor | None" = None
    training_patients: pd.DataFrame | None = None
    layout: Reader | None = None  # how the table was read
    heatmaps: Heatmaps | None = None

    @property
    def conclusion(self) -> str:
        return " ".join([self.finding, *self.caveats, *self.remarks.alerts])

    @property
    def val_digest(self) -> str | None:
        """The same for runs whose Vl has the same patients and outcomes, and which can be ranked on it."""
        if self.predictions is None:
            return None
        rows = self.predictions[self.predictions["split"] == "val"].filter(regex=OUTCOME_COLUMNS)
        return hashlib.sha256(np.sort(pd.util.hash_pandas_object(rows, index=False)).tobytes()).hexdigest()[:16]


def interval(value: float, lower: float, upper: float, digits: int = 3) -> str:
    """'0.712 (95% CI 0.655 to 0.768)'."""
    shown = (f"{each:.{digits}f}" if abs(each) < 1e7 else f"{each:.2g}" for each in (value, lower, upper))
    return "{} (95% CI {} to {})".format(*shown)
