"""Is a covariate part of the outcome? A model that is given one scores far too well, and is of no use to anyone."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats, Indices
from survcli.data.table.audit import evidence
from survcli.data.table.audit.evidence import CLEAR, MAX_BANDS, MIN_ROWS, Evidence, as_numbers, rank_correlation
from survcli.data.table.audit.readings import ONLY_FOR_SURVIVORS, Leak, Leaks, Verdict, as_design, survey_units
from survcli.data.table.names import AT_LAST_CONTACT, endpoint_stem, fold, mentions, named_like_endpoint, own_words
from survcli.data.table.statuses import ALIVE, described_outcome
from survcli.outcomes import Outcome

NO_EVENT_WORDS = (*ALIVE, "censored", "diseasefree", "disease free")
SETTLED = Verdict.EVIDENT, Verdict.RESTATED
WHO = {True: "who had the event", False: "who did not have the event"}
LATER = re.compile(r"outcome|response|follow ?up|\bfu\b|new tumou?r|progressive disease|complete remission|^(cr|pd)$")


def target_leaks(table: pd.DataFrame, targets: pd.DataFrame) -> Leaks:
    rows = evidence.sample_rows(np.zeros(len(table), bool))
    table, leaks = table.iloc[rows], {}
    for target, column in targets.iloc[rows].items():
        for name, covariate in table.items():
            if evidence.restates_target(as_numbers(covariate), as_numbers(column)):
                leaks[name] = Leak(Verdict.RESTATED, f'restates "{target}"')
    return leaks


def cohort_leaks(table: pd.DataFrame, outcome: Outcome, patients: Indices, settled: Collection[str] = ()) -> Leaks:
    """Return the columns of `table` that look like part of the outcome.

    Start/stop rows must be sorted by patient and then by time. `settled` names the columns that the user has already
    ruled in or out.
    """
    search = partial(_outcome_leaks, settled=settled)
    if not are_histories(outcome, patients):
        return _for_each_cause(search, table, outcome)
    continues = np.append(False, patients[1:] == patients[:-1])
    # A column that never changes describes the patient, so it is compared with the patient's whole follow-up.
    changing = [name for name, column in table.items() if _changes(as_numbers(column), continues)]
    leaks = _for_each_cause(search, table[~continues].drop(columns=changing), _whole_histories(outcome, continues))
    for name, leak in leaks.items():
        if leak.verdict == Verdict.RESTATED:  # the rows fit together, so the keys name the right columns
            leaks[name] = replace(leak, verdict=Verdict.EVIDENT)
    return leaks | _for_each_cause(_changing_leaks, table[changing], outcome)


def are_histories(outcome: Outcome, patients: Indices) -> bool:
    """Return whether some patients have several rows, each of which starts once the one before has stopped."""
    same = patients[1:] == patients[:-1]
    return outcome.entry is not None and bool(same.any() and (outcome.entry[1:] >= outcome.time[:-1])[same].all())


def _for_each_cause(search: Callable[[Evidence], Leaks], table: pd.DataFrame, outcome: Outcome) -> Leaks:
    """Search with the event of interest as the event, then with any event, and then with the competing ones."""
    if len(table) < MIN_ROWS or table.empty:
        return {}
    leaks = search(Evidence(table, outcome))
    if outcome.competing is None:
        return leaks
    for event, wording in ((outcome.any_event, "an event of any cause"), (outcome.competed, "a competing event")):
        for name, leak in search(Evidence(table, replace(outcome, event=event))).items():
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


def _outcome_leaks(columns: Evidence, settled: Collection[str]) -> Leaks:
    """Return the columns that look like part of the outcome or of the design, in the table's order."""
    leaks = {name: leak for name in columns.numbers if (leak := _judge(columns, name))}
    design = {name: found for name in columns.numbers if (found := as_design(columns, name, leaks.get(name)))}
    leaks = {name: leak for name, leak in leaks.items() if name not in design}
    for name in [name for name in columns.other_times if name not in design]:
        leaks |= _with_its_status(columns, name, leaks, settled)
    for outcome in columns.time_scales:
        for name, other in evidence.pairs_that_give_the_time(
            columns.table.drop(columns=[*leaks, *design]), outcome
        ).items():
            leaks[name] = Leak(Verdict.EVIDENT, f'gives the time together with "{other}"')
    leaks = _siblings(columns, [name for name in leaks if leaks[name].verdict != Verdict.ODD]) | leaks
    leaks |= design | survey_units(columns, design)
    return {name: leaks[name] for name in columns.numbers if name in leaks}


