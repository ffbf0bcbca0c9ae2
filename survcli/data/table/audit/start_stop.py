"""Do a patient's start/stop rows make up one history?"""

from dataclasses import replace

import numpy as np

from survcli.arrays import Flags, Floats
from survcli.cohort import Cohort, Remarks
from survcli.data.table.audit.patient_rows import Rows
from survcli.data.table.questions import Question
from survcli.errors import InputError, counted, listing

ROUNDING = 1e-9  # of the time, by which a row may start before the last one stops
MANY_EVENTS = 10


def overlaps(rows: Rows) -> Flags:
    """Flag the pairs in which a row starts before the earlier one stops."""
    first, second = rows.pairs
    return _entry(rows)[second] < rows.cohort.time[first] * (1 - ROUNDING)


def as_histories(rows: Rows, remarks: Remarks) -> Cohort:
    """Return start/stop rows with each patient's together and in order of time, or refuse them."""
    cohort, (first, second) = rows.cohort, rows.pairs
    outcome, id_column = cohort.stratified_by(None), str(cohort.id_column)
    if (overlapping := overlaps(rows)).any():
        raise Question(
            f"the intervals of a patient overlap, for {_patients(rows, overlapping)}.\nEach row must start at or after "
            f'the end of the one before. If "{id_column}" names families or matched sets, give the patient in data.id.',
            trust=[id_column],
        )
    if (after := outcome.competed[first]).any():
        raise InputError(
            f"a row follows a competing event, for {_patients(rows, after)}.\nA competing event ends follow-up, so "
            "remove the later rows. If it does not preclude the event, leave it out of data.competing, as in "
            "data.competing=[]."
        )
    repeated = cohort.event[first]
    if repeated.any() and rows.event_column not in rows.trusted:
        is_final = repeated.sum() >= MANY_EVENTS and (repeated == cohort.event[second]).all() and not repeated.all()
        if rows.is_death or is_final:
            fault = "the status is the same on all of a patient's rows" if is_final else "a row follows a death"
            raise Question(
                f'by "{rows.event_column}", {fault}, for {_patients(rows, repeated)}.\n'
                "Mark an event only on the row that ends with it.",
                trust=[rows.event_column],
            )
    remarks.note(
        f'By "{id_column}", the {len(cohort):,} rows are intervals of {counted(cohort.ids.nunique(), "patient")}, who '
        "are split and resampled whole. A row's covariates must be known when it starts."
    )
    if recurrent := (np.bincount(rows.patients, cohort.event) > 1).sum():
        remarks.note(f"The events are recurrent: {counted(recurrent, 'patient')} had more than one.")
    entry = _entry(rows).copy()
    entry[second] = np.maximum(entry[second], cohort.time[first])
    return replace(cohort, observed=replace(outcome, entry=entry))[np.lexsort((entry, rows.patients))]


def _entry(rows: Rows) -> Floats:
    assert rows.cohort.entry is not None
    return rows.cohort.entry


def _patients(rows: Rows, pairs: Flags) -> str:
    """Name the patients of some pairs, and their rows."""
    flagged = np.zeros(len(rows.cohort), bool)
    flagged[rows.pairs[0][pairs]] = flagged[rows.pairs[1][pairs]] = True
    return f"{listing(rows.cohort.ids[flagged].unique())}, in {rows.frame.where(flagged)}"
