"""`data=visits` reads a long table, with one row for each visit of each patient."""

from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
from pydantic import PositiveFloat, model_validator

from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort, Remarks, VisitCohort
from survcli.data.inputs import Inputs
from survcli.data.table.audit.codes import code_questions
from survcli.data.table.audit.readings import without_leaks
from survcli.data.table.dates import days_since_epoch, holds_dates
from survcli.data.table.identifiers import read_patient_ids
from survcli.data.table.infer import given_roles, infer_schema, put_reference_first, read_covariates, with_split_named
from survcli.data.table.labels import as_labels
from survcli.data.table.outcomes import read_outcome, read_targets
from survcli.data.table.questions import Problems, with_all_problems
from survcli.data.table.read.files import Tabular
from survcli.data.table.read.frame import Frame
from survcli.data.table.reader import Reader
from survcli.data.table.schema import Schema
from survcli.data.table.source import FileSource
from survcli.data.table.values import Values, filled_within, require_agreement
from survcli.data.visits.leaks import visit_leaks
from survcli.errors import InputError, counted
from survcli.outcomes import Feature, Outcome, Targets, Unknown
from survcli.time_units import DAYS

MAX_VISITS_OF_A_PATIENT = 10_000
EARLY = 0.04  # of the follow-up, within which visits counted in months would lie if it were in days


class VisitReader(Reader):
    fixed = ("horizon",)
    carries_forward = True
    kind = "visits"
    supports = frozenset({Feature.COMPETING})

    visit: str
    horizon: PositiveFloat | None

    def new_patients(self, table: Tabular, inputs: Inputs, remarks: Remarks) -> Cohort:
        frame = self.open(table, [str(self.id), self.visit])

        def read(reader: Self, remarks: Remarks) -> Cohort:
            values, ids, visit = reader._in_order(reader.values(frame, remarks))
            covariates = reader.known_covariates(values, inputs, ids.nunique(), remarks)
            return VisitCohort(ids, covariates, Unknown(values.frame.rows - 1), visit=visit)

        return with_all_problems(read, self, remarks)

    def read_new_cohort(self, table: Tabular, inputs: Inputs, remarks: Remarks) -> Cohort:
        frame = self.open(table, self.expected)

        def read(reader: Self, remarks: Remarks) -> Cohort:
            values, visits = reader.read_visits(frame, None, remarks)
            covariates = reader.known_covariates(values, inputs, visits.ids.nunique(), remarks)
            cohort = replace(visits, covariates=covariates, id_column=self.id)
            reader.check_time_unit(cohort, frame)
            return cohort

        return with_all_problems(read, self, remarks)

    def read_visits(self, frame: Frame, split_column: str | None, remarks: Remarks) -> tuple[Values, VisitCohort]:
        """Return the rows that are kept, in order, and their cohort without its covariates."""
        values, ids, visit = self._in_order(self.values(frame, remarks))
        follow_up = Outcome(np.full(len(ids), np.nan), np.zeros(len(ids), bool))
        facts = list(self.outcome_names(frame).values())
        values = filled_within(values, ids, facts + (values.frame.matches(split_column) if split_column else []))
        if self.time:
            outcome, complete = read_outcome(values, self, Remarks() if self.target else remarks)
            facts_of = pd.DataFrame({str(self.time): outcome.time, str(self.event): _status_codes(outcome)})
            facts_of = _at_the_end(facts_of, ids[complete], visit[complete], remarks)
            require_agreement(facts_of, ids[complete], "visits")
            status = np.zeros(len(ids), int)
            follow_up.time[complete], status[complete] = (column for _, column in facts_of.items())
            follow_up = replace(follow_up, event=status == 1)
            if outcome.competing is not None:
                causes = pd.Categorical.from_codes(np.maximum(status - 2, -1), outcome.competing.categories)
                follow_up = replace(follow_up, competing=causes)
        visits = VisitCohort(ids, pd.DataFrame(index=range(len(ids))), follow_up, visit=visit, horizon=self.horizon)
        if self.target:  # a follow-up only draws curves, so a visit without one keeps its labels
            targets, _ = read_targets(values, self.target, remarks)
            labels = pd.DataFrame({name: as_labels(column) for name, column in targets.items()})
            return values, replace(visits, observed=Targets(labels, follow_up if self.time else None))
        self._check_timing(visit[complete], follow_up.time[complete], remarks)
        kept = visit < follow_up.time
        return values[kept], visits[kept]

    def _check_timing(self, visit: Floats, time: Floats, remarks: Remarks) -> None:
        in_time = visit < time
        if in_time.mean() < 0.5:
            raise InputError(
                f'most visits in "{self.visit}" are not before their patient\'s "{self.time}".\n'
                "data.visit and data.time need the same origin and unit."
            )
        if late := (~in_time).sum():
            remarks.note(f"Left out {counted(late, 'visit')} at or after the end of the patient's follow-up.")
        if len(later := (visit / np.where(in_time, time, np.inf))[visit > 0]) and np.quantile(later, 0.75) < EARLY:
            remarks.note(
                f'Most visits lie in the first {EARLY:.0%} of the follow-up. Check that "{self.visit}" has the unit of '
                f'"{self.time}".'
            )

    def _in_order(self, values: Values) -> tuple[Values, pd.Index, Floats]:
        """Sort the rows by patient and then by time, and return them with their ids and their visits' times."""
        frame = values.frame
        ids, name = read_patient_ids(values, frame.find(str(self.id), "data.id")), frame.find(self.visit, "data.visit")
        visit = self._visit_times(values, ids, name)
        if (blank := np.isnan(visit)).any():
            raise InputError(f'column "{name}" (data.visit) is blank in {frame.where(blank)}.\nFill in those times.')
        rows = pd.DataFrame({"length": ids.str.len(), "id": ids, "visit": visit})
        if (twice := rows.duplicated(keep=False).to_numpy()).any():
            raise InputError(
                f"a patient has two rows for one visit, in {frame.where(twice, name)}.\nMerge or remove those rows."
            )
        if ids.value_counts().iloc[0] > MAX_VISITS_OF_A_PATIENT:
            raise InputError(f"a patient is past the limit of {MAX_VISITS_OF_A_PATIENT:,} visits.\nCheck data.id.")
        order = rows.sort_values(list(rows)).index.to_numpy()
        return values[order], ids[order], visit[order]

    def _visit_times(self, values: Values, ids: pd.Index, name: str) -> Floats:
        if self.start is None:
            if holds_dates(values, name):
                raise InputError(
                    f'column "{name}" holds dates.\n'
                    "Add data.start= with the column of the date on which follow-up began."
                )
            return values.numbers(name)
        start = values.frame.find(self.start, "data.start")
        values = filled_within(values, ids, [start])
        if holds_dates(values, start) and not holds_dates(values, name):
            return values.numbers(name)  # already counted from the start
        ends = [
            found for key, each in self.outcome_columns.items() if "time" in key for found in values.frame.matches(each)
        ]
        if days := days_since_epoch(values, [start, name, *ends], self.date_order, self.subtract_start):
            return (days[1] - days[0]) / DAYS[self.time_unit or "days"]
        return values.numbers(name) - values.numbers(start)


