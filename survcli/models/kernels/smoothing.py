"""Choosing σ by leaving out one patient at a time, which for these models needs no refit."""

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

ROWS_FOR_WIDTHS = 2000  # that are left out in turn; every row is still a unit
WIDTH_STEPS = 30


class Smoother(Buffers):
    """What a model makes of the units' weights. Its buffers hold the training outcomes."""

    @abstractmethod
    def forward(self, weights: Tensor) -> Tensor:
        """From [patients, units] to estimates."""

    @abstractmethod
    def scores(self, weights: Tensor, rows: Tensor) -> dict[str, Tensor]:
        """For each of the training `rows`, given its weights. The first, an error, is what is minimised."""


def smoothing_curve(units: Units, smoother: Smoother, sigmas: Floats, device: torch.device) -> pd.DataFrame:
    """The mean leave-one-out scores at every σ, from one pass over the distances."""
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


def stretches(units: Units, smoother: Smoother, variables: Indices, shrinkage: float, device: torch.device) -> Floats:
    """A factor on the width of each variable's terms, to minimise

    n/2 × log(leave-one-out error) + shrinkage/2 × Σ log(factor)²,

    which is a normal likelihood with a normal prior on the log factors.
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
        return len(rows) / 2 * np.log(error) + shrinkage / 2 * logs @ logs, len(
            rows
        ) / 2 * gradient / error + shrinkage * logs

    start = np.zeros(variables.max() + 1)
    found = minimize(
        objective, start, jac=True, method="L-BFGS-B", bounds=[(-4, 4)] * len(start), options={"maxiter": WIDTH_STEPS}
    )
    smoother.cpu()
    return np.exp(found.x)
