"""A solver fits one kind of regression to any rows, such as a fold, a resample or an imputed table."""

from dataclasses import dataclass

from survcli.arrays import Flags, Indices
from survcli.cohort import Sample
from survcli.data.design import Design
from survcli.losses.base import Loss
from survcli.training.newton import CONVERGED, Solution, solve
from survcli.training.ridge import solve_ridge


@dataclass(frozen=True)
class Solver:
    loss: Loss
    penalty: float | None = None  # a ridge penalty
    left_out: Flags | None = None  # [causes], those whose hazard has no covariates
    design: Design | None = None  # turns the encoded rows into the columns of a formula
    tolerance: float = CONVERGED  # the fall in cost at which the competing causes' steps end

    def __call__(self, sample: Sample, patients: Indices | None = None, start: Solution | None = None) -> Solution:
        """Fit the rows, of which `patients` numbers each one's patient. A `start` that is near saves steps."""
        if self.design:
            sample = self.design.sample(sample)
        if self.penalty:
            return solve_ridge(sample, self.loss, self.penalty)
        return solve(sample, self.loss, patients, self.left_out, start, self.tolerance)
