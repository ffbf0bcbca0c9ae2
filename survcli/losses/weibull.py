"""`loss=weibull`: proportional hazards: H(t) = (λ0·t)^k · exp(f(z)), with one shape k for everyone."""

from typing import ClassVar, Self

import numpy as np
import pandas as pd
from scipy import special
from torch import Tensor

from survcli.arrays import Flags, Floats
from survcli.losses.base import Objective
from survcli.losses.exponential import crude_rate
from survcli.losses.likelihood import Likelihood, bounded_exp
from survcli.outcomes import WITH_INTERVALS, Outcome
from survcli.stats.piecewise import weibull_without_covariates

FAR_TAIL = 500.0  # a cumulative hazard beyond which exp(H) nears overflow


class WeibullCost(Objective):
    patient_axes: ClassVar = {"log_time": 0, "log_scaled_time": 0, "event": 1, "rows": 1}

    log_time: Tensor
    log_scaled_time: Tensor
    event: Tensor
    rows: Tensor
    base_log_shape: Tensor

    def per_patient(self, outputs: Tensor) -> Tensor:
        """Return H(t) − d·log h(t), where h(t) = k·H(t) / t."""
        predictor, log_shape = outputs.unbind(-1)
        log_shape = log_shape + self.base_log_shape
        log_cumulative = log_shape.exp() * self.log_scaled_time + predictor
        return self.rows * log_cumulative.exp() - self.event * (log_shape + log_cumulative - self.log_time)


class Weibull(Likelihood):
    label = "the Weibull likelihood"
    assumes = "proportional hazards"
    shared_outputs = 1  # log k
    yields_hazard_ratios = True
    supports = Likelihood.supports | WITH_INTERVALS

    rate_: float = 1.0
    log_shape_: float = 0.0  # added to the output

    @property
    def has_parametric_hazard(self) -> bool:
        return True

    def learn(self, outcome: Outcome) -> Self:
        learned = super().learn(outcome).replace(rate_=crude_rate(outcome))
        if outcome.entry is None and outcome.last_free is None:
            return learned
        # On an age scale k is near 10, which is too far from 1 for a network to reach.
        rate, shape = weibull_without_covariates(outcome)
        return learned.replace(log_shape_=float(np.log(shape)), rate_=rate)

    def objective(self, outcome: Outcome, rows: Flags) -> Objective:
        log_time = np.log(np.where(outcome.time > 0, outcome.time, self.zero_time_))
        return WeibullCost(
            log_time=log_time,
            log_scaled_time=log_time + np.log(self.rate_),
            event=1.0 * outcome.event * rows,
            rows=1.0 * rows,
            base_log_shape=np.array([self.log_shape_]),
        )

    def survival(self, outputs: Floats, times: Floats, strata: pd.Categorical | None) -> Floats:
        return np.exp(-self.cumulative_hazard(outputs, times, strata))

    def cumulative_hazard(self, outputs: Floats, times: Floats, strata: pd.Categorical | None) -> Floats:
        return (self.rate_ * times) ** np.exp(outputs[:, 1:] + self.log_shape_) * bounded_exp(outputs[:, :1])

    def residual_life(self, outputs: Floats, time: Floats, strata: pd.Categorical | None) -> Floats:
        """Return scale / k · e^H · Γ(1/k, H), with Γ the upper incomplete gamma function and H = H(t)."""
        power = np.exp(-outputs[:, 1] - self.log_shape_)
        scale = bounded_exp(-outputs[:, 0] * power) / self.rate_
        hazard = self.cumulative_hazard(outputs, np.maximum(time, 0)[:, None], strata)[:, 0]
        near, far = np.minimum(hazard, FAR_TAIL), np.maximum(hazard, FAR_TAIL)
        exact = np.exp(near) * special.gamma(power) * special.gammaincc(power, near)
        return scale * power * np.where(hazard < FAR_TAIL, exact, far ** (power - 1))
