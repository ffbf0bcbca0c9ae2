"""A logistic regression that finds its own bends, steps and interactions, by forward selection.

It adjusts for confounding, where a shrunken or a merely linear fit leaves a bias. Where there is nothing to find, as
in a randomised trial, it adds no term and so no noise.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from survcli.arrays import Flags, Floats, Indices
from survcli.stats.sums import ratio

KNOTS = np.arange(1, 20) / 20  # quantiles
MOST_CURVED = 15  # covariates that may bend or interact
MOST_TERMS = 40
MOST_ROWS = 5000  # that choose the terms; all of them fit the coefficients
REFINES = 4  # the chi-square that lets another term refine the shape of a covariate that is in the model
RIDGE = 0.1  # keeps the coefficients finite where a term separates the outcomes
NEWTON_STEPS = 25
LONGEST_STEP = 4  # in any row's logit
CONVERGED = 1e-3
ROUNDING = 1e-8  # of a variance, per row: all that is left of a term that the others determine


@dataclass(frozen=True)
class Terms:
    """Each term is a covariate's step at a knot, or the larger of the two, times a partner covariate.

    A knot of −∞ leaves the covariate as it is, and a partner of −1 is no partner.
    """

    covariate: Indices
    knot: Floats
    is_step: Flags
    partner: Indices

    @classmethod
    def candidates(cls, x: Floats, y: Floats) -> Self:
        """List each covariate, then the shapes and products of those most related to `y`, in a line or in a U."""
        related = [ratio(np.abs((y - y.mean()) @ each), each.std(0), otherwise=0) for each in (x, x**2)]
        curved = np.argsort(-np.maximum(*related), kind="stable")[:MOST_CURVED]
        terms = [(column, -np.inf, False, -1) for column in range(x.shape[1])]
        for place, column in enumerate(curved):
            terms += [(column, -np.inf, False, partner) for partner in curved[place:]]
            knots = np.unique(np.quantile(x[:, column], KNOTS, method="lower"))
            if len(np.unique(x[:, column])) > 2:
                terms += [(column, knot, is_step, -1) for knot in knots for is_step in (False, True)]
        return cls(*map(np.array, zip(*terms, strict=True)))

    def __getitem__(self, chosen: list[int]) -> "Terms":
        return Terms(self.covariate[chosen], self.knot[chosen], self.is_step[chosen], self.partner[chosen])

    def values(self, x: Floats) -> Floats:
        own, partners = x[:, self.covariate], np.column_stack([x, np.ones(len(x))])[:, self.partner]
        return np.where(self.is_step, own > self.knot, np.maximum(own, self.knot)) * partners


@dataclass(frozen=True)
class StepwiseLogistic:
    terms: Terms
    coef: Floats  # of the intercept, the covariates that are always kept, and the terms

    @classmethod
    def fit(cls, x: Floats, kept: int, y: Floats, weights: Floats) -> Self:
        """Fit shares `y` from 0 to 1 on standardised covariates `x`, of which the first `kept` are always used."""
        weights = weights / weights.mean()
        rows = np.random.default_rng(0).permutation(len(x))[:MOST_ROWS]
        terms = _selected(x[rows], kept, y[rows], weights[rows])
        return cls(terms, _coefficients(_design(terms, x), y, weights))

    def logit(self, x: Floats) -> Floats:
        return _design(self.terms, x) @ self.coef


def _design(terms: Terms, x: Floats) -> Floats:
    return np.column_stack([np.ones(len(x)), terms.values(x)])


def _selected(x: Floats, kept: int, y: Floats, weights: Floats) -> Terms:
    """Add the term with the best robust score test, while that exceeds what the best of so many would by chance."""
    candidates, chosen = Terms.candidates(x, y), list(range(kept))
    values = candidates.values(x)
    squares, is_line = values**2, np.arange(values.shape[1]) < x.shape[1]
    needed = 2 * np.log(np.where(is_line, x.shape[1], values.shape[1])) + 1
    while len(chosen) < kept + MOST_TERMS:
        excess = (
            _score_tests(np.column_stack([np.ones(len(x)), values[:, chosen]]), values, squares, y, weights) - needed
        )
        best = int(excess.argmax())
        if excess[best] <= 0:
            break
        chosen.append(best)
        if not is_line[best]:
            needed[(candidates.covariate == candidates.covariate[best]) & (candidates.partner < 0)] = REFINES
    return candidates[chosen]


def _score_tests(design: Floats, values: Floats, squares: Floats, y: Floats, weights: Floats) -> Floats:
    """Return the robust chi-square for adding each column of `values` to the regression on the `design`."""
    fitted = expit(design @ _coefficients(design, y, weights))
    weighted, residuals = design.T * (weights * fitted * (1 - fitted)), weights * (y - fitted)
    explained = np.linalg.lstsq(weighted @ design, weighted @ values)[0]
    scores, spread = residuals @ values - residuals @ design @ explained, design.T * residuals**2
    variances = residuals**2 @ squares - (explained * (2 * spread @ values - spread @ design @ explained)).sum(0)
    return scores**2 / (variances + ROUNDING * len(y))


def _coefficients(design: Floats, y: Floats, weights: Floats) -> Floats:
    coef, penalty = np.zeros(design.shape[1]), RIDGE * np.eye(design.shape[1])
    for _ in range(NEWTON_STEPS):
        fitted = expit(design @ coef)
        information = design.T * (weights * fitted * (1 - fitted)) @ design + penalty
        step = np.linalg.solve(information, design.T @ (weights * (y - fitted)) - RIDGE * coef)
        length = np.abs(design @ step).max()
        coef += step * LONGEST_STEP / max(length, LONGEST_STEP)
        if length < CONVERGED:
            break
    return coef
