"""What `loss=cox` and `loss=time_varying` become under interval censoring, where there is no partial likelihood.

The baseline hazard is then fitted with the covariates' effects. It has the form of `stats.piecewise`.
"""

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from survcli.arrays import Flags, Floats
from survcli.errors import InputError
from survcli.losses.base import Assumption, Loss, Objective
from survcli.losses.cox import Cox
from survcli.losses.time_varying import PolynomialInTime, TimeVarying, polynomials
from survcli.outcomes import Feature, Outcome
from survcli.stats.piecewise import LOG_HAZARD_RANGE, PIECES, STEP_SD, Pieces, PiecewiseRegression

LEAST_SHARE = 1e-3  # of the events, in a piece


class FlexibleCost(Objective):
    """Each row costs minus its log-likelihood. The sum also holds the prior of any shared outputs."""

    patient_axes: ClassVar = {"free": 1, "within": 1, "bounded": 0, "at_event": 0, "log_hazard": 0, "weight": 1}

    basis: Tensor  # [pieces, outputs]
    free: Tensor  # these two are the `LifeTable`'s, times the baseline's factors
    within: Tensor
    bounded: Tensor  # 1 if the event has no exact time
    at_event: Tensor  # [patients, outputs], the basis at an exact event, and otherwise 0
    log_hazard: Tensor  # of the baseline at an exact event, and otherwise 0
    weight: Tensor  # [members or 1, patients], and 0 outside a member's own patients
    precision: Tensor  # [outputs], of the prior, for each unit of weight

    def per_patient(self, outputs: Tensor) -> Tensor:
        ratios = self._ratios(outputs)
        rise = (ratios * self.within).sum(1) + (1 - self.bounded)
        of_event = self.bounded * torch.log(-torch.expm1(-rise)) + (outputs * self.at_event).sum(2) + self.log_hazard
        return self.weight * ((ratios * self.free).sum(1) - of_event)

    def forward(self, outputs: Tensor) -> Tensor:
        return (self.per_patient(outputs) + self.weight * (outputs.square() @ self.precision) / 2).sum(1)

    def gradient(self, outputs: Tensor) -> Tensor:
        ratios = self._ratios(outputs)
        within = ratios * self.within
        within.div_(within.sum(1, keepdim=True).add_(1 - self.bounded).expm1_())
        by_output = (self.basis.T @ ratios.mul_(self.free).sub_(within)).mT
        return (by_output - self.at_event).addcmul_(outputs, self.precision).mul_(self.weight[..., None])

    def curvature(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        ratios, weight = self._ratios(outputs[None])[0], self.weight[0]
        within = ratios * self.within
        odds = 1 / (within.sum(0) + (1 - self.bounded)).expm1()
        own, across = (ratios * self.free - within * odds) * weight, self.basis.T @ within
        scaled = across * (weight * odds * (1 + odds))
        total = (self.basis.T * own.sum(1)) @ self.basis + scaled @ across.T + (self.precision * weight.sum()).diag()
        return (self.basis.T @ own + scaled[0] * across).T, total  # the first output is the same in every piece

    def _ratios(self, outputs: Tensor) -> Tensor:
        """Return the hazard ratios, [members, pieces, patients]."""
        logs = torch.bmm(self.basis.expand(len(outputs), -1, -1), outputs.mT)
        return logs.clamp(-LOG_HAZARD_RANGE, LOG_HAZARD_RANGE).exp()


class Flexible(PolynomialInTime):
    """A patient's log hazard ratio is a polynomial of some `degree` over the pieces, as in `TimeVarying`.

    With a degree of 0 the hazards are proportional, and the steps of the baseline's random walk are shared outputs.
    """

    label = "the interval-censored likelihood with a flexible baseline hazard"
    supports = frozenset({Feature.INTERVAL, Feature.ENTRY, Feature.WEIGHTS})

    degree: int = 0
    intervals: int = PIECES
    pieces_: Pieces = Pieces()
    basis_: tuple[tuple[float, ...], ...] = ((1.0,),)  # [pieces, outputs]
    log_factors_: tuple[float, ...] = (0.0,)  # of the baseline, for outputs of zero
    pairs_: tuple[float, ...] = (1.0,)  # each piece's share of the pairs of an event and a patient at risk
    patients_: float = 1.0  # in training, or as many as their weights amount to

    @property
    def varies_with_time(self) -> bool:  # type: ignore[override]
        return self.degree > 0

    @property
    def assumes(self) -> Assumption:  # type: ignore[override]
        return None if self.varies_with_time else "proportional hazards"

    @property
    def yields_hazard_ratios(self) -> bool:  # type: ignore[override]
        return not self.varies_with_time

    @property
    def has_parametric_hazard(self) -> bool:
        return not self.varies_with_time

    @property
    def shared_outputs(self) -> int:  # type: ignore[override]
        return 0 if self.varies_with_time else len(self.pieces_.cuts)

    @property
    def direction(self) -> list[float]:
        return [1.0] + [0.0] * min(self.degree, len(self.pieces_.cuts))

    @property
    def change_times(self) -> Floats:
        return np.array(self.pieces_.cuts if self.varies_with_time else ())

    @property
    def knots(self) -> Floats:
        return np.linspace(self.first_entry_, self.last_time_, 257)[1:]

    def check(self, outcome: Outcome) -> None:
        super().check(outcome)
        if outcome.strata is not None:
            raise InputError(f"data.strata does not support {Feature.INTERVAL}.\nUse its column as a covariate.")

    def for_regression(self) -> Self:
        return self.replace(degree=0)

    def learn(self, outcome: Outcome) -> Self:
        pieces = Pieces.of(outcome, self.intervals)
        table, learned = pieces.life_table(outcome), super().learn(outcome)
        shares = (table.events @ outcome.weights / (outcome.event @ outcome.weights)).clip(LEAST_SHARE)
        pairs = shares * (((table.free + table.within + table.exact) > 0) @ outcome.weights)
        if self.varies_with_time:
            basis = polynomials(shares, self.degree)
            factors = PiecewiseRegression.fit(table, outcome.weights).parameters
        else:
            steps = STEP_SD * np.tri(len(shares), k=-1)[:, :-1]
            basis, factors = np.column_stack([np.ones(len(shares)), steps - shares @ steps]), np.zeros(len(shares))
        return learned.replace(
            pieces_=pieces,
            basis_=tuple(map(tuple, basis.tolist())),
            log_factors_=tuple(factors.tolist()),
            pairs_=tuple((pairs / pairs.sum()).tolist()),
            patients_=float(outcome.weights.sum() / learned.weight_unit_),
        )

    def calibrate(self, outputs: Floats, outcome: Outcome) -> Self:
        """Fit the baseline again, to convergence. Its random walk is that of the average patient's hazard."""
        logs = self._logs(outputs).T
        average = np.median(logs, 1)
        fit = PiecewiseRegression.fit(self.pieces_.life_table(outcome), outcome.weights, offset=logs - average[:, None])
        return self.replace(log_factors_=tuple((fit.parameters - average).tolist()))

    def objective(self, outcome: Outcome, rows: Flags) -> Objective:
        pieces, basis, factors = self.pieces_, np.array(self.basis_), np.array(self.log_factors_)
        table, time = pieces.life_table(outcome), np.where(outcome.time > 0, outcome.time, self.zero_time_)
        log_hazard = np.log(pieces.shape / time) + pieces.shape * np.log(pieces.rate * time)
        return FlexibleCost(
            basis=basis,
            free=table.free * np.exp(factors)[:, None],
            within=table.within * np.exp(factors)[:, None],
            bounded=1.0 * outcome.in_interval,
            at_event=table.exact.T @ basis,
            log_hazard=table.exact.sum(0) * log_hazard + factors @ table.exact,
            weight=rows * outcome.weights,
            precision=(np.arange(basis.shape[1]) >= self.outputs) / self.patients_,
        )

    def log_hazard_ratios(self, outputs: Floats) -> Floats:
        return self._logs(outputs) if self.varies_with_time else outputs[:, :1]

    def risk(self, outputs: Floats) -> Floats:
        """Return the mean log hazard ratio over the pieces, each weighted by its pairs of patients."""
        return (outputs[:, : self.outputs] * (np.array(self.pairs_) @ np.array(self.basis_))[: self.outputs]).sum(1)

    def survival(self, outputs: Floats, times: Floats, strata: pd.Categorical | None) -> Floats:
        return np.exp(-self.cumulative_hazard(outputs, times, strata))

    def cumulative_hazard(self, outputs: Floats, times: Floats, strata: pd.Categorical | None) -> Floats:
        """Like every estimated baseline, it stays flat after the last training time."""
        factors = np.exp((self._logs(outputs) + self.log_factors_).clip(-LOG_HAZARD_RANGE, LOG_HAZARD_RANGE))
        times = times.clip(max=self.last_time_)
        if len(times) == 1:
            return factors @ self.pieces_.until(times[0])
        return np.column_stack([(factors * self.pieces_.until(each).T).sum(1) for each in times.T])

    def _logs(self, outputs: Floats) -> Floats:
        """Return what the outputs add to each piece's log hazard, [patients, pieces]. Shared ones may be left out."""
        return outputs @ np.array(self.basis_).T[: outputs.shape[1]]


def suited_to(loss: Loss, outcome: Outcome) -> Loss:
    """Return the form of a configured loss that fits this outcome's intervals, if it has any."""
    if outcome.last_free is None or type(loss) not in (Cox, TimeVarying):
        return loss
    keys: dict[str, Any] = loss.model_dump(include={"degree", "intervals"})
    if loss.has_breslow_steps:
        raise InputError(f"with {Feature.INTERVAL}, the likelihood has no rule for ties.\nLeave out loss.ties.")
    return Flexible(**keys)
