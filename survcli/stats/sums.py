"""The arithmetic that the weighted metrics share."""

import numpy as np
from scipy.sparse import csc_array

from survcli.arrays import Floats, Indices

ROUNDING = 1e-9  # of a sum of weights, relative to the unit of weight
ROWS_PER_BLOCK = 2048
FEW_COLUMNS = 16  # These are as quick to sum one by one.
SAME_RISK = 1e-13  # of a risk's own size, or of the median size if that is larger


def running_total(weights: Floats) -> Floats:
    """Row k is the sum of the first k rows, so rows i to j − 1 sum to total[j] − total[i]."""
    total = np.zeros((len(weights) + 1, *weights.shape[1:]))
    if weights.ndim == 2 and weights.shape[1] % 2 == 0 and weights.dtype == float and weights.flags.c_contiguous:
        np.cumsum(weights.view(complex), axis=0, out=total[1:].view(complex))  # two columns in the time of one
    else:
        np.cumsum(weights, axis=0, out=total[1:])
    return total


def column_dots(first: Floats, second: Floats) -> Floats:
    """Return the sum over the rows of the products, for arrays of [..., rows, resamples]."""
    return np.einsum("...ij,...ij->...j", first, second)


def gram(x: Floats, weights: Floats | None = None) -> Floats:
    """Return the sum of the rows' outer products, under weights that are not negative.

    NumPy computes only half of the product of an array with itself. Blocks spare it a weighted copy of the whole.
    """
    if weights is None:
        return x.T @ x
    total, roots = np.zeros((x.shape[1], x.shape[1])), np.sqrt(weights)[:, None]
    for first in range(0, len(x), ROWS_PER_BLOCK):
        block = x[first : first + ROWS_PER_BLOCK] * roots[first : first + ROWS_PER_BLOCK]
        total += block.T @ block
    return total


def sum_by(groups: Indices, values: Floats, count: int) -> Floats:
    """Sum the rows of a vector or a matrix within each of `count` groups."""
    if values.ndim == 1:
        return np.bincount(groups, values, count).astype(float)
    if values.flags.c_contiguous and values.shape[1] > FEW_COLUMNS:
        return csc_array((np.ones(len(groups)), groups, np.arange(len(groups) + 1)), (count, len(groups))) @ values
    return np.column_stack([sum_by(groups, column, count) for column in values.T])


def sum_over_ranges(start: Indices, stop: Indices, values: Floats, count: int) -> Floats:
    """Sum, for each of `count` places, the values whose range from `start` up to `stop` holds it."""
    return (sum_by(start, values, count + 1) - sum_by(stop, values, count + 1)).cumsum()[:-1]


def count_up_to(steps: np.ndarray, values: np.ndarray) -> Indices:
    """Count the sorted `steps` up to and including each value. Searching in order is many times faster at scale."""
    order, counts = np.argsort(values), np.empty(len(values), np.intp)
    counts[order] = np.searchsorted(steps, values[order], "right")
    return counts


def ratio(numerator: Floats, denominator: Floats, otherwise: float = np.nan) -> Floats:
    """Return a quotient that is `otherwise` where there is nothing to divide by."""
    result = np.full(np.broadcast_shapes(numerator.shape, denominator.shape), otherwise, float)
    return np.divide(numerator, denominator, out=result, where=denominator > 0)


def risk_ranks(risk: Floats | Indices) -> Indices:
    """Rank the distinct risks from 0. A matrix product can round equal patients differently, and they stay tied."""
    if risk.dtype == np.intp and len(risk) and risk.min() >= 0 and risk.max() < len(risk):  # it is a rank already
        return risk.astype(np.intp, copy=False)
    distinct, rank = np.unique(risk, return_inverse=True)
    if len(distinct) < 2:
        return rank
    size = np.maximum(np.minimum(np.abs(distinct[1:]), np.abs(distinct[:-1])), np.median(np.abs(risk)))
    return np.append(0, np.cumsum(~(np.diff(distinct) <= SAME_RISK * size)))[rank]


def lower_quantiles(values: Floats, levels: Floats, weights: Floats | None = None) -> Floats:
    """Return the quantiles that are among the values. A whole weight counts as that many equal values."""
    if weights is None:
        return np.quantile(values, levels, method="lower")
    distinct, rank = np.unique(values, return_inverse=True)
    totals = np.bincount(rank, weights)
    unit, passed = min(1, totals.mean()), totals.cumsum()
    places = levels * (passed[-1] - unit) + ROUNDING * unit
    return distinct[np.searchsorted(passed, places, "right")]
