"""The exponential lower bound on concordance (Raykar et al. 2007), as Wulczyn et al. use it."""

import torch
from torch import Tensor

from survcli.arrays import Flags, Floats
from survcli.losses.base import Objective
from survcli.losses.baseline import RankingLoss
from survcli.losses.risk_sets import RiskSets, pick
from survcli.outcomes import Outcome


class PairCost(RiskSets):
    """The number of events × the mean of exp(−(f_i − f_j)) over the pairs in which j outlives i's event.

    The sum over pairs is Σ_i exp(−f_i) Σ_j exp(f_j), so there is no matrix of pairs.
    """

    last_partner: Tensor  # of each case, in sorted order
    partners: Tensor

    def __init__(self, outcome: Outcome, rows: Flags) -> None:
        super().__init__(outcome, rows)
        first_tied = self.cases[self.tie]
        has_partners = pick(self.from_latest(self.rows) - self.rows, first_tied) > 0
        self.register_buffer("last_partner", (first_tied - 1).clamp_min(0))
        self.register_buffer(
            "partners", pick(self.from_latest(self.rows), self.last_partner) * has_partners * self.event
        )

    def forward(self, outputs: Tensor) -> Tensor:
        as_earlier, _, _ = self._terms(outputs)
        return (as_earlier.sum(1) * self._scale()[:, 0]).to(outputs.dtype)

    def per_patient(self, outputs: Tensor) -> Tensor:
        """The derivative of the cost by each patient's weight, whose sum is the cost."""
        as_earlier, inverse, hazard = self._terms(outputs)
        mean = as_earlier.sum(1, keepdim=True) / self.partners.sum(1, keepdim=True).clamp_min(1)

        def over_earlier(values: Tensor) -> Tensor:
            return self.from_earliest(self.spread(values, self.last_partner))

        as_later = hazard * over_earlier(inverse) - mean * self.rows * over_earlier(1.0 * (self.partners > 0))
        as_case = self._scale() * (as_earlier - mean * self.partners) + mean * self.event
        return self.spread(self._scale() * as_later + self.spread(as_case, self.cases), self.order).to(outputs.dtype)

    def _terms(self, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each case's sum over its pairs, each case's exp(−f), and each patient's exp(f)."""
        log_hazard = self.log_hazard(outputs)
        hazard, inverse = log_hazard.exp() * self.rows, torch.exp(-pick(log_hazard, self.cases)) * (self.partners > 0)
        return inverse * pick(self.from_latest(hazard), self.last_partner), inverse, hazard

    def _scale(self) -> Tensor:
        return self.event.sum(1, keepdim=True) / self.partners.sum(1, keepdim=True).clamp_min(1)


class ConcordanceBound(RankingLoss):
    label = "the exponential bound on concordance"

    def objective(self, outcome: Outcome, rows: Flags) -> Objective:
        return PairCost(outcome, rows)

    def risk(self, outputs: Floats) -> Floats:
        """Under proportional hazards, the bound is tightest at half the log hazard ratio."""
        return 2 * outputs[:, 0]
