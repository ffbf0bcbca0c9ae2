"""Arithmetic that the weighted metrics share."""

import numpy as np

from survcli.arrays import Floats


def running_total(weights: Floats) -> Floats:
    """Row k is the sum of the first k rows, so rows i to j − 1 sum to total[j] − total[i]."""
    total = np.zeros((len(weights) + 1, *weights.shape[1:]))
    np.cumsum(weights, axis=0, out=total[1:])
    return total


def ratio(numerator: Floats, denominator: Floats, otherwise: float = np.nan) -> Floats:
    """A quotient that is `otherwise` where there is nothing to divide by."""
    result = np.full(np.broadcast_shapes(numerator.shape, denominator.shape), otherwise, float)
    return np.divide(numerator, denominator, out=result, where=denominator > 0)
