"""Times and events from a table. An outcome is never imputed."""

import numpy as np

from survcli.arrays import Flags, Floats
from survcli.cohort import Remarks
from survcli.data.table.audit import follow_up
from survcli.data.table.dates import DAYS, days_since_epoch, holds_dates
from survcli.data.table.events import read_events
from survcli.data.table.layout import Layout
from survcli.data.table.questions import Problems, Question
from survcli.data.table.values import Values
from survcli.errors import InputError, counted
from survcli.outcomes import Outcome


def read_outcome(values: Values, layout: Layout, remarks: Remarks) -> tuple[Outcome, Flags]:
    """Return the outcome of the rows that have one, and flags for those rows."""
    frame, problems = values.frame, Problems()
    names = {key: frame.find(name, f"data.{key}") for key, name in layout.outcome_columns.items()}
    if len(set(names.values())) < len(names):
        raise InputError(f"{', '.join(f'data.{key}' for key in names)} must name different columns.")
    trusted = layout.trusted(frame)
    with problems.collecting():
        event = read_events(values, names["event"], layout.event_value, names["event"] in trusted, remarks)
    with problems.collecting():
        times = _read_times(values, layout, names, trusted, remarks)
    problems.stop()

    if layout.missing_outcome == "censored":
        remarks.note(f"{counted(np.isnan(event).sum(), 'row')} with no status count as censored.")
        event = np.nan_to_num(event)
    time = np.where(event == 0, times[-1], times[0])
    problems += follow_up.contradictions(values, names, event, times, trusted)
    settled = {*trusted, *frame.present(layout.drop)}
    problems += follow_up.records_of_the_event(values, names, event, bool(layout.event_value), settled)
    if not layout.event_value:
        problems += follow_up.events_at_the_close(values, names["event"], time, event)
    complete = ~np.isnan(time) & ~np.isnan(event)
    if not complete.all():
        if layout.missing_outcome != "drop":
            problems += follow_up.biased_blanks(names, time, event)
        remarks.note(f"Left out {counted((~complete).sum(), 'row')} without a time or a status.")
    problems += follow_up.negative_times(values, names, time, event)
    problems.stop()

    if layout.treatment:
        untold = complete & values.categories(frame.find(layout.treatment, "data.treatment")).isna()
        if untold.any():
            remarks.note(f"Left out {counted(untold.sum(), 'row')} without a treatment, which is never imputed.")
        complete &= ~untold
    outcome = Outcome(time[complete], event[complete] == 1)
    _check_usable(outcome, names["time"], remarks)
    return outcome, complete


def _read_times(
    values: Values, layout: Layout, names: dict[str, str], trusted: set[str], remarks: Remarks
) -> list[Floats]:
    """Return the durations up to `data.time`, and up to `data.censor_time` if there is one."""
    ends = [names[key] for key in ("time", "censor_time") if key in names]
    if "start" not in names:
        for name in ends:
            if holds_dates(values, name):
                raise InputError(
                    f'column "{name}" holds dates, and a time is a duration.\n'
                    "Add data.start= with the column of the date on which follow-up began."
                )
        follow_up.coded_times(values, ends, trusted).stop()
        return [values.numbers(name) for name in ends]

    columns, unit = [names["start"], *ends], layout.time_unit or "days"
    if days := days_since_epoch(values, columns, layout.date_order, layout.subtract_start):
        follow_up.impossible_dates(values, dict(zip(columns, days, strict=True)), trusted).stop()
        remarks.note(f'Time runs from "{names["start"]}" to "{names["time"]}", in {unit}.')
        return [(stop - days[0]) / DAYS[unit] for stop in days[1:]]
    if not layout.subtract_start:
        raise Question(
            f'column "{names["start"]}" (data.start) holds numbers, which can mean two things. If patients come under '
            "observation at that time, as with age as the time scale, that is delayed entry (data.entry), which "
            f'survcli does not support yet.\nOtherwise the time to analyse is "{names["time"]}" minus '
            f'"{names["start"]}".',
            subtract_start=True,
        )
    follow_up.coded_times(values, columns, trusted).stop()
    remarks.note(f'Time runs from "{names["start"]}" to "{names["time"]}", in their own unit; it is not delayed entry.')
    return [values.numbers(name) - values.numbers(names["start"]) for name in ends]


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
