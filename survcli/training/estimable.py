"""A regression learns only from how its terms differ among the patients whom its likelihood compares."""

import numpy as np

from survcli.arrays import Flags, Floats
from survcli.losses.base import Loss
from survcli.outcomes import Outcome
from survcli.stats.risk_sets import RiskSets

ALIASED = 1e-9  # the share of a term's variance that the earlier terms leave unexplained


def compared_rows(outcome: Outcome, loss: Loss) -> RiskSets:
    """Return the sets within which rows are compared: the strata, or under delayed entry a Cox model's risk sets.

    A Cox model's baseline hazard absorbs any term that depends only on time, such as the period of a start/stop row.
    """
    if outcome.entry is None or loss.has_intercept:
        outcome = Outcome(np.ones(len(outcome)), np.ones(len(outcome), bool), outcome.strata)
    return RiskSets(outcome, outcome.any_event)


def covariance_within(sets: RiskSets, x: Floats, rows: Flags | None = None) -> Floats:
    """Return the covariance of the columns of `x` within the sets, among the flagged `rows` or all."""
    counted = np.ones(len(x)) if rows is None else rows.astype(float)
    sizes, sums = sets.at_risk(counted), sets.at_risk(x if rows is None else x * counted[:, None])
    squares = (x.T * (counted * (sets.stop - sets.start))) @ x
    return (squares - (sums.T / np.maximum(sizes, 1)) @ sums) / max(sizes.sum(), 1)


def aliased_terms(covariance: Floats) -> tuple[Flags, Floats]:
    """Flag the terms that the earlier ones determine, by a Cholesky sweep as in R.

    Also return a direction for each, [terms, aliased terms], along which the coefficients can move without any effect.
    """
    factor, aliased = np.zeros_like(covariance), np.zeros(len(covariance), bool)
    for term in range(len(covariance)):
        rest = covariance[term:, term] - factor[term:, :term] @ factor[term, :term]
        aliased[term] = rest[0] < ALIASED
        if not aliased[term]:
            factor[term:, term] = rest / np.sqrt(rest[0])
    directions = np.eye(len(covariance))[:, aliased]
    if aliased.any():
        directions[~aliased] = -np.linalg.solve(
            factor[np.ix_(~aliased, ~aliased)].T, factor[np.ix_(aliased, ~aliased)].T
        )
    return aliased, directions / np.linalg.norm(directions, axis=0)
