"""This module fits a linear predictor with a ridge penalty, for more terms than the events can support."""

import numpy as np
import torch
from torch import Tensor

from survcli.arrays import Flags, Floats, Indices
from survcli.cohort import Sample
from survcli.losses.base import Loss
from survcli.training.newton import Solution, linear_outputs

# Multiples of the number of terms: at 1, the prior sd of the predictor is about 1.
RELATIVE_PENALTIES = np.logspace(2, -1, 7)
STEPS_TO_COMPARE = 200  # enough to rank the penalties
MAX_STEPS = 2000
CONVERGED = 1e-3  # the largest gradient, by a parameter in units of about its standard error


def choose_penalty(sample: Sample, loss: Loss, folds: Indices) -> float:
    """Return the penalty with the lowest cross-validated cost (Verweij and van Houwelingen 1993).

    `folds` [rows] gives each row's fold. A fold's cost is that of all rows less that of its training rows, which keeps
    risk sets whole.
    """
    x, _ = _principal_components(sample.x)
    training = folds != np.unique(folds)[:, None]
    everyone, fitted = loss.bind(sample.outcome), loss.bind(sample.outcome, training)
    penalties, costs = RELATIVE_PENALTIES * sample.x.shape[1] * loss.weight_unit_, []
    for penalty in penalties:
        outputs = linear_outputs(x, _minimise(x, sample, loss, training, penalty, STEPS_TO_COMPARE)[0], loss)
        costs.append(float((everyone(outputs) - fitted(outputs)).sum()))
    return float(penalties[np.nanargmin(costs)])


def solve_ridge(sample: Sample, loss: Loss, penalty: float, prior: Floats | None = None) -> Solution:
    """Minimise the cost plus penalty / 2 × Σ coef², plus |prior coef|² / 2. The solution has no standard errors."""
    x, axes = _principal_components(sample.x)
    if prior is not None:
        prior = (prior.reshape(len(prior), -1, len(axes)) @ axes).reshape(len(prior), -1)
    parameters, converged = _minimise(x, sample, loss, np.ones((1, len(x)), bool), penalty, MAX_STEPS, prior)
    rotated, bias = np.split(parameters[0].numpy(), [len(loss.directions) * x.shape[1]])
    return Solution.without_errors((rotated.reshape(-1, x.shape[1]) @ axes.T).ravel(), bias, converged)


def _principal_components(x: Floats) -> tuple[Tensor, Floats]:
    """Return the scores [rows, components] and the axes [terms, components] of `x`.

    The rotation does not change the penalty, and leaves no more columns than rows.
    """
    left, singular, right = np.linalg.svd(x, full_matrices=False)
    return torch.tensor(left * singular), right.T


def _minimise(
    x: Tensor, sample: Sample, loss: Loss, rows: Flags, penalty: float, steps: int, prior: Floats | None = None
) -> tuple[Tensor, bool]:
    """Return parameters [members, causes × components + outputs] for the `rows` [members, patients], by L-BFGS.

    Also return whether they converged. The solver works on parameters scaled by their rough curvature.
    """
    from scipy.optimize import minimize  # torch's own would import its compiler, which takes a second

    objective, causes = loss.bind(sample.outcome, rows), len(loss.directions)
    terms, events = causes * x.shape[1], float(sample.outcome.weights @ sample.outcome.any_event) / causes
    curvature = x.new_full((terms + loss.outputs + loss.shared_outputs,), events)
    curvature[:terms] = x.square().mean(0).repeat(causes) * events + penalty
    shape = len(rows), len(curvature)

    def cost_and_gradient(values: Floats) -> tuple[float, Floats]:
        scaled = torch.tensor(values, requires_grad=True)
        parameters = scaled.view(shape) / curvature.sqrt()
        total = objective(linear_outputs(x, parameters, loss)).sum()
        total = total + penalty / 2 * parameters[:, :terms].square().sum()
        if prior is not None:
            total = total + loss.weight_unit_ / 2 * (parameters[:, :terms] @ torch.from_numpy(prior).T).square().sum()
        return total.item(), torch.autograd.grad(total, scaled)[0].numpy()

    options = {"maxiter": steps, "maxcor": 20, "gtol": 1e-7, "ftol": 1e-13}
    found = minimize(cost_and_gradient, np.zeros(np.prod(shape)), jac=True, method="L-BFGS-B", options=options)
    converged = np.abs(found.jac).max() < CONVERGED * np.sqrt(loss.weight_unit_)
    return torch.tensor(found.x).view(shape) / curvature.sqrt(), bool(converged)
