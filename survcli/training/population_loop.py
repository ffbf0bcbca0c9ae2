"""Tables and bags of patches share this loop: its batches, optimiser steps, validation and checkpoints."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Generic

import numpy as np
import torch
from torch import Tensor

from survcli.arrays import Flags, Indices
from survcli.losses.base import Objective
from survcli.losses.plug_in import cost_trials
from survcli.outcomes import Outcome
from survcli.plug_ins import Trials, answers_to, plug_ins, require_answers, saved_names, shapes_of
from survcli.training.devices import upload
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
        self.plug_ins = plug_ins([members[0].architecture, task.loss])

    def inputs(self) -> object:
        return self.task, self.members

    def setup(self, device: torch.device, ranks: Ranks) -> None:
        task, self.device, self.ranks = self.task, device, ranks
        self.rows = self.tensor(self.own_rows)
        self.validation: Objective | None = None
        if task.validation is not None:
            self.validation = self.objective_of(task.validation.outcome)
        elif task.stops_early and not self.own_rows.all():
            held_out = ~self.own_rows
            if task.scored is not None:  # one call then gives the costs for both stopping points
                held_out = np.vstack([held_out, held_out & ~task.scored])
            self.validation = self.objective_of(task.train.outcome, held_out)
        self.held_out = None if task.stops_early else self.objective_of(task.train.outcome, ~self.own_rows)
        self.subsets = None if task.subsets is None else self.tensor(task.subsets)
        self.objective = self.objective_of(task.train.outcome, self.own_rows)

        settings = [member.optimizer for member in self.members]
        epochs = max(self.max_epochs, task.trainer.max_epochs)  # a member that stops sooner keeps the same schedule
        self.optimizer = PopulationOptimizer(self.network, settings, self.rows.sum(1), epochs)
        weights, ownership = self.optimizer.weights, self.optimizer.ownership

        stop = torch.tensor([task.iterations([member]) for member in self.members], device=device)
        self.iteration = stop.new_zeros(1)
        subsets = 0 if task.subsets is None else task.subsets.shape[1]
        patience = task.patience_epochs(self.steps_per_epoch)
        self.early_stopping = EarlyStopping(weights, ownership, stop, subsets, patience)
        self.stoppers = {"early_stopping": self.early_stopping}
        if task.scored is not None:
            self.stoppers["blind_stopping"] = EarlyStopping(weights, ownership, stop, 0, patience)
        self.latest_batch: tuple[Tensor, Tensor, Objective, Tensor | None] | None = None

    @torch.no_grad()
    def losses(self) -> dict[str, Tensor]:
        """Return the median over the members of the cost for each patient, on the latest batch and in validation."""
        if self.latest_batch is None:
            return {}
        outputs, rows, objective, batch = self.latest_batch
        epoch = (self.iteration - 1).clamp_min(0)
        losses = {
            "train_loss": objective(outputs) / rows.sum(1).clamp_min(1),
            "lr": self.optimizer.learning_rates.index_select(0, epoch)[0],
        }
        if self.validation is not None:
            patients = len(self.task.validation) if self.task.validation else len(self.task.train) - self.rows.sum(1)
            losses["val_loss"] = self.early_stopping.curves.index_select(0, epoch)[0] / patients
        elif self.held_out is not None and (batch is None or self.held_out.has_batches):
            # Members that are never validated report their cost on the rows of the batch that they hold out.
            held_out = self.held_out if batch is None else self.held_out.batch(batch)
            losses["val_loss"] = held_out(outputs) / (1 - rows).sum(1)
        return {name: values.nanmedian() for name, values in losses.items()}

    def should_stop(self, epochs: int) -> bool:
        if not self.task.patience or epochs * self.steps_per_epoch % STEPS_BETWEEN_CHECKS >= self.steps_per_epoch:
            return False
        return all(bool((each.stop <= self.iteration).all()) for each in self.stoppers.values())

    @abstractmethod
    def trials(self, weights: dict[str, Tensor]) -> Trials:
        """Return the trials of the network with these weights, by which an edit of a plug-in is noticed."""

    def checkpoint_state(self) -> State:
        state = {
            "optimizer": self.optimizer.state(),
            **{name: each.state() for name, each in self.stoppers.items()},
            "iteration": self.iteration,
            "rng": self.rng.bit_generator.state,
        }
        if not (self.plug_ins and self.trainer.checkpoint_folder_):
            return state
        shapes = shapes_of(dict(self.network.named_parameters()))
        return state | {"shapes": shapes, "answers": answers_to(self._trials_of(state, shapes))}

    def checked(self, state: State) -> State:
        if "answers" not in state:
            return state
        parameters = {name: parameter.detach().cpu() for name, parameter in self.network.named_parameters()}
        shapes, names = shapes_of(parameters), saved_names(shapes_of(parameters), state["shapes"])
        zeros = {name: torch.zeros_like(parameter) for name, parameter in parameters.items()}
        for part in state.keys() & {"optimizer", "early_stopping", "blind_stopping"}:
            for key in state[part].keys() & {"weights", "best_weights", "mean", "square"}:
                if len(state[part][key]):  # Each has a piece for every parameter, in the order of the earlier code.
                    saved = _pieces(state[part][key], state["shapes"])
                    pieces = (parameters if "weights" in key else zeros) | {new: saved[names[new]] for new in names}
                    state[part][key] = torch.cat([piece.flatten() for piece in pieces.values()])
        require_answers(state["answers"], self._trials_of(state, shapes), self.plug_ins)
        return state

    def _trials_of(self, state: State, shapes: dict[str, list[int]]) -> Trials:
        return self.trials(_pieces(state["early_stopping"]["best_weights"], shapes)) | cost_trials(self.task.loss)

    def load_checkpoint_state(self, state: State) -> None:
        for part, holder in {"optimizer": self.optimizer, **self.stoppers}.items():
            for name, tensor in state[part].items():
                getattr(holder, name).copy_(tensor)
        self.iteration.copy_(state["iteration"])
        self.rng.bit_generator.state = state["rng"]

    def shuffled_batches(self) -> list[Indices]:
        """Return the row numbers of each batch of a new epoch."""
        return np.split(self.rng.permutation(len(self.task.train)), self.cuts)

    def step_on(self, rows: Indices, outputs: Tensor) -> None:
        """Take one optimiser step, given the `outputs` [members, rows, outputs] for these training `rows`."""
        patients = upload(rows, self.device)
        if self.objective.has_batches:
            objective = self.objective.batch(patients)
        else:
            objective = self.objective_of(self.task.train.outcome[rows], self.own_rows[:, rows])
        self.backpropagate(outputs, self.rows.index_select(1, patients), objective, patients)
        self.optimizer.step(self.iteration)

    @abstractmethod
    def validation_outputs(self) -> Tensor:
        """Return [members, rows, outputs] for the task's validation rows, or without any for its training rows."""

    def validation_cost(self, cost: Tensor) -> Tensor:
        """Return the cost [members] that early stopping monitors, given each member's own validation cost."""
        return cost

    @torch.no_grad()
    def validate(self, outputs: Tensor | None = None) -> None:
        """End the epoch by passing each member's validation cost to early stopping.

        A caller that already has the `validation_outputs` gives them as `outputs`.
        """
        self.iteration += 1
        if self.validation is None:  # later is better, so each member ends at its stopping point
            self.early_stopping.update(self.iteration, -self.iteration.expand(len(self.members)).float(), None)
            return
        if outputs is None:
            outputs = self.validation_outputs()
        subset_costs = None
        if self.task.scored is not None:
            cost, blind_cost = map(self.validation_cost, self.validation(outputs.repeat(2, 1, 1)).chunk(2))
            self.stoppers["blind_stopping"].update(self.iteration, blind_cost, None)
        elif self.subsets is None:
            cost = self.validation_cost(self.validation(outputs))
        else:
            shares = self.validation.per_patient(outputs)
            cost, subset_costs = shares.sum(1), shares @ self.subsets
        self.early_stopping.update(self.iteration, cost, subset_costs)

    def backpropagate(self, outputs: Tensor, rows: Tensor, objective: Objective, batch: Tensor | None = None) -> None:
        """Set the optimiser's gradient. `rows` [members or 1, rows] is 1 where a member learns from a row.

        `batch` numbers those rows, unless they are all the training rows.
        Members share no weights, so the gradient of the sum of their mean costs is each member's own gradient.
        """
        if outputs.shape[1] >= min(self.task.batch_size(self.members[0]), len(self.task.train)):  # not a remainder
            self.latest_batch = outputs.detach(), rows, objective, batch
        units = rows.sum(1).clamp_min(1) * self.task.loss.weight_unit_
        by_output = objective.gradient(outputs.detach()) / units[:, None, None]
        views = self.optimizer.gradient_views
        # This is the chain rule. Given `by_output` as an argument instead, torch would spend half a second on imports.
        gradients = torch.autograd.grad((outputs * by_output).sum(), list(views), materialize_grads=True)
        for view, gradient in zip(views.values(), gradients, strict=True):
            view.copy_(gradient)
        self.ranks.all_reduce(self.optimizer.gradient)

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(np.require(array, np.float32, "W"), device=self.device)

    def objective_of(self, outcome: Outcome, rows: Flags | None = None) -> Objective:
        return self.task.loss.bind(outcome, rows).to(self.device, torch.float32)


def _pieces(flat: Tensor, shapes: dict[str, list[int]]) -> dict[str, Tensor]:
    pieces = flat.split(list(map(math.prod, shapes.values())))
    return {name: piece.view(shape) for (name, shape), piece in zip(shapes.items(), pieces, strict=True)}
