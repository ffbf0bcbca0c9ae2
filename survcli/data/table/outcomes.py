"""A table's outcome is its times and events, with any entries and weights, or its targets. None is imputed.

`for_training` and `for_validation` end follow-up at `data.censor_at`, and name the causes that are left. They come
after the audit, which needs the times as they were recorded.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from survcli.arrays import Flags, Floats
from survcli.cohort import Cohort, Remarks, VisitCohort
from survcli.data.table.audit.follow_up import checked_time, refuse_coded_times, refuse_impossible_dates
from survcli.data.table.bounds import Bounded, checked_bounds, read_bounds, read_endings
from survcli.data.table.dates import date_of, day_of, days_since_epoch, holds_dates
from survcli.data.table.labels import label_key
from survcli.data.table.layout import KeyedTable, Layout
from survcli.data.table.names import words_of
from survcli.data.table.questions import Problems, Question, typed_key
from survcli.data.table.read.frame import Frame
from survcli.data.table.schema import Schema, time_scale
from survcli.data.table.statuses import at_its_own_time
from survcli.data.table.values import MANY_NUMBERS, Values
from survcli.disclosure import FEWEST_SHOWN, private, rare_labels
from survcli.errors import InputError, counted, listing
from survcli.outcomes import Outcome
from survcli.time_units import DAYS, duration

NEEDS_DATES = "data.censor_time is a date, so data.start and data.time must hold dates.\nName those columns."

FEW_EVENTS_OF_A_CAUSE = 10
MAX_CAUSES = 10
POOLED = "other causes"
# A cause that is named in these words alone says nothing of who had it, and the report uses them too.
GENERAL_WORDS = {"competing", "event", "risk", "death", "dead", "died", "of", "other", "cause", "causes", "treatment"}


def read_outcome(values: Values, layout: Layout, remarks: Remarks) -> tuple[Outcome, Flags]:
    """Return the outcome of the rows that have one, and flags for those rows. `data.censor_at` is not yet applied."""
    table = KeyedTable(values, layout, remarks)
    problems, names = Problems(), table.names
    if not layout.interval:
        layout.require("time", "event")
    if len(set(names.values())) < len(names):
        keys = dict.fromkeys("interval" if layout.interval and key in ("left", "time") else key for key in names)
        raise InputError(f"{', '.join(f'data.{key}' for key in keys)} must name different columns.")
    with problems.collecting():
        status = read_endings(table)
    with problems.collecting():
        times = _read_times(table, names)
    problems.stop()

    if layout.missing_outcome == "censored":
        remarks.note(f"{counted(np.isnan(status.of_any_cause).sum(), 'row')} with no status count as censored.")
        status = replace(status, event=np.nan_to_num(status.event))
    if isinstance(status, Bounded):
        bounds, complete = read_bounds(table, status, times)
        time, last_free, status = bounds.time, bounds.last_free, replace(status, event=bounds.event.astype(float))
    else:
        (time, complete), last_free = checked_time(table, status, times), None
    if "competing" in names:
        status = at_its_own_time(table, status, time)
    entry, weight = times.get("entry"), None
    if entry is not None:
        with problems.collecting():
            complete &= _rows_at_risk(table, np.where(complete, entry, np.nan), time, status.of_any_cause == 1)
    if "weight" in names:
        with problems.collecting():
            weight = _read_weights(table, complete)
            complete &= weight > 0
    problems.stop()
    if layout.treatment:
        untold = complete & values.categories(values.frame.find(layout.treatment, "data.treatment")).isna()
        if untold.any():
            remarks.note(f"Left out {counted(untold.sum(), 'row')} without a treatment, which is never imputed.")
        complete &= ~untold
    outcome = Outcome(time, status.event == 1, entry=entry, weight=weight, competing=status.competing)
    outcome = replace(outcome, last_free=last_free)[complete]
    outcome = replace(outcome, competing=causes_that_occur(outcome.competing))
    if last_free is not None:
        outcome = checked_bounds(table, outcome)
    _check_usable(outcome, names["time"], remarks)
    return outcome, complete


def _check_usable(outcome: Outcome, time_column: str, remarks: Remarks) -> None:
    if not outcome.event.any():
        raise InputError(f'column "{time_column}" is missing for every event, which leaves no events.')
    if np.ptp(outcome.at_midpoints().time) == 0:
        raise InputError(
            f'column "{time_column}" has one value, {outcome.time[0]:g}, so no patient outlives another.\n'
            "Set data.time to the column with each patient's own time to the event or to the last contact."
        )
    if zeros := (outcome.time == 0).sum():
        remarks.note(
            f"Kept {counted(zeros, 'row')} with a time of zero. A loss that needs its logarithm puts them at "
            "half the shortest positive training time."
        )


def _rows_at_risk(table: KeyedTable, entry: Floats, time: Floats, ended: Flags) -> Flags:
    """Flag the rows that are observed for some time. `ended` flags those with an event of any cause."""
    frame, name = table.frame, table.names["entry"]
    _refuse_negative(frame, name, entry)
    cure = "Correct or remove those rows. data.entry and data.time need the same origin and unit."
    frame.refuse(entry > time, name, "(data.entry) is after the end of follow-up", cure)
    empty = entry == time
    if (empty & ended).any() and table.layout.missing_outcome != "drop":
        raise Question(
            f'an event happens at the very time of entry in {frame.where(empty & ended, name)}, but by "{name}" '
            "(data.entry) a row is at risk only after it.\nTo count those events, move their time a little later, "
            "such as by half a day. Otherwise they can be left out.",
            missing_outcome="drop",
        )
    if empty.any():
        events = f", with {counted((empty & ended).sum(), 'event')}" if (empty & ended).any() else ""
        table.remarks.note(f"Left out {counted(empty.sum(), 'row')} whose follow-up ends at entry{events}.")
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
    from_start = layout.subtract_start or bool(layout.start and frame.matches(layout.start))
    return _free_until(KeyedTable(values, layout, remarks), name, "data.entry", from_start)


def times_survived(values: Values, layout: Layout, remarks: Remarks) -> Floats:
    """Return how long each new patient has been free of the event. The time column is read as in training."""
    frame = values.frame
    name = frame.find(str(layout.survived_), "--survived")
    is_as_trained = name in frame.present([layout.time, *layout.interval, layout.entry]) or holds_dates(values, name)
    if not (is_as_trained or name in values.scales or name in layout.trusted(frame)):
        _check_unit_survived(values, layout, name)
        unit = layout.time_unit or f'the unit of "{layout.time_column}"'
        remarks.note(f'Column "{name}" (--survived) is taken to be in {unit}.')
    from_start = layout.subtract_start and name in frame.present([layout.time, *layout.interval])
    return _free_until(KeyedTable(values, layout, remarks), name, "--survived", from_start)


def _check_unit_survived(values: Values, layout: Layout, name: str) -> None:
    """Ask about a column that may not be in the model's unit. Unlike a cohort's times, its values cannot tell."""
    stated, unit = values.stated_time_unit(name), layout.time_unit
    if stated and unit and stated != unit:
        raise Question(
            f'column "{name}" (--survived) seems to be in {stated}, and the model\'s times are in {unit}.\n'
            "It can be converted.",
            trust=[name],
            scale=[f"{name}={DAYS[stated] / DAYS[unit]:.8f}".rstrip("0").rstrip(".")],
        )
    for column, _, factor in (item.rpartition("=") for item in layout.scale):
        if column.strip() == layout.time_column and not (stated and unit):
            raise Question(
                f'the model\'s times are "{column}" multiplied by {factor}, and "{name}" (--survived) is not.\n'
                "If the two columns have one unit, it needs that factor too.",
                trust=[name],
                scale=[f"{name}={factor}"],
            )


def _free_until(table: KeyedTable, name: str, key: str, from_start: bool) -> Floats:
    """Read the column that a key names, less the column of starts if it holds dates or is counted `from_start`."""
    layout, frame, remarks, names = table.layout, table.values.frame, table.remarks, {"entry": name}
    if layout.start and (from_start or holds_dates(table.values, name)):
        names["start"] = frame.find(layout.start, "data.start")
    entry, earliest = _read_times(table, names)["entry"], (layout.schema_ or Schema()).earliest_entry
    cure = "Fill in the time at which each patient is known to be free of the event."
    frame.refuse(np.isnan(entry), name, f"({key}) gives no time", cure)
    _refuse_negative(frame, name, entry, key)
    if earliest and (early := entry < earliest).any():
        remarks.alert(
            f'No patient was observed before {earliest:g} in training, but "{name}" is earlier in '
            f"{private(frame.where(early, name))}. Those curves leave out the risk until then."
        )
    return entry


def _read_weights(table: KeyedTable, used: Flags) -> Floats:
    """Return each row's weight. Those of the `used` rows must be finite, and not negative."""
    name, remarks = table.names["weight"], table.remarks
    weight = table.values.numbers_and_text(name)[0]
    fault = "(data.weight) is blank, negative or not a finite number"
    table.frame.refuse(used & ~(weight >= 0), name, fault, "Give each row a weight; 0 leaves it out.")
    if not (weight[used] > 0).any():
        raise InputError(f'column "{name}" (data.weight) is 0 in every row.\nName another column.')
    if zeros := (weight[used] == 0).sum():
        remarks.note(f"Left out {counted(zeros, 'row')} with a weight of 0.")
    kept = weight[used & (weight > 0)]
    remarks.note(f'The rows are weighted by "{name}", which runs from {kept.min():.4g} to {kept.max():.4g}.')
    return weight


