"""This module finds the maximum likelihood of a linear predictor under any loss, to convergence in float64."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from survcli.arrays import Flags, Floats, Indices
from survcli.cohort import Sample
from survcli.losses.base import Loss
from survcli.outcomes import Outcome
from survcli.training.estimable import aliased_terms, compared_rows, covariance_within

MAX_STEPS = 60
MAX_HALVINGS = 40
CONVERGED = 1e-10  # the fall in cost that a further step promises
FLAT = 1e-13  # a curvature this small, beside the largest, is rounding error
DIVERGING_ERROR = 100.0  # the standard error, per sd of a term, of a coefficient that runs off to infinity
FEW_CLUSTERS = 50  # Below this, a sandwich variance is so uncertain that intervals need the t distribution.
FLOATS_PER_BLOCK = 2**21
FEW_VALUES = 4  # These are as quick to differentiate one by one, which spares torch its import of SymPy.


@dataclass(frozen=True)
class Solution:
    """A solution holds coefficients per standard deviation of each term, [terms], and their covariance.

    Under competing risks, the terms of each cause follow one another. An aliased term has a coefficient of 0.
    The covariance is right for any contrast of the coefficients that has no part in a `redundant` or `runaway`
    direction, even if the contrast's own terms have no standard error.
    """

    coef: Floats
    covariance: Floats | None  # [terms, terms]; a ridge regression has none
    bias: Floats  # the constant part of each output
    bias_error: Floats
    converged: bool
    aliased: Flags
    diverging: Flags  # the terms that have no finite estimate
    shrunk: Flags  # the terms that have a prior
    redundant: Floats  # [terms, directions] in which the coefficients can move without any effect
    runaway: Floats  # [terms, directions] in which the likelihood has no finite maximum
    is_robust: bool = False  # whether the errors are the sandwich ones
    degrees_of_freedom: Floats | float = np.inf  # of a t distribution: one for few clusters, or each imputed term's
    joint_covariance: Floats | None = None  # of all the coefficients and then the biases, with 0 for an aliased term
    influence: Floats | None = None  # [terms, patients], whose products make up a sandwich covariance
    between: Floats | None = None  # the part of the covariance that is due to imputation
    imputations: int = 1

    @classmethod
    def without_errors(cls, coef: Floats, bias: Floats, converged: bool) -> "Solution":
        none, nowhere = np.zeros(len(coef), bool), np.zeros((len(coef), 0))
        return cls(coef, None, bias, bias * np.nan, converged, none, none, none, nowhere, nowhere)

    @property
    def error(self) -> Floats:
        """Return the standard errors, [terms], which are NaN for an aliased or diverging term."""
        if self.covariance is None:
            return self.coef * np.nan
        return np.where(self.aliased | self.diverging, np.nan, np.sqrt(self.covariance.diagonal()))

    def by_cause(self, causes: int) -> list["Solution"]:
        """Return a solution with the terms of each cause."""
        freedom = np.broadcast_to(self.degrees_of_freedom, self.coef.shape)
        by_term = ("coef", "aliased", "diverging", "shrunk", "redundant", "runaway")
        return [
            replace(
                self,
                **{name: getattr(self, name)[own] for name in by_term},
                covariance=None if self.covariance is None else self.covariance[np.ix_(own, own)],
                between=None if self.between is None else self.between[np.ix_(own, own)],
                influence=None if self.influence is None else self.influence[own],
                degrees_of_freedom=freedom[own],
            )
            for own in np.split(np.arange(len(self.coef)), causes)
        ]


def linear_outputs(x: Tensor, parameters: Tensor, loss: Loss) -> Tensor:
    """Return [members, patients, outputs]. The `parameters` are each cause's coefficients, and then the biases."""
    directions = torch.nn.functional.pad(x.new_tensor(loss.directions), (0, loss.shared_outputs))
    coef, bias = parameters.tensor_split([len(directions) * x.shape[1]], 1)
    predictors = coef.view(len(coef), len(directions), x.shape[1]) @ x.T
    return predictors.mT @ directions + bias[:, None]


