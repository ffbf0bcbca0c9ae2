"""Tables and bags of patches share this fit: its gradient, validation, early stopping and checkpoints."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic

import numpy as np
import torch
from torch import Tensor

from survcli.arrays import Flags, Indices
from survcli.losses.base import Objective
from survcli.losses.plug_in import cost_trials
from survcli.outcomes import Outcome
from survcli.plug_ins import Trials, answers_to, plug_ins, require_answers, saved_names, shapes_of
from survcli.training.checkpoints import State
from survcli.training.fit import Fit, FitData
from survcli.training.network import Member, Network, concordance_of
from survcli.training.optimizer import PopulationOptimizer
from survcli.training.task import EarlyStopping, Rows, Task

STEPS_BETWEEN_CHECKS = 10  # asking whether every member has stopped makes the host wait for the device
MEMBERS_RANKED = 5  # the most members whose concordance is computed in an epoch


@dataclass(frozen=True)
class PatientBatch:
    """Some training patients, with what the network takes for them and the `objective` of their outcomes."""

    patients: Tensor  # [patients], their numbers among the training rows
    rows: Tensor  # [members or 1, patients], 1 where a member learns from a patient
    objective: Objective
    inputs: Any  # for a table, the covariates [patients, inputs]


class PopulationData(FitData, Generic[Rows]):
    """A task's patients, and the objectives of their outcomes. A subclass makes batches of its kind of rows."""

    def __init__(self, task: Task[Rows], members: Sequence[Member]) -> None:
        self.task: Task[Rows] = task
        self.members, self.own_rows = members, task.own_rows(members)
        self.batch_size = min(task.batch_size(members[0]), len(task.train))
        # A last batch of one row joins the batch before it.
        self.cuts = range(self.batch_size, len(task.train) - 1, self.batch_size)
        self.validated_rows = np.arange(len(task.validation or task.train))  # those of a `validation_batch`
        super().__init__(task.seed, len(self.cuts) + 1)

    def inputs(self) -> object:
        """Return all that determines the fit's result."""
        return self.task, self.members

    def resume(self, rng: dict[str, Any], epochs: int) -> None:
        """Go on from the batches of so many `epochs`, after which the generator was in the state `rng`."""
        self.rng.bit_generator.state = rng

    def move_to(self, device: torch.device) -> None:
        task, self.device = self.task, device
        self.rows = self.tensor(self.own_rows)
        self.validation: Objective | None = None
        if task.validation is not None:
            self.validation = self.objective_of(task.validation.outcome)
        elif task.stops_early and not self.own_rows.all():
            held_out = ~self.own_rows
            if task.scored is not None:  # one call then gives the costs for both stopping points
                held_out = np.vstack([held_out, held_out & ~task.scored])
            self.validation = self.objective_of(task.train.outcome, held_out)
        self.subsets = None if task.subsets is None else self.tensor(task.subsets)
        self.objective = self.objective_of(task.train.outcome, self.own_rows)

    def batch_of(self, numbers: Indices, patients: Tensor, inputs: Any) -> PatientBatch:
        """Return the batch of the training rows with these `numbers`. `patients` are the same numbers on the device."""
        if self.objective.has_batches:
            objective = self.objective.batch(patients)
        else:
            objective = self.objective_of(self.task.train.outcome[numbers], self.own_rows[:, numbers])
        return PatientBatch(patients, self.rows.index_select(1, patients), objective, inputs)

    def held_out_of(self, batch: PatientBatch) -> Objective | None:
        """Return the objective of the batch's rows that each member holds out, if that is quick to make."""
        if batch.objective is self.objective:
            return self._held_out
        return self._held_out.batch(batch.patients) if self._held_out.has_batches else None

    @cached_property
    def _held_out(self) -> Objective:
        return self.objective_of(self.task.train.outcome, ~self.own_rows)

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(np.require(array, np.float32, "W"), device=self.device)

    def objective_of(self, outcome: Outcome, rows: Flags | None = None) -> Objective:
        return self.task.loss.bind(outcome, rows).to(self.device, torch.float32)


