"""These words show what a status column means: which labels are the event, which compete, and which are censored."""

import re
from collections.abc import Mapping, Sequence
from enum import Enum, auto

from survcli.data.table.names import fold, words_of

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


class Reading(Enum):
    CENSORED = auto()
    COMPETING = auto()
    UNCLEAR = auto()


def evident_readings(column: str, events: Sequence[str], others: Sequence[str], has_blanks: bool) -> dict[str, Reading]:
    """Read each of the `others`, the labels of a status column that are not among the `events`.

    `has_blanks` says that many cells are blank, and so may be the censored.
    """
    readings = {label: _reading(label, events, "0" in others) for label in others}
    if "0" in events and CENSORING_NAME.search(" ".join(words_of(column))):  # ADaM numbers the reasons for censoring
        return dict.fromkeys(others, Reading.CENSORED)
    is_reversed = any(described_outcome(label) == 0 for label in events)
    if len(others) == 1 and (is_reversed or not (has_blanks or says_dead(others[0]))):  # as in a coding of 1 and 2
        return dict.fromkeys(others, Reading.CENSORED)
    return readings


def likeliest_causes(readings: Mapping[str, Reading], counts: Mapping[str, int], has_blanks: bool) -> list[str]:
    """Guess which labels compete. If nothing evidently marks the censored, the commonest short code is taken to."""
    causes = [label for label, reading in readings.items() if reading != Reading.CENSORED]
    codes = [label for label in causes if readings[label] == Reading.UNCLEAR and len(label) <= 2]
    if codes and not has_blanks and not marks_the_censored(readings):
        causes.remove(max(codes, key=counts.__getitem__))
    return causes


def marks_the_censored(readings: Mapping[str, Reading]) -> bool:
    """Return whether some label evidently stands for a censoring."""
    return any(each == Reading.CENSORED and not UNKNOWN_STATUS.fullmatch(label) for label, each in readings.items())


def _reading(label: str, events: Sequence[str], zero_is_censored: bool) -> Reading:
    words = " ".join(word for word in words_of(label) if not word.isdecimal())
    if label == "0" or UNKNOWN_STATUS.fullmatch(label) or described_outcome(label) == 0 or NEGATED.fullmatch(words):
        return Reading.CENSORED
    if not words:
        return Reading.COMPETING if zero_is_censored and label.isdecimal() else Reading.UNCLEAR
    ends_the_risk = says_dead(label) or ENDS_THE_RISK.search(words)
    if words.startswith("alive or"):  # SEER's "Alive or dead of other cause", which only a second column can divide
        return Reading.CENSORED
    if STILL_ADMITTED.fullmatch(words) and all(map(says_dead, events)):
        return Reading.CENSORED
    if NOT_FOLLOWED.search(words):
        return Reading.UNCLEAR if ends_the_risk else Reading.CENSORED
    if ends_the_risk:
        return Reading.COMPETING
    if NOTHING_KNOWN.search(words):
        return Reading.CENSORED
    # A relapse does not preclude a death, though it does preclude another first event.
    if ILLNESS.search(words) and all(ILLNESS.search(event.casefold()) and not says_dead(event) for event in events):
        return Reading.COMPETING
    return Reading.UNCLEAR
