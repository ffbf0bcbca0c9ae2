"""All models share this interface, so that the evaluation and the reports know none of them by name."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np
import pandas as pd
import torch
from torch import nn

from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort, Remarks, Sample
from survcli.data.inputs import Inputs
from survcli.errors import InputError
from survcli.losses.base import Loss
from survcli.losses.competing import learn_loss
from survcli.losses.flexible import suited_to
from survcli.losses.plug_in import curve_trials
from survcli.losses.prediction import Prediction, prediction_of
from survcli.outcomes import Feature, Outcome, Unknown
from survcli.plug_ins import (
    MADE_UP_ROWS,
    SPREADS,
    Trials,
    answers_to,
    is_plug_in,
    made_up,
    plug_ins,
    require_answers,
    saved_names,
    shapes_of,
)
from survcli.settings import Settings
from survcli.training.settings import Optimizer, Trainer

if TYPE_CHECKING:
    from survcli.models.linear import LinearModel

DECIMALS = 5  # A standardised covariate is rounded to this many, so that a table that is saved again still matches.
RISK_SCORE = "risk score"
TIMES_TRIED = np.geomspace(0.01, 1e5, 22)  # which cover a follow-up in any unit
WORK_PER_KEPT_VALUE = 8  # a kernel model compares each row with every training patient

Arrays = dict[str, np.ndarray]

_finds_renamed = ContextVar("finds_renamed", default=False)

NEAR = 0.1  # in standard deviations, of the made-up patients who are close to the average


@dataclass(frozen=True)
class Recipe:
    """A recipe holds the parts of the config that any estimator may use."""

    loss: Loss
    optimizer: Optimizer
    trainer: Trainer
    seed: int
    fused: dict[str, list[str]] = field(default_factory=dict)  # each modality's columns, for an estimator that `fuses`

    def loss_for(self, training: Outcome) -> Loss:
        """Return the loss in the form that suits this outcome, with what it must learn before training."""
        return learn_loss(self.loss, training)


@dataclass
class Model(ABC):
    """A model is the result of a fit. Only its `inputs`, its `arrays` and its `state` are saved.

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
    held_out_cost: float = field(default=np.nan, kw_only=True)  # the cost on the rows used for early stopping

    @abstractmethod
    def arrays(self) -> Arrays:
        """Return the fitted parameters, which are saved in weights.safetensors."""

    def state(self) -> dict[str, Any]:
        """Return the plain values that `Estimator.load` needs beside the arrays."""
        return {}

    def trials(self) -> Trials:
        """Return what it predicts for made-up inputs, by which an edit of a plug-in is noticed when it is loaded."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds weights without their code, as a saved model does, and so gets the same check."""
        names = plug_ins([self.estimator, getattr(self, "loss", None)])
        return vars(self) | {"_check": (names, answers_to(self.trials()))} if names else vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if check := vars(self).pop("_check", None):
            require_answers(check[1], self.trials(), names=check[0])

    def encode(self, cohort: Cohort) -> Floats:
        """Return the design matrix of the cohort, [rows, terms]."""
        return self.inputs.encoder.transform(cohort.covariates)

    def note_unseen(self, covariates: pd.DataFrame, remarks: Remarks) -> None:
        """Note the values that the training rows did not have."""
        self.inputs.note_unseen(covariates, remarks)

    def support(self, patients: Cohort, neighbours: int) -> pd.DataFrame:
        """Return any columns about the training patients behind each prediction, such as the nearest `neighbours`."""
        if neighbours:
            raise InputError(f"{self.estimator.label} does not predict from neighbours.\nLeave out --neighbours.")
        return pd.DataFrame(index=patients.covariates.index)

    def identify(self, cohort: Cohort) -> Iterable[bytes]:
        """Return a fingerprint of each row, by which it can be recognised in another cohort."""
        for block in self.inputs.encoder.blocks(cohort.covariates, torch.device("cpu"), torch.float64):
            x = np.add(block.numpy().round(DECIMALS), 0.0, order="C")  # adding 0 turns −0 into 0
            yield from (row.tobytes() for row in x.astype("<f8", copy=False))


