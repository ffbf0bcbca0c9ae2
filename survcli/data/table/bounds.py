"""Some events are known only to lie between two times: interval censoring, left censoring and current status.

The bounds are the two columns of `data.interval`, or one time with a status that says on which side the event lies.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from survcli.arrays import Flags, Floats
from survcli.data.table.audit.follow_up import BOUNDS_TO_TRY, complete_rows
from survcli.data.table.audit.readings import EXACT_TIMES, Leak, Leaks, Verdict
from survcli.data.table.dates import holds_dates
from survcli.data.table.infer import possible_times
from survcli.data.table.layout import KeyedTable
from survcli.data.table.names import mentions, named_like_endpoint, words_of
from survcli.data.table.questions import Problems, Question
from survcli.data.table.statuses import (
    CENSORING_NAME,
    MAX_STATUSES,
    Endings,
    StatusColumn,
    described_outcome,
    read_status,
)
from survcli.disclosure import is_few, private
from survcli.errors import InputError, counted, listing
from survcli.outcomes import Feature, Outcome

EXACT, LEFT, INTERVAL, RIGHT = "exact", "left-censored", "interval-censored", "right-censored"
SIDES = {"left": LEFT, "interval": INTERVAL, "right": RIGHT}
SIDES |= dict.fromkeys(("exact", "none", "observed", "uncensored", "not"), EXACT)
CODINGS = {
    "R's Surv": {"0": RIGHT, "1": EXACT, "2": LEFT, "3": INTERVAL},
    "brms": {"-1": LEFT, "0": EXACT, "1": RIGHT, "2": INTERVAL},
}
STATUS_NAME = re.compile(rf"^(event|status|delta|observed|outcome|fail(ed|ure)?|e|d)$|^event|{CENSORING_NAME.pattern}")
NO_COMPETING = "Add data.competing=[] to count the other causes as censored."


@dataclass(frozen=True, kw_only=True)
class Bounded(Endings):
    """The statuses of a table whose times may be only bounds. Without a status column, every row counts as an event."""

    sides: np.ndarray  # each row's kind of censoring, or "" where only its bounds tell


def read_endings(table: KeyedTable) -> Endings:
    """Read the statuses, as `Bounded` ones if the keys or the labels say that the times are bounds."""
    layout, rows = table.layout, len(table.frame)
    if "event" not in table.names:
        return Bounded(np.ones(rows), sides=np.full(rows, ""))
    if table.names["event"] not in table.trusted and (stated := _stated_sides(table)):
        return stated
    status = read_status(table)
    if not (layout.interval or layout.current_status):
        return status
    if status.competing is not None:
        found = f'column "{table.names["event"]}" has the competing events {listing(status.competing.categories)}'
        raise InputError(f"{found}, which cannot go with {Feature.INTERVAL}.\n{NO_COMPETING}")
    sides = np.where(status.event == 1, LEFT, RIGHT) if layout.current_status else np.full(rows, "")
    return Bounded(status.event, sides=sides)


def _stated_sides(table: KeyedTable) -> Bounded | None:
    """Read a status such as none, left, right and interval. Ask if it could be a side of the body, or is a code."""
    layout, name = table.layout, table.names["event"]
    column = StatusColumn(table.values.protecting(["none"]), name)
    if not 0 < len(column.counts) <= MAX_STATUSES:
        return None
    _refuse_coded_sides(table, column)
    texts = {label: " ".join(words_of(label)) for label in column.counts}
    words = {label: re.sub(r" cens\w*$|(?<=left)cens\w*$", "", text) for label, text in texts.items()}
    plain = {0: RIGHT, 1: EXACT, None: ""}
    sides = {label: SIDES.get(word) or plain[described_outcome(label)] for label, word in words.items()}
    found, kinds = set(words.values()), [side for side in (LEFT, INTERVAL) if side in sides.values()]
    is_named = mentions(CENSORING_NAME, name) or any(re.match("left ?cens", text) for text in texts.values())
    is_clear = bool(is_named or layout.interval or found & {"exact", "interval"})
    has_sides = kinds and (is_clear or found & {"right", "none", "observed", "event"})
    if not (has_sides or (layout.interval and "right" in found and all(sides.values()))):
        return None
    text = f"{column.holds}, so some times seem to be {listing(kinds or [RIGHT])}"
    if Feature.INTERVAL not in layout.supports:
        raise Question(f"{text}, which {layout.kind} do not support.\nA bound is not the time of an event.", [name])
    if unread := [label for label, side in sides.items() if not side or (words[label], len(sides)) == ("none", 1)]:
        cure = f'"data.recode=[{name}:{unread[0]}={RIGHT}]", or else {EXACT}, {LEFT} or {INTERVAL}'
        raise Question(f"{text}.\nSay what {listing(unread)} means, as in {cure}.", [name])
    if not is_clear or ("none" in found and "right" not in found and not is_named):  # "none" may mean no event
        meaning = listing(f"{label} means {side}" for label, side in sides.items())
        recode = [f"{name}:{label}={side}" for label, side in sides.items() if label != side]
        raise Question(f"{text}.", [name], {meaning: {"recode": recode}})
    if layout.event_value or (layout.current_status and not {LEFT, RIGHT}.issuperset(sides.values())):
        key = "event_value" if layout.event_value else "current_status"
        raise Question(f"{text}.\nIt then says how each time is known, so leave out data.{key}.", [name])
    by_row = np.array([*sides.values(), ""])[column.labels.cat.codes]
    return Bounded(column.flags([label for label, side in sides.items() if side != RIGHT]), sides=by_row)


def _refuse_coded_sides(table: KeyedTable, column: StatusColumn) -> None:
    """Ask what codes such as 0 to 3 mean, since each package numbers the kinds of censoring in its own way."""
    layout, labels = table.layout, set(column.counts)
    is_coded = "-1" in labels and mentions(CENSORING_NAME, column.name)
    is_coded |= bool(layout.interval and not layout.event_value) and bool(labels & {"-1", "3"} or len(labels) > 2)
    options = {
        f"they are the codes of {package}, where {listing(f'{code} is {coding[code]}' for code in column.counts)}": {
            "recode": [f"{column.name}:{code}={coding[code]}" for code in column.counts]
        }
        for package, coding in CODINGS.items()
        if labels <= coding.keys()
    }
    if is_coded and options:
        cure = "\nThe bounds need no status, so you can also leave out data.event." * bool(layout.interval)
        text = f"{column.holds}, so some times seem to be {LEFT} or {INTERVAL}.{cure}"
        raise Question(text, [column.name], options if Feature.INTERVAL in layout.supports else {})


def read_bounds(table: KeyedTable, status: Bounded, times: Mapping[str, Floats]) -> tuple[Outcome, Flags]:
    """Return every row's bounds and event, and flags for the rows that have them."""
    names, entry, event = table.names, times.get("entry"), status.event
    _refuse_unsupported(table, "competing", "censor_time")
    if "left" not in names and (status.sides == INTERVAL).any():
        raise _other_bound(table, times["time"], status.sides == INTERVAL)
    left, right = times.get("left", times["time"]), times["time"]
    if "event" in names:
        left, right = _as_stated(status, left, right)
    else:
        event = np.where(np.isnan(left) & np.isnan(right), np.nan, ~np.isnan(right))
    problems = Problems(_impossible(table, left, right, entry))
    problems.stop()
    if "event" in names:
        problems += _contradictions(table, status, left, right, entry)
    earliest = np.zeros(len(left)) if entry is None else entry
    time = np.where((event == 1) | (right >= 0), right, np.where(left == 0, earliest, left))
    complete = complete_rows(table, time, entry, Endings(event), problems)
    problems.stop()
    return Outcome(time, event == 1, last_free=np.where(left > 0, left, earliest)), complete


