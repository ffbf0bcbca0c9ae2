"""What all networks share: restarts trained as a population, stopped and chosen on Vl."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field

from survcli.cohort import Cohort, Floats, Remarks
from survcli.data.sampling import VALIDATION_SHARE, set_aside
from survcli.errors import InputError, counted
from survcli.losses.base import Loss
from survcli.models.base import Arrays, Estimator, Inputs, Model, Recipe
from survcli.training.network import Member, Network
from survcli.training.population import train_population
from survcli.training.records import Trained
from survcli.training.sample import Sample
from survcli.training.settings import Optimizer
from survcli.training.task import Task

PATIENTS_PER_BLOCK = 16_384


@dataclass
class NetworkModel(Model):
    """A population of one, which predicts on the CPU in float64 wherever it was trained."""

    network: Network

    def outputs(self, x: Floats) -> Floats:
        with torch.no_grad():
            blocks = torch.from_numpy(x).split(PATIENTS_PER_BLOCK)
            return torch.cat([self.network(block)[0] for block in blocks]).numpy()

    def arrays(self) -> Arrays:
        return {name: tensor.numpy() for name, tensor in self.network.state_dict().items()}


class NeuralEstimator(Estimator):
    """Subclasses say how to build the network; the members of one `Network` have equal settings by default."""

    restarts: Annotated[int, Field(ge=1, le=10_000)]

    @property
    @abstractmethod
    def units(self) -> int:
        """The hidden units of one network."""

    @abstractmethod
    def network(self, members: Sequence[Member], inputs: int, loss: Loss) -> Network:
        """The members at their initial weights, each drawn from its own `rng()`."""

    @property
    def family(self) -> Hashable:
        return self

    def members(self, recipe: Recipe) -> list[Member]:
        return [Member(self, recipe.optimizer, (recipe.seed, self.units, r)) for r in range(self.restarts)]

    def fit(self, train: Cohort, val: Cohort | None, recipe: Recipe) -> Model:
        remarks = Remarks()
        if val is None:
            train, val = set_aside(train, recipe.seed)
            remarks.note(f"The network was stopped on {VALIDATION_SHARE:.0%} of its training patients, set aside.")
        inputs, task = stopping_task(train, val, recipe, remarks)
        trained = train_population(task, self.members(recipe))
        best = trained[best_of(trained)]
        note_training(trained, {self.label: best}, recipe, remarks)
        model = self.trained_model(inputs, task.loss, best, task.train)
        model.remarks = remarks
        model.description = (
            f"{self.label[0].upper()}{self.label[1:]} was trained on {task.loss.label} by "
            f"{recipe.optimizer.label}, from {counted(self.restarts, 'random start')} for "
            f"{counted(recipe.trainer.max_epochs, 'iteration')} each; the start and the iteration with the "
            "lowest validation cost were kept."
        )
        return model

    def trained_model(self, inputs: Inputs, loss: Loss, trained: Trained, train: Sample) -> NetworkModel:
        model = self._blank(inputs, loss)
        model.network.load_members([trained.weights])
        model.calibrate(train)
        return model

    def load(self, inputs: Inputs, loss: Loss, arrays: Arrays, state: dict[str, Any]) -> Model:
        model = self._blank(inputs, loss)
        model.network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        return model

    def _blank(self, inputs: Inputs, loss: Loss) -> NetworkModel:
        member = Member(self, Optimizer.model_construct(), (0,))
        network = self.network([member], len(inputs.encoder.terms), loss)
        return NetworkModel(self, inputs, loss, network.double().eval())


def stopping_task(train: Cohort, val: Cohort, recipe: Recipe, remarks: Remarks) -> tuple[Inputs, Task]:
    """Descend on Tr and watch Vl."""
    inputs = Inputs.fit(train, recipe.loss, remarks)
    sample = inputs.sample(train)
    return inputs, Task(recipe.loss.learn(sample.outcome), recipe.trainer, recipe.seed, sample, inputs.sample(val))


def best_of(trained: Sequence[Trained]) -> int:
    best = int(np.argmin([member.cost for member in trained]))
    if trained[best].diverged:
        raise InputError(
            "every restart of a network diverged.\nLower optimizer.lr, or look for extreme covariate values."
        )
    return best


def note_training(trained: Sequence[Trained], chosen: dict[str, Trained], recipe: Recipe, remarks: Remarks) -> None:
    if diverged := sum(member.diverged for member in trained):
        remarks.note(f"{diverged:,} of {len(trained):,} networks diverged and were dropped.")
    last = recipe.trainer.max_epochs
    if unfinished := [name for name, member in chosen.items() if member.iteration == last]:
        remarks.note(
            f"The chosen iteration is the last one ({last:,}) for {', '.join(unfinished)}, so training had "
            "not finished. Raise trainer.max_epochs."
        )