@dataclass
class SurvivalModel(Model):
    """A survival model predicts a risk and a survival curve for each row."""

    # A model that also learned from the validation patients predicts each of them here, by fits that left them out.
    out_of_fold: Prediction | None = field(default=None, kw_only=True)

    @property
    def term_count(self) -> int:
        """Count the terms of the covariates, which a check of the sample size needs."""
        return len(self.inputs.encoder.terms)

    @property
    def has_curves(self) -> bool:
        """Return whether it predicts survival. If not, its curves are blank, and only its ranking can be scored."""
        return True

    @property
    def work(self) -> int:
        """Return roughly how many multiplications one row takes, by which costly explanations are limited."""
        weights = sum(array.size for array in self.arrays().values())
        return WORK_PER_KEPT_VALUE * weights if self.estimator.keeps_patients else weights

    @abstractmethod
    def prediction(self, x: Floats, strata: pd.Categorical | None) -> Prediction:
        """Return the prediction for rows that `encode` has encoded."""

    @property
    @abstractmethod
    def horizon(self) -> float:
        """Return the time at which the curves end, which is infinite if they run down to zero."""

    @property
    def mean_horizon(self) -> float:
        """Return the time to which the mean survival time, and so EMS, is restricted."""
        return self.horizon

    def predict(self, cohort: Cohort) -> Prediction:
        """Return each row's prediction, given that it is free of events at its entry."""
        prediction = self.prediction(self.encode(cohort), self.inputs.strata_of(cohort.covariates))
        return prediction if cohort.entry is None else prediction.after(cohort.entry)

    def trials(self) -> Trials:
        risks = patient_trials("risks", self.inputs, lambda patients: self.predict(patients).risk)
        return risks | patient_trials("curves", self.inputs, lambda each: self.predict(each).incidence(TIMES_TRIED))

    def narrowed(self, cohort: Cohort, learned: bool = False) -> tuple["SurvivalModel", Cohort]:
        """Return the model and the cohort in the covariates that explain it, where a block of columns is one score.

        If the model `learned` from the cohort, its scores are the held-out ones.
        """
        return self, cohort

    def as_loss_model(self) -> "LossModel | None":
        """Return this model if it computes outputs that a loss turns into curves."""
        return None

    def as_regression(self) -> "LinearModel | None":
        """Return this model if it is a regression, with coefficients to report and a solver to refit it."""
        return None

    def before_recalibration(self) -> tuple["SurvivalModel", Floats]:
        """Return the model as it was trained, and the slopes by which its log hazards have since been multiplied."""
        return self, np.ones(1)

    @property
    def unportable_part(self) -> str:
        """Name what the calculator's JavaScript cannot compute, or return "" if `portable` works."""
        return self.estimator.label

    def portable(self) -> dict[str, Any]:
        """Return the way from the encoder's terms to the outputs, as plain values for report/calculator_model.js.

        The terms go through any `formula` or `embedding`. Each output that depends on them is the `bias`, plus a
        `linear` term, plus the sum of the `networks`.
        """
        raise NotImplementedError(f"the calculator does not support {self.unportable_part}")


@dataclass
class LossModel(SurvivalModel):
    """A model whose loss turns its outputs into risks and curves."""

    loss: Loss

    @abstractmethod
    def outputs(self, x: Floats) -> Floats:
        """Return the outputs for encoded rows, [rows, outputs]."""

    def prediction(self, x: Floats, strata: pd.Categorical | None) -> Prediction:
        return prediction_of(self.loss, self.outputs(x), strata)

    @property
    def horizon(self) -> float:
        return self.loss.horizon

    @property
    def mean_horizon(self) -> float:
        return self.loss.mean_horizon

    def state(self) -> dict[str, Any]:
        return {"loss": self.loss.dump()}

    def trials(self) -> Trials:
        outputs = patient_trials("outputs", self.inputs, lambda patients: self.outputs(self.encode(patients)))
        trials = outputs | curve_trials(self.loss, self.inputs.known_strata)
        return trials | super().trials() if is_plug_in(type(self)) else trials

    def as_loss_model(self) -> "LossModel":
        return self

    def calibrate(self, train: Sample) -> None:
        """Finish the fit by estimating what the loss needs for its curves, such as the baseline hazard."""
        self.loss = self.loss.calibrate(self.outputs(train.x), train.outcome)

    def hazard_terms(self, x: Floats) -> tuple[list[str], Floats]:
        """Return the names and values of the terms to test for proportional hazards: by default, the risk score."""
        return self._risk_term(self.outputs(x))

    def _risk_term(self, outputs: Floats) -> tuple[list[str], Floats]:
        risk = self.loss.hazard_risk(outputs)
        return [RISK_SCORE], ((risk - risk.mean()) / (risk.std() or 1))[:, None]