class PopulationFit(Fit):
    """This fit trains members that share one `Network`. A subclass turns its kind of batch into outputs."""

    def __init__(self, network: Network, data: PopulationData) -> None:
        task, members = data.task, data.members
        super().__init__(network, data, task.trainer, members[0].optimizer, task.seed, task.iterations(members))
        self.plug_ins = plug_ins([members[0].architecture, task.loss])
        # These are noted now, since a callback may freeze some of them before the optimiser is built.
        self.learned = {name for name, parameter in network.named_parameters() if parameter.requires_grad}
        self.parts: dict[str, Any] = {}  # the optimiser and each `EarlyStopping`, by their names in a checkpoint
        self.latest: tuple[Tensor, PatientBatch] | None = None  # the last batch of full size, and its outputs
        self.batches_since_step = 0
        self.validated: Tensor | None = None  # the outputs in the last validation, if hooks want their concordance

    @abstractmethod
    def outputs(self, batch: PatientBatch) -> tuple[Tensor, Tensor | None]:
        """Return [members, patients, outputs] for a batch in training, and any auxiliary loss [members]."""

    @abstractmethod
    def validation_outputs(self, batch: Tensor) -> Tensor:
        """Return [members, rows, outputs] for the task's validation rows, or without any for its training rows."""

    @abstractmethod
    def trials(self, weights: dict[str, Tensor]) -> Trials:
        """Return the trials of the network with these weights, by which an edit of a plug-in is noticed."""

    def monitored(self, cost: Tensor) -> Tensor:
        """Return the cost [members] that early stopping monitors, given each member's own validation cost."""
        return cost

    @property
    def optimizer(self) -> PopulationOptimizer:
        return self.parts["optimizer"]

    @property
    def stoppers(self) -> list[EarlyStopping]:
        return [part for part in self.parts.values() if isinstance(part, EarlyStopping)]

    def inputs(self) -> object:
        return self.data.inputs()

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Yield none, so that weight averaging leaves them alone. A network's are constants, such as indices."""
        return iter(())

    def new_optimizers(self) -> list[torch.optim.Optimizer]:
        task, members = self.data.task, self.data.members
        epochs = max(self.max_epochs, self.settings.max_epochs)  # a member that stops sooner keeps the same schedule
        settings = [member.optimizer for member in members]
        optimizer = PopulationOptimizer(self.network, self.learned, settings, self.data.rows.sum(1), epochs)
        stop = torch.tensor([task.iterations([member]) for member in members], device=self.device)
        self.iteration = optimizer.iteration
        subsets = 0 if task.subsets is None else task.subsets.shape[1]
        self.patience = task.patience_epochs(self.data.steps_per_epoch)
        tracked = optimizer.weights, optimizer.ownership, stop
        self.parts = {"optimizer": optimizer, "early_stopping": EarlyStopping(*tracked, subsets, self.patience)}
        if task.scored is not None:
            self.parts["blind_stopping"] = EarlyStopping(*tracked, 0, self.patience)
        return [optimizer]

    def on_train_epoch_start(self) -> None:
        self.optimizer.scheduled = self.learning_rate(self.epochs)

    def training_step(self, batch: PatientBatch) -> Tensor:
        """Return the sum over the members of their mean costs and auxiliary losses. Its gradient is each one's own."""
        outputs, auxiliary = self.outputs(batch)
        loss = self.stand_in_cost(outputs, batch)
        if self.settings.has_hooks:  # otherwise nothing reads its value
            loss = loss - loss.detach() + (batch.objective(outputs.detach()) / self._units(batch)).sum()
        return loss if auxiliary is None else loss + auxiliary.sum()

    def stand_in_cost(self, outputs: Tensor, batch: PatientBatch) -> Tensor:
        """Return a number with the gradient of the members' mean costs, which the loss can write out by hand."""
        if outputs.shape[1] >= self.data.batch_size or self.latest is None:  # not a remainder
            self.latest = outputs.detach(), batch
        by_output = batch.objective.gradient(outputs.detach()) / self._units(batch)[:, None, None]
        return (outputs * by_output).sum()

    def _units(self, batch: PatientBatch) -> Tensor:
        return batch.rows.sum(1).clamp_min(1) * self.data.task.loss.weight_unit_

    def backward(self, loss: Tensor, *arguments: Any, **options: Any) -> None:
        """Add to each parameter's `grad`. Before a step, sum that over any processes and add the penalties."""
        self.optimizer.accumulate(loss)
        self.batches_since_step += 1
        if self.batches_since_step == self.trainer.accumulate_grad_batches or self.trainer.is_last_batch:
            if self.settings.processes > 1:
                torch.distributed.all_reduce(self.optimizer.gradient)
            self.optimizer.add_penalties()

    def on_before_zero_grad(self, optimizer: torch.optim.Optimizer) -> None:
        self.batches_since_step = 0

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """Clip each member's norm apart, so that a member still ends where it would have ended alone."""
        self.optimizer.collect()
        if gradient_clip_algorithm == "value":
            self.clip_gradients(optimizer, gradient_clip_val, gradient_clip_algorithm)
        elif gradient_clip_val:
            self.optimizer.clip_norms(gradient_clip_val)

    @torch.no_grad()
    def validate(self, batch: Tensor, outputs: Tensor | None = None) -> None:
        """Pass each member's validation cost to early stopping. A caller may already have the batch's `outputs`."""
        data, early_stopping = self.data, self.parts["early_stopping"]
        self.iteration.add_(1)
        if data.validation is None:  # later is better, so each member ends at its stopping point
            early_stopping.update(self.iteration, -self.iteration.expand(len(data.members)).float(), None)
            return
        if outputs is None:
            outputs = self.validation_outputs(batch)
        if self.settings.has_hooks:
            self.validated = outputs
        subset_costs = None
        if data.task.scored is not None:
            cost, blind_cost = map(self.monitored, data.validation(outputs.repeat(2, 1, 1)).chunk(2))
            self.parts["blind_stopping"].update(self.iteration, blind_cost, None)
        elif data.subsets is None:
            cost = self.monitored(data.validation(outputs))
        else:
            shares = data.validation.per_patient(outputs)
            cost, subset_costs = shares.sum(1), shares @ data.subsets
        early_stopping.update(self.iteration, cost, subset_costs)

    def should_stop(self) -> bool:
        steps = self.data.steps_per_epoch
        if not self.patience or self.epochs * steps % STEPS_BETWEEN_CHECKS >= steps:
            return False
        return all(bool((each.stop <= self.iteration).all()) for each in self.stoppers)

    def keep_present_weights(self) -> None:
        for each in self.stoppers:
            each.forget_best()
        self.iteration.sub_(1)
        self.validate(self.data.validation_batch())

    @torch.no_grad()
    def losses(self) -> dict[str, Tensor]:
        """Return the median over the members of the cost for each patient, on the latest batch and in validation."""
        assert self.latest is not None
        (outputs, batch), data, epoch = self.latest, self.data, self.iteration - 1
        losses = {
            "train_loss": batch.objective(outputs) / batch.rows.sum(1).clamp_min(1),
            "lr": self.optimizer.rates(epoch),
        }
        if data.validation is not None:
            patients = len(data.task.validation) if data.task.validation else len(data.task.train) - data.rows.sum(1)
            losses["val_loss"] = self.parts["early_stopping"].curves.index_select(0, epoch)[0] / patients
        elif not data.task.stops_early and (held_out := data.held_out_of(batch)) is not None:
            # Members that are never validated report their cost on the rows of the batch that they hold out.
            losses["val_loss"] = held_out(outputs) / (1 - batch.rows).sum(1)
        return {name: values.nanmedian() for name, values in losses.items()}

    def concordance(self, batch: Tensor) -> float | None:
        """Return the median over some evenly spaced members, each on the rows that it does not learn from."""
        task, own_rows = self.data.task, self.data.own_rows
        if task.validation is None and own_rows.all():
            return None
        outputs = self.validation_outputs(batch) if self.validated is None else self.validated
        validated = self.data.validated_rows
        outcome, found = (task.validation or task.train).outcome[validated], []
        for member in np.unique(np.linspace(0, len(outputs) - 1, MEMBERS_RANKED).round().astype(int)).tolist():
            rows = np.ones(len(outcome), bool) if task.validation else ~own_rows[member, validated]
            found.append(concordance_of(task.loss, outputs[member].cpu().double().numpy()[rows], outcome[rows]))
        return float(torch.tensor(found).nanmedian())

    def checkpoint_state(self) -> State:
        state = {name: part.tensors() for name, part in self.parts.items()}
        state |= {"iteration": self.iteration, "rng": self.data.rng.bit_generator.state}
        if not (self.plug_ins and self.settings.checkpoint_folder_):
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
        return self.trials(_pieces(state["early_stopping"]["best_weights"], shapes)) | cost_trials(self.data.task.loss)

    def load_checkpoint_state(self, state: State) -> None:
        for name, part in self.parts.items():
            for key, tensor in part.tensors().items():
                tensor.copy_(state[name][key])
        self.iteration.copy_(state["iteration"])
        self.data.resume(state["rng"], self.epochs)

    def release(self) -> None:
        self.zero_grad()
        super().release()
        self.parts, self.latest, self.validated = {}, None, None


def _pieces(flat: Tensor, shapes: dict[str, list[int]]) -> dict[str, Tensor]:
    pieces = flat.split(list(map(math.prod, shapes.values())))
    return {name: piece.view(shape) for (name, shape), piece in zip(shapes.items(), pieces, strict=True)}
