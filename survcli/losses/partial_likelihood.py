"""This is Cox's partial likelihood, with Efron's or Breslow's treatment of ties, within strata."""

import numpy as np
import torch
from torch import Tensor

from survcli.arrays import Flags
from survcli.losses.risk_sets import RiskSets, pick
from survcli.outcomes import Outcome


class PartialLikelihood(RiskSets):
    """The cost is Σ over events of w̄·log(Σ_risk set w·e^f − j/d · Σ_tied w·e^f) − w·f, as in R's `coxph`.

    The event is the j-th, from 0, of d tied ones, whose mean weight is w̄. Breslow's form leaves out the j/d term.
    """

    gone: Tensor  # j/d
    tie_weight: Tensor  # w̄

    def __init__(self, outcome: Outcome, rows: Flags, efron: bool, **more: np.ndarray) -> None:
        self.efron = efron
        super().__init__(outcome, rows, **more)

    def arrange(self, only_events: bool) -> None:
        super().arrange(only_events)
        self.corrects_ties = self.efron and self.has_ties
        if not self.has_ties:
            self.keep(tie_weight=self.case_weight)
            return
        before, tied = self.event.cumsum(1) - self.event, self.over_ties(self.event).clamp_min(1)
        self.keep(
            gone=(before - pick(before, self.tie)) / tied * self.event,
            tie_weight=self.over_ties(self.case_weight) / tied * self.event,
        )

    def denominators(self, hazard: Tensor) -> Tensor:
        """Return the sum under each event's logarithm, or 1 where the event is not the member's."""
        total = self.over_risk_set(hazard)
        if self.corrects_ties:
            total = total - self.gone * self.over_ties(pick(hazard, self.cases))
        return torch.addcmul(1 - self.event, total, self.event)

    def baseline_steps(self, hazard: Tensor) -> Tensor:
        """Return how much each case adds to the baseline hazard, given each sorted row's w·e^f."""
        return self.tie_weight / self.denominators(hazard)

    def expected_events(self, hazard: Tensor, steps: Tensor) -> Tensor:
        """Return the events expected of each sorted row, given its w·e^f and each case's step of the baseline."""
        return self._excess(hazard, steps) + self.spread(self.case_weight, self.cases)

    def forward(self, outputs: Tensor) -> Tensor:
        log_hazard = self.log_hazard(outputs)
        logs = self.denominators(log_hazard.exp() * self.weight).log()
        return (self.tie_weight * logs - self.case_weight * pick(log_hazard, self.cases)).sum(1).to(outputs.dtype)

    def per_patient(self, outputs: Tensor) -> Tensor:
        return self.unsorted(self.sorted_shares(self.log_hazard(outputs)), outputs)

    def gradient(self, outputs: Tensor) -> Tensor:
        """Return the events expected of each patient less those observed, which is minus the martingale residual."""
        hazard = self.log_hazard(outputs).exp_().mul_(self.weight)
        return self.unsorted(self._excess(hazard, self.baseline_steps(hazard)), outputs)[..., None]

    def sorted_shares(self, log_hazard: Tensor) -> Tensor:
        """Return each patient's own term, plus the events expected of the patient, less those observed.

        The additions sum to zero. They charge each patient for being in the others' risk sets, which makes
        the shares independent to first order, as standard errors need.
        """
        hazard = log_hazard.exp() * self.weight
        denominators = self.denominators(hazard)
        own = self.over_ties(denominators.log()) / self.over_ties(self.event).clamp_min(1)
        as_case = self.case_weight * (own - pick(log_hazard, self.cases))
        return self._excess(hazard, self.tie_weight / denominators) + self.spread(as_case, self.cases)

    def _excess(self, hazard: Tensor, steps: Tensor) -> Tensor:
        """Return the events expected of each sorted row, less those observed."""
        observed = self.case_weight
        if self.corrects_ties:  # a tied event is at risk for only a part of its own step
            observed = observed + pick(hazard, self.cases) * self.over_ties(steps * self.gone)
        return hazard * self.while_at_risk(steps) - self.spread(observed, self.cases)
