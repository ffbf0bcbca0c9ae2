"""Ciampi and Lechevallier's loss: a constant hazard h = λ0·exp(f(z))."""

from typing import Self

import numpy as np
import pandas as pd
from torch import Tensor

from survcli.arrays import Flags, Floats
from survcli.losses.base import Loss, Objective
from survcli.outcomes import Outcome


def exponential_cost(log_rate: Tensor, time: Tensor, event: Tensor) -> Tensor:
    """Negative log-likelihood of each patient under a constant hazard: t·h − d·log h."""
    return time * log_rate.exp() - event * log_rate


def crude_rate(outcome: Outcome) -> float:
    """λ0, the events per unit of follow-up, so that an output of 0 is right on average in any unit."""
    return float(outcome.event.sum() / outcome.time.sum())


class ExponentialCost(Objective):
    time: Tensor
    event: Tensor
    log_rate: Tensor

    def per_patient(self, outputs: Tensor) -> Tensor:
        return exponential_cost(self.log_rate + outputs.squeeze(-1), self.time, self.event)

    def forward(self, outputs: Tensor) -> Tensor:
        """The same sum. Members that share their rows get it as two products, without a term for each patient."""
        if len(self.time) > 1:
            return super().forward(outputs)
        f, time, event = outputs.squeeze(-1), self.time[0], self.event[0]
        return f.exp() @ (time * self.log_rate.exp()) - f @ event - event.sum() * self.log_rate


class Exponential(Loss):
    label = "the exponential likelihood"
    assumes = "constant hazard"
    yields_hazard_ratios = True

    rate_: float = 1.0

    def learn(self, outcome: Outcome) -> Self:
        return super().learn(outcome).replace(rate_=crude_rate(outcome))

    def objective(self, outcome: Outcome, rows: Flags) -> Objective:
        return ExponentialCost(
            time=outcome.time * rows, event=1.0 * outcome.event * rows, log_rate=np.log([self.rate_])
        )

    def survival(self, outputs: Floats, times: Floats, strata: pd.Categorical | None) -> Floats:
        return np.exp(-times * self.rate_ * np.exp(outputs))

    def residual_life(self, outputs: Floats, time: Floats, strata: pd.Categorical | None) -> Floats:
        """1 / h, whatever the time already survived."""
        return np.exp(-outputs[:, 0]) / self.rate_
