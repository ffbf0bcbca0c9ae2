"""Do the times and the statuses make sense, each alone and together? Is the censoring what survcli takes it for?"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from survcli.arrays import Flags, Floats
from survcli.data.table.audit.codes import CONVENTIONAL, code_question, numeric_codes, placeholder_dates, span_of
from survcli.data.table.audit.evidence import CLEAR, rank_correlation, sample_rows
from survcli.data.table.audit.readings import ENTRY_TIME
from survcli.data.table.dates import date_of, holds_dates, today
from survcli.data.table.infer import possible_times
from survcli.data.table.labels import label_of
from survcli.data.table.layout import COLUMNS_TO_COMPARE, KeyedTable
from survcli.data.table.names import DEATH, fold, mentions
from survcli.data.table.questions import Problems, Question
from survcli.data.table.statuses import ALIVE, NEEDS_BOUNDS, Endings, is_death, says_dead
from survcli.data.table.values import Values
from survcli.errors import InputError, counted, listing
from survcli.outcomes import Feature

# Missing times bias the cohort when events and censorings lose them at rates this far apart, beyond chance.
BIASED_GAP = 0.1
BIASED_P = 0.001
LONGEST_LIFE = 120 * 365.25
EXCEPTIONS = 0.2  # what is true of more rows than this share is a convention of the file, and no slip
MANY_TIMES = 20
BOUND = re.compile(r"[<≤]=? ?\d|[(\[]\d.*[,;]|[\d.]+ ?(-|–|to) ?[\d.]+$")
WARD = r"(hosp\w*|icu|ward|inpatient)"
STAY = re.compile(
    rf"\b(icu|h)?los\b|\b(len|icu)?stay\b|{WARD} (days|hours|duration)|(days|hours|time) (in|on) {WARD}"
    rf"|(duration|length) of {WARD}|to disch|disch\w* ?(offset|time|date)|verweil|liegedauer|sejour|estancia|degenza"
)
IN_HOSPITAL = re.compile(rf"disch|\bin ?{WARD}|({WARD}|unit) ?(exp|dea|die|mort|out)|(death|died|dead) {WARD}")
OUT_OF_HOSPITAL = re.compile(r"\b(after|post|since|from)|readm|out of")
LEFT_ALIVE = re.compile(r"disch|\bhome\b|^(recovered|released|cured|entlassen|sortie?|alta)\b")
LOWER, UPPER = re.compile(r"\b(t?left|lower|l|lb)\b"), re.compile(r"\b(t?right|upper|r|u|ub)\b")
BOUNDS_TO_TRY = 60  # columns


def checked_time(table: KeyedTable, status: Endings, times: Mapping[str, Floats]) -> tuple[Floats, Flags]:
    """Return each row's time and flags for the rows whose outcome is complete, if the times agree with the status."""
    layout, entry = table.layout, times.get("entry")
    # A competing event has its time in either column.
    is_contact = (status.event == 0) & ~(status.competed & (times["time"] > 0))
    time = np.where(is_contact, times.get("censor_time", times["time"]), times["time"])
    if "closing" in times:
        time = np.where(np.isnan(time) & (status.of_any_cause == 0), times["closing"], time)
    # The checks that compare events with censorings pass over the competing events, which are neither.
    event = np.where(status.competed, np.nan, status.event)
    if table.names["time"] not in table.trusted:
        _refuse_intervals_of_time(table, times["time"], event)
    problems = Problems(_discharges(table, time, event))
    if "censor_time" in times:
        problems += _contradictions(table, times["time"], times["censor_time"], event)
    if entry is None:  # an earlier interval has no event, though it may carry the date of a later one
        problems += _records_of_the_event(table, event)
    if not layout.event_value:
        problems += _events_at_the_close(table, time, status.event)
    complete = complete_rows(table, time, entry, status, problems)
    problems += _negative_times(table, time, is_contact & ("censor_time" in times))
    problems.stop()
    return time, complete


