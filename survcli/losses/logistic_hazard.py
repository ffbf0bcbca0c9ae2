"""`loss=logistic_hazard`: Biganzoli's partial logistic model, the odds of the event for those who enter each bin."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from survcli.arrays import Flags, Floats
from survcli.errors import InputError
from survcli.losses.base import Objective
from survcli.losses.binned import BinnedLoss, bin_of
from survcli.outcomes import Outcome


class LogisticHazardCost(Objective):
    patient_axes: ClassVar = {"failed": 0, "entered": 0, "base_logit": 0, "rows": 1}

    failed: Tensor  # [patients, bins]
    entered: Tensor
    base_logit: Tensor
    rows: Tensor

    def per_patient(self, outputs: Tensor) -> Tensor:
        """Return the binary cross-entropy, summed over the bins that the patient entered."""
        logit = outputs + self.base_logit
        return self.rows * (self.entered * torch.nn.functional.softplus(logit) - self.failed * logit).sum(-1)


class LogisticHazard(BinnedLoss):
    label = "the discrete-time logistic likelihood"

    @property
    def direction(self) -> list[float]:
        return [1.0] * len(self.pooled_.edges)

    def base_logits(self, outcome: Outcome, edges: Floats) -> Floats:
        weights = outcome.weights / self.weight_unit_
        failed, entered = (weights @ each for each in self.life_table(outcome, edges))
        if outcome.entry is not None:
            entered -= weights @ self.life_table(Outcome(outcome.entry, np.zeros(len(outcome), bool)), edges)[1]
        if (failed > entered * (1 + 1e-9) + 1e-9).any():
            raise InputError(
                "a bin of loss=logistic_hazard has more events than patients at risk, because many enter late in it.\n"
                "Use loss=cox or loss=weibull, or end follow-up earlier with data.censor_at."
            )
        return np.log((failed + 0.5) / (entered - failed + 0.5))

    def logits_of(self, hazards: Floats) -> Floats:
        return np.log(np.expm1(hazards))

    def objective(self, outcome: Outcome, rows: Flags) -> Objective:
        edges, base = self.bins_of(outcome.strata)
        failed, entered = self.life_table(outcome, edges)
        return LogisticHazardCost(failed=failed, entered=entered, base_logit=base, rows=1.0 * rows)

    def hazard_at_edges(self, logits: Floats, edges: Floats) -> Floats:
        return np.logaddexp(0, logits).cumsum(1)

    def life_table(self, outcome: Outcome, edges: Floats) -> tuple[Floats, Floats]:
        """Return in which bin each patient failed, and how much of each bin counts as entered, [patients, bins].

        A censored patient counts for the share of the bin survived. Follow-up ends at the last edge.
        """
        time, widths = outcome.time[:, None], np.diff(edges, prepend=self.first_entry_)
        in_time = outcome.event[:, None] & (time <= edges[:, -1:])
        failed = 1.0 * (in_time & (np.arange(edges.shape[1]) == bin_of(time, edges)))
        return failed, np.maximum(failed, np.clip((time - edges + widths) / widths, 0, 1))
