"""What the losses on intervals of time share."""

from abc import abstractmethod
from typing import Annotated, Self

import numpy as np
import pandas as pd
from pydantic import Field

from survcli.arrays import Floats, Indices
from survcli.cohort import large_strata
from survcli.losses.base import Loss
from survcli.outcomes import Outcome
from survcli.settings import Settings

KNOTS_PER_BIN = 16
MIN_EVENTS_PER_BIN = 2  # a stratum with fewer uses the bins of all strata pooled


class Bins(Settings):
    edges: tuple[float, ...]
    base: tuple[float, ...]  # added to the outputs, so that outputs of 0 are right on average


class BinnedLoss(Loss):
    """Bin k is (edge k − 1, edge k]. The cuts are quantiles of the training events' times, fewer if they tie,
    and the last edge is the last training time. Within a bin the hazard is constant.

    Each stratum has cuts and base logits of its own, so the outputs compare patients within it.
    """

    stratified = True

    bins: Annotated[int, Field(ge=2, le=100)]
    pooled_: Bins = Bins(edges=(), base=())
    strata_: dict[str, Bins] = Field(default_factory=dict)

    @abstractmethod
    def base_logits(self, outcome: Outcome, edges: Floats) -> Floats:
        """The logits that describe these patients without covariates, given `edges` [1, bins]."""

    @abstractmethod
    def cumulative_hazard(self, logits: Floats, edges: Floats) -> Floats:
        """−log S at the end of each bin, [patients, bins]."""

    def learn(self, outcome: Outcome) -> Self:
        last = float(outcome.time.max())

        def bins_for(patients: Outcome, edges: Floats) -> Bins:
            return Bins(edges=tuple(edges), base=tuple(self.base_logits(patients, edges[None])))

        shared, strata = self._edges(outcome, last), {}
        for name in large_strata(outcome.strata):
            own = outcome[np.asarray(outcome.strata == name)]
            enough = own.event.sum() >= MIN_EVENTS_PER_BIN * len(shared)
            edges = self._edges(own, last) if enough else shared
            strata[name] = bins_for(own, edges if len(edges) == len(shared) else shared)
        return super().learn(outcome).replace(pooled_=bins_for(outcome, shared), strata_=strata)

    def _edges(self, outcome: Outcome, last: float) -> Floats:
        cuts = np.unique(np.quantile(outcome.time[outcome.event], np.arange(1, self.bins) / self.bins))
        cuts = cuts[(cuts > 0) & (cuts < last)]
        return np.append(cuts if len(cuts) else last / 2, last)

    def bins_of(self, strata: pd.Categorical | None) -> tuple[Floats, Floats]:
        """Each patient's edges and base logits, [patients or 1, bins]."""
        names = [] if strata is None else strata.categories
        options = [*(self.strata_.get(name, self.pooled_) for name in names), self.pooled_]
        chosen = [-1] if strata is None else strata.codes
        return np.array([each.edges for each in options])[chosen], np.array([each.base for each in options])[chosen]

    def risk(self, outputs: Floats) -> Floats:
        """Minus the expected bin, counted from 0, under the pooled base logits."""
        edges, base = self.bins_of(None)
        return -np.exp(-self.cumulative_hazard(outputs + base, edges)[:, :-1]).sum(1)

    def survival(self, outputs: Floats, times: Floats, strata: pd.Categorical | None) -> Floats:
        edges, base = self.bins_of(strata)
        bins, hazard = bin_of(times, edges), self.cumulative_hazard(outputs + base, edges)
        before, after, start, end = (
            np.take_along_axis(np.pad(each, ((0, 0), (1, 0))), bins + side, 1)
            for each in (hazard, edges)
            for side in (0, 1)
        )
        return np.exp(-before - (after - before) * (times - start) / (end - start))

    @property
    def knots(self) -> Floats:
        edges = self.pooled_.edges
        return np.interp(
            np.linspace(0, len(edges), len(edges) * KNOTS_PER_BIN + 1)[1:], range(len(edges) + 1), (0, *edges)
        )


def bin_of(times: Floats, edges: Floats) -> Indices:
    """For `times` [patients or 1, times] and `edges` [patients or 1, bins]. The last bin has no end."""
    return sum((times > cut[:, None] for cut in edges.T[:-1]), np.zeros((1, 1), np.intp))
