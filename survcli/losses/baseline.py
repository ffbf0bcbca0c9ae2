"""Survival curves for a loss that only ranks patients: S(t) = exp(−H0(t)·exp(risk))."""

from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from pydantic import Field

from survcli.arrays import Floats
from survcli.cohort import large_strata
from survcli.losses.base import Loss
from survcli.outcomes import Outcome
from survcli.settings import Settings


class Steps(Settings):
    """A cumulative hazard, which rises at each event time."""

    times: list[float]
    hazard: list[float]

    @classmethod
    def estimate(cls, relative_hazard: Floats, outcome: Outcome, efron: bool) -> "Steps":
        """Breslow's estimator, or with `efron` the form that R pairs with Efron's likelihood."""
        times, time = np.unique(outcome.time, return_inverse=True)
        at_risk = np.bincount(time, relative_hazard)[::-1].cumsum()[::-1]
        failing = np.bincount(time, relative_hazard * outcome.event)
        at = np.sort(time[outcome.event])
        tied = np.bincount(at, minlength=len(times))
        gone = (np.arange(len(at)) - (tied.cumsum() - tied)[at]) / tied[at] * efron
        steps = np.bincount(at, 1 / (at_risk[at] - gone * failing[at]), len(times))
        return cls(times=times[tied > 0].tolist(), hazard=steps.cumsum()[tied > 0].tolist())

    @cached_property
    def _arrays(self) -> tuple[Floats, Floats]:
        return np.array(self.times), np.append(0, self.hazard)

    def at(self, times: Floats) -> Floats:
        jumps, hazard = self._arrays
        return hazard[np.searchsorted(jumps, times, "right")]


class RankingLoss(Loss):
    """Keeps an H0 for each stratum. A matched set, or a stratum that training never saw, gets that of all pooled."""

    assumes = "proportional hazards"
    stratified = True
    has_intercept = False

    reference_risk_: float = 0.0  # of the patient whom H0 describes
    pooled_: Steps = Steps(times=[], hazard=[])
    strata_: dict[str, Steps] = Field(default_factory=dict)

    @property
    def efron(self) -> bool:
        return True

    def calibrate(self, outputs: Floats, outcome: Outcome) -> Self:
        reference = float(np.median(self.risk(outputs)))
        hazard = _relative_hazard(self.risk(outputs), reference)
        everyone = {} if outcome.strata is None else _rows_by_stratum(outcome.strata)
        members = {name: everyone[name] for name in large_strata(outcome.strata)}
        return self.replace(
            reference_risk_=reference,
            pooled_=Steps.estimate(hazard, outcome, self.efron),
            strata_={name: Steps.estimate(hazard[rows], outcome[rows], self.efron) for name, rows in members.items()},
        )

    @property
    def knots(self) -> Floats:
        return np.union1d(self.pooled_.times, self.last_time_)

    def survival(self, outputs: Floats, times: Floats, strata: pd.Categorical | None) -> Floats:
        cumulative = np.broadcast_to(self.pooled_.at(times), (len(outputs), times.shape[1]))
        if strata is not None:
            cumulative = cumulative.copy()
            for name, rows in _rows_by_stratum(strata).items():
                cumulative[rows] = self.strata_.get(name, self.pooled_).at(times[rows] if len(times) > 1 else times)
        return np.exp(-cumulative * _relative_hazard(self.risk(outputs), self.reference_risk_)[:, None])


def _relative_hazard(risk: Floats, reference: float) -> Floats:
    return np.exp(np.clip(risk - reference, -300, 300))


def _rows_by_stratum(strata: pd.Categorical) -> dict[str, np.ndarray]:
    return pd.Series(strata).groupby(strata, observed=True).indices