def _as_stated(status: Bounded, left: Floats, right: Floats) -> tuple[Floats, Floats]:
    """Return the bounds with a blank for each open end. Beside a status, a row's one time may be in either column."""
    sides, censored = status.sides, status.event == 0
    single = np.isin(sides, [EXACT, LEFT, RIGHT])
    if (right[single] == 1).all() and (left[sides == LEFT] > 0).all():  # R's Surv fills its unused column with 1
        right = np.where(single & ~np.isnan(left), np.nan, right)
    left = np.where((censored | (sides == EXACT)) & np.isnan(left), right, left)
    right = np.where(np.isin(sides, [EXACT, LEFT]) & np.isnan(right) & (left > 0), left, right)
    left = np.where((sides == LEFT) & (left == right), np.nan, left)
    right = np.where(censored & ((right == left) | (right <= 0)), np.nan, right)
    codes = np.unique(right[censored & ~np.isnan(right)])
    is_a_code = len(codes) == 1 and codes[0] >= np.fmax.reduce(left)  # such as the end of the study
    return left, np.where(censored & is_a_code, np.nan, right)


def _impossible(table: KeyedTable, left: Floats, right: Floats, entry: Floats | None) -> Iterator[InputError]:
    """Refuse bounds that are negative, out of order, in two units, or before the entry."""
    frame, values, names = table.frame, table.values, table.names
    first, second = names.get("left", names["time"]), names["time"]
    for name, rows in ((first, left < 0), (second, right < 0)):
        if rows.any() and "start" in names:
            where = frame.where(rows, name)
            yield InputError(f'column "{name}" is before "{names["start"]}" in {where}.\nCorrect or remove those rows.')
        elif rows.any():
            yield values.unreadable(name, rows, f'column "{name}" holds a negative time in {frame.where(rows, name)}.')
    factors = {name: values.scales.get(name) for name in (first, second)}
    if len(set(factors.values())) > 1 and second not in table.trusted:
        factor = np.format_float_positional(max(filter(None, factors.values())), trim="-")
        text = f'data.scale converts "{first}" and "{second}" differently.\nBounds in one unit need one factor.'
        yield Question(text, [second], scale=[f"{name}={factor}" for name in factors if not factors[name]] or None)
    elif (rows := (right >= 0) & (right < left)).any():
        cause = f'the right bound "{second}" is before the left bound "{first}" in {frame.where(rows, second)}.'
        if not right[rows].any():
            yield values.unreadable(second, rows, cause)
        elif "event" not in names and (right[rows] == 1).all():
            yield InputError(f"{cause}\nIf the columns are from R's Surv, name its status in data.event.")
        elif rows.sum() > 10 * (right > left).sum():
            yield Question(f"{cause}\nThe two may be in the wrong order.", interval=(second, first))
        else:
            yield InputError(f"{cause}\nCorrect or remove those rows.")
    if entry is not None and (rows := (left > 0) & (left < entry)).any():
        yield InputError(
            f'column "{first}" is before "{names["entry"]}" (data.entry) in {frame.where(rows, first)}.\n'
            "A patient is free of the event at entry, so no bound is earlier. Both need the same origin and unit."
        )


