"""The honest choice of H, iteration and restart. Nothing here is given Ts."""

from dataclasses import dataclass, replace

from survcli.cohort import Cohort, Remarks
from survcli.data.inputs import Inputs
from survcli.models.base import LossModel, Recipe
from survcli.models.mlp import Mlp
from survcli.models.neural import note_unfinished, stopping_task
from survcli.training.network import Member
from survcli.training.population import best_of, note_diverged, train_grid, train_population
from survcli.training.task import Task, Trained


@dataclass(frozen=True)
class Width:
    """One H: its restarts as trained on Tr, and rV, the one with the lowest cost on Vl."""

    network: Mlp
    members: list[Member]
    trained: list[Trained]
    restart: int

    @property
    def best(self) -> Trained:
        return self.trained[self.restart]


@dataclass(frozen=True)
class Choice:
    widths: dict[int, Width]
    inputs: Inputs
    task: Task
    train: Cohort
    val: Cohort
    remarks: Remarks

    @property
    def ranking(self) -> list[int]:
        """Return the values of H from the lowest cost on Vl to the highest: H*, the runner-up, and so on."""
        return sorted(self.widths, key=lambda hidden: self.widths[hidden].best.cost)

    @property
    def learning_set(self) -> Cohort:
        return self.train.joined(self.val)

    @property
    def learning_task(self) -> Task:
        """Return the task of training on Le. Inputs stay scaled as on Tr, so initial weights keep their meaning."""
        return replace(self.task, train=self.inputs.sample(self.learning_set), validation=None)

    def model(self, hidden: int) -> LossModel:
        """Return the network at (iV, rV), as trained on Tr."""
        return self.model_of(hidden, self.widths[hidden].best, self.task)

    def model_of(self, hidden: int, trained: Trained, task: Task) -> LossModel:
        return self.widths[hidden].network.trained_model(self.inputs, task.loss, trained, task.train)

    def refit(self, hidden: list[int]) -> dict[int, LossModel]:
        """Train the networks again on Le, from restart rV's initial weights, for iV iterations."""
        widths, task = [self.widths[each] for each in hidden], self.learning_task
        members = [replace(width.members[width.restart], stop=width.best.iteration) for width in widths]
        trained = dict(zip(hidden, train_population(task, members), strict=True))
        for each in trained.values():
            best_of([each])
        return {each: self.model_of(each, trained[each], task) for each in hidden}


def choose(train: Cohort, val: Cohort, networks: list[Mlp], recipe: Recipe) -> Choice:
    remarks = Remarks()
    inputs, task = stopping_task(train, val, recipe, remarks)
    members = [network.members(recipe) for network in networks]
    trained = train_grid(task, members)
    everyone = [member for restarts in trained for member in restarts]
    best_of(everyone)
    widths = {
        network.hidden: Width(network, restarts, results, best_of(results))
        for network, restarts, results in zip(networks, members, trained, strict=True)
        if not all(member.diverged for member in results)
    }
    note_diverged(everyone, remarks)
    note_unfinished({f"H = {hidden}": width.best.iteration for hidden, width in widths.items()}, recipe, remarks)
    return Choice(widths, inputs, task, train, val, remarks)
