"""The one interface of all models, so that evaluation and reports know none of them by name."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from survcli.cohort import Cohort, Floats, Remarks
from survcli.data.encoder import Encoder, lacking
from survcli.data.table.values import match_labels
from survcli.losses.base import Loss
from survcli.losses.prediction import Prediction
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


class Inputs(Settings):
    """How a cohort becomes what a loss and a network take, as learned from the training rows."""

    encoder: Encoder
    strata: str | None  # the column of strata, if the loss has a use for them
    known_strata: list[str]

    @classmethod
    def fit(cls, train: Cohort, loss: Loss, remarks: Remarks) -> "Inputs":
        strata = train.strata if loss.stratified else None
        covariates = train.covariates.drop(columns=strata) if strata else train.covariates
        known = list(train.covariates[strata].unique()) if strata else []
        return cls(encoder=Encoder.fit(covariates, remarks), strata=strata, known_strata=known)

    @property
    def is_category(self) -> dict[str, bool]:
        """The columns that prediction needs."""
        columns = {variable.name: variable.levels is not None for variable in self.encoder.variables}
        return columns | ({self.strata: True} if self.strata else {})

    def note_unseen(self, covariates: pd.DataFrame, remarks: Remarks) -> None:
        self.encoder.note_unseen(covariates, remarks)
        if self.strata and len(unseen := covariates[self.strata][self.strata_in(covariates).isna()]):
            remarks.note(f"{lacking(unseen)}; they get the baseline hazard of all strata pooled.")

    def strata_in(self, covariates: pd.DataFrame) -> pd.Categorical:
        """Each row's stratum as the training rows spell it; missing if they lack it."""
        labels = pd.Categorical(covariates[self.strata])
        codes = np.append(match_labels(list(labels.categories), self.known_strata), -1)[labels.codes]
        return pd.Categorical.from_codes(codes, self.known_strata)

    def sample(self, cohort: Cohort) -> Sample:
        return Sample(self.encoder.transform(cohort.covariates), cohort.stratified_by(self.strata))


@dataclass
class Model(ABC):
    """A fitted model. Its `arrays` and its `state` are all that is saved."""

    estimator: "Estimator"
    inputs: Inputs
    loss: Loss
    remarks: Remarks = field(default_factory=Remarks, kw_only=True)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict, kw_only=True)
    description: str = field(default="", kw_only=True)  # sentences for the methods paragraph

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
        return Prediction(self.loss, outputs, self.inputs.strata_in(covariates) if self.inputs.strata else None)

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
