"""These words show what the labels of a status column mean, and what its name means."""

import re

from survcli.data.table.names import fold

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
