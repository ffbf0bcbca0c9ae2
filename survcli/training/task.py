"""A task holds the data, the loss and the stopping rule that the members of a population share.

Early stopping keeps each member's best weights and its validation curve, and no other weights from along the way.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from survcli.arrays import Flags, Floats, Indices
from survcli.cohort import Sample
from survcli.losses.base import Loss
from survcli.outcomes import Outcome
from survcli.training.network import Member, Network, Ownership
from survcli.training.settings import Trainer

MIN_PATIENCE_EPOCHS = 3
MIN_VALIDATION_BLOCK = 8192  # the rows of a table that are validated at once


@dataclass(frozen=True)
class Bags:
    """Cases as a network on patches sees them: their numbers in a loader of patches, and their outcomes."""

    cases: Indices
    outcome: Outcome

    def __len__(self) -> int:
        return len(self.cases)

    def __getitem__(self, rows: Indices | Flags) -> "Bags":
        return Bags(self.cases[rows], self.outcome[rows])


Rows = TypeVar("Rows", Sample, Bags)


@dataclass(frozen=True)
class Task(Generic[Rows]):
    """Each member learns from `train`, and keeps its weights from the iteration with the lowest validation cost.

    That cost is on `validation`, or else on the member's own held-out rows. A member with neither keeps the weights of
    its last iteration.
    """

    loss: Loss
    trainer: Trainer
    seed: int  # of the order of batches
    train: Rows
    validation: Rows | None = None
    subsets: Flags | None = None  # [validation rows, subsets], on each of which the lowest cost is kept too
    patience: int | None = None  # a member stops after this many steps without a lower cost
    scored: Flags | None = None  # [training rows]; each member also gets a `blind` stopping point, which ignores these
    stops_early: bool = True  # if not, no member is validated, and each keeps the weights of its last iteration

    def iterations(self, members: Sequence[Member]) -> int:
        """Return the largest number of epochs that any of the members may take."""
        return max(member.stop or self.trainer.max_epochs for member in members)

    def own_rows(self, members: Sequence[Member]) -> Flags:
        """Flag the training rows that each member learns from, [members or 1, rows]."""
        if members[0].held_out is None:
            return np.ones((1, len(self.train)), bool)
        return ~np.array([member.held_out for member in members])

    def patience_epochs(self, steps_per_epoch: int) -> int | None:
        """Convert the patience from steps to epochs. An average of weights is given all the epochs to form."""
        if not self.patience or self.trainer.averages_weights:
            return None
        return max(MIN_PATIENCE_EPOCHS, self.patience // steps_per_epoch)

    def batch_size(self, member: Member) -> int:
        return self.trainer.batch_size or member.optimizer.batch_size or len(self.train)


@dataclass(frozen=True)
class Trained:
    """One member after training, at the iteration (from 1) where its validation cost was lowest."""

    weights: Tensor
    iteration: int
    cost: float  # infinite if it diverged
    curve: Floats  # [iterations], the validation cost after each
    subset_costs: Floats  # [subsets], its lowest cost on each subset of the validation rows
    held_out_costs: Floats  # [subsets], its cost on the other validation rows at those iterations
    blind: "Trained | None" = None  # the same member, stopped without looking at the rows that the task scores

    @property
    def diverged(self) -> bool:
        return self.cost == torch.inf


class EarlyStopping:
    """This tracks each member's lowest validation cost and its weights there, in place on the device.

    `weights` is the network's flat vector. `stop` [members] is each member's last iteration, which `patience`, in
    epochs, can bring forward.
    """

    STATE = (
        "stop",
        "curves",
        "best_weights",
        "best_cost",
        "best_iteration",
        "diverged",
        "subset_costs",
        "held_out_costs",
    )

    def __init__(self, weights: Tensor, ownership: Ownership, stop: Tensor, subsets: int, patience: int | None) -> None:
        self.weights, self.ownership, self.patience = weights, ownership, patience
        self.limit, self.stop = stop, stop.clone()
        members = len(stop)
        self.curves = weights.new_full((int(stop.max()), members), torch.nan)
        self.best_weights = weights.clone()
        self.best_cost = weights.new_full((members,), torch.inf)
        self.best_iteration = torch.zeros_like(stop)
        self.diverged = torch.zeros_like(stop, dtype=torch.bool)
        self.subset_costs = weights.new_full((members, subsets), torch.inf)
        self.held_out_costs = torch.zeros_like(self.subset_costs)

    def tensors(self) -> dict[str, Tensor]:
        """Return the tensors that change in training."""
        return {name: getattr(self, name) for name in self.STATE}

    def forget_best(self) -> None:
        """Make the next `update` the best one, whatever its cost."""
        self.best_cost.fill_(torch.inf)
        self.subset_costs.fill_(torch.inf)

    def update(self, iteration: Tensor, cost: Tensor, subset_costs: Tensor | None) -> None:
        """Record the validation `cost` [members] and the `subset_costs` [members, subsets] after an iteration."""
        self.curves.index_copy_(0, iteration - 1, cost[None])
        running = iteration <= self.stop
        self.diverged |= running & ~cost.isfinite()
        better = running & (cost < self.best_cost)
        torch.where(better, cost, self.best_cost, out=self.best_cost)
        torch.where(better, iteration, self.best_iteration, out=self.best_iteration)
        self.ownership.copy_(self.best_weights, self.weights, better)
        if self.patience:
            torch.minimum(self.limit, self.best_iteration + self.patience, out=self.stop)
        if subset_costs is not None:
            better = running[:, None] & (subset_costs < self.subset_costs)
            torch.where(better, subset_costs, self.subset_costs, out=self.subset_costs)
            torch.where(better, cost[:, None] - subset_costs, self.held_out_costs, out=self.held_out_costs)


def trained_members(state: dict[str, Any], network: Network) -> list[Trained]:
    """Split the final state of a population's fit into one result for each member."""
    results = _stopped_members(state["early_stopping"], network)
    if "blind_stopping" not in state:
        return results
    pairs = zip(results, _stopped_members(state["blind_stopping"], network), strict=True)
    return [replace(member, blind=blind) for member, blind in pairs]


def _stopped_members(state: dict[str, Tensor], network: Network) -> list[Trained]:
    weights, diverged = network.split_members(state["best_weights"]), state["diverged"]
    if not state["best_weights"].isfinite().all():
        diverged = diverged | torch.stack([~each.isfinite().all() for each in weights])
    columns = zip(
        weights,
        state["best_iteration"].tolist(),
        state["best_cost"].masked_fill(diverged, torch.inf).tolist(),
        state["curves"].T.numpy(),
        state["subset_costs"].double().numpy(),
        state["held_out_costs"].double().numpy(),
        strict=True,
    )
    return [Trained(*member) for member in columns]