def _changing_leaks(columns: Evidence) -> Leaks:
    """Return those of the columns that change between start/stop rows which tell how or when their own row ends.

    Such a covariate may rightly record an earlier event, or be measured only in survivors, so neither is a fault.
    """
    leaks = {name: _restates(columns, name) or _agrees(columns, name) for name in columns.numbers}
    for name in filter(columns.divides_the_events, columns.numbers):
        codes = columns.codes[name]  # If they divide all rows by time, those who are at risk together share a value.
        flatters = not evidence.divides_the_events(codes, replace(columns.outcome, event=codes >= 0))
        leaks[name] = leaks[name] or Leak(Verdict.EVIDENT, "only numbers the periods of follow-up", flatters=flatters)
    return {name: leak for name, leak in leaks.items() if leak}


def _judge(columns: Evidence, name: str) -> Leak | None:
    """Judge one column by itself, from the clearest evidence to the weakest."""
    filled, is_named = columns.codes[name] >= 0, named_like_endpoint(name)
    # A few values may be derived from the outcome, as "died within a year" is. But a make may fix a lifetime too.
    verdict = Verdict.OPEN if columns.codes[name].max() < MAX_BANDS and not is_named else Verdict.EVIDENT
    leak, divides = _restates(columns, name), columns.divides_the_events(name)
    if leak and not (divides and leak.is_status):
        return leak
    if (time := columns.other_times.get(name)) and time.coincides:
        return Leak(verdict, f"equals the time in {time.same.sum() / filled.sum():.0%} of its rows")
    if time:
        side = "below" if time.is_later else "above"
        return Leak(Verdict.EVIDENT if is_named else Verdict.DOUBTFUL, f"runs up to the time but never {side} it")
    if divides:
        return Leak(verdict, "tells the early events from the late ones")
    if leak := _value_of_one_status(columns, name, is_named) or _agrees(columns, name) or _blanks(columns, ~filled):
        return leak
    if is_named and columns.goes_with_the_outcome(name):
        return Leak(Verdict.DOUBTFUL, "is named like an endpoint, and goes with the outcome")
    if mentions(AT_LAST_CONTACT, name):
        return Leak(Verdict.DOUBTFUL, "is named like a field of a follow-up form")
    return None


def _restates(columns: Evidence, name: str) -> Leak | None:
    """Judge whether a column is the outcome over again, by its blanks, its values or its labels."""
    event, filled = columns.outcome.event, columns.codes[name] >= 0
    if filled.any() and not filled.all():
        for status, who in WHO.items():
            is_exact = (filled == (event == status)).all() and min(filled.sum(), (~filled).sum()) >= 5
            if is_exact or columns.lacks(filled, events=not status, clear=7) or columns.is_pure(filled, status):
                return Leak(Verdict.EVIDENT, f"is filled only for patients {who}")
        if evidence.agrees_with_event(filled, event):
            return Leak(Verdict.EVIDENT, "tells by being blank who had the event")
    if evidence.determines_event(columns.numbers[name], event, name in columns.categories):
        return Leak(Verdict.RESTATED, "determines the event", is_status=True)
    if columns.follows_time(name):
        return Leak(Verdict.RESTATED, "follows the time")
    labels = columns.categories.get(name, [])  # such as Alive and Dead, or 0:DiseaseFree and 1:Recurred
    says_none = any(fold(label).rpartition(":")[2].strip() in NO_EVENT_WORDS for label in labels)
    if says_none and len(labels) <= evidence.MAX_STATUS_LEVELS and 1 in map(described_outcome, labels):
        return Leak(Verdict.EVIDENT, "holds the status of an endpoint")
    return None


def _agrees(columns: Evidence, name: str) -> Leak | None:
    codes, event = columns.codes[name], columns.outcome.event
    if name in columns.statuses and evidence.agrees_with_event(codes[codes >= 0] == 0, event[codes >= 0]):
        return Leak(Verdict.DOUBTFUL, "nearly always agrees with the event", is_status=True)
    return None


def _blanks(columns: Evidence, blank: Flags) -> Leak | None:
    """Judge what a column's blanks give away, since a model sees them too."""
    if blank.all() or not blank.any():
        return None
    if columns.only_survivors(~blank):
        return ONLY_FOR_SURVIVORS
    for status, who in WHO.items():
        if columns.lacks(blank, events=not status):
            return Leak(Verdict.DOUBTFUL, f"is blank only for patients {who}")
    return None


