"""Biganzoli's partial logistic model: in each bin, the odds of the event for those who enter it."""

import numpy as np
import torch
from torch import Tensor

from survcli.arrays import Flags, Floats
from survcli.losses.base import Objective
from survcli.losses.binned import BinnedLoss, bin_of
from survcli.outcomes import Outcome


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

    @property
    def direction(self) -> list[float]:
        return [1.0] * len(self.pooled_.edges)

    def base_logits(self, outcome: Outcome, edges: Floats) -> Floats:
        failed, entered = (each.sum(0) for each in _life_table(outcome, edges))
        return np.log((failed + 0.5) / (entered - failed + 0.5))

    def objective(self, outcome: Outcome, rows: Flags) -> Objective:
        edges, base = self.bins_of(outcome.strata)
        failed, entered = _life_table(outcome, edges)
        return LogisticHazardCost(failed=failed, entered=entered, base_logit=base, rows=1.0 * rows)

    def cumulative_hazard(self, logits: Floats, edges: Floats) -> Floats:
        return np.logaddexp(0, logits).cumsum(1)


def _life_table(outcome: Outcome, edges: Floats) -> tuple[Floats, Floats]:
    """A censored patient counts for the share of the bin survived. Follow-up ends at the last edge."""
    time, widths = outcome.time[:, None], np.diff(edges, prepend=0)
    in_time = outcome.event[:, None] & (time <= edges[:, -1:])
    failed = 1.0 * (in_time & (np.arange(edges.shape[1]) == bin_of(time, edges)))
    return failed, np.maximum(failed, np.clip((time - edges + widths) / widths, 0, 1))
