"""A plug-in estimator in plain NumPy. It remembers its patients, so any score that it has seen is flattered."""

from dataclasses import dataclass

import numpy as np

from survcli.cohort import Remarks
from survcli.data.inputs import Inputs
from survcli.losses.prediction import Prediction
from survcli.models.base import SurvivalModel
from survcli.models.table import TableEstimator


@dataclass
class ConstantHazard(Prediction):
    rate: np.ndarray

    @property
    def risk(self):
        return np.log(self.rate)

    def survival(self, times):
        return np.exp(-np.outer(self.rate, times))

    def median(self):
        return np.log(2) / self.rate


@dataclass
class Remembered(SurvivalModel):
    x: np.ndarray
    time: np.ndarray
    event: np.ndarray

    horizon = np.inf

    def prediction(self, x, strata):
        nearest = np.square(x[:, None] - self.x).sum(2).argsort(1)[:, : self.estimator.neighbours]
        return ConstantHazard((self.event[nearest].sum(1) + 0.5) / self.time[nearest].sum(1))

    def arrays(self):
        return {"x": self.x, "time": self.time, "event": self.event}


class Neighbours(TableEstimator):
    ignores = ("loss", "optimizer")
    keeps_patients = True

    neighbours: int = 1

    @property
    def label(self):
        return "the nearest neighbours"

    def fit_table(self, patients, recipe):
        inputs = Inputs.fit(patients, False, Remarks())
        return Remembered(self, inputs, inputs.sample(patients).x, patients.time, patients.event)

    def load_table(self, inputs, arrays, state):
        return Remembered(self, inputs, **arrays)
