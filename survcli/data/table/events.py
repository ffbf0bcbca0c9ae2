"""Which value of the event column means that the event happened. It is never cast to a boolean."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from survcli.cohort import Floats, Remarks
from survcli.data.table.sheet import fold, words_of
from survcli.data.table.values import Values, plain_number
from survcli.errors import InputError, counted, listing

# These say what happened, whatever the column is called.
OUTCOME_WORDS = {
    **dict.fromkeys(("dead", "died", "death", "deceased", "event", "failed", "failure"), 1),
    **dict.fromkeys(("recurred", "relapse", "relapsed", "progressed", "progression", "recurred/progressed"), 1),
    **dict.fromkeys(("alive", "living", "censored", "censor", "no event", "none", "diseasefree", "disease free"), 0),
}
# These answer the question that the column's name asks, so a column called "censored" reverses them.
ANSWERS = {
    **dict.fromkeys(("1", "true", "yes", "y", "t", "checked", "wahr", "vrai", "ja", "oui"), 1),
    **dict.fromkeys(("0", "false", "no", "n", "f", "unchecked", "falsch", "faux", "nein", "non"), 0),
}
REVERSING_NAME = re.compile(
    r"cens[ou]r|cnsr|zensi|\bcens\b|alive|living|vivant|\blebt|surviv(ed|or)|^survival$|free$|^(no|not)\b"
)
MAX_CODES = 20


def read_events(values: Values, name: str, event_values: Sequence[str], remarks: Remarks) -> Floats:
    """1 for an event, 0 for a censoring and NaN where the status is missing."""
    labels = _statuses(values, name)
    counts = labels.value_counts(sort=False)
    found = listing((f"{label} ({counted(count, 'row')})" for label, count in counts.items()), MAX_CODES)
    if counts.empty or len(counts) > MAX_CODES:
        raise InputError(
            f'column "{name}" holds {len(counts):,} different values, so it is not an event indicator.\n'
            "Set data.event to the column that says whether the event happened."
        )
    if event_values:
        meaning = _declared_meaning(name, list(counts.index), event_values, found)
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


def _statuses(values: Values, name: str) -> pd.Series:
    """Beside the names of events, "None" means no event. Beside codes, or a word for that, it is missing."""
    labels = pd.Series(values.categories(name))
    others = {fold(label) for label in labels.cat.categories} - {"none"}
    if not any(re.match(r"\d", word) or (OUTCOME_WORDS | ANSWERS).get(word) == 0 for word in others):
        values = values.protecting(["none"])
    return labels.mask(values.absent(name)).cat.remove_unused_categories()


def _declared_meaning(name: str, labels: list[str], event_values: Sequence[str], found: str) -> dict[str, int]:
    declared = {plain_number(fold(value)) for value in event_values}
    spellings = {label: {fold(label), *map(str.strip, fold(label).split(":", 1))} for label in labels}
    if absent := declared.difference(*spellings.values()):
        raise InputError(
            f'column "{name}" has no events coded {listing(sorted(absent))}: it holds {found}.\n'
            "Set data.event_value to one of those."
        )
    return {label: int(bool(spellings[label] & declared)) for label in labels}


def _evident_meaning(name: str, labels: list[str], found: str) -> dict[str, int]:
    words = [fold(label) for label in labels]
    described = [_described(word) for word in words]
    answered = [ANSWERS.get(word) for word in words]
    question = " ".join(words_of(name))
    # "survival_status" is 1 for a death by convention, but there is no such convention for "yes".
    reversing = REVERSING_NAME.search(question) or ("surviv" in question and not set(words) <= {"0", "1"})
    for reading in [described] if reversing else [described, answered]:
        meaning = {label: code for label, code in zip(labels, reading, strict=True) if code is not None}
        if len(meaning) == len(labels):
            return meaning
    if reversing and None not in answered:
        no, yes = (labels[answered.index(answer)] if answer in answered else answer for answer in (0, 1))
        raise InputError(
            f'column "{name}" holds {found}, and its name suggests that {yes} means no event.\n'
            f"Add data.event_value={no} if so, or data.event_value={yes} if {yes} means that the event happened."
        )
    example = next((label for label, code in zip(labels, described, strict=True) if code), labels[-1])
    typed = example if re.fullmatch(r"[\w.:/+-]+", example) else f'"{example}"'
    others = " The other values will count as censored." if len(labels) > 2 else ""
    raise InputError(
        f'column "{name}" holds {found}, so it is unclear which is the event.\n'
        f"Add data.event_value={typed} if {example} means that the event happened.{others}"
    )


def _described(word: str) -> int | None:
    """cBioPortal writes 1:DECEASED and 0:LIVING, where 1 is the event. Words that disagree leave it open."""
    coded = re.fullmatch(r"([01]) ?: ?(.+)", word)
    if coded is None:
        return OUTCOME_WORDS.get(word)
    digit, text = int(coded[1]), coded[2]
    return digit if OUTCOME_WORDS.get(text.split()[0], digit) == digit else None
