"""This module decides what each status means, in the event column and in a second one that records a competing event.

A status is never cast to a boolean.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats
from survcli.cohort import Cohort, Remarks
from survcli.data.table.audit.follow_up import COLUMNS_TO_COMPARE, is_death
from survcli.data.table.audit.other_times import as_other_time
from survcli.data.table.audit.verdicts import NOT_FITTED
from survcli.data.table.infer import possible_times
from survcli.data.table.labels import label_key, label_of
from survcli.data.table.layout import Layout
from survcli.data.table.names import DEATH, endpoint_stem, fold, mentions, words_of
from survcli.data.table.questions import Question, typed_key
from survcli.data.table.statuses import (
    ALIVE_NAME,
    ANSWERS,
    CENSORING_NAME,
    ILLNESS,
    OUTCOME_WORDS,
    UNKNOWN_STATUS,
    Reading,
    described_outcome,
    evident_readings,
    likeliest_causes,
    marks_the_censored,
    says_dead,
)
from survcli.data.table.values import Values
from survcli.disclosure import is_few, private
from survcli.errors import InputError, counted, listing
from survcli.outcomes import Feature

MAX_CODES = 20
MANY_BLANKS = 0.2
FEW_DEATHS = 5
MANY_AT_THE_CLOSE = 10


@dataclass(frozen=True)
class Status:
    """This is how each row's follow-up ended."""

    event: Floats  # 1 for the event of interest, 0 for anything else, and NaN where the status is missing
    competing: pd.Categorical | None = None  # the label of a competing event

    @property
    def competed(self) -> Flags:
        return np.zeros(len(self.event), bool) if self.competing is None else self.competing.codes >= 0

    @property
    def of_any_cause(self) -> Floats:
        """Return 1 for an event of any cause, 0 for a censoring and NaN where the status is missing."""
        return np.where(self.competed, 1.0, self.event)


def read_status(values: Values, name: str, layout: Layout, remarks: Remarks) -> Status:
    """Read the column of `data.event`, with the competing causes that it holds."""
    labels = _statuses(values, name)
    counts = labels.value_counts(sort=False).to_dict()
    found = _found(counts)
    if not counts or len(counts) > MAX_CODES:
        raise InputError(
            f'column "{name}" holds {len(counts):,} different values, so it is not an event indicator.\n'
            "Set data.event to the column that says whether the event happened."
        )
    if name not in layout.trusted(values.frame):
        _refuse_other_censoring(name, counts, found)
    declared = (*layout.event_value, *(layout.competing or ()))
    unknown = [label for label in counts if UNKNOWN_STATUS.fullmatch(label) and label not in declared]
    if unknown and 2 <= len(counts) - len(unknown) <= 5 and name not in layout.trusted(values.frame):
        raise Question(
            f'column "{name}" holds {found}.\nIt looks as if {listing(unknown)} means that the status is unknown.',
            trust=[name] if layout.event_value else [],
            missing=[f"{name}={label}" for label in unknown],
        )
    causes = _declared_causes(values, name, counts, layout)
    events = _event_labels(values, name, counts, causes, layout)
    has_second_column = layout.competing_column(values.frame) is not None
    has_blanks = labels.isna().mean() > MANY_BLANKS and layout.missing_outcome != "drop"
    readings = evident_readings(name, events, [label for label in counts if label not in events], has_blanks)
    is_open = has_blanks and layout.missing_outcome == "check" and not has_second_column
    if is_open and len(counts) > 2 and readings and not marks_the_censored(readings):
        raise Question(
            f'column "{name}" is blank in {counted(labels.isna().sum(), "row")}, and none of its values evidently '
            "means a censoring.\nA blank may mean no event. If it does not, add data.missing_outcome=drop.",
            missing_outcome="censored",
        )
    if layout.competing is None:
        causes = _evident_causes(name, counts, readings, has_blanks, layout, remarks)
    otherwise = "not the event" if has_second_column else "censored"
    meaning = dict.fromkeys(events, "an event") | dict.fromkeys(causes, "a competing event")
    told = {label: f"{label} is {meaning.get(label, otherwise)} ({counted(n, 'row')})" for label, n in counts.items()}
    mapping = (private(text) if is_few(counts[label]) else text for label, text in told.items())
    remarks.note(f'In column "{name}", {"; ".join(mapping)}.')
    if layout.competing == () and layout.event_value and len(counts) - len(events) > 1:
        remarks.note(
            "Every other status counts as censored. If one is a competing event, the hazards are "
            "cause-specific, and one minus survival overstates the probability of the event."
        )
    return Status(_flags(labels, events), labels.array.set_categories(causes) if causes else None)


