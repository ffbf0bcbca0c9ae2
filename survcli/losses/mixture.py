"""`loss=mixture`: a mixture of exponentials, Ciampi and Lechevallier's proposed extension: S(t) = Σ π·exp(−h·t)."""

from typing import Annotated, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor

from survcli.arrays import Flags, Floats
from survcli.losses.base import Objective
from survcli.losses.exponential import crude_rate, exponential_cost
from survcli.losses.likelihood import Likelihood, log_cumulative_hazard
from survcli.outcomes import Outcome

INITIAL_SPREAD = 1.0  # of the components' log hazards about λ0; equal components would never separate


def components_of(outputs: Tensor, log_rates: Tensor) -> tuple[Tensor, Tensor]:
    """Return log h and log π. The outputs are K log hazards, then K − 1 log odds against the last component."""
    log_hazard, log_odds = outputs.split([len(log_rates), len(log_rates) - 1], -1)
    return log_hazard + log_rates, torch.nn.functional.pad(log_odds, (0, 1)).log_softmax(-1)


class MixtureCost(Objective):
    patient_axes: ClassVar = {"time": 0, "event": 0, "rows": 1}

    time: Tensor
    event: Tensor
    rows: Tensor
    log_rates: Tensor

    def per_patient(self, outputs: Tensor) -> Tensor:
        """Return −log Σ π·h^d·exp(−h·t)."""
        log_hazard, log_share = components_of(outputs, self.log_rates)
        return -self.rows * (log_share - exponential_cost(log_hazard, self.time, self.event)).logsumexp(-1)


class Mixture(Likelihood):
    label = "the likelihood of a mixture of exponentials"

    components: Annotated[int, Field(ge=2, le=10)]
    rate_: float = 1.0
    typical_time_: float = 1.0

    @property
    def direction(self) -> list[float]:
        return [1.0] * self.components + [0.0] * (self.components - 1)

    def learn(self, outcome: Outcome) -> Self:
        typical = float(np.median(outcome.time[outcome.time > 0]))
        return super().learn(outcome).replace(rate_=crude_rate(outcome), typical_time_=typical)

    def objective(self, outcome: Outcome, rows: Flags) -> Objective:
        # An event at time 0 would let one component's hazard, and the likelihood, grow without bound.
        time = np.where(outcome.time > 0, outcome.time, self.zero_time_)
        return MixtureCost(
            time=time[:, None], event=1.0 * outcome.event[:, None], rows=1.0 * rows, log_rates=self._log_rates
        )

    def risk(self, outputs: Floats) -> Floats:
        """Return the log cumulative hazard at the median training time."""
        hazard, share = self._components(outputs)
        failed = -(share * np.expm1(-hazard * self.typical_time_)).sum(1)
        return log_cumulative_hazard(failed)

    def survival(self, outputs: Floats, times: Floats, strata: pd.Categorical | None) -> Floats:
        hazard, share = self._components(outputs)
        return (share[:, None] * np.exp(-times[..., None] * hazard[:, None])).sum(-1)

    @property
    def knots(self) -> Floats:
        """A component whose hazard is near zero is a cured share, so the mean is restricted."""
        return self.last_time_ * np.linspace(0, 1, 257)[1:] ** 2

    @property
    def _log_rates(self) -> Floats:
        return np.log(self.rate_) + np.linspace(INITIAL_SPREAD, -INITIAL_SPREAD, self.components)

    def _components(self, outputs: Floats) -> tuple[Floats, Floats]:
        log_hazard, log_share = components_of(torch.tensor(outputs), torch.tensor(self._log_rates))
        return log_hazard.exp().numpy(), log_share.exp().numpy()
