"""This module fits the Cox regressions that each leave out one patient, and solves them together."""

import numpy as np
import torch

from survcli.arrays import Floats
from survcli.cohort import Sample
from survcli.losses.cox import Cox

EXACT_UP_TO = 1500  # patients; above this, they are left out in groups
MIN_GROUPS = 50
CELLS_PER_BLOCK = 2**18
RIDGE = 1e-4  # keeps finite a coefficient that would run off in a small sample
MAX_STEPS = 30
CONVERGED = 1e-6


def left_out_coefficients(sample: Sample) -> tuple[Floats, Floats]:
    """Return the coefficients for everyone, [terms], and those without each patient, [patients, terms].

    Above `EXACT_UP_TO` patients, random groups are left out, and the patients of a group share their coefficients.
    """
    count = len(sample)
    groups = count if count <= EXACT_UP_TO else max(MIN_GROUPS, EXACT_UP_TO**2 // count)
    group = np.random.default_rng(0).permutation(count) % groups
    whole = _solve(sample, np.ones((1, count), bool), np.zeros(sample.x.shape[1]))[0]
    blocks = np.array_split(np.arange(groups), min(groups, groups * count // CELLS_PER_BLOCK + 1))
    return whole, np.concatenate([_solve(sample, group != block[:, None], whole) for block in blocks])[group]


def _solve(sample: Sample, rows: np.ndarray, start: Floats) -> Floats:
    """Return coefficients [sets, terms] for the `rows` [sets, patients], by Newton steps of length 1 at most."""
    x, objective = torch.tensor(sample.x), Cox(ties="efron").bind(sample.outcome, rows)
    coef = torch.tensor(start).repeat(len(rows), 1)
    for _ in range(MAX_STEPS):
        cost = objective((coef.requires_grad_() @ x.T)[..., None]).sum() + RIDGE / 2 * coef.square().sum()
        (gradient,) = torch.autograd.grad(cost, coef, create_graph=True)
        hessian = torch.stack([torch.autograd.grad(each.sum(), coef, retain_graph=True)[0] for each in gradient.T], 1)
        step = torch.linalg.solve(hessian, gradient.detach())
        coef = coef.detach() - step / step.norm(dim=1, keepdim=True).clamp_min(1)
        if step.square().sum(1).max() < CONVERGED:  # the next would be about its square
            break
    return coef.numpy()
