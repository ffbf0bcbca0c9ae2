"""`loss=exponential`: Ciampi and Lechevallier's loss, a constant hazard h = λ0·exp(f(z))."""

from dataclasses import replace
from typing import ClassVar, Literal, Self

import numpy as np
import pandas as pd
from torch import Tensor

from survcli.arrays import Flags, Floats
from survcli.losses.base import Assumption, Objective
from survcli.losses.cox import Cox
from survcli.losses.flexible import Flexible, suited_to
from survcli.losses.likelihood import Likelihood, bounded_exp
from survcli.outcomes import WITH_INTERVALS, Outcome


def exponential_cost(log_rate: Tensor, time: Tensor, event: Tensor) -> Tensor:
    """Return the negative log-likelihood of each patient under a constant hazard: t·h − d·log h."""
    return time * log_rate.exp() - event * log_rate


def crude_rate(outcome: Outcome) -> float:
    """Return λ0, the events per unit of follow-up, so that an output of 0 is right on average in any unit."""
    return float((outcome.weights * outcome.event).sum() / (outcome.weights * outcome.exposure).sum())


class ExponentialCost(Objective):
    patient_axes: ClassVar = {"time": 1, "event": 1}

    time: Tensor
    event: Tensor
    log_rate: Tensor

    def per_patient(self, outputs: Tensor) -> Tensor:
        return exponential_cost(self.log_rate + outputs.squeeze(-1), self.time, self.event)

    def forward(self, outputs: Tensor) -> Tensor:
        """Return the same sum. Members that share their rows get it as two products, with no term for each patient."""
        if len(self.time) > 1:
            return super().forward(outputs)
        f, time, event = outputs.squeeze(-1), self.time[0], self.event[0]
        return f.exp() @ (time * self.log_rate.exp()) - f @ event - event.sum() * self.log_rate

    def gradient(self, outputs: Tensor) -> Tensor:
        return (outputs + self.log_rate).exp_().mul_(self.time[..., None]).sub_(self.event[..., None])


class Exponential(Likelihood):
    """The cost and the mean time are always those of a constant hazard.

    Real hazards are seldom constant, so the curves can instead take f(z) as a log hazard ratio, with a baseline hazard
    estimated on the training rows. With a `baseline` of None, a network's curves do, and the regression's do not.
    """

    label = "the exponential likelihood"
    yields_hazard_ratios = True
    supports = Likelihood.supports | WITH_INTERVALS

    baseline: Literal["estimated", "constant"] | None = "constant"  # as in a config that lacks the key
    rate_: float = 1.0
    curves_: Cox | Flexible | None = None  # holds the estimated baseline hazard

    @property
    def assumes(self) -> Assumption:  # type: ignore[override]
        return "constant hazard" if self.curves_ is None else self.curves_.assumes

    def for_regression(self) -> Self:
        return self.replace(baseline=self.baseline or "constant")

    def calibrate(self, outputs: Floats, outcome: Outcome) -> Self:
        if self.baseline == "constant":
            return self
        outcome = replace(outcome, strata=None)  # they are among the covariates
        return self.replace(curves_=suited_to(Cox(ties="efron"), outcome).learn(outcome).calibrate(outputs, outcome))

    def learn(self, outcome: Outcome) -> Self:
        return super().learn(outcome).replace(rate_=crude_rate(outcome))

    def objective(self, outcome: Outcome, rows: Flags) -> Objective:
        return ExponentialCost(
            time=outcome.time * rows, event=1.0 * outcome.event * rows, log_rate=np.log([self.rate_])
        )

    def survival(self, outputs: Floats, times: Floats, strata: pd.Categorical | None) -> Floats:
        return np.exp(-self.cumulative_hazard(outputs, times, strata))

    def cumulative_hazard(self, outputs: Floats, times: Floats, strata: pd.Categorical | None) -> Floats:
        if self.curves_ is None:
            return times * self.rate_ * bounded_exp(outputs)
        return self.curves_.cumulative_hazard(outputs, times, None)

    @property
    def knots(self) -> Floats | None:
        return None if self.curves_ is None else self.curves_.knots

    @property
    def has_steps(self) -> bool:
        return self.curves_ is not None and self.curves_.has_steps

    @property
    def has_parametric_hazard(self) -> bool:
        return self.curves_ is None

    @property
    def mean_horizon(self) -> float:
        return np.inf

    def residual_life(self, outputs: Floats, time: Floats, strata: pd.Categorical | None) -> Floats:
        """Return 1 / h, whatever the time already survived."""
        return bounded_exp(-outputs[:, 0]) / self.rate_
