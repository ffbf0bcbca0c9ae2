"""`model=beran`: a Kaplan-Meier curve for each patient, from the training patients weighted by the kernel (1981)."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort
from survcli.data.inputs import Inputs
from survcli.losses.prediction import Prediction
from survcli.models.base import Arrays, SurvivalModel
from survcli.models.kernels.base import KernelEstimator, KernelModel
from survcli.models.kernels.smoothing import Smoother
from survcli.outcomes import Outcome
from survcli.stats.horizons import status_at

HORIZONS = 9  # at the deciles of the event times, for choosing σ
FOLLOWED = 0.9  # the risk looks no further than this quantile of the training times


class ProductLimit(Smoother):
    """Taken one event at a time, with events before censorings, tied events give Kaplan-Meier's own step."""

    latest_first: Tensor  # the units' order
    events: Tensor  # their places in that order, earliest first
    times: Tensor  # of those events
    ends: Tensor  # the risk's horizon, and the last training time
    steps: Tensor  # the number of events by each horizon of the Brier score
    alive: Tensor  # [units, horizons]
    known: Tensor  # the inverse-probability-of-censoring weights

    @classmethod
    def of(cls, outcome: Outcome) -> "ProductLimit":
        order = np.lexsort((outcome.event, -outcome.time))
        events = np.flatnonzero(outcome.event[order])[::-1].copy()
        times, last = outcome.time[order][events], np.quantile(outcome.time, FOLLOWED)
        horizons = np.minimum(np.quantile(times, np.arange(1, HORIZONS + 1) / (HORIZONS + 1)), last)
        failed, known = np.transpose([status_at(outcome, horizon) for horizon in horizons], (1, 2, 0))
        ends = np.array([last if last > times[0] else outcome.time.max(), outcome.time.max()])
        steps = np.searchsorted(times, horizons, "right")
        return cls(
            latest_first=order, events=events, times=times, ends=ends, steps=steps, alive=1 - failed, known=known
        )

    def forward(self, weights: Tensor) -> Tensor:
        """S before any event and after each, [patients, events + 1]."""
        weights = weights.gather(1, self.latest_first.expand_as(weights))
        events = self.events.expand(len(weights), -1)
        hazards = weights.gather(1, events) / weights.cumsum(1).gather(1, events).clamp_min(1e-300)
        return torch.nn.functional.pad((1 - hazards).cumprod(1), (1, 0), value=1.0)

    def scores(self, weights: Tensor, rows: Tensor) -> dict[str, Tensor]:
        return {"brier": (self.known[rows] * (self(weights)[:, self.steps] - self.alive[rows]).square()).mean(1)}


@dataclass
class BeranModel(KernelModel, SurvivalModel):
    smoother: ProductLimit = field(kw_only=True)

    def prediction(self, x: Floats, strata: pd.Categorical | None) -> Prediction:
        return Curves(self, x, None)

    @property
    def horizon(self) -> float:
        return float(self.smoother.ends[1])


@dataclass(frozen=True)
class Curves(Prediction):
    """All the curves together would be quadratic in memory, so each question is a pass over blocks of them."""

    model: BeranModel
    x: Floats
    patients: Indices | None  # if they are training rows, to be left out

    @property
    def times(self) -> Floats:
        return self.model.smoother.times.numpy()

    @cached_property
    def risk(self) -> Floats:
        """The share of the time up to the risk's horizon that is lost."""
        end = float(self.model.smoother.ends[0])
        return self._each(lambda curves, _: 1 - curves @ self._spans(np.zeros(1), end)[0] / end)

    def survival(self, times: Floats) -> Floats:
        return self._each(lambda curves, _: curves[:, np.searchsorted(self.times, times, "right")])

    def median(self) -> Floats:
        return self._each(lambda curves, _: np.append(self.times, np.nan)[(curves[:, 1:] > 0.5 + 1e-12).sum(1)])

    def costs(self, outcome: Outcome) -> Floats:
        return np.full(len(outcome), np.nan)

    def squared_errors(self, outcome: Outcome) -> Floats:
        end = self.model.horizon

        def errors(curves: Floats, rows: slice) -> Floats:
            time = np.minimum(outcome.time[rows], end)
            now = curves[np.arange(len(time)), np.searchsorted(self.times, time, "right")]
            residual = (curves * self._spans(time, end)).sum(1) / np.where(now > 0, now, 1)
            return (time + residual * ~outcome.event[rows] - curves @ self._spans(np.zeros(1), end)[0]) ** 2

        return self._each(errors)

    def _spans(self, starts: Floats, end: float) -> Floats:
        """How long each step of a curve lasts between each start and the end."""
        return np.diff(np.concatenate([[0], self.times, [np.inf]]).clip(starts[:, None], end))

    def _each(self, question: Callable[[Floats, slice], Floats]) -> Floats:
        smoother, units = self.model.smoother, self.model.units
        return units.answers(
            lambda block: question(smoother(block.weights()).numpy(), block.rows), self.x, self.patients
        )


class Beran(KernelEstimator):
    @property
    def label(self) -> str:
        return "Beran's estimator"

    def smoother(self, learning: Cohort) -> Smoother:
        return ProductLimit.of(learning.stratified_by(None))

    def model(self, learning: Cohort, val_rows: slice, **parts: Any) -> BeranModel:
        model = BeranModel(**parts)
        model.out_of_fold = Curves(model, model.units.x[val_rows], model.units.patients[val_rows])
        return model

    def load(self, inputs: Inputs, arrays: Arrays, state: dict[str, Any]) -> BeranModel:
        return BeranModel(**self.parts(inputs, arrays, state, ProductLimit))
