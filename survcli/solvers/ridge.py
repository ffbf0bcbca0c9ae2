"""Linear predictors with a ridge penalty, for more terms than the events can support.

They are solved on principal components. The rotation does not change the penalty, and leaves no more columns than rows.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from survcli.arrays import Flags, Floats, Indices
from survcli.cohort import Sample
from survcli.losses.base import Loss, Objective
from survcli.losses.cox import Cox
from survcli.solvers.newton import Solution, linear_outputs
from survcli.stats.minimise import lbfgs

# Multiples of the number of terms: at 1, the prior sd of the predictor is about 1.
RELATIVE_PENALTIES = np.logspace(2, -1, 7)
STEPS_TO_COMPARE = 200  # enough to rank the penalties
MAX_STEPS = 2000
CONVERGED = 1e-3  # the largest gradient, by a parameter in units of about its standard error

# These are for scores.
SCREENED = (3, 10, 30, 100, 300)  # how many columns each screened regression keeps
PRIOR_VARIANCES = np.array([0.01, 0.04, 0.15, 0.6, 2.5, 10])  # of the score, each of which gives one penalty
NARROW_PENALTY = 10.0
TEMPERATURE = 2.0  # A regression's share falls by a factor of e for each this much of cross-validated cost.
ALL_COLUMNS_ODDS = 7.0  # in favour of a regression on all the columns, against a screened one of the same cost
SCORE_STEPS = 25
MAX_CELLS = 3 * 10**7  # folds × rows × columns of a screened regression


def cross_validated_penalty(sample: Sample, loss: Loss, folds: Indices) -> float:
    """Return the penalty with the lowest cross-validated cost (Verweij and van Houwelingen 1993).

    `folds` [rows] gives each row's fold. A fold's cost is that of all rows less that of its training rows, which keeps
    risk sets whole.
    """
    x, _ = _principal_components(sample.x)
    training = folds != np.unique(folds)[:, None]
    everyone, fitted = loss.bind(sample.outcome), loss.bind(sample.outcome, training)
    penalties, costs = RELATIVE_PENALTIES * sample.x.shape[1] * loss.weight_unit_, []
    for penalty in penalties:
        parameters, _ = _minimise(x, sample, loss, training, penalty, STEPS_TO_COMPARE)
        outputs = linear_outputs(torch.from_numpy(x), parameters, loss)
        costs.append(float((everyone(outputs) - fitted(outputs)).sum()))
    return float(penalties[np.nanargmin(costs)])


def penalised_likelihood(sample: Sample, loss: Loss, penalty: float, prior: Floats | None = None) -> Solution:
    """Minimise the cost plus penalty / 2 × Σ coef², plus |prior coef|² / 2. The solution has no standard errors."""
    x, axes = _principal_components(sample.x)
    if prior is not None:
        prior = (prior.reshape(len(prior), -1, len(axes)) @ axes).reshape(len(prior), -1)
    parameters, converged = _minimise(x, sample, loss, np.ones((1, len(x)), bool), penalty, MAX_STEPS, prior)
    rotated, bias = np.split(parameters[0].numpy(), [len(loss.directions) * x.shape[1]])
    return Solution.without_errors((rotated.reshape(-1, x.shape[1]) @ axes.T).ravel(), bias, converged)


def _minimise(
    x: Floats, sample: Sample, loss: Loss, rows: Flags, penalty: float, steps: int, prior: Floats | None = None
) -> tuple[Tensor, bool]:
    """Return parameters [members, causes × components + outputs] for the `rows` [members, patients].

    Also return whether they converged.
    """
    design, objective, causes = torch.from_numpy(x), loss.bind(sample.outcome, rows), len(loss.directions)
    terms, events = causes * x.shape[1], float(sample.outcome.weights @ sample.outcome.any_event) / causes
    curvature = np.full((len(rows), terms + loss.outputs + loss.shared_outputs), events)
    curvature[:, :terms] = np.tile(np.mean(x**2, 0), causes) * events + penalty

    def cost(parameters: Tensor) -> Tensor:
        coef = parameters[:, :terms]
        total = objective(linear_outputs(design, parameters, loss)).sum() + penalty / 2 * coef.square().sum()
        if prior is None:
            return total
        return total + loss.weight_unit_ / 2 * (coef @ torch.from_numpy(prior).T).square().sum()

    parameters, gradient = _descend(cost, curvature, maxiter=steps, maxcor=20, gtol=1e-7, ftol=1e-13)
    return parameters, gradient < CONVERGED * math.sqrt(loss.weight_unit_)


def _descend(cost: Callable[[Tensor], Tensor], curvature: Floats, **options: float) -> tuple[Tensor, float]:
    """Run `lbfgs` on a cost that is written in torch."""

    @torch.enable_grad()
    def with_gradient(values: Floats) -> tuple[float, Floats]:
        parameters = torch.from_numpy(values).requires_grad_()
        total = cost(parameters)
        return total.item(), torch.autograd.grad(total, parameters)[0].numpy()

    parameters, gradient = lbfgs(with_gradient, curvature, **options)
    return torch.from_numpy(parameters), gradient


@dataclass(frozen=True)
class Score:
    """A score is linear in the columns. It was fitted beside the narrow covariates, so it holds what they do not."""

    coef: Floats  # [columns], the mean of the folds'
    held_out: Floats  # [rows]
    gain: float  # in cross-validated log partial likelihood, over the narrow covariates alone
    trend: float  # the slope of that likelihood in the held-out score, negative if the score points the wrong way


def fit_score(x: Floats, narrow: Sample, folds: Indices) -> Score:
    """Reduce the centred columns `x` to one score: an average of Cox regressions on them all and on the strongest.

    `folds` numbers each row's fold from 0. Each regression is fitted on every fold, with the screening inside the fold,
    so a held-out score comes from fits that never saw the patient's outcome (Tibshirani and Efron 2002).
    """
    regressions = _Regressions(narrow, folds)
    scores = list(regressions.scores(x))
    gains = np.array([score.gain for score in scores])
    shares = np.exp((gains - gains.max()) / TEMPERATURE)
    shares[-len(PRIOR_VARIANCES) :] *= ALL_COLUMNS_ODDS
    shares /= shares.sum()
    coef, held_out = shares @ [score.coef for score in scores], shares @ [score.held_out for score in scores]
    return Score(coef, held_out, float(shares @ gains), float(shares @ [score.trend for score in scores]))


class _Regressions:
    """Cox regressions on the narrow covariates and further columns, for every fold and penalty at once."""

    def __init__(self, narrow: Sample, folds: Indices) -> None:
        outcome, self.narrow, self.folds = narrow.outcome, narrow.x, folds
        loss = Cox(ties="breslow").learn(outcome)
        self.training = folds != np.arange(folds.max() + 1)[:, None]
        self.everyone = loss.bind(outcome)
        self.fitted = loss.bind(outcome, np.repeat(self.training, len(PRIOR_VARIANCES), 0))
        self.unit, self.events = loss.weight_unit_, float(outcome.weights @ outcome.event) / loss.weight_unit_

    def scores(self, x: Floats) -> Iterator[Score]:
        """Yield the score of each set of columns under each penalty. The last set is all the columns."""
        _, alone = self._solve(np.zeros((1, len(x), 0)))
        residuals = _gradient(self.fitted, alone)[:, 0]
        unexplained = -_gradient(self.everyone, self._held_out(alone))[0]
        strength = np.abs(residuals @ x) / np.maximum(x.std(0), x.std() / 2)  # A rare value is weak evidence.
        ranked = np.argsort(-strength, axis=1, kind="stable")
        sets = [ranked[:, :size] for size in SCREENED if size <= min(x.shape[1] / 2, MAX_CELLS / residuals.size)]
        for kept in [*sets, np.arange(x.shape[1])[None]]:
            components, axes = zip(*(_principal_components(x[:, own]) for own in kept), strict=True)
            weights, predictors = self._solve(np.array(components))
            coef = np.zeros((*weights.shape[:2], x.shape[1]))
            for fold, own in enumerate(weights):
                coef[fold][:, kept[fold % len(kept)]] = own @ axes[fold % len(kept)].T
            held_out = self._held_out(weights @ np.array(components).mT)
            gains = self._cross_validated(alone) - self._cross_validated(predictors)
            yield from map(Score, coef.mean(0), held_out, gains, held_out @ unexplained)

    def _solve(self, x: Floats) -> tuple[Floats, Floats]:
        """Fit orthogonal columns `x`, [folds or 1, rows, columns].

        Return their weights [folds, penalties, columns], and the whole linear predictors [folds, penalties, rows].
        """
        terms = self.narrow.shape[1]
        columns = np.concatenate([np.broadcast_to(self.narrow, (len(x), *self.narrow.shape)), x], 2)
        variances, design = np.mean(columns**2, 1)[:, None], torch.from_numpy(columns).mT
        penalties = np.full((len(self.training), len(PRIOR_VARIANCES), columns.shape[2]), NARROW_PENALTY)
        penalties[..., terms:] = (variances[..., terms:].sum(2, keepdims=True) + 1e-9) / PRIOR_VARIANCES[:, None]

        def cost(weights: Tensor) -> Tensor:
            unpenalised = self.fitted((weights @ design).flatten(0, 1)[..., None]).sum() / self.unit
            return unpenalised + (torch.from_numpy(penalties) * weights.square()).sum() / 2

        weights, _ = _descend(cost, variances * self.events + penalties, maxiter=SCORE_STEPS)
        return weights[..., terms:].numpy(), (weights @ design).numpy()

    def _held_out(self, values: Floats) -> Floats:
        """Return each row's value from the fold that left it out, [penalties, rows]."""
        return values[self.folds, :, np.arange(len(self.folds))].T

    def _cross_validated(self, predictors: Floats) -> Floats:
        """Return each penalty's cost for the pooled held-out predictors, so that no risk set holds a training row."""
        return self.everyone(torch.tensor(self._held_out(predictors)[..., None])).numpy() / self.unit


def _gradient(objective: Objective, predictors: Floats) -> Floats:
    """Return the gradient of the cost by the linear predictors, [..., rows], in their shape."""
    return objective.gradient(torch.tensor(predictors).flatten(0, -2)[..., None]).numpy().reshape(predictors.shape)


def _principal_components(x: Floats) -> tuple[Floats, Floats]:
    """Return the scores [rows, components] and the axes [columns, components], from the smaller Gram matrix."""
    if x.shape[1] <= len(x):
        axes = np.linalg.eigh(x.T @ x)[1]
        return x @ axes, axes
    squares, left = np.linalg.eigh(x @ x.T)
    singular = np.sqrt(np.maximum(squares, 1e-9 * squares[-1] + 1e-30))
    return left * singular, x.T @ (left / singular)
