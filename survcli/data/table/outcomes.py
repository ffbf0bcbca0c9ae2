"""Times and events from a table. An outcome is never imputed."""

import numpy as np
from scipy.special import chdtrc

from survcli.cohort import Flags, Floats, Outcome, Remarks
from survcli.data.table.dates import DAYS, days_since_epoch, holds_dates
from survcli.data.table.events import read_events
from survcli.data.table.layout import Layout
from survcli.data.table.values import Values
from survcli.errors import InputError, counted

# Missing times bias the cohort when events and censorings lose them at rates this far apart, beyond chance.
BIASED_GAP = 0.1
BIASED_P = 0.001


def read_outcome(values: Values, layout: Layout, remarks: Remarks) -> tuple[Outcome, Flags]:
    """The outcome of the rows that have one, and which rows those are."""
    sheet = values.sheet
    names = {key: sheet.find(name, f"data.{key}") for key, name in layout.outcome_columns.items()}
    if len(set(names.values())) < len(names):
        raise InputError(f"{', '.join(f'data.{key}' for key in names)} must name different columns.")
    event = read_events(values, names["event"], layout.event_value, remarks)
    if layout.missing_outcome == "censored":
        remarks.note(f"{counted(np.isnan(event).sum(), 'row')} with no status count as censored.")
        event = np.nan_to_num(event)
    time = _read_time(values, layout, names, event, remarks)

    complete = ~np.isnan(time) & ~np.isnan(event)
    if not complete.all():
        if layout.missing_outcome != "drop":
            _refuse_bias(names, time, event)
        remarks.note(f"Left out {counted((~complete).sum(), 'row')} without a time or a status.")
    if layout.treatment:
        untold = complete & values.categories(sheet.find(layout.treatment, "data.treatment")).isna()
        if untold.any():
            remarks.note(f"Left out {counted(untold.sum(), 'row')} without a treatment, which is never imputed.")
        complete &= ~untold
    if (time < 0).any():
        cause = f'is before "{names["start"]}"' if "start" in names else "holds a negative time"
        raise InputError(
            f'column "{names["time"]}" {cause} in {sheet.where(time < 0, names["time"])}.\n'
            "Correct or remove those rows."
        )
    outcome = Outcome(time[complete], event[complete] == 1)
    if not outcome.event.any():
        raise InputError(f'column "{names["time"]}" is missing for every event, which leaves no events.')
    if np.ptp(outcome.time) == 0:
        raise InputError(
            f'column "{names["time"]}" has one value, {outcome.time[0]:g}, so no patient outlives another.\n'
            "Set data.time to the column with each patient's own time to the event or to the last contact."
        )
    if zeros := (outcome.time == 0).sum():
        remarks.note(
            f"Kept {counted(zeros, 'row')} with a time of zero. A loss that needs its logarithm puts them at "
            "half the shortest positive training time."
        )
    return outcome, complete


def _read_time(values: Values, layout: Layout, names: dict[str, str], event: Floats, remarks: Remarks) -> Floats:
    ends = [names[key] for key in ("time", "censor_time") if key in names]
    if "start" in names:
        columns = [names["start"], *ends]
        days, unit = days_since_epoch(values, columns, layout.date_order), layout.time_unit or "days"
        start, *stops = days or [values.numbers(name) for name in columns]
        times = [(stop - start) / (DAYS[unit] if days else 1) for stop in stops]
        how = f"in {unit}" if days else "in their own unit; it is not treated as delayed entry"
        remarks.note(f'Time runs from "{names["start"]}" to "{names["time"]}", {how}.')
    else:
        for name in ends:
            if holds_dates(values, name):
                raise InputError(
                    f'column "{name}" holds dates, and a time is a duration.\n'
                    "Add data.start= with the column of the date on which follow-up began."
                )
        times = [values.numbers(name) for name in ends]
    return np.where(event == 0, times[-1], times[0])


def _refuse_bias(names: dict[str, str], time: Floats, event: Floats) -> None:
    blank = (np.isnan(event) & ~np.isnan(time)).sum()
    if blank and not (event == 0).any():
        raise InputError(
            f'column "{names["event"]}" is blank in {counted(blank, "row")} and an event in all the others. '
            "Leaving the blanks out would keep only patients who had the event.\n"
            "Add data.missing_outcome=censored if a blank means no event, or data.missing_outcome=drop."
        )
    lost = [np.isnan(time[event == status]) for status in (1, 0)]
    if not all(map(len, lost)):
        return
    gap, overall = abs(lost[0].mean() - lost[1].mean()), np.concatenate(lost).mean()
    variance = overall * (1 - overall) * sum(1 / len(group) for group in lost)
    if gap > BIASED_GAP and chdtrc(1, gap**2 / variance) < BIASED_P:
        raise InputError(
            f'column "{names["time"]}" is missing for {lost[0].sum():,} of {len(lost[0]):,} events and '
            f"{lost[1].sum():,} of {len(lost[1]):,} censored rows, so leaving them out would bias the cohort.\n"
            "If data.time holds the events' times and another column the last contact, add data.censor_time= "
            "with that column. To leave the rows out anyway, add data.missing_outcome=drop."
        )
