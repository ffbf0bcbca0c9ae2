"""Unit i gives a row z the weight exp(−½ Σ ((z − z_i) / σ)²), and a smoother turns those weights into estimates.

Weights are computed a block of rows at a time. σ is chosen by leaving out one patient at a time, which needs no refit.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from survcli.arrays import Floats, Indices
from survcli.console import progress
from survcli.losses.base import Buffers

WEIGHTS_PER_BLOCK = {"cpu": 2**18, "cuda": 2**26}  # on a CPU, few enough for its cache
MIN_BLOCK = 16
LOWEST_LOG_WEIGHT = -600.0  # Lower ones would give subnormal numbers, which are slow.
FARTHEST = 1e100  # Covariates are clipped to this, so that their squares stay finite.

ROWS_FOR_WIDTHS = 2000  # The widths are fitted to the error of this many rows. Every row is still a unit.
WIDTH_STEPS = 30


@dataclass(frozen=True)
class KernelBlock:
    """The kernel between a block of rows and every unit."""

    rows: slice
    log_weights: Tensor  # [rows, units] at σ = 1; each row's highest is shifted to 0, so that it cannot underflow
    own: tuple[Tensor, ...]  # the places of each patient's own units, which are left out
    nearest: Tensor  # the squared distance to the nearest other unit

    def weights(self, sigma: float = 1.0) -> Tensor:
        """Return the weights, [rows, units], with the widths multiplied by `sigma` and own units set to zero."""
        weights = (self.log_weights / sigma**2).clamp_min_(LOWEST_LOG_WEIGHT).exp_()
        if not self.own:
            return weights
        if weights.requires_grad:  # the gradient of exp needs its result unchanged
            weights = weights.clone()
        return weights.index_put_(self.own, weights.new_zeros(()))


@dataclass(frozen=True)
class Units:
    """Each training row is the centre of one Gaussian unit."""

    x: Floats  # the training rows, as the encoder gives them
    patients: Indices  # rows with the same number are left out together
    widths: Floats  # the width of the kernel in each term

    def scaled(self, factor: float | Floats) -> "Units":
        return replace(self, widths=self.widths * factor)

    def blocks(
        self,
        x: Floats,
        patients: Indices | None = None,
        device: str | torch.device = "cpu",
        stretch: Tensor | None = None,
    ) -> Iterator[KernelBlock]:
        """Yield the kernel between the rows of `x` and the units, a block of rows at a time.

        For training rows, `patients` gives their numbers, and their own units are left out. `stretch` multiplies the
        width of each term, and can have a gradient.
        """
        centres = torch.tensor(self.x / self.widths, device=device)
        points = torch.tensor(x.clip(-FARTHEST, FARTHEST) / self.widths, device=device)
        owners = torch.tensor(self.patients, device=device)
        size = max(MIN_BLOCK, WEIGHTS_PER_BLOCK[centres.device.type] // len(centres))
        halves = centres.square().sum(1) / -2
        for start in range(0, len(points), size):
            rows = slice(start, start + size)
            block = points[rows]
            if stretch is not None:  # this is repeated for each block, whose gradient is taken separately
                block, halves = block / stretch**2, centres.square() @ stretch**-2 / -2
            # −½|z|² is common to all of a row's log weights. Omitting it preserves the precision of a distant row.
            closeness = torch.addmm(halves, block, centres.T)
            own: tuple[Tensor, ...] = ()
            if patients is not None:
                own = (torch.tensor(patients[rows], device=device)[:, None] == owners).nonzero(as_tuple=True)
                closeness = closeness.index_put_(own, closeness.new_tensor(-torch.inf))
            highest = closeness.detach().amax(1)
            nearest = ((block * points[rows]).sum(1).detach() - 2 * highest).clamp_min(0)
            yield KernelBlock(rows, closeness - highest[:, None], own, nearest)

    def map_blocks(self, function: Callable[[KernelBlock], Any], x: Floats, patients: Indices | None = None) -> Floats:
        """Return the function's values for all the blocks.

        They are written into one array, since keeping a small one for each block would fragment the heap by gigabytes.
        """
        found = np.empty(0)
        for block in self.blocks(x, patients):
            values = np.asarray(function(block))
            if block.rows.start == 0:
                found = np.empty((len(x), *values.shape[1:]))
            found[block.rows] = values
        return found

    def nearest(self, x: Floats, patients: Indices | None = None) -> Floats:
        """Return each row's distance to the nearest unit, in widths."""
        return np.sqrt(self.map_blocks(lambda block: block.nearest, x, patients))

    def neighbours(self, x: Floats, count: int, ids: list[str]) -> pd.DataFrame:
        """Return the ids and distances of each row's nearest units, as `neighbour_1`, `distance_1`, and so on."""

        def closest(block: KernelBlock) -> Tensor:
            top = block.log_weights.topk(min(count, len(ids)))
            return torch.stack([top.indices.double(), (block.nearest[:, None] - 2 * top.values).sqrt()], 1)

        found = self.map_blocks(closest, x)
        units, distances = found[:, 0].astype(np.intp), found[:, 1]
        columns: dict[str, np.ndarray] = {}
        names = np.array(ids)
        for place in range(units.shape[1]):
            columns |= {f"neighbour_{place + 1}": names[units[:, place]], f"distance_{place + 1}": distances[:, place]}
        return pd.DataFrame(columns)


