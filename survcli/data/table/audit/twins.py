"""This module finds a patient's several rows in a table whose ids, if it has any, do not repeat."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from survcli.cohort import Cohort
from survcli.data.table.audit.restated import as_numbers

COLUMNS_TO_COMPARE = 40
ROWS_TO_COMPARE = 20_000
MANY = 0.02  # of the rows
TIMES_CHANCE = 10
MAX_ENDPOINTS = 12


@dataclass(frozen=True)
class Repeats:
    share: float  # of the rows, which repeat an earlier one
    same_outcome: bool
    differing: str | None  # the one column in which they differ


def hidden_repeats(cohort: Cohort, used: Collection[str]) -> Repeats | None:
    """Return how rows repeat each other, if they do so far more than chance would have it.

    Rows with one outcome are compared with what shuffled outcomes give. Rows with different outcomes count only if
    nearly all come in groups of one size, as stacked endpoints do.
    """
    names = [name for name in list(used)[:COLUMNS_TO_COMPARE] if name in cohort.covariates]
    if len(names) < 2:
        return None
    columns = {name: as_numbers(cohort.covariates[name]) for name in names}
    rows = _band(columns)
    rng = np.random.default_rng(0)
    parts = {name: _hashed(column[rows], rng) for name, column in columns.items()}
    everything: np.ndarray = np.add.reduce(list(parts.values()))
    outcome = _hashed(np.where(cohort.event, cohort.time + 1, -cohort.time)[rows], rng)
    shuffled = rng.permutation(outcome)
    for name in [None, *names]:
        inputs = everything if name is None else everything - parts[name]
        count, by_chance = _repeats(inputs + outcome), _repeats(inputs + shuffled)
        is_detailed = count >= 0.8 * _repeats(inputs)  # rows that are alike nearly always share their outcome
        if count >= max(5, MANY * len(inputs), TIMES_CHANCE * by_chance) and is_detailed:
            return Repeats(count / len(inputs), True, name)
    for name in [None, *names]:
        if name is not None and len(pd.unique(parts[name])) > MAX_ENDPOINTS:
            continue
        inputs = everything if name is None else everything - parts[name]
        sizes = np.bincount(np.unique(inputs, return_counts=True)[1])
        size = int(sizes.argmax())
        if size > 1 and sizes[size] >= 20 and size * sizes[size] >= 0.8 * len(inputs):
            return Repeats(1 - sizes.sum() / len(inputs), False, name)
    return None


def _band(columns: dict[str, np.ndarray]) -> np.ndarray | slice:
    """Return some rows of a long table, chosen by their most detailed column so that twins are chosen together."""
    column = max(columns.values(), key=lambda each: len(pd.unique(each[:1000])))
    if len(column) <= ROWS_TO_COMPARE:
        return slice(None)
    low, high = np.nanquantile(
        column[:ROWS_TO_COMPARE], [0.5, 0.5 + 0.5 * ROWS_TO_COMPARE / len(column)], method="lower"
    )
    return np.flatnonzero((column >= low) & (column <= high))


def _hashed(column: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Hash a column, so that a row's hash is the sum of its columns' and one can be taken out again."""
    return pd.util.hash_array(np.nan_to_num(column, nan=np.pi) + 0.0) * (rng.integers(2**62, dtype=np.uint64) * 2 + 1)


def _repeats(hashes: np.ndarray) -> int:
    return len(hashes) - len(pd.unique(hashes))
