"""Each column's role and kind are decided once, here. Later steps read the columns as the schema says."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa

from survcli.arrays import Floats, Indices
from survcli.cohort import Remarks
from survcli.data.table.audit.evidence import rank_correlation
from survcli.data.table.dates import days_since_epoch, holds_dates
from survcli.data.table.identifiers import holds_fractions, is_counter, is_unique
from survcli.data.table.labels import label_of
from survcli.data.table.layout import KeyedTable, Layout
from survcli.data.table.names import fold, named_like_id
from survcli.data.table.numbers import MANY_CELLS
from survcli.data.table.questions import Problems
from survcli.data.table.read.frame import UNNAMED, blanks, is_number
from survcli.data.table.schema import MAX_LEVELS, ColumnSchema, Kind, Role, Schema
from survcli.data.table.values import MANY_NUMBERS, Values, matches
from survcli.errors import InputError, suggestion
from survcli.time_units import DAYS, TimeUnit

TEXT_PER_NUMBER = 4  # with more text than this, a column is not one of measurements
FEW_LABELS = 5
SPLIT_WORDS = {"train", "training", "val", "valid", "validation", "test", "testing"}
UNUSED_COLUMNS_TO_READ = 200
MAX_LABELS_TO_READ = 20_000
MAX_DATES_TO_PAIR = 8


def given_roles(values: Values, layout: Layout, split_column: str | None) -> dict[str, Role]:
    """Return the roles that the user's keys give, apart from the id's."""
    frame = values.frame
    roles: dict[str, Role] = dict.fromkeys(layout.outcome_names(frame).values(), "outcome")
    roles |= {frame.find(name, "data.target"): "outcome" for name in layout.target}
    others: dict[Role, str | None] = {"strata": layout.strata, "treatment": layout.treatment, "split": split_column}
    for role, typed in others.items():
        if typed:
            key = "split.column" if role == "split" else f"data.{role}"
            name = frame.find(typed, key)
            if name in roles:
                raise InputError(f'{key} names "{name}", which has another role.\nName another column.')
            roles[name] = role
    return roles


def infer_schema(
    values: Values, layout: Layout, roles: Mapping[str, Role], patients: Indices, remarks: Remarks
) -> Schema:
    """Describe every column. Those without one of the `roles` are covariates, unless they are of no use as such."""
    frame = values.frame
    features, dropped, categorical = (
        [frame.find(name, f"data.{key}") for name in getattr(layout, key)]
        for key in ("features", "drop", "categorical")
    )
    if clash := [name for name in features if roles.get(name) in ("id", "outcome", "split")]:
        raise InputError(f'data.features names "{clash[0]}", which has another role.\nRemove it from the list.')
    # A joined table is taken whole, unless it has been joined for a column that a key names.
    picked_from = {frame.joined.get(name) for name in (*features, *roles)}
    whole_tables = [name for name, table in frame.joined.items() if table not in picked_from]
    wanted, columns = {*(features or frame.columns), *whole_tables} - set(dropped), {}
    for name in dict.fromkeys([*features, *frame.columns]):
        role, kind = roles.get(name, "covariate"), kind_of(values, name)
        if name in categorical or role in ("strata", "treatment", "split"):
            kind = "category"
        if role == "covariate" and name not in wanted:
            role = "left out"
        elif role == "covariate" and name in features and kind == "date":
            raise InputError(f'data.features names "{name}", which holds dates.\nMake it a number, such as a year.')
        elif role == "covariate" and name not in features and name not in categorical:
            reason = _why_useless(values, name, kind, patients)
            if reason:
                role, remarks.left_out[name] = "left out", reason
        if role == "covariate" and kind == "category" and name not in categorical and _mixes(values, name):
            remarks.note(f'Column "{name}" mixes numbers and text, so each of its values is a category.')
        if role in ("covariate", "outcome") and kind == "number" and name in values.quantities:
            _, unit, bounds = values.quantities[name]
            limits = f" Each bound, such as {bounds[0]}, counts as its number." if bounds else ""
            remarks.note(f'Column "{name}" is read as numbers{f", in {unit}" if unit else ""}.{limits}')
        codes = frame.codes.get(name, {}) if role != "left out" else {}
        columns[name] = ColumnSchema.model_construct(
            role=role,
            kind=kind,
            unit=values.unit_of(name) if role == "covariate" else None,
            label=frame.origin_of(name).labels.get(name) if role != "left out" else None,
            block=frame.joined[name].name if name in frame.joined else None,
            spellings={label_of(code): label for label, code in codes.items()},
        )
    for time in frame.present([layout.time_column]):
        columns[time] = columns[time].replace(unit=_evident_time_unit(values, layout, time))
    given = values.decimal or values.decimal_mark(frame.origin)
    return Schema(columns=columns, where=list(layout.where), decimal=given if frame.origin.separator else ".")


def _evident_time_unit(values: Values, layout: Layout, name: str) -> TimeUnit | None:
    """Return the unit of the time between dates, or the one that the time's cells or name state."""
    if layout.start and (holds_dates(values, name) or not layout.subtract_start):
        return layout.time_unit or "days"
    return None if layout.start else values.stated_time_unit(name)


