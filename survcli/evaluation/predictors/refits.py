"""How far a model's predictions move when it is fitted again to random halves of its patients.

A half's fit differs from the whole's about as much as the whole's differs from the truth. That holds for the variance,
and for much of a penalty's bias too, since half of the patients are shrunk twice as much. Distances are taken on the
scale of log(−log(1 − F)), with F the probability of an event.

A ridge penalty can be of any size, and its bias too. So a regression is refitted without it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort
from survcli.console import progress, quiet
from survcli.evaluation.predictors.remaining import ends_from
from survcli.losses.competing import CompetingRisks, steps_of_incidence
from survcli.losses.likelihood import log_cumulative_hazard
from survcli.models.base import LossModel, Recipe, SurvivalModel
from survcli.training import journal

HALVES = 12
STEPS = 24  # over which competing hazards are integrated. What that misses cancels in a distance.
ROWS_PER_BLOCK = 4096
MOST_ROWS_TRIED = 2000
FULL_SPREAD = 0.7  # Where the halves keep less of the spread between patients, the distances understate the bias.


def on_halves(model: SurvivalModel, learning: Cohort, recipe: Recipe, count: int, seed: int) -> list[SurvivalModel]:
    """Refit the model to random halves of its patients, clusters or matched sets. A half without events is left out.

    The halves are not stratified by outcome, since the number of events is itself uncertain. They are fitted on the
    CPU, and leave no trace in the run's checkpoints, curves or loggers.
    """
    rng, units = np.random.default_rng(seed), learning.units
    size = units.max() + 1
    halves = [np.flatnonzero((rng.permutation(size) < size / 2)[units]) for _ in range(count)]
    halves = [rows for rows in halves if learning.event[rows].any()]
    trainer = recipe.trainer.replace(accelerator="cpu", checkpoint_folder_=None, callbacks=(), logger=(), profiler=())
    refits = []
    with progress(f"Refitting to {count} halves of the patients", len(halves)) as advance, quiet(), journal.paused():
        for refit in model.estimator.refit(model, learning, halves, replace(recipe, trainer=trainer)):
            refits.append(refit)
            advance(1)
    return refits


def rows_tried(patients: Cohort) -> Indices:
    """Return evenly spaced rows, which are enough to summarise the refits."""
    return np.arange(0, len(patients), -(-len(patients) // MOST_ROWS_TRIED))


def spread_kept(model: SurvivalModel, refits: Sequence[SurvivalModel], learning: Cohort) -> float:
    """Return the slope of the refits' mean score on the model's, which is below 1 as far as they are shrunk more."""
    x = model.encode(learning[rows_tried(learning)])
    own, *others = (each.prediction(x, None).risk for each in (model, *refits))
    return float(np.cov(own, np.mean(others, 0))[0, 1] / own.var(ddof=1)) if np.ptp(own) else 1.0


def quantile_for(refits: int, spread: float = 1.0, about_their_mean: bool = False) -> float:
    """Return what turns a root mean square distance into half the width of a 95% interval.

    The widening where little `spread` is kept was chosen on simulations.
    """
    if about_their_mean:  # which is itself uncertain
        return float(stdtrit(refits - 1, 0.975)) * ((refits + 1) / (refits - 1)) ** 0.5
    return float(stdtrit(refits, 0.975)) * max(1, FULL_SPREAD / spread) ** 2


def margins(own: Floats, refitted: Sequence[Floats], quantile: float, about_their_mean: bool = False) -> Floats:
    """Return how far an interval reaches above and below the model's `own` probabilities of an event, [..., 2].

    It is NaN where any probability is 0. One that lies about the refits' mean is stretched to hold the model's own.
    """
    others = np.array(refitted)
    distances = np.where(others * own > 0, log_cumulative_hazard(others) - log_cumulative_hazard(own), np.nan)
    centre = distances.mean(0) * about_their_mean
    reach = quantile * np.sqrt(((distances - centre) ** 2).mean(0))
    return np.stack([np.maximum(centre + reach, 0), np.minimum(centre - reach, 0)], -1)


def probabilities(models: Sequence[LossModel], patients: Cohort, times: Floats) -> Iterator[list[Floats]]:
    """Yield each model's `_probabilities` for one block of rows after another. The models share their inputs."""
    for first in range(0, len(patients), ROWS_PER_BLOCK):
        block = patients[np.arange(first, min(first + ROWS_PER_BLOCK, len(patients)))]
        x, strata = models[0].encode(block), models[0].inputs.strata_of(block.covariates)
        yield [_probabilities(each, x, strata, block, times) for each in models]


def _probabilities(
    model: LossModel, x: Floats, strata: pd.Categorical | None, patients: Cohort, times: Floats
) -> Floats:
    """Return the probability of the event of interest and of any event, [2, rows, times], from each row's start."""
    loss, outputs = model.loss, model.outputs(x)
    start = patients.entry if patients.survived is None else patients.survived
    grid = times
    if loss.competing_causes and not loss.is_subdistribution:
        grid = np.union1d(times, np.linspace(loss.first_entry_ if patients.survived is None else 0, times[-1], STEPS))

    def hazards(at: Floats) -> Floats:
        if loss.competing_causes:
            return cast(CompetingRisks, loss).cumulative_hazards(outputs, at, strata)
        return loss.cumulative_hazard(outputs, at, strata)[None]

    later = hazards(grid[None] if patients.survived is None else ends_from(patients.survived[:, None], grid))
    before = np.zeros((1, 1, 1)) if start is None else hazards(start[:, None])
    if loss.is_subdistribution:
        incidence = (np.exp(-before) - np.exp(-later)) / (1 + np.expm1(-before).sum(0))
    else:
        incidence = steps_of_incidence((later - before).clip(0)).cumsum(2)
    incidence = incidence[..., np.searchsorted(grid, times)]
    return np.array([incidence[0], incidence.sum(0)])


def bounds(survival: Floats, margins: Floats) -> Floats:
    """Return the lower and upper bounds of the survival, [..., 2], given its `margins` on the scale of log(−log S)."""
    return np.where(np.isnan(margins), np.nan, survival[..., None] ** np.exp(margins.clip(max=100)))  # 1 ** NaN is 1
