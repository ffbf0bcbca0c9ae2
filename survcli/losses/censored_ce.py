"""The censored cross-entropy of Wulczyn et al. (2020): a softmax over bins of time."""

import numpy as np
import torch
from torch import Tensor

from survcli.arrays import Flags, Floats
from survcli.losses.base import Objective
from survcli.losses.binned import BinnedLoss, bin_of
from survcli.outcomes import Outcome

IMPOSSIBLE = -1e4  # added to the logit of a bin that the outcome rules out


class CensoredCrossEntropy(Objective):
    allowed: Tensor
    base: Tensor
    rows: Tensor

    def per_patient(self, outputs: Tensor) -> Tensor:
        """−log p(its bin) for an event, and −log p(its bin or a later one) for a censoring."""
        logits = outputs + self.base
        return self.rows * (logits.logsumexp(-1) - (logits + self.allowed).logsumexp(-1))


class CensoredCe(BinnedLoss):
    label = "the censored cross-entropy"

    @property
    def direction(self) -> list[float]:
        return np.linspace(1, -1, len(self.pooled_.edges)).tolist()

    def base_logits(self, outcome: Outcome, edges: Floats) -> Floats:
        """The log probability of each bin, at this cost's minimum: a censored patient leaves before its bin."""
        own = bin_of(outcome.time[:, None], edges) == np.arange(edges.shape[1])
        failed, later = own[outcome.event].sum(0), len(own) - own.sum(0).cumsum()
        hazard = np.append((failed[:-1] + 0.5) / (failed[:-1] + later[:-1] + 1), 1)
        return np.log(hazard * np.append(1, np.cumprod(1 - hazard[:-1])))

    def objective(self, outcome: Outcome, rows: Flags) -> Objective:
        edges, base = self.bins_of(outcome.strata)
        offset = np.arange(edges.shape[1]) - bin_of(outcome.time[:, None], edges)
        possible = np.where(outcome.event[:, None], offset == 0, offset >= 0)
        return CensoredCrossEntropy(allowed=np.where(possible, 0, IMPOSSIBLE), base=base, rows=1.0 * rows)

    def cumulative_hazard(self, logits: Floats, edges: Floats) -> Floats:
        """The last bin takes everyone who is left and says nothing of when; it keeps the hazard before it."""
        hazard = -torch.tensor(logits).log_softmax(1).flip(1).logcumsumexp(1).flip(1).numpy()
        widths = np.diff(edges, prepend=0)
        last = hazard[:, -1] + (hazard[:, -1] - hazard[:, -2]) * widths[:, -1] / widths[:, -2]
        return np.column_stack([hazard[:, 1:], last])
