"""`data=table`: the user's own file."""

import hashlib
from pathlib import Path

import numpy as np
import pandas as pd

from survcli.cohort import Cohort, Flags, Indices, Remarks
from survcli.data.source import Source
from survcli.data.table.covariates import put_reference_first, read_covariates, read_strata
from survcli.data.table.files import existing_file
from survcli.data.table.identifiers import read_ids, repeated_patient_column
from survcli.data.table.layout import Layout
from survcli.data.table.leaks import refuse_leaks
from survcli.data.table.outcomes import read_outcome
from survcli.data.table.values import Values
from survcli.errors import InputError, listing


class Table(Layout, Source):
    path: str

    @property
    def label(self) -> str:
        return Path(self.path).name

    @property
    def layout(self) -> Layout:
        return Layout(**self.model_dump(include=set(Layout.model_fields)))

    def fingerprint(self) -> str:
        with existing_file(self.path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def load(self, remarks: Remarks, split_column: str | None = None) -> Cohort:
        values = self.open(self.path, [self.time, self.event])
        outcome, complete = read_outcome(values, self, remarks)
        if not self.features:
            _refuse_scattered(values, complete)
        values = values[complete]
        sheet = values.sheet

        taken = {sheet.find(name, f"data.{key}") for key, name in self.outcome_columns.items()}
        roles = {"data.strata": self.strata, "data.treatment": self.treatment, "split.column": split_column}
        strata, treatment, split = (name and sheet.find(name, key) for key, name in roles.items())
        for key, name in zip(roles, (strata, treatment, split), strict=True):
            if name in taken:
                raise InputError(f'{key} names "{name}", which has another role.\nName another column.')
            taken |= {name} if name else set()
        if self.id:
            id_column: str | None = sheet.find(self.id, "data.id")
        else:
            free = [name for name in sheet.columns if name not in {*taken, *self.features, *self.drop}]
            id_column = repeated_patient_column(values, free, remarks)
        ids = patient_ids(values, id_column, np.flatnonzero(complete))

        # These two enter the model in their own way, so data.features may name them or not.
        taken -= {strata or "", treatment or ""}
        layout = self.replace(drop=(*self.drop, *filter(None, (strata, treatment))))
        covariates = read_covariates(values, layout, taken | {id_column or ""}, pd.factorize(ids)[0], remarks)
        if not self.features:
            refuse_leaks(covariates, outcome)
        if strata:
            covariates[strata] = read_strata(values, strata)
        if treatment:
            covariates[treatment] = values.categories(treatment)
        if split:
            covariates[split_column] = values.categories(split)
        for pair in self.reference:
            put_reference_first(values, covariates, pair)
        return Cohort(ids, covariates, outcome.time, outcome.event, strata or None, id_column, treatment or None)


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


def patient_ids(values: Values, column: str | None, positions: Indices) -> pd.Index:
    """The ids in `column`, or else each row's number in the table, from 1."""
    return read_ids(values, column) if column else pd.Index(positions + 1).astype(str)
