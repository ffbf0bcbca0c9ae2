"""What a fitted model says of some patients."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from survcli.arrays import Floats
from survcli.losses.base import Loss
from survcli.outcomes import Outcome

LOG_TIME_RANGE = (-40.0, 40.0)
BISECTIONS = 50
SIGNIFICANT_DIGITS = 10  # fewer than the bisection finds, so that a step at 450 is reported as 450


class Prediction(ABC):
    """A risk and a survival curve for each patient."""

    @property
    @abstractmethod
    def risk(self) -> Floats:
        """Higher is worse."""

    @abstractmethod
    def survival(self, times: Floats) -> Floats:
        """S(t), [patients, times]."""

    @abstractmethod
    def median(self) -> Floats:
        """The first time at which survival is a half or less; NaN if the curve ends above it."""

    @abstractmethod
    def costs(self, outcome: Outcome) -> Floats:
        """Each patient's share of the loss; NaN for a model that has none."""

    @abstractmethod
    def squared_errors(self, outcome: Outcome) -> Floats:
        """The terms of EMS: (time − predicted mean)², a censored time completed by its residual life."""


@dataclass(frozen=True)
class LossPrediction(Prediction):
    """What a loss makes of a model's outputs."""

    loss: Loss
    outputs: Floats
    strata: pd.Categorical | None

    @property
    def risk(self) -> Floats:
        return self.loss.risk(self.outputs)

    def survival(self, times: Floats) -> Floats:
        return self.loss.survival(self.outputs, times[None], self.strata)

    def median(self) -> Floats:
        end = min(self.loss.horizon, np.exp(LOG_TIME_RANGE[1]))
        low, high = (np.full((len(self.outputs), 1), bound) for bound in (LOG_TIME_RANGE[0], np.log(end)))
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            passed = self.loss.survival(self.outputs, np.exp(middle), self.strata) <= 0.5
            low, high = np.where(passed, low, middle), np.where(passed, middle, high)
        at_start, at_end = self.survival(np.array([0, end])).T
        digits = 10 ** (SIGNIFICANT_DIGITS - np.ceil(high[:, 0] / np.log(10)))
        found = np.round(np.exp(high[:, 0]) * digits) / digits
        return np.select([at_start <= 0.5, at_end <= 0.5], [0, found], np.nan)

    def costs(self, outcome: Outcome) -> Floats:
        return self.loss.bind(outcome).per_patient(torch.tensor(self.outputs)[None])[0].numpy()

    def squared_errors(self, outcome: Outcome) -> Floats:
        mean = self.loss.residual_life(self.outputs, np.full(len(outcome), -1.0), self.strata)
        residual = self.loss.residual_life(self.outputs, outcome.time, self.strata)
        completed = np.minimum(outcome.time, self.loss.horizon) + np.where(outcome.event, 0, residual)
        return (completed - mean) ** 2
