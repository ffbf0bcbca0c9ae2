"""What the losses on intervals of time share."""

from abc import abstractmethod
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from survcli.cohort import Floats, Indices, Outcome
from survcli.losses.base import Loss

KNOTS_PER_BIN = 16


class BinnedLoss(Loss):
    """Bin k is (edge k − 1, edge k]. The cuts are quantiles of the training events' times, fewer if they tie,
    and the last edge is the last training time. Within a bin the hazard is constant."""

    bins: Annotated[int, Field(ge=2, le=100)]
    edges_: tuple[float, ...] = ()

    @abstractmethod
    def cumulative_hazard(self, outputs: Floats) -> Floats:
        """−log S at the end of each bin, [patients, bins]."""

    def edges_for(self, outcome: Outcome) -> tuple[float, ...]:
        last = outcome.time.max()
        cuts = np.unique(np.quantile(outcome.time[outcome.event], np.arange(1, self.bins) / self.bins))
        cuts = cuts[(cuts > 0) & (cuts < last)]
        return tuple(np.append(cuts if len(cuts) else last / 2, last).tolist())

    def bin_of(self, time: Floats) -> Indices:
        return np.minimum(np.searchsorted(self.edges_, time), len(self.edges_) - 1)

    def risk(self, outputs: Floats) -> Floats:
        """Minus the expected bin, counted from 0."""
        return -np.exp(-self.cumulative_hazard(outputs)[:, :-1]).sum(1)

    def survival(self, outputs: Floats, times: Floats, strata: pd.Categorical | None) -> Floats:
        edges, bins = np.append(0, self.edges_), self.bin_of(times)
        at_edges = np.pad(self.cumulative_hazard(outputs), ((0, 0), (1, 0)))
        before, after = (np.take_along_axis(at_edges, bins + side, 1) for side in (0, 1))
        return np.exp(-before - (after - before) * (times - edges[bins]) / np.diff(edges)[bins])

    @property
    def knots(self) -> Floats:
        bins = len(self.edges_)
        return np.interp(np.linspace(0, bins, bins * KNOTS_PER_BIN + 1)[1:], range(bins + 1), (0, *self.edges_))