def complete_rows(table: KeyedTable, time: Floats, entry: Floats | None, status: Endings, problems: Problems) -> Flags:
    """Flag the rows that have an outcome. Add to the `problems` if leaving out the others would bias the cohort."""
    complete = ~np.isnan(time + status.event + (0 if entry is None else entry))
    if not complete.all():
        if table.layout.missing_outcome != "drop":
            problems += _biased_blanks(table.names, time, entry, status.of_any_cause)
        parts = "a time or a status" if entry is None else "a time, an entry or a status"
        table.remarks.note(f"Left out {counted((~complete).sum(), 'row')} without {parts}.")
    return complete


def refuse_coded_times(table: KeyedTable, names: Iterable[str]) -> None:
    """Ask about a time such as 9999, and about a code of `data.missing` that is also an ordinary time."""
    problems, values = Problems(), table.values
    for name in names:
        with problems.collecting():
            text = values.numbers_and_text(name)[1]
            if bounds := list(filter(BOUND.match, table.frame.spellings(text, name))):
                cause = f'column "{name}" has left-censored or interval-censored times, such as {bounds[0]}.'
                raise InputError(f"{cause}\n{NEEDS_BOUNDS}")
            times = values.numbers(name)
            codes = [code for code in numeric_codes(times) if code > 0 and CONVENTIONAL.fullmatch(label_of(code))]
            if (rows := np.isin(times, codes)).any() and name not in table.trusted:
                raise code_question(values, name, rows, span_of(times[~rows]))
            if values.missing:
                _refuse_ordinary_codes(values, name, times)
    problems.stop()


def _refuse_ordinary_codes(values: Values, name: str, times: Floats) -> None:
    """Refuse a code for every column that would also remove patients who were really followed for that long."""
    raw = replace(values, missing=frozenset(), whole_file=values.whole_file or values).numbers_and_text(name)[0]
    removed = np.isnan(times) & (raw >= 0) & (raw <= np.fmax.reduce(times)) & ~np.isin(raw, numeric_codes(raw))
    if removed.any():
        codes = values.frame.spellings(removed, name)
        raise InputError(
            f'data.missing has {listing(codes)} for every column, but in "{name}" that is an ordinary time, in '
            f"{values.frame.where(removed)}.\nName the column that each code belongs to, as in "
            f"data.missing=[grade={codes[0]}]."
        )


def refuse_impossible_dates(table: KeyedTable, days: Mapping[str, Floats]) -> None:
    """Ask about placeholder dates, dates in the future and impossibly long follow-up. The first column is the start."""
    problems, start = Problems(), next(iter(days))
    for name, column in days.items():
        rows = np.isin(column, placeholder_dates(column))
        if (column > today() + 1).mean() < EXCEPTIONS:  # a whole file may be shifted, to hide who its patients are
            rows |= column > today() + 1
        if rows.any() and name not in table.trusted:
            problems.append(code_question(table.values, name, rows, span_of(column[~rows], date_of)))
    problems.stop()
    for name, column in days.items():
        if name not in table.trusted and (rows := column - days[start] > LONGEST_LIFE).any():
            where = table.frame.where(rows, start)
            raise Question(f"follow-up lasts over 120 years in {where}.\nCorrect those dates.", [name])


def _contradictions(table: KeyedTable, of_event: Floats, of_contact: Floats, event: Floats) -> Iterator[Question]:
    """Where the censored have their time in another column, ask about the few rows that have both times."""
    status, end, contact = (table.names[key] for key in ("event", "time", "censor_time"))
    censored = event == 0
    is_for_events = (of_event[censored] > 0).mean() < 0.5 if censored.any() else True
    rows = censored & (of_event > 0) & (is_for_events | (of_event != of_contact))
    if 0 < rows.sum() < 0.9 * censored.sum() and end not in table.trusted:
        cause = f'"{status}" says that there was no event, but "{end}" gives a time for one'
        yield Question(f"{cause}, in {table.frame.where(rows, end)}.\nCorrect the status or the time.", [end])
    # After an event such as a relapse most patients are seen again, but after a death none are.
    rows = (event == 1) & (of_contact > of_event)
    if 0 < rows.sum() < EXCEPTIONS * (event == 1).sum() and contact not in table.trusted:
        where = table.frame.where(rows, contact)
        cause = f'the last contact in "{contact}" comes after the event in "{end}", in {where}.'
        yield Question(f"{cause}\nIf the event is a death, correct one of them.", [contact])


