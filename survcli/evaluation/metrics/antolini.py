"""Antolini's time-dependent concordance compares two patients' curves at the time of the earlier event.

Unlike Harrell's C, it does not need one risk score to hold over the whole follow-up. The curves are known at the
table's times, so each event takes the nearest of those. It is exact if they include every time of an event.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from survcli.evaluation.metrics.base import SHARE, Better, Scores, SurvivalMetric
from survcli.evaluation.metrics.survival import untied
from survcli.outcomes import Feature
from survcli.stats.concordance import Concordance

if TYPE_CHECKING:
    from survcli.evaluation.predictions.survival import SurvivalPredictions


def _antolini(predictions: "SurvivalPredictions") -> Scores:
    """Count the pairs once. A resample then moves the index by its rows' first-order influences."""
    outcome, times = predictions.outcome, predictions.times
    nearest = np.searchsorted((times[1:] + times[:-1]) / 2, outcome.time)
    pairs = np.zeros((2, len(outcome)))
    for place in np.unique(nearest[outcome.event]) if len(times) else ():
        rows = (nearest >= place) | outcome.competed
        marker = untied(predictions.probabilities(times[[place]])[rows], predictions.risk[rows])[:, 0]
        pairs[:, rows] += Concordance(replace(outcome, event=outcome.event & (nearest == place))[rows], marker).shares()
    concordant, comparable = pairs
    if not comparable.any():
        return lambda drawn: {"c_td": np.full(drawn.counts.shape[1], np.nan)}
    index = concordant.sum() / comparable.sum()
    influence = (concordant - index * comparable) / (comparable.sum() / 2)
    return lambda drawn: {"c_td": (index + influence @ drawn.counts).clip(0, 1)}


METRICS = (
    SurvivalMetric(
        "c_td",
        "Antolini's C",
        Better.HIGHER,
        SHARE,
        chance=0.5,
        follows="uno_c",
        scorer=_antolini,
        supports=frozenset({Feature.COMPETING, Feature.WEIGHTS}),
    ),
)