def evident_events(values: Values, name: str) -> Floats:
    """Read a second status, whose coding must be evident: 1 for its event, 0 for none, and NaN where it is missing."""
    labels = _statuses(values, name)
    counts = labels.value_counts(sort=False).to_dict()
    with suppress(Question):
        if events := _evident_events(name, list(counts), ""):
            return _flags(labels, events)
    raise InputError(
        f'column "{name}" (data.competing) holds {_found(counts) or "nothing"}, so it is unclear which rows had its '
        f'event.\nName a column that holds a status, or say what each value means, as in "data.recode=[{name}:A=dead,'
        f'{name}:B=alive]". If it holds the cause of death, give it as data.event, and the status as data.competing.'
    )


def causes_that_occur(competing: pd.Categorical | None) -> pd.Categorical | None:
    """Return the competing causes without those that no row has, or None if that leaves none."""
    return None if competing is None or competing.isna().all() else competing.remove_unused_categories()


def _found(counts: Mapping[str, int]) -> str:
    return listing((f"{label} ({counted(count, 'row')})" for label, count in counts.items()), MAX_CODES)


def _flags(labels: pd.Series, events: Sequence[str]) -> Floats:
    return np.append(labels.cat.categories.isin(events), np.nan)[labels.cat.codes]


def _event_labels(values: Values, name: str, counts: Mapping[str, int], causes: list[str], layout: Layout) -> list[str]:
    """Return the labels of the event of interest: those of `data.event_value`, or else the evident ones."""
    found = _found(counts)
    if layout.event_value:
        events, absent = _labels_named(values, name, counts, layout.event_value)
        if absent:
            raise InputError(
                f'column "{name}" has no events coded {listing(absent)}: it holds {found}.\n'
                "Set data.event_value to one of those."
            )
    else:
        events = _evident_events(name, [label for label in counts if label not in causes], found)
        illnesses = [label for label in events if ILLNESS.search(fold(label)) and not says_dead(label)]
        if illnesses and any(map(says_dead, events)) and layout.competing is None:
            raise Question(
                f'column "{name}" holds {found}, so it is unclear which is the event.\nDeath may compete with '
                f"{listing(illnesses)}. To count whichever came first as the event, add "
                f"{typed_key('event_value', events)}.",
                event_value=illnesses,
            )
    if not events:
        raise InputError(
            f'column "{name}" has no events: it holds only {found}.\n'
            "Check data.event, or add data.event_value= with the value that means an event."
        )
    if both := [label for label in events if label in causes]:
        raise InputError(f"{listing(both)} is in both data.event_value and data.competing.\nRemove it from one.")
    return events


def _declared_causes(values: Values, name: str, counts: Mapping[str, int], layout: Layout) -> list[str]:
    """Return the labels that `data.competing` lists. A new table need not have all those of training."""
    if not layout.competing or layout.competing_column(values.frame):
        return []
    causes, absent = _labels_named(values, name, counts, layout.competing)
    was_in_training = layout.schema_ is not None and set(absent) <= set(map(label_key, layout.schema_.causes))
    is_lost_column = layout.schema_ is not None and layout.schema_.has(layout.competing[0])
    if absent and (is_lost_column or not was_in_training):
        raise InputError(
            f'data.competing has {listing(absent)}, which is neither a column nor a value of "{name}": that holds '
            f"{_found(counts)}.\nList the values that compete, or name one column with the status of the other event. "
            "If there are no competing events, add data.competing=[]."
        )
    return causes


