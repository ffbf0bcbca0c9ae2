"""Cox's partial likelihood, with Efron's or Breslow's treatment of ties, within strata."""

from typing import Literal, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from survcli.cohort import Flags, Floats, Outcome
from survcli.losses.base import Loss, Objective
from survcli.losses.baseline import Baseline

# Risk sets are summed in float64, which holds a hazard this far below the highest, and its inverse square.
LOG_HAZARD_RANGE = 300.0


class RiskSets(Objective):
    """Patients sorted by stratum, then from the latest time to the earliest, with events last among ties.

    In that order, each patient's risk set is the stratum's rows up to the end of the patient's tie.
    """

    order: Tensor
    event: Tensor  # sorted, and 0 outside a member's rows
    rows: Tensor
    tie: Tensor  # the number of each sorted patient's group: same stratum, time and status
    tie_start: Tensor
    tie_end: Tensor

    def __init__(self, outcome: Outcome, rows: Flags) -> None:
        order = np.lexsort((outcome.event, -outcome.time, outcome.stratum_codes))
        ranked, rows = outcome[order], rows[:, order]
        changes = (np.diff(ranked.stratum_codes) != 0) | (np.diff(ranked.time) != 0) | np.diff(ranked.event)
        starts = np.flatnonzero(np.append(True, changes))
        tie = np.append(0, changes.cumsum())
        super().__init__(
            order=order,
            event=1.0 * ranked.event * rows,
            rows=1.0 * rows,
            tie=tie,
            tie_start=starts[tie],
            tie_end=np.append(starts[1:], len(order))[tie] - 1,
        )
        self.stratum_sizes = np.unique(ranked.stratum_codes, return_counts=True)[1].tolist()

    def log_hazard(self, outputs: Tensor) -> Tensor:
        """The sorted outputs in float64, less their highest."""
        predictor = outputs.squeeze(-1).index_select(1, self.order).double()
        return (predictor - predictor.detach().amax(1, keepdim=True)).clamp_min(-LOG_HAZARD_RANGE)

    def from_latest(self, values: Tensor) -> Tensor:
        """Running sums within each stratum, from the latest time."""
        return torch.cat([stratum.cumsum(1) for stratum in values.split(self.stratum_sizes, 1)], 1)

    def from_earliest(self, values: Tensor) -> Tensor:
        return torch.cat([part.flip(1).cumsum(1).flip(1) for part in values.split(self.stratum_sizes, 1)], 1)

    def over_ties(self, values: Tensor) -> Tensor:
        """For each patient, the sum of `values` over the patient's tie."""
        return torch.zeros_like(values).index_add(1, self.tie, values).index_select(1, self.tie)

    def unsorted(self, values: Tensor) -> Tensor:
        return torch.zeros_like(values).index_copy(1, self.order, values)


class PartialLikelihood(RiskSets):
    """Σ over events of log(Σ_risk set e^f − j/d · Σ_tied e^f) − f, for the j-th of d tied events from 0.

    Breslow's form leaves out the j/d term.
    """

    gone: Tensor  # j/d

    def __init__(self, outcome: Outcome, rows: Flags, efron: bool) -> None:
        super().__init__(outcome, rows)
        before = self.event.cumsum(1) - self.event
        gone = (before - before[:, self.tie_start]) / self.over_ties(self.event).clamp_min(1)
        self.register_buffer("gone", gone * self.event * efron)
        self.corrects_ties = bool(self.gone.any())

    def denominators(self, hazard: Tensor) -> Tensor:
        """The sum under each event's logarithm, and 1 for everyone else."""
        total = self.from_latest(hazard).index_select(1, self.tie_end)
        if self.corrects_ties:
            total = total - self.gone * self.over_ties(hazard)
        return torch.where(self.event > 0, total, 1.0)

    def forward(self, outputs: Tensor) -> Tensor:
        log_hazard = self.log_hazard(outputs)
        terms = self.denominators(log_hazard.exp() * self.rows).log() - self.event * log_hazard
        return terms.sum(1).to(outputs.dtype)

    def per_patient(self, outputs: Tensor) -> Tensor:
        """A patient's own term, plus the events expected of the patient, less those observed.

        The additions sum to zero. They charge each patient for being in the others' risk sets, which makes
        the shares independent to first order, as standard errors need.
        """
        log_hazard = self.log_hazard(outputs)
        hazard = log_hazard.exp() * self.rows
        denominators = self.denominators(hazard)
        own = self.over_ties(denominators.log()) / self.over_ties(self.event).clamp_min(1) - log_hazard
        steps = self.event / denominators
        exposure = self.from_earliest(steps).index_select(1, self.tie_start) - self.over_ties(steps * self.gone)
        return self.unsorted(self.event * (own - 1) + hazard * exposure).to(outputs.dtype)


class Cox(Loss):
    label = "Cox's partial likelihood"
    assumes = "proportional hazards"
    stratified = True
    has_intercept = False

    ties: Literal["efron", "breslow"]
    baseline_: Baseline | None = None

    def learn(self, outcome: Outcome) -> Self:
        return self

    def calibrate(self, outputs: Floats, outcome: Outcome) -> Self:
        return self.replace(baseline_=Baseline.estimate(self.risk(outputs), outcome, self.ties == "efron"))

    def objective(self, outcome: Outcome, rows: Flags) -> Objective:
        return PartialLikelihood(outcome, rows, self.ties == "efron")

    def survival(self, outputs: Floats, times: Floats, strata: pd.Categorical | None) -> Floats:
        assert self.baseline_ is not None
        return self.baseline_.survival(self.risk(outputs), times, strata)

    @property
    def knots(self) -> Floats | None:
        return None if self.baseline_ is None else self.baseline_.knots
