"""Estimates with their bootstrap intervals, and the one way to compare models.

A comparison always scores the models on the same resamples. Folds share their training patients, so it widens the
interval of a difference between cross-validated predictions.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from survcli.arrays import Floats, Indices
from survcli.data.table.predictions import time_key
from survcli.evaluation.metrics import METRICS, SURVIVAL_METRICS
from survcli.evaluation.predictions.base import Predictions
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.standing import Standing
from survcli.outcomes import Outcome
from survcli.stats.bootstrap import ENOUGH_FOR_PERCENTILES, Estimate, Part, Statistics, bootstrap
from survcli.stats.concordance import Concordance
from survcli.stats.cross_validation import with_training_error

MOST_PARTS = 4  # of a large cohort that are resampled. They tell a standard error to within a few percent.
WIDENED = (
    "Because cross-validated models share their training patients, the bootstrap variance of a difference was doubled, "
    "and any further variance between the folds was added to it."
)


# Rows that share a unit are resampled together: a patient, or a matched set.
Units: TypeAlias = pd.Series | pd.Index | Indices
Names = Collection[str]
P = TypeVar("P", bound=Predictions)


def estimates(
    compute: Statistics, units: Units, settings: Evaluation, parts: Sequence[Part] = ()
) -> dict[str, Estimate]:
    """Estimate what `compute` gives. The interval of a metric is kept inside its range."""
    found = bootstrap(compute, pd.factorize(units)[0], settings.resamples_for(len(units)), settings.seed, parts)
    return found | {name: found[name].within(*METRICS[name].range) for name in found if name in METRICS}


def score(predictions: Predictions, settings: Evaluation, names: Names = ()) -> dict[str, Estimate]:
    """Estimate one model's metrics: all of them, or at least those named."""
    parts = _parts([predictions], lambda own: own[0].statistics(names), settings)
    return estimates(predictions.statistics(names), predictions.units, settings, parts)


def sample_of(predictions: P, settings: Evaluation) -> P:
    """Return random patients who make a large sample at every horizon, or everyone if that would spare little."""
    count = predictions.part_count(settings.resamples_for(len(predictions)))
    if count < 2 * MOST_PARTS:
        return predictions
    rows = np.flatnonzero(_part_numbers(predictions.units, count, settings) < MOST_PARTS)
    return predictions.part(rows, count / MOST_PARTS)


@dataclass(frozen=True)
class Comparison:
    """Each estimate has the models along its first axis."""

    scores: dict[str, Estimate]
    differences: dict[str, Estimate]  # each model's score less the reference's, which is blank for the reference


def compare(
    models: Sequence[Statistics],
    units: Units,
    folds: pd.Series | None,
    settings: Evaluation,
    reference: int = 0,
    parts: Sequence[Part] = (),
) -> Comparison:
    """Compare models of the same rows with one of them, in every metric that they all have."""
    compute = _paired(models, reference)
    found = estimates(compute, units, settings, parts)
    scores = {name: each for name, each in found.items() if _difference(name) in found}
    differences = widened({_difference(name): found[_difference(name)] for name in scores}, compute, folds)
    return Comparison(scores, {name: _within_width(name, differences[_difference(name)]) for name in scores})


def compare_predictions(
    models: Sequence[Predictions], names: Names, settings: Evaluation, reference: int = 0
) -> Comparison:
    """Compare predictions of the same rows. They must already share their censoring weights and their horizons."""
    parts = _parts(models, lambda own: _paired([each.statistics(names) for each in own], reference), settings)
    statistics = [each.statistics(names) for each in models]
    return compare(statistics, models[0].units, models[0].folds, settings, reference, parts)


def harrell_of(outcome: Outcome, risk: Floats) -> Statistics:
    """Return the statistics of a risk that has no table of predictions, which are Harrell's C alone."""
    concordance = Concordance(outcome, risk)
    return lambda weights: {"c_index": concordance.harrell(weights)}


def against_chance(name: str, fixed: Estimate, compute: Statistics, folds: pd.Series | None) -> Standing:
    """Judge a metric against its level of chance. `fixed` has its bootstrap interval, which folds widen."""
    chance = METRICS[name].chance
    assert chance is not None
    value, lower, upper = widened({name: fixed}, compute, folds)[name].numbers()
    return Standing.of(value - chance, lower - chance, upper - chance)


def are_cross_validated(folds: pd.Series | None) -> bool:
    return folds is not None and folds.nunique() > 1


