"""Times are read from columns of durations, or as the time since `data.start`."""

from collections.abc import Mapping

import numpy as np

from survcli.arrays import Floats
from survcli.cohort import Remarks
from survcli.data.table.audit import follow_up
from survcli.data.table.dates import DAYS, date_of, day_of, days_since_epoch, holds_dates
from survcli.data.table.layout import Layout
from survcli.data.table.questions import Question, typed_key
from survcli.data.table.values import Values
from survcli.errors import InputError

NEEDS_DATES = "data.censor_time is a date, so data.start and data.time must hold dates.\nName those columns."


def read_times(values: Values, layout: Layout, names: Mapping[str, str], remarks: Remarks) -> dict[str, Floats]:
    """Return the durations up to those of `time`, `censor_time` and `entry` that `names` has, by key.

    With a closing date, the duration up to it is under "closing".
    """
    ends = {key: names[key] for key in ("time", "censor_time", "entry") if key in names}
    if "start" in names:
        return _since_the_start(values, layout, names["start"], ends, remarks)
    if layout.closing_date and "time" in ends:
        raise InputError(NEEDS_DATES)
    for name in ends.values():
        if holds_dates(values, name):
            origin = "on which follow-up began"
            if "entry" in ends:
                origin = "that is time zero, such as birth or diagnosis"
            raise InputError(
                f'column "{name}" holds dates, and a time is a duration.\n'
                f"Add data.start= with the column of the date {origin}."
            )
    follow_up.coded_times(values, list(ends.values()), layout.trusted(values.frame)).stop()
    return {key: values.numbers(name) for key, name in ends.items()}


def _since_the_start(
    values: Values, layout: Layout, start: str, ends: dict[str, str], remarks: Remarks
) -> dict[str, Floats]:
    unit, trusted, durations = layout.time_unit or "days", layout.trusted(values.frame), {}
    end = next(iter(ends.values()))
    if "entry" in ends and holds_dates(values, start) and not holds_dates(values, ends["entry"]):
        name = ends.pop("entry")
        durations["entry"] = values.numbers(name)
        remarks.note(f'Column "{name}" (data.entry) holds numbers, which are taken for {unit} since "{start}".')
        if not ends:
            return durations
    columns = [start, *ends.values()]
    if days := days_since_epoch(values, columns, layout.date_order, layout.subtract_start):
        follow_up.impossible_dates(values, dict(zip(columns, days, strict=True)), trusted).stop()
        remarks.note(f'Time runs from "{start}" to "{end}", in {unit}.')
        if not (days[1] % 1 > 0).any():  # against a date, a time of day says nothing
            days = [np.floor(column) for column in days]
        stops = dict(zip(ends, days[1:], strict=True))
        if layout.closing_date and "time" in ends:
            stops["closing"] = _closing(values, layout.closing_date, dict(zip(columns, days, strict=True)), remarks)
        for key, stop in stops.items():
            durations[key] = np.where(stop == np.floor(days[0]), 0, stop - days[0]) / DAYS[unit]
        return durations
    if layout.closing_date and "time" in ends:
        raise InputError(NEEDS_DATES)
    if not layout.subtract_start:
        raise Question(
            f'column "{start}" (data.start) holds numbers, which can mean two things. If patients come under '
            "observation at that time, as with age as the time scale, that is delayed entry: replace data.start with "
            f'{typed_key("entry", start)}.\nOtherwise the time to analyse is "{end}" minus "{start}".',
            subtract_start=True,
        )
    follow_up.coded_times(values, columns, trusted).stop()
    caveat = "" if layout.entry else "; it is not delayed entry"
    remarks.note(f'Time runs from "{start}" to "{end}", in their own unit{caveat}.')
    return {key: values.numbers(name) - values.numbers(start) for key, name in ends.items()}


def _closing(values: Values, date: str, days: Mapping[str, Floats], remarks: Remarks) -> Floats:
    """Return the closing date for every row. Past it, only those who had an event would be followed."""
    closing = day_of(date, "data.censor_time")
    for name, column in days.items():
        if (later := np.floor(column) > closing).any():
            cure = f"Correct those rows, or set data.censor_time to {date_of(column[later].max())} or later."
            values.frame.refuse(later, name, f"is after the closing date {date}", cure)
    remarks.note(f"Censored rows without an end date are followed until {date}.")
    return np.full(len(values.frame), closing)
