"""A solver fits one kind of regression to any rows, such as a fold, a resample or an imputed table."""

from dataclasses import dataclass, replace

import numpy as np

from survcli.arrays import Flags, Floats, Indices
from survcli.cohort import Sample
from survcli.data.design import Design
from survcli.losses.base import Loss
from survcli.losses.competing import CompetingRisks
from survcli.outcomes import Outcome
from survcli.training import sparse
from survcli.training.newton import CONVERGED, Solution, solve
from survcli.training.ridge import solve_ridge


@dataclass(frozen=True)
class Solver:
    loss: Loss
    design: Design  # turns the encoded rows into the columns of the regression
    penalty: float | None = None  # a ridge penalty
    left_out: Flags | None = None  # [causes], those whose hazard has no covariates
    tolerance: float = CONVERGED  # the fall in cost at which the competing causes' steps end
    precisions: Floats | None = None  # [terms], of a prior that the terms have unless it is 0, whatever their estimates

    def __call__(self, sample: Sample, patients: Indices | None = None, start: Solution | None = None) -> Solution:
        """Fit the rows, of which `patients` numbers each one's patient. A `start` that is near saves steps."""
        return self.fit(self.design.sample(sample), patients, start, None)

    def steadied(self, sample: Sample, solution: Solution, patients: Indices | None = None) -> Solution:
        """Return a solution fit to predict by: the given one, or one with a prior on its infinite and wild terms."""
        return self._steadied(self.design.sample(sample), solution, patients)

    def refit(self, sample: Sample, whole: Solution) -> Solution:
        """Return a steadied solution for a fold or a resample of the rows whose steadied solution is `whole`."""
        sample, shrunk = self.design.sample(sample), whole.shrunk
        if not self.penalty:  # This spares the many steps that it takes to follow a coefficient to infinity.
            lacks_events = [_lacks_events(sample.x, each.event) for each in self.outcomes(sample.outcome)]
            shrunk = shrunk | self._families_of(np.concatenate(lacks_events))
        return self._steadied(sample, self._shrinking(shrunk, sample, None, whole), None)

    def fit(self, expanded: Sample, patients: Indices | None, start: Solution | None, prior: Floats | None) -> Solution:
        if self.penalty:
            return solve_ridge(expanded, self.loss, self.penalty, prior)
        return solve(expanded, self.loss, patients, self.left_out, start, self.tolerance, prior)

    def outcomes(self, outcome: Outcome) -> list[Outcome]:
        """Return the outcome of each cause."""
        return self.loss.by_cause(outcome) if isinstance(self.loss, CompetingRisks) else [outcome]

    def _steadied(self, expanded: Sample, solution: Solution, patients: Indices | None) -> Solution:
        outcomes = self.outcomes(expanded.outcome)
        while True:
            pairs = zip(outcomes, np.split(solution.coef, len(outcomes)), strict=True)
            wild = np.concatenate([sparse.wild_terms(self.design, expanded.x, own.event, coef) for own, coef in pairs])
            if self.precisions is not None:
                wild |= np.tile(self.precisions > 0, len(outcomes))
            unsteady = self._families_of(wild | solution.diverging) & ~solution.shrunk
            if not unsteady.any():
                return solution
            solution = self._shrinking(solution.shrunk | unsteady, expanded, patients, None)

    def _shrinking(self, shrunk: Flags, expanded: Sample, patients: Indices | None, start: Solution | None) -> Solution:
        from scipy.linalg import block_diag

        by_cause = np.split(shrunk, len(self.loss.directions))
        prior = block_diag(*(sparse.prior(self.design, expanded.x, own) for own in by_cause)) if shrunk.any() else None
        if prior is not None and self.precisions is not None:
            prior = prior * np.tile(np.sqrt(self.precisions.clip(1)), len(by_cause))
        return replace(self.fit(expanded, patients, start, prior), shrunk=shrunk)

    def _families_of(self, terms: Flags) -> Flags:
        """Flag the whole family of each flagged term, for every cause that has covariates."""
        families = self.design.families
        flags = np.array([np.isin(families, families[own]) for own in np.split(terms, len(self.loss.directions))])
        return (flags if self.left_out is None else flags & ~self.left_out[:, None]).ravel()


def _lacks_events(x: Floats, event: Flags) -> Flags:
    """Flag the columns in which every event has the lowest value, or every event the highest."""
    lowest, highest = x.min(0), x.max(0)
    return (lowest < highest) & ((x[event] == lowest).all(0) | (x[event] == highest).all(0))