class Estimator(Settings):
    """An estimator is an option of the `model` group. It holds the settings, and fits a `Model`."""

    needs: ClassVar[str] = "survival"  # the kind of data that it takes; see `Source.offers`
    analysis: ClassVar[str] = "survival"  # how it is evaluated; see `evaluation.predictors.base`
    ignores: ClassVar[tuple[str, ...]] = ()  # the sections of the config that have no effect on it
    keeps_patients: ClassVar[bool] = False  # whether the saved model holds its training rows
    supports: ClassVar[frozenset[Feature]] = frozenset()  # an outcome with any other feature is refused
    uses_gpu: ClassVar[bool] = True  # if not, it is fitted on the CPU whatever the trainer's accelerator
    distributes: ClassVar[bool] = False  # whether it can train on several devices
    is_regression: ClassVar[bool] = False  # whether it has coefficients, and needs no regression as its rival
    trains_as_population: ClassVar[bool] = False  # whether it is a `NeuralEstimator`, whose trials train together
    refits_give_intervals: ClassVar[bool] = False  # whether its refits are quick, and known to cover the truth
    has_one_hidden_layer: ClassVar[bool] = False  # whether `hidden` alone gives its shape, as a grid of H needs

    @property
    @abstractmethod
    def label(self) -> str:
        """Return its name for use in a sentence, such as 'the regression'."""

    @property
    def fuses(self) -> bool:
        """Return whether it takes a case's columns beside its slides. If not, they are stacked with its score."""
        return False

    @property
    def capitalised_label(self) -> str:
        return self.label[0].upper() + self.label[1:]

    @property
    def search_space(self) -> dict[str, Any]:
        """Return the keys that a benchmark tunes, such as "model.depth" or "optimizer.lr". By default there are none.

        Each has what `select.space` takes: a list of values, or a range such as {"low": 1, "high": 100, "log": True}.
        """
        return {}

    def check_outcome(self, outcome: Outcome, recipe: Recipe) -> None:
        """Refuse a follow-up with a feature that this estimator, or its loss, does not support."""
        cure = "Use model=ensemble, model=linear, model=mlp or model=deepsurv."
        outcome.require_support(self.supports, self.label, cure)
        if "loss" not in self.ignores:
            suited_to(recipe.loss, outcome).check(outcome)

    @abstractmethod
    def fit(self, train: Cohort, val: Cohort | None, recipe: Recipe) -> Model:
        """Return a model fitted to `train`. Any choice is made on `val`, or without it on a share of `train`."""

    def refit(
        self, model: SurvivalModel, patients: Cohort, subsets: Iterable[Indices], recipe: Recipe
    ) -> Iterator[SurvivalModel]:
        """Yield the model, which was fitted to these patients, as it would be from each subset of their rows."""
        for rows in subsets:
            yield cast(SurvivalModel, self.fit(patients[rows], None, recipe))

    @abstractmethod
    def load(self, inputs: Inputs, arrays: Arrays, state: dict[str, Any]) -> Model:
        """Return the model that saved these `arrays` and this `state`."""


def under(prefix: str, arrays: Arrays) -> Arrays:
    """Return the arrays whose names start with the prefix, with that prefix removed."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}


def weights_of(module: nn.Module, prefix: str = "") -> Arrays:
    return {prefix + name: tensor.cpu().numpy() for name, tensor in module.state_dict().items()}


@contextmanager
def finding_renamed_weights() -> Iterator[None]:
    """Let `load_weights` guess which layers of a plug-in were renamed or added. The caller must check the result."""
    token = _finds_renamed.set(True)
    try:
        yield
    finally:
        _finds_renamed.reset(token)


def load_weights(module: nn.Module, arrays: Arrays) -> None:
    shapes = shapes_of(module.state_dict())
    if _finds_renamed.get():
        names = saved_names(shapes, shapes_of(arrays))
        arrays = weights_of(module) | {name: arrays[saved] for name, saved in names.items()}
    module.load_state_dict({name: torch.tensor(arrays[name]).view(shape) for name, shape in shapes.items()})


def patient_trials(name: str, inputs: Inputs, compute: Callable[[Cohort], Any]) -> Trials:
    """Return a trial of `compute` on each kind of made-up patients, drawn from the means and levels alone."""

    def trial(spread: float, keeps_sign: bool = False) -> Any:
        return compute(_patients(inputs, spread, keeps_sign))

    trials: Trials = {f"{name} of {kind} patients": partial(trial, spread) for kind, spread in SPREADS.items()}
    return trials | {f"{name} of average patients": partial(trial, NEAR, keeps_sign=True)}  # whom a logarithm takes


def _patients(inputs: Inputs, spread: float, keeps_sign: bool) -> Cohort:
    terms = {variable.name: variable.terms[0] for variable in inputs.encoder.variables}
    columns: dict[str, Any] = {}
    for (name, levels), draws in zip(inputs.columns.items(), made_up(len(inputs.columns), MADE_UP_ROWS), strict=True):
        if levels is not None:
            codes = draws.argsort() % len(levels) if levels else np.full(MADE_UP_ROWS, -1)
            columns[name] = pd.Categorical.from_codes(codes, levels)
        elif keeps_sign:
            columns[name] = terms[name].center * np.exp(spread * draws)
        else:
            columns[name] = terms[name].center + spread * terms[name].scale * draws
    ids = pd.RangeIndex(MADE_UP_ROWS)
    covariates = pd.DataFrame(columns, ids)
    return Cohort(ids.astype(str), covariates, Unknown.in_order(len(ids)), inputs.strata, treatment=inputs.treatment)