def _contradictions(
    table: KeyedTable, status: Bounded, left: Floats, right: Floats, entry: Floats | None
) -> Iterator[InputError]:
    """Refuse a status that the bounds disagree with. With one column of times, it cannot."""
    name, sides, may_be_blank = table.names["event"], status.sides, table.layout.missing_outcome == "drop"
    faults = {
        "there was no event, but there is a right bound": (status.event == 0) & (right > 0),
        "there was an event, but there is no right bound": (status.event == 1) & (left >= 0) & np.isnan(right),
        "the time is exact, but the bounds differ": (sides == EXACT) & (left < right),
        f"the time is {LEFT}, but there is a left bound": (sides == LEFT) & (left > (0 if entry is None else entry)),
    }
    for fault, rows in faults.items():
        if "left" in table.names and rows.any() and not (may_be_blank and np.isnan(right[rows]).all()):
            yield InputError(
                f'"{name}" says that {fault}, in {table.frame.where(rows, table.names["time"])}.\n'
                "Correct those rows, or add data.event=null to go by the bounds alone. If the two columns are when "
                "observation began and ended, name them in data.entry and data.time instead."
            )


def _other_bound(table: KeyedTable, time: Floats, between: Flags) -> Question:
    """Return the question for a status that speaks of intervals beside one time, with the column that has the other."""
    name, found = table.names["time"], []
    for other, column in possible_times(table, table.others(BOUNDS_TO_TRY), time).items():
        is_unused = np.isnan(column + time) | (column == time) | np.isin(column, [0, 1])
        if is_unused[~between].all() and holds_dates(table.values, other) == holds_dates(table.values, name):
            found += [(name, other)] * bool((column > time)[between].all())
            found += [(other, name)] * bool((column < time)[between].all())
    return Question(
        f'by column "{table.names["event"]}", {counted(between.sum(), "row")} are {INTERVAL}, but "{name}" is only one '
        "bound.\nName both in data.interval=[LEFT,RIGHT].",
        interval=found[0] if len(found) == 1 and not between.all() else None,
    )


