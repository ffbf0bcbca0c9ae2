"""A cohort is divided at random by patient or by matched set, and stratified by outcome; or a part is drawn."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from survcli.arrays import Indices
from survcli.cohort import Cohort, are_matched_sets
from survcli.errors import InputError

VALIDATION_SHARE = 0.3  # of the training patients, as in the paper
LEAST_EVENT_SHARE = 0.25  # of a sample; with three others to an event, further ones add little
BANDS = 10  # a target with more values than this is stratified by its deciles


def by_shares(cohort: Cohort, shares: Sequence[float], seed: int) -> Indices:
    """Return each row's part, from 0. The parts have the given shares of the patients of each status."""
    patients, status, rank = _shuffled(cohort, seed)
    # Spread each status evenly over (0, 1), so that any stretch of that line is stratified.
    position = (rank + 0.5) / np.bincount(status)[status]
    cuts = np.round(np.cumsum(shares) / np.sum(shares) * len(rank))
    return np.searchsorted(cuts, position.argsort(kind="stable").argsort(), "right")[patients]


def by_folds(cohort: Cohort, folds: int, seed: int) -> Indices:
    """Return each row's fold, from 0, dealt like cards."""
    patients, status, rank = _shuffled(cohort, seed)
    counts = np.bincount(status)
    return ((rank + (counts.cumsum() - counts)[status]) % folds)[patients]


def by_whole_groups(cohort: Cohort, groups: Indices, folds: int, seed: int) -> Indices:
    """Return each row's fold, from 0. Each group, the largest first, joins the fold that has least of its kind.

    That evens out the folds' sizes, and their numbers of each status in each stratum. The seed shakes the order.
    """
    kinds = [np.zeros(len(cohort)), _status(cohort)]
    if cohort.strata:
        kinds.append(pd.factorize(cohort.covariates[cohort.strata])[0] * (kinds[1].max() + 1) + kinds[1])
    counts = np.hstack([pd.crosstab(groups, kind).to_numpy(float) for kind in kinds])
    order = np.argsort(-counts[:, 0] * np.random.default_rng(seed).uniform(0.5, 1, len(counts)))
    counts /= np.sqrt(counts.sum(0))  # as in a chi-square
    held, fold_of = np.zeros((folds, counts.shape[1])), np.zeros(len(counts), np.intp)
    for group in order:
        fold_of[group] = (held @ counts[group]).argmin()
        held[fold_of[group]] += counts[group]
    return fold_of[groups]


def set_aside(cohort: Cohort, seed: int) -> tuple[Cohort, Cohort]:
    """Return the patients to train on and those to validate on, for a split that has no validation set."""
    validation = by_shares(cohort, [1 - VALIDATION_SHARE, VALIDATION_SHARE], seed) == 1
    informative = np.ones(len(cohort), bool) if cohort.has_targets else cohort.event
    if not (informative[validation].any() and informative[~validation].any()):
        raise InputError("there are too few events to set any aside for validation.\nUse model=linear.")
    return cohort[~validation], cohort[validation]


def random_patients(cohort: Cohort, rows: int, seed: int) -> Cohort:
    """Return whole patients or matched sets, drawn at random, who have about so many rows, or else the cohort."""
    if len(cohort) <= rows:
        return cohort
    units = np.arange(len(cohort)) if cohort.clustered and cohort.entry is None else cohort.units
    count = units.max() + 1
    return cohort[np.random.default_rng(seed).permutation(count)[units] < count * rows / len(cohort)]


def with_enough_events(cohort: Cohort, rows: int, seed: int) -> Cohort:
    """Return a sample of so many rows, in which a rare event has more than its share, or else the cohort.

    Each row is then weighted by the inverse of its chance, which leaves sums over pairs or risk sets unbiased.
    Matched sets are drawn whole.
    """
    if len(cohort) <= rows:
        return cohort
    if cohort.strata and are_matched_sets(cohort.covariates[cohort.strata].value_counts().to_numpy()):
        return random_patients(replace(cohort, clustered=False), rows, seed)
    outcome, rng = cohort.stratified_by(None), np.random.default_rng(seed)
    cases, others = np.flatnonzero(outcome.event), np.flatnonzero(~outcome.event)
    if len(cases) >= LEAST_EVENT_SHARE * len(cohort):
        return cohort[np.sort(rng.choice(len(cohort), rows, replace=False))]
    count = min(len(cases), int(LEAST_EVENT_SHARE * rows))
    drawn = np.append(rng.choice(cases, count, replace=False), rng.choice(others, rows - count, replace=False))
    weight = outcome.weights * np.where(outcome.event, len(cases) / max(count, 1), len(others) / (rows - count))
    return replace(cohort, observed=replace(outcome, weight=weight))[np.sort(drawn)]


def _shuffled(cohort: Cohort, seed: int) -> tuple[Indices, Indices, Indices]:
    """Return each row's patient, each patient's status, and a random rank within that status."""
    patients = cohort.units
    status = pd.Series(_status(cohort)).groupby(patients).min().to_numpy()
    rng, rank = np.random.default_rng(seed), np.zeros(len(status), np.intp)
    for each in np.unique(status):
        rank[status == each] = rng.permutation((status == each).sum())
    return patients, status, rank


def _status(cohort: Cohort) -> Indices:
    """Return what every part should have its share of: the events of each cause, or the first target's classes."""
    if not cohort.has_targets:
        competing = cohort.stratified_by(None).competing
        if competing is None:
            return (~cohort.event).astype(np.intp)
        causes = np.where(competing.codes < 0, len(competing.categories), competing.codes).astype(np.intp)
        return np.where(cohort.event, 0, 1 + causes)
    target = cohort.targets.iloc[:, 0]
    if pd.api.types.is_float_dtype(target) and target.nunique() > BANDS:
        target = pd.qcut(target, BANDS, duplicates="drop")
    return pd.factorize(target, sort=True, use_na_sentinel=False)[0]
