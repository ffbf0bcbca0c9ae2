"""This module reads a table's outcome: times and events with any entries and weights, or targets. None is imputed."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from survcli.arrays import Flags, Floats
from survcli.cohort import Remarks
from survcli.data.table.audit import follow_up
from survcli.data.table.dates import holds_dates
from survcli.data.table.events import Status, at_its_own_time, causes_that_occur, read_status, with_second_status
from survcli.data.table.layout import Layout
from survcli.data.table.numbers import MANY_NUMBERS
from survcli.data.table.questions import Problems, Question
from survcli.data.table.schema import Schema
from survcli.data.table.times import read_times
from survcli.data.table.values import Values
from survcli.disclosure import private
from survcli.errors import InputError, counted, listing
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
    time, complete = _checked_time(values, layout, names, status, times, remarks)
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
    values: Values, layout: Layout, names: dict[str, str], status: Status, times: dict[str, Floats], remarks: Remarks
) -> tuple[Floats, Flags]:
    """Return each row's time and flags for the rows whose outcome is complete, if the times agree with the status."""
    frame, problems, entry = values.frame, Problems(), times.get("entry")
    # A competing event has its time in either column.
    is_contact = (status.event == 0) & ~(status.competed & (times["time"] > 0))
    time = np.where(is_contact, times.get("censor_time", times["time"]), times["time"])
    if "closing" in times:
        time = np.where(np.isnan(time) & (status.of_any_cause == 0), times["closing"], time)
    # The checks that compare events with censorings pass over the competing events, which are neither.
    event = np.where(status.competed, np.nan, status.event)
    follow_up.refuse_intervals_of_time(values, layout, names, times["time"], event)
    problems += follow_up.discharge_questions(values, layout, names, time, event)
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


def rows_at_risk(
    values: Values, name: str, entry: Floats, time: Floats, ended: Flags, may_drop: bool, remarks: Remarks
) -> Flags:
    """Flag the rows that are observed for some time. `ended` flags those with an event of any cause."""
    frame = values.frame
    _refuse_negative(values, name, entry)
    cure = "Correct or remove those rows. data.entry and data.time need the same origin and unit."
    frame.refuse(entry > time, name, "(data.entry) is after the end of follow-up", cure)
    empty = entry == time
    if (empty & ended).any() and not may_drop:
        raise Question(
            f'an event happens at the very time of entry in {frame.where(empty & ended, name)}, but by "{name}" '
            "(data.entry) a row is at risk only after it.\nTo count those events, move their time a little later, "
            "such as by half a day. Otherwise they can be left out.",
            missing_outcome="drop",
        )
    if empty.any():
        events = f", with {counted((empty & ended).sum(), 'event')}" if (empty & ended).any() else ""
        remarks.note(f"Left out {counted(empty.sum(), 'row')} whose follow-up ends at entry{events}.")
    return ~empty


def new_entries(values: Values, layout: Layout, remarks: Remarks) -> Floats | None:
    """Return the time at which each patient to predict for is known to be free of the event, if the model has one."""
    if not layout.entry:
        return None
    frame, schema = values.frame, layout.schema_ or Schema()
    earliest = schema.earliest_entry
    if not frame.matches(layout.entry) and schema.has(layout.entry):
        if earliest == 0:
            remarks.note(f'There is no column "{layout.entry}" (data.entry), so every curve starts at time zero.')
            return np.zeros(len(frame))
        raise InputError(
            f'{frame.name} has no column "{layout.entry}" (data.entry), and each curve starts at that time.\n'
            "Name the column of the time at which each patient is known to be free of the event, in data.entry. "
            "To start every curve at the earliest entry in training, add data.entry=null."
        )
    name = frame.find(layout.entry, "data.entry")
    names = {"entry": name}
    if layout.start and (layout.subtract_start or holds_dates(values, name) or frame.matches(layout.start)):
        names["start"] = frame.find(layout.start, "data.start")
    entry = read_times(values, layout, names, remarks)["entry"]
    cure = "Fill in the time at which each patient is known to be free of the event."
    frame.refuse(np.isnan(entry), name, "(data.entry) gives no time", cure)
    _refuse_negative(values, name, entry)
    if earliest and (early := entry < earliest).any():
        remarks.alert(
            f'No patient was observed before {earliest:g} in training, but "{name}" is earlier in '
            f"{private(frame.where(early, name))}. Those curves leave out the risk until then."
        )
    return entry


def read_weights(values: Values, name: str, used: Flags, remarks: Remarks) -> Floats:
    """Return each row's weight. Those of the `used` rows must be finite, and not negative."""
    weight = values.numbers_and_text(name)[0]
    fault = "(data.weight) is blank, negative or not a finite number"
    values.frame.refuse(used & ~(weight >= 0), name, fault, "Give each row a weight; 0 leaves it out.")
    if not (weight[used] > 0).any():
        raise InputError(f'column "{name}" (data.weight) is 0 in every row.\nName another column.')
    if zeros := (weight[used] == 0).sum():
        remarks.note(f"Left out {counted(zeros, 'row')} with a weight of 0.")
    kept = weight[used & (weight > 0)]
    remarks.note(f'The rows are weighted by "{name}", which runs from {kept.min():.4g} to {kept.max():.4g}.')
    return weight


def _refuse_negative(values: Values, name: str, entry: Floats) -> None:
    cure = "Correct those rows. A patient who is observed from the start enters at time zero."
    values.frame.refuse(entry < 0, name, "(data.entry) is before time zero", cure)


def read_targets(values: Values, names: tuple[str, ...], remarks: Remarks) -> tuple[pd.DataFrame, Flags]:
    """Return every row's targets, as numbers or as categories, and flags for the rows that have any."""
    columns = {}
    for name in (values.frame.find(name, "data.target") for name in names):
        numbers, text = values.numbers_and_text(name)
        is_number = not text.any() or len(np.unique(numbers[~np.isnan(numbers)])) > MANY_NUMBERS
        is_number &= not pa.types.is_dictionary(values.frame.columns[name].type)
        columns[name] = values.numbers(name) if is_number else values.categories(name)
    targets = pd.DataFrame(columns)
    known = targets.notna().any(axis=1).to_numpy()
    if not known.any():
        raise InputError(f"{listing(columns)} (data.target) is empty.\nName the column to predict.")
    if not known.all():
        spellings = {cell for name in columns for cell in values.frame.spellings(~known, name)} - {""}
        hint = f" They hold {listing(sorted(spellings))}; if that is a class, name it in data.labels." * bool(spellings)
        remarks.note(
            f"{counted((~known).sum(), 'row')} without {listing(columns)} are neither fitted nor scored.{hint}"
        )
    return targets, known
