"""A solver fits one kind of regression to any rows, such as a fold, a resample or an imputed table.

A level with hardly any events gets an infinite or wild coefficient, which a weak prior holds back. The prior is put on
a whole family of terms: those of one covariate, or of several that interact. It depends only on the family's part of
the linear predictor, so it is the same whatever the units, the reference levels or the formula.
"""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from survcli.arrays import Flags, Floats, Indices
from survcli.cohort import Cohort, Sample
from survcli.data.design import Design
from survcli.data.sampling import by_folds
from survcli.losses.base import Loss
from survcli.solvers.newton import (
    CONVERGED,
    DIVERGING_ERROR,
    Solution,
    aliased_terms,
    compared_rows,
    covariance_within,
    leaving_each_out,
    maximum_likelihood,
)
from survcli.solvers.ridge import cross_validated_penalty, penalised_likelihood
from survcli.stats.cox import CoxRegression

PENALTY_FOLDS = 5
QUICK_TOLERANCE = 1e-2  # of a cost. A finer one only polishes the coefficients of the competing causes.
FEW_EVENTS = 5
WILDEST_RATIO = 20  # against the average patient, for a level with fewer than `FEW_EVENTS`
USUAL_SHARE = 0.75  # A number with one value this common is treated as a level and a rarer rest.


@dataclass(frozen=True)
class Solver:
    """A regression on the columns of a sample: by maximum likelihood, or with a ridge `penalty` and no errors.

    One that `is_quick` is for resamples. Its solutions may lack errors, and have rough competing causes.
    """

    loss: Loss
    penalty: float | None = None
    left_out: Flags | None = None  # [causes], those whose hazard has no covariates
    precisions: Floats | None = None  # [terms], of a prior that the terms have unless it is 0, whatever their estimates
    is_quick: bool = False

    def fit(
        self,
        sample: Sample,
        patients: Indices | None = None,
        start: Solution | None = None,
        prior: Floats | None = None,
    ) -> Solution:
        """Fit the rows, of which `patients` numbers each one's patient. A `start` that is near saves steps.

        A `prior` R adds |R coef|² / 2 to the cost.
        """
        if self.penalty:
            return penalised_likelihood(sample, self.loss, self.penalty, prior)
        if self.is_quick and (solution := self._by_cox_formulas(sample, start, prior)):
            return solution
        tolerance = QUICK_TOLERANCE if self.is_quick else CONVERGED
        return maximum_likelihood(sample, self.loss, patients, self.left_out, start, tolerance, prior)

    def best_penalty(self, sample: Sample, cohort: Cohort, seed: int) -> float:
        """Return the ridge penalty that cross-validation chooses for the sample, which holds the cohort's rows."""
        folds = by_folds(cohort, min(PENALTY_FOLDS, int(cohort.event.sum())), seed)
        return cross_validated_penalty(sample, self.loss, folds)

    def left_out_coefficients(self, sample: Sample) -> tuple[Floats, Floats]:
        """Return the coefficients for everyone, [terms], and those without each patient, [patients, terms]."""
        return leaving_each_out(sample, self.loss)

    def steadied(self, design: Design, sample: Sample, solution: Solution, patients: Indices | None = None) -> Solution:
        """Return a solution fit to predict by: the given one, or one with a prior on its infinite and wild terms.

        The sample has the columns of the `design`.
        """
        outcomes = self.loss.by_cause(sample.outcome)
        while True:
            pairs = zip(outcomes, np.split(solution.coef, len(outcomes)), strict=True)
            wild = np.concatenate([_wild_terms(design, sample.x, own.event, coef) for own, coef in pairs])
            if self.precisions is not None:
                wild |= np.tile(self.precisions > 0, len(outcomes))
            unsteady = self._families_of(design, wild | solution.diverging) & ~solution.shrunk
            if not unsteady.any():
                return solution
            solution = self._shrinking(design, solution.shrunk | unsteady, sample, patients, None)

    def refit(self, design: Design, sample: Sample, whole: Solution) -> Solution:
        """Return a steadied solution for a fold or a resample of the rows whose steadied solution is `whole`."""
        shrunk = whole.shrunk
        if not self.penalty:  # This spares the many steps that it takes to follow a coefficient to infinity.
            lacks_events = [_lacks_events(sample.x, each.event) for each in self.loss.by_cause(sample.outcome)]
            shrunk = shrunk | self._families_of(design, np.concatenate(lacks_events))
        return self.steadied(design, sample, self._shrinking(design, shrunk, sample, None, whole))

    def _shrinking(
        self, design: Design, shrunk: Flags, sample: Sample, patients: Indices | None, start: Solution | None
    ) -> Solution:
        from scipy.linalg import block_diag

        by_cause = np.split(shrunk, len(self.loss.directions))
        prior = block_diag(*(_prior(design, sample.x, own) for own in by_cause)) if shrunk.any() else None
        if prior is not None and self.precisions is not None:
            prior = prior * np.tile(np.sqrt(self.precisions.clip(1)), len(by_cause))
        return replace(self.fit(sample, patients, start, prior), shrunk=shrunk)

    def _families_of(self, design: Design, terms: Flags) -> Flags:
        """Flag the whole family of each flagged term, for every cause that has covariates."""
        families = design.families
        flags = np.array([np.isin(families, families[own]) for own in np.split(terms, len(self.loss.directions))])
        return (flags if self.left_out is None else flags & ~self.left_out[:, None]).ravel()

    def _by_cox_formulas(self, sample: Sample, start: Solution | None, prior: Floats | None) -> Solution | None:
        """Fit Cox's model, or one for each cause, without autograd, which is five times as fast.

        Return None for another model, or if the formulas find no estimate.
        """
        loss, outcomes = self.loss, self.loss.by_cause(sample.outcome)
        if not loss.of_interest.is_cox or loss.of_interest.has_breslow_steps:
            return None
        terms = ~aliased_terms(covariance_within(compared_rows(sample.outcome, loss), sample.x))[0]
        if not terms.any():
            return None
        shape = len(outcomes), len(terms)
        coef, diverging = np.zeros(shape), np.zeros(shape, bool)
        for cause, outcome in enumerate(outcomes):
            if self.left_out is not None and self.left_out[cause]:
                continue
            guess = None if start is None else start.coef.reshape(shape)[cause, terms]
            root = None if prior is None else prior.reshape(-1, *shape)[:, cause, terms]
            precision = None if root is None else loss.weight_unit_ * root.T @ root
            regression = CoxRegression(replace(outcome, competing=None))
            fit = regression.fit(sample.x[:, terms], guess, allows_infinite=True, prior=precision)
            if fit is None:
                return None
            coef[cause, terms] = fit.coef
            diverging[cause, terms] = fit.covariance.diagonal() * loss.weight_unit_ > DIVERGING_ERROR**2
        solution = Solution.without_errors(coef.ravel(), np.zeros(loss.outputs), converged=True)
        return replace(solution, diverging=diverging.ravel())


