"""What each status means: which labels are the event, which compete, and which are censored.

A competing event may be in the event's column or in a second one. A status is never cast to a boolean.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats
from survcli.cohort import Cohort
from survcli.data.table.audit.evidence import as_other_time
from survcli.data.table.infer import possible_times
from survcli.data.table.labels import label_key, label_of, tally
from survcli.data.table.layout import KeyedTable, Layout
from survcli.data.table.names import DEATH, endpoint_stem, fold, mentions, words_of
from survcli.data.table.questions import Question, typed_key
from survcli.data.table.values import FIRST_ROWS, Values
from survcli.disclosure import is_few, private
from survcli.errors import InputError, counted, listing
from survcli.outcomes import Feature

DEAD = (
    *("dead", "died", "death", "deceased", "expired", "tot", "verstorben", "décédé", "décédée", "fallecido", "muerto"),
    *("morto", "décès", "deceduto", "óbito", "overleden", "умер", "死亡"),
)
ALIVE = ("alive", "living", "lebend", "lebt", "vivant", "vivante", "vivo", "in leven", "жив", "生存")
# These say what happened, whatever the column is called.
OUTCOME_WORDS = {
    **dict.fromkeys((*DEAD, "event", "failed", "failure"), 1),
    **dict.fromkeys(("recurred", "relapse", "relapsed", "progressed", "progression", "recurred/progressed"), 1),
    **dict.fromkeys((*ALIVE, "censored", "censor", "no event", "none", "diseasefree", "disease free"), 0),
}
# These answer the question that the column's name asks, so a column called "censored" reverses them.
ANSWERS = {
    **dict.fromkeys(("1", "true", "yes", "y", "t", "checked", "wahr", "vrai", "ja", "oui", "sí", "si", "sim", "да"), 1),
    **dict.fromkeys(("0", "false", "no", "n", "f", "unchecked", "falsch", "faux", "nein", "non", "não", "нет"), 0),
}
CENSORING_NAME = re.compile(r"cens[ou]r|cnsr|zensi|\bcens\b")
ALIVE_NAME = re.compile(
    r"alive|living|vivant|\bvivo\b|\b(ue|u)?(ber)?lebt|\bжив|surviv(ed|or)|survival$|free$|^(no|not)\b"
)
UNKNOWN_STATUS = re.compile(r"-[1-9]\d*|9+|88+")
NOT_FOLLOWED = re.compile(
    rf"\b({'|'.join(ALIVE)}|cens\w*|lost|loss to|ltfu?|lfu|withdr\w+|drop(ped)? ?out|emigrat\w+|moved|ongoing"
    r"|administrative\w*|end of|(study|follow up) end\w*|cut ?off|still|ned|awd|perdue?|perdido|zensiert)\b"
)
STILL_ADMITTED = re.compile(r"(remains? )?(hospitali[sz]ed|in ?patient|in (hospital|icu)|admitted)")
# These mean a censoring only by themselves: "died, cause unknown" is a death.
NOTHING_KNOWN = re.compile(r"\b(unknown|free|completed?|waiting|no evidence)\b")
NEGATED = re.compile(r"(no|not) \w+|no|false")
ENDS_THE_RISK = re.compile(r"\b(transplant\w*|l?tx|competing|other causes?|dod|doc|nrm|trm)\b")
ILLNESS = re.compile(r"\b(relaps|recur|progress|metasta|rezidiv|recidiv|rechute)")
NEEDS_BOUNDS = "A bound is not the time of an event. Put the bounds in two columns, and name them in data.interval."

MAX_STATUSES = 20
MANY_BLANKS = 0.2
FEW_DEATHS = 5
MANY_AT_THE_CLOSE = 10


def described_outcome(label: str) -> int | None:
    """Return 1 if a label says that an event happened, 0 if it says that none did, and otherwise None.

    cBioPortal writes 1:DECEASED and 0:LIVING, where 1 is the event. A word that contradicts its digit gives None.
    """
    coded = re.fullmatch(r"([01]) ?: ?(.+)", fold(label))
    if coded is None:
        return OUTCOME_WORDS.get(fold(label))
    digit, text = int(coded[1]), coded[2]
    return digit if OUTCOME_WORDS.get(text.split()[0], digit) == digit else None


def is_death(values: Values, status: str, rows: Flags | slice = slice(None)) -> bool:
    """Return whether a status records a death, by its name or by its labels in these rows."""
    return mentions(DEATH, status) or any(map(says_dead, values.categories(status)[rows].dropna().unique()))


def says_dead(label: str) -> bool:
    return any(word in DEAD for word in re.findall(r"\w+", fold(label)))


class Meaning(Enum):
    CENSORED = auto()
    COMPETING = auto()
    UNCLEAR = auto()


def evident_meanings(column: str, events: Sequence[str], others: Sequence[str], has_blanks: bool) -> dict[str, Meaning]:
    """Read each of the `others`, the labels of a status column that are not among the `events`.

    `has_blanks` says that many cells are blank, and so may be the censored.
    """
    meanings = {label: _meaning(label, events, "0" in others) for label in others}
    if "0" in events and CENSORING_NAME.search(" ".join(words_of(column))):  # ADaM numbers the reasons for censoring
        return dict.fromkeys(others, Meaning.CENSORED)
    is_reversed = any(described_outcome(label) == 0 for label in events)
    if len(others) == 1 and (is_reversed or not (has_blanks or says_dead(others[0]))):  # as in a coding of 1 and 2
        return dict.fromkeys(others, Meaning.CENSORED)
    return meanings


def likeliest_causes(meanings: Mapping[str, Meaning], counts: Mapping[str, int], has_blanks: bool) -> list[str]:
    """Guess which labels compete. If nothing evidently marks the censored, the commonest short code is taken to."""
    causes = [label for label, meaning in meanings.items() if meaning != Meaning.CENSORED]
    codes = [label for label in causes if meanings[label] == Meaning.UNCLEAR and len(label) <= 2]
    if codes and not has_blanks and not marks_the_censored(meanings):
        causes.remove(max(codes, key=counts.__getitem__))
    return causes


def marks_the_censored(meanings: Mapping[str, Meaning]) -> bool:
    """Return whether some label evidently stands for a censoring."""
    return any(each == Meaning.CENSORED and not UNKNOWN_STATUS.fullmatch(label) for label, each in meanings.items())


def _meaning(label: str, events: Sequence[str], zero_is_censored: bool) -> Meaning:
    words = " ".join(word for word in words_of(label) if not word.isdecimal())
    if label == "0" or UNKNOWN_STATUS.fullmatch(label) or described_outcome(label) == 0 or NEGATED.fullmatch(words):
        return Meaning.CENSORED
    if not words:
        return Meaning.COMPETING if zero_is_censored and label.isdecimal() else Meaning.UNCLEAR
    ends_the_risk = says_dead(label) or ENDS_THE_RISK.search(words)
    if words.startswith("alive or"):  # SEER's "Alive or dead of other cause", which only a second column can divide
        return Meaning.CENSORED
    if STILL_ADMITTED.fullmatch(words) and all(map(says_dead, events)):
        return Meaning.CENSORED
    if NOT_FOLLOWED.search(words):
        return Meaning.UNCLEAR if ends_the_risk else Meaning.CENSORED
    if ends_the_risk:
        return Meaning.COMPETING
    if NOTHING_KNOWN.search(words):
        return Meaning.CENSORED
    # A relapse does not preclude a death, though it does preclude another first event.
    if ILLNESS.search(words) and all(ILLNESS.search(event.casefold()) and not says_dead(event) for event in events):
        return Meaning.COMPETING
    return Meaning.UNCLEAR


@dataclass(frozen=True)
class Endings:
    """How each row's follow-up ended."""

    event: Floats  # 1 for the event of interest, 0 for anything else, and NaN where the status is missing
    competing: pd.Categorical | None = None  # the label of a competing event

    @property
    def competed(self) -> Flags:
        return np.zeros(len(self.event), bool) if self.competing is None else self.competing.codes >= 0

    @property
    def of_any_cause(self) -> Floats:
        """Return 1 for an event of any cause, 0 for a censoring and NaN where the status is missing."""
        return np.where(self.competed, 1.0, self.event)