def read_covariates(
    values: Values, schema: Schema, layout: Layout, problems: Problems, idle: Collection[str] = ()
) -> pd.DataFrame:
    """Return the covariates, then the strata, the treatment and the split. An `idle` one may be unreadable."""
    frame, wanted = values.frame, schema.named("covariate")
    dtype = np.float32 if len(frame) * len(wanted) > MANY_CELLS else float
    matrix = np.empty((sum(schema.columns[name].kind == "number" for name in wanted), len(frame)), dtype)
    numeric: list[str] = []
    labelled: dict[str, pd.Categorical] = {}
    for name in wanted:
        with (Problems() if name in idle else problems).collecting():
            if schema.columns[name].kind == "number":
                advice = " Or list the column in data.drop, or in data.categorical if it holds codes."
                matrix[len(numeric)] = values.numbers(name, advice)
                numeric.append(name)
            else:
                labelled[name] = values.categories(name)
    labelled |= {name: values.strata(name) for name in schema.named("strata")}
    labelled |= {name: values.categories(name) for name in [*schema.named("treatment"), *schema.named("split")]}
    numbers = pd.DataFrame(matrix[: len(numeric)].T, columns=pd.Index(numeric, dtype=str), copy=False)
    covariates = pd.concat([numbers, pd.DataFrame(labelled, numbers.index)], axis=1)
    covariates = covariates[[name for name in dict.fromkeys([*wanted, *labelled]) if name in covariates]]
    for pair in layout.reference:
        with problems.collecting():
            put_reference_first(values, covariates, pair)
    return covariates


def with_split_named(covariates: pd.DataFrame, schema: Schema, split_column: str | None) -> pd.DataFrame:
    """Give the column of the split the name that the user typed, by which the split looks for it."""
    return covariates.rename(columns=dict.fromkeys(schema.named("split"), split_column))


def put_reference_first(values: Values, columns: pd.DataFrame, pair: str) -> None:
    """Apply one column=level of data.reference."""
    typed, _, level = pair.partition("=")
    name = values.frame.find(typed, "data.reference")
    column = columns[name].array if name in columns else None
    if not isinstance(column, pd.Categorical):
        raise InputError(f'data.reference names "{name}", which is not a category.\nAdd it to data.categorical.')
    levels: Sequence[str] = list(column.categories)
    level = {label_of(code): label for label, code in values.frame.codes.get(name, {}).items()}.get(level, level)
    if fold(level) not in map(fold, levels):
        raise InputError(f'column "{name}" has no level "{level}" (data.reference).\n{suggestion(level, levels)}')
    columns[name] = column.reorder_categories(sorted(levels, key=lambda label: fold(label) != fold(level)))


def kind_of(values: Values, name: str) -> Kind:
    """Return the declared kind of a column, or else the one that its text suggests."""
    column = values.frame.columns[name]
    if pa.types.is_dictionary(column.type):
        return "category"
    if pa.types.is_timestamp(column.type):
        return "date"
    if is_number(column) and holds_fractions(values, name):
        return "number"
    numbers, text = values.numbers_and_text(name)
    known = numbers[~np.isnan(numbers)]
    is_whole = bool((known == np.floor(known)).all())
    is_large = is_whole and len(known) and known.min() > 10**7
    if (text.any() or is_large or name in values.quantities) and holds_dates(values, name):
        return "date"
    if is_number(column) or name in values.quantities:
        return "number"
    if is_whole and _are_codes_kept_as_text(values, name, known):
        return "category"
    if len(known) < len(numbers) and len(pd.unique(known)) <= MANY_NUMBERS:
        # Beside a few grades or counts, "None" is one of them. Other text makes them categories too.
        is_measured = len(known) > 0 and not values.protecting(["none"]).numbers_and_text(name)[1].any()
    else:
        is_measured = len(known) * TEXT_PER_NUMBER > text.sum()
    return "number" if is_measured else "category"


