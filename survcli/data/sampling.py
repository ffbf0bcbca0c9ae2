"""Dividing a cohort at random: by patient, and stratified by event."""

from collections.abc import Sequence

import numpy as np

from survcli.cohort import Cohort, Indices
from survcli.errors import InputError

VALIDATION_SHARE = 0.3  # of Le, as in the paper


def by_shares(cohort: Cohort, shares: Sequence[float], seed: int) -> Indices:
    """Each row's part, from 0. The parts have the given shares of the patients, and of those with an event."""
    patients, has_event, rank = _shuffled(cohort, seed)
    # Spread each status evenly over (0, 1), so that any stretch of that line is stratified.
    position = (rank + 0.5) / np.where(has_event, has_event.sum(), (~has_event).sum())
    cuts = np.round(np.cumsum(shares) / np.sum(shares) * len(rank))
    return np.searchsorted(cuts, position.argsort(kind="stable").argsort(), "right")[patients]


def by_folds(cohort: Cohort, folds: int, seed: int) -> Indices:
    """Each row's fold, from 0, dealt like cards."""
    patients, has_event, rank = _shuffled(cohort, seed)
    return ((rank + np.where(has_event, 0, has_event.sum())) % folds)[patients]


def set_aside(cohort: Cohort, seed: int) -> tuple[Cohort, Cohort]:
    """Tr and Vl, for a split that has no validation set."""
    validation = by_shares(cohort, [1 - VALIDATION_SHARE, VALIDATION_SHARE], seed) == 1
    if not (cohort.event[validation].any() and cohort.event[~validation].any()):
        raise InputError("there are too few events to set any aside for validation.\nUse model=linear.")
    return cohort[~validation], cohort[validation]


def _shuffled(cohort: Cohort, seed: int) -> tuple[Indices, np.ndarray, Indices]:
    """Each row's patient; whether each patient has an event; and a random rank within that status."""
    patients = cohort.patient_codes
    has_event = np.bincount(patients, cohort.event) > 0
    rng, rank = np.random.default_rng(seed), np.zeros(len(has_event), np.intp)
    for status in (has_event, ~has_event):
        rank[status] = rng.permutation(status.sum())
    return patients, has_event, rank
