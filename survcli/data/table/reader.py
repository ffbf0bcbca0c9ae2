"""This module reads further patients for a fitted model, by steps that reading a training table shares."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar, Self

import pandas as pd

from survcli.arrays import Flags
from survcli.cohort import Cohort, Remarks
from survcli.data.encoder import filled_in
from survcli.data.inputs import Inputs
from survcli.data.table.apply import check_time_unit, read_known
from survcli.data.table.audit.leaks import cohort_leaks
from survcli.data.table.audit.patient_rows import Rows
from survcli.data.table.audit.rows import audit_rows
from survcli.data.table.audit.sampling import as_matched_sets, without_made_rows
from survcli.data.table.audit.time_units import refuse_mixed_units
from survcli.data.table.audit.verdicts import without_leaks
from survcli.data.table.identifiers import find_id_column, patient_ids, read_ids, row_numbers
from survcli.data.table.infer import given_roles, unused_columns
from survcli.data.table.layout import Layout
from survcli.data.table.outcomes import new_entries, read_outcome, read_targets
from survcli.data.table.period import for_validation
from survcli.data.table.questions import Problems, with_all_problems
from survcli.data.table.read.files import Tabular
from survcli.data.table.read.frame import Frame
from survcli.data.table.reported import read_reported
from survcli.data.table.schema import Role, Schema
from survcli.data.table.values import Values
from survcli.errors import InputError, listing
from survcli.outcomes import Outcome, Targets, Unknown
from survcli.settings import Settings


class Reader(Layout):
    """This is a layout that is saved with a model. It reads a table, and each other kind of data has a subclass."""

    fixed: ClassVar[tuple[str, ...]] = ()  # keys that the model depends on
    carries_forward: ClassVar[bool] = False  # whether a blank takes the patient's last earlier value

    @classmethod
    def of(cls, source: Settings) -> Self:
        """Return the keys of `source` that concern reading."""
        return cls(**source.model_dump(include=set(cls.model_fields)))

    def new_patients(self, table: Tabular, inputs: Inputs, remarks: Remarks) -> Cohort:
        """Read patients to predict for, who need no outcome and no treatment."""
        frame = self.open(table, list(inputs.columns))
        return with_all_problems(partial(Reader._new_patients, frame=frame, inputs=inputs), self, remarks)

    def new_cohort(self, table: Tabular, inputs: Inputs, remarks: Remarks) -> Cohort:
        """Read patients to validate on, whose outcomes are given the meaning that they had in training."""
        reader = self
        if self.competing is None and not (self.schema_ and self.schema_.causes):
            reader = self.replace(competing=())
        return for_validation(reader.read_new_cohort(table, inputs, remarks), self, remarks)

    def read_new_cohort(self, table: Tabular, inputs: Inputs, remarks: Remarks) -> Cohort:
        """Read and audit patients to validate on, with all their follow-up."""
        frame = self.open(table, self.expected)
        return with_all_problems(partial(Reader._new_cohort, frame=frame, inputs=inputs), self, remarks)

    def known_covariates(self, values: Values, inputs: Inputs, patients: int, remarks: Remarks) -> pd.DataFrame:
        """Return the columns that the model needs, checked against the training table's."""
        wanted = inputs.columns
        optional = [inputs.treatment, None if inputs.known_strata else inputs.strata]
        absent = [name for name in optional if name and not values.frame.matches(name)]
        wanted = {name: levels for name, levels in wanted.items() if name not in absent}
        covariates = read_known(values, self.schema_ or Schema(), wanted, patients, self.trusted(values.frame))
        missing = covariates.isna().sum().drop([inputs.treatment], errors="ignore")
        if missing.any():
            remarks.note(filled_in(missing[missing > 0], carried=self.carries_forward))
        return covariates.assign(**{name: pd.Categorical([None] * len(covariates)) for name in absent})

    def check_time_unit(self, cohort: Cohort, frame: Frame) -> None:
        if self.time and self.schema_ and (name := frame.find(self.time, "data.time")) not in self.trusted(frame):
            check_time_unit(self.schema_, cohort, name)

    def _new_patients(self, remarks: Remarks, frame: Frame, inputs: Inputs) -> Cohort:
        problems, values = Problems(), self.values(frame, remarks)
        taken = {*frame.joined, *frame.present([*inputs.columns, *self.outcome_columns.values()])}
        named = frame.present([self.id, *(self.schema_.named("id") if self.schema_ else ())])
        id_column = named[0] if named else find_id_column(values, [name for name in frame.columns if name not in taken])
        ids = row_numbers(values)
        with problems.collecting():
            ids = read_ids(values, id_column) if id_column else ids
        with problems.collecting():
            covariates = self.known_covariates(values, inputs, ids.nunique(), remarks)
        with problems.collecting():
            entry = new_entries(values, self, remarks)
        problems.stop()
        if covariates.shape[1] > 1 and (unknown := covariates.isna().all(axis=1).to_numpy()).any():
            remarks.alert(f"No covariate is given in {values.frame.where(unknown)}, so the risk there means nothing.")
        return Cohort(ids, covariates, Unknown(values.frame.rows - 1, entry), id_column=id_column)

    def _new_cohort(self, remarks: Remarks, frame: Frame, inputs: Inputs) -> Cohort:
        problems, values, outcomes = Problems(), self.values(frame, remarks), None
        with problems.collecting():
            found, complete = read_outcomes(values, self, remarks)
            values, outcomes = values[complete], found
        roles = given_roles(values, self.replace(strata=None, treatment=None), None)
        id_column, ids = id_column_of(values, self, roles, outcomes), row_numbers(values)
        with problems.collecting():
            ids = patient_ids(values, id_column, is_given=bool(self.id))
        if outcomes is not None:
            with problems.collecting():
                self.check_time_unit(Cohort(ids, pd.DataFrame(), outcomes), frame)
        with problems.collecting():
            covariates = self.known_covariates(values, inputs, ids.nunique(), remarks)
        problems.stop()
        assert outcomes is not None
        reported = read_reported(values, self, covariates.columns)
        cohort = Cohort(ids, covariates, outcomes, id_column=id_column, strata=inputs.strata, reported=reported)
        if cohort.has_targets:
            return cohort

        taken = {*roles, *frame.repeated, *frame.present([id_column, *covariates])}
        unused, fixed = [name for name in frame.columns if name not in taken], {inputs.strata, inputs.treatment}
        whole = with_audited_rows(cohort, unused, list(filter(None, fixed)), values, self, remarks)
        if lost := [name for name in covariates if name not in whole.covariates]:
            raise InputError(
                f"the model needs {listing(lost)}, but a patient's rows often have different values there.\n"
                "Give all of a patient's rows the same value, or keep one of them with data.where."
            )
        others = whole.covariates.drop(columns=list(covariates))  # which may show that this is no plain cohort
        leaks = cohort_leaks(others, whole.stratified_by(None), whole.patient_codes)
        whole = replace(whole, covariates=whole.covariates[covariates.columns])
        return without_leaks(whole, leaks, self.trusted(frame), problems, remarks)


