"""The maximum likelihood of a linear predictor under any loss, to convergence in float64, with its covariance.

A regression learns only from how its terms differ among the patients whom its likelihood compares. A term that the
others determine there is aliased, and is left out.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor

from survcli.arrays import Flags, Floats, Indices
from survcli.cohort import Sample
from survcli.losses.base import Loss, Objective
from survcli.losses.partial_likelihood import PartialLikelihood
from survcli.outcomes import Outcome
from survcli.plug_ins import is_plug_in
from survcli.stats.minimise import NewtonStep, lbfgs, newton
from survcli.stats.risk_sets import RiskSets
from survcli.stats.sums import gram

CONVERGED = 1e-10  # the fall in cost that a further step promises
ROUNDING = 1e-13  # of a cost
DIVERGING_ERROR = 100.0  # the standard error, per sd of a term, of a coefficient that runs off to infinity
FEW_CLUSTERS = 50  # Below this, a sandwich variance is so uncertain that intervals need the t distribution.
FLOATS_PER_BLOCK = 2**21
LARGE_TABLE = 1_000_000  # rows × terms, from which a Hessian costs so much that as few as possible are computed
MANY_TERMS = 100  # from which even a Hessian by formula is costly
EVENTS_TO_START = 3000  # A fit to this many gives a large cohort its starting values.
APPROACHING_STEPS = 50
NEAR = 1e-5  # the gradient at which they end, in units of about a standard error
SAME_HESSIAN = 1e-6  # a change in the coefficients of standardised terms
FEW_VALUES = 4  # These are as quick to differentiate one by one, which spares torch its import of SymPy.

ALIASED = 1e-9  # the share of a term's variance that the earlier terms leave unexplained

# These are for leaving out each patient in turn.
EXACT_UP_TO = 1500  # patients
MIN_GROUPS = 50
CELLS_PER_BLOCK = 2**18
SLIGHT_PENALTY = 1e-4  # keeps finite a coefficient that would run off in a small sample
SHORT_STEP = 1e-3  # the next would be about its square

Hessian = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Solution:
    """Coefficients per standard deviation of each term, [terms], and their covariance.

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


class Differentiated:
    """A `function` that is written in torch, at some `parameters`, with its derivatives by autograd.

    The parameters are [parameters], or [problems, parameters] with a cost for each. The cost is a sum over `rows`.
    A formula for the `hessian` takes autograd's place.
    """

    def __init__(
        self, function: Callable[[Tensor], Tensor], rows: int, parameters: Floats, hessian: Hessian | None = None
    ) -> None:
        self.rows, self.parameters, self.hessian = rows, parameters, hessian
        self.inputs = torch.tensor(parameters, requires_grad=True)
        self.output = function(self.inputs)
        self.cost = self.output.detach().numpy()

    def gradient(self) -> Floats:
        return torch.autograd.grad(self.output.sum(), self.inputs)[0].numpy()

    def derivatives(self) -> tuple[Floats, Floats]:
        if self.hessian:
            return self.gradient(), self.hessian(self.parameters)
        (gradient,) = torch.autograd.grad(self.output.sum(), self.inputs, create_graph=True)
        of_all_problems = torch.atleast_2d(gradient).sum(0)  # no problem's gradient depends on another's parameters
        hessian = _jacobian(of_all_problems, self.inputs, self.rows).movedim(0, -2)
        return gradient.detach().numpy(), hessian.numpy()


def linear_outputs(x: Tensor, parameters: Tensor, loss: Loss) -> Tensor:
    """Return [members, patients, outputs]. The `parameters` are each cause's coefficients, and then the biases."""
    directions = torch.nn.functional.pad(x.new_tensor(loss.directions), (0, loss.shared_outputs))
    coef, bias = parameters.tensor_split([len(directions) * x.shape[1]], 1)
    predictors = coef.view(len(coef), len(directions), x.shape[1]) @ x.T
    return predictors.mT @ directions + bias[:, None]