def _records_of_the_event(table: KeyedTable, event: Floats) -> Iterator[InputError]:
    """Compare the status with any other column that records the event, such as a date or a cause of death."""
    values, frame, status = table.values, table.frame, table.names["event"]
    had_event, censored = event == 1, event == 0
    if min(had_event.sum(), censored.sum()) < 5:
        return
    for name in table.others():
        if name in table.settled or not values.first_rows(name).absent(name).any():
            continue
        filled, of_death = ~values.absent(name), mentions(DEATH, name)
        of_events, of_censored = ((filled & each).sum() / each.sum() for each in (had_event, censored))
        if of_death and not table.layout.event_value and of_censored > 0.8 and of_events < 0.1:
            yield Question(
                f'"{name}" is filled for the patients whom "{status}" marks as censored, and not for the others.\n'
                "The coding may be reversed. Set data.event_value to the value that means an event.",
                event_value=frame.spellings(censored, status)[:1],
            )
        elif of_events > 0.9 and 0 < of_censored < EXCEPTIONS:
            cells = frame.cells(name)
            is_the_end = (cells == frame.cells(table.names["time"]))[had_event].mean() > 0.9
            if is_the_end or (of_death and cells.nunique() > MANY_TIMES):
                yield InputError(
                    f'"{status}" says that there was no event, but "{name}" is filled, in '
                    f"{frame.where(censored & filled, name)}.\nCorrect the status. If those are not meant to count as "
                    f"events, list {name} in data.drop."
                )


def _events_at_the_close(table: KeyedTable, time: Floats, event: Floats) -> Iterator[Question]:
    """Ask whether the coding is reversed, if many "events" and no censorings share the very last time."""
    name, last, censored = table.names["event"], time == np.fmax.reduce(time), event == 0
    are_events = last.sum() >= max(10, len(time) / 20) and censored.any() and not censored[last].any()
    if are_events and len(np.unique(time)) >= MANY_TIMES:  # among few values, the last may be "this or more"
        label = table.frame.spellings(censored, name)[0]
        yield Question(
            f'by column "{name}", all {last.sum():,} patients with the longest time ({time[last][0]:g}) had the event '
            "then. That is usually the end of follow-up.\nSet data.event_value to the value that means an event: "
            f"{label} if the coding is reversed.",
            event_value=[label],
        )


def _biased_blanks(names: Mapping[str, str], time: Floats, entry: Floats | None, event: Floats) -> Iterator[InputError]:
    """Refuse to leave out rows without an outcome, where that would select patients by their outcome or their entry."""
    blank = (np.isnan(event) & ~np.isnan(time)).sum()
    if blank and not (event == 0).any():
        yield Question(
            f'column "{names["event"]}" is blank in {counted(blank, "row")} and an event in all the others. '
            "Leaving the blanks out would keep only patients who had the event.\n"
            "A blank may mean no event. If it does not, add data.missing_outcome=drop.",
            missing_outcome="censored",
        )
    elif other := names.get("censor_time", names.get("left")):
        yield from _biased_loss(f'"{names["time"]}" or "{other}"', time, event, "Fill in those times.")
    else:
        advice = "If another column holds the last contact of the censored, name it in data.censor_time."
        if "start" in names:
            advice += " If they were all followed until one date, give that, as in data.censor_time=2020-12-31."
        yield from _biased_loss(f'"{names["time"]}"', time, event, advice)
    if entry is not None:
        may_mean_zero = bool(np.isnan(entry).mean() > EXCEPTIONS and not (entry == 0).any())
        advice = "Fill in those times, with 0 for a patient who was observed from the start."
        yield from _biased_loss(f'"{names["entry"]}" (data.entry)', entry, event, advice, may_mean_zero)


