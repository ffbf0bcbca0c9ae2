"""A contrast is a weighted sum of a regression's coefficients. No coding changes its estimate or its test.

Wald's tests of several coefficients at once are grouped as by `anova` in R's rms.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc, stdtrit

from survcli.arrays import Flags, Floats
from survcli.data.design import Design, DesignColumn, Factor
from survcli.data.table.labels import BLANK
from survcli.solvers.newton import Solution

NEGLIGIBLE = 1e-5  # the part of a unit contrast that lies in a direction about which the data say nothing
ROUNDING = 1e-9

NONLINEARITY, INTERACTIONS = "nonlinearity", "interactions"


class Test(NamedTuple):
    chi_square: float
    df: int  # 0 if there is nothing to test
    p: float


@dataclass(frozen=True)
class Contrasts:
    """The contrasts of one cause's `solution`, given as weights of the `design`'s standardised columns."""

    design: Design
    solution: Solution

    def ratio(self, contrast: Floats) -> tuple[float, float, float]:
        """Return the hazard ratio and its 95% interval, as far as the data determine them."""
        if not contrast.any() or contrast[self._left_out].any() or self.is_redundant(contrast):
            return np.nan, np.nan, np.nan
        if _has_part_in(contrast, self.solution.runaway):
            return np.nan, np.nan, np.nan
        estimate, margin = contrast @ self.solution.coef, np.nan
        if self.solution.covariance is not None:
            error = np.sqrt(contrast @ self.solution.covariance @ contrast)
            margin = stdtrit(self._scaled(contrast[None], 0)[1], 0.975) * error
        with np.errstate(over="ignore"):
            return tuple(np.exp([estimate, estimate - margin, estimate + margin]))

    def is_redundant(self, contrast: Floats) -> bool:
        """Return whether the contrast could have any value, for want of patients who differ in just that way."""
        return _has_part_in(contrast, self._redundant)

    def test(self, contrasts: Floats) -> Test:
        """Return Wald's test that all the `contrasts` [contrasts, columns] are zero.

        What the data cannot tell apart takes no degree of freedom. An infinite estimate leaves no test.
        """
        rows = _basis(_unit(contrasts * ~self._left_out), ROUNDING)
        rows = _orthogonal_to(self._redundant.T @ rows.T) @ rows
        df = len(rows)
        if not df or self.solution.covariance is None or _has_part_in(rows, self.solution.runaway):
            return Test(np.nan, df, np.nan)
        estimate, covariance = rows @ self.solution.coef, rows @ self.solution.covariance @ rows.T
        if np.linalg.matrix_rank(covariance, hermitian=True) < df:  # there are fewer clusters than contrasts
            return Test(np.nan, df, np.nan)
        chi_square = float(estimate @ np.linalg.solve(covariance, estimate))
        scaled, freedom = self._scaled(rows, chi_square)
        return Test(chi_square, df, chdtrc(df, scaled) if np.isinf(freedom) else fdtrc(df, freedom, scaled / df))

    def _scaled(self, rows: Floats, chi_square: float) -> tuple[float, float]:
        """Return a statistic that, over its own degrees of freedom, has an F distribution, and the denominator's.

        After imputation they follow from the mean share of the variance that is due to the blanks, as by Rubin's
        rule for one contrast. With a sandwich variance they are Hotelling's, which for several contrasts also allow
        for how much of it a few patients contribute (Pan and Wall 2002).
        """
        solution = self.solution
        assert solution.covariance is not None
        if solution.between is not None:
            total, between = (rows @ each @ rows.T for each in (solution.covariance, solution.between))
            share = np.trace(np.linalg.solve(total, between)) / len(rows)
            return chi_square, (solution.imputations - 1) / share**2 if share > ROUNDING else np.inf
        freedom = float(np.min(solution.degrees_of_freedom))
        if solution.influence is not None and len(rows) > 1:
            influence = rows @ solution.influence
            shares = (np.linalg.solve(influence @ influence.T, influence) * influence).sum(0)
            freedom = min(freedom, len(rows) * (len(rows) + 1) / (shares @ shares))
        if np.isinf(freedom):
            return chi_square, freedom
        return chi_square * (freedom - len(rows) + 1) / freedom, freedom - len(rows) + 1

    @cached_property
    def _left_out(self) -> Flags:
        """Flag the columns of covariates that earlier ones determine wholly. As in R, the model is without them."""
        columns = self.design.columns
        kept = {name for column in compress(columns, ~self.solution.aliased) for name in column.variables}
        return np.array([not kept.issuperset(column.variables) for column in columns])

    @cached_property
    def _redundant(self) -> Floats:
        directions = _basis(self.solution.redundant.T, NEGLIGIBLE)
        return (_orthogonal_to(directions[:, self._left_out].T) @ directions).T


def _has_part_in(contrasts: Floats, directions: Floats) -> bool:
    return bool((np.abs(_unit(np.atleast_2d(contrasts)) @ directions) > NEGLIGIBLE).any())


def _unit(rows: Floats) -> Floats:
    rows = rows[rows.any(1)]
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _basis(rows: Floats, tolerance: float) -> Floats:
    """Return orthonormal rows that span the given ones."""
    _, sizes, axes = np.linalg.svd(rows, full_matrices=False)
    return axes[sizes > tolerance]


def _orthogonal_to(rows: Floats) -> Floats:
    """Return orthonormal rows that span all that is orthogonal to the given ones."""
    _, sizes, axes = np.linalg.svd(rows)
    return axes[(sizes > NEGLIGIBLE).sum() :]


def joint_tests(contrasts: Contrasts) -> pd.DataFrame:
    """Test each covariate, its nonlinear terms and its interactions. Ridge coefficients have no tests."""
    columns, weights = zip(*contrasts.design.against_references, strict=True)
    rows = [
        (covariate, name, *contrasts.test(np.array(weights)[tested]))
        for covariate, name, tested in _hypotheses(columns)
        if tested.any() and contrasts.solution.covariance is not None
    ]
    table = pd.DataFrame(rows, columns=["covariate", "test", "chi_square", "df", "p"])
    return table[table["df"] > 0].reset_index(drop=True)


def _hypotheses(columns: Sequence[DesignColumn]) -> Iterator[tuple[str, str, Flags]]:
    """Yield each test's covariate, its name and its columns. The indicators of blanks are in no test."""
    known = np.array([all(factor.level != BLANK for factor in column.factors) for column in columns])
    interacts = known & [len(column.variables) > 1 for column in columns]
    nonlinear = []
    for name in dict.fromkeys(name for column in columns for name in column.variables):
        own = known & [name in column.variables for column in columns]
        nonlinear.append(known & _is_nonlinear(name, columns))
        yield name, "any effect", own
        yield name, NONLINEARITY, nonlinear[-1]
        yield name, INTERACTIONS, own & interacts
    pairs = {frozenset(column.variables): column.variables for column in columns if len(column.variables) > 1}
    for pair, names in pairs.items():
        yield ":".join(names), "interaction", known & [pair <= set(column.variables) for column in columns]
    if sum(map(np.any, nonlinear)) > 1:
        yield "all covariates", NONLINEARITY, np.any(nonlinear, axis=0)
    if len(pairs) > 1:
        yield "all covariates", INTERACTIONS, interacts
    yield "all covariates", "any effect", known


def _is_nonlinear(name: str, columns: Sequence[DesignColumn]) -> list[bool]:
    """Flag the columns in which a covariate departs from a line: those of its spline, or those added to the line."""
    own = [[each for each in column.factors if each.variable == name and each.level is None] for column in columns]
    has_line = any(_is_line(factor) for factors in own for factor in factors)
    return [
        len(factors) > 1 or any(factor.knots or (has_line and not _is_line(factor)) for factor in factors)
        for factors in own
    ]


def _is_line(factor: Factor) -> bool:
    return not factor.knots and all(step.operation in ("add", "multiply") for step in factor.steps)