def maximum_likelihood(
    sample: Sample,
    loss: Loss,
    patients: Indices | None = None,
    left_out: Flags | None = None,
    start: Solution | None = None,
    tolerance: float = CONVERGED,
    prior: Floats | None = None,
) -> Solution:
    """Fit by Newton's method, and estimate the covariance.

    `patients` [rows] numbers each row's patient, by which sandwich errors are clustered. `left_out` [causes] flags the
    causes whose coefficients stay at zero. The steps begin at `start`, unless one of its coefficients has run off.
    A wider `tolerance` spares the competing causes their last steps, but never the event of interest's coefficients.
    A `prior` R adds |R coef|² / 2 to the cost, and the covariance is then the posterior one.
    """
    if start is None and _is_separable(loss) and (stride := sample.outcome.event.sum() // EVENTS_TO_START) > 4:
        start = maximum_likelihood(sample[np.arange(0, len(sample), stride)], loss, prior=prior)
    products = gram(sample.x.astype(float, copy=False))
    within = covariance_within(compared_rows(sample.outcome, loss), sample.x, products=products)
    aliased, redundant = aliased_terms(within)
    is_kept, objective = ~aliased, loss.bind(sample.outcome)
    x = torch.from_numpy(np.require(sample.x if is_kept.all() else sample.x[:, is_kept], float, "W"))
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

    def is_last(step: NewtonStep) -> bool:
        return step.fall.sum() < tolerance and abs(step.fall[: x.shape[1]].sum()) < CONVERGED

    formula = _own_hessian(x, objective, loss) if _is_separable(loss) else _cox_hessian(x, sample.outcome, loss)
    hessian = formula and _of_the_cost(formula, loss, is_free.numpy(), root)
    evaluate, first = partial(Differentiated, cost, len(x), hessian=hessian), parameters.numpy()
    if x.numel() >= LARGE_TABLE and (x.shape[1] >= MANY_TERMS or not _is_separable(loss)):
        first = _approached(evaluate, first, within[np.ix_(is_kept, is_kept)], sample.outcome, loss)
    found = newton(evaluate, evaluate(first), is_last, ROUNDING)
    parameters, curvature, axes, is_flat = map(
        torch.from_numpy, (found.point.parameters, found.last.curvature, found.last.axes, found.last.is_flat)
    )

    squares = torch.from_numpy(products[np.ix_(is_kept, is_kept)]) / len(x)
    inflation = torch.ones_like(parameters)  # A spline's terms are nearly collinear, so their errors are large anyway.
    inflation[:terms] = torch.linalg.pinv(squares, hermitian=True).diagonal().clamp_min(1).repeat(causes)
    diverging = ((axes.square() / curvature).sum(1) / inflation > DIVERGING_ERROR**2).numpy()
    spread = (torch.block_diag(*[squares] * causes) @ axes[:terms] * axes[:terms]).sum(0)  # of the predictor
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
        converged=found.converged,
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


def _approached(
    evaluate: Callable[[Floats], Differentiated], start: Floats, within: Floats, outcome: Outcome, loss: Loss
) -> Floats:
    """Return parameters very near the minimum, found by L-BFGS, which needs no Hessian.

    The terms' covariance `within` the risk sets, times the events, is near the Hessian. So in the units that make
    that an identity matrix, a few steps do, however correlated the terms are.
    """
    from scipy.linalg import block_diag

    events = [max(float(own.weights @ own.event) / loss.weight_unit_, 1.0) for own in loss.by_cause(outcome)]
    unit = np.linalg.inv(np.linalg.cholesky(within)).T
    biases = np.eye(len(start) - len(events) * len(unit)) / np.sqrt(sum(events))
    axes = block_diag(*(unit / np.sqrt(count) for count in events), biases)

    def cost(moves: Floats) -> tuple[float, Floats]:
        point = evaluate(start + axes @ moves)
        return float(point.cost), point.gradient() @ axes

    options = {"maxiter": APPROACHING_STEPS, "maxcor": APPROACHING_STEPS, "ftol": 0}
    moves, _ = lbfgs(cost, np.ones(len(start)), gtol=NEAR, **options)
    return start + axes @ moves


def _is_separable(loss: Loss) -> bool:
    """Return whether each patient is known to have one output that varies, and a cost of their own."""
    return loss.direction == [1] and not (loss.shares_risk_sets or is_plug_in(type(loss)))


def _own_hessian(x: Tensor, objective: Objective, loss: Loss) -> Hessian:
    """Return the Hessian of a separable objective, which is convex in the predictor."""

    def hessian(parameters: Floats) -> Floats:
        by_patient, total = objective.curvature(linear_outputs(x, torch.tensor(parameters)[None], loss)[0])
        across = (x.T @ by_patient).numpy()
        return np.block([[gram(x.numpy(), by_patient[:, 0].numpy().clip(0)), across], [across.T, total.numpy()]])

    return hessian


def _cox_hessian(x: Tensor, outcome: Outcome, loss: Loss) -> Hessian | None:
    """Return the Hessian of Cox's or Fine and Gray's objective by its formula, for a large table."""
    own = loss.of_interest
    if x.numel() < LARGE_TABLE or not (own.is_cox or own.is_subdistribution) or is_plug_in(type(own)):
        return None
    from scipy.linalg import block_diag

    pairs = zip(loss.of_each_cause, loss.by_cause(outcome), strict=True)
    likelihoods = [cast(PartialLikelihood, each.bind(cause)) for each, cause in pairs]
    terms = len(likelihoods) * x.shape[1]

    def hessian(parameters: Floats) -> Floats:
        coefs = torch.tensor(parameters)[:terms].view(len(likelihoods), -1)
        blocks = [each.information(x, x @ coef) for each, coef in zip(likelihoods, coefs, strict=True)]
        return block_diag(*blocks, np.zeros((len(parameters) - terms,) * 2))

    return hessian


def _of_the_cost(of_objective: Hessian, loss: Loss, is_free: Floats, root: Tensor | None) -> Hessian:
    """Return the Hessian of the cost in `maximum_likelihood`. It is kept until the parameters move."""
    last = list[Floats]()

    def hessian(parameters: Floats) -> Floats:
        if last and np.abs(parameters - last[0]).max() < SAME_HESSIAN:
            return last[1]
        found = of_objective(parameters * is_free) * np.outer(is_free, is_free) / loss.weight_unit_
        if root is not None:
            found[: root.shape[1], : root.shape[1]] += gram(root.numpy())
        last[:] = parameters, found
        return found

    return hessian


def leaving_each_out(sample: Sample, loss: Loss) -> tuple[Floats, Floats]:
    """Return the coefficients for everyone, [terms], and those without each patient, [patients, terms].

    The loss has one output and no intercept. Above `EXACT_UP_TO` patients, random groups are left out, and the
    patients of a group share their coefficients.
    """
    x, count = torch.tensor(sample.x), len(sample)

    def fitted(rows: Flags, start: Floats) -> Floats:
        """Solve together the regressions on each set of `rows`, [sets, patients]."""
        objective = loss.bind(sample.outcome, rows)

        def cost(coef: Tensor) -> Tensor:
            return objective((coef @ x.T)[..., None]) + SLIGHT_PENALTY / 2 * coef.square().sum(1)

        evaluate = partial(Differentiated, cost, count)
        starts = evaluate(np.tile(start, (len(rows), 1)))
        return newton(evaluate, starts, lambda step: (step.step**2).sum(1).max() < SHORT_STEP**2).point.parameters

    groups = count if count <= EXACT_UP_TO else max(MIN_GROUPS, EXACT_UP_TO**2 // count)
    group = np.random.default_rng(0).permutation(count) % groups
    whole = fitted(np.ones((1, count), bool), np.zeros(x.shape[1]))[0]
    blocks = np.array_split(np.arange(groups), min(groups, groups * count // CELLS_PER_BLOCK + 1))
    return whole, np.concatenate([fitted(group != block[:, None], whole) for block in blocks])[group]


def _rows_mislead(outcome: Outcome, patients: Indices) -> bool:
    """Return whether the rows are not what the likelihood takes them for: independent, and one patient each.

    A patient's consecutive intervals are one history, whose likelihood is right unless it has several events.
    """
    if outcome.weight is not None:
        return True
    counted = patients if outcome.entry is None else patients[outcome.any_event]
    return bool(np.bincount(counted).max(initial=0) > 1)


def _jacobian(values: Tensor, inputs: Tensor, rows: int) -> Tensor:
    """Return ∂values/∂inputs, [values, *inputs]. For a single problem, a block of `values` is done at a time."""
    if len(values) <= FEW_VALUES or inputs.ndim > 1:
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


def compared_rows(outcome: Outcome, loss: Loss) -> RiskSets:
    """Return the sets within which rows are compared: the strata, or under delayed entry a Cox model's risk sets.

    A Cox model's baseline hazard absorbs any term that depends only on time, such as the period of a start/stop row.
    """
    if outcome.entry is None or loss.has_intercept:
        outcome = Outcome(np.ones(len(outcome)), np.ones(len(outcome), bool), outcome.strata)
    return RiskSets(outcome, outcome.any_event)


def covariance_within(sets: RiskSets, x: Floats, rows: Flags | None = None, products: Floats | None = None) -> Floats:
    """Return the covariance of the columns of `x` within the sets, among the flagged `rows` or all.

    The `products` x'x, if they are at hand, spare most of the work when each row is in one set.
    """
    counted = np.ones(len(x)) if rows is None else rows.astype(float)
    sizes, sums = sets.at_risk(counted), sets.at_risk(x if rows is None else x * counted[:, None])
    counted *= sets.stop - sets.start
    squares = products if products is not None and (counted == 1).all() else gram(x, counted)
    return (squares - (sums.T / np.maximum(sizes, 1)) @ sums) / max(sizes.sum(), 1)


def aliased_terms(covariance: Floats) -> tuple[Flags, Floats]:
    """Flag the terms that the earlier ones determine, by a Cholesky sweep as in R.

    Also return a direction for each, [terms, aliased terms], along which the coefficients can move without any effect.
    """
    factor, aliased = np.zeros_like(covariance), np.zeros(len(covariance), bool)
    for term in range(len(covariance)):
        rest = covariance[term:, term] - factor[term:, :term] @ factor[term, :term]
        aliased[term] = rest[0] < ALIASED
        if not aliased[term]:
            factor[term:, term] = rest / np.sqrt(rest[0])
    directions = np.eye(len(covariance))[:, aliased]
    if aliased.any():
        directions[~aliased] = -np.linalg.solve(
            factor[np.ix_(~aliased, ~aliased)].T, factor[np.ix_(aliased, ~aliased)].T
        )
    return aliased, directions / np.linalg.norm(directions, axis=0)
