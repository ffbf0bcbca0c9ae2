"""The losses on intervals of time share their bins and their curves."""

from abc import abstractmethod
from typing import Annotated, Self

import numpy as np
import pandas as pd
from pydantic import Field

from survcli.arrays import Floats, Indices
from survcli.cohort import large_strata
from survcli.losses.cox import Borrowing, Cox
from survcli.losses.likelihood import Likelihood
from survcli.outcomes import Outcome
from survcli.settings import Settings

KNOTS_PER_BIN = 16
MIN_EVENTS_PER_BIN = 2  # a stratum with fewer uses the bins of all strata pooled
# A stratum borrows if it cannot tell its hazard while this share of the events happen, and its curve falls this far.
UNSEEN_EVENTS, UNSEEN_FALL = 0.1, 0.05


class Bins(Settings):
    edges: tuple[float, ...]
    base: tuple[float, ...]  # added to the outputs, so that outputs of 0 are right on average
    factors: tuple[float, ...] = ()  # if any, they multiply each bin's hazard in the curves


class BinnedLoss(Likelihood):
    """Bin k is (edge k − 1, edge k]. The cuts are quantiles of the training events' times, fewer if they tie,
    and the bins run from the first training entry to the last training time. Within a bin the hazard is constant.

    Each stratum has cuts and base logits of its own, so the outputs compare patients within it. One with few
    events or short follow-up has the pooled cuts, and the logits of a baseline that borrows from the other strata.
    """

    stratified = True

    bins: Annotated[int, Field(ge=2, le=100)]
    pooled_: Bins = Bins(edges=(), base=())
    strata_: dict[str, Bins] = Field(default_factory=dict)
    borrowing_: dict[str, Borrowing] = Field(default_factory=dict)

    @abstractmethod
    def base_logits(self, outcome: Outcome, edges: Floats) -> Floats:
        """Return the logits that describe these patients without covariates, given `edges` [1, bins]."""

    @abstractmethod
    def logits_of(self, hazards: Floats) -> Floats:
        """Return the logits of a patient with this cumulative hazard within each bin."""

    @abstractmethod
    def hazard_at_edges(self, logits: Floats, edges: Floats) -> Floats:
        """Return −log S at the end of each bin, [patients, bins]."""

    def learn(self, outcome: Outcome) -> Self:
        learned = super().learn(outcome)

        def bins_for(patients: Outcome, edges: Floats) -> Bins:
            return Bins(edges=tuple(edges), base=tuple(learned.base_logits(patients, edges[None])))

        shared, strata = learned._edges(outcome), {}
        cox = Cox(ties="efron")
        if names := large_strata(outcome.strata):
            cox = cox.calibrate(np.zeros((len(outcome), 1)), outcome)
        borrowing = {name: each for name, each in cox.borrowing_.items() if _borrows_much(cox, name, outcome)}
        for name in names:
            if name in borrowing:
                hazards = np.diff(cox.baseline_of(name).at(shared), prepend=0).clip(1e-6)
                strata[name] = Bins(edges=tuple(shared), base=tuple(learned.logits_of(hazards)))
                continue
            own = outcome[np.asarray(outcome.strata == name)]
            enough = own.event.sum() >= MIN_EVENTS_PER_BIN * len(shared)
            edges = learned._edges(own) if enough else shared
            strata[name] = bins_for(own, edges if len(edges) == len(shared) else shared)
        return learned.replace(pooled_=bins_for(outcome, shared), strata_=strata, borrowing_=borrowing)

    def _edges(self, outcome: Outcome) -> Floats:
        first, last = self.first_entry_, self.last_time_
        cuts = np.unique(np.quantile(outcome.time[outcome.event], np.arange(1, self.bins) / self.bins))
        cuts = cuts[(cuts > first) & (cuts < last)]
        return np.append(cuts if len(cuts) else (first + last) / 2, last)

    def bins_of(self, strata: pd.Categorical | None) -> tuple[Floats, Floats]:
        """Return each patient's edges and base logits, [patients or 1, bins]."""
        return self._by_patient("edges", strata), self._by_patient("base", strata)

    def _by_patient(self, part: str, strata: pd.Categorical | None) -> Floats:
        names = [] if strata is None else strata.categories
        options = [*(self.strata_.get(name, self.pooled_) for name in names), self.pooled_]
        return np.array([getattr(each, part) for each in options])[[-1] if strata is None else strata.codes]

    def risk(self, outputs: Floats) -> Floats:
        """Return minus the expected bin, counted from 0, under the pooled base logits."""
        edges, base = self.bins_of(None)
        return -np.exp(-self.hazard_at_edges(outputs + base, edges)[:, :-1]).sum(1)

    def survival(self, outputs: Floats, times: Floats, strata: pd.Categorical | None) -> Floats:
        edges, base = self.bins_of(strata)
        hazard = self.hazard_at_edges(outputs + base, edges)
        if self.pooled_.factors:
            hazard = (np.diff(hazard, prepend=0) * self._by_patient("factors", strata)).cumsum(1)
        return np.exp(-self.interpolated(hazard, edges, times))

    def interpolated(self, hazard: Floats, edges: Floats, times: Floats) -> Floats:
        """Return the cumulative hazard at `times`, given that at the `edges`."""
        bins = bin_of(times, edges)
        before, after, start, end = (
            np.take_along_axis(np.insert(each, 0, first, axis=1), bins + side, 1)
            for each, first in ((hazard, 0), (edges, self.first_entry_))
            for side in (0, 1)
        )
        return before + (after - before) * (times - start).clip(0) / (end - start)

    @property
    def borrowed_spans(self) -> dict[str, list[tuple[float, float]]]:
        return {name: borrowing.spans for name, borrowing in self.borrowing_.items()}

    @property
    def knots(self) -> Floats:
        edges = self.pooled_.edges
        return np.interp(
            np.linspace(0, len(edges), len(edges) * KNOTS_PER_BIN + 1)[1:],
            range(len(edges) + 1),
            (self.first_entry_, *edges),
        )


def _borrows_much(cox: Cox, stratum: str, outcome: Outcome) -> bool:
    if stratum not in cox.strata_:
        return True
    spans = np.array(cox.borrowing_[stratum].spans)
    events = np.diff(np.searchsorted(np.sort(outcome.time[outcome.event]), spans, "right")).sum()
    fall = -np.diff(np.exp(-cox.baseline_of(stratum).at(spans))).sum()
    return bool(events > UNSEEN_EVENTS * outcome.event.sum() and fall > UNSEEN_FALL)


def bin_of(times: Floats, edges: Floats) -> Indices:
    """Return the bin of each of `times` [patients or 1, times], given `edges` [patients or 1, bins].

    The last bin has no end.
    """
    return sum((times > cut[:, None] for cut in edges.T[:-1]), np.zeros((1, 1), np.intp))