class StatusColumn:
    """The labels of a status. "None" means no event beside the names of events, and is otherwise missing."""

    def __init__(self, values: Values, name: str) -> None:
        labels = pd.Series(values.categories(name))
        others = {fold(label) for label in labels.cat.categories} - {"none"}
        if not any(re.match(r"\d", word) or (OUTCOME_WORDS | ANSWERS).get(word) == 0 for word in others):
            values = values.protecting(["none"])
        self.name, self.codes = name, values.frame.codes.get(name, {})
        self.labels = labels.mask(values.absent(name)).cat.remove_unused_categories()
        self.counts = self.labels.value_counts(sort=False).to_dict()
        self.found = tally(self.counts, MAX_STATUSES)
        self.holds = f'column "{name}" holds {self.found}'

    def without(self, labels: Sequence[str]) -> list[str]:
        return [label for label in self.counts if label not in labels]

    def flags(self, events: Sequence[str]) -> Floats:
        """Return 1 for these labels, 0 for the others, and NaN where the status is missing."""
        return np.append(self.labels.cat.categories.isin(events), np.nan)[self.labels.cat.codes]

    def named(self, typed: Sequence[str]) -> tuple[list[str], list[str]]:
        """Return the labels that the `typed` values name, by their text or code, and the values that name none."""
        declared, spellings = set(map(label_key, typed)), {}
        for label in self.counts:
            parts = map(str.strip, fold(label).split(":", 1))
            spellings[label] = {fold(label), *parts, label_of(self.codes.get(label))}
        named = [label for label, own in spellings.items() if own & declared]
        return named, sorted(declared.difference(*spellings.values()))


