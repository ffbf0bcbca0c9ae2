"""`data=table` reads the user's own file."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

import pandas as pd
import pyarrow as pa
from pydantic import model_validator

from survcli.arrays import Flags
from survcli.cohort import Cohort, Remarks
from survcli.console import LONG_FILE, progress
from survcli.data.formula import parse_formula
from survcli.data.source import Source
from survcli.data.table.audit.codes import code_questions
from survcli.data.table.audit.leaks import are_histories, cohort_leaks, target_leaks
from survcli.data.table.audit.readings import Leaks, without_leaks
from survcli.data.table.audit.sampling import with_audited_rows
from survcli.data.table.bounds import beside_bounds
from survcli.data.table.identifiers import patient_ids, row_numbers
from survcli.data.table.infer import given_roles, infer_schema, read_covariates, with_split_named
from survcli.data.table.layout import KeyedTable
from survcli.data.table.outcomes import for_training
from survcli.data.table.questions import Problems, Refusal, with_all_problems
from survcli.data.table.read.files import digest_of, existing_file
from survcli.data.table.read.frame import Frame
from survcli.data.table.reader import Reader, id_column_of, read_outcomes
from survcli.data.table.reported import read_reported
from survcli.data.table.schema import Schema
from survcli.data.table.statuses import alert_to_ignored_deaths
from survcli.data.table.values import Values
from survcli.data.visits.leaks import later_visit_leaks
from survcli.errors import InputError, listing


class FileSource(Source):
    """A source whose patients are listed in a table."""

    path: str

    @property
    def label(self) -> str:
        return Path(self.path).name

    def fingerprint(self) -> str:
        return "".join(map(digest_of, [self.path, *self.layout.join]))

    @abstractmethod
    def read_cohort(self, remarks: Remarks, split_column: str | None) -> tuple[Cohort, Schema]:
        """Read and audit the cohort, with all its follow-up."""

    def load(self, remarks: Remarks, split_column: str | None = None) -> Cohort:
        return self.load_with_schema(remarks, split_column)[0]

    def load_with_schema(self, remarks: Remarks, split_column: str | None = None) -> tuple[Cohort, Schema]:
        return for_training(*self.read_cohort(remarks, split_column), self.layout, remarks)


class Table(Reader, FileSource):
    formula_: str | None = None  # the model's, with any other covariate that the report needs

    @model_validator(mode="after")
    def _has_an_outcome(self) -> Self:
        if not (self.target or self.interval):
            self.require("time", "event")
        elif len(self.target) > 1 or (self.target and self.treatment):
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

    def read_cohort(self, remarks: Remarks, split_column: str | None) -> tuple[Cohort, Schema]:
        is_long = existing_file(self.path).stat().st_size > LONG_FILE
        with progress(f"Reading and checking {self.label}", 4, is_long) as advance:
            frame = self.open(self.path, self.expected)
            advance(1)
            found = with_all_problems(partial(_read, frame, split_column, advance), self, remarks)
        del frame
        pa.default_memory_pool().release_unused()  # which Arrow would keep for itself
        return found


def _read(
    frame: Frame, split_column: str | None, advance: Callable[[int], None], layout: Table, remarks: Remarks
) -> tuple[Cohort, Schema]:
    """Infer the schema of a frame, and audit its cohort. A step goes on after a problem wherever it can."""
    problems, values, outcomes = Problems(), layout.values(frame, remarks), None
    roles = given_roles(values, layout, split_column)
    with problems.collecting():
        found, complete = read_outcomes(values, layout, remarks)
        if not layout.features:
            _refuse_scattered(values, complete)
        values, outcomes = values[complete], found
    id_column, ids = id_column_of(values, layout, roles, outcomes), row_numbers(values)
    has_patients = False
    with problems.collecting():
        ids, has_patients = patient_ids(values, id_column, is_given=bool(layout.id)), True
    if id_column:
        roles.setdefault(id_column, "id")
    if id_column and not layout.id:
        remarks.left_out[id_column] = "identifies the patient or the row"
    schema = infer_schema(values, layout, roles, pd.factorize(ids)[0], remarks)
    idle = _outside_the_formula(schema.named("covariate"), layout.formula_)
    covariates = read_covariates(values, schema, layout, problems, idle)
    advance(1)
    codes = code_questions(values, covariates, layout.trusted(frame))
    advance(1)
    if outcomes is None or not has_patients:
        raise Refusal([*problems, *(question for question in codes if question.trust[0] not in idle)])

    cohort = Cohort(ids, covariates, outcomes, id_column=id_column, **schema.strata_and_treatment())
    with problems.collecting():
        cohort = replace(cohort, reported=read_reported(values, layout, covariates.columns))
    with problems.collecting():
        cohort, leaks = _audited(KeyedTable(values, layout, remarks), cohort, schema)
        # A doubt about a column that the model will not use only keeps it out of the description of the patients.
        doubted = idle & {*leaks, *(question.trust[0] for question in codes)} - layout.forced(frame)
        cohort = replace(cohort, covariates=cohort.covariates.drop(columns=list(doubted), errors="ignore"))
        remarks.left_out |= dict.fromkeys(sorted(idle.difference(cohort.covariates)), "is not in model.formula")
        if layout.formula_:  # it may name the periods of follow-up, to let an effect change with time
            leaks = {name: each for name, each in leaks.items() if each.readings or each.flatters}
        cohort = without_leaks(cohort, leaks, layout.forced(frame), problems, remarks)
    problems += [question for question in codes if question.trust[0] in cohort.covariates]
    problems.stop()
    return replace(cohort, covariates=with_split_named(cohort.covariates, schema, split_column)), schema


def _refuse_scattered(values: Values, complete: Flags) -> None:
    """Refuse a table such as REDCap's longitudinal export, where one row holds the baseline and another the outcome."""
    if complete.all():
        return
    present = {name: ~values.absent(name) for name in values.frame.columns if not name.startswith("redcap_")}
    lost = [name for name, cells in present.items() if cells.any() and not cells[complete].any()]
    kept = sum(cells[complete].any() for cells in present.values()) - 3  # the time, the event and an id
    if len(lost) > max(kept, 0):
        raise InputError(
            f"columns {listing(lost)} are filled only in rows that have no outcome.\n"
            "Merge each patient's rows into one, or list the columns to use in data.features."
        )