def _biased_loss(column: str, times: Floats, event: Floats, advice: str, is_biased: bool = False) -> list[InputError]:
    """Refuse blank times that the events and the censored rows have at different rates, or that are biased anyway."""
    lost = [np.isnan(times[event == status]) for status in (1, 0)]
    if all(map(len, lost)):
        gap, overall = abs(lost[0].mean() - lost[1].mean()), np.concatenate(lost).mean()
        variance = overall * (1 - overall) * sum(1 / len(group) for group in lost)
        is_biased |= gap > BIASED_GAP and chdtrc(1, gap**2 / variance) < BIASED_P
    text = (
        f"column {column} is missing for {lost[0].sum():,} of {len(lost[0]):,} events and {lost[1].sum():,} of "
        f"{len(lost[1]):,} censored rows, so leaving them out would bias the cohort.\n{advice} To leave the rows out "
        "anyway, add data.missing_outcome=drop."
    )
    return [InputError(text)] if is_biased else []


def _negative_times(table: KeyedTable, time: Floats, is_contact: Flags) -> Iterator[InputError]:
    for key, rows in (("time", (time < 0) & ~is_contact), ("censor_time", (time < 0) & is_contact)):
        if not rows.any():
            continue
        name, where = table.names[key], table.frame.where(rows, table.names[key])
        if start := table.names.get("start"):  # the same date is right for other patients
            yield InputError(f'column "{name}" is before "{start}" in {where}.\nCorrect or remove those rows.')
        else:
            yield table.values.unreadable(name, rows, f'column "{name}" holds a negative time in {where}.')


def _refuse_intervals_of_time(table: KeyedTable, time: Floats, event: Floats) -> None:
    """Refuse an event that is known only to lie between two columns, of which data.time is one.

    The day of a death is known, so a last contact before it is no bound, unless both columns are named as bounds.
    """
    end, rows = table.names["time"], sample_rows(event == 1)
    is_exact = is_death(table.values, table.names["event"], event == 1) or mentions(DEATH, end)
    opposites = [other for own, other in ((LOWER, UPPER), (UPPER, LOWER)) if mentions(own, end)]
    taken = {*table.names.values(), *table.trusted} - {table.names.get("censor_time")}
    others = [name for name in list(table.frame.columns)[:BOUNDS_TO_TRY] if name not in taken]
    named = [name for name in others if any(mentions(opposite, name) for opposite in opposites)]
    sample = replace(table, values=table.values[rows]) if len(rows) < len(time) else table
    time, had_event, censored = time[rows], event[rows] == 1, event[rows] == 0
    found = []
    for name, other in possible_times(sample, named if is_exact else others, time).items():
        if mentions(DEATH, name) or (name not in named and pd.Series(other).nunique() <= 2):  # a flag is no time
            continue
        for pair, (lower, upper) in {(name, end): (other, time), (end, name): (time, other)}.items():
            if _are_bounds(lower, upper, had_event, censored, name in named):
                support = (name in named) + max(0, rank_correlation(np.nan_to_num(lower[had_event]), upper[had_event]))
                is_open = ~(upper > lower) | (upper == np.fmax.reduce(upper))  # unlike an exit after an entry
                is_evident = support > 0.6 and censored.sum() >= 5 and is_open[censored].mean() >= 0.98
                found.append((support, pair, bool(is_evident and not mentions(ENTRY_TIME, pair[0]))))
    if found:
        raise _bounds_question(table, *max(found)[1:])


def _bounds_question(table: KeyedTable, pair: tuple[str, str], is_evident: bool) -> Question:
    """Offer data.interval: as the guess if it is evident, or else beside the reading as an entry and an exit."""
    layout, end, (left, right) = table.layout, table.names["time"], pair
    text = (
        f'the times seem to be interval-censored: each event lies between "{left}" and "{right}".\n'
        f'Taking either bound for the time would bias the risks. Only if "{end}" is the exact time can it be taken as '
        "it is."
    )
    if Feature.INTERVAL not in layout.supports:
        return Question(f"{text} {layout.kind.capitalize()} do not support {Feature.INTERVAL}.", [end])
    is_third_time = layout.censor_time and table.names.get("censor_time") not in pair
    if is_third_time or holds_dates(table.values, left) != holds_dates(table.values, right):
        return Question(f"{text}\nOtherwise put the bounds in two like columns, and name them in data.interval.", [end])
    if is_evident:
        return Question(text, [end], interval=pair)
    options: dict[str, dict] = {"those are the bounds of each event": {"interval": pair}}
    if not layout.entry:
        options[f'"{left}" is when a patient came under observation'] = {"entry": left, "time": right}
    return Question(text, [end], options)