def _lacks_events(x: Floats, event: Flags) -> Flags:
    """Flag the columns in which every event has the lowest value, or every event the highest."""
    lowest, highest = x.min(0), x.max(0)
    return (lowest < highest) & ((x[event] == lowest).all(0) | (x[event] == highest).all(0))


def _wild_terms(design: Design, x: Floats, event: Flags, coef: Floats) -> Flags:
    """Flag the families in which a level, or a cell of an interaction, has an extreme ratio on few events."""
    families, limit = design.families, np.log(WILDEST_RATIO)
    wild = np.zeros(len(coef), bool)
    for family in np.flatnonzero(np.bincount(families, np.abs(coef) * np.ptp(x, axis=0)) > limit):
        own = families == family
        predictor = x[:, own] @ coef[own]
        is_extreme = np.abs(predictor - predictor.mean()) > limit
        if is_extreme.any():
            variables = [set(column.variables) for column in compress(design.columns, own)]
            margins = {tuple(other <= each for other in variables) for each in variables}
            cells = (_cells(x[:, own][:, list(margin)]) for margin in margins)
            wild[own] = any((np.bincount(cell, event)[cell[is_extreme]] < FEW_EVENTS).any() for cell in cells)
    return wild


def has_few_events(x: Floats, event: Flags) -> bool:
    """Return whether either value of some indicator has so few events that a fold of the rows could lack them."""
    is_low, is_high = x == x.min(0), x == x.max(0)
    fewest = np.minimum(is_low[event].sum(0), is_high[event].sum(0))
    return bool((fewest[(is_low ^ is_high).all(0)] < FEW_EVENTS).any())


def _prior(design: Design, x: Floats, shrunk: Flags) -> Floats:
    """Return R, [shrunk terms, terms], such that the prior adds |R coef|² / 2 to the cost.

    That is half the sum of each row's squared part of the predictor, times the row's leverage. The leverages of a
    level's rows add up to about 1, so its log hazard ratio against the average patient has a standard normal prior.
    """
    root = np.zeros((shrunk.sum(), len(shrunk)))
    for family in np.unique(design.families[shrunk]):
        own = design.families == family
        centred = x[:, own] - x[:, own].mean(0)
        leverage = (centred @ np.linalg.pinv(centred.T @ centred, rtol=1e-10, hermitian=True) * centred).sum(1)
        squares, axes = np.linalg.eigh((centred.T * leverage) @ centred)
        root[np.ix_(own[shrunk], own)] = (axes * np.sqrt(squares.clip(0))).T
    return root


def _cells(x: Floats) -> Indices:
    """Number the rows by which of the discrete columns depart from their usual value."""
    departs = np.abs(x - np.quantile(x, 0.5, axis=0, method="lower")) > 1e-9
    has_two_values = ((x - x.min(0) < 1e-9) | (x.max(0) - x < 1e-9)).all(0)
    is_discrete = has_two_values | (departs.mean(0) <= 1 - USUAL_SHARE)
    if not is_discrete.any():
        return np.zeros(len(x), np.intp)
    return np.unique(np.packbits(departs & is_discrete, axis=1), axis=0, return_inverse=True)[1].ravel()
