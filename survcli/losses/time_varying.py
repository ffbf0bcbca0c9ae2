"""`loss=time_varying`: Cox's model with hazard ratios that change with time, log h(t) = log h0(t) + Σ f_j·B_j(t)."""

from dataclasses import replace
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from survcli.arrays import Flags, Floats
from survcli.losses.base import Loss, Objective
from survcli.losses.cox import Cox, Patched, RankingLoss, Steps
from survcli.losses.likelihood import bounded_exp
from survcli.outcomes import Outcome

# A penalty on the outputs shrinks a small basis function's effect most, so these say how smooth effects should be.
LINEAR_SCALE = 0.4  # the sd of the linear basis function over the events, beside a constant of 1
SCALE_PER_DEGREE = 0.6
FADING = 0.6  # A log hazard ratio then falls to about 0.45 of its first value, much as under proportional odds.
LOG_HAZARD_RANGE = 30.0  # about the mean, which float32 can sum
LEAST_EXPOSURE = 1e-4  # of an event in its own interval, so that no risk set is empty
TINY = 1e-30


class PiecewiseLikelihood(Objective):
    """The piecewise-exponential likelihood, with the baseline of each stratum and interval profiled out.

    The cost is Σ over events of w·(log Σ w·exposure·e^η − η), with the inner sum over the event's stratum and interval.
    It is close to Cox's partial likelihood, but needs no sorting.
    """

    patient_axes: ClassVar = {"exposure": 1, "failed": 1, "weight": 2, "stratum": 0}

    basis: Tensor  # [intervals, outputs]
    exposure: Tensor  # [intervals, patients], the share of each interval for which the patient is at risk
    failed: Tensor  # [intervals, patients]
    weight: Tensor  # [members or 1, 1, patients], and 0 outside a member's own patients
    stratum: Tensor

    def __init__(self, outcome: Outcome, rows: Flags, **arrays: Floats) -> None:
        strata, stratum = np.unique(outcome.stratum_codes, return_inverse=True)
        super().__init__(weight=(1.0 * rows * outcome.weights)[:, None], stratum=stratum, **arrays)
        self.strata = len(strata)

    def per_patient(self, outputs: Tensor) -> Tensor:
        """Return each patient's own term, plus the events expected of the patient, less those observed."""
        log_hazard, observed = self._log_hazard(outputs), self.failed * self.weight
        hazard = log_hazard.exp() * self.exposure * self.weight
        total = self._over_stratum(hazard) + TINY
        return (observed * (total.log() - log_hazard - 1) + hazard / total * self._over_stratum(observed)).sum(1)

    def forward(self, outputs: Tensor) -> Tensor:
        log_hazard, observed = self._log_hazard(outputs), self.failed * self.weight
        total = self._over_stratum(log_hazard.exp() * self.exposure * self.weight) + TINY
        return (observed * (total.log() - log_hazard)).sum((1, 2))

    def gradient(self, outputs: Tensor) -> Tensor:
        observed = self.failed * self.weight
        hazard = self._log_hazard(outputs).exp_().mul_(self.exposure).mul_(self.weight)
        expected = hazard.mul_(self._over_stratum(observed) / (self._over_stratum(hazard) + TINY))
        return (self.basis.T @ expected.sub_(observed)).mT

    def _log_hazard(self, outputs: Tensor) -> Tensor:
        """Return η, [members, intervals, patients]."""
        centred = outputs.mT - outputs.mT.detach().mean(2, keepdim=True)
        return torch.bmm(self.basis.expand(len(outputs), -1, -1), centred).clamp(-LOG_HAZARD_RANGE, LOG_HAZARD_RANGE)

    def _over_stratum(self, values: Tensor) -> Tensor:
        """Return for each patient the sum of `values` over the patient's stratum."""
        if self.strata <= 1:
            return values.sum(2, keepdim=True)
        stratum = self.stratum.expand_as(values)
        return values.new_zeros(*values.shape[:2], self.strata).scatter_add(2, stratum, values).gather(2, stratum)


