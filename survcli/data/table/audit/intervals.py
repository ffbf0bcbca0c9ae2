"""Are the rows intervals of follow-up, as in a start/stop table, and do a patient's make up one history?"""

from dataclasses import replace

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats
from survcli.cohort import Cohort, Remarks
from survcli.data.table.audit.patient_rows import Rows
from survcli.data.table.dates import days_since_epoch
from survcli.data.table.questions import Question, typed_key
from survcli.errors import InputError, counted

ROWS_TO_SEARCH = 10_000
COLUMNS_TO_SEARCH = 40
ROUNDING = 1e-9  # of the time, by which a row may start before the last one stops
MANY_EVENTS = 10
MULTI_STATE = "survcli does not fit multi-state data. Keep each patient's rows up to the event to analyse."


def refuse_intervals(rows: Rows, repeats: bool) -> None:
    """Refuse rows that begin where another ends."""
    cohort = rows.cohort
    candidates, layout = [], rows.layout
    if "start" in rows.names:
        columns = [rows.names["start"], rows.time_column]
        days = days_since_epoch(rows.values, columns, layout.date_order, layout.subtract_start)
        start, stop = days or map(rows.values.numbers, columns)
        candidates.append((columns[0], start, stop))
    numeric = rows.table.select_dtypes("number")
    first_rows = numeric.iloc[:1000].to_numpy()
    starts_earlier = (first_rows <= cohort.time[:1000, None]).all(0)
    if not repeats:
        starts_earlier &= (first_rows == 0).any(0) | (len(cohort) > 1000)
    candidates += [(name, numeric[name].to_numpy(), cohort.time) for name in numeric.columns[starts_earlier]]
    for name, start, stop in candidates:
        if repeats:
            order = np.lexsort((stop, rows.patients))
            follows = rows.patients[order][1:] == rows.patients[order][:-1]
            gaps = (start[order][1:] - stop[order][:-1])[follows]
            is_chained = (start <= stop).all() and ((gaps >= -1e-6) & (gaps <= 1)).mean() > 0.5 and gaps.size >= 2
            is_chained &= np.diff(stop[order])[follows].all()
        else:
            is_chained = not cohort.id_column and stop is cohort.time and _continues_other_rows(start, stop)
        if is_chained and name not in rows.trusted:
            raise intervals_refusal(rows, f'a row starts, in "{name}", where an earlier one stops', name)


def refuse_intervals_without_ids(rows: Rows) -> None:
    """Refuse start/stop rows that name no patient, since a split would then put one patient on both sides."""
    entry, time = rows.cohort.entry, rows.cohort.time
    assert entry is not None
    if (name := rows.names["entry"]) in rows.trusted:
        return
    starts, stops = pd.Series(entry[entry > 0]).value_counts(), pd.Series(time).value_counts()
    continued = np.minimum(starts, stops.reindex(starts.index, fill_value=0)).sum()
    # On a scale such as age, first rows start late too. Their times then rarely meet another row's end by chance.
    is_fine = len(stops) > len(time) / 2 and not np.allclose(time, time.round(1))
    is_chained = continued >= 0.95 * starts.sum() and _continues_other_rows(entry, time)
    if is_chained or _continue_alike_rows(rows, entry) or (is_fine and continued >= max(10, 0.3 * len(time))):
        raise Question(
            f'the rows seem to be intervals of follow-up: a row starts, in "{name}", where another stops. '
            "No column shows whose they are, so a patient could be both trained on and tested on.\n"
            "Name the patient in data.id, unless each row is a different patient.",
            trust=[name],
        )


def _continue_alike_rows(rows: Rows, entry: Floats) -> bool:
    """Return whether many rows start where a row with the very same measurements stops, far beyond chance."""
    numeric = rows.table[list(rows.used)[:COLUMNS_TO_SEARCH]].select_dtypes("number")
    detailed = numeric.iloc[:ROWS_TO_SEARCH].nunique().nlargest(2).index
    if detailed.empty:
        return False
    alike = pd.util.hash_pandas_object(numeric[detailed], index=False).to_numpy()
    stops = alike + pd.util.hash_array(rows.cohort.time)
    found, by_chance = (
        pd.Series(each + pd.util.hash_array(entry)).isin(stops).sum()
        for each in (alike, np.random.default_rng(0).permutation(alike))
    )
    # Coarse measurements that go with the entry also beat chance, but not in nearly every row that could continue one.
    is_usual = found >= 0.8 * np.isin(entry, rows.cohort.time).sum()
    is_detailed = len(pd.unique(alike)) >= 0.8 * (len(entry) - found)
    return bool(found >= max(10, len(entry) / 10, 1.5 * by_chance) and (is_usual or is_detailed))


