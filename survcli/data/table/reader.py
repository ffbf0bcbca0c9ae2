"""Reading further patients for a model that is already fitted."""

from typing import ClassVar, Self

import numpy as np
import pandas as pd

from survcli.cohort import Cohort, Flags, Remarks
from survcli.data.encoder import filled_in
from survcli.data.inputs import Inputs
from survcli.data.table.covariates import read_known_covariates
from survcli.data.table.files import Tabular
from survcli.data.table.identifiers import patient_ids
from survcli.data.table.layout import Layout
from survcli.data.table.outcomes import read_outcome
from survcli.data.table.targets import read_targets
from survcli.data.table.values import Values
from survcli.errors import InputError, listing
from survcli.settings import Settings


class Reader(Layout):
    """It is saved with the model. This one reads a table; each other kind of data has a subclass."""

    fixed: ClassVar[tuple[str, ...]] = ()  # keys that the model depends on

    @classmethod
    def of(cls, source: Settings) -> Self:
        """The keys of `source` that concern reading."""
        return cls(**source.model_dump(include=set(cls.model_fields)))

    @property
    def names_patients(self) -> bool:
        """Whether its ids would be the same in another table, as row numbers would not."""
        return self.id is not None

    def new_patients(self, table: Tabular, inputs: Inputs, remarks: Remarks) -> Cohort:
        """Patients to predict for, who need no outcome and no treatment."""
        values = self.open(table, list(inputs.columns))
        id_column = values.sheet.find(self.id, "data.id") if self.id and values.sheet.matches(self.id) else None
        ids = patient_ids(values, id_column, np.arange(len(values.sheet)))
        return Cohort.without_follow_up(ids, known_covariates(values, inputs, remarks), places=values.sheet.rows - 1)

    def new_cohort(self, table: Tabular, inputs: Inputs, remarks: Remarks) -> Cohort:
        """Patients to validate on."""
        values = self.open(table, self.expected)
        outcomes, complete = self.read_outcomes(values, remarks)
        values = values[complete]
        id_column = self.id and values.sheet.find(self.id, "data.id; data.id=null goes without")
        ids = patient_ids(values, id_column, np.flatnonzero(complete))
        return Cohort(ids, known_covariates(values, inputs, remarks), strata=inputs.strata, **outcomes)

    def read_outcomes(self, values: Values, remarks: Remarks) -> tuple[dict, Flags]:
        """A cohort's `time`, `event` and `targets` for the rows that have an outcome, and which rows those are."""
        if not self.target:
            outcome, complete = read_outcome(values, self, remarks)
            return {"time": outcome.time, "event": outcome.event}, complete
        targets, complete = read_targets(values, self.target, remarks)
        targets = targets[complete].reset_index(drop=True)
        time, event = np.full(len(targets), np.nan), np.zeros(len(targets), bool)
        return {"time": time, "event": event, "targets": targets}, complete


def known_covariates(values: Values, inputs: Inputs, remarks: Remarks, carried: bool = False) -> pd.DataFrame:
    wanted = inputs.columns
    if inputs.treatment and not values.sheet.matches(inputs.treatment):
        del wanted[inputs.treatment]
    covariates = read_known_covariates(values, wanted, inputs.strata)
    missing = covariates.isna().sum().drop([inputs.treatment], errors="ignore")
    if inputs.treatment and inputs.treatment not in wanted:
        covariates[inputs.treatment] = pd.Categorical([None] * len(covariates))
    if missing.any():
        remarks.note(filled_in(missing[missing > 0], carried=carried))
    for variable in inputs.encoder.variables:
        column = covariates[variable.name]
        if variable.levels and column.nunique() > 1 and variable.codes(column)[1].sum() == column.count():
            raise InputError(
                f'column "{variable.name}" holds {listing(column.cat.categories)}, but the model knows only '
                f"{listing(variable.levels)}.\nCode it as the training table does."
            )
    return covariates
