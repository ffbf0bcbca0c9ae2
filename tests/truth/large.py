"""The intervals of a large cohort, which come from a few random parts of it."""

from functools import cache

import numpy as np
import pandas as pd

from survcli.evaluation.compare import MOST_PARTS, score
from survcli.evaluation.predictions.survival import SurvivalPredictions
from tests.support import scores_of
from tests.truth.cohorts import EVERY_TRAIT, INTERVALS, TIMES, Trait
from tests.truth.scores import SETTINGS
from tests.truth.suite import covers, study

PATIENTS = 60_000
POPULATION = 2_000_000
SCORES = ("c_index", "uno_c", "c_td", "ibs", "auc", "brier", "scaled_brier", "observed_expected")
LOW_RISK = -5.5  # a shift of x1, after which 2% have an event
SUBGROUP = 300


def plain(design, size, seed):
    cohort = design.cohort(size, seed)
    return design.predictions(cohort, design.probabilities(cohort))


def rare(design, size, seed):
    patients = design.patients(2 * size, seed)
    cohort = design.observed(design.lifetimes(patients.assign(x1=patients["x1"] + LOW_RISK), seed), seed)
    return design.predictions(cohort, design.probabilities(cohort))


def clustered(design, size, seed):
    """Each cluster has two patients with one lifetime, who are censored apart."""
    lifetimes = design.lifetimes(design.patients(size // 2, seed), seed).rename_axis("cluster").reset_index()
    cohort = design.observed(pd.concat([lifetimes, lifetimes], ignore_index=True), seed)
    return design.predictions(cohort, design.probabilities(cohort)).assign(id=cohort["cluster"], clustered=1)


@cache
def truth(design, simulate):
    return scores_of(simulate(design, POPULATION, 0), np.empty(0) if Trait.ENTRY in design else TIMES)


def coverage(rows, true, seed):
    """The first horizon has the fewest events, and so is the hardest."""
    for name, found in score(SurvivalPredictions(rows), SETTINGS.replace(seed=seed), SCORES).items():
        if found.value.size and not np.isnan(found.value).all():
            yield covers(name, *(np.ravel(each)[0] for each in (found.lower, found.upper, true[name])))


def in_parts(design, seed, simulate):
    rows = simulate(design, PATIENTS, seed)
    assert SurvivalPredictions(rows).part_count(SETTINGS.resamples) > MOST_PARTS
    yield from coverage(rows, truth(design, simulate), seed)


@study(EVERY_TRAIT - {Trait.CROSSING, Trait.TIES, Trait.FOLDS, Trait.DEPENDENT_CENSORING} | INTERVALS, cohorts=100)
def intervals_from_parts(design, seed):
    yield from in_parts(design, seed, plain)


@study(cohorts=100)
def intervals_from_parts_with_rare_events(design, seed):
    yield from in_parts(design, seed, rare)


@study(cohorts=100)
def intervals_from_parts_with_clusters(design, seed):
    yield from in_parts(design, seed, clustered)


@study(cohorts=400)
def a_small_subgroup_of_a_large_cohort(design, seed):
    """It is resampled whole, but only as often as the cohort is."""
    yield from coverage(plain(design, SUBGROUP, seed), truth(design, plain), seed)
