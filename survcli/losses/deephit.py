"""`loss=deephit`: one softmax over every cause and bin of time, fitted by likelihood and ranking (Lee et al. 2018).

A last class, whose logit is 0, takes the patients who outlive every bin. The cost is pycox's, times the patients.
"""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Self, cast

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from survcli.arrays import Flags, Floats
from survcli.losses.base import Loss, Objective
from survcli.losses.censored_ce import IMPOSSIBLE
from survcli.losses.competing import CompetingRisks
from survcli.losses.logistic_hazard import LogisticHazard, Multinomial
from survcli.outcomes import Feature, Outcome

TINY = 1e-30


class DeepHitCost(Objective):
    """The cost is α times the likelihood's, plus 1 − α times Σ exp(−(F_i − F_j) / σ) over the pairs, per patient.

    In a pair, j outlives the bin of i's event, and F is the incidence of i's cause by the end of that bin. The term is
    exp(−F_i / σ)·exp(F_j / σ), so each bin needs two sums over the patients, and there is no matrix of pairs.
    """

    patient_axes: ClassVar = {"failed": 0, "outlives": 0, "allowed": 0, "weight": 1}

    failed: Tensor  # [patients, causes, bins]
    outlives: Tensor  # [patients, 1, bins]
    allowed: Tensor  # [patients, classes], which is added to the logits
    base: Tensor  # [causes × bins]
    weight: Tensor  # [members or 1, patients], and 0 outside a member's own patients

    def __init__(self, alpha: float, sigma: float, **arrays: Floats) -> None:
        super().__init__(**arrays)
        self.alpha, self.sigma = alpha, sigma

    def forward(self, outputs: Tensor) -> Tensor:
        likelihood, earlier, later = self._terms(outputs)
        ranking = (earlier.sum(1) * later.sum(1)).sum((1, 2)) / (self.weight.sum(1) + TINY)
        return self.alpha * likelihood.sum(1) + (1 - self.alpha) * ranking

    def per_patient(self, outputs: Tensor) -> Tensor:
        """Return the derivative of the cost by the log of each patient's weight, whose sum is the cost."""
        likelihood, earlier, later = self._terms(outputs)
        total = self.weight.sum(1, keepdim=True) + TINY
        pairs = (earlier * later.sum(1, keepdim=True) + later * earlier.sum(1, keepdim=True)).sum((2, 3)) / total
        ranking = pairs - self.weight / total * pairs.sum(1, keepdim=True) / 2
        return self.alpha * likelihood + (1 - self.alpha) * ranking

    def _terms(self, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each patient's −log likelihood, and the two factors of a pair, [members, patients, causes, bins]."""
        log_shares = torch.nn.functional.pad(outputs + self.base, (0, 1)).log_softmax(-1)
        incidence = log_shares[..., :-1].exp().unflatten(-1, self.failed.shape[1:]).cumsum(-1)
        scaled, weight = (incidence - 0.5) / self.sigma, self.weight[..., None, None]  # centred, for float32's range
        likelihood = -self.weight * (log_shares + self.allowed).logsumexp(-1)
        return likelihood, weight * self.failed * (-scaled).exp(), weight * self.outlives * scaled.exp()


class DeepHit(LogisticHazard):
    """It has the bins and the life table of the logistic hazard, and another meaning for the logits."""

    label = "DeepHit's likelihood and ranking loss"
    stratified = False
    shares_risk_sets = True
    supports = frozenset({Feature.COMPETING, Feature.WEIGHTS})

    alpha: Annotated[float, Field(ge=0, le=1)]
    sigma: Annotated[float, Field(ge=0.01)]

    @property
    def search_space(self) -> dict[str, Any]:
        return {
            "loss.alpha": {"low": 0.1, "high": 1},
            "loss.sigma": {"low": 0.1, "high": 10, "log": True},
            "loss.bins": [5, 10, 20],
        }

    @property
    def direction(self) -> list[float]:
        """Return how the logits move with a log hazard ratio: each by 1, plus the hazard that follows its bin."""
        edges, base = self.bins_of(None)
        hazard = self.hazard_at_edges(base, edges)[0]
        return (1 + hazard[-1] - hazard + np.diff(hazard, prepend=0) / 2).tolist()

    @property
    def competing_form(self) -> type[CompetingRisks]:
        return DeepHitOfCauses

    def learn(self, outcome: Outcome) -> Self:
        return super().learn(replace(outcome, strata=None))

    def base_logits(self, outcome: Outcome, edges: Floats) -> Floats:
        odds = super().base_logits(outcome, edges)
        hazard = np.logaddexp(0, odds).cumsum()
        return odds + hazard[-1] - hazard

    def hazard_at_edges(self, logits: Floats, edges: Floats) -> Floats:
        from_each_on = np.logaddexp.accumulate(np.pad(logits, ((0, 0), (0, 1)))[:, ::-1], 1)[:, ::-1]
        return from_each_on[:, :1] - from_each_on[:, 1:]

    def bind(self, outcome: Outcome, rows: Flags | None = None) -> Objective:
        return Loss.bind(self, outcome, rows)  # The cost takes the weights itself, since a pair has two.

    def objective(self, outcome: Outcome, rows: Flags) -> Objective:
        return self.cost_of([outcome], rows, np.zeros(1))

    def cost_of(self, causes: list[Outcome], rows: Flags, log_shares: Floats) -> DeepHitCost:
        """Return the cost, given the outcome of each cause. A censoring is moved to the nearest edge of a bin."""
        edges, base = self.bins_of(None)
        tables = [self.life_table(own, edges) for own in causes]
        failed = np.stack([own for own, _ in tables], 1)
        outlives = ((tables[0][1] >= 0.5) & ~failed.any(1))[:, None]
        is_censored = failed.sum((1, 2)) == 0
        possible = ((failed > 0) | (is_censored[:, None, None] & ~outlives)).reshape(len(failed), -1)
        return DeepHitCost(
            self.alpha,
            self.sigma,
            failed=failed,
            outlives=outlives.astype(float),
            allowed=np.where(np.column_stack([possible, is_censored]), 0, IMPOSSIBLE),
            base=(base + log_shares).ravel(),
            weight=rows * causes[0].weights,
        )


class DeepHitOfCauses(Multinomial):
    @property
    def label(self) -> str:  # type: ignore[override]
        return f"{self.of_interest.label} for {len(self.losses)} causes"

    def bind(self, outcome: Outcome, rows: Flags | None = None) -> Objective:
        self.of_interest.check(outcome)
        return Loss.bind(self, outcome, rows)

    def objective(self, outcome: Outcome, rows: Flags) -> Objective:
        return cast(DeepHit, self.of_interest).cost_of(self.by_cause(outcome), rows, np.array(self.log_shares_))