def _are_codes_kept_as_text(values: Values, name: str, known: Floats) -> bool:
    """Return whether a few whole numbers were declared as text in a table that also has columns of numbers."""
    frame = values.frame
    if frame.origin_of(name).is_typed and matches(frame.columns[name], r"^0\d").any():
        return True
    if not frame.origin_of(name).is_typed or len(known) < (~blanks(frame.columns[name])).sum():
        return False
    return len(pd.unique(known)) <= 2 * MANY_NUMBERS and any(map(is_number, frame.columns.values()))


def _mixes(values: Values, name: str) -> bool:
    if pa.types.is_dictionary(values.frame.columns[name].type):
        return False
    numbers, text = values.numbers_and_text(name)
    return bool((~np.isnan(numbers)).sum() > text.sum() > 0)


def _why_useless(values: Values, name: str, kind: Kind, patients: Indices) -> str | None:
    if name.startswith(UNNAMED):
        return "has no heading"
    if kind == "date":
        return "holds dates"
    if kind == "number":
        if holds_fractions(values, name) or np.isnan(numbers := values.numbers_and_text(name)[0]).all():
            return None
        if is_unique(values, name, patients) and (named_like_id(name) or is_counter(numbers)):
            return "identifies the patient or the row"
        return "identifies groups of rows" if named_like_id(name) and len(pd.unique(numbers)) > MAX_LEVELS else None
    if is_unique(values, name, patients):
        return "identifies the patient or the row"
    labels = values.categories(name)
    if patients.max() + 1 == len(patients):
        counts = pd.Series(labels).value_counts().loc[lambda each: each > 0]
    else:
        counts = pd.Series(patients).groupby(labels, observed=True).nunique()
    if len(counts) > 1 and set(map(fold, labels.categories)) <= SPLIT_WORDS:
        return f"holds a split; to use it, add split=column split.column={name}"
    if len(counts) > FEW_LABELS and counts[counts <= 2].sum() > counts.sum() / 2:
        return "is free text: most of its values are rare"  # and perhaps names, which must reach no report
    return None


def unused_columns(table: KeyedTable, names: Sequence[str], time: Floats) -> pd.DataFrame:
    """Read the first columns among `names`, leaving out any that cannot be read.

    A date becomes the time since follow-up began, so that the date of a relapse is seen to be another endpoint.
    """
    values, layout, dates = table.values, table.layout, {}
    columns: dict[str, Floats | pd.Categorical] = {}
    for name in names[:UNUSED_COLUMNS_TO_READ]:
        with suppress(InputError):
            kind = kind_of(values, name)
            if kind == "date" and (days := days_since_epoch(values, [name], layout.date_order)):
                dates[name] = days[0]
            elif kind == "number":
                columns[name] = values.numbers_and_text(name)[0]
            elif len(values.frame.columns[name].unique()) <= MAX_LABELS_TO_READ:
                columns[name] = values.categories(name)
    if dates:
        start = _start_of_follow_up(values, layout, list(dates.values()), time)
        columns |= {name: (days - start) / DAYS[layout.time_unit or "days"] for name, days in dates.items()}
    return pd.DataFrame(columns, index=range(len(values.frame)))


def possible_times(table: KeyedTable, names: Sequence[str], time: Floats) -> Mapping[str, Floats]:
    """Return the columns among `names` that hold numbers or dates."""
    numeric = unused_columns(table, names, time).select_dtypes("number")
    return {name: column.to_numpy(float) for name, column in numeric.items()}


def _start_of_follow_up(values: Values, layout: Layout, dates: list[Floats], time: Floats) -> Floats:
    """Return the dates of data.start; or those from which the time runs to another date; or the last that all have."""
    with suppress(InputError):
        if layout.start and (given := days_since_epoch(values, values.frame.matches(layout.start), layout.date_order)):
            return given[0]
    complete = [days for days in dates[:MAX_DATES_TO_PAIR] if np.isnan(days).mean() < 0.05]
    for start, end in product(complete, dates[:MAX_DATES_TO_PAIR]):
        if rank_correlation(end - start, time) > 0.99:
            return start
    return max(complete, key=np.nanmedian, default=np.zeros(len(time)))
