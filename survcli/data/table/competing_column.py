"""A second column may record a competing event, as `os_event` does beside a disease-specific `event`."""

from contextlib import suppress

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats
from survcli.cohort import Cohort, Remarks
from survcli.data.table.audit.follow_up import COLUMNS_TO_COMPARE, is_death
from survcli.data.table.audit.other_times import as_other_time
from survcli.data.table.events import Status, evident_events
from survcli.data.table.layout import Layout
from survcli.data.table.names import DEATH, endpoint_stem, mentions
from survcli.data.table.questions import Question, typed_key
from survcli.data.table.unused import possible_times
from survcli.data.table.values import Values
from survcli.errors import InputError, counted

FEW_DEATHS = 5
MANY_AT_THE_CLOSE = 10


def with_second_status(status: Status, values: Values, names: dict[str, str], layout: Layout) -> Status:
    """Let the rows without the event compete, if the column of `data.competing` says that they had its event.

    The event column may be a cause of death, which is blank for the living.
    """
    name, event = names["competing"], status.event
    other = evident_events(values, name)
    if (other == 0).any() and np.isnan(event[other == 0]).all():
        event = np.where(other == 0, 0, event)
        if (unexplained := np.isnan(event) & (other == 1)).any() and layout.missing_outcome == "check":
            raise Question(
                f'"{name}" records an event without a cause in "{names["event"]}", in '
                f"{values.frame.where(unexplained)}.\nSuch rows can count as competing events. To leave them out "
                "instead, add data.missing_outcome=drop.",
                missing_outcome="censored",
            )
    without_event = event != 1 if layout.missing_outcome == "censored" else event == 0
    competes = without_event & (other == 1)
    event = np.where((event == 0) & np.isnan(other), np.nan, event)
    return Status(event, pd.Categorical.from_codes(np.where(competes, 0, -1), [name]))


def at_its_own_time(status: Status, time: Floats, values: Values, layout: Layout, remarks: Remarks) -> Status:
    """Censor the rows whose competing event came after their follow-up for the event had ended."""
    assert status.competing is not None
    name, competing = str(layout.competing_column(values.frame)), status.competing.copy()
    later, evidence = _happened_later(values, layout, name, time, status.competed)
    competing[later] = None
    remarks.note(
        f'In {counted(competing.notna().sum(), "row")} without the event, "{name}" records a competing event, which '
        f'is taken to be at "{layout.time}".'
    )
    if later.any():
        remarks.alert(
            f'In {counted(later.sum(), "row")}, the event in "{name}" came after the follow-up in "{layout.time}" had '
            f"ended, as {evidence} shows. Those rows count as censored, and not as competing events."
        )
    return Status(status.event, competing)


def alert_to_ignored_deaths(cohort: Cohort, values: Values, layout: Layout, remarks: Remarks) -> None:
    """Say so if another column shows that patients who count as censored died. The cohort has the rows of `values`."""
    outcome = cohort.stratified_by(None)
    if layout.competing is not None or outcome.competing is not None:
        return
    taken = {*layout.trusted(values.frame), *layout.outcome_names(values.frame).values()}
    is_last = outcome.time == pd.Series(outcome.time).groupby(cohort.patient_codes).transform("max").to_numpy()
    censored = is_last & ~outcome.event & (outcome.time <= (layout.censor_at or np.inf))
    for name in list(values.frame.columns)[:COLUMNS_TO_COMPARE]:
        if name in taken or len(values.first_rows(name).frame.columns[name].unique()) > 4:
            continue
        with suppress(InputError):
            if not is_death(values, name):
                continue
            died = (evident_events(values, name) == 1) & censored
            if died.sum() >= FEW_DEATHS:
                died &= ~_happened_later(values, layout, name, outcome.time, died)[0]
            if (deaths := cohort.ids[died].nunique()) >= FEW_DEATHS:
                remarks.alert(
                    f'By "{name}", {deaths:,} of the censored patients died when their follow-up ended. The curves '
                    "treat them as if they could still have the event, and so overstate its real risk. To let death "
                    f"compete, add {typed_key('competing', name)}."
                )
                return


def _happened_later(values: Values, layout: Layout, status: str, time: Floats, rows: Flags) -> tuple[Flags, str]:
    """Flag those of the `rows` whose event in the column `status` came after `time`, and say what shows it."""
    stem, is_fatal, found = endpoint_stem(status), is_death(values, status), []
    taken = {*layout.outcome_names(values.frame).values(), *layout.trusted(values.frame)}
    names = [name for name in list(values.frame.columns)[:COLUMNS_TO_COMPARE] if name not in taken]
    for name, column in possible_times(values, names, layout, time).items():
        is_named = bool(stem and endpoint_stem(name) == stem) or (is_fatal and mentions(DEATH, name))
        other = as_other_time(column, time) if is_named or is_fatal else None
        if other is None or not (is_named or (other.coincides and other.is_later)):
            continue
        earlier = rows & (column >= 0) & ~other.same & ~other.later
        if is_named and not is_fatal and earlier.any():
            raise Question(
                f'by "{name}", the event in "{status}" (data.competing) came before "{layout.time}" in '
                f"{values.frame.where(earlier)}.\nFollow-up ends at a competing event, so give data.time the time of "
                "whichever event came first, and data.event its status.",
                trust=[name],
            )
        found.append((is_named, other.same[rows].sum(), name, rows & other.later))
    if found:
        _, _, name, later = max(found, key=lambda each: each[:2])
        return later, f'"{name}"'
    last = time == np.fmax.reduce(time)
    return rows & last & (last.sum() >= MANY_AT_THE_CLOSE), "their place at its very end"
