"""`model=beran` is Beran's estimator (1981): a Kaplan-Meier curve of the training patients, with kernel weights."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort
from survcli.data.encoder import CovariateEncoder
from survcli.data.inputs import Inputs
from survcli.losses.cox import FEWEST_EVENTS
from survcli.losses.prediction import Prediction
from survcli.models.base import Arrays, Recipe, SurvivalModel
from survcli.models.kernels.base import KernelEstimator, KernelModel
from survcli.models.kernels.smoothing import Smoother
from survcli.outcomes import Outcome
from survcli.stats.horizons import status_at

HORIZONS = 9  # σ is chosen by the Brier score at the deciles of the event times.
RISK_QUANTILE = 0.9  # The risk and the Brier score are restricted to this quantile of the training times.


class ProductLimit(Smoother):
    """The weighted product-limit estimator.

    It takes tied events one at a time, and before any censoring at that time, which gives Kaplan-Meier's own step.
    """

    latest_first: Tensor  # the units, in order of decreasing time
    events: Tensor  # the places of the events in that order, earliest event first
    times: Tensor  # the times of those events
    ends: Tensor  # the risk's horizon, and the last training time
    steps: Tensor  # the number of events by each horizon of the Brier score
    alive: Tensor  # whether each unit is free of the event at each horizon, [units, horizons]
    known: Tensor  # the inverse-probability-of-censoring weights

    @classmethod
    def of(cls, outcome: Outcome) -> "ProductLimit":
        order = np.lexsort((outcome.event, -outcome.time))
        events = np.flatnonzero(outcome.event[order])[::-1].copy()
        times, last = outcome.time[order][events], np.quantile(outcome.time, RISK_QUANTILE)
        horizons = np.minimum(np.quantile(times, np.arange(1, HORIZONS + 1) / (HORIZONS + 1)), last)
        failed, known = np.transpose([status_at(outcome, horizon) for horizon in horizons], (1, 2, 0))
        ends = np.array([last if last > times[0] else outcome.time.max(), outcome.time.max()])
        steps = np.searchsorted(times, horizons, "right")
        return cls(
            latest_first=order, events=events, times=times, ends=ends, steps=steps, alive=1 - failed, known=known
        )

    def forward(self, weights: Tensor) -> Tensor:
        """Return survival before the first event and after each event, [rows, events + 1]."""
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
    """The curves are computed again for each summary, a block at a time, since all of them would not fit in memory."""

    model: BeranModel
    x: Floats
    patients: Indices | None  # for training rows, the patients whose units are left out

    @property
    def times(self) -> Floats:
        return self.model.smoother.times.numpy()

    @cached_property
    def risk(self) -> Floats:
        """Return the restricted mean time lost, as a share of the time up to the risk's horizon."""
        end = float(self.model.smoother.ends[0])
        return self._map_curves(lambda curves, _: 1 - curves @ self._spans(np.zeros(1), end)[0] / end)

    def survival(self, times: Floats) -> Floats:
        return self._map_curves(lambda curves, _: curves[:, np.searchsorted(self.times, times, "right")])

    def median(self) -> Floats:
        times = np.append(self.times, np.nan)  # a curve that stays above one half has no median
        return self._map_curves(lambda curves, _: times[(curves[:, 1:] > 0.5 + 1e-12).sum(1)])

    def squared_errors(self, outcome: Outcome) -> Floats:
        """Return the squared error of each restricted mean. A censored time is extended by its mean residual life."""
        end = self.model.horizon

        def errors(curves: Floats, rows: slice) -> Floats:
            time = np.minimum(outcome.time[rows], end)
            now = curves[np.arange(len(time)), np.searchsorted(self.times, time, "right")]
            residual = (curves * self._spans(time, end)).sum(1) / np.where(now > 0, now, 1)
            return (time + residual * ~outcome.event[rows] - curves @ self._spans(np.zeros(1), end)[0]) ** 2

        return self._map_curves(errors)

    def _spans(self, starts: Floats, end: float) -> Floats:
        """Return how long each step of a curve lasts between each start and the end, [starts, events + 1]."""
        return np.diff(np.concatenate([[0], self.times, [np.inf]]).clip(starts[:, None], end))

    def _map_curves(self, summary: Callable[[Floats, slice], Floats]) -> Floats:
        """Return `summary(curves, rows)` for all the rows, computed a block at a time."""
        smoother, units = self.model.smoother, self.model.units
        return units.map_blocks(
            lambda block: summary(smoother(block.weights()).numpy(), block.rows), self.x, self.patients
        )


class Beran(KernelEstimator):
    @property
    def label(self) -> str:
        return "Beran's estimator"

    def fit(self, train: Cohort, val: Cohort | None, recipe: Recipe) -> KernelModel:
        """Fit with each stratum of few events taken for the reference one, since its kernel would reach no other."""
        name, learning = train.strata, train.joined(val)
        if name is None:
            return super().fit(train, val, recipe)
        events = pd.Series(learning.event).groupby(learning.covariates[name], observed=True).sum()
        reference = (events >= FEWEST_EVENTS).idxmax()
        thin = [label for label in events.index[events < FEWEST_EVENTS] if label != reference]

        def pooled(cohort: Cohort) -> Cohort:
            column = cohort.covariates[name]
            column = column.mask(column.isin(thin), reference)
            return replace(cohort, covariates=cohort.covariates.assign(**{name: column}))

        model = super().fit(pooled(train), None if val is None else pooled(val), recipe)
        variables = [  # a level without a term is encoded as the reference
            each.replace(levels=[*each.levels, *thin]) if each.name == name and each.levels else each
            for each in model.inputs.encoder.variables
        ]
        model.inputs = model.inputs.replace(encoder=CovariateEncoder(variables=variables))
        model.remarks.note(
            f'"{name}" is a covariate, so where a stratum\'s follow-up has ended its curves borrow from the others.'
            + (f' One with fewer than {FEWEST_EVENTS} events is taken for "{reference}".' if thin else "")
        )
        return model

    def smoother(self, learning: Cohort) -> Smoother:
        return ProductLimit.of(learning.stratified_by(None))

    def model(self, learning: Cohort, val_rows: slice, **parts: Any) -> BeranModel:
        model = BeranModel(**parts)
        return replace(model, out_of_fold=Curves(model, model.units.x[val_rows], model.units.patients[val_rows]))

    def load(self, inputs: Inputs, arrays: Arrays, state: dict[str, Any]) -> BeranModel:
        return BeranModel(**self.parts(inputs, arrays, state, ProductLimit))