def _refuse_negative(frame: Frame, name: str, entry: Floats, key: str = "data.entry") -> None:
    cure = "Correct those rows. A patient who is observed from the start enters at time zero."
    frame.refuse(entry < 0, name, f"({key}) is before time zero", cure)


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


def _read_times(table: KeyedTable, names: Mapping[str, str]) -> dict[str, Floats]:
    """Return the durations up to those of `time`, `left`, `censor_time` and `entry` that `names` has, by key.

    With a closing date, the duration up to it is under "closing".
    """
    ends = {key: names[key] for key in ("time", "left", "censor_time", "entry") if key in names}
    if "start" in names:
        return _since_the_start(table, names["start"], ends)
    if table.layout.closing_date and "time" in ends:
        raise InputError(NEEDS_DATES)
    for name in ends.values():
        if holds_dates(table.values, name):
            origin = "that is time zero, such as birth or diagnosis" if "entry" in ends else "on which follow-up began"
            raise InputError(
                f'column "{name}" holds dates, and a time is a duration.\n'
                f"Add data.start= with the column of the date {origin}."
            )
    refuse_coded_times(table, ends.values())
    if table.layout.schema_ is None:  # a later table's times are checked against those of training
        _alert_to_other_units(table, ends.values())
    return {key: table.values.numbers(name) for key, name in ends.items()}


