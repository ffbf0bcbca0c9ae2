"""`loss=censored_ce`: the censored cross-entropy of Wulczyn et al. (2020), a softmax over bins of time."""

from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from survcli.arrays import Flags, Floats
from survcli.losses.base import Objective
from survcli.losses.binned import BinnedLoss, Bins, bin_of
from survcli.outcomes import Feature, Outcome

PRIOR_EVENTS = 0.5  # keeps a hazard above zero in a bin without events
IMPOSSIBLE = -1e4  # added to the logit of a bin that the outcome rules out


class CensoredCrossEntropy(Objective):
    patient_axes: ClassVar = {"allowed": 0, "base": 0, "rows": 1}

    allowed: Tensor
    base: Tensor
    rows: Tensor

    def per_patient(self, outputs: Tensor) -> Tensor:
        """Return −log p(its bin) for an event, and −log p(its bin or a later one) for a censoring."""
        logits = outputs + self.base
        return self.rows * (logits.logsumexp(-1) - (logits + self.allowed).logsumexp(-1))


class CensoredCe(BinnedLoss):
    label = "the censored cross-entropy"
    supports = frozenset({Feature.COMPETING, Feature.WEIGHTS})  # it has no term for part of a bin

    @property
    def direction(self) -> list[float]:
        return np.linspace(1, -1, len(self.pooled_.edges)).tolist()

    def base_logits(self, outcome: Outcome, edges: Floats) -> Floats:
        """Return each bin's log probability at this cost's minimum, where a censored patient leaves before its bin."""
        own = bin_of(outcome.time[:, None], edges) == np.arange(edges.shape[1])
        weights = outcome.weights / self.weight_unit_
        failed, later = (weights * outcome.event) @ own, weights.sum() - (weights @ own).cumsum()
        hazard = np.append((failed[:-1] + 0.5) / (failed[:-1] + later[:-1] + 1), 1)
        return np.log(hazard * np.append(1, np.cumprod(1 - hazard[:-1])))

    def logits_of(self, hazards: Floats) -> Floats:
        return np.log(np.append(-np.expm1(-hazards[:-1]), 1)) - np.append(0, hazards[:-1].cumsum())

    def objective(self, outcome: Outcome, rows: Flags) -> Objective:
        edges, base = self.bins_of(outcome.strata)
        offset = np.arange(edges.shape[1]) - bin_of(outcome.time[:, None], edges)
        possible = np.where(outcome.event[:, None], offset == 0, offset >= 0)
        return CensoredCrossEntropy(allowed=np.where(possible, 0, IMPOSSIBLE), base=base, rows=1.0 * rows)

    def calibrate(self, outputs: Floats, outcome: Outcome) -> Self:
        """Scale each bin's hazard so that it expects as many training events as there were.

        The cost takes a censored patient out before its bin, and so overstates every hazard.
        """
        pooled, strata = self._scaled(self.pooled_, outputs, outcome), {}
        # Borrowed logits need no scaling, but the last bin's rate is that of the bin before.
        borrowed = (*[1.0] * (len(pooled.edges) - 1), pooled.factors[-1] / pooled.factors[-2])
        for name, bins in self.strata_.items():
            rows = np.asarray(outcome.strata == name)
            if name in self.borrowing_:
                strata[name] = bins.replace(factors=borrowed)
            else:
                strata[name] = self._scaled(bins, outputs[rows], outcome[rows])
        return self.replace(pooled_=pooled, strata_=strata)

    def _scaled(self, bins: Bins, outputs: Floats, outcome: Outcome) -> Bins:
        edges, weights = np.array([bins.edges]), outcome.weights / self.weight_unit_
        hazards = np.diff(self.hazard_at_edges(outputs + bins.base, edges), prepend=0)
        widths = np.diff(edges, prepend=0)
        share_at_risk = ((outcome.time[:, None] - (edges - widths)) / widths).clip(0, 1)
        expected = weights @ (hazards * share_at_risk)
        observed = np.bincount(bin_of(outcome.time[:, None], edges)[:, 0], weights * outcome.event, len(expected))
        return bins.replace(factors=tuple(((observed + PRIOR_EVENTS) / (expected + PRIOR_EVENTS)).tolist()))

    def hazard_at_edges(self, logits: Floats, edges: Floats) -> Floats:
        """The last bin takes everyone who is left, and says nothing of when. It gets the rate of the bin before."""
        hazard = -torch.tensor(logits).log_softmax(1).flip(1).logcumsumexp(1).flip(1).numpy()
        widths = np.diff(edges, prepend=0)
        last = hazard[:, -1] + (hazard[:, -1] - hazard[:, -2]) * widths[:, -1] / widths[:, -2]
        return np.column_stack([hazard[:, 1:], last])
