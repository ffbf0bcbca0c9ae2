"""These are Wald tests of several coefficients at once, grouped as by `anova` in R's rms."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc

from survcli.arrays import Flags
from survcli.data.design import Column, Design
from survcli.data.table.labels import BLANK
from survcli.evaluation.section import Section
from survcli.models.missing import Estimates
from survcli.training.newton import Solution


def joint_tests(estimates: Estimates) -> Section:
    """Test each covariate, its nonlinear terms and its interactions. Ridge coefficients have no tests."""
    solution = estimates.of_interest
    if solution.covariance is None:
        return Section()
    rows = [
        {"covariate": covariate, "test": test, **wald_test(solution, tested)}
        for covariate, test, tested in _hypotheses(estimates.design)
        if (tested & ~solution.aliased).any()
    ]
    return Section(tables={"joint_tests": pd.DataFrame(rows)} if rows else {})


def wald_test(solution: Solution, tested: Flags) -> dict[str, float]:
    """Test that the flagged coefficients are all zero. Aliased ones do not count, and a diverging one leaves no test.

    After multiple imputation the statistic over its degrees of freedom has an F distribution, whose denominator has
    the fewest degrees of freedom of any of the terms.
    """
    assert solution.covariance is not None
    tested = tested & ~solution.aliased
    coef, covariance, df = solution.coef[tested], solution.covariance[np.ix_(tested, tested)], int(tested.sum())
    if not np.isfinite(covariance).all() or np.linalg.matrix_rank(covariance, hermitian=True) < df:
        return {"chi_square": np.nan, "df": df, "p": np.nan}
    chi_square, freedom = coef @ np.linalg.solve(covariance, coef), solution.freedom_of(tested)
    p = chdtrc(df, chi_square) if np.isinf(freedom) else fdtrc(df, freedom, chi_square / df)
    return {"chi_square": chi_square, "df": df, "p": p}


def _hypotheses(design: Design) -> Iterator[tuple[str, str, Flags]]:
    """Yield each test's covariate, its name and its terms. The indicators of blanks are in no test."""
    columns = design.columns
    known = np.array([all(factor.level != BLANK for factor in column.factors) for column in columns])
    interacts = known & [len(column.variables) > 1 for column in columns]
    nonlinear = []
    for name in dict.fromkeys(name for column in columns for name in column.variables):
        own = known & [name in column.variables for column in columns]
        nonlinear.append(known & _is_nonlinear(name, design))
        yield name, "any effect", own
        yield name, "nonlinearity", nonlinear[-1]
        yield name, "interactions", own & interacts
    pairs = {frozenset(column.variables): column.variables for column in columns if len(column.variables) > 1}
    for pair, names in pairs.items():
        yield ":".join(names), "interaction", known & [pair <= set(column.variables) for column in columns]
    if sum(map(np.any, nonlinear)) > 1:
        yield "all covariates", "nonlinearity", np.any(nonlinear, axis=0)
    if len(pairs) > 1:
        yield "all covariates", "interactions", interacts
    yield "all covariates", "any effect", known


def _is_nonlinear(name: str, design: Design) -> list[bool]:
    """Flag the terms in which a covariate departs from a line: those of its spline, or those added to the line."""

    def own(column: Column) -> list:
        return [factor for factor in column.factors if factor.variable == name and factor.level is None]

    has_line = any(column.name == name for column in design.columns)
    return [
        len(own(column)) > 1 or any(factor.knots or (factor.steps and has_line) for factor in own(column))
        for column in design.columns
    ]