def _alert_to_other_units(table: KeyedTable, columns: Iterable[str]) -> None:
    """Say so if the columns of times, or `data.time_unit`, disagree on the unit."""
    values, trusted = table.values, table.layout.trusted(table.values.frame)
    units = {f'"{name}"': values.stated_time_unit(name) for name in columns if name not in trusted}
    units = {source: unit for source, unit in (units | {"data.time_unit": table.layout.time_unit}).items() if unit}
    if len(set(units.values())) > 1:
        table.remarks.alert(
            f"The unit of time is in doubt: {listing(f'{source} says {unit}' for source, unit in units.items())}. "
            "Nothing was converted. Convert a column with data.scale, or list it in data.trust if its name misleads."
        )


def _since_the_start(table: KeyedTable, start: str, ends: dict[str, str]) -> dict[str, Floats]:
    values, layout, remarks = table.values, table.layout, table.remarks
    unit, durations = layout.time_unit or "days", {}
    end = f'{ends["left"]}" and "{ends["time"]}' if "left" in ends else next(iter(ends.values()))
    if "entry" in ends and holds_dates(values, start) and not holds_dates(values, ends["entry"]):
        name = ends.pop("entry")
        durations["entry"] = values.numbers(name)
        remarks.note(f'Column "{name}" (data.entry) holds numbers, which are taken for {unit} since "{start}".')
        if not ends:
            return durations
    columns = [start, *ends.values()]
    if days := days_since_epoch(values, columns, layout.date_order, layout.subtract_start):
        refuse_impossible_dates(table, dict(zip(columns, days, strict=True)))
        remarks.note(f'Time runs from "{start}" to "{end}", in {unit}.')
        if not (days[1] % 1 > 0).any():  # against a date, a time of day says nothing
            days = [np.floor(column) for column in days]
        stops = dict(zip(ends, days[1:], strict=True))
        if layout.closing_date and "time" in ends:
            stops["closing"] = _closing(table, layout.closing_date, dict(zip(columns, days, strict=True)))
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
    refuse_coded_times(table, columns)
    caveat = "" if layout.entry else "; it is not delayed entry"
    remarks.note(f'Time runs from "{start}" to "{end}", in their own unit{caveat}.')
    return {key: values.numbers(name) - values.numbers(start) for key, name in ends.items()}


