"""Is a covariate part of the outcome? A model that is given one scores far too well, and is of no use to anyone."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats, Indices
from survcli.data.table.audit import restated
from survcli.data.table.audit.other_statuses import (
    CLEAR,
    Expected,
    agrees_with_event,
    divides_the_events,
    goes_with_other_time,
    odds_ratio,
    unlike_the_usual,
)
from survcli.data.table.audit.other_times import OtherTime, as_other_time, pairs_that_give_the_time
from survcli.data.table.audit.restated import as_numbers, rank_correlation
from survcli.data.table.audit.screening import most_related, sample_rows
from survcli.data.table.audit.verdicts import ENTRY, ONLY_FOR_SURVIVORS, Leak, Verdict
from survcli.data.table.names import ENTRY_TIME, endpoint_stem, fold, mentions, named_like_endpoint
from survcli.data.table.statuses import ALIVE, described_outcome
from survcli.outcomes import Outcome

MAX_STATUS_LEVELS = 4
MAX_BANDS = 10
NO_EVENT_WORDS = (*ALIVE, "censored", "diseasefree", "disease free")


def target_leaks(table: pd.DataFrame, targets: pd.DataFrame) -> dict[str, Leak]:
    rows = sample_rows(np.zeros(len(table), bool))
    table, leaks = table.iloc[rows], {}
    for target, column in targets.iloc[rows].items():
        for name, covariate in table.items():
            if restated.restates_target(as_numbers(covariate), as_numbers(column)):
                leaks[name] = Leak(Verdict.RESTATED, f'restates "{target}"')
    return leaks


def outcome_leaks(table: pd.DataFrame, outcome: Outcome, settled: Collection[str] = ()) -> dict[str, Leak]:
    """Return the columns of `table` that look like part of the outcome, in the table's order.

    `settled` names the columns that the user has already ruled in or out.
    """
    if len(table) < restated.MIN_ROWS:
        return {}
    columns = _Columns(table, outcome)
    times = {name: found for name in columns.numbers if (found := columns.other_time(name))}
    leaks = {name: leak for name in columns.numbers if (leak := _judge(columns, name, times.get(name)))}
    for name, time in times.items():
        leaks |= _with_its_status(columns, name, time, leaks, settled)
    for name in [name for name in leaks if name in times]:
        leaks = _filled_together(columns, name, leaks[name].verdict) | leaks
    for outcome in columns.time_scales:
        for name, other in pairs_that_give_the_time(columns.table.drop(columns=list(leaks)), outcome).items():
            leaks[name] = Leak(Verdict.EVIDENT, f'gives the time together with "{other}"')
    return {name: leaks[name] for name in columns.numbers if name in leaks}


def changing_leaks(table: pd.DataFrame, outcome: Outcome) -> dict[str, Leak]:
    """Return those of the columns that change between start/stop rows which tell how or when their own row ends.

    Such a covariate may rightly record an earlier event, or be measured only in survivors, so neither is a fault.
    """
    if len(table) < restated.MIN_ROWS or table.empty:
        return {}
    columns = _Columns(table, outcome)
    return {name: leak for name in columns.numbers if (leak := _judge_changing(columns, name))}


class _Columns:
    """These are the rows and the columns under examination, in the forms that the checks need."""

    def __init__(self, table: pd.DataFrame, outcome: Outcome) -> None:
        rows = sample_rows(outcome.event)
        table, outcome = table.iloc[rows] if len(rows) < len(table) else table, outcome[rows]
        table = table[most_related(table, outcome)]
        self.table, self.outcome, self.expected = table, outcome, Expected(outcome)
        self.numbers: dict[str, Floats] = {name: as_numbers(column) for name, column in table.items()}
        self.codes: dict[str, Indices] = {name: pd.factorize(each)[0] for name, each in self.numbers.items()}
        self.categories = {name: list(each.cat.categories) for name, each in table.select_dtypes("category").items()}
        self.statuses = [name for name, codes in self.codes.items() if 1 <= codes.max() < MAX_STATUS_LEVELS]
        self.time_scales = [outcome]
        if outcome.entry is not None:  # the time since entry gives the outcome away too
            self.time_scales.append(replace(outcome, time=outcome.exposure.round(9), entry=None))

    def may_be_a_time(self, name: str) -> bool:
        """Return whether a column holds numbers, other than the entry over again, which is known from the start."""
        entry, numbers = self.outcome.entry, self.numbers[name]
        if name in self.categories:
            return False
        if entry is None or not restated.follows_time(numbers, entry):
            return True
        return abs(rank_correlation(numbers, self.outcome.time)) > abs(rank_correlation(numbers, entry))

    def follows_time(self, name: str) -> bool:
        return self.may_be_a_time(name) and any(
            restated.follows_time(self.numbers[name], outcome.time) for outcome in self.time_scales
        )

    def other_time(self, name: str) -> OtherTime | None:
        if not self.may_be_a_time(name):
            return None
        found = [as_other_time(self.numbers[name], outcome.time) for outcome in self.time_scales]
        return max(filter(None, found), key=lambda time: time.coincides, default=None)


def _judge(columns: _Columns, name: str, time: OtherTime | None) -> Leak | None:
    """Judge one column by itself, from the clearest evidence to the weakest."""
    numbers, outcome, is_category = columns.numbers[name], columns.outcome, name in columns.categories
    blank = np.isnan(numbers)
    if blank.all():
        return None
    if blank.any() and (leak := _filled_for_one_status(columns.expected, ~blank)):
        return leak
    if restated.determines_event(numbers, outcome.event, is_category):
        return Leak(Verdict.RESTATED, "determines the event")
    is_named = named_like_endpoint(name)
    if outcome.entry is None and not is_category and not is_named and _may_be_entry(name, numbers, outcome.time):
        return ENTRY
    if columns.follows_time(name):
        return Leak(Verdict.RESTATED, "follows the time")
    if time and time.coincides:
        return Leak(Verdict.EVIDENT, f"equals the time in {time.same.sum() / (~blank).sum():.0%} of its rows")
    if time:
        side = "below" if time.is_later else "above"
        return Leak(Verdict.EVIDENT if is_named else Verdict.DOUBTFUL, f"runs up to the time but never {side} it")
    if _names_outcomes(columns.categories.get(name, [])):
        return Leak(Verdict.EVIDENT, "holds the status of an endpoint")
    codes = columns.codes[name]
    if 1 <= codes.max() < MAX_BANDS and divides_the_events(codes, outcome):
        return Leak(Verdict.EVIDENT, "tells the early events from the late ones")
    if leak := _value_of_one_status(columns, name, is_named):
        return leak
    if name in columns.statuses and agrees_with_event(codes[~blank] == 0, outcome.event[~blank]):
        return Leak(Verdict.DOUBTFUL, "nearly always agrees with the event", is_status=True)
    if blank.any() and (leak := _blank_for_one_status(columns.expected, blank)):
        return leak
    if is_named and name in columns.statuses:
        ratio, z = odds_ratio(columns.codes[name], outcome.event)
        if ratio > 2 and z > 3:
            return Leak(Verdict.DOUBTFUL, "is named like an endpoint, and goes with the event")
    elif is_named and not is_category and rank_correlation(numbers, outcome.time) > 0.4:
        return Leak(Verdict.DOUBTFUL, "is named like an endpoint, and goes with the time")
    return None


def _judge_changing(columns: _Columns, name: str) -> Leak | None:
    numbers, outcome, codes = columns.numbers[name], columns.outcome, columns.codes[name]
    filled = codes >= 0
    if not filled.any():
        return None
    if not filled.all() and (leak := _filled_for_one_status(columns.expected, filled)):
        return leak
    if restated.determines_event(numbers, outcome.event, name in columns.categories):
        return Leak(Verdict.RESTATED, "determines the event")
    if columns.follows_time(name):
        return Leak(Verdict.RESTATED, "follows the time at which each row stops, or its length")
    if _names_outcomes(columns.categories.get(name, [])):
        return Leak(Verdict.EVIDENT, "holds the status of an endpoint")
    if name in columns.statuses and agrees_with_event(codes[filled] == 0, outcome.event[filled]):
        return Leak(Verdict.DOUBTFUL, "nearly always agrees with the event")
    if 1 <= codes.max() < MAX_BANDS and divides_the_events(codes, outcome):
        return Leak(Verdict.EVIDENT, "only numbers the periods of follow-up")
    return None


def _may_be_entry(name: str, numbers: Floats, time: Floats) -> bool:
    """Return whether a column never exceeds the time, though by chance it often would, and is no copy of it."""
    if not (numbers <= time).all() or np.searchsorted(np.sort(time), numbers).sum() / len(time) < CLEAR:
        return False
    is_near = (numbers < time).mean() > 0.95 and (numbers > time / 2).mean() > 0.75
    return mentions(ENTRY_TIME, name) or bool(is_near and 0.5 < rank_correlation(numbers, time) < 0.9999)


def _filled_for_one_status(expected: Expected, filled: Flags) -> Leak | None:
    event = expected.outcome.event
    for status, who in ((True, "who had the event"), (False, "who did not have the event")):
        is_exact = (filled == (event == status)).all() and min(filled.sum(), (~filled).sum()) >= 5
        if is_exact or expected.lacks(filled, events=not status, clear=7) or expected.is_pure(filled, status):
            return Leak(Verdict.EVIDENT, f"is filled only for patients {who}")
    if agrees_with_event(filled, event):
        return Leak(Verdict.EVIDENT, "tells by being blank who had the event")
    return None


def _blank_for_one_status(expected: Expected, blank: Flags) -> Leak | None:
    """Judge what a column's blanks give away, since a model sees them too."""
    if expected.only_survivors(~blank):
        return ONLY_FOR_SURVIVORS
    for status, who in ((True, "who had the event"), (False, "who did not have the event")):
        if expected.lacks(blank, events=not status):
            return Leak(Verdict.DOUBTFUL, f"is blank only for patients {who}")
    return None


