"""These are Wald tests of several coefficients at once, grouped as by `anova` in R's rms."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from survcli.analyses.regression.contrasts import Contrasts
from survcli.arrays import Flags
from survcli.data.design import Column, Factor
from survcli.data.table.labels import BLANK

NONLINEARITY, INTERACTIONS = "nonlinearity", "interactions"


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


def _hypotheses(columns: Sequence[Column]) -> Iterator[tuple[str, str, Flags]]:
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


def _is_nonlinear(name: str, columns: Sequence[Column]) -> list[bool]:
    """Flag the columns in which a covariate departs from a line: those of its spline, or those added to the line."""
    own = [[each for each in column.factors if each.variable == name and each.level is None] for column in columns]
    has_line = any(_is_line(factor) for factors in own for factor in factors)
    return [
        len(factors) > 1 or any(factor.knots or (has_line and not _is_line(factor)) for factor in factors)
        for factors in own
    ]


def _is_line(factor: Factor) -> bool:
    return not factor.knots and all(step.operation in ("add", "multiply") for step in factor.steps)
