"""A table that gives each patient several rows may state a fact about the patient on any or all of them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from survcli.data.table.values import Values
from survcli.errors import InputError, listing


def filled_within(values: Values, ids: pd.Index, names: list[str]) -> Values:
    """Fill each blank cell of these columns from another of the patient's rows."""
    columns, rows = dict(values.frame.columns), pd.Series(np.arange(len(ids)))
    for name in names:
        stated = rows.mask(values.absent(name))
        source = stated.fillna(stated.groupby(ids).transform("first")).fillna(rows)
        columns[name] = columns[name].take(source.to_numpy(int))
    return values.of(replace(values.frame, columns=columns))


def require_agreement(facts: pd.DataFrame, ids: pd.Index, rows_are: str) -> None:
    for name, column in facts.items():
        distinct = column.groupby(ids, sort=False).nunique()
        if len(torn := distinct.index[distinct > 1]):
            raise InputError(
                f'column "{name}" differs between the {rows_are} of {listing(torn)}.\n'
                f"A patient has one outcome and one split: give all of a patient's {rows_are} the same value."
            )
