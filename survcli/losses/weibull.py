"""Weibull proportional hazards: H(t) = (λ0·t)^k · exp(f(z)), with one shape k for everyone."""

from typing import Self

import numpy as np
import pandas as pd
from scipy import special
from torch import Tensor

from survcli.arrays import Flags, Floats
from survcli.losses.base import Loss, Objective
from survcli.losses.exponential import crude_rate
from survcli.outcomes import Outcome

FAR_TAIL = 500.0  # a cumulative hazard beyond which exp(H) nears overflow


class WeibullCost(Objective):
    log_time: Tensor
    log_scaled_time: Tensor
    event: Tensor
    rows: Tensor

    def per_patient(self, outputs: Tensor) -> Tensor:
        """H(t) − d·log h(t), where h(t) = k·H(t) / t."""
        predictor, log_shape = outputs.unbind(-1)
        log_cumulative = log_shape.exp() * self.log_scaled_time + predictor
        return self.rows * log_cumulative.exp() - self.event * (log_shape + log_cumulative - self.log_time)


class Weibull(Loss):
    label = "the Weibull likelihood"
    assumes = "proportional hazards"
    shared_outputs = 1  # log k
    yields_hazard_ratios = True

    rate_: float = 1.0

    def learn(self, outcome: Outcome) -> Self:
        return super().learn(outcome).replace(rate_=crude_rate(outcome))

    def objective(self, outcome: Outcome, rows: Flags) -> Objective:
        log_time = np.log(np.where(outcome.time > 0, outcome.time, self.zero_time_))
        return WeibullCost(
            log_time=log_time,
            log_scaled_time=log_time + np.log(self.rate_),
            event=1.0 * outcome.event * rows,
            rows=1.0 * rows,
        )

    def survival(self, outputs: Floats, times: Floats, strata: pd.Categorical | None) -> Floats:
        return np.exp(-((self.rate_ * times) ** np.exp(outputs[:, 1:])) * np.exp(outputs[:, :1]))

    def residual_life(self, outputs: Floats, time: Floats, strata: pd.Categorical | None) -> Floats:
        """scale / k · e^H · Γ(1/k, H), with Γ the upper incomplete gamma function and H = H(t)."""
        power = np.exp(-outputs[:, 1])
        scale = np.exp(-outputs[:, 0] * power) / self.rate_
        hazard = (np.maximum(time, 0) / scale) ** (1 / power)
        near, far = np.minimum(hazard, FAR_TAIL), np.maximum(hazard, FAR_TAIL)
        exact = np.exp(near) * special.gamma(power) * special.gammaincc(power, near)
        return scale * power * np.where(hazard < FAR_TAIL, exact, far ** (power - 1))
