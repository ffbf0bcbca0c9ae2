"""Which value of the event column means that the event happened. It is never cast to a boolean."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.cohort import Remarks
from survcli.data.table.labels import label_of, plain_number
from survcli.data.table.names import fold, words_of
from survcli.data.table.questions import Question
from survcli.data.table.values import Values
from survcli.errors import InputError, counted, listing

DEAD = (
    *("dead", "died", "death", "deceased", "tot", "verstorben", "décédé", "décédée", "fallecido", "muerto", "morto"),
    *("deceduto", "óbito", "overleden", "умер", "死亡"),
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
MAX_CODES = 20


def read_events(values: Values, name: str, event_values: Sequence[str], trusted: bool, remarks: Remarks) -> Floats:
    """Return 1 for an event, 0 for a censoring and NaN where the status is missing."""
    labels = _statuses(values, name)
    counts, codes = labels.value_counts(sort=False), values.frame.codes.get(name, {})
    found = listing((f"{label} ({counted(count, 'row')})" for label, count in counts.items()), MAX_CODES)
    if counts.empty or len(counts) > MAX_CODES:
        raise InputError(
            f'column "{name}" holds {len(counts):,} different values, so it is not an event indicator.\n'
            "Set data.event to the column that says whether the event happened."
        )
    unknown = [label for label in counts.index if UNKNOWN_STATUS.fullmatch(label) and label not in event_values]
    if unknown and 2 <= len(counts) - len(unknown) <= 5 and not trusted:
        raise Question(
            f'column "{name}" holds {found}.\nIt looks as if {listing(unknown)} means that the status is unknown.',
            trust=[name] if event_values else [],
            missing=[f"{name}={label}" for label in unknown],
        )
    if event_values:
        meaning = _declared_meaning(name, list(counts.index), codes, event_values, found)
    else:
        meaning = _evident_meaning(name, list(counts.index), found)
    if not any(meaning.values()):
        raise InputError(
            f'column "{name}" has no events: it holds only {found}.\n'
            "Check data.event, or add data.event_value= with the value that means an event."
        )
    mapping = "; ".join(
        f"{label} is {'an event' if meaning[label] else 'censored'} ({counted(count, 'row')})"
        for label, count in counts.items()
    )
    remarks.note(f'In column "{name}", {mapping}.')
    if event_values and list(meaning.values()).count(0) > 1:
        remarks.note(
            "Every other status counts as censored. If one is a competing event, the hazards are "
            "cause-specific, and one minus survival overstates the probability of the event."
        )
    return np.array([*meaning.values(), np.nan])[labels.cat.codes]


def described_outcome(label: str) -> int | None:
    """Return 1 if a label says that an event happened, 0 if it says that none did, and otherwise None.

    cBioPortal writes 1:DECEASED and 0:LIVING, where 1 is the event. A word that contradicts its digit gives None.
    """
    coded = re.fullmatch(r"([01]) ?: ?(.+)", fold(label))
    if coded is None:
        return OUTCOME_WORDS.get(fold(label))
    digit, text = int(coded[1]), coded[2]
    return digit if OUTCOME_WORDS.get(text.split()[0], digit) == digit else None


def says_dead(label: str) -> bool:
    return any(word in DEAD for word in re.findall(r"\w+", fold(label)))


def _statuses(values: Values, name: str) -> pd.Series:
    """Beside the names of events, "None" means no event. Beside codes, or a word for that, it is missing."""
    labels = pd.Series(values.categories(name))
    others = {fold(label) for label in labels.cat.categories} - {"none"}
    if not any(re.match(r"\d", word) or (OUTCOME_WORDS | ANSWERS).get(word) == 0 for word in others):
        values = values.protecting(["none"])
    return labels.mask(values.absent(name)).cat.remove_unused_categories()


def _declared_meaning(
    name: str, labels: list[str], codes: Mapping[str, float], event_values: Sequence[str], found: str
) -> dict[str, int]:
    declared = {plain_number(fold(value)) for value in event_values}
    spellings = {
        label: {fold(label), *map(str.strip, fold(label).split(":", 1)), label_of(codes.get(label))} for label in labels
    }
    if absent := declared.difference(*spellings.values()):
        raise InputError(
            f'column "{name}" has no events coded {listing(sorted(absent))}: it holds {found}.\n'
            "Set data.event_value to one of those."
        )
    return {label: int(bool(spellings[label] & declared)) for label in labels}


def _evident_meaning(name: str, labels: list[str], found: str) -> dict[str, int]:
    words = [fold(label) for label in labels]
    described = [described_outcome(word) for word in words]
    answered = [ANSWERS.get(word) for word in words]
    question = " ".join(words_of(name))
    # "survival_status" is 1 for a death by convention, but there is no such convention for "yes".
    reverses = bool(CENSORING_NAME.search(question) or ALIVE_NAME.search(question))
    reverses |= "surviv" in question and not set(words) <= {"0", "1"}
    for reading in [described] if reverses else [described, answered]:
        meaning = {label: code for label, code in zip(labels, reading, strict=True) if code is not None}
        if len(meaning) == len(labels):
            return meaning
    if reverses and 0 in answered:
        no = labels[answered.index(0)]
        others = listing(label for label in labels if label != no)
        raise Question(
            f'column "{name}" holds {found}, and its name suggests that {no} is the event, and {others or "1"} not.\n'
            "Set data.event_value to the value that means that the event happened.",
            event_value=[no],
        )
    likely = [label for label, code in zip(labels, described, strict=True) if code or says_dead(label)]
    example = (likely or [label for label in labels if label == "1" and "0" in labels] or labels)[-1]
    others = " The other values will count as censored." if len(labels) > 2 else ""
    raise Question(
        f'column "{name}" holds {found}, so it is unclear which is the event.\n'
        f"Set data.event_value to {example} if that means that the event happened.{others}",
        event_value=[example],
    )
