"""Biganzoli's partial logistic model: in each bin, the odds of the event for those who enter it."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from survcli.cohort import Flags, Floats, Outcome
from survcli.losses.base import Objective
from survcli.losses.binned import BinnedLoss


class LogisticHazardCost(Objective):
    failed: Tensor  # [patients, bins]
    entered: Tensor
    base_logit: Tensor
    rows: Tensor

    def per_patient(self, outputs: Tensor) -> Tensor:
        """The binary cross-entropy, summed over the bins that the patient entered."""
        logit = outputs + self.base_logit
        return self.rows * (self.entered * torch.nn.functional.softplus(logit) - self.failed * logit).sum(-1)


class LogisticHazard(BinnedLoss):
    label = "the discrete-time logistic likelihood"

    base_logit_: tuple[float, ...] = ()  # of the life table, so that outputs of 0 are right on average

    @property
    def direction(self) -> list[float]:
        return [1.0] * len(self.edges_)

    def learn(self, outcome: Outcome) -> Self:
        binned = super().learn(outcome).replace(edges_=self.edges_for(outcome))
        failed, entered = (each.sum(0) for each in binned._life_table(outcome))
        return binned.replace(base_logit_=tuple(np.log((failed + 0.5) / (entered - failed + 0.5)).tolist()))

    def objective(self, outcome: Outcome, rows: Flags) -> Objective:
        failed, entered = self._life_table(outcome)
        return LogisticHazardCost(
            failed=failed, entered=entered, base_logit=np.array(self.base_logit_), rows=1.0 * rows
        )

    def cumulative_hazard(self, outputs: Floats) -> Floats:
        return np.logaddexp(0, outputs + self.base_logit_).cumsum(1)

    def _life_table(self, outcome: Outcome) -> tuple[Floats, Floats]:
        """A censored patient counts for the share of the bin survived. Follow-up ends at the last edge."""
        edges = np.append(0, self.edges_)
        in_time = outcome.event & (outcome.time <= edges[-1])
        failed = 1.0 * (in_time[:, None] & (np.arange(len(self.edges_)) == self.bin_of(outcome.time)[:, None]))
        return failed, np.maximum(failed, np.clip((outcome.time[:, None] - edges[:-1]) / np.diff(edges), 0, 1))
