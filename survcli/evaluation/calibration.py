"""Calibration without grouping the patients: its slope, and a smooth curve at each horizon."""

from typing import TYPE_CHECKING

import numpy as np

from survcli.arrays import Floats
from survcli.stats.bootstrap import Estimate, wald
from survcli.stats.calibration import Calibration, Hazards, Slope
from survcli.stats.horizons import Horizons

if TYPE_CHECKING:
    from survcli.evaluation.predictions.survival import SurvivalPredictions

DISTANCES = ("ici", "e50", "e90")


class SmoothCalibration:
    """One split's regressions of the outcome on the predictions, at each horizon that is scored.

    A slope is that of the predicted log cumulative hazard. Under proportional hazards this is the linear predictor
    plus a constant. The column `risk` would not do, since it can be on any scale.
    """

    def __init__(self, predictions: "SurvivalPredictions") -> None:
        self.at_horizons = _calibrations(predictions, predictions.scored_times)
        self.slopes = [each.slope() for each in self.at_horizons]
        self.curves = [each.curve() for each in self.at_horizons]
        self.overall = self.slopes[-1] if self.slopes else Slope()
        if self.at_horizons and self.at_horizons[-1].hazards_are is Hazards.PROPORTIONAL:
            self.overall = self.at_horizons[-1].slope(uses_later_events=True)

    def estimates(self, seed: int) -> dict[str, Estimate]:
        """Return the overall slope, and the slope, ICI, E50 and E90 at each horizon."""
        distances = np.full((3, 3, len(self.curves)), np.nan)
        for column, (each, curve) in enumerate(zip(self.at_horizons, self.curves, strict=True)):
            if curve is not None:
                weights = None if each.outcome.weight is None else each.outcome.weight[each.counted]
                gaps = curve.distances(each.log_hazard[each.counted], weights, seed)
                distances[..., column] = np.column_stack([gaps.value, gaps.lower, gaps.upper])
        return {
            "calibration_slope": wald(self.overall.value, self.overall.error),
            **{name: Estimate(*values) for name, values in zip(DISTANCES, distances, strict=True)},
            "calibration_slope_to": wald(*np.reshape([each[:2] for each in self.slopes], (-1, 2)).T),
        }


def slope_of(predictions: "SurvivalPredictions") -> Slope:
    """Return the overall slope alone, which needs only the last horizon."""
    last = _calibrations(predictions, predictions.scored_times[-1:])
    return last[0].slope(uses_later_events=True) if last else Slope()


def _calibrations(predictions: "SurvivalPredictions", times: Floats) -> list[Calibration]:
    if not len(times):
        return []
    if predictions.outcome.last_free is not None:
        statuses = predictions.at_horizons.statuses()[-len(times) :]
        own = zip(statuses, predictions.log_hazards(times).T, strict=True)
        return [Calibration(*each, Hazards.UNKNOWN, predictions.units) for each in own]
    order = np.argsort(predictions.outcome.time, kind="stable")  # which keeps the sums over risk sets in the cache
    outcome, units = predictions.outcome[order], predictions.units[order]
    predicted = predictions.log_hazards(predictions.times)[order]
    hazards, columns = Hazards.of(predicted, outcome), np.searchsorted(predictions.times, times)
    pairs = zip(Horizons(outcome, times).statuses(), columns, strict=True)
    return [Calibration(status, predicted[:, column], hazards, units) for status, column in pairs]
