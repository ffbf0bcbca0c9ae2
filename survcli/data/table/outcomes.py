"""This module reads times and events from a table. An outcome is never imputed."""

from dataclasses import replace

import numpy as np

from survcli.arrays import Flags, Floats
from survcli.cohort import Remarks
from survcli.data.table.audit import censoring, follow_up
from survcli.data.table.competing_column import at_its_own_time, with_second_status
from survcli.data.table.events import Status, causes_that_occur, read_status
from survcli.data.table.layout import Layout
from survcli.data.table.observation import read_weights, rows_at_risk
from survcli.data.table.questions import Problems
from survcli.data.table.times import read_times
from survcli.data.table.values import Values
from survcli.errors import InputError, counted
from survcli.outcomes import Outcome


def read_outcome(values: Values, layout: Layout, remarks: Remarks) -> tuple[Outcome, Flags]:
    """Return the outcome of the rows that have one, and flags for those rows. `data.censor_at` is not yet applied."""
    problems, names = Problems(), layout.outcome_names(values.frame)
    if len(set(names.values())) < len(names):
        raise InputError(f"{', '.join(f'data.{key}' for key in names)} must name different columns.")
    with problems.collecting():
        status = read_status(values, names["event"], layout, remarks)
        if "competing" in names:
            status = with_second_status(status, values, names, layout)
    with problems.collecting():
        times = read_times(values, layout, names, remarks)
    problems.stop()

    if layout.missing_outcome == "censored":
        remarks.note(f"{counted(np.isnan(status.of_any_cause).sum(), 'row')} with no status count as censored.")
        status = replace(status, event=np.nan_to_num(status.event))
    time, complete = _checked_time(values, layout, status, times, remarks)
    if "competing" in names:
        status = at_its_own_time(status, time, values, layout, remarks)
    entry, weight = times.get("entry"), None
    if entry is not None:
        with problems.collecting():
            known, may_drop = np.where(complete, entry, np.nan), layout.missing_outcome == "drop"
            complete &= rows_at_risk(values, names["entry"], known, time, status.of_any_cause == 1, may_drop, remarks)
    if "weight" in names:
        with problems.collecting():
            weight = read_weights(values, names["weight"], complete, remarks)
            complete &= weight > 0
    problems.stop()
    if layout.treatment:
        untold = complete & values.categories(values.frame.find(layout.treatment, "data.treatment")).isna()
        if untold.any():
            remarks.note(f"Left out {counted(untold.sum(), 'row')} without a treatment, which is never imputed.")
        complete &= ~untold
    outcome = Outcome(time, status.event == 1, entry=entry, weight=weight, competing=status.competing)[complete]
    outcome = replace(outcome, competing=causes_that_occur(outcome.competing))
    _check_usable(outcome, names["time"], remarks)
    return outcome, complete


def _checked_time(
    values: Values, layout: Layout, status: Status, times: dict[str, Floats], remarks: Remarks
) -> tuple[Floats, Flags]:
    """Return each row's time and flags for the rows whose outcome is complete, if the times agree with the status."""
    frame, problems, entry = values.frame, Problems(), times.get("entry")
    names = layout.outcome_names(frame)
    # A competing event has its time in either column.
    is_contact = (status.event == 0) & ~(status.competed & (times["time"] > 0))
    time = np.where(is_contact, times.get("censor_time", times["time"]), times["time"])
    # The checks that compare events with censorings pass over the competing events, which are neither.
    event = np.where(status.competed, np.nan, status.event)
    censoring.refuse_intervals_of_time(values, layout, names, times["time"], event)
    problems += censoring.discharge_questions(values, layout, names, time, event)
    problems += follow_up.contradictions(values, names, event, times, layout.trusted(frame))
    if entry is None:  # an earlier interval has no event, though it may carry the date of a later one
        problems += follow_up.records_of_the_event(
            values, names, event, bool(layout.event_value), layout.settled(frame)
        )
    if not layout.event_value:
        problems += follow_up.events_at_the_close(values, names["event"], time, status.event)
    complete = ~np.isnan(time + status.event + (0 if entry is None else entry))
    if not complete.all():
        if layout.missing_outcome != "drop":
            problems += follow_up.biased_blanks(names, time, status.of_any_cause)
            problems += [] if entry is None else follow_up.biased_entries(names["entry"], entry, status.of_any_cause)
        parts = "a time or a status" if entry is None else "a time, an entry or a status"
        remarks.note(f"Left out {counted((~complete).sum(), 'row')} without {parts}.")
    problems += follow_up.negative_times(values, names, time, np.where(is_contact, 0, 1.0))
    problems.stop()
    return time, complete


def _check_usable(outcome: Outcome, time_column: str, remarks: Remarks) -> None:
    if not outcome.event.any():
        raise InputError(f'column "{time_column}" is missing for every event, which leaves no events.')
    if np.ptp(outcome.time) == 0:
        raise InputError(
            f'column "{time_column}" has one value, {outcome.time[0]:g}, so no patient outlives another.\n'
            "Set data.time to the column with each patient's own time to the event or to the last contact."
        )
    if zeros := (outcome.time == 0).sum():
        remarks.note(
            f"Kept {counted(zeros, 'row')} with a time of zero. A loss that needs its logarithm puts them at "
            "half the shortest positive training time."
        )