def widened(found: dict[str, Estimate], compute: Statistics, folds: pd.Series | None) -> dict[str, Estimate]:
    """Widen these intervals of what `compute` gives, if the rows come from several `folds`."""
    if not are_cross_validated(folds):
        return found
    members: Floats = pd.get_dummies(pd.factorize(folds)[0]).to_numpy(float)
    shares = members.mean(0)
    each = compute(members / shares)  # a cost is a sum, and so has the scale of the whole
    return {name: with_training_error(estimate, each[name], shares) for name, estimate in found.items()}


def about_widening(folds: pd.Series | None) -> str:
    """Return the methods of a comparison, if it is of cross-validated predictions."""
    return WIDENED if are_cross_validated(folds) else ""


def about_intervals(rows: int, settings: Evaluation) -> str:
    resamples = settings.resamples_for(rows)
    kind = "percentile" if resamples >= ENOUGH_FOR_PERCENTILES else "standard-error"
    return f"The 95% intervals are {kind} intervals from {resamples:,} bootstrap resamples of patients."


def with_intervals(found: dict[str, Estimate], keys: Sequence[str] = ()) -> dict[str, Any]:
    """Lay estimates out for metrics.json, as `x` and `x_ci`. A metric with several values is keyed by `keys`."""
    metrics = {}
    for name, estimate in found.items():
        bounds = np.stack([estimate.lower, estimate.upper], -1)
        for key, values in ((name, estimate.value.tolist()), (f"{name}_ci", bounds.tolist())):
            metrics[key] = dict(zip(keys, values, strict=True)) if estimate.value.ndim else values
    return metrics


def performance_table(metrics: dict[str, Any], splits: list[str], names: dict[str, str]) -> pd.DataFrame:
    rows: dict[str, dict[str, float]] = {}
    for name, label in names.items():
        for split in (split for split in splits if name in metrics[split]):
            value, bounds = metrics[split][name], metrics[split][f"{name}_ci"]
            if isinstance(value, dict):
                lines = {f"{label} at {time}": (value[time], *bounds[time]) for time in value}
            else:
                horizon = metrics[split]["ems_restricted_to"] if name == "ems" else None
                line = f"{label}, restricted to {horizon:g}" if horizon else label
                lines = {} if np.isnan(value) else {line: (value, *bounds)}
            for line, numbers in lines.items():
                rows.setdefault(line, {}).update(zip([split, f"{split}_lower", f"{split}_upper"], numbers, strict=True))
    columns = [f"{split}{part}" for split in splits for part in ("", "_lower", "_upper")]
    return pd.DataFrame(rows.values(), index=pd.Index(rows, name="metric"), columns=columns).reset_index()


def metric_lines(name: str, label: str, times: Floats) -> list[str]:
    """Return the lines that a survival metric has in a table: one, or one for each horizon."""
    return [f"{label} at {time_key(time)}" for time in times] if SURVIVAL_METRICS[name].by_horizon else [label]


def estimate_in(metrics: Mapping[str, Any], name: str) -> Estimate:
    """Read back an estimate that `with_intervals` laid out."""
    return Estimate(*map(np.asarray, (metrics[name], *metrics[f"{name}_ci"])))


def _difference(name: str) -> str:
    return f"{name} difference"


def _within_width(name: str, difference: Estimate) -> Estimate:
    width = np.ptp(METRICS[name].range) if name in METRICS else np.inf
    return difference.within(-width, width)


def _paired(models: Sequence[Statistics], reference: int) -> Statistics:
    def compute(weights: Floats) -> dict[str, Floats]:
        each, found = [model(weights) for model in models], {}
        for name in (name for name in each[0] if all(name in own for own in each)):
            found[name] = scores = np.array([own[name] for own in each])
            with np.errstate(invalid="ignore"):  # two costs may be infinite
                found[_difference(name)] = scores - scores[reference]
            found[_difference(name)][reference] = np.nan
        return found

    return compute


def _parts(
    models: Sequence[Predictions], statistics_of: Callable[[list[Predictions]], Statistics], settings: Evaluation
) -> list[Part]:
    """Divide the rows of a large cohort at random, and return a few parts. Each resample is of one of those."""
    units, count = models[0].units, models[0].part_count(settings.resamples_for(len(models[0])))
    if count == 1:
        return []

    def part(rows: Indices) -> tuple[Statistics, Indices]:
        return statistics_of([each.part(rows, count) for each in models]), pd.factorize(units[rows])[0]

    numbers = _part_numbers(units, count, settings)
    return [partial(part, np.flatnonzero(numbers == number)) for number in range(min(count, MOST_PARTS))]


def _part_numbers(units: Indices, count: int, settings: Evaluation) -> Indices:
    return np.random.default_rng(settings.seed).permutation(units.max() + 1)[units] % count
