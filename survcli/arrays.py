"""The names of the NumPy arrays that every layer passes around."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]
Selector = Indices | Flags | slice  # anything that selects rows
