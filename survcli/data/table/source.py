"""`data=table`: the user's own file."""

from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from survcli.cohort import Cohort, Flags, Remarks
from survcli.data.source import Source
from survcli.data.table.covariates import put_reference_first, read_covariates, read_strata
from survcli.data.table.files import digest_of
from survcli.data.table.identifiers import patient_ids, repeated_patient_column
from survcli.data.table.layout import Layout
from survcli.data.table.leaks import refuse_leaks
from survcli.data.table.reader import Reader
from survcli.data.table.values import Values
from survcli.errors import InputError, listing


class FileSource(Source):
    """A source whose patients are listed in a table."""

    path: str

    @property
    def label(self) -> str:
        return Path(self.path).name

    def fingerprint(self) -> str:
        return digest_of(self.path)


class Table(Reader, FileSource):
    @model_validator(mode="after")
    def _has_an_outcome(self) -> Self:
        if not self.target:
            self.require("time", "event")
        elif len(self.target) > 1 or self.treatment:
            raise InputError(
                "data.target takes one column, and goes without data.treatment.\n"
                "If the name holds a comma, quote it, as in \"data.target='grade, final'\"."
            )
        return self

    @property
    def layout(self) -> Reader:
        return Reader.of(self)

    @property
    def offers(self) -> set[str]:
        return {"target" if self.target else "survival"}

    def load(self, remarks: Remarks, split_column: str | None = None) -> Cohort:
        values = self.open(self.path, self.expected)
        outcomes, complete = self.read_outcomes(values, remarks)
        if not self.features:
            _refuse_scattered(values, complete)
        values = values[complete]
        if self.id:
            id_column: str | None = values.sheet.find(self.id, "data.id")
        else:
            named = [*self.outcome_columns.values(), *self.target, self.strata, self.treatment, split_column]
            used = {found for name in filter(None, named) for found in values.sheet.matches(name)}
            free = [name for name in values.sheet.columns if name not in {*used, *self.features, *self.drop}]
            id_column = repeated_patient_column(values, free, remarks)
        ids = patient_ids(values, id_column, np.flatnonzero(complete))
        covariates, roles = read_columns(values, self, ids, {id_column or ""}, split_column, remarks)
        cohort = Cohort(ids, covariates, id_column=id_column, **roles, **outcomes)
        if not self.features:
            refuse_leaks(cohort, exempt=[*roles.values(), split_column])
        return cohort


def read_columns(
    values: Values, layout: Layout, ids: pd.Index, taken: set[str], split_column: str | None, remarks: Remarks
) -> tuple[pd.DataFrame, dict]:
    """The covariates with the strata, the treatment and the split; and the cohort's `strata` and `treatment`.

    The `taken` columns have a role that the layout does not know.
    """
    sheet = values.sheet
    outcomes = {sheet.find(name, f"data.{key}") for key, name in layout.outcome_columns.items()}
    outcomes |= {sheet.find(name, "data.target") for name in layout.target}
    roles = {"data.strata": layout.strata, "data.treatment": layout.treatment, "split.column": split_column}
    strata, treatment, split = found = [name and sheet.find(name, key) for key, name in roles.items()]
    for position, (key, name) in enumerate(zip(roles, found, strict=True)):
        if name and name in {*outcomes, *found[:position]}:
            raise InputError(f'{key} names "{name}", which has another role.\nName another column.')

    # These two enter the model in their own way, so data.features may name them or not.
    layout = layout.replace(drop=(*layout.drop, *filter(None, (strata, treatment))))
    covariates = read_covariates(values, layout, taken | outcomes | {split or ""}, pd.factorize(ids)[0], remarks)
    if strata:
        covariates[strata] = read_strata(values, strata)
    if treatment:
        covariates[treatment] = values.categories(treatment)
    if split:
        covariates[split_column] = values.categories(split)
    for pair in layout.reference:
        put_reference_first(values, covariates, pair)
    return covariates, {"strata": strata or None, "treatment": treatment or None}


def _refuse_scattered(values: Values, complete: Flags) -> None:
    """As in REDCap's longitudinal exports, where one row holds the baseline and another the outcome."""
    if complete.all():
        return
    present = {name: ~values.absent(name) for name in values.sheet.columns if not name.startswith("redcap_")}
    lost = [name for name, cells in present.items() if cells.any() and not cells[complete].any()]
    kept = sum(cells[complete].any() for cells in present.values()) - 3  # the time, the event and an id
    if len(lost) > max(kept, 0):
        raise InputError(
            f"columns {listing(lost)} are filled only in rows that have no outcome.\n"
            "Merge each patient's rows into one, or list the columns to use in data.features."
        )
