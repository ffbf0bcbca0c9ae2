"""predictions.csv has a column for each model, landmark and window.

It holds the probability of being free of the event through the window, given being free of it at the landmark. Only the
last visit by the landmark of each patient then at risk has a value.
"""

import re
from typing import NamedTuple

import pandas as pd

from survcli.data.table.predictions import time_key

NETWORK_COLUMN = re.compile(r"landmark_(-?[\d.]+)_S_([\d.]+)")


class Window(NamedTuple):
    """A window runs for `length` from its `landmark`."""

    landmark: float
    length: float

    @property
    def network_column(self) -> str:
        return f"landmark_{time_key(self.landmark)}_S_{time_key(self.length)}"

    @property
    def cox_column(self) -> str:
        return f"landmark_{time_key(self.landmark)}_cox_S_{time_key(self.length)}"


def windows_of(predictions: pd.DataFrame) -> list[Window]:
    matches = filter(None, map(NETWORK_COLUMN.fullmatch, predictions))
    return sorted(Window(float(match[1]), float(match[2])) for match in matches)