class PolynomialInTime(Loss):
    """The outputs are the coefficients of the `polynomials` that make up a patient's log hazard ratio."""

    @property
    def linear_directions(self) -> Floats:
        return np.eye(self.outputs)

    @property
    def fading_directions(self) -> Floats:
        """The first is an effect that fades, in place of a constant one."""
        directions = self.linear_directions
        directions[0, 1:2] = -FADING
        return directions


class TimeVarying(PolynomialInTime, RankingLoss):
    """Follow-up is cut into intervals with equal numbers of events. In each, a patient has one hazard ratio.

    Its logarithm is a polynomial in the share of events that have happened, and the outputs are the coefficients. With
    all but the first at 0, this is Cox's model. Exposure is measured on the scale of the pooled baseline hazard.
    """

    label = "a piecewise-exponential likelihood with time-varying hazard ratios"
    assumes = None
    varies_with_time = True

    intervals: Annotated[int, Field(ge=2, le=100)] = 10
    degree: Annotated[int, Field(ge=1, le=10)] = 3
    ties: Literal["efron", "breslow"] = "efron"
    cuts_: tuple[float, ...] = ()  # interval k is (cut k − 1, cut k], and the last has no end
    basis_: tuple[tuple[float, ...], ...] = ((1.0,),)  # [intervals, outputs]
    pairs_: tuple[float, ...] = (1.0,)  # each interval's share of the pairs of an event and a patient at risk
    # Without these two, as under delayed entry, the risk is the mean log hazard ratio by the `pairs_`.
    observable_: tuple[float, ...] = ()  # in proportion to the comparable pairs that one failure in each interval adds
    hazards_: tuple[float, ...] = ()  # the baseline hazard of each interval, for outputs of zero
    tied_times_: tuple[float, ...] = ()
    tied_shares_: tuple[float, ...] = ()  # of the baseline's step there, for which a tied event is not at risk

    @property
    def direction(self) -> list[float]:
        return [1.0] + [0.0] * (len(self.basis_[0]) - 1)

    @property
    def change_times(self) -> Floats:
        return np.array(self.cuts_)

    @property
    def efron(self) -> bool:
        return self.ties == "efron"

    @property
    def proportional(self) -> Cox:
        return Cox(ties=self.ties)

    def for_regression(self) -> Loss:
        """Return Cox's loss, since a regression has one coefficient for each term."""
        return self.proportional

    def learn(self, outcome: Outcome) -> Self:
        events = outcome.time[outcome.event]
        cuts = np.unique(np.quantile(events, np.arange(1, self.intervals) / self.intervals, method="lower"))
        learned = self.moved_to(outcome).replace(cuts_=tuple(cuts[cuts < events.max()].tolist()))
        failed, at_risk = (each @ outcome.weights for each in learned.life_table(outcome))
        basis = polynomials(failed / failed.sum(), self.degree)
        pairs = failed * at_risk / (failed @ at_risk)
        observable = pairs / _chances_of_failing(np.diff(learned._edges())).clip(TINY)
        return learned.replace(
            basis_=tuple(map(tuple, basis.tolist())),
            pairs_=tuple(pairs.tolist()),
            observable_=tuple(observable.tolist()) if outcome.entry is None else (),
            hazards_=(),
        )

    def calibrate(self, outputs: Floats, outcome: Outcome) -> Self:
        """Return a copy with a baseline hazard. The first also defines the risk, so a recalibration keeps the order."""
        calibrated = super().calibrate(outputs, outcome)
        if self.hazards_ or not self.observable_:
            return calibrated
        hazards = np.diff(calibrated._edges()) * bounded_exp(np.array(-calibrated.reference_risk_))
        return calibrated.replace(hazards_=tuple(hazards.clip(TINY).tolist()))

    def moved_to(self, outcome: Outcome) -> Self:
        """Return a copy that has learned this cohort's scale of time, but keeps the meaning of the outputs."""
        pooled = self.proportional.calibrate(np.zeros((len(outcome), 1)), replace(outcome, strata=None)).pooled_
        times, counts = np.unique(outcome.time[outcome.event], return_counts=True)
        tied = (counts > 1) & self.efron
        shares = (1 - 1 / counts[tied]) / 2  # their mean in Efron's likelihood
        learned = super().learn(outcome)
        return learned.replace(
            pooled_=pooled, tied_times_=tuple(times[tied].tolist()), tied_shares_=tuple(shares.tolist())
        )

    def objective(self, outcome: Outcome, rows: Flags) -> Objective:
        failed, exposure = self.life_table(outcome)
        return PiecewiseLikelihood(outcome, rows, basis=np.array(self.basis_), failed=failed, exposure=exposure)

    def log_hazard_ratios(self, outputs: Floats) -> Floats:
        return outputs @ np.array(self.basis_).T

    def risk(self, outputs: Floats) -> Floats:
        """Return the log of the patient's average hazard ratio, which is the score that Harrell's C rewards.

        It is the harmonic mean over the intervals, each weighted by the patient's chance of being seen to fail there
        before another. So a hazard ratio counts for nothing at times that the patient will not live to see.
        """
        if not self.hazards_:
            return (outputs * (np.array(self.pairs_) @ np.array(self.basis_))).sum(1)
        ratios = np.exp(self.log_hazard_ratios(outputs).clip(-LOG_HAZARD_RANGE, LOG_HAZARD_RANGE))
        weights = _chances_of_failing(ratios * self.hazards_) * self.observable_
        return np.log(weights.sum(1) / (weights / ratios).sum(1))

    def scaled(self, baseline: Steps | Patched, relative_hazards: Floats, times: Floats) -> Floats:
        hazard, starts = baseline.at(times), np.append(0, baseline.at(self.change_times))
        widths = np.diff(starts, append=np.inf)
        if len(times) == 1:
            return relative_hazards @ np.clip(hazard - starts[:, None], 0, widths[:, None])
        cumulative = np.zeros(times.shape)
        for start, width, ratio in zip(starts, widths, relative_hazards.T, strict=True):
            cumulative += np.clip(hazard - start, 0, width) * ratio[:, None]
        return cumulative

    def _edges(self) -> Floats:
        """Return the pooled cumulative hazard at the start of each interval, and at the end of the last."""
        return np.append(0, self.pooled_.at(np.append(self.change_times, np.inf)))

    def life_table(self, outcome: Outcome) -> tuple[Floats, Floats]:
        """Return in which interval each row failed, and for what share of each it is at risk, [intervals, rows]."""
        edges = self._edges()[:, None]
        end = self.pooled_.at(outcome.time)
        if self.tied_times_:
            tied = outcome.event & np.isin(outcome.time, self.tied_times_)
            shares = np.array(self.tied_shares_)[np.searchsorted(self.tied_times_, outcome.time[tied])]
            end[tied] -= shares * (end[tied] - self.pooled_.at(np.nextafter(outcome.time[tied], -np.inf)))
        start = 0 if outcome.entry is None else self.pooled_.at(outcome.entry)
        at_risk = np.minimum(end, edges[1:])
        at_risk -= np.maximum(start, edges[:-1])
        at_risk.clip(0, out=at_risk)
        at_risk /= np.diff(edges, axis=0).clip(TINY)
        failed, rows = np.zeros(at_risk.shape), np.flatnonzero(outcome.event)
        failures = np.searchsorted(self.change_times, outcome.time[rows]), rows
        failed[failures] = 1
        at_risk[failures] += LEAST_EXPOSURE
        return failed, at_risk


def _chances_of_failing(hazards: Floats) -> Floats:
    """Return the chance of failing in each interval, given the hazard that each holds, [..., intervals]."""
    chances = -np.expm1(-hazards)
    chances[..., 1:] *= np.exp(-hazards[..., :-1].cumsum(-1))
    return chances


def polynomials(shares: Floats, degree: int) -> Floats:
    """Return a constant, and scaled polynomials that are orthogonal under these shares of the events."""
    middles, root = shares.cumsum() - shares / 2, np.sqrt(shares)[:, None]
    degree = min(degree, len(shares) - 1)
    orthonormal, triangle = np.linalg.qr(np.vander(2 * middles - 1, degree + 1, increasing=True) * root)
    scales = np.append(1, LINEAR_SCALE * SCALE_PER_DEGREE ** np.arange(degree))
    return orthonormal / root * np.sign(np.diag(triangle)) * scales
