"""A level with hardly any events gets an infinite or wild coefficient, which a weak prior holds back.

The prior is put on a whole family of terms: those of one covariate, or of several that interact. It depends only on
the family's part of the linear predictor, so it is the same whatever the units, the reference levels or the formula.
"""

from itertools import compress

import numpy as np

from survcli.arrays import Flags, Floats, Indices
from survcli.data.design import Design

FEW_EVENTS = 5
WILDEST_RATIO = 20  # against the average patient, for a level with fewer than `FEW_EVENTS`
USUAL_SHARE = 0.75  # A number with one value this common is treated as a level and a rarer rest.


def wild_terms(design: Design, x: Floats, event: Flags, coef: Floats) -> Flags:
    """Flag the families in which a level, or a cell of an interaction, has an extreme ratio on few events."""
    families, limit = design.families, np.log(WILDEST_RATIO)
    wild = np.zeros(len(coef), bool)
    for family in np.flatnonzero(np.bincount(families, np.abs(coef) * np.ptp(x, axis=0)) > limit):
        own = families == family
        predictor = x[:, own] @ coef[own]
        is_extreme = np.abs(predictor - predictor.mean()) > limit
        if is_extreme.any():
            variables = [set(column.variables) for column in compress(design.columns, own)]
            margins = {tuple(other <= each for other in variables) for each in variables}
            cells = (_cells(x[:, own][:, list(margin)]) for margin in margins)
            wild[own] = any((np.bincount(cell, event)[cell[is_extreme]] < FEW_EVENTS).any() for cell in cells)
    return wild


def has_few_events(x: Floats, event: Flags) -> bool:
    """Return whether either value of some indicator has so few events that a fold of the rows could lack them."""
    is_low, is_high = x == x.min(0), x == x.max(0)
    fewest = np.minimum(is_low[event].sum(0), is_high[event].sum(0))
    return bool((fewest[(is_low ^ is_high).all(0)] < FEW_EVENTS).any())


def prior(design: Design, x: Floats, shrunk: Flags) -> Floats:
    """Return R, [shrunk terms, terms], such that the prior adds |R coef|² / 2 to the cost.

    That is half the sum of each row's squared part of the predictor, times the row's leverage. The leverages of a
    level's rows add up to about 1, so its log hazard ratio against the average patient has a standard normal prior.
    """
    root = np.zeros((shrunk.sum(), len(shrunk)))
    for family in np.unique(design.families[shrunk]):
        own = design.families == family
        centred = x[:, own] - x[:, own].mean(0)
        leverage = (centred @ np.linalg.pinv(centred.T @ centred, rtol=1e-10, hermitian=True) * centred).sum(1)
        squares, axes = np.linalg.eigh((centred.T * leverage) @ centred)
        root[np.ix_(own[shrunk], own)] = (axes * np.sqrt(squares.clip(0))).T
    return root


def _cells(x: Floats) -> Indices:
    """Number the rows by which of the discrete columns depart from their usual value."""
    departs = np.abs(x - np.quantile(x, 0.5, axis=0, method="lower")) > 1e-9
    has_two_values = ((x - x.min(0) < 1e-9) | (x.max(0) - x < 1e-9)).all(0)
    is_discrete = has_two_values | (departs.mean(0) <= 1 - USUAL_SHARE)
    return np.unique(np.packbits(departs & is_discrete, axis=1), axis=0, return_inverse=True)[1].ravel()