class Smoother(Buffers):
    """A smoother turns kernel weights into estimates. Its buffers hold the training outcomes."""

    @abstractmethod
    def forward(self, weights: Tensor) -> Tensor:
        """Return the estimates for rows with these kernel weights, [rows, units]."""

    @abstractmethod
    def scores(self, weights: Tensor, rows: Tensor) -> dict[str, Tensor]:
        """Return scores for each of the training `rows`, given their weights. σ minimises the mean of the first."""


def smoothing_curve(units: Units, smoother: Smoother, sigmas: Floats, device: torch.device) -> pd.DataFrame:
    """Return the mean leave-one-out scores at every σ, from one pass over the distances."""
    rows, totals = torch.arange(len(units.x), device=device), torch.zeros((), device=device)
    smoother.to(device)
    with progress("Choosing the smoothing", len(rows)) as advance:
        for block in units.blocks(units.x, units.patients, device):
            scores = [smoother.scores(block.weights(sigma), rows[block.rows]) for sigma in sigmas]
            totals = totals + torch.stack([torch.stack(list(each.values())) for each in scores]).sum(2)
            advance(len(block.nearest))
    smoother.cpu()
    curve = pd.DataFrame(totals.cpu().numpy() / len(rows), columns=list(scores[0]))
    curve.insert(0, "sigma", sigmas)
    return curve


def width_factors(
    units: Units, smoother: Smoother, variables: Indices, shrinkage: float, device: torch.device
) -> Floats:
    """Return a factor on the width of each variable. `variables` gives the variable that each term belongs to.

    The factors minimise n/2 × log(leave-one-out error) + shrinkage/2 × Σ log(factor)², which is the negative log
    posterior under normal errors and a normal prior on the log factors.
    """
    rows = np.random.default_rng(0).permutation(len(units.x))[:ROWS_FOR_WIDTHS]
    on_device = torch.tensor(rows, device=device)
    smoother.to(device)

    def objective(logs: Floats) -> tuple[float, Floats]:
        error, gradient = 1e-12, np.zeros_like(logs)
        stretch = torch.tensor(np.exp(logs[variables]), device=device, requires_grad=True)
        for block in units.blocks(units.x[rows], units.patients[rows], device, stretch):
            part = next(iter(smoother.scores(block.weights(), on_device[block.rows]).values())).sum()
            gradient += np.bincount(variables, (torch.autograd.grad(part, stretch)[0] * stretch.detach()).cpu().numpy())
            error += float(part.detach())
        value = len(rows) / 2 * np.log(error) + shrinkage / 2 * logs @ logs
        return value, len(rows) / 2 * gradient / error + shrinkage * logs

    from scipy.optimize import minimize  # every command imports this module

    start = np.zeros(variables.max() + 1)
    found = minimize(
        objective, start, jac=True, method="L-BFGS-B", bounds=[(-4, 4)] * len(start), options={"maxiter": WIDTH_STEPS}
    )
    smoother.cpu()
    return np.exp(found.x)