class Visits(VisitReader, FileSource):
    @model_validator(mode="after")
    def _has_one_outcome(self) -> Self:
        self.require("id", *(("time", "event") if self.time or self.event or not self.target else ()))
        if self.horizon and self.target:
            raise InputError(
                "visits need one kind of outcome.\nGive either data.horizon, for an event within that time of each "
                "visit, or data.target, with the columns of each visit's labels."
            )
        if self.strata or self.treatment:
            raise InputError("visits have no data.strata or data.treatment.\nLeave it out; it is then a covariate.")
        return self

    @property
    def layout(self) -> VisitReader:
        return VisitReader.of(self)

    @property
    def offers(self) -> set[str]:
        if self.target:
            return {"visits"}
        return {"visits", "followed visits"} if self.horizon else {"followed visits"}

    def read_cohort(self, remarks: Remarks, split_column: str | None) -> tuple[Cohort, Schema]:
        frame = self.open(self.path, self.expected)
        return with_all_problems(partial(Visits._read, frame=frame, split_column=split_column), self, remarks)

    def _read(self, remarks: Remarks, frame: Frame, split_column: str | None) -> tuple[Cohort, Schema]:
        problems, (values, visits) = Problems(), self.read_visits(frame, split_column, remarks)
        id_column, visit = frame.find(str(self.id), "data.id"), frame.find(self.visit, "data.visit")
        labels = visits.targets if visits.has_targets else pd.DataFrame()
        of_labels = [pair for pair in self.reference if frame.find(pair.partition("=")[0], "data.reference") in labels]
        for pair in of_labels:
            put_reference_first(values, labels, pair)
        layout = self.replace(reference=tuple(pair for pair in self.reference if pair not in of_labels))
        roles = given_roles(values, self, split_column)
        roles[id_column] = "id"
        if not self.features:
            roles[visit] = "outcome"
        schema = infer_schema(values, layout, roles, visits.patient_codes, remarks)
        cohort: Cohort = replace(
            visits, covariates=read_covariates(values, schema, layout, problems), id_column=id_column
        )
        trusted = self.trusted(frame)
        leaks = visit_leaks(replace(cohort, covariates=cohort.covariates.drop(columns=schema.named("split"))), trusted)
        cohort = without_leaks(cohort, leaks, self.forced(frame), problems, remarks)
        problems += code_questions(values, cohort.covariates, trusted)
        problems.stop()
        return replace(cohort, covariates=with_split_named(cohort.covariates, schema, split_column)), schema


def _status_codes(outcome: Outcome) -> Indices:
    """Return 0 for a censoring, 1 for the event, and 2 and up for the competing causes."""
    status = outcome.event.astype(np.intp)
    if outcome.competing is not None:
        status[outcome.competed] = 2 + outcome.competing.codes[outcome.competed]
    return status


def _at_the_end(facts: pd.DataFrame, ids: pd.Index, visit: Floats, remarks: Remarks) -> pd.DataFrame:
    """Give each row that only says "no event so far" the time and the event of the patient's last row."""
    last, following = facts.groupby(ids).transform("last"), pd.Series(visit).groupby(ids).shift(-1)
    (time, status), final_time = (column for _, column in facts.items()), last.iloc[:, 0]
    running = following.notna() & (status == 0) & ((time == final_time) | (time <= np.minimum(following, final_time)))
    if (facts[running] != last[running]).any(axis=None):
        remarks.note("The status runs from visit to visit, so a patient's outcome is that of the last row.")
    return facts.mask(running, last, axis=0)
