"""This compares the events that happened with those that a model expects over the same time at risk."""

import numpy as np
from scipy.special import gammaincinv

from survcli.arrays import Floats, Indices
from survcli.outcomes import Outcome


def count_interval(outcome: Outcome, expected: Floats, patients: Indices, robust: bool) -> tuple[float, float]:
    """Return the exact 95% Poisson interval of the weighted number of events (Crowson et al. 2016).

    If it is to be `robust`, the count is taken as a multiple of a Poisson count. The multiple allows for the weights,
    and for patients whose counts vary more than their `expected` events explain.
    """
    observed, expected = outcome.weights * outcome.event, outcome.weights * expected
    count, scale = observed.sum(), 1.0
    if robust and expected.any():
        scale = outcome.weights @ expected / expected.sum()
        residuals = np.bincount(patients, observed - expected * count / expected.sum())
        scale = max(scale, residuals @ residuals / count if count else 0)
    lower = gammaincinv(count / scale, 0.025) if count else 0
    return float(scale * lower), float(scale * gammaincinv(count / scale + 1, 0.975))
