"""This measures calibration without grouping the patients: by its slope, and by a smooth curve at each horizon."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.data.table.predictions import (
    event_probabilities,
    numbers_in,
    outcome_of,
    survival_columns,
    time_key,
    times_of,
    units_of,
)
from survcli.disclosure import FEWEST_SHOWN
from survcli.evaluation.narrative.validation import calibration_methods
from survcli.evaluation.scoring import followed_times, with_intervals
from survcli.stats.bootstrap import Estimate, wald
from survcli.stats.calibration import Calibration, Hazards, Slope, SmoothCurve, log_hazards, probability
from survcli.stats.horizons import Horizons

DISTANCES = ("ici", "e50", "e90")
CURVE_POINTS = 40
BINS = 25


class SmoothCalibration(NamedTuple):
    metrics: dict[str, Any]
    points: pd.DataFrame  # of the curves and of the histograms of risk, for the calibration figure
    methods: str


def smooth_calibration(predictions: pd.DataFrame, seed: int) -> SmoothCalibration:
    """Return one split's calibration slope, and its slope, ICI, E50 and E90 at each horizon that is scored."""
    predictions = predictions.sort_values("time", kind="stable")  # which keeps the sums over risk sets in the cache
    times = followed_times(predictions)
    calibrations = _calibrations(predictions, times)
    slopes, curves = [each.slope() for each in calibrations], [each.curve() for each in calibrations]
    overall = slopes[-1] if slopes else Slope()
    if calibrations and calibrations[-1].hazards_are is Hazards.PROPORTIONAL:
        overall = calibrations[-1].slope(uses_later_events=True)
    distances, points = np.full((3, 3, len(times)), np.nan), []
    for column, (each, curve) in enumerate(zip(calibrations, curves, strict=True)):
        own, time, weights = each.log_hazard[each.counted], time_key(each.time), each.outcome.weight
        points.append(_histogram(event_probabilities(predictions, times[[column]])[each.counted, 0]).assign(time=time))
        if curve is not None:
            gaps = curve.distances(own, None if weights is None else weights[each.counted], seed)
            distances[..., column] = np.column_stack([gaps.value, gaps.lower, gaps.upper])
            points.append(_curve_points(curve, own).assign(time=time))
    found = {"calibration_slope": wald(overall.value, overall.error)}
    found |= {name: Estimate(*values) for name, values in zip(DISTANCES, distances, strict=True)}
    found["calibration_slope_to"] = wald(*np.reshape([each[:2] for each in slopes], (-1, 2)).T)
    metrics = with_intervals(found, list(map(time_key, times))) | {"calibration_slope_se": overall.error}
    methods = calibration_methods(overall, slopes, [curve for curve in curves if curve is not None])
    return SmoothCalibration(metrics, pd.concat(points) if points else pd.DataFrame(), methods)


def slope_of(predictions: pd.DataFrame) -> Slope:
    """Return the calibration slope at the last horizon that these patients are followed through.

    The slope is that of the predicted log cumulative hazard. Under proportional hazards this is the linear predictor
    plus a constant. The column `risk` would not do, since it can be on any scale.
    """
    last = _calibrations(predictions, followed_times(predictions)[-1:])
    return last[0].slope(uses_later_events=True) if last else Slope()


def _calibrations(predictions: pd.DataFrame, times: Floats) -> list[Calibration]:
    if not len(times):
        return []
    outcome, units, predicted_at = outcome_of(predictions), units_of(predictions), times_of(predictions)
    predicted = log_hazards_at(predictions, predicted_at)
    hazards, columns = Hazards.of(predicted, outcome), np.searchsorted(predicted_at, times)
    pairs = zip(Horizons(outcome, times).statuses(), columns, strict=True)
    return [Calibration(status, predicted[:, column], hazards, units) for status, column in pairs]


def log_hazards_at(predictions: pd.DataFrame, times: Floats) -> Floats:
    """Return log(−log(1 − F)), [rows, times]. Survival is taken as it is stored, which keeps its smallest values."""
    with np.errstate(divide="ignore"):
        if "competing" in predictions:
            hazards = -np.log1p(-event_probabilities(predictions, times).clip(0, 1))
        else:
            hazards = -np.log(numbers_in(predictions, survival_columns(times)).clip(0, 1))
    return np.array([log_hazards(column) for column in hazards.T]).reshape(len(times), len(predictions)).T


def _curve_points(curve: SmoothCurve, log_hazard: Floats) -> pd.DataFrame:
    """Trace the curve over the central 98% of the risks, and never out to the most extreme few patients."""
    ordered = np.sort(log_hazard)
    skipped = min(max(len(ordered) // 100, FEWEST_SHOWN - 1), len(ordered) // 4)
    grid = np.linspace(ordered[skipped], ordered[-1 - skipped], CURVE_POINTS)
    return pd.DataFrame({"risk": probability(grid), **curve.observed(grid).columns("smooth")})


def _histogram(risks: Floats) -> pd.DataFrame:
    """Count the risks in equal bins. A bin that holds too few patients to be shown is joined to its neighbours."""
    top = min(1, np.ceil(risks.max() * 100 + 1e-9) / 100)
    counts, edges = np.histogram(risks.clip(0, top), BINS, (0, top))
    bins: list[list[Any]] = []
    for place in np.flatnonzero(counts):
        if bins and (bins[-1][2] < FEWEST_SHOWN or counts[place:].sum() < FEWEST_SHOWN):
            bins[-1][1:] = edges[place + 1], bins[-1][2] + counts[place]
        else:
            bins.append([edges[place], edges[place + 1], counts[place]])
    return pd.DataFrame(bins, columns=["bin_start", "bin_end", "patients"])