def _value_of_one_status(columns: Evidence, name: str, is_named: bool) -> Leak | None:
    """Judge the rows that differ from the one value that nearly all patients of the other status have."""
    event, codes = columns.outcome.event, columns.codes[name]
    if event.all() or not event.any():
        return None
    for status, who in WHO.items():
        counts = np.bincount(codes[event != status] + 1)
        if counts.max() < 0.95 * counts.sum():
            continue
        group = (codes >= 0) & (codes + 1 != counts.argmax())
        share = (group & (event == status)).sum() / (event == status).sum()
        is_suspect = is_named or (share >= 0.5 and columns.is_pure(group, status))
        if not columns.lacks(group, not status, CLEAR / 3 if is_suspect else CLEAR):
            continue
        reason = f"has a value that occurs only in patients {who}"
        if is_named:
            return Leak(Verdict.EVIDENT, reason, is_status=True)
        # A group can be truly free of risk, as after a cure, so it takes more of the censored to raise a doubt.
        if share >= (0.2 if status else 0.6):
            return Leak(Verdict.DOUBTFUL, reason, is_status=True)
        if share >= 0.2:
            return Leak(Verdict.ODD, reason, is_status=True)
    return None


def _with_its_status(columns: Evidence, name: str, leaks: Leaks, settled: Collection[str]) -> Leaks:
    """Find the status that belongs to another endpoint's time. Finding it settles the time too."""
    time, stem, event = columns.other_times[name], endpoint_stem(name), columns.outcome.event
    scores = {each: evidence.goes_with_other_time(columns.codes[each], time.same, event) for each in columns.statuses}
    found = [each for each, score in scores.items() if score and score == max(scores.values())]
    found = [] if time.is_later else found
    named = [each for each in columns.statuses if stem and endpoint_stem(each) == stem]
    found += named or [each for each in columns.statuses if named_like_endpoint(each)]
    # A status that implies the event belongs to some other endpoint, and so is no longer in doubt.
    found += [each for each in columns.statuses if each in leaks and leaks[each].is_status]
    changed = {each: Leak(Verdict.EVIDENT, f'is the status that goes with "{name}"') for each in found}
    if found:
        changed[name] = replace(leaks[name], verdict=Verdict.EVIDENT)
        return changed | {each: leak for each, leak in leaks.items() if leak.verdict in SETTLED}
    binary = [each for each in columns.statuses if columns.codes[each].max() == 1]
    is_follow_up = time.is_later and time.coincides and (columns.codes[name] >= 0).mean() > 0.9
    # Under competing risks, its status is the competing event.
    is_known = columns.outcome.competing is not None or any(each in leaks or each in settled for each in binary)
    if is_follow_up and not is_known and (guess := _likeliest_status(columns, name, binary)):
        return {guess: Leak(Verdict.DOUBTFUL, f'may be the status that goes with "{name}"')}
    return {}


def _siblings(columns: Evidence, leaks: list[str]) -> Leaks:
    """Find the other columns of the follow-up form that the `leaks` are from, which alone would show nothing.

    Such a column has a value only where the leak is filled, says where that is, starts with the leak's words, or
    speaks of a later time.
    """
    found: Leaks = {}
    for leak, name in product(leaks, columns.codes):
        filled, stem = columns.codes[leak] >= 0, own_words(leak)[:2]
        # A grave risk factor may occur only where a cause of death is filled.
        marks = [mark for mark in columns.marks(name) if filled[mark].all() and not columns.outcome.event[mark].all()]
        is_nested = any(filled.mean() < min(0.6, np.exp(-CLEAR / mark.sum())) for mark in marks)
        marks_it = any(abs(rank_correlation(filled, mark)) > 0.8 for mark in columns.marks(name))
        labels = columns.categories.get(name, [])[:MAX_BANDS]
        is_later = mentions(LATER, name) or sum(mentions(LATER, label) for label in labels) > 1
        if is_nested or marks_it or is_later or (len(stem) == 2 and own_words(name)[:2] == stem):
            found.setdefault(name, Leak(Verdict.DOUBTFUL, f'may have been recorded together with "{leak}"'))
    return found


def _likeliest_status(columns: Evidence, time_name: str, binary: list[str]) -> str | None:
    """Return a column that could be the status of a longer follow-up, which no rule ties to the outcome."""
    order, time = list(columns.numbers), columns.numbers[time_name]

    def support(name: str) -> float:
        status = columns.numbers[name]
        related = abs(rank_correlation(status, time))
        related += abs(rank_correlation(status, columns.outcome.event))
        return related + 0.1 * (abs(order.index(name) - order.index(time_name)) == 1)

    return max((name for name in binary if support(name) > 0.1), key=support, default=None)
