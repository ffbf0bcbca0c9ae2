"""The censored cross-entropy of Wulczyn et al. (2020): a softmax over bins of time."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from survcli.cohort import Flags, Floats, Outcome
from survcli.losses.base import Objective
from survcli.losses.binned import BinnedLoss

IMPOSSIBLE = -1e4  # added to the logit of a bin that the outcome rules out


class CensoredCrossEntropy(Objective):
    allowed: Tensor
    rows: Tensor

    def per_patient(self, outputs: Tensor) -> Tensor:
        """−log p(its bin) for an event, and −log p(its bin or a later one) for a censoring."""
        return self.rows * (outputs.logsumexp(-1) - (outputs + self.allowed).logsumexp(-1))


class CensoredCe(BinnedLoss):
    label = "the censored cross-entropy"

    @property
    def direction(self) -> list[float]:
        return np.linspace(1, -1, len(self.edges_)).tolist()

    def learn(self, outcome: Outcome) -> Self:
        return super().learn(outcome).replace(edges_=self.edges_for(outcome))

    def objective(self, outcome: Outcome, rows: Flags) -> Objective:
        offset = np.arange(len(self.edges_)) - self.bin_of(outcome.time)[:, None]
        possible = np.where(outcome.event[:, None], offset == 0, offset >= 0)
        return CensoredCrossEntropy(allowed=np.where(possible, 0, IMPOSSIBLE), rows=1.0 * rows)

    def cumulative_hazard(self, outputs: Floats) -> Floats:
        """The last bin takes everyone who is left and says nothing of when; it keeps the hazard before it."""
        hazard = -torch.tensor(outputs).log_softmax(1).flip(1).logcumsumexp(1).flip(1).numpy()
        widths = np.diff((0, *self.edges_))
        last = hazard[:, -1] + (hazard[:, -1] - hazard[:, -2]) * widths[-1] / widths[-2]
        return np.column_stack([hazard[:, 1:], last])
