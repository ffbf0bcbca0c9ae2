"""Targets are classes and numbers to predict. Like any outcome, they are never imputed."""

import numpy as np
import pandas as pd
import pyarrow as pa

from survcli.arrays import Flags
from survcli.cohort import Remarks
from survcli.data.table.infer import MANY_NUMBERS
from survcli.data.table.values import Values
from survcli.errors import InputError, counted, listing


def read_targets(values: Values, names: tuple[str, ...], remarks: Remarks) -> tuple[pd.DataFrame, Flags]:
    """Return every row's targets, as numbers or as categories, and flags for the rows that have any."""
    columns = {}
    for name in (values.frame.find(name, "data.target") for name in names):
        numbers, text = values.numbers_and_text(name)
        is_number = not text.any() or len(np.unique(numbers[~np.isnan(numbers)])) > MANY_NUMBERS
        is_number &= not pa.types.is_dictionary(values.frame.columns[name].type)
        columns[name] = values.numbers(name) if is_number else values.categories(name)
    targets = pd.DataFrame(columns)
    known = targets.notna().any(axis=1).to_numpy()
    if not known.any():
        raise InputError(f"{listing(columns)} (data.target) is empty.\nName the column to predict.")
    if not known.all():
        spellings = {cell for name in columns for cell in values.frame.spellings(~known, name)} - {""}
        hint = f" They hold {listing(sorted(spellings))}; if that is a class, name it in data.labels." * bool(spellings)
        remarks.note(
            f"{counted((~known).sum(), 'row')} without {listing(columns)} are neither fitted nor scored.{hint}"
        )
    return targets, known
