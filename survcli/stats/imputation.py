"""Multiple imputation fills in missing covariates several times over, by chained equations.

Each incomplete column is predicted from the others and from the outcome, and a blank takes the value of a random row
among those with the nearest predictions (predictive mean matching; van Buuren 2018, section 3.4). Imputed values are
thus always real ones, for numbers and categories alike.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats, Indices

CYCLES = 5
DONORS = 5
MAX_PREDICTORS = 30  # among the other covariates' terms; those most correlated with the column are used
RIDGE = 1e-5  # keeps the regression solvable when predictors are collinear


def imputations(covariates: pd.DataFrame, outcome: Floats, count: int, seed: int) -> Iterator[pd.DataFrame]:
    """Yield `count` completed tables. `outcome` [rows, terms] holds complete predictors that are always used."""
    rng = np.random.default_rng(seed)
    blocks = [_terms(column) for _, column in covariates.items()]
    owner = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
    x, blanks = np.hstack(blocks), covariates.isna().to_numpy()
    always = np.column_stack([np.ones(len(x)), _standardised(outcome)])
    incomplete = np.flatnonzero(blanks.any(0))
    predictors = {column: _predictors(x, owner == column, blanks[:, column]) for column in incomplete}

    for _ in range(count):
        donors = {
            column: rng.choice(np.flatnonzero(~blanks[:, column]), blanks[:, column].sum()) for column in incomplete
        }
        for column in incomplete:
            x[np.ix_(blanks[:, column], owner == column)] = blocks[column][donors[column]]
        for _ in range(CYCLES if len(incomplete) > 1 else 1):
            for column in incomplete:
                design = np.hstack([always, x[:, predictors[column]]])
                donors[column] = _matched(design, blocks[column], blanks[:, column], rng)
                x[np.ix_(blanks[:, column], owner == column)] = blocks[column][donors[column]]
        completed = covariates.copy()
        for column in incomplete:
            rows = np.arange(len(x))
            rows[blanks[:, column]] = donors[column]
            completed[covariates.columns[column]] = covariates.iloc[:, column].array[rows]
        yield completed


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


def _predictors(x: Floats, own: Flags, blank: Flags) -> Indices:
    """Return the other terms that say most about a column's value, or about whether it is missing."""
    targets = np.column_stack([x[:, own], _standardised(blank[:, None].astype(float))])
    others = np.flatnonzero(~own)
    return others[np.argsort(-np.abs(targets.T @ x).max(0)[others], kind="stable")[:MAX_PREDICTORS]]


def _matched(design: Floats, values: Floats, blank: Flags, rng: np.random.Generator) -> Indices:
    """Return a donor for each blank row.

    The regression and the donors are a bootstrap sample of the known rows, so that the imputations vary by as much as
    the regression is uncertain.
    """
    from scipy.spatial import KDTree

    known = rng.choice(np.flatnonzero(~blank), (~blank).sum())
    gram = design[known].T @ design[known]
    coef = np.linalg.solve(gram + RIDGE * len(known) * np.eye(len(gram)), design[known].T @ values[known])
    predicted = design @ coef
    # Rows with equal predictions must be equally likely to be donors.
    predicted += rng.normal(0, 1e-9, predicted.shape)
    pool = predicted[known] + rng.normal(0, 1e-9, (len(known), predicted.shape[1]))
    _, nearest = KDTree(pool).query(predicted[blank], range(1, min(DONORS, len(known)) + 1))
    return known[nearest[np.arange(len(nearest)), rng.integers(nearest.shape[1], size=len(nearest))]]
