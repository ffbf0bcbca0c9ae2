"""Which columns of a table are covariates, and of what kind."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from survcli.cohort import Floats, Indices, Remarks
from survcli.data.table.dates import holds_dates
from survcli.data.table.identifiers import is_counter, is_unique, named_like_id
from survcli.data.table.layout import Layout
from survcli.data.table.sheet import UNNAMED, fold
from survcli.data.table.values import Values
from survcli.errors import InputError, suggestion

MISSING_STRATUM = "(missing)"
MANY_NUMBERS = 10  # more distinct numbers than a grade or a stage has
TEXT_PER_NUMBER = 4  # with more text than this, a column is not one of measurements
FEW_LABELS = 5
SPLIT_WORDS = {"train", "training", "val", "valid", "validation", "test", "testing"}


def read_covariates(
    values: Values, layout: Layout, taken: set[str], patients: Indices, remarks: Remarks
) -> pd.DataFrame:
    """The columns in `data.features`, or else all that can be covariates. `taken` ones have another role."""
    sheet = values.sheet
    named, dropped, categorical = (
        [sheet.find(name, f"data.{key}") for name in getattr(layout, key)]
        for key in ("features", "drop", "categorical")
    )
    if clash := taken.intersection(named):
        raise InputError(f'data.features names "{min(clash)}", which has another role.\nRemove it from the list.')
    columns = {}
    for name in named or sheet.columns:
        if name in taken or name in dropped:
            continue
        column = values.categories(name) if name in categorical else _read(values, name, patients, bool(named), remarks)
        if isinstance(column, str):
            remarks.left_out[name] = column
        else:
            columns[name] = column
    return pd.DataFrame(columns, index=range(len(sheet)))


def read_known_covariates(values: Values, levels: Mapping[str, list[str] | None], strata: str | None) -> pd.DataFrame:
    """The columns that a trained model needs: numbers, or categories with the `levels` that it knows.

    A known level is never taken for a missing value, however few rows there are to judge by.
    """
    columns: dict[str, Floats | pd.Categorical] = {}
    for name, known in levels.items():
        found = values.sheet.find(name, "the model needs it")
        if known is None:
            columns[name] = values.numbers(found)
        else:
            labels = values.protecting(known)
            columns[name] = read_strata(labels, found) if name == strata else labels.categories(found)
    return pd.DataFrame(columns, index=range(len(values.sheet)))


def read_strata(values: Values, name: str) -> pd.Categorical:
    """A stratum is not imputed: rows without one form their own."""
    strata = values.categories(name)
    return strata.add_categories(MISSING_STRATUM).fillna(MISSING_STRATUM) if strata.isna().any() else strata


def _read(
    values: Values, name: str, patients: Indices, asked_for: bool, remarks: Remarks
) -> Floats | pd.Categorical | str:
    """A column's values, or the reason for leaving it out."""
    if name.startswith(UNNAMED):
        return "has no heading"
    numbers, text = values.numbers_and_text(name)
    known = numbers[~np.isnan(numbers)]
    whole = bool((known % 1 == 0).all())
    if (text.any() or whole) and holds_dates(values, name):
        if asked_for:
            raise InputError(f'data.features names "{name}", which holds dates.\nMake it a number, such as a year.')
        return "holds dates"
    if len(known) < len(numbers) and len(np.unique(known)) <= MANY_NUMBERS:
        # Beside a few grades or counts, "None" is one of them. Other text makes them categories too.
        measured = len(known) > 0 and not values.protecting(["none"]).numbers_and_text(name)[1].any()
    else:
        measured = len(known) * TEXT_PER_NUMBER > text.sum()
    could_be_id = not measured or (whole and (named_like_id(name) or is_counter(known)))
    if not asked_for and could_be_id and is_unique(values, name, patients):
        return "identifies the patient or the row"
    if measured:
        cure = f'. Or add "data.drop=[{name}]", or "data.categorical=[{name}]" if it holds codes'
        return values.numbers(name, cure) if text.any() else numbers
    labels = values.categories(name)
    if not asked_for and (reason := _why_useless(labels, patients, name)):
        return reason
    if len(known) > text.sum():
        remarks.note(f'Column "{name}" mixes numbers and text, so each of its values is a category.')
    return labels


def _why_useless(labels: pd.Categorical, patients: Indices, name: str) -> str | None:
    counts = pd.Series(patients).groupby(labels, observed=True).nunique()
    if len(counts) > 1 and set(map(fold, labels.categories)) <= SPLIT_WORDS:
        return f"holds a split; to use it, add split=column split.column={name}"
    if len(counts) > FEW_LABELS and counts[counts <= 2].sum() > counts.sum() / 2:
        return "is free text: most of its values are rare"  # and perhaps names, which must reach no report
    return None


def put_reference_first(values: Values, columns: pd.DataFrame, pair: str) -> None:
    """Apply one column=level of data.reference."""
    typed, _, level = pair.partition("=")
    name = values.sheet.find(typed, "data.reference")
    column = columns[name].array if name in columns else None
    if not isinstance(column, pd.Categorical):
        raise InputError(f'data.reference names "{name}", which is not a category.\nAdd it to data.categorical.')
    levels: Sequence[str] = list(column.categories)
    if fold(level) not in map(fold, levels):
        raise InputError(f'column "{name}" has no level "{level}" (data.reference).\n{suggestion(level, levels)}')
    columns[name] = column.reorder_categories(sorted(levels, key=lambda label: fold(label) != fold(level)))
