"""The one interface of all models, so that evaluation and reports know none of them by name."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from survcli.cohort import Cohort, Floats, Remarks
from survcli.losses.base import Loss
from survcli.losses.prediction import Prediction
from survcli.models.inputs import Inputs
from survcli.settings import Settings
from survcli.training.sample import Sample
from survcli.training.settings import Optimizer, Trainer

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Recipe:
    """The parts of the config that any estimator may use."""

    loss: Loss
    optimizer: Optimizer
    trainer: Trainer
    seed: int


@dataclass
class Model(ABC):
    """A fitted model. Its `arrays` and its `state` are all that is saved."""

    estimator: "Estimator"
    inputs: Inputs
    loss: Loss
    remarks: Remarks = field(default_factory=Remarks, kw_only=True)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict, kw_only=True)
    description: str = field(default="", kw_only=True)  # sentences for the methods paragraph
    # For a model that learned from Vl too, the outputs for Vl's rows from fits that left each of them out.
    out_of_fold: Floats | None = field(default=None, kw_only=True)

    @abstractmethod
    def outputs(self, x: Floats) -> Floats:
        """What the loss takes, [patients, outputs]."""

    @abstractmethod
    def arrays(self) -> Arrays: ...

    def state(self) -> dict[str, Any]:
        """Plain values that `Estimator.load` needs beside the arrays."""
        return {}

    def predict(self, covariates: pd.DataFrame, remarks: Remarks | None = None) -> Prediction:
        """Levels and strata that training never saw are noted in `remarks`."""
        if remarks is not None:
            self.inputs.note_unseen(covariates, remarks)
        outputs = self.outputs(self.inputs.encoder.transform(covariates))
        return Prediction(self.loss, outputs, self.inputs.strata_of(covariates))

    def calibrate(self, train: Sample) -> None:
        self.loss = self.loss.calibrate(self.outputs(train.x), train.outcome)

    def hazard_terms(self, x: Floats) -> tuple[list[str], Floats]:
        """The named quantities that the model takes to act on the hazard, for checking its assumption."""
        risk = self.loss.risk(self.outputs(x))
        return ["risk score"], ((risk - risk.mean()) / (risk.std() or 1))[:, None]


class Estimator(Settings):
    """An option of the `model` group."""

    @property
    @abstractmethod
    def label(self) -> str:
        """What to call it in a sentence: 'the regression'."""

    @abstractmethod
    def fit(self, train: Cohort, val: Cohort | None, recipe: Recipe) -> Model:
        """Learn from `train`. Choose on `val`, or without it on a share of `train`."""

    @abstractmethod
    def load(self, inputs: Inputs, loss: Loss, arrays: Arrays, state: dict[str, Any]) -> Model:
        """The model that gave these `arrays` and this `state`."""
