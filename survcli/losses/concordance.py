"""`loss=concordance`: the exponential lower bound on concordance (Raykar et al. 2007), as Wulczyn et al. use it."""

import torch
from torch import Tensor

from survcli.arrays import Flags, Floats
from survcli.losses.base import Objective
from survcli.losses.cox import RankingLoss
from survcli.losses.partial_likelihood import RiskSetObjective, pick
from survcli.outcomes import Outcome


class PairCost(RiskSetObjective):
    """The cost is the number of events × the mean of exp(−(f_i − f_j)) over the pairs in which j outlives i's event.

    The sum over pairs is Σ_i exp(−f_i) Σ_j exp(f_j), so there is no matrix of pairs. A pair's weight is w_i·w_j.
    """

    paired_weight: Tensor  # of each case, or 0 if no one outlives it
    pairs: Tensor  # the total weight of each case's pairs
    all_pairs: Tensor

    def arrange(self, only_events: bool) -> None:
        super().arrange(only_events)
        paired_weight = self.case_weight * (self._over_partners(self.rows) > 0)
        pairs = paired_weight * self._over_partners(self.weight)
        total = pairs.sum(1, keepdim=True)
        self.keep(paired_weight=paired_weight, pairs=pairs, all_pairs=total.masked_fill(total == 0, 1))

    @property
    def subtracts(self) -> bool:
        return True

    def forward(self, outputs: Tensor) -> Tensor:
        as_earlier, _, _ = self._terms(outputs)
        return (as_earlier.sum(1) * self._scale()[:, 0]).to(outputs.dtype)

    def per_patient(self, outputs: Tensor) -> Tensor:
        """Return the derivative of the cost by the log of each patient's weight, whose sum is the cost."""
        as_earlier, inverse, hazard = self._terms(outputs)
        mean = as_earlier.sum(1, keepdim=True) / self.all_pairs
        as_later = hazard * self._over_outlived(inverse) - mean * self.weight * self._over_outlived(self.paired_weight)
        as_case = self._scale() * (as_earlier - mean * self.pairs) + mean * self.case_weight
        return self.unsorted(self._scale() * as_later + self.spread(as_case, self.cases), outputs)

    def _terms(self, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each case's sum over its pairs, each case's w·exp(−f), and each patient's w·exp(f)."""
        log_hazard = self.log_hazard(outputs)
        hazard, inverse = log_hazard.exp() * self.weight, torch.exp(-pick(log_hazard, self.cases)) * self.paired_weight
        return inverse * self._over_partners(hazard), inverse, hazard

    def _over_partners(self, values: Tensor) -> Tensor:
        """Return for each case the sum of the rows' `values` over those who outlive it."""
        return self.over_risk_set(values) - self.over_ties(pick(values, self.cases))

    def _over_outlived(self, values: Tensor) -> Tensor:
        """Return for each row the sum of the cases' `values` over those whom it outlives."""
        return self.while_at_risk(values) - self.spread(self.over_ties(values), self.cases)

    def _scale(self) -> Tensor:
        return self.case_weight.sum(1, keepdim=True) / self.all_pairs


class ConcordanceBound(RankingLoss):
    label = "the exponential bound on concordance"

    def objective(self, outcome: Outcome, rows: Flags) -> Objective:
        return PairCost(outcome, rows)

    def risk(self, outputs: Floats) -> Floats:
        """Under proportional hazards, the bound is tightest at half the log hazard ratio."""
        return 2 * outputs[:, 0]
