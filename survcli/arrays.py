"""The names of the NumPy arrays that every layer passes around, and the length at which they count as long."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]
Selector = Indices | Flags | slice  # anything that selects rows

LARGE_COHORT = 40_000  # rows, from which the work shows its progress, shares the cores, and samples where it can
