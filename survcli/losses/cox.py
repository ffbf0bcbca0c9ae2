"""Cox's partial likelihood, with Efron's or Breslow's treatment of ties, within strata."""

from typing import Literal

from torch import Tensor

from survcli.arrays import Flags
from survcli.losses.base import Objective
from survcli.losses.baseline import RankingLoss
from survcli.losses.risk_sets import RiskSets, pick
from survcli.outcomes import Outcome


class PartialLikelihood(RiskSets):
    """Σ over events of log(Σ_risk set e^f − j/d · Σ_tied e^f) − f, for the j-th of d tied events from 0.

    Breslow's form leaves out the j/d term.
    """

    gone: Tensor  # j/d

    def __init__(self, outcome: Outcome, rows: Flags, efron: bool) -> None:
        super().__init__(outcome, rows)
        before = self.event.cumsum(1) - self.event
        gone = (before - pick(before, self.tie)) / self.over_ties(self.event).clamp_min(1)
        self.register_buffer("gone", gone * self.event * efron)
        self.corrects_ties = bool(self.gone.any())

    def denominators(self, hazard: Tensor) -> Tensor:
        """The sum under each event's logarithm; 1 where the event is not the member's."""
        total = pick(self.from_latest(hazard), self.tie_end)
        if self.corrects_ties:
            total = total - self.gone * self.over_ties(pick(hazard, self.cases))
        return total * self.event + (1 - self.event)

    def forward(self, outputs: Tensor) -> Tensor:
        log_hazard = self.log_hazard(outputs)
        terms = self.denominators(log_hazard.exp() * self.rows).log() - self.event * pick(log_hazard, self.cases)
        return terms.sum(1).to(outputs.dtype)

    def per_patient(self, outputs: Tensor) -> Tensor:
        """A patient's own term, plus the events expected of the patient, less those observed.

        The additions sum to zero. They charge each patient for being in the others' risk sets, which makes
        the shares independent to first order, as standard errors need.
        """
        log_hazard = self.log_hazard(outputs)
        hazard = log_hazard.exp() * self.rows
        denominators = self.denominators(hazard)
        own = self.over_ties(denominators.log()) / self.over_ties(self.event).clamp_min(1)
        steps = self.event / denominators
        not_at_risk = pick(hazard, self.cases) * self.over_ties(steps * self.gone)
        as_case = self.event * (own - pick(log_hazard, self.cases) - 1) - not_at_risk
        shares = hazard * self.from_earliest(self.spread(steps, self.tie_end)) + self.spread(as_case, self.cases)
        return self.spread(shares, self.order).to(outputs.dtype)


class Cox(RankingLoss):
    label = "Cox's partial likelihood"
    yields_hazard_ratios = True

    ties: Literal["efron", "breslow"]

    @property
    def efron(self) -> bool:
        return self.ties == "efron"

    def objective(self, outcome: Outcome, rows: Flags) -> Objective:
        return PartialLikelihood(outcome, rows, self.efron)