def read_outcomes(values: Values, layout: Layout, remarks: Remarks) -> tuple[Outcome | Targets, Flags]:
    """Return the follow-up or the targets of the rows that have an outcome, and flags for those rows."""
    if not layout.target:
        return read_outcome(values, layout, remarks)
    targets, complete = read_targets(values, layout.target, remarks)
    return Targets(targets)[complete], complete


def id_column_of(
    values: Values, layout: Layout, roles: Mapping[str, Role], observed: Outcome | Targets | None
) -> str | None:
    """Return the column that names the patients, whether it was given or has to be found."""
    frame = values.frame
    if layout.id:
        return frame.find(layout.id, "data.id; data.id=null goes without")
    known = layout.schema_.named("covariate") if layout.schema_ else []
    taken = {*roles, *frame.joined, *frame.present([*layout.features, *layout.categorical, *known])}
    # A dropped id still says which rows belong together, unless it is incomplete.
    taken |= {name for name in frame.present(layout.drop) if values.absent(name).any()}
    time = observed.time if isinstance(observed, Outcome) else None
    return find_id_column(values, [name for name in frame.columns if name not in taken], time)


def with_audited_rows(
    cohort: Cohort, unused: Sequence[str], fixed: Collection[str], values: Values, layout: Layout, remarks: Remarks
) -> Cohort:
    """Audit the rows of a survival cohort. What a row is may show only in the `unused` columns, which it gains.

    The `fixed` columns must be the same on all of a patient's rows.
    """
    table = pd.concat([cohort.covariates, unused_columns(values, unused, layout, cohort.time)], axis=1)
    rows = Rows(replace(cohort, covariates=table), cohort.covariates.columns, fixed, values, layout)
    refuse_mixed_units(rows)
    if matched := as_matched_sets(rows, remarks):  # a control may be drawn again, or become a case
        return matched
    return audit_rows(replace(rows, cohort=without_made_rows(rows, remarks)), remarks)
