"""σ is chosen by leaving out one patient at a time, which for these models needs no refit."""

from abc import abstractmethod

import numpy as np
import pandas as pd
import torch
from scipy.optimize import minimize
from torch import Tensor

from survcli.arrays import Floats, Indices
from survcli.console import progress
from survcli.losses.base import Buffers
from survcli.models.kernels.units import Units

ROWS_FOR_WIDTHS = 2000  # The widths are fitted to the error of this many rows. Every row is still a unit.
WIDTH_STEPS = 30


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

    start = np.zeros(variables.max() + 1)
    found = minimize(
        objective, start, jac=True, method="L-BFGS-B", bounds=[(-4, 4)] * len(start), options={"maxiter": WIDTH_STEPS}
    )
    smoother.cpu()
    return np.exp(found.x)
