"""A patient's contributions divide the difference between their risk and the reference patient's among the covariates.

They are Shapley values against one baseline (Sundararajan and Najmi 2020). The reference patient's covariates are
changed to the patient's one at a time, and each is credited with the change in risk, averaged over the orders.
"""

from collections.abc import Callable
from math import comb

import numpy as np
import pandas as pd
from pandas.util import hash_array

from survcli.arrays import Flags, Floats, Indices
from survcli.cohort import Cohort
from survcli.evaluation.predictors.risk_function import CELLS_PER_BLOCK, RiskFunction

PREFIX = "contribution_"
REFERENCE = "reference_risk"
MAX_EXACT = 8  # covariates, up to which every order is counted
SAMPLED_ORDERS = 16  # Each is also taken backwards, which makes the result exact for interactions of two covariates.
SEED = 0
MAX_COLUMNS_BY_DEFAULT = 50
MAX_WORK_BY_DEFAULT = 1e10  # about five seconds
RISKS_PER_BLOCK = 2**20


def orders_of(risk: RiskFunction) -> Indices | None:
    """Return the orders [orders, covariates] to average over, or None for all of them. They depend on no patient."""
    count = len(risk.variables)
    if risk.is_additive:
        return np.arange(count)[None]
    if count <= MAX_EXACT:
        return None
    # The legacy generator's stream is frozen, so a saved model explains itself alike under any NumPy.
    rng = np.random.RandomState(SEED)
    drawn = np.array([rng.permutation(count) for _ in range(SAMPLED_ORDERS)])
    return np.vstack([drawn, drawn[:, ::-1]])


def are_sampled(risk: RiskFunction) -> bool:
    return not risk.is_additive and len(risk.variables) > MAX_EXACT


def fit_the_budget(risk: RiskFunction, rows: int) -> bool:
    """Return whether the contributions of this many rows are few and quick enough to be given unasked."""
    count = len(risk.variables)
    if count > MAX_COLUMNS_BY_DEFAULT:
        return False
    orders = orders_of(risk)
    return rows * (2**count if orders is None else orders.size) * risk.work <= MAX_WORK_BY_DEFAULT


def contribution_columns(risk: RiskFunction, patients: Cohort) -> pd.DataFrame:
    """Return `reference_risk` and a `contribution_<covariate>` for each covariate, which add up to each row's risk."""
    x, orders = risk.model.encode(patients), orders_of(risk)
    rows = max(1, RISKS_PER_BLOCK // (2**MAX_EXACT if orders is None else orders.size))
    blocks = np.split(x, range(rows, len(x), rows))
    values = np.vstack([_over_all(risk, block) if orders is None else _over(orders, risk, block) for block in blocks])
    for number in range(len(risk.variables)):  # Where the patient is the reference, leave no rounding error.
        own = risk.owners == number
        values[(x[:, own] == risk.reference[own]).all(1), number] = 0
    table = pd.DataFrame(values, columns=[PREFIX + variable.name for variable in risk.variables])
    table.insert(0, REFERENCE, risk(risk.reference[None])[0])
    return table


def _over(orders: Indices, risk: RiskFunction, x: Floats) -> Floats:
    count, places = orders.shape[1], np.argsort(orders)
    keys = _keys(risk, x)[:, orders].cumsum(2).reshape(len(x), -1)
    risks = _risks(risk, x, keys, lambda mixtures: places[mixtures // count] <= (mixtures % count)[:, None])
    steps = np.diff(risks.reshape(len(x), *orders.shape), prepend=risk(risk.reference[None])[0])
    return np.take_along_axis(steps, places[None], 2).mean(1)


def _over_all(risk: RiskFunction, x: Floats) -> Floats:
    """Weight each set of changed covariates by the share of the orders that pass through it."""
    count = len(risk.variables)
    changed = (np.arange(2**count)[:, None] >> np.arange(count) & 1).astype(bool)
    others = changed.sum(1, keepdims=True) - changed
    shares = 1 / np.array([count * comb(count - 1, size) for size in range(count)])
    risks = _risks(risk, x, _keys(risk, x) @ changed.T, lambda mixtures: changed[mixtures])
    return risks @ (np.where(changed, 1, -1) * shares[others])


def _keys(risk: RiskFunction, x: Floats) -> np.ndarray:
    """Hash each value, [rows, covariates], so that the sum over the changed covariates identifies a mixture."""
    hashes = hash_array(x.ravel()).reshape(x.shape) - hash_array(risk.reference)
    salts = hash_array(np.arange(1, x.shape[1] + 1)) | np.uint64(1)
    keys = np.zeros((len(x), len(risk.variables)), np.uint64)
    np.add.at(keys.T, risk.owners, (hashes * salts).T)
    return keys


def _risks(risk: RiskFunction, x: Floats, keys: np.ndarray, changed: Callable[[Indices], Flags]) -> Floats:
    """Return the risks [rows, mixtures] of the reference patient with some covariates `changed` to each row's.

    Many values are the reference's own, so many mixtures are alike. Those with one key are predicted once.
    """
    copies, distinct = pd.factorize(keys.ravel())
    examples = np.empty(len(distinct), np.intp)
    examples[copies] = np.arange(keys.size)
    block, risks = max(1, CELLS_PER_BLOCK // x.shape[1]), []
    for start in range(0, len(examples), block):
        rows, mixtures = np.divmod(examples[start : start + block], keys.shape[1])
        risks.append(risk(np.where(changed(mixtures)[:, risk.owners], x[rows], risk.reference)))
    return np.concatenate(risks)[copies].reshape(keys.shape)
