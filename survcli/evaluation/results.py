"""This is everything that a command writes to its run folder."""

import hashlib
from dataclasses import dataclass

import numpy as np
import pandas as pd

from survcli.data.table.reader import Reader
from survcli.evaluation.predictor import Predictor
from survcli.evaluation.section import EXTERNAL, Section

OUTCOME_COLUMNS = r"^(id|time|event|entry|weight|competing|stratum|visit|target|y_.*)$"


@dataclass(frozen=True, eq=False)
class Results(Section):
    """These are the joined sections of a run, with the model and the rows that are saved beside its report."""

    predictions: pd.DataFrame | None = None
    predictor: Predictor | None = None
    training_patients: pd.DataFrame | None = None
    layout: Reader | None = None  # how the table was read

    @property
    def is_external(self) -> bool:
        """Return whether a saved model was applied to another cohort."""
        return EXTERNAL in self.origins

    @property
    def val_digest(self) -> str | None:
        """Return a digest of Vl's patients and outcomes. Runs with the same digest can be ranked on Vl."""
        if self.predictions is None:
            return None
        rows = self.predictions[self.predictions["split"] == "val"].filter(regex=OUTCOME_COLUMNS)
        return hashlib.sha256(np.sort(pd.util.hash_pandas_object(rows, index=False)).tobytes()).hexdigest()[:16]
