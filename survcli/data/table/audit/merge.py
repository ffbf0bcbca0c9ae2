"""The rows that repeat one patient are found, with or without an id, and merged, so that no death counts twice."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from survcli.arrays import Indices
from survcli.cohort import Cohort, Remarks
from survcli.data.table.audit.evidence import as_numbers
from survcli.data.table.audit.patient_rows import MAX_ROW_LABELS, Rows
from survcli.data.table.questions import typed_key
from survcli.errors import InputError, counted, listing

FEW_VALUES = 10  # a number with no more values is a code, which has no mean
OFTEN = 0.2  # a code that differs within more than this share of the patients describes rows, and not patients
COLUMNS_TO_COMPARE = 40
ROWS_TO_COMPARE = 20_000
MANY = 0.02  # of the rows
TIMES_CHANCE = 10


def one_row_each(
    cohort: Cohort, ranks: Indices, used: Collection[str], fixed: Collection[str], remarks: Remarks
) -> Cohort:
    """Merge each patient's rows of the lowest rank, in a way that does not depend on their order.

    Measurements are averaged. A code or a label that differs between a patient's rows is unknown for that patient.
    The `fixed` columns must not differ. Only what happens to the `used` columns is reported.
    """
    rows, id_column = len(cohort), cohort.id_column
    preferred = ranks == pd.Series(ranks).groupby(cohort.patient_codes).transform("min").to_numpy()
    cohort = cohort[preferred]
    patients, table = cohort.patient_codes, cohort.covariates
    by_patient = pd.DataFrame({name: as_numbers(column) for name, column in table.items()}).groupby(patients)
    differs, means = (by_patient.min() < by_patient.max()), by_patient.mean()
    merged = table.groupby(patients).first()
    averaged, blanked, dropped = [], [], []
    for name in differs.columns[differs.any()]:
        if name not in used:
            continue
        if name in fixed:
            raise InputError(
                f'column "{name}" differs between the rows of {listing(cohort.ids.unique()[differs[name]])}, which '
                "have one outcome.\nGive all of a patient's rows the same value, or keep one of them with data.where."
            )
        if table[name].dtype == float and table[name].nunique() > FEW_VALUES:
            merged[name] = merged[name].mask(differs[name], means[name])
            averaged.append(name)
        elif differs[name].mean() > OFTEN or differs[name].sum() > 0.8 * (np.bincount(patients) > 1).sum() >= 8:
            remarks.left_out[name] = "differs between a patient's rows"
            dropped.append(name)
        else:
            merged[name] = merged[name].mask(differs[name])
            blanked.append(name)

    steps = [] if preferred.all() else [f"{counted((~preferred).sum(), 'sample')} gave way to a primary tumour's"]
    for names, what in ((averaged, "averaged"), (blanked, "left blank where they differ"), (dropped, "left out")):
        steps += [f"{listing(names, 5)} {'was' if len(names) == 1 else 'were'} {what}"] if names else []
    remarks.alert(
        f'By "{id_column}", the {rows:,} rows repeat the outcomes of {counted(len(merged), "patient")}, so each '
        f"patient's rows were merged into one{': ' if steps else ''}{'; '.join(steps)}."
    )
    first = cohort[~cohort.ids.duplicated()]
    return replace(first, covariates=merged.drop(columns=dropped).reset_index(drop=True))


def without_copies(rows: Rows, remarks: Remarks, by_id: bool = True) -> Cohort:
    """Drop the rows that repeat another's outcome and its used columns, and if `by_id` its id."""
    cohort = rows.cohort
    table = cohort.covariates if by_id else cohort.covariates[list(rows.used)]
    keys = {"row": pd.util.hash_pandas_object(table, index=False), "id": cohort.patient_codes if by_id else 0}
    copies = cohort.stratified_by(None).to_frame().assign(**keys).duplicated().to_numpy()
    if copies.any():
        keep = typed_key("trust", [cohort.id_column if by_id else rows.time_column])
        remarks.alert(
            f"Left out {counted(copies.sum(), 'row')} that only repeated another, outcome and all. "
            f"To keep such rows, add {keep}."
        )
    return cohort[~copies]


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
        if name is not None and len(pd.unique(parts[name])) > MAX_ROW_LABELS:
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
