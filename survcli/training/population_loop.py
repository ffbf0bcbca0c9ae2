"""Tables and bags of patches share this loop: its batches, optimiser steps, validation and checkpoints."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Generic

import numpy as np
import torch
from torch import Tensor

from survcli.arrays import Flags, Indices
from survcli.losses.base import Objective
from survcli.outcomes import Outcome
from survcli.training.early_stopping import EarlyStopping
from survcli.training.loop import Ranks, State, TrainingLoop
from survcli.training.network import Member, Network
from survcli.training.optimizer import PopulationOptimizer
from survcli.training.task import Rows, Task

STEPS_BETWEEN_CHECKS = 10  # asking whether every member has stopped makes the host wait for the device


class PopulationLoop(TrainingLoop, Generic[Rows]):
    """This loop trains members that share one `Network`. A subclass turns its kind of rows into outputs."""

    def __init__(self, task: Task[Rows], members: Sequence[Member], network: Network) -> None:
        # A last batch of one row joins the batch before it.
        self.cuts = range(task.batch_size(members[0]), len(task.train) - 1, task.batch_size(members[0]))
        super().__init__(task.trainer, task.seed, task.iterations(members), len(self.cuts) + 1)
        self.task: Task[Rows] = task
        self.members, self.network = members, network
        self.own_rows = task.own_rows(members)
        self.rng = np.random.default_rng(task.seed)

    def inputs(self) -> object:
        return self.task, self.members

    def setup(self, device: torch.device, ranks: Ranks) -> None:
        task, self.device, self.ranks = self.task, device, ranks
        self.rows = self.tensor(self.own_rows)
        self.validation: Objective | None = None
        if task.validation is not None:
            self.validation = self.objective_of(task.validation.outcome)
        elif not self.own_rows.all():
            self.validation = self.objective_of(task.train.outcome, ~self.own_rows)
        self.subsets = None if task.subsets is None else self.tensor(task.subsets)

        weights, owner = self.network.flatten()
        parameters = list(self.network.parameters())
        self.gradient = torch.zeros_like(weights)
        pieces = zip(parameters, self.gradient.split([parameter.numel() for parameter in parameters]), strict=True)
        self.gradient_views = {p: piece.view_as(p) for p, piece in pieces if p.requires_grad}
        decay = self.network.penalties() / self.rows.sum(1).expand(len(self.members))[owner]
        self.optimizer = PopulationOptimizer(weights, owner, decay, [member.optimizer for member in self.members])

        self.iteration = owner.new_zeros(1)
        stop = owner.new_tensor([task.iterations([member]) for member in self.members])
        subsets = 0 if task.subsets is None else task.subsets.shape[1]
        self.early_stopping = EarlyStopping(weights, owner, stop, subsets, task.patience_epochs(self.steps_per_epoch))

    def should_stop(self, epochs: int) -> bool:
        if not self.task.patience or epochs * self.steps_per_epoch % STEPS_BETWEEN_CHECKS >= self.steps_per_epoch:
            return False
        return bool((self.early_stopping.stop <= self.iteration).all())

    def checkpoint_state(self) -> State:
        return {
            "optimizer": _tensors(self.optimizer),
            "early_stopping": _tensors(self.early_stopping),
            "iteration": self.iteration,
            "rng": self.rng.bit_generator.state,
        }

    def load_checkpoint_state(self, state: State) -> None:
        for part in ("optimizer", "early_stopping"):
            for name, tensor in state[part].items():
                getattr(getattr(self, part), name).copy_(tensor)
        self.iteration.copy_(state["iteration"])
        self.rng.bit_generator.state = state["rng"]

    def shuffled_batches(self) -> list[Indices]:
        """Return the row numbers of each batch of a new epoch."""
        return np.split(self.rng.permutation(len(self.task.train)), self.cuts)

    def step_on(self, rows: Indices, outputs: Tensor) -> None:
        """Take one optimiser step, given the `outputs` [members, rows, outputs] for these training `rows`."""
        self.optimizer_step(
            outputs, self.rows[:, rows], self.objective_of(self.task.train.outcome[rows], self.own_rows[:, rows])
        )

    @abstractmethod
    def validation_outputs(self) -> Tensor:
        """Return [members, rows, outputs] for the task's validation rows, or without any for its training rows."""

    def validation_cost(self, cost: Tensor) -> Tensor:
        """Return the cost [members] that early stopping monitors, given each member's own validation cost."""
        return cost

    @torch.no_grad()
    def validate(self) -> None:
        """End the epoch by passing each member's validation cost to early stopping."""
        self.iteration += 1
        subset_costs = None
        if self.validation is None:  # later is better, so each member ends at its stopping point
            cost = -self.iteration.expand(len(self.members)).float()
        elif self.subsets is None:
            cost = self.validation_cost(self.validation(self.validation_outputs()))
        else:
            shares = self.validation.per_patient(self.validation_outputs())
            cost, subset_costs = shares.sum(1), shares @ self.subsets
        self.early_stopping.update(self.iteration, cost, subset_costs)

    def optimizer_step(self, outputs: Tensor, rows: Tensor, objective: Objective) -> None:
        """Backpropagate and update the weights. `rows` [members or 1, rows] is 1 where a member learns from a row.

        Members share no weights, so the gradient of the sum of their mean costs is each member's own gradient.
        """
        cost = (objective(outputs) / rows.sum(1).clamp_min(1)).sum() / self.task.loss.weight_unit_
        gradients = torch.autograd.grad(cost, list(self.gradient_views), materialize_grads=True)
        for view, gradient in zip(self.gradient_views.values(), gradients, strict=True):
            view.copy_(gradient)
        self.optimizer.step(self.ranks.all_reduce(self.gradient), self.iteration)

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self.device)

    def objective_of(self, outcome: Outcome, rows: Flags | None = None) -> Objective:
        return self.task.loss.bind(outcome, rows).to(self.device, torch.float32)


def _tensors(part: PopulationOptimizer | EarlyStopping) -> dict[str, Tensor]:
    return {name: getattr(part, name) for name in part.STATE}
