"""One Lightning fit of one population. An epoch is an iteration of the paper."""

import logging
import tempfile
import warnings
from collections.abc import Callable, Sequence

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment
from torch import Tensor

from survcli.cohort import Flags, Indices, Outcome
from survcli.losses.base import Objective
from survcli.training.descent import Descent
from survcli.training.graph import Replayed
from survcli.training.network import Member
from survcli.training.records import Records, Trained
from survcli.training.task import Task

for name in ("pytorch_lightning", "lightning_fabric"):
    logging.getLogger(name).setLevel(logging.ERROR)

STEPS_BETWEEN_CHECKS = 10  # asking whether every member has stopped makes the host wait for the device


def fit(task: Task, members: Sequence[Member], advance: Callable[[int], None]) -> list[Trained]:
    """Train members of one family together, telling `advance` of each iteration."""
    module = PopulationModule(task, members, advance)
    own_random_state = torch.random.fork_rng(devices=[0] if task.trainer.on_gpu else [])
    # A root and an environment of its own keep Lightning from resuming or spawning anything under SLURM.
    with tempfile.TemporaryDirectory() as root, warnings.catch_warnings(), own_random_state:
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        torch.manual_seed(task.seed)
        pl.Trainer(
            max_epochs=task.iterations(members),
            accelerator="cuda" if task.trainer.on_gpu else "cpu",
            devices=task.trainer.devices,
            plugins=[LightningEnvironment()],
            default_root_dir=root,
            barebones=True,
        ).fit(module, train_dataloaders=range(len(module.batches)))
    advance(task.iterations(members) - int(module.iteration))  # those that early stopping saved
    return module.records.members()


class PopulationModule(pl.LightningModule):
    """The data stay on the device, so a batch is just its number within the epoch."""

    def __init__(self, task: Task, members: Sequence[Member], advance: Callable[[int], None]) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.task, self.members, self.advance = task, members, advance
        self.network = members[0].architecture.network(members, task.train.x.shape[1], task.loss)
        self.own_rows = task.own_rows(members)
        self.batch_size = task.batch_size(members[0])
        self.shuffler = np.random.default_rng(task.seed)
        self.batches = self._shuffled_batches()

    def configure_optimizers(self) -> None:
        """None: `Descent` takes the steps."""

    def on_train_start(self) -> None:
        task = self.task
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
        self.records = Records(weights, owner, stop, subsets, task.idle_iterations(len(self.batches)))
        replay = task.trainer.cuda_graph and task.trainer.on_gpu
        self.iterate = Replayed(self._full_iteration) if replay else self._full_iteration

    def training_step(self, batch: int) -> None:
        if len(self.batches) == 1:
            self.iterate()
            return
        rows = self.batches[batch]
        objective = self._objective(self.task.train.outcome[rows], self.own_rows[:, rows])
        self._descend(self.x[rows], self.rows[:, rows], objective)
        if batch == len(self.batches) - 1:
            self._record()
            self.batches = self._shuffled_batches()

    def on_train_epoch_end(self) -> None:
        self.advance(1)
        if self.task.patience and (self.current_epoch + 1) * len(self.batches) % STEPS_BETWEEN_CHECKS < len(
            self.batches
        ):
            self.trainer.should_stop = bool((self.records.stop <= self.iteration).all())

    def _full_iteration(self) -> None:
        self._descend(self.x, self.rows, self.objective)
        self._record()

    def _descend(self, x: Tensor, rows: Tensor, objective: Objective) -> None:
        """Members share no weights, so the gradient of the sum of their mean costs is each member's own."""
        cost = (objective(self.network(x, rows)) / rows.sum(1).clamp_min(1)).sum()
        for slot, gradient in zip(self.slots.values(), torch.autograd.grad(cost, list(self.slots)), strict=True):
            slot.copy_(gradient)
        self.descent.step(self.gradient, self.iteration)

    @torch.no_grad()
    def _record(self) -> None:
        self.iteration += 1
        subset_costs = None
        if self.watched is None:  # later is better, so each member ends at its stopping point
            cost = -self.iteration.expand(len(self.members)).float()
        elif self.subsets is None:
            cost = self.watched[1](self.network(self.watched[0]))
        else:
            shares = self.watched[1].per_patient(self.network(self.watched[0]))
            cost, subset_costs = shares.sum(1), shares @ self.subsets
        self.records.update(self.iteration, cost, subset_costs)

    def _shuffled_batches(self) -> list[Indices]:
        """A last batch of one row joins the batch before it."""
        rows = len(self.task.train)
        return np.split(self.shuffler.permutation(rows), range(self.batch_size, rows - 1, self.batch_size))

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self.device)

    def _objective(self, outcome: Outcome, rows: Flags | None = None) -> Objective:
        return self.task.loss.bind(outcome, rows).to(self.device, torch.float32)
