"""A patient's contributions divide the difference between their risk and the reference patient's among the covariates.

They are Shapley values against one baseline (Sundararajan and Najmi 2020). The reference patient's covariates are
changed to the patient's one at a time, and each is credited with the change in risk, averaged over the orders.
"""

from math import comb

import numpy as np
import pandas as pd

from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort
from survcli.evaluation.survival.risk_function import RiskFunction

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
    rows = max(1, RISKS_PER_BLOCK // (2**MAX_EXACT if orders is None else len(risk.variables)))
    blocks = np.split(x, range(rows, len(x), rows))
    values = np.vstack([_over_all(risk, block) if orders is None else _over(orders, risk, block) for block in blocks])
    for number in range(len(risk.variables)):  # Where the patient is the reference, leave no rounding error.
        own = risk.owners == number
        values[(x[:, own] == risk.reference[own]).all(1), number] = 0
    table = pd.DataFrame(values, columns=[PREFIX + variable.name for variable in risk.variables])
    table.insert(0, REFERENCE, risk(risk.reference[None])[0])
    return table


def _over(orders: Indices, risk: RiskFunction, x: Floats) -> Floats:
    total = np.zeros((len(x), orders.shape[1]))
    start, end = np.full(len(x), risk(risk.reference[None])[0]), risk(x)
    for order in orders:
        not_yet_changed = np.argsort(order) >= np.arange(1, len(order))[:, None]
        total[:, order] += np.diff(np.column_stack([start, risk.mixed(x, risk.reference, not_yet_changed), end]))
    return total / len(orders)


def _over_all(risk: RiskFunction, x: Floats) -> Floats:
    """Weight each set of changed covariates by the share of the orders that pass through it."""
    count = len(risk.variables)
    changed = (np.arange(2**count)[:, None] >> np.arange(count) & 1).astype(bool)
    others = changed.sum(1, keepdims=True) - changed
    shares = 1 / np.array([count * comb(count - 1, size) for size in range(count)])
    return risk.mixed(x, risk.reference, ~changed) @ (np.where(changed, 1, -1) * shares[others])