def _value_of_one_status(columns: _Columns, name: str, is_named: bool) -> Leak | None:
    event, codes, expected = columns.outcome.event, columns.codes[name], columns.expected
    if event.all():
        return None
    for status, who in ((True, "who had the event"), (False, "who did not have the event")):
        group = unlike_the_usual(codes, event != status)
        if group is None:
            continue
        group &= codes >= 0
        share = (group & (event == status)).sum() / (event == status).sum()
        is_suspect = is_named or (share >= 0.5 and expected.is_pure(group, status))
        if not expected.lacks(group, not status, CLEAR / 3 if is_suspect else CLEAR):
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


def _with_its_status(
    columns: _Columns, name: str, time: OtherTime, leaks: dict[str, Leak], settled: Collection[str]
) -> dict[str, Leak]:
    """Find the status that belongs to another endpoint's time. Finding it settles the time too."""
    stem, event = endpoint_stem(name), columns.outcome.event
    scores = {each: goes_with_other_time(columns.codes[each], time.same, event) for each in columns.statuses}
    found = [each for each, score in scores.items() if score and score == max(scores.values())]
    found = [] if time.is_later else found
    named = [each for each in columns.statuses if stem and endpoint_stem(each) == stem]
    found += named or [each for each in columns.statuses if named_like_endpoint(each)]
    # A status that implies the event belongs to some other endpoint, and so is no longer in doubt.
    found += [each for each in columns.statuses if each in leaks and leaks[each].is_status]
    changed = {each: Leak(Verdict.EVIDENT, f'is the status that goes with "{name}"') for each in found}
    if found:
        changed[name] = replace(leaks[name], verdict=Verdict.EVIDENT)
        return {each: leak for each, leak in changed.items() if each not in leaks or _is_open(leaks[each])}
    binary = [each for each in columns.statuses if columns.codes[each].max() == 1]
    is_follow_up = time.is_later and time.coincides and (columns.codes[name] >= 0).mean() > 0.9
    if is_follow_up and columns.outcome.competing is not None:  # its status is the competing event
        return {}
    if is_follow_up and not any(each in leaks or each in settled for each in binary):
        guesses = _likely_statuses(columns, name, binary)[:1]
        return {each: Leak(Verdict.DOUBTFUL, f'may be the status that goes with "{name}"') for each in guesses}
    return {}