def _evident_causes(
    name: str,
    counts: Mapping[str, int],
    readings: Mapping[str, Reading],
    has_blanks: bool,
    layout: Layout,
    remarks: Remarks,
) -> list[str]:
    """Return the labels that evidently compete, or ask."""
    if all(reading == Reading.CENSORED for reading in readings.values()):
        return []
    others = f'beside the event, column "{name}" holds {_found({label: counts[label] for label in readings})}'
    if Feature.COMPETING not in layout.supports:
        raise Question(
            f"{others}. Some may be competing events, and {layout.kind} do not support {Feature.COMPETING}.\n"
            "They can count as censored. The predicted risks are then too high, as if no one had those events.",
            competing=[],
        )
    if Reading.UNCLEAR in readings.values():
        causes = likeliest_causes(readings, counts, has_blanks)
        raise Question(
            f"{others}, and it is unclear which of those are censorings and which are competing events, after which "
            f"the event cannot happen.\nList those that compete in data.competing: perhaps {listing(causes)}. To count "
            "them all as censored, add data.competing=[].",
            competing=causes,
        )
    causes = [label for label, reading in readings.items() if reading == Reading.COMPETING]
    were_read = "was read as a competing event" if len(causes) == 1 else "were read as competing events"
    remarks.alert(
        f'In "{name}", {listing(causes)} {were_read}, after which the event cannot happen. '
        "For a censoring instead, add data.competing=[]."
    )
    return causes


def _statuses(values: Values, name: str) -> pd.Series:
    """Return the labels of a status. "None" means no event beside the names of events, and is otherwise missing."""
    labels = pd.Series(values.categories(name))
    others = {fold(label) for label in labels.cat.categories} - {"none"}
    if not any(re.match(r"\d", word) or (OUTCOME_WORDS | ANSWERS).get(word) == 0 for word in others):
        values = values.protecting(["none"])
    return labels.mask(values.absent(name)).cat.remove_unused_categories()


def _labels_named(
    values: Values, name: str, labels: Iterable[str], typed: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Return the labels that the `typed` values name, by their text or their code, and the values that name none."""
    declared, codes = set(map(label_key, typed)), values.frame.codes.get(name, {})
    spellings = {
        label: {fold(label), *map(str.strip, fold(label).split(":", 1)), label_of(codes.get(label))} for label in labels
    }
    named = [label for label, own in spellings.items() if own & declared]
    return named, sorted(declared.difference(*spellings.values()))


def _evident_events(name: str, labels: list[str], found: str) -> list[str]:
    words = [fold(label) for label in labels]
    described = [described_outcome(word) for word in words]
    answered = [ANSWERS.get(word) for word in words]
    question = " ".join(words_of(name))
    # "survival_status" is 1 for a death by convention, but there is no such convention for "yes".
    reverses = bool(CENSORING_NAME.search(question) or ALIVE_NAME.search(question))
    reverses |= "surviv" in question and not set(words) <= {"0", "1"}
    for reading in [described] if reverses else [described, answered]:
        if None not in reading:
            return [label for label, code in zip(labels, reading, strict=True) if code]
    if reverses and 0 in answered:
        no = labels[answered.index(0)]
        others = listing(label for label in labels if label != no)
        raise Question(
            f'column "{name}" holds {found}, and its name suggests that {no} is the event, and {others or "1"} not.\n'
            "Set data.event_value to the value that means that the event happened.",
            event_value=[no],
        )
    possible = [label for label in labels if fold(label) not in (fold(name), "right")] or labels  # not a stray header
    likely = [label for label in possible if described_outcome(label) or says_dead(label)]
    likely = [label for label in likely if not fold(label).startswith("alive or")]  # SEER's, of another cause
    if not likely and {"0", "1"} <= set(possible):
        likely = ["1"]
    elif set(possible) == {"1", "2"}:  # as in R's survival package
        likely = ["2"]
    others = " Any other cause then competes with it." if len(labels) > 2 else ""
    raise Question(
        f'column "{name}" holds {found}, so it is unclear which is the event.\n'
        f"Set data.event_value to {listing(likely or possible, conjunction='or')} if that means that the event "
        f"happened.{others}",
        event_value=likely if len(likely) == 1 else None,
    )


def _refuse_other_censoring(name: str, labels: Iterable[str], found: str) -> None:
    """Refuse a status that says on which side each time is censored, in words or in brms's codes of -1 to 2."""
    texts = [" ".join(words_of(label)) for label in labels]
    words = {re.sub(r" ?cens\w*$", "", text) for text in texts}
    kinds = [f"{kind}-censored" for kind in ("left", "interval") if kind in words]
    if "-1" in labels and mentions(CENSORING_NAME, name):
        kinds.append("left-censored")
    is_named = mentions(CENSORING_NAME, name) or any(text.startswith("left cens") for text in texts)
    if kinds and (is_named or words & {"right", "exact", "none", "interval", "observed", "event"}):
        text = f'column "{name}" holds {found}, so some times seem to be {listing(kinds)}.\n{NOT_FITTED}'
        raise Question(text, trust=[name])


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
