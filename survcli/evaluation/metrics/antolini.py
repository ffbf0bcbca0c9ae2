"""Antolini's time-dependent concordance compares two patients' curves at the time of the earlier event.

Unlike Harrell's C, it does not need one risk score to hold over the whole follow-up. The curves are known at the
table's times, so each event takes the nearest of those. It is exact if they include every time of an event.
"""

from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from survcli.arrays import Flags, Floats
from survcli.evaluation.metrics.base import SHARE, Better, Resample, Scores, SurvivalMetric
from survcli.outcomes import Feature
from survcli.stats.concordance import Concordance
from survcli.stats.horizons import CasesAndControls
from survcli.stats.sums import ratio

if TYPE_CHECKING:
    from survcli.evaluation.predictions.survival import SurvivalPredictions


def _antolini(predictions: "SurvivalPredictions") -> Scores:
    """Count the pairs once. A resample then moves the index by its rows' first-order influences."""
    outcome, times = predictions.outcome, predictions.times
    nearest = np.searchsorted((times[1:] + times[:-1]) / 2, outcome.time)
    places = np.unique(nearest[outcome.event]).tolist() if len(times) else []

    def concordance(place: int, rows: Flags) -> Concordance:
        own = replace(outcome, event=outcome.event & (nearest == place))
        return Concordance(own[rows], predictions.ranks_at(times[place])[rows])

    pairs, weights = np.zeros((2, 1)), outcome.weights[:, None]
    for place in places:
        # Only the rows that end near this time need their times compared. The others outlast every event here.
        outlasts, is_near = (nearest > place) | outcome.competed, (nearest == place) & ~outcome.competed
        ranks = predictions.ranks_at(times[place])
        later = CasesAndControls(outcome.stratum_codes, ranks, is_near & outcome.event, outlasts)
        pairs += later.totals(weights[later.cases], weights[later.controls])
        pairs += concordance(place, is_near).totals(np.ones((is_near.sum(), 1)))
    index = ratio(*pairs)

    @cache
    def influence() -> Floats:
        shares = np.zeros((2, len(outcome)))
        for place in places:
            rows = (nearest >= place) | outcome.competed
            shares[:, rows] += concordance(place, rows).shares()
        return (shares[0] - index * shares[1]) / pairs[1]

    def scores(drawn: Resample) -> dict[str, Floats]:
        if not pairs[1] or (drawn.counts == 1).all():
            return {"c_td": index.repeat(drawn.counts.shape[1])}
        return {"c_td": (index + influence() @ drawn.counts).clip(0, 1)}

    return scores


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
