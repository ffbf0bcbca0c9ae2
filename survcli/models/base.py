"""The one interface of all models, so that evaluation and reports know none of them by name."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import nn

from survcli.arrays import Floats
from survcli.cohort import Cohort, Remarks, Sample
from survcli.data.inputs import Inputs
from survcli.errors import InputError
from survcli.losses.base import Loss
from survcli.losses.learning import learn_loss
from survcli.losses.prediction import LossPrediction, Prediction, prediction_of
from survcli.outcomes import Feature, Outcome
from survcli.settings import Settings
from survcli.training.settings import Optimizer, Trainer

DECIMALS = 5  # of a standardised covariate, so that a table saved again still matches

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Recipe:
    """The parts of the config that any estimator may use."""

    loss: Loss
    optimizer: Optimizer
    trainer: Trainer
    seed: int

    def loss_for(self, training: Outcome) -> Loss:
        """Return the loss in the form that suits this outcome, with what it must learn before training."""
        return learn_loss(self.loss, training)


@dataclass
class Model(ABC):
    """A fitted model. Its `inputs`, its `arrays` and its `state` are all that is saved.

    The keyword fields are what the fit reports. The estimator gives them to the constructor, and whoever has more to
    report makes a copy with `dataclasses.replace`. A model that was loaded from a run folder has none of them.
    """

    estimator: "Estimator"
    inputs: Inputs
    remarks: Remarks = field(default_factory=Remarks, kw_only=True)
    description: str = field(default="", kw_only=True)  # sentences for the methods paragraph
    tables: dict[str, pd.DataFrame] = field(default_factory=dict, kw_only=True)
    figures: dict[str, pd.DataFrame] = field(default_factory=dict, kw_only=True)
    metrics: dict[str, Any] = field(default_factory=dict, kw_only=True)  # further parts of metrics.json
    held_out_cost: float = field(default=np.nan, kw_only=True)  # on the rows that it was stopped on

    @abstractmethod
    def arrays(self) -> Arrays: ...

    def state(self) -> dict[str, Any]:
        """Plain values that `Estimator.load` needs beside the arrays."""
        return {}

    def encode(self, cohort: Cohort) -> Floats:
        """The numbers that stand for each row."""
        return self.inputs.encoder.transform(cohort.covariates)

    def support(self, patients: Cohort, neighbours: int) -> pd.DataFrame:
        """Columns on the training patients that each prediction rests on."""
        if neighbours:
            raise InputError(f"{self.estimator.label} keeps no training patients.\nLeave out --neighbours.")
        return pd.DataFrame(index=patients.covariates.index)

    def identify(self, cohort: Cohort) -> Iterable[bytes]:
        """Something by which each row would be known again in another cohort."""
        x = self.inputs.encoder.transform(cohort.covariates).round(DECIMALS) + 0.0  # no −0
        return (row.tobytes() for row in x.astype("<f8"))


@dataclass
class SurvivalModel(Model):
    # For a model that learned from Vl too, what fits that left each of Vl's rows out say of it.
    out_of_fold: Prediction | None = field(default=None, kw_only=True)

    @abstractmethod
    def prediction(self, x: Floats, strata: pd.Categorical | None) -> Prediction:
        """For rows as `encode` gives them."""

    @property
    @abstractmethod
    def horizon(self) -> float:
        """Where its curves end; infinite if they run down to zero."""

    def predict(self, cohort: Cohort) -> Prediction:
        """Return each row's prediction, given that it is free of events at its entry."""
        prediction = self.prediction(self.encode(cohort), self.inputs.strata_of(cohort.covariates))
        return prediction if cohort.entry is None else prediction.after(cohort.entry)


@dataclass
class LossModel(SurvivalModel):
    """A model whose outputs a loss turns into risks and curves."""

    loss: Loss

    @abstractmethod
    def outputs(self, x: Floats) -> Floats:
        """What the loss takes, [patients, outputs]."""

    def prediction(self, x: Floats, strata: pd.Categorical | None) -> LossPrediction:
        return prediction_of(self.loss, self.outputs(x), strata)

    @property
    def horizon(self) -> float:
        return self.loss.horizon

    def state(self) -> dict[str, Any]:
        return {"loss": self.loss.dump()}

    def calibrate(self, train: Sample) -> None:
        self.loss = self.loss.calibrate(self.outputs(train.x), train.outcome)

    def hazard_terms(self, x: Floats) -> tuple[list[str], Floats]:
        """The named quantities that the model takes to act on the hazard, for checking its assumption."""
        risk = self.loss.hazard_risk(self.outputs(x))
        return ["risk score"], ((risk - risk.mean()) / (risk.std() or 1))[:, None]


class Estimator(Settings):
    """An option of the `model` group."""

    needs: ClassVar[str] = "survival"  # of the data; see `Source.offers`
    analysis: ClassVar[str] = "survival"  # how it is evaluated; see `evaluation.analyses`
    ignores: ClassVar[tuple[str, ...]] = ()  # sections of the config
    keeps_patients: ClassVar[bool] = False  # whether the saved model holds its training rows
    supports: ClassVar[frozenset[Feature]] = frozenset()  # an outcome with any other feature is refused
    distributes: ClassVar[bool] = False  # whether it can train on several devices

    @property
    @abstractmethod
    def label(self) -> str:
        """What to call it in a sentence: 'the regression'."""

    def check_outcome(self, outcome: Outcome, recipe: Recipe) -> None:
        """Refuse a follow-up with a feature that this estimator, or its loss, does not support."""
        cure = "Use model=ensemble, model=linear, model=mlp or model=deepsurv."
        outcome.require_support(self.supports, self.label, cure)
        if "loss" not in self.ignores:
            recipe.loss.check(outcome)

    @abstractmethod
    def fit(self, train: Cohort, val: Cohort | None, recipe: Recipe) -> Model:
        """Learn from `train`. Choose on `val`, or without it on a share of `train`."""

    @abstractmethod
    def load(self, inputs: Inputs, arrays: Arrays, state: dict[str, Any]) -> Model:
        """The model that gave these `arrays` and this `state`."""


def under(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def weights_of(module: nn.Module, prefix: str = "") -> Arrays:
    return {prefix + name: tensor.cpu().numpy() for name, tensor in module.state_dict().items()}


def load_weights(module: nn.Module, arrays: Arrays) -> None:
    shapes = {name: tensor.shape for name, tensor in module.state_dict().items()}
    module.load_state_dict({name: torch.tensor(arrays[name]).view(shape) for name, shape in shapes.items()})