def _are_bounds(lower: Floats, upper: Floats, had_event: Flags, censored: Flags, are_named: bool) -> bool:
    """Return whether each event lies between two times, while each of the censored has only one.

    Their upper bound is blank, a code such as 0, or a repeat. Two endpoints can repeat each other too. But visits are
    evenly spaced, and some events come before the first.
    """
    widths = (upper - np.nan_to_num(lower))[had_event & (~np.isnan(upper) | (not are_named))]
    if not (widths >= 0).all() or (lower < upper)[had_event].sum() < (CLEAR / 4 if are_named else CLEAR):
        return False
    if are_named or censored.sum() < 5:
        return are_named
    is_early = (lower[had_event] == 0).mean() > 0.15
    are_close = is_early or (lower > 0.3 * upper)[had_event].mean() > 0.5  # unlike an age, or the time in another unit
    are_visits = is_early or widths.std() < 0.6 * widths.mean()
    is_open = (lower >= 0) & (~(upper > 0) | (upper == lower)) | (np.isnan(lower) & (upper > 0) & is_early)
    is_blank = np.isnan(upper[censored]).mean() > 0.5
    return bool(are_close and is_open[censored].mean() >= 0.98 and (are_visits or is_blank))


def _discharges(table: KeyedTable, time: Floats, event: Floats) -> list[Question]:
    """Ask whether the "censored" left hospital alive, after which they cannot die there."""
    values, layout, names = table.values, table.layout, table.names
    if layout.competing == () or "competing" in names or Feature.COMPETING not in layout.supports:
        return []
    statuses, censored = values.categories(names["event"]), event == 0
    left, others = (list(statuses[rows].dropna().unique()) for rows in (censored, event != 1))
    if len(others) > 1:  # beside other ways of leaving, only a word shows that this is one more
        left = [label for label in left if fold(label) in ALIVE or mentions(LEFT_ALIVE, label)]
    if not left or (time[censored] < np.fmax.reduce(time[event == 1], initial=0)).mean() < 0.5:
        return []
    is_named = mentions(IN_HOSPITAL, names["event"]) or mentions(STAY, names["time"])
    is_named &= not any(mentions(OUT_OF_HOSPITAL, names[key]) for key in ("time", "event"))
    places = [name for name in list(values.frame.columns)[:COLUMNS_TO_COMPARE] if re.search("(?i)disch|dispos", name)]
    is_labelled = any(mentions(LEFT_ALIVE, label) for label in left)
    is_labelled |= any(_died_or_went_home(values.categories(name), event) for name in places)
    if not is_named and not is_labelled:
        return []
    text = (
        f'follow-up seems to end with a stay in hospital, so {listing(left)} in "{names["event"]}" is no censoring.\n'
        "One way of leaving competes with the other, as discharge alive does with death in hospital. Counted as a "
        "censoring, it makes the risks far too high."
    )
    causes = [*statuses[np.isnan(event)].dropna().unique(), *left]
    options: dict[str, dict] = {"those patients were only lost from sight": {"competing": []}}
    if is_labelled or is_death(values, names["event"], event == 1) or "expire" in names["event"].lower():
        return [Question(text, options=options, competing=causes)]
    return [Question(text, options={"those patients left in another way": {"competing": causes}} | options)]


def _died_or_went_home(places: pd.Categorical, event: Floats) -> bool:
    """Return whether a column of destinations says that every event was a death there, and that others went home."""
    of_events, of_others = (places[event == status].dropna().unique() for status in (1, 0))
    return len(of_events) > 0 and all(map(says_dead, of_events)) and any(mentions(LEFT_ALIVE, x) for x in of_others)
