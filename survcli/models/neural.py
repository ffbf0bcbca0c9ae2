"""A neural estimator trains networks of one architecture, and stops and chooses them on held-out rows.

Training can fail without diverging. The risks would then only look miscalibrated, so two checks here name the cause.
"""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from survcli.arrays import Floats
from survcli.cohort import Cohort, Remarks, Sample
from survcli.data.inputs import Inputs
from survcli.data.sampling import VALIDATION_SHARE, set_aside
from survcli.errors import counted, listing
from survcli.losses.base import Loss
from survcli.models.average import Average, FoldNetworks, NetworkGroup
from survcli.models.base import Arrays, Estimator, Model, Recipe
from survcli.outcomes import ANY_OUTCOME, Outcome
from survcli.training.network import Member, Network
from survcli.training.population import best_of, note_diverged, train_population
from survcli.training.task import Task, Trained

Hidden = Annotated[int, Field(ge=1, le=4096)]
Dropout = Annotated[float, Field(ge=0, lt=1)]
Restarts = Annotated[int, Field(ge=1, le=10_000)]
Folds = Annotated[int, Field(ge=2, le=100)]

CLEAR_COST = 10.0  # a difference in log-likelihood that a sound fit does not show by chance
COST_PER_EVENT = 0.02  # and one that matters, however large the cohort
STRETCHES = (2, 8, 64)
USUAL_SPREADS = (0.2, 0.5)  # the sd of the log hazards of a weak model, and of a fair one


class NeuralEstimator(Estimator):
    """A subclass says how to build the network.

    With `folds`, the model is the average of one network for each fold of the training and validation patients.
    Without, it is the one of the `restarts` that has the lowest validation cost.
    """

    supports = ANY_OUTCOME
    trains_as_population = True

    restarts: Restarts
    folds: Folds | None = None

    @property
    @abstractmethod
    def units(self) -> int:
        """Return the number of hidden units in one network."""

    @abstractmethod
    def network(self, members: Sequence[Member], inputs: int, loss: Loss) -> Network:
        """Return one `Network` of all the members, each with initial weights drawn from its own `rng()`."""

    @property
    def family(self) -> Hashable:
        """Return a key that is equal for members that can share a `Network`. By default, all settings must be equal."""
        return self

    @property
    def details(self) -> str:
        """Return any settings that the methods paragraph should give after the label."""
        return ""

    @property
    def search_space(self) -> dict[str, Any]:
        return {
            "optimizer.lr": {"low": 0.001, "high": 0.1, "log": True},
            "optimizer.weight_decay": {"low": 0.001, "high": 1, "log": True},
        }

    def members(self, recipe: Recipe) -> list[Member]:
        return [Member(self, recipe.optimizer, (recipe.seed, self.units, r)) for r in range(self.restarts)]

    def fit(self, train: Cohort, val: Cohort | None, recipe: Recipe) -> Average:
        if not self.folds:
            return self._best_restart(train, val, recipe)
        fit = FoldNetworks.fit(train, val, [(self, recipe.optimizer)], self.folds, recipe)
        note_unfinished({self.label: fit.iterations[0]}, recipe, fit.remarks)
        model = fit.average(self, self.description(replace(recipe, loss=fit.task.loss)), tables={})
        check_overshoot(self.label, model.loss, model.outputs(fit.task.train.x), fit.task.train.outcome, model.remarks)
        return model

    def description(self, recipe: Recipe) -> str:
        """Return the sentence of the methods paragraph that says how the network was trained."""
        name = self.capitalised_label + (f" ({self.details})" if self.details else "")
        iterations = counted(recipe.trainer.max_epochs, "iteration")
        text = f"{name} was trained on {recipe.loss.label} by {recipe.optimizer.label}"
        if self.folds:
            return (
                f"{text}, once for each of {self.folds} folds of the training and validation sets, and stopped at "
                f"its lowest cost on the fold left out, within {iterations}; the model is their average."
            )
        return (
            f"{text}, from {counted(self.restarts, 'random start')} for {iterations} each; the start and the "
            "iteration with the lowest validation cost were kept."
        )

    def trained_model(self, inputs: Inputs, loss: Loss, trained: Trained, train: Sample) -> Average:
        """Return the model of one trained network, with its baseline hazard estimated on `train`."""
        model = Average(self, inputs, loss, [NetworkGroup.of(self, [trained], 1, train.x.shape[1], loss)])
        model.calibrate(train)
        return model

    def load(self, inputs: Inputs, arrays: Arrays, state: dict[str, Any]) -> Model:
        return Average.load(self, inputs, arrays, state)

    def _best_restart(self, train: Cohort, val: Cohort | None, recipe: Recipe) -> Average:
        remarks = Remarks()
        inputs, task = stopping_task(*with_validation(train, val, recipe, remarks), recipe, remarks)
        trained = train_population(task, self.members(recipe))
        best = trained[best_of(trained)]
        note_diverged(trained, remarks)
        note_unfinished({self.label: best.iteration}, recipe, remarks)
        model = self.trained_model(inputs, task.loss, best, task.train)
        check_overshoot(self.label, model.loss, model.outputs(task.train.x), task.train.outcome, remarks)
        description = self.description(replace(recipe, loss=task.loss))
        return replace(model, remarks=remarks, description=description, held_out_cost=best.cost)


