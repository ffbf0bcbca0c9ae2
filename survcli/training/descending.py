"""A population's descent on a table. An epoch is an iteration of the paper."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from survcli.cohort import Flags, Indices, Outcome
from survcli.losses.base import Objective
from survcli.training.course import Course, Ranks, Snapshot
from survcli.training.descent import Descent
from survcli.training.graph import Replayed
from survcli.training.network import Member, Network
from survcli.training.records import Records
from survcli.training.task import Task

STEPS_BETWEEN_CHECKS = 10  # asking whether every member has stopped makes the host wait for the device


class Descending(Course):
    """Members of one family, whose data stay on the device."""

    def __init__(self, task: Task, members: Sequence[Member], network: Network) -> None:
        # A last batch of one row joins the batch before it.
        self.cuts = range(task.batch_size(members[0]), len(task.train) - 1, task.batch_size(members[0]))
        super().__init__(task.trainer, task.seed, task.iterations(members), len(self.cuts) + 1)
        self.task, self.members, self.network = task, members, network
        self.own_rows = task.own_rows(members)
        self.shuffler = np.random.default_rng(task.seed)

    def start(self, device: torch.device, ranks: Ranks) -> None:
        task, self.device, self.ranks = self.task, device, ranks
        self.x, self.rows = self._tensor(task.train.x), self._tensor(self.own_rows)
        self.objective = self._objective(task.train.outcome, self.own_rows)
        self.watched: tuple[Tensor, Objective] | None = None
        if task.watch is not None:
            self.watched = self._tensor(task.watch.x), self._objective(task.watch.outcome)
        elif not self.own_rows.all():
            self.watched = self.x, self._objective(task.train.outcome, ~self.own_rows)
        self.subsets = None if task.subsets is None else self._tensor(task.subsets)

        weights, owner = self.network.flatten()
        parameters = list(self.network.parameters())
        self.gradient = torch.zeros_like(weights)
        pieces = zip(parameters, self.gradient.split([parameter.numel() for parameter in parameters]), strict=True)
        self.slots = {parameter: piece.view_as(parameter) for parameter, piece in pieces if parameter.requires_grad}
        decay = self.network.penalties() / self.rows.sum(1).expand(len(self.members))[owner]
        self.descent = Descent(weights, owner, decay, [member.optimizer for member in self.members])

        self.iteration = owner.new_zeros(1)
        stop = owner.new_tensor([task.iterations([member]) for member in self.members])
        subsets = 0 if task.subsets is None else task.subsets.shape[1]
        self.records = Records(weights, owner, stop, subsets, task.idle_iterations(self.steps))
        replay = task.trainer.cuda_graph and task.trainer.on_gpu
        self.iterate = Replayed(self._full_iteration) if replay else self._full_iteration

    def step(self, number: int) -> None:
        if self.steps == 1:
            self.iterate()
            return
        if number == 0:
            self.batches = self.shuffled_batches()
        rows = self.batches[number]
        self.descend_on(rows, self.network(self.x[rows], self.rows[:, rows]))
        if number == self.steps - 1:
            self.record()

    def has_finished(self, epochs: int) -> bool:
        asks = self.task.patience and epochs * self.steps % STEPS_BETWEEN_CHECKS < self.steps
        return bool(asks and (self.records.stop <= self.iteration).all())

    def snapshot(self) -> Snapshot:
        return {
            "descent": _tensors(self.descent),
            "records": _tensors(self.records),
            "iteration": self.iteration,
            "shuffler": self.shuffler.bit_generator.state,
        }

    def restore(self, snapshot: Snapshot) -> None:
        for part in ("descent", "records"):
            for name, tensor in snapshot[part].items():
                getattr(getattr(self, part), name).copy_(tensor)
        self.iteration.copy_(snapshot["iteration"])
        self.shuffler.bit_generator.state = snapshot["shuffler"]

    def shuffled_batches(self) -> list[Indices]:
        return np.split(self.shuffler.permutation(len(self.task.train)), self.cuts)

    def descend_on(self, rows: Indices, outputs: Tensor) -> None:
        self._descend(
            outputs, self.rows[:, rows], self._objective(self.task.train.outcome[rows], self.own_rows[:, rows])
        )

    def watched_outputs(self, x: Tensor) -> Tensor:
        return self.network(x)

    def watched_cost(self, cost: Tensor) -> Tensor:
        return cost

    @torch.no_grad()
    def record(self) -> None:
        self.iteration += 1
        subset_costs = None
        if self.watched is None:  # later is better, so each member ends at its stopping point
            cost = -self.iteration.expand(len(self.members)).float()
        elif self.subsets is None:
            cost = self.watched_cost(self.watched[1](self.watched_outputs(self.watched[0])))
        else:
            shares = self.watched[1].per_patient(self.watched_outputs(self.watched[0]))
            cost, subset_costs = shares.sum(1), shares @ self.subsets
        self.records.update(self.iteration, cost, subset_costs)

    def _full_iteration(self) -> None:
        self._descend(self.network(self.x, self.rows), self.rows, self.objective)
        self.record()

    def _descend(self, outputs: Tensor, rows: Tensor, objective: Objective) -> None:
        """Members share no weights, so the gradient of the sum of their mean costs is each member's own."""
        cost = (objective(outputs) / rows.sum(1).clamp_min(1)).sum()
        gradients = torch.autograd.grad(cost, list(self.slots), materialize_grads=True)
        for slot, gradient in zip(self.slots.values(), gradients, strict=True):
            slot.copy_(gradient)
        self.descent.step(self.ranks.total(self.gradient), self.iteration)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self.device)

    def _objective(self, outcome: Outcome, rows: Flags | None = None) -> Objective:
        return self.task.loss.bind(outcome, rows).to(self.device, torch.float32)


def _tensors(part: Descent | Records) -> dict[str, Tensor]:
    return {name: getattr(part, name) for name in part.STATE}