def _continues_other_rows(start: Floats, stop: Floats) -> bool:
    """Without ids, return whether each late start is the end of another row, and comes before its own row's end."""
    if not (start <= stop).all() or (start == 0).mean() < 0.1:  # each patient has a first row
        return False
    late = start[start > 0][:ROWS_TO_SEARCH]
    by_chance = np.searchsorted(np.sort(stop), late).sum() / len(stop)
    return bool(by_chance >= 10 and (start < stop).mean() > 0.97 and np.isin(late, stop).mean() >= 0.95)


def intervals_refusal(rows: Rows, evidence: str, start: str = "") -> Question:
    """Return the refusal of intervals without `data.entry`. `start` is the column of their starts, if it is known."""
    text = f"the rows are intervals of follow-up: {evidence}. Fitted as separate patients they would be wrong.\n"
    trust = [rows.cohort.id_column or start]
    if start == rows.names.get("start"):
        cure = f"Replace data.start with {typed_key('entry', start)}. If it holds dates, also set data.start to the "
        return Question(f"{text}{cure}date that is time zero.", trust)
    text += "Name the time at which each row starts in data.entry"
    return Question(f"{text}.", trust, entry=start) if start else Question(f"{text}, or use data=visits.", trust)


def refuse_transitions(rows: Rows) -> None:
    """Refuse a row for each state that could come next. Such rows end together, and only one can have the event."""
    first, second = (rows.cohort.event[each][~rows.differs(rows.cohort.time)] for each in rows.pairs)
    if (first != second).sum() >= max(MANY_EVENTS, len(rows.pairs[0]) / 10) and not (first & second).any():
        raise Question(
            "a patient seems to have a row for each possible transition, since rows end together but only one with "
            f"an event.\n{MULTI_STATE} For competing risks, give each patient one row, with the cause as its status.",
            trust=[str(rows.cohort.id_column)],
        )


def overlaps(rows: Rows) -> Flags:
    """Flag the pairs in which a row starts before the earlier one stops."""
    first, second = rows.pairs
    return np.asarray(rows.cohort.entry)[second] < rows.cohort.time[first] * (1 - ROUNDING)


def as_histories(rows: Rows, remarks: Remarks) -> Cohort:
    """Return start/stop rows with each patient's together and in order of time, or refuse them."""
    cohort, (first, second) = rows.cohort, rows.pairs
    outcome, id_column, status = cohort.stratified_by(None), str(cohort.id_column), rows.names["event"]
    if (overlapping := overlaps(rows)).any():
        raise Question(
            f"the intervals of a patient overlap, for {rows.patients_of(overlapping)}.\nEach row must start at or "
            f'after the end of the one before. If "{id_column}" names families or matched sets, give the patient in '
            f"data.id. If there is a row for each possible transition: {MULTI_STATE}",
            trust=[id_column],
        )
    if (after := outcome.competed[first]).any():
        raise InputError(
            f"a row follows a competing event, for {rows.patients_of(after)}.\nA competing event ends follow-up, so "
            f"these are multi-state rows. {MULTI_STATE} If it does not preclude the event, leave it out of "
            "data.competing, as in data.competing=[]."
        )
    repeated = cohort.event[first]
    recurrent = (np.bincount(rows.patients, cohort.event) > 1).sum()
    if repeated.any() and status not in rows.trusted:
        if not recurrent and not rows.is_death and len(rows.values.categories(status).categories) > 2:
            raise InputError(
                f'by "{status}", patients go on to other states after the event, which never recurs: '
                f"{rows.patients_of(repeated)}.\n{MULTI_STATE}"
            )
        is_final = repeated.sum() >= MANY_EVENTS and (repeated == cohort.event[second]).all() and not repeated.all()
        if rows.is_death or is_final:
            fault = "the status is the same on all of a patient's rows" if is_final else "a row follows a death"
            raise Question(
                f'by "{status}", {fault}, for {rows.patients_of(repeated)}.\n'
                "Mark an event only on the row that ends with it.",
                trust=[status],
            )
    remarks.note(
        f'By "{id_column}", the {len(cohort):,} rows are intervals of {counted(cohort.ids.nunique(), "patient")}, who '
        "are split and resampled whole. A row's covariates must be known when it starts."
    )
    if recurrent:
        remarks.note(f"The events are recurrent: {counted(recurrent, 'patient')} had more than one.")
    entry = np.array(cohort.entry)
    entry[second] = np.maximum(entry[second], cohort.time[first])
    return replace(cohort, observed=replace(outcome, entry=entry))[np.lexsort((entry, rows.patients))]
