"""`data.entry` says when a row comes under observation, and `data.weight` how many patients it stands for."""

import numpy as np

from survcli.arrays import Flags, Floats
from survcli.cohort import Remarks
from survcli.data.table.dates import holds_dates
from survcli.data.table.layout import Layout
from survcli.data.table.questions import Question
from survcli.data.table.schema import Schema
from survcli.data.table.times import read_times
from survcli.data.table.values import Values
from survcli.errors import InputError, counted


def rows_at_risk(
    values: Values, name: str, entry: Floats, time: Floats, ended: Flags, may_drop: bool, remarks: Remarks
) -> Flags:
    """Flag the rows that are observed for some time. `ended` flags those with an event of any cause."""
    frame = values.frame
    _refuse_negative(values, name, entry)
    if (late := entry > time).any():
        raise InputError(
            f'column "{name}" (data.entry) is after the end of follow-up in {frame.where(late, name)}.\n'
            "Correct or remove those rows. data.entry and data.time need the same origin and unit."
        )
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
    if (blank := np.isnan(entry)).any():
        raise InputError(
            f'column "{name}" (data.entry) gives no time in {frame.where(blank)}.\n'
            "Fill in the time at which each patient is known to be free of the event."
        )
    _refuse_negative(values, name, entry)
    if earliest and (early := entry < earliest).any():
        remarks.alert(
            f'No patient was observed before {earliest:g} in training, but "{name}" is earlier in '
            f"{frame.where(early, name)}. Those curves leave out the risk until then."
        )
    return entry


def read_weights(values: Values, name: str, used: Flags, remarks: Remarks) -> Floats:
    """Return each row's weight. Those of the `used` rows must be finite, and not negative."""
    weight = values.numbers_and_text(name)[0]
    if (wrong := used & ~(weight >= 0)).any():
        raise InputError(
            f'column "{name}" (data.weight) is blank, negative or not a finite number in '
            f"{values.frame.where(wrong, name)}.\nGive each row a weight; 0 leaves it out."
        )
    if not (weight[used] > 0).any():
        raise InputError(f'column "{name}" (data.weight) is 0 in every row.\nName another column.')
    if zeros := (weight[used] == 0).sum():
        remarks.note(f"Left out {counted(zeros, 'row')} with a weight of 0.")
    kept = weight[used & (weight > 0)]
    remarks.note(f'The rows are weighted by "{name}", which runs from {kept.min():.4g} to {kept.max():.4g}.')
    return weight


def _refuse_negative(values: Values, name: str, entry: Floats) -> None:
    if (negative := entry < 0).any():
        raise InputError(
            f'column "{name}" (data.entry) is before time zero in {values.frame.where(negative, name)}.\n'
            "Correct those rows. A patient who is observed from the start enters at time zero."
        )