def solve(
    sample: Sample,
    loss: Loss,
    patients: Indices | None = None,
    left_out: Flags | None = None,
    start: Solution | None = None,
    tolerance: float = CONVERGED,
    prior: Floats | None = None,
) -> Solution:
    """Fit by Newton-Raphson with step halving.

    `patients` [rows] numbers each row's patient, by which sandwich errors are clustered. `left_out` [causes] flags the
    causes whose coefficients stay at zero. The steps begin at `start`, unless one of its coefficients has run off.
    A wider `tolerance` spares the competing causes their last steps, but never the event of interest's coefficients.
    A `prior` R adds |R coef|² / 2 to the cost, and the covariance is then the posterior one.
    """
    aliased, redundant = aliased_terms(covariance_within(compared_rows(sample.outcome, loss), sample.x))
    x, objective = torch.tensor(sample.x[:, ~aliased]), loss.bind(sample.outcome)
    causes = len(loss.directions)
    terms, aliased = causes * x.shape[1], np.tile(aliased, causes)
    parameters = x.new_zeros(terms + loss.outputs + loss.shared_outputs)
    if start is not None and not start.diverging[start.coef != 0].any():
        parameters = torch.tensor(np.append(start.coef[~aliased], start.bias))
    is_free = torch.ones_like(parameters)
    if left_out is not None:
        is_free[:terms] = torch.tensor(np.repeat(~left_out, x.shape[1]))

    root = None if prior is None else torch.tensor(prior[:, ~aliased])

    def outputs(parameters: Tensor) -> Tensor:
        return linear_outputs(x, (parameters * is_free)[None], loss)

    def cost(parameters: Tensor) -> Tensor:
        unpenalised = objective(outputs(parameters))[0] / loss.weight_unit_
        return unpenalised if root is None else unpenalised + (root @ parameters[:terms]).square().sum() / 2

    converged = False
    for _ in range(MAX_STEPS):
        current = cost(parameters.requires_grad_())
        (gradient,) = torch.autograd.grad(current, parameters, create_graph=True)
        curvature, axes, is_flat = _curvatures(_jacobian(gradient, parameters, len(x)))
        step = axes @ (~is_flat * (gradient.detach() @ axes) / curvature)
        parameters = parameters.detach()
        fall = step * gradient.detach()
        converged = float(fall.sum()) < tolerance and abs(float(fall[: x.shape[1]].sum())) < CONVERGED
        for _ in range(MAX_HALVINGS):
            if cost(parameters - step) <= current + 1e-13 * current.abs():
                parameters = parameters - step
                break
            step = step / 2
        if converged:
            break

    gram = x.T @ x / len(x)
    inflation = torch.ones_like(parameters)  # A spline's terms are nearly collinear, so their errors are large anyway.
    inflation[:terms] = torch.linalg.pinv(gram, hermitian=True).diagonal().clamp_min(1).repeat(causes)
    diverging = ((axes.square() / curvature).sum(1) / inflation > DIVERGING_ERROR**2).numpy()
    spread = (torch.block_diag(*[gram] * causes) @ axes[:terms] * axes[:terms]).sum(0)  # of the predictor
    is_flat |= spread / curvature > DIVERGING_ERROR**2
    covariance = (axes * ~is_flat / curvature) @ axes.T
    patients = np.arange(len(x)) if patients is None else patients
    is_robust, freedom = loss.of_interest.needs_sandwich or _rows_mislead(sample.outcome, patients), np.inf
    influence = None
    if is_robust:
        scores = _scores(lambda p: objective.per_patient(outputs(p))[0] / loss.weight_unit_, parameters)
        by_patient = torch.zeros_like(scores).index_add(0, torch.tensor(patients), scores)
        if root is not None:
            by_patient = torch.cat([by_patient, torch.nn.functional.pad(root, (0, len(parameters) - terms))])
        influence = (by_patient @ covariance).T
        covariance = influence @ influence.T
        if (clusters := patients.max() + 1) < min(FEW_CLUSTERS, len(x)):
            freedom = float(clusters - 1)

    def in_place(values: np.ndarray) -> np.ndarray:
        """Put zeros in the rows of the aliased terms."""
        return np.insert(values, np.flatnonzero(aliased) - np.arange(aliased.sum()), 0, axis=0)

    joint, count = in_place(in_place(covariance.numpy()).T), len(aliased)
    runaway, sizes, _ = np.linalg.svd(in_place(axes[:terms, is_flat].numpy()), full_matrices=False)
    return Solution(
        coef=in_place(parameters[:terms].numpy()),
        covariance=joint[:count, :count],
        bias=parameters[terms:].numpy(),
        bias_error=np.where(diverging[terms:], np.nan, np.sqrt(joint.diagonal()[count:])),
        converged=converged,
        aliased=aliased,
        diverging=in_place(diverging[:terms]),
        shrunk=np.zeros(count, bool),
        redundant=np.kron(np.eye(causes), redundant).astype(float),
        runaway=runaway[:, sizes > 1e-3],  # Cox's intercept is flat too, and has no part in the coefficients
        is_robust=is_robust,
        degrees_of_freedom=freedom,
        joint_covariance=joint,
        influence=None if influence is None else in_place(influence[:terms].numpy()),
    )


def _rows_mislead(outcome: Outcome, patients: Indices) -> bool:
    """Return whether the rows are not what the likelihood takes them for: independent, and one patient each.

    A patient's consecutive intervals are one history, whose likelihood is right unless it has several events.
    """
    if outcome.weight is not None:
        return True
    counted = patients if outcome.entry is None else patients[outcome.any_event]
    return bool(np.bincount(counted).max(initial=0) > 1)


def _jacobian(values: Tensor, inputs: Tensor, rows: int) -> Tensor:
    """Return ∂values/∂inputs, [values, inputs], computed for a block of `values` at a time."""
    if len(values) <= FEW_VALUES:
        return torch.stack([torch.autograd.grad(value, inputs, retain_graph=True)[0] for value in values])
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


def _curvatures(hessian: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the curvature along each of the Hessian's axes, the axes, and which are flat, such as Cox's intercept.

    The curvatures are made positive, so that a Newton step goes downhill even where the cost is not convex.
    """
    curvature, axes = torch.linalg.eigh(hessian)
    floor = FLAT * curvature.abs().max().clamp_min(1)
    return curvature.abs().clamp_min(floor), axes, curvature.abs() <= floor