def read_status(table: KeyedTable) -> Endings:
    """Read the column of `data.event`, with the competing causes that it or a second column holds."""
    layout, name, has_second_column = table.layout, table.names["event"], "competing" in table.names
    column = StatusColumn(table.values, name)
    labels, counts = column.labels, column.counts
    if not counts or len(counts) > MAX_STATUSES:
        raise InputError(
            f'column "{name}" holds {len(counts):,} different values, so it is not an event indicator.\n'
            "Set data.event to the column that says whether the event happened."
        )
    if name not in table.trusted:
        _refuse_unknown_statuses(column, layout)
    causes = [] if has_second_column else _declared_causes(column, layout)
    events = _event_labels(column, causes, layout)
    has_blanks = labels.isna().mean() > MANY_BLANKS and layout.missing_outcome != "drop"
    meanings = evident_meanings(name, events, column.without(events), has_blanks)
    is_open = has_blanks and layout.missing_outcome == "check" and not has_second_column
    if is_open and len(counts) > 2 and meanings and not marks_the_censored(meanings):
        raise Question(
            f'column "{name}" is blank in {counted(labels.isna().sum(), "row")}, and none of its values evidently '
            "means a censoring.\nA blank may mean no event. If it does not, add data.missing_outcome=drop.",
            missing_outcome="censored",
        )
    if layout.competing is None:
        causes = _evident_causes(table, column, meanings, has_blanks)
    otherwise = "not the event" if has_second_column else "censored"
    words = dict.fromkeys(events, "an event") | dict.fromkeys(causes, "a competing event")
    told = {label: f"{label} is {words.get(label, otherwise)} ({counted(n, 'row')})" for label, n in counts.items()}
    mapping = (private(text) if is_few(counts[label]) else text for label, text in told.items())
    table.remarks.note(f'In column "{name}", {"; ".join(mapping)}.')
    if layout.competing == () and layout.event_value and len(counts) - len(events) > 1:
        table.remarks.note(
            "Every other status counts as censored. If one is a competing event, the hazards are "
            "cause-specific, and one minus survival overstates the probability of the event."
        )
    if has_second_column:
        return _with_second_status(table, column.flags(events))
    return Endings(column.flags(events), labels.array.set_categories(causes) if causes else None)


def _refuse_unknown_statuses(column: StatusColumn, layout: Layout) -> None:
    unknown = list(filter(UNKNOWN_STATUS.fullmatch, column.without([*layout.event_value, *(layout.competing or ())])))
    if unknown and 2 <= len(column.counts) - len(unknown) <= 5:
        raise Question(
            f"{column.holds}.\nIt looks as if {listing(unknown)} means that the status is unknown.",
            trust=[column.name] if layout.event_value else [],
            missing=[f"{column.name}={label}" for label in unknown],
        )


def _second_status(values: Values, name: str) -> Floats:
    """Read a second status, whose coding must be evident: 1 for its event, 0 for none, and NaN where it is missing."""
    column = StatusColumn(values, name)
    with suppress(Question):
        if events := _evident_events(column, list(column.counts)):
            return column.flags(events)
    raise InputError(
        f'column "{name}" (data.competing) holds {column.found or "nothing"}, so it is unclear which rows had its '
        f'event.\nName a column that holds a status, or say what each value means, as in "data.recode=[{name}:A=dead,'
        f'{name}:B=alive]". If it holds the cause of death, give it as data.event, and the status as data.competing.'
    )


