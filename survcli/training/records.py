"""What is remembered while a population trains: each member's best moment, never its whole path."""

from dataclasses import dataclass

import torch
from torch import Tensor

from survcli.cohort import Floats


@dataclass(frozen=True)
class Trained:
    """One member after training, at the iteration (from 1) where its watched cost was lowest."""

    weights: Tensor
    iteration: int
    cost: float  # infinite if it diverged
    curve: Floats  # the watched cost after each iteration
    subset_costs: Floats  # the lowest cost it reached on each subset of the watched patients
    held_out_costs: Floats  # its cost on the other patients at those moments

    @property
    def diverged(self) -> bool:
        return self.cost == torch.inf


class Records:
    """Running minima on the device, updated in place."""

    STATE = (
        "owner",
        "stop",
        "curves",
        "best_weights",
        "best_cost",
        "best_iteration",
        "diverged",
        "subset_costs",
        "held_out_costs",
    )

    def __init__(self, weights: Tensor, owner: Tensor, stop: Tensor, subsets: int, patience: int | None) -> None:
        self.weights, self.owner, self.patience = weights, owner, patience
        self.limit, self.stop = stop, stop.clone()
        members = len(stop)
        self.curves = weights.new_full((int(stop.max()), members), torch.nan)
        self.best_weights = weights.clone()
        self.best_cost = weights.new_full((members,), torch.inf)
        self.best_iteration = torch.zeros_like(stop)
        self.diverged = torch.zeros_like(stop, dtype=torch.bool)
        self.subset_costs = weights.new_full((members, subsets), torch.inf)
        self.held_out_costs = torch.zeros_like(self.subset_costs)

    def update(self, iteration: Tensor, cost: Tensor, subset_costs: Tensor | None) -> None:
        self.curves.index_copy_(0, iteration - 1, cost[None])
        running = iteration <= self.stop
        self.diverged |= running & ~cost.isfinite()
        better = running & (cost < self.best_cost)
        torch.where(better, cost, self.best_cost, out=self.best_cost)
        torch.where(better, iteration, self.best_iteration, out=self.best_iteration)
        torch.where(better.index_select(0, self.owner), self.weights, self.best_weights, out=self.best_weights)
        if self.patience:
            torch.minimum(self.limit, self.best_iteration + self.patience, out=self.stop)
        if subset_costs is not None:
            better = running[:, None] & (subset_costs < self.subset_costs)
            torch.where(better, subset_costs, self.subset_costs, out=self.subset_costs)
            torch.where(better, cost[:, None] - subset_costs, self.held_out_costs, out=self.held_out_costs)


def trained_members(records: dict[str, Tensor]) -> list[Trained]:
    """From the `Records.STATE` at the end of training."""
    owner = records["owner"]
    weights = records["best_weights"][owner.argsort(stable=True)].split(owner.bincount().tolist())
    diverged = records["diverged"] | torch.stack([~each.isfinite().all() for each in weights])
    columns = zip(
        weights,
        records["best_iteration"].tolist(),
        records["best_cost"].masked_fill(diverged, torch.inf).tolist(),
        records["curves"].T.numpy(),
        records["subset_costs"].double().numpy(),
        records["held_out_costs"].double().numpy(),
        strict=True,
    )
    return [Trained(*member) for member in columns]
