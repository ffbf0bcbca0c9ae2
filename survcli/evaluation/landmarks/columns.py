"""predictions.csv has a column for each model, landmark and window.

It holds the probability of the event within the window, for a patient who is at risk at the landmark. Each such patient
has the value on the row of their last visit at or before the landmark. All other rows are blank.
"""

import re
from typing import NamedTuple

import pandas as pd

from survcli.data.table.predictions import time_key

NETWORK_COLUMN = re.compile(r"landmark_(-?[\d.]+)_F_([\d.]+)")


class Window(NamedTuple):
    """A window runs for `length` from its `landmark`."""

    landmark: float
    length: float

    @property
    def network_column(self) -> str:
        return f"landmark_{time_key(self.landmark)}_F_{time_key(self.length)}"

    @property
    def cox_column(self) -> str:
        return f"landmark_{time_key(self.landmark)}_cox_F_{time_key(self.length)}"


def censoring_column(landmark: float) -> str:
    """Name the column that the censoring weights follow after a landmark. It is absent if they follow no covariate."""
    return f"landmark_{time_key(landmark)}_censoring_risk"


def windows_of(predictions: pd.DataFrame) -> list[Window]:
    """Return the windows that the table has columns for, by landmark and then by length."""
    matches = filter(None, map(NETWORK_COLUMN.fullmatch, predictions))
    return sorted(Window(float(match[1]), float(match[2])) for match in matches)
