"""A report can use columns that the model does not: those of its subgroups, an existing score, and the site."""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import pandas as pd

from survcli.cohort import Cohort
from survcli.data.table.audit.codes import code_questions
from survcli.data.table.infer import kind_of
from survcli.data.table.labels import as_labels, label_of
from survcli.data.table.layout import Layout
from survcli.data.table.names import fold
from survcli.data.table.questions import Problems
from survcli.data.table.schema import FEW_VALUES
from survcli.data.table.values import Values
from survcli.errors import InputError, suggestion
from survcli.settings import Settings

SUBGROUP, COMPARATOR = "subgroup_", "comparator_"  # these start the columns' names in a table of predictions
SITE = "site"

C = TypeVar("C", bound=Cohort)
S = TypeVar("S", bound=Settings)


@dataclass(frozen=True)
class Reported:
    """The columns that `evaluation.subgroups`, `.comparator` and `.site` name, as they were typed."""

    subgroups: tuple[str, ...] = ()
    comparator: str | None = None
    site: str | None = None

    @property
    def columns(self) -> dict[str, tuple[str, str]]:
        """Return the key that asks for each column and the name typed, by its name in a table of predictions."""
        columns = {SUBGROUP + name: ("evaluation.subgroups", name) for name in self.subgroups}
        if self.comparator:
            columns[COMPARATOR + self.comparator] = "evaluation.comparator", self.comparator
        if self.site:
            columns[SITE] = "evaluation.site", self.site
        return columns

    def read_by(self, layout: S) -> S:
        """Return a layout or a source that reads these columns too, whether or not they are covariates."""
        if not isinstance(layout, Layout):
            return layout
        return layout.replace(also_read_=tuple(name for _, name in self.columns.values()))

    def taken_from(self, cohort: C) -> C:
        """Return the cohort with those of these columns that it has as its `reported` ones, ready for the report."""
        columns: dict[str, pd.Series | pd.Categorical] = {}
        for column, (_, name) in self.columns.items():
            given = _column(cohort, name)
            if given is not None and column == SITE:
                columns[column] = as_labels(given)
            elif given is not None:
                columns[column] = _subgroups(given) if column.startswith(SUBGROUP) else _score(given)
        return replace(cohort, reported=pd.DataFrame(columns) if columns else None)

    def require(self, found: pd.DataFrame | None, others: pd.Index, where: str) -> None:
        """Refuse a name that is not among the columns `found`, and suggest one of the `others`."""
        for column, (key, name) in self.columns.items():
            if found is None or column not in found:
                raise InputError(f'{where} has no column "{name}" ({key}).\n{suggestion(name, others)}')


def read_reported(values: Values, layout: Layout, covariates: pd.Index) -> pd.DataFrame | None:
    """Read the layout's further columns. Any that the table lacks is left for `Reported.require`."""
    frame = values.frame
    columns: dict[str, np.ndarray | pd.Categorical] = {}
    for name in frame.present(layout.also_read_):
        if name in layout.outcome_names(frame).values():
            raise InputError(
                f'column "{name}" is part of the outcome, so it can be neither a subgroup nor the comparator.\n'
                "Name a column that is known at the start of follow-up."
            )
        is_number = kind_of(values, name) == "number" and name not in frame.present(layout.categorical)
        columns[name] = values.numbers(name) if is_number else values.categories(name)
    if not columns:
        return None
    reported = pd.DataFrame(columns)
    unaudited = reported.drop(columns=frame.present(covariates), errors="ignore")
    Problems(code_questions(values, unaudited, layout.trusted(frame))).stop()
    return reported


def spelled(name: str, columns: pd.Index) -> str | None:
    """Return the column that a typed name stands for, if there is one."""
    return name if name in columns else next((each for each in columns if fold(each) == fold(name)), None)


def _column(cohort: Cohort, name: str) -> pd.Series | None:
    for table in (cohort.covariates, cohort.reported):
        if table is not None and (found := spelled(name, table.columns)) and table[found].notna().any():
            return table[found]
    return None


def _score(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        numbers = pd.to_numeric(column.astype(object), errors="coerce")
        if (text := column[numbers.isna()].dropna()).empty:
            return numbers.astype(float)
        raise InputError(
            f'evaluation.comparator needs a score, but column "{column.name}" holds labels.\n'
            f'Give each its number, as in "data.recode=[{column.name}:{text.iloc[0]}=1]".'
        )
    return column


def _subgroups(column: pd.Series) -> pd.Categorical:
    """Return a label for each row. A number with many values is cut into thirds."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return pd.Categorical(column)
    if column.nunique() <= FEW_VALUES:
        return pd.Categorical(column.map(label_of, na_action="ignore"))
    low, high = column.quantile([1 / 3, 2 / 3], interpolation="lower")
    labels = [f"third 1: up to {low:g}", f"third 2: over {low:g}, up to {high:g}", f"third 3: over {high:g}"]
    return pd.Categorical.from_codes(np.where(column.isna(), -1, np.searchsorted([low, high], column)), labels)