def _closing(table: KeyedTable, date: str, days: Mapping[str, Floats]) -> Floats:
    """Return the closing date for every row. Past it, only those who had an event would be followed."""
    closing = day_of(date, "data.censor_time")
    for name, column in days.items():
        if (later := np.floor(column) > closing).any():
            cure = f"Correct those rows, or set data.censor_time to {date_of(column[later].max())} or later."
            table.frame.refuse(later, name, f"is after the closing date {date}", cure)
    table.remarks.note(f"Censored rows without an end date are followed until {date}.")
    return np.full(len(table.frame), closing)


def for_training(cohort: Cohort, schema: Schema, layout: Layout, remarks: Remarks) -> tuple[Cohort, Schema]:
    """Return the cohort to analyse, and the schema with what a new table's outcome is compared with."""
    if not isinstance(cohort.observed, Outcome):
        return cohort, schema
    if cohort.observed.competing is not None:
        rare = rare_labels(pd.Series(cohort.observed.competing), cohort.people)
        schema = schema.replace(rare_causes=[label for label in rare if not GENERAL_WORDS.issuperset(words_of(label))])
    follow_up, event_rate = time_scale(cohort)
    cohort = censored_at(cohort, layout.censor_at, layout.trained_on(schema).time_unit, remarks)
    causes = _pooled_causes(cohort.stratified_by(None), remarks)
    earliest = None if cohort.entry is None else float(cohort.entry.min())
    schema = schema.replace(follow_up=follow_up, event_rate=event_rate, earliest_entry=earliest, causes=causes)
    return _with_causes(cohort, causes), schema


def for_validation(cohort: Cohort, layout: Layout, remarks: Remarks) -> Cohort:
    """Return a new cohort with its follow-up ended, and its causes named, as in training."""
    if not isinstance(cohort.observed, Outcome):
        return cohort
    cohort = censored_at(cohort, layout.censor_at, layout.time_unit, remarks)
    known, competing = layout.schema_.causes if layout.schema_ else {}, cohort.stratified_by(None).competing
    if competing is None:
        if known:
            remarks.alert(
                "The model allows for competing events, but these patients have none. If such events were recorded as "
                "censorings, the observed risks are too high to be compared with the model's."
            )
        return cohort
    if not known:
        raise InputError(
            "the model was trained without competing risks, so it predicts no cumulative incidence.\n"
            "Add data.competing=[] to count the other causes as censored, or train again with data.competing."
        )
    by_key, causes = {label_key(label): cause for label, cause in known.items()}, list(dict.fromkeys(known.values()))
    otherwise = causes[0] if len(causes) == 1 else POOLED if POOLED in causes else ""
    found = {label: by_key.get(label_key(label), otherwise) for label in competing.categories}
    if new := [label for label, cause in found.items() if not cause]:
        raise InputError(
            f'column "{layout.event}" has the competing cause {listing(new)}, but the model knows only '
            f'{listing(known)}.\nSay which cause each is, as in "data.recode=[{layout.event}:{new[0]}={causes[0]}]".'
        )
    return _with_causes(cohort, found, causes)


