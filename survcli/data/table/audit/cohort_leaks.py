"""The search for leaks is adapted here to competing events, delayed entry and start/stop rows."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats, Indices
from survcli.data.table.audit.leaks import changing_leaks, outcome_leaks
from survcli.data.table.audit.restated import as_numbers
from survcli.data.table.audit.verdicts import Leak, Verdict
from survcli.outcomes import Outcome


def cohort_leaks(
    table: pd.DataFrame, outcome: Outcome, patients: Indices, settled: Collection[str] = ()
) -> dict[str, Leak]:
    """Return the columns of `table` that look like part of the outcome.

    Start/stop rows must be sorted by patient and then by time. `settled` names the columns that the user has already
    ruled in or out.
    """
    continues = np.append(False, patients[1:] == patients[:-1])
    if outcome.entry is None or not continues.any() or (outcome.entry[1:] < outcome.time[:-1])[continues[1:]].any():
        return _for_each_cause(partial(outcome_leaks, table, settled=settled), outcome)
    # A column that never changes describes the patient, so it is compared with the patient's whole follow-up.
    changing = [name for name, column in table.items() if _changes(as_numbers(column), continues)]
    search = partial(outcome_leaks, table[~continues].drop(columns=changing), settled=settled)
    leaks = _for_each_cause(search, _whole_histories(outcome, continues))
    for name, leak in leaks.items():
        if leak.verdict == Verdict.RESTATED:  # the rows fit together, so the keys name the right columns
            leaks[name] = replace(leak, verdict=Verdict.EVIDENT)
    return leaks | _for_each_cause(partial(changing_leaks, table[changing]), outcome)


def _for_each_cause(search: Callable[[Outcome], dict[str, Leak]], outcome: Outcome) -> dict[str, Leak]:
    """Search with the event of interest as the event, then with any event, and then with the competing ones."""
    leaks = search(outcome)
    if outcome.competing is None:
        return leaks
    for event, wording in ((outcome.any_event, "an event of any cause"), (outcome.competed, "a competing event")):
        for name, leak in search(replace(outcome, event=event)).items():
            if name not in leaks or leaks[name].verdict == Verdict.ODD:
                leaks[name] = replace(leak, reason=leak.reason.replace("the event", wording))
    return leaks


def _changes(numbers: Floats, continues: Flags) -> bool:
    """Return whether a column differs between two rows of a patient, if only by being blank in one."""
    same = (numbers[1:] == numbers[:-1]) | (np.isnan(numbers[1:]) & np.isnan(numbers[:-1]))
    return not same[continues[1:]].all()


def _whole_histories(outcome: Outcome, continues: Flags) -> Outcome:
    """Return one row for each patient, from the first entry to the last stop, with an event if any row has one."""
    assert outcome.entry is not None
    first, last = np.flatnonzero(~continues), ~np.append(continues[1:], False)
    entry = outcome.entry[first]
    return replace(
        outcome[last], event=np.logical_or.reduceat(outcome.event, first), entry=entry if entry.any() else None
    )