def _event_labels(column: StatusColumn, causes: list[str], layout: Layout) -> list[str]:
    """Return the labels of the event of interest: those of `data.event_value`, or else the evident ones."""
    name, found = column.name, column.found
    if layout.event_value:
        events, absent = column.named(layout.event_value)
        if absent:
            raise InputError(
                f'column "{name}" has no events coded {listing(absent)}: it holds {found}.\n'
                "Set data.event_value to one of those."
            )
    else:
        events = _evident_events(column, column.without(causes))
        illnesses = [label for label in events if ILLNESS.search(fold(label)) and not says_dead(label)]
        if illnesses and any(map(says_dead, events)) and layout.competing is None:
            raise Question(
                f"{column.holds}, so it is unclear which is the event.\nDeath may compete with "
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


def _declared_causes(column: StatusColumn, layout: Layout) -> list[str]:
    """Return the labels that `data.competing` lists. A new table need not have all those of training."""
    if not layout.competing:
        return []
    causes, absent = column.named(layout.competing)
    was_in_training = layout.schema_ is not None and set(absent) <= set(map(label_key, layout.schema_.causes))
    is_lost_column = layout.schema_ is not None and layout.schema_.has(layout.competing[0])
    if absent and (is_lost_column or not was_in_training):
        raise InputError(
            f'data.competing has {listing(absent)}, which is neither a column nor a value of "{column.name}": that '
            f"holds {column.found}.\nList the values that compete, or name one column with the status of the other "
            "event. If there are no competing events, add data.competing=[]."
        )
    return causes


def _evident_causes(
    table: KeyedTable, column: StatusColumn, meanings: Mapping[str, Meaning], has_blanks: bool
) -> list[str]:
    """Return the labels that evidently compete, or ask."""
    if all(meaning == Meaning.CENSORED for meaning in meanings.values()):
        return []
    layout, name, counts = table.layout, column.name, {label: column.counts[label] for label in meanings}
    others = f'beside the event, column "{name}" holds {tally(counts, MAX_STATUSES)}'
    if Feature.COMPETING not in layout.supports:
        raise Question(
            f"{others}. Some may be competing events, and {layout.kind} do not support {Feature.COMPETING}.\n"
            "They can count as censored. The predicted risks are then too high, as if no one had those events.",
            competing=[],
        )
    if Meaning.UNCLEAR in meanings.values():
        causes = likeliest_causes(meanings, counts, has_blanks)
        raise Question(
            f"{others}, and it is unclear which of those are censorings and which are competing events, after which "
            f"the event cannot happen.\nList those that compete in data.competing: perhaps {listing(causes)}. To count "
            "them all as censored, add data.competing=[].",
            competing=causes,
        )
    causes = [label for label, meaning in meanings.items() if meaning == Meaning.COMPETING]
    were_read = "was read as a competing event" if len(causes) == 1 else "were read as competing events"
    table.remarks.alert(
        f'In "{name}", {listing(causes)} {were_read}, after which the event cannot happen. '
        "For a censoring instead, add data.competing=[]."
    )
    return causes


def _evident_events(column: StatusColumn, labels: list[str]) -> list[str]:
    """Return those of the `labels` that evidently mean the event, or ask."""
    name, words = column.name, [fold(label) for label in labels]
    described = [described_outcome(word) for word in words]
    answered = [ANSWERS.get(word) for word in words]
    question = " ".join(words_of(name))
    # "survival_status" is 1 for a death by convention, but there is no such convention for "yes".
    reverses = bool(CENSORING_NAME.search(question) or ALIVE_NAME.search(question))
    reverses |= "surviv" in question and not set(words) <= {"0", "1"}
    for codes in [described] if reverses else [described, answered]:
        if None not in codes:
            return [label for label, code in zip(labels, codes, strict=True) if code]
    if reverses and 0 in answered:
        no = labels[answered.index(0)]
        others = listing(label for label in labels if label != no)
        raise Question(
            f"{column.holds}, and its name suggests that {no} is the event, and {others or '1'} not.\n"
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
        f"{column.holds}, so it is unclear which is the event.\n"
        f"Set data.event_value to {listing(likely or possible, conjunction='or')} if that means that the event "
        f"happened.{others}",
        event_value=likely if len(likely) == 1 else None,
    )


def _with_second_status(table: KeyedTable, event: Floats) -> Endings:
    """Let the rows without the event compete, if the column of `data.competing` says that they had its event.

    The event column may be a cause of death, which is blank for the living.
    """
    layout, name = table.layout, table.names["competing"]
    other = _second_status(table.values, name)
    if (other == 0).any() and np.isnan(event[other == 0]).all():
        event = np.where(other == 0, 0, event)
        if (unexplained := np.isnan(event) & (other == 1)).any() and layout.missing_outcome == "check":
            raise Question(
                f'"{name}" records an event without a cause in "{table.names["event"]}", in '
                f"{table.frame.where(unexplained)}.\nSuch rows can count as competing events. To leave them out "
                "instead, add data.missing_outcome=drop.",
                missing_outcome="censored",
            )
    without_event = event != 1 if layout.missing_outcome == "censored" else event == 0
    competes = without_event & (other == 1)
    event = np.where((event == 0) & np.isnan(other), np.nan, event)
    return Endings(event, pd.Categorical.from_codes(np.where(competes, 0, -1), [name]))


def at_its_own_time(table: KeyedTable, status: Endings, time: Floats) -> Endings:
    """Censor the rows whose competing event came after their follow-up for the event had ended."""
    assert status.competing is not None
    layout, remarks, name, competing = table.layout, table.remarks, table.names["competing"], status.competing.copy()
    later, evidence = _happened_later(table, name, time, status.competed)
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
    return Endings(status.event, competing)


def alert_to_ignored_deaths(table: KeyedTable, cohort: Cohort) -> None:
    """Say so if another column shows that patients who count as censored died. The cohort has the table's rows."""
    values, layout, outcome = table.values, table.layout, cohort.stratified_by(None)
    if layout.competing is not None or outcome.competing is not None:
        return
    censored = ~outcome.event & (outcome.time <= (layout.censor_at or np.inf))
    if not cohort.ids.is_unique:
        censored &= outcome.time == pd.Series(outcome.time).groupby(cohort.patient_codes).transform("max").to_numpy()
    for name in table.others():
        with suppress(InputError):
            starts = (values.frame.columns[name][:rows] for rows in (100, FIRST_ROWS))  # the first is quick
            if any(len(cells.unique()) > 4 for cells in starts) or not is_death(values, name):
                continue
            died = (_second_status(values, name) == 1) & censored
            if died.sum() >= FEW_DEATHS:
                died &= ~_happened_later(table, name, outcome.time, died)[0]
            if (deaths := cohort.ids[died].nunique()) >= FEW_DEATHS:
                cure = f" To let death compete, add {typed_key('competing', name)}." * (outcome.last_free is None)
                table.remarks.alert(
                    f'By "{name}", {deaths:,} of the censored patients died when their follow-up ended. The curves '
                    f"treat them as if they could still have the event, and so overstate its real risk.{cure}"
                )
                return


def _happened_later(table: KeyedTable, status: str, time: Floats, rows: Flags) -> tuple[Flags, str]:
    """Flag those of the `rows` whose event in the column `status` came after `time`, and say what shows it."""
    stem, is_fatal, found = endpoint_stem(status), is_death(table.values, status), []
    for name, column in possible_times(table, table.others(), time).items():
        is_named = bool(stem and endpoint_stem(name) == stem) or (is_fatal and mentions(DEATH, name))
        other = as_other_time(column, time) if is_named or is_fatal else None
        if other is None or not (is_named or (other.coincides and other.is_later)):
            continue
        earlier = rows & (column >= 0) & ~other.same & ~other.later
        if is_named and not is_fatal and earlier.any():
            raise Question(
                f'by "{name}", the event in "{status}" (data.competing) came before "{table.layout.time}" in '
                f"{table.frame.where(earlier)}.\nFollow-up ends at a competing event, so give data.time the time of "
                "whichever event came first, and data.event its status.",
                trust=[name],
            )
        found.append((is_named, other.same[rows].sum(), name, rows & other.later))
    if found:
        _, _, name, later = max(found, key=lambda each: each[:2])
        return later, f'"{name}"'
    last = time == np.fmax.reduce(time)
    return rows & last & (last.sum() >= MANY_AT_THE_CLOSE), "their place at its very end"
