"""`data=visits`: a long table, with one row for each visit of each patient."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import PositiveFloat, model_validator

from survcli.cohort import Cohort, Floats, Remarks
from survcli.data.inputs import Inputs
from survcli.data.table.covariates import put_reference_first
from survcli.data.table.dates import DAYS, days_since_epoch, holds_dates
from survcli.data.table.files import Tabular
from survcli.data.table.identifiers import read_patient_ids
from survcli.data.table.leaks import refuse_leaks
from survcli.data.table.outcomes import read_outcome
from survcli.data.table.reader import Reader, known_covariates
from survcli.data.table.repeated import filled_within, require_agreement
from survcli.data.table.source import FileSource, read_columns
from survcli.data.table.targets import read_targets
from survcli.data.table.values import Values, as_labels
from survcli.errors import InputError, counted

MAX_VISITS_OF_A_PATIENT = 10_000
EARLY = 0.04  # of the follow-up, within which visits counted in months would lie if it were in days


class VisitReader(Reader):
    fixed = ("horizon",)

    visit: str
    horizon: PositiveFloat | None

    def new_patients(self, table: Tabular, inputs: Inputs, remarks: Remarks) -> Cohort:
        values, ids, visit = self._in_order(self.open(table, [str(self.id), self.visit]))
        return Cohort.without_follow_up(
            ids, known_covariates(values, inputs, remarks, carried=True), visit=visit, places=values.sheet.rows - 1
        )

    def new_cohort(self, table: Tabular, inputs: Inputs, remarks: Remarks) -> Cohort:
        values, parts = self.read_visits(table, None, remarks)
        return Cohort(covariates=known_covariates(values, inputs, remarks, carried=True), **parts)

    def read_visits(self, table: Tabular, split_column: str | None, remarks: Remarks) -> tuple[Values, dict[str, Any]]:
        """The rows that are kept, in order, and all of their cohort but its covariates."""
        values, ids, visit = self._in_order(self.open(table, self.expected))
        parts = {"ids": ids, "visit": visit, "time": np.full(len(ids), np.nan), "event": np.zeros(len(ids), bool)}
        facts = [values.sheet.find(name, f"data.{key}") for key, name in self.outcome_columns.items()]
        values = filled_within(values, ids, facts + (values.sheet.matches(split_column) if split_column else []))
        if self.time:
            outcome, complete = read_outcome(values, self, Remarks() if self.target else remarks)
            facts_of = pd.DataFrame({str(self.time): outcome.time, str(self.event): outcome.event})
            facts_of = _at_the_end(facts_of, ids[complete], visit[complete], remarks)
            require_agreement(facts_of, ids[complete], "visits")
            parts["time"][complete], parts["event"][complete] = (column for _, column in facts_of.items())
        if not self.target:
            kept = visit < parts["time"]
            self._check_timing(visit[complete], parts["time"][complete], remarks)
            values, parts = values[kept], {name: part[kept] for name, part in parts.items()}
        else:  # a follow-up only draws curves, so a visit without one keeps its labels
            targets, _ = read_targets(values, self.target, remarks)
            parts["targets"] = pd.DataFrame({name: as_labels(column) for name, column in targets.items()})
        return values, parts | {"horizon": self.horizon}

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
        """By patient and then by time, whatever the order of the file."""
        sheet = values.sheet
        ids, name = read_patient_ids(values, sheet.find(str(self.id), "data.id")), sheet.find(self.visit, "data.visit")
        visit = self._visit_times(values, ids, name)
        if (blank := np.isnan(visit)).any():
            raise InputError(f'column "{name}" (data.visit) is blank in {sheet.where(blank)}.\nFill in those times.')
        rows = pd.DataFrame({"length": ids.str.len(), "id": ids, "visit": visit})
        if (twice := rows.duplicated(keep=False).to_numpy()).any():
            raise InputError(
                f"a patient has two rows for one visit, in {sheet.where(twice, name)}.\nMerge or remove those rows."
            )
        if ids.value_counts().iloc[0] > MAX_VISITS_OF_A_PATIENT:
            raise InputError(f"a patient is past the limit of {MAX_VISITS_OF_A_PATIENT:,} visits.\nCheck data.id.")
        order = rows.sort_values(list(rows)).index.to_numpy()
        return values.of(sheet.in_order(order)), ids[order], visit[order]

    def _visit_times(self, values: Values, ids: pd.Index, name: str) -> Floats:
        if self.start is None:
            if holds_dates(values, name):
                raise InputError(
                    f'column "{name}" holds dates.\n'
                    "Add data.start= with the column of the date on which follow-up began."
                )
            return values.numbers(name)
        start = values.sheet.find(self.start, "data.start")
        values = filled_within(values, ids, [start])
        if holds_dates(values, start) and not holds_dates(values, name):
            return values.numbers(name)  # already counted from the start
        ends = [
            found for key, each in self.outcome_columns.items() if "time" in key for found in values.sheet.matches(each)
        ]
        if days := days_since_epoch(values, [start, name, *ends], self.date_order):
            return (days[1] - days[0]) / DAYS[self.time_unit or "days"]
        return values.numbers(name) - values.numbers(start)


class Visits(VisitReader, FileSource):
    @model_validator(mode="after")
    def _has_one_outcome(self) -> Self:
        self.require("id", *(("time", "event") if self.time or self.event or not self.target else ()))
        if bool(self.horizon) == bool(self.target):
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
        return {"visits"}

    def load(self, remarks: Remarks, split_column: str | None = None) -> Cohort:
        values, parts = self.read_visits(self.path, split_column, remarks)
        id_column, visit = values.sheet.find(str(self.id), "data.id"), values.sheet.find(self.visit, "data.visit")
        of_labels = [
            p
            for p in self.reference
            if values.sheet.find(p.partition("=")[0], "data.reference") in parts.get("targets", ())
        ]
        for pair in of_labels:
            put_reference_first(values, parts["targets"], pair)
        layout = self.replace(reference=tuple(pair for pair in self.reference if pair not in of_labels))
        taken = {id_column} if self.features else {id_column, visit}
        covariates, _ = read_columns(values, layout, parts["ids"], taken, split_column, remarks)
        cohort = Cohort(covariates=covariates, id_column=id_column, **parts)
        if not self.features:
            for time in (cohort.time, cohort.time - parts["visit"]):
                refuse_leaks(replace(cohort, time=time), exempt=[split_column])
            refuse_leaks(_ever_filled(cohort), exempt=[split_column])
        return cohort


def _at_the_end(facts: pd.DataFrame, ids: pd.Index, visit: Floats, remarks: Remarks) -> pd.DataFrame:
    """The time and the event of a patient's last row, for each earlier row that only says "no event so far"."""
    last, following = facts.groupby(ids).transform("last"), pd.Series(visit).groupby(ids).shift(-1)
    (time, event), final_time = (column for _, column in facts.items()), last.iloc[:, 0]
    running = following.notna() & ~event & ((time == final_time) | (time <= np.minimum(following, final_time)))
    if (facts[running] != last[running]).any(axis=None):
        remarks.note("The status runs from visit to visit, so a patient's outcome is that of the last row.")
    return facts.mask(running, last, axis=0)


def _ever_filled(visits: Cohort) -> Cohort:
    """For each patient, whether a column has any value: a cause of death may be on the last row alone."""
    patients = visits[~visits.ids.duplicated()]
    filled = 1.0 * visits.covariates.notna().groupby(visits.patient_codes).any()
    return replace(Cohort.without_follow_up(patients.ids, filled), event=patients.event)
