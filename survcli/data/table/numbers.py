"""A table's numbers can be most of a machine's memory, so they are taken a few columns at a time."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats, Indices

CELLS_PER_CHUNK = 2**20
CELLS_IN_CACHE = 2**15
MANY_CELLS = 100_000_000  # A table with more keeps its covariates in single precision.
# For each exponent of a float32: the most decimals whose step is no finer than its own, as a power of ten.
DECIMAL_SCALES = 10.0 ** np.floor((150 - np.arange(256)) * np.log10(2)).clip(0)


def by_chunks(numbers: pd.DataFrame) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield the places of a few columns at a time, and their values in their own precision, [columns, rows]."""
    size = CELLS_PER_CHUNK // (len(numbers) + 1) + 1
    for start in range(0, numbers.shape[1], size):
        chunk = numbers.iloc[:, start : start + size]
        dtype = np.float32 if set(chunk.dtypes) == {np.dtype(np.float32)} else float
        yield slice(start, start + size), np.ascontiguousarray(chunk.to_numpy(dtype).T)


def count_each(flags: Flags) -> Indices:
    """Count the flags of each column of a chunk, several times as fast as a sum along the axis does."""
    return np.array([np.count_nonzero(each) for each in flags], np.intp)


def count_blanks(table: pd.DataFrame) -> pd.Series:
    """Count the blanks of each column, a few columns at a time."""
    size = CELLS_PER_CHUNK // (len(table) + 1) + 1
    return pd.concat(table.iloc[:, start : start + size].isna().sum() for start in range(0, table.shape[1] or 1, size))


def widened(values: np.ndarray) -> Floats:
    """Return numbers in double precision as they would be printed, so that 3.22 does not become 3.2200000286."""
    if values.dtype != np.float32:
        return values.astype(float, copy=False)
    flat, result = values.ravel(), np.empty(values.size)
    for start in range(0, len(flat), CELLS_IN_CACHE):
        own = flat[start : start + CELLS_IN_CACHE]
        scale = DECIMAL_SCALES.take((own.view(np.int32) >> 23) & 255)
        rounded = np.divide(np.rint(own * scale), scale, out=result[start : start + CELLS_IN_CACHE])
        longer = np.flatnonzero(rounded.astype(np.float32) != own)  # by one decimal
        rounded[longer] = np.rint(own[longer] * (10 * scale[longer])) / (10 * scale[longer])
    return result.reshape(values.shape)
