"""This module finds the maximum likelihood of a linear predictor under any loss, to convergence in float64."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from survcli.arrays import Flags, Floats, Indices
from survcli.cohort import Sample
from survcli.losses.base import Loss

MAX_STEPS = 60
MAX_HALVINGS = 40
CONVERGED = 1e-10  # the fall in cost that a further step promises
ALIASED = 1e-9  # the share of a term's variance that the earlier terms leave unexplained
FLAT = 1e-13  # a curvature this small, beside the largest, is rounding error
DIVERGING_ERROR = 100.0  # the standard error, per sd of a term, of a coefficient that runs off to infinity
FLOATS_PER_BLOCK = 2**21


@dataclass(frozen=True)
class Solution:
    """A solution holds coefficients and standard errors per standard deviation of each term, [terms].

    An aliased term has a coefficient of 0. The standard error of an aliased or diverging term is NaN.
    """

    coef: Floats
    error: Floats
    bias: Floats  # the constant part of each output
    bias_error: Floats
    aliased: Flags
    converged: bool


def linear_outputs(x: Tensor, parameters: Tensor, loss: Loss) -> Tensor:
    """Map `x` [patients, terms] and `parameters` [members, terms + outputs] to [members, patients, outputs]."""
    coef, bias = parameters[:, : x.shape[1]], parameters[:, None, x.shape[1] :]
    direction = x.new_tensor(loss.direction + [0.0] * loss.shared_outputs)
    return (coef @ x.T)[..., None] * direction + bias


def solve(sample: Sample, loss: Loss, patients: Indices | None = None) -> Solution:
    """Fit by Newton-Raphson with step halving.

    `patients` [rows] numbers each row's patient. If a patient has several rows, the standard errors are the sandwich
    ones, clustered by patient.
    """
    aliased = aliased_terms(sample)
    x, objective = torch.tensor(sample.x[:, ~aliased]), loss.bind(sample.outcome)
    terms = x.shape[1]

    def cost(parameters: Tensor) -> Tensor:
        return objective(linear_outputs(x, parameters[None], loss))[0]

    parameters = x.new_zeros(terms + loss.outputs + loss.shared_outputs)
    converged = False
    for _ in range(MAX_STEPS):
        current = cost(parameters.requires_grad_())
        (gradient,) = torch.autograd.grad(current, parameters, create_graph=True)
        step, covariance = _newton_step(gradient.detach(), _jacobian(gradient, parameters, len(x)))
        parameters = parameters.detach()
        converged = float(step @ gradient.detach()) < CONVERGED
        for _ in range(MAX_HALVINGS):
            if cost(parameters - step) <= current + 1e-13 * current.abs():
                parameters = parameters - step
                break
            step = step / 2
        if converged:
            break

    error = covariance.diagonal().sqrt()
    diverging = error > DIVERGING_ERROR
    if patients is not None and patients.max() + 1 < len(patients):
        scores = _scores(lambda p: objective.per_patient(linear_outputs(x, p[None], loss))[0], parameters)
        by_patient = torch.zeros_like(scores).index_add(0, torch.tensor(patients), scores)
        error = (by_patient @ covariance).norm(dim=0)
    errors = error.masked_fill(diverging, torch.nan).numpy()
    coef, coef_error = np.zeros(len(aliased)), np.full(len(aliased), np.nan)
    coef[~aliased], coef_error[~aliased] = parameters[:terms].numpy(), errors[:terms]
    return Solution(coef, coef_error, parameters[terms:].numpy(), errors[terms:], aliased, converged)


def aliased_terms(sample: Sample) -> Flags:
    """Flag the terms [terms] that the earlier terms and the strata determine, by a Cholesky sweep as in R."""
    strata = np.unique(sample.outcome.stratum_codes, return_inverse=True)[1]
    means = np.zeros((strata.max() + 1, sample.x.shape[1]))
    np.add.at(means, strata, sample.x)
    centred = sample.x - (means / np.bincount(strata)[:, None])[strata]
    gram = centred.T @ centred / len(centred)
    factor, aliased = np.zeros_like(gram), np.zeros(len(gram), bool)
    for term in range(len(gram)):
        rest = gram[term:, term] - factor[term:, :term] @ factor[term, :term]
        aliased[term] = rest[0] < ALIASED
        if not aliased[term]:
            factor[term:, term] = rest / np.sqrt(rest[0])
    return aliased


def _jacobian(values: Tensor, inputs: Tensor, rows: int) -> Tensor:
    """Return ∂values/∂inputs, [values, inputs], computed for a block of `values` at a time."""
    blocks = torch.eye(len(values), dtype=values.dtype).split(max(1, FLOATS_PER_BLOCK // rows))
    return torch.cat(
        [torch.autograd.grad(values, inputs, block, retain_graph=True, is_grads_batched=True)[0] for block in blocks]
    )


def _scores(shares: Callable[[Tensor], Tensor], parameters: Tensor) -> Tensor:
    """Return the gradient of each row's share of the cost, [rows, parameters]."""
    parameters = parameters.clone().requires_grad_()
    per_row = shares(parameters)
    weights = torch.ones_like(per_row, requires_grad=True)
    (gradient,) = torch.autograd.grad(per_row @ weights, parameters, create_graph=True)
    return _jacobian(gradient, weights, len(weights)).T


def _newton_step(gradient: Tensor, hessian: Tensor) -> tuple[Tensor, Tensor]:
    """Return a step that goes downhill even where the cost is not convex, and the inverse Hessian.

    Along a flat direction, such as Cox's intercept, there is no step and the variance is huge.
    """
    curvature, axes = torch.linalg.eigh(hessian)
    floor = FLAT * curvature.abs().max().clamp_min(1)
    inverse = 1 / curvature.abs().clamp_min(floor)
    return axes @ (inverse * (curvature.abs() > floor) * (gradient @ axes)), (axes * inverse) @ axes.T