def _outside_the_formula(covariates: list[str], formula: str | None) -> set[str]:
    if formula is None:
        return set()
    return set(covariates) - {effect.column for term in parse_formula(formula, covariates) for effect in term}


def _audited(table: KeyedTable, cohort: Cohort, schema: Schema) -> tuple[Cohort, Leaks]:
    """Return the cohort with one outcome for each patient, and the table's columns that are tied to that outcome."""
    used, fixed = cohort.covariates.columns, schema.named("strata", "treatment", "split")
    if cohort.has_targets:
        return cohort, target_leaks(cohort.covariates.drop(columns=fixed), cohort.targets)
    alert_to_ignored_deaths(table, cohort)
    unused = [*schema.named("left out"), *table.frame.present([table.names.get("competing")])]
    cohort = with_audited_rows(table, cohort, unused, fixed)
    columns, outcome = cohort.covariates, cohort.stratified_by(None).at_midpoints()
    patients, examined = cohort.patient_codes, columns.drop(columns=fixed)
    leaks = later_visit_leaks(examined, outcome, patients) if are_histories(outcome, patients) else {}
    leaks |= cohort_leaks(examined.drop(columns=list(leaks)), outcome, patients, table.settled)
    if table.layout.interval or cohort.stratified_by(None).last_free is not None:
        leaks = beside_bounds(leaks)
    return replace(cohort, covariates=columns.loc[:, columns.columns.isin(used)]), leaks
