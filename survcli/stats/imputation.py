"""Multiple imputation fills in missing covariates several times over, by chained equations.

Each incomplete column is predicted from the others and from the outcome, and a blank takes the value of a random row
among those with the nearest predictions (predictive mean matching; van Buuren 2018, section 3.4). Imputed values are
thus always real ones, for numbers and categories alike.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats, Indices
from survcli.console import progress

CYCLES = 5
DONORS = 5
ENOUGH_KNOWN = 10_000  # rows, to learn from and to be donors,
KNOWN_PER_BLANK = 3  # unless that would be fewer than this
MAX_PREDICTORS = 30  # among the other covariates' terms; those most correlated with the column are used
SLOW = 5_000_000  # rows, summed over the regressions, from which progress is shown
RIDGE = 1e-5  # keeps the regression solvable when predictors are collinear


def imputations(covariates: pd.DataFrame, outcome: Floats, count: int, seed: int) -> list[pd.DataFrame]:
    """Return `count` completed tables. `outcome` [rows, terms] holds complete predictors that are always used."""
    rng = np.random.default_rng(seed)
    blocks = [_terms(column) for _, column in covariates.items()]
    owner = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
    x, blanks = np.vstack([block.T for block in blocks]), covariates.isna().to_numpy().T  # [terms, rows]
    always = np.vstack([np.ones(len(covariates)), _standardised(outcome).T])
    incomplete: list[int] = np.flatnonzero(blanks.any(1)).tolist()
    predictors = _predictors(x, owner, blanks, incomplete)
    empty, known = ({column: np.flatnonzero(flags[column]) for column in incomplete} for flags in (blanks, ~blanks))
    cycles, donors = CYCLES if len(incomplete) > 1 else 1, {}

    def fill(column: int, rows: Indices) -> None:
        donors[column] = rows
        x[np.ix_(owner == column, empty[column])] = blocks[column][rows].T

    def design(column: int, rows: Indices) -> Floats:
        return np.array([term.take(rows) for term in (*always, *(x[each] for each in predictors[column]))]).T

    steps = count * cycles * len(incomplete)
    with progress("Imputing", steps, steps * len(covariates) >= SLOW) as advance:
        tables = []
        for _ in range(count):
            for column in incomplete:
                fill(column, rng.choice(known[column], len(empty[column])))
            for column in incomplete * cycles:
                fill(column, _matched(partial(design, column), blocks[column], known[column], empty[column], rng))
                advance(1)
            tables.append(covariates.copy(deep=False))
            for column in incomplete:
                rows = np.arange(len(covariates))
                rows[empty[column]] = donors[column]
                tables[-1][covariates.columns[column]] = covariates.iloc[:, column].array[rows]
    return tables


def rubins_rules(estimates: Floats, covariances: Floats) -> tuple[Floats, Floats, Floats]:
    """Pool `estimates` [imputations, terms] and their `covariances` [imputations, terms, terms] (Rubin 1987).

    Return the estimate, its covariance, and the degrees of freedom of each term's t distribution.
    """
    count = len(estimates)
    between = (1 + 1 / count) * np.atleast_2d(np.cov(estimates, rowvar=False))
    total = covariances.mean(0) + between
    with np.errstate(divide="ignore", invalid="ignore"):
        return estimates.mean(0), total, (count - 1) * (total.diagonal() / between.diagonal()) ** 2


def _terms(column: pd.Series) -> Floats:
    """Return a column as standardised numbers, or as standardised indicators of its levels. Blanks are 0."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        # The order of the levels must not matter, since the first is only the user's choice of reference.
        indicators = pd.get_dummies(column.astype(object), dtype=float)
        return _standardised(indicators.mask(column.isna(), axis=0).to_numpy())
    return _standardised(column.to_numpy(float)[:, None])


def _standardised(x: Floats) -> Floats:
    spread = np.nanstd(x, 0)
    return np.nan_to_num((x - np.nanmean(x, 0)) / np.where(spread > 0, spread, 1))


def _predictors(x: Floats, owner: Indices, blanks: Flags, incomplete: list[int]) -> dict[int, Indices]:
    """Return for each incomplete column the other terms that say most about its value, or about whether it is missing.

    `x` is [terms, rows], `owner` gives each term's column, and `blanks` is [columns, rows].
    """
    is_incomplete = np.isin(owner, incomplete)
    of_values = np.abs(x[is_incomplete] @ x.T)
    of_blanks = np.abs(_standardised(blanks[incomplete].T.astype(float)).T @ x.T)
    found = {}
    for column, of_blank in zip(incomplete, of_blanks, strict=True):
        strength = np.maximum(of_values[owner[is_incomplete] == column].max(0), of_blank)
        others = np.flatnonzero(owner != column)
        found[column] = others[np.argsort(-strength[others], kind="stable")[:MAX_PREDICTORS]]
    return found


def _matched(
    design: Callable[[Indices], Floats], values: Floats, known: Indices, empty: Indices, rng: np.random.Generator
) -> Indices:
    """Return a donor for each of the `empty` rows. `design` gives the predictors of any rows.

    The regression and the donors are a bootstrap sample of the known rows, so that the imputations vary by as much as
    the regression is uncertain.
    """
    known = rng.choice(known, min(len(known), max(ENOUGH_KNOWN, KNOWN_PER_BLANK * len(empty))))
    terms = design(known)
    coef = np.linalg.solve(terms.T @ terms + RIDGE * len(known) * np.eye(terms.shape[1]), terms.T @ values[known])
    # Rows with equal predictions must be equally likely to be donors.
    noise = rng.normal(0, 1e-9, values.shape)
    pool = terms @ coef + noise[known] + rng.normal(0, 1e-9, (len(known), values.shape[1]))
    nearest = _nearest(pool, design(empty) @ coef + noise[empty], min(DONORS, len(known)))
    return known[nearest[np.arange(len(nearest)), rng.integers(nearest.shape[1], size=len(nearest))]]


def _nearest(pool: Floats, points: Floats, count: int) -> Indices:
    """Return so many rows of the pool for each point, the nearest first."""
    if pool.shape[1] > 1:
        from scipy.spatial import KDTree

        return KDTree(pool).query(points, range(1, count + 1))[1]
    order, width = np.argsort(pool[:, 0]), min(2 * count, len(pool))
    first = (np.searchsorted(pool[order, 0], points[:, 0]) - count).clip(0, len(pool) - width)
    around = order[first[:, None] + np.arange(width)]
    return np.take_along_axis(around, np.argsort(np.abs(pool[around, 0] - points))[:, :count], 1)