def _filled_together(columns: _Columns, name: str, verdict: Verdict) -> dict[str, Leak]:
    """Where a time is blank for those who never had its event, find the columns that say who had it."""
    filled, found = (columns.codes[name] >= 0).astype(float), {}
    for other, codes in columns.codes.items():
        marks = [codes >= 0, *(codes == code for code in range(codes.max() + 1) if other in columns.statuses)]
        if other != name and any(abs(rank_correlation(filled, mark.astype(float))) > 0.8 for mark in marks):
            found[other] = Leak(verdict, f'tells which patients have a time in "{name}"')
    return found


def _is_open(leak: Leak) -> bool:
    return leak.verdict in (Verdict.DOUBTFUL, Verdict.ODD)


def _likely_statuses(columns: _Columns, time_name: str, binary: list[str]) -> list[str]:
    """Rank the columns that could be the status of a longer follow-up, which no rule ties to the outcome."""
    order, time = list(columns.numbers), columns.numbers[time_name]

    def evidence(name: str) -> float:
        status = columns.numbers[name]
        related = abs(rank_correlation(status, time))
        related += abs(rank_correlation(status, columns.outcome.event.astype(float)))
        return related + 0.1 * (abs(order.index(name) - order.index(time_name)) == 1)

    return sorted((name for name in binary if evidence(name) > 0.1), key=evidence, reverse=True)


def _names_outcomes(labels: list[str]) -> bool:
    """Return whether the labels are such as Alive and Dead, or 0:DiseaseFree and 1:Recurred."""
    says_none = any(fold(label).rpartition(":")[2].strip() in NO_EVENT_WORDS for label in labels)
    return says_none and len(labels) <= MAX_STATUS_LEVELS and 1 in map(described_outcome, labels)
