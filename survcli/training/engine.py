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

from survcli.cohort import Indices
from survcli.losses.base import Objective
from survcli.training.descent import Descent
from survcli.training.graph import Replayed
from survcli.training.network import Member
from survcli.training.records import Records, Trained
from survcli.training.task import Task

for name in ("pytorch_lightning", "lightning_fabric"):
    logging.getLogger(name).setLevel(logging.ERROR)


def fit(task: Task, members: Sequence[Member], after_iteration: Callable[[], None]) -> list[Trained]:
    """Train members of one family together."""
    module = PopulationModule(task, members, after_iteration)
    # A root and an environment of its own keep Lightning from resuming or spawning anything under SLURM.
    with tempfile.TemporaryDirectory() as root, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        pl.Trainer(
            max_epochs=task.iterations(members),
            accelerator="cuda" if task.trainer.on_gpu else "cpu",
            devices=task.trainer.devices,
            plugins=[LightningEnvironment()],
            default_root_dir=root,
            barebones=True,
        ).fit(module, train_dataloaders=range(len(module.batches)))
    return module.records.members()


class PopulationModule(pl.LightningModule):
    """The data stay on the device, so a batch is just its number within the epoch."""

    def __init__(self, task: Task, members: Sequence[Member], after_iteration: Callable[[], None]) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.task, self.members, self.after_iteration = task, members, after_iteration
        self.network = members[0].architecture.network(members, task.train.x.shape[1], task.loss)
        self.batch_size = task.batch_size(members[0])
        self.shuffler = np.random.default_rng(task.seed)
        self.batches = self._shuffled_batches()

    def configure_optimizers(self) -> None:
        """None: `Descent` takes the steps."""

    def on_train_start(self) -> None:
        task = self.task
        weights, owner = self.network.flatten()
        self.trainable = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        self.gradient = torch.zeros_like(weights)
        pieces = self.gradient.split([parameter.numel() for parameter in self.network.parameters()])
        self.slots = [s.view_as(p) for s, p in zip(pieces, self.network.parameters(), strict=True) if p.requires_grad]
        self.x, self.objective = self._tensor(task.train.x), self._placed(task.loss.bind(task.train.outcome))
        if task.watch is not None:
            self.watched_x = self._tensor(task.watch.x)
            self.watched = self._placed(task.loss.bind(task.watch.outcome))
        self.subsets = None if task.subsets is None else self._tensor(task.subsets)
        self.iteration = owner.new_zeros(1)
        self.descent = Descent(weights, owner, [member.optimizer for member in self.members])
        stop = owner.new_tensor([task.iterations([member]) for member in self.members])
        subsets = 0 if task.subsets is None else task.subsets.shape[1]
        self.records = Records(weights, owner, stop, task.iterations(self.members), subsets)
        replay = task.trainer.cuda_graph and task.trainer.on_gpu
        self.iterate = Replayed(self._full_iteration) if replay else self._full_iteration

    def training_step(self, batch: int) -> None:
        if len(self.batches) == 1:
            self.iterate()
            return
        rows = self.batches[batch]
        self._descend(self.x[rows], self._placed(self.task.loss.bind(self.task.train.outcome[rows])))
        if batch == len(self.batches) - 1:
            self._record()
            self.batches = self._shuffled_batches()

    def on_train_epoch_end(self) -> None:
        self.after_iteration()

    def _full_iteration(self) -> None:
        self._descend(self.x, self.objective)
        self._record()

    def _descend(self, x: Tensor, objective: Objective) -> None:
        """Members share no weights, so the gradient of their summed costs is each member's own."""
        cost = objective(self.network(x)).sum() / len(x)
        for slot, gradient in zip(self.slots, torch.autograd.grad(cost, self.trainable), strict=True):
            slot.copy_(gradient)
        self.descent.step(self.gradient, self.iteration)

    @torch.no_grad()
    def _record(self) -> None:
        self.iteration += 1
        subset_costs = None
        if self.task.watch is None:  # later is better, so each member ends at its stopping point
            cost = -self.iteration.expand(len(self.members)).float()
        elif self.subsets is None:
            cost = self.watched(self.network(self.watched_x))
        else:
            shares = self.watched.per_patient(self.network(self.watched_x))
            cost, subset_costs = shares.sum(1), shares @ self.subsets
        self.records.update(self.iteration, cost, subset_costs)

    def _shuffled_batches(self) -> list[Indices]:
        """A last batch of one row joins the batch before it."""
        rows = len(self.task.train)
        return np.split(self.shuffler.permutation(rows), range(self.batch_size, rows - 1, self.batch_size))

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self.device)

    def _placed(self, objective: Objective) -> Objective:
        return objective.to(self.device, torch.float32)
