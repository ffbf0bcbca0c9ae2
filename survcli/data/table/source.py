"""`data=table`: the user's own file."""

import hashlib
from pathlib import Path

import numpy as np
import pandas as pd

from survcli.cohort import Cohort, Indices, Remarks
from survcli.data.source import Source
from survcli.data.table.covariates import read_covariates, read_strata
from survcli.data.table.files import existing_file
from survcli.data.table.identifiers import read_ids, repeated_patient_column
from survcli.data.table.layout import Layout
from survcli.data.table.leaks import refuse_leaks
from survcli.data.table.outcomes import read_outcome
from survcli.data.table.values import Values
from survcli.errors import InputError


class Table(Layout, Source):
    path: str

    @property
    def label(self) -> str:
        return Path(self.path).name

    @property
    def layout(self) -> Layout:
        own = self.replace(time_unit=self.time_unit or "days") if self.start else self
        return Layout(**own.model_dump(include=set(Layout.model_fields)))

    def fingerprint(self) -> str:
        with existing_file(self.path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def load(self, remarks: Remarks, split_column: str | None = None) -> Cohort:
        values = self.open(self.path, [self.time, self.event])
        outcome, complete = read_outcome(values, self, remarks)
        values = values[complete]
        sheet = values.sheet

        taken = {sheet.find(name, f"data.{key}") for key, name in self.outcome_columns.items()}
        strata = self.strata and sheet.find(self.strata, "data.strata")
        split = split_column and sheet.find(split_column, "split.column")
        if {strata, split} & taken or (strata and strata == split):
            raise InputError("data.strata and split.column must each name a column that has no other role.")
        taken |= {name for name in (strata, split) if name}
        if self.id:
            id_column: str | None = sheet.find(self.id, "data.id")
        else:
            free = [name for name in sheet.columns if name not in {*taken, *self.features, *self.drop}]
            id_column = repeated_patient_column(values, free, remarks)
        ids = patient_ids(values, id_column, np.flatnonzero(complete))

        covariates = read_covariates(values, self, taken | {id_column or ""}, pd.factorize(ids)[0], remarks)
        if not self.features:
            refuse_leaks(covariates, outcome)
        if strata:
            covariates[strata] = read_strata(values, strata)
        if split:
            covariates[split_column] = values.categories(split)
        return Cohort(ids, covariates, outcome.time, outcome.event, strata or None, id_column)


def patient_ids(values: Values, column: str | None, positions: Indices) -> pd.Index:
    """The ids in `column`, or else each row's number in the table, from 1."""
    return read_ids(values, column) if column else pd.Index(positions + 1).astype(str)