def with_validation(train: Cohort, val: Cohort | None, recipe: Recipe, remarks: Remarks) -> tuple[Cohort, Cohort]:
    """Return the training and validation sets. Without the latter, a share of the former is set aside for it."""
    if val is not None:
        return train, val
    remarks.note(f"The network was stopped on {VALIDATION_SHARE:.0%} of its training patients, set aside.")
    return set_aside(train, recipe.seed)


def stopping_task(train: Cohort, val: Cohort, recipe: Recipe, remarks: Remarks) -> tuple[Inputs, Task]:
    """Return the fitted inputs, and the task of training with early stopping on the validation patients."""
    inputs = Inputs.fit(train, recipe.loss.stratified, remarks).without_thin_strata(train, remarks)
    sample = inputs.sample(train)
    return inputs, Task(recipe.loss_for(sample.outcome), recipe.trainer, recipe.seed, sample, inputs.sample(val))


def note_unfinished(chosen_iterations: dict[str, int], recipe: Recipe, remarks: Remarks) -> None:
    """Note the networks whose best iteration was their last, since more training might have improved them."""
    if recipe.trainer.averages_weights:  # no iteration was chosen
        return
    last = recipe.trainer.max_epochs
    if unfinished := [name for name, iteration in chosen_iterations.items() if iteration == last]:
        remarks.note(
            f"The chosen iteration is the last one ({last:,}) for {listing(unfinished, 20)}, so training had not "
            "finished. Raise trainer.max_epochs."
        )


def check_overshoot(subject: str, loss: Loss, outputs: Floats, outcome: Outcome, remarks: Remarks) -> None:
    """Alert if the `outputs` for a model's own training rows fit them worse than their mean does."""
    constant, fitted = _stretched_costs(loss, outputs, outcome, (0, 1))
    if fitted - constant > _margin(loss, outcome):
        remarks.alert(
            f"Training failed: {subject} fits its own training patients worse than a model without covariates, so its "
            "risks are not to be believed. Lower optimizer.lr."
        )


def check_undershoot(
    subject: str, loss: Loss, out_of_fold: Floats, parts: Sequence[Floats], outcome: Outcome, remarks: Remarks
) -> None:
    """Alert if held-out patients are fitted clearly better once every effect is made at least twice as large.

    If training hardly began, the average is mostly the noise of initial weights. So each of its `parts` that barely
    varies is stretched too, on its own.
    """
    fitted, *stretched = _stretched_costs(loss, out_of_fold, outcome, (1, *STRETCHES))
    for part in parts:
        if 0 < (spread := part.std(0).max()) < USUAL_SPREADS[0] / 2:
            stretched.extend(_stretched_costs(loss, part, outcome, [each / spread for each in USUAL_SPREADS]))
    if fitted - min(stretched) > _margin(loss, outcome):
        remarks.alert(
            f"Training stopped short: the effects that {subject} learned are much too small, so its risks are too "
            "close together. Raise optimizer.lr, model.steps or trainer.max_epochs."
        )


def gain_from_time(loss: Loss, out_of_fold: Floats, outcome: Outcome) -> dict[str, float]:
    """Return how much the cross-validated log-likelihood of the event of interest owes to effects that change."""
    own = loss.of_interest
    if not own.varies_with_time:
        return {}
    outputs = out_of_fold[:, : own.outputs]
    constant = np.where(own.direction, outputs, outputs.mean(0))
    proportional, varying = own.bind(outcome).of_candidates([constant, outputs])
    return {"time_varying_gain": float(proportional - varying) / own.weight_unit_}


def time_description(loss: Loss) -> str:
    """Return any sentences of the methods paragraph on effects that change with time, after a space."""
    own = loss.of_interest
    if not (own.varies_with_time and own.outputs > 1):
        return ""
    text = (
        f" Each patient's log hazard ratio was a polynomial of degree {own.outputs - 1} over "
        f"{len(own.change_times) + 1} intervals with about equal numbers of events, shrunk towards a constant, and "
        "the risk score is its average over them."
    )
    return f"{text} The baseline hazard was then estimated at each event time." if own.has_steps else text


def _stretched_costs(loss: Loss, outputs: Floats, outcome: Outcome, factors: Sequence[float]) -> Floats:
    """Return the cost with the outputs' distances from their mean multiplied by each factor."""
    mean = outputs.mean(0)
    return loss.bind(outcome).of_candidates(mean + factor * (outputs - mean) for factor in factors)


def _margin(loss: Loss, outcome: Outcome) -> float:
    return max(CLEAR_COST * loss.weight_unit_, COST_PER_EVENT * float(outcome.weights @ outcome.event))