def checked_bounds(table: KeyedTable, outcome: Outcome) -> Outcome:
    """Say how the bounds of the rows in use were read. If all their events are exact, return a plain outcome."""
    names, inexact = table.names, outcome.in_interval
    columns = listing(f'"{names[key]}"' for key in ("left", "time", "event") if key in names)
    if not outcome.event.any():
        raise InputError(f"by {columns}, no row has an event with a time by which it happened.\nCheck those columns.")
    is_left = outcome.left_censored
    rows = {EXACT: outcome.exact_event, LEFT: is_left, INTERVAL: inexact & ~is_left, RIGHT: ~outcome.event}
    counts = {side: flags.sum() for side, flags in rows.items() if flags.any()}
    told = listing(private(f"{n} {side}") if is_few(n) else f"{n:,} {side}" for side, n in counts.items())
    is_asked_for = table.layout.interval or table.layout.current_status
    (table.remarks.note if is_asked_for else table.remarks.alert)(f"By {columns}, the times are {told}.")
    if "event" not in names and outcome.event.all() and names["time"] not in table.trusted:
        _question_no_censoring(table, EXACT in counts)
    if not inexact.any():
        return replace(outcome, last_free=None)
    _refuse_unsupported(table, "censor_at", "strata", "treatment")
    return outcome.without_events_at_zero()


def _question_no_censoring(table: KeyedTable, has_equal_bounds: bool) -> None:
    """Ask about a status beside bounds that make every row an event, since the censored may repeat their time."""
    text = f'every row has a right bound in "{table.names["time"]}", and so counts as an event'
    for name in table.others(BOUNDS_TO_TRY):
        is_named = mentions(STATUS_NAME, name) or named_like_endpoint(name)
        if is_named and len(table.frame.columns[name].unique()) in (2, 3, 4):
            raise Question(f'{text}.\n"{name}" may say which had none.', [table.names["time"]], event=name)
    if has_equal_bounds:
        table.remarks.alert(
            f"The table has no censored patient: {text}. If some had none, name the status in data.event."
        )


def _refuse_unsupported(table: KeyedTable, *keys: str) -> None:
    layout = table.layout
    cures = {
        "competing": NO_COMPETING,
        "censor_at": "Cutting an interval that spans that time would bias the risks. Add data.censor_at=null.",
        "censor_time": "Give the censored rows their time beside the others', and add data.censor_time=null.",
        "strata": "Train without it, so that the column is a covariate.",
        "treatment": "Add data.treatment=null, so that the column is a covariate.",
    }
    for key in keys:
        if getattr(layout, key) and getattr(layout, key) not in layout.interval:
            raise InputError(f"data.{key} cannot go with {Feature.INTERVAL}.\n{cures[key]}")
    if "censor_at" in keys and layout.schema_ and layout.schema_.causes:
        raise InputError(f"the model allows for competing events, which cannot go with {Feature.INTERVAL}.")


def beside_bounds(leaks: Leaks) -> Leaks:
    """Settle the columns that restate the bounds, such as a status or a midpoint, which such tables usually have."""
    return {
        name: Leak(Verdict.EVIDENT, leak.reason)
        if leak.verdict == Verdict.RESTATED or any(each.assumption == EXACT_TIMES for each in leak.readings)
        else leak
        for name, leak in leaks.items()
    }