def censored_at(cohort: Cohort, end: float | None, unit: str | None, remarks: Remarks) -> Cohort:
    """End all follow-up at `end`. An event at that very time stays an event."""
    if end is None:
        return cohort
    outcome = cohort.stratified_by(None)
    beyond, competing = outcome.time > end, outcome.competing
    if competing is not None:
        competing = competing.copy()
        competing[beyond] = None
        competing = causes_that_occur(competing)
    cut = replace(outcome, time=np.minimum(outcome.time, end), event=outcome.event & ~beyond, competing=competing)
    if not cut.event.any():
        raise InputError(
            f"data.censor_at={end:g} leaves no events: the first is at {outcome.time[outcome.event].min():g}.\n"
            "Give a later time, in the unit of data.time."
        )
    starts = cohort.visit if isinstance(cohort, VisitCohort) else outcome.entry
    kept = np.ones(len(cohort), bool) if starts is None else starts < end
    remarks.note(
        f"Follow-up ends at {duration(end, unit)} (data.censor_at), which censors "
        f"{counted(cohort.ids[beyond & kept].nunique(), 'patient')}."
    )
    if not kept.all():
        remarks.note(f"Left out {counted((~kept).sum(), 'row')} that began at or after {duration(end, unit)}.")
    return replace(cohort, observed=cut)[kept]


def _pooled_causes(outcome: Outcome, remarks: Remarks) -> dict[str, str]:
    """Return the cause under which each competing label is modelled. Rare labels share one."""
    if outcome.competing is None:
        return {}
    counts = outcome.competing.value_counts()
    ranked = counts.sort_values(ascending=False, kind="stable")
    own = list(ranked.index[ranked >= FEW_EVENTS_OF_A_CAUSE])
    if len(ranked) > MAX_CAUSES:
        own = own[: MAX_CAUSES - 1]
    if 0 < ranked.drop(own).sum() < FEW_EVENTS_OF_A_CAUSE:  # the pool itself would be too small
        own = own[:-1]
    rare = [label for label in counts.index if label not in own]
    if len(rare) < 2:
        if counts.sum() < FEW_EVENTS_OF_A_CAUSE:
            remarks.note(f"With {counted(counts.sum(), 'competing event')}, the competing risk is estimated poorly.")
        return {label: label for label in counts.index}
    named = listing(private(label) if counts[label] < FEWEST_SHOWN else label for label in rare)
    remarks.note(f'The competing causes {named} are pooled as "{POOLED}", since some have few events.')
    return {label: label for label in counts.index if label in own} | dict.fromkeys(rare, POOLED)


def _with_causes(cohort: Cohort, causes: dict[str, str], order: list[str] | None = None) -> Cohort:
    """Rename each competing label to its cause."""
    outcome = cohort.stratified_by(None)
    if outcome.competing is None:
        return cohort
    order = order or list(dict.fromkeys(causes.values()))
    codes = np.array([*(order.index(causes[label]) for label in outcome.competing.categories), -1])
    competing = pd.Categorical.from_codes(codes[outcome.competing.codes], pd.Index(order, dtype=str))
    return replace(cohort, observed=replace(outcome, competing=competing))


def causes_that_occur(competing: pd.Categorical | None) -> pd.Categorical | None:
    """Return the competing causes without those that no row has, or None if that leaves none."""
    return None if competing is None or competing.isna().all() else competing.remove_unused_categories()
