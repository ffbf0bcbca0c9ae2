"""Says when two spellings are the same label, and which spellings mean that there is no value."""

import re
import string
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from survcli.data.table.names import fold
from survcli.errors import counted, listing

MISSING = frozenset(
    (
        *("", "na", "n/a", "n.a.", "<na>", "nan", "nat", "null", ".", "?", "-", "--", "'--", "–", "—", "\\n"),
        *("#n/a", "#null!", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#nv"),
        *("[not available]", "[not applicable]", "[not evaluated]", "[unknown]", "[discrepancy]", "[pending]"),
        *(f".{letter}" for letter in string.ascii_lowercase + "_"),  # Stata and SAS
    )
)
# These are real labels in a column of text, but not among numbers, dates or event codes.
NOT_A_VALUE = frozenset(
    (
        *("none", "nil", "unknown", "unk", "missing", "nd", "n.d.", "nk", "k.a.", "unbekannt", "inconnu"),
        *("not available", "not applicable", "not reported", "not done", "not recorded", "refused", "don't know"),
    )
)
BLANK = "(missing)"  # the level, or the stratum, of the rows that have none
# The start of a label such as "<=20", "age 20-50", "(20,50]" or "over 50". Each bound has its place at one number.
BOUNDS = {"<": 0, "under": 0, "below": 0, "less than": 0, "<=": 1, "≤": 1, "up to": 1, "(-inf,": 1, "[-inf,": 0}
BOUNDS |= {"": 2, "[": 2, ">=": 2, "≥": 2, ">": 3, "(": 3, "over": 3, "above": 3, "more than": 3}
RANGE = re.compile(rf"(\D+? )??({'|'.join(map(re.escape, BOUNDS))}) ?(-?\d+(?:[.,]\d+)?(?:e[+-]\d+)?)")
SCALES = (
    ("none", "very low", "low", "medium", "mid", "middle", "intermediate", "moderate", "high", "very high"),
    ("none", "absent", "mild", "moderate", "severe"),
    ("never", "former", "current"),
    ("small", "medium", "large"),
)


def plain_number(label: str) -> str:
    """Return '2' for '2.0', so that a code is one label however it was saved."""
    return re.sub(r"^([+-]?\d+)[.,]0+$", r"\1", label)


def label_key(label: str) -> str:
    """Return the form in which a value that the user typed is compared with a cell."""
    return plain_number(fold(label))


def label_of(value: object) -> str:
    """Write a value of any type as a label."""
    return f"{value:.15g}" if isinstance(value, float | np.floating) else str(value)


def label_keys(labels: Iterable[str]) -> list[str]:
    """Return what identifies each label. Case matters only among genotypes, such as AA, Aa and aa."""
    labels = list(labels)
    keys = [label_key(label) for label in labels]
    keys = [key if key in MISSING else key.removesuffix(".") for key in keys]
    real = [key for key in keys if key not in MISSING and key != BLANK]
    if len(set(real)) == 1 and re.fullmatch(r"([a-z])\1", real[0]):
        return [key if key in MISSING else label for label, key in zip(labels, keys, strict=True)]
    return keys


def as_known(column: pd.Series, known: list[str]) -> pd.Categorical:
    """Spell a column's labels as `known` does. A label that is not among them becomes missing."""
    labels = as_labels(column)
    keys = label_keys([*known, *labels.categories])
    by_key = {key: position for position, key in enumerate(keys[: len(known)])}
    exact = {label: position for position, label in enumerate(known)}
    pairs = zip(labels.categories, keys[len(known) :], strict=True)
    codes = np.array([*(exact.get(label, by_key.get(key, -1)) for label, key in pairs), -1])
    return pd.Categorical.from_codes(codes[labels.codes], known)


def as_labels(column: pd.Series) -> pd.Categorical:
    """Return a column as a category of text. Numbers are labels too."""
    return pd.Categorical(column).rename_categories(label_of)


def natural_order(key: str) -> list[tuple[int, str]]:
    """Sort T2 before T10."""
    return [(int(part), part) if part.isdecimal() else (-1, part) for part in re.split(r"(\d+)", key)]


def in_order(labels: Iterable[str]) -> list[str]:
    """Sort levels as a reader would: <=20, 20-50 and >50; low, medium and high; and any others in natural order."""
    keys = {label: fold(label) for label in labels}
    steps = next((scale for scale in SCALES if len(set(scale).intersection(keys.values())) > 2), ())

    def place(key: str) -> tuple[list[tuple[int, str]], float, int]:
        if key in steps:
            return [], steps.index(key), 0
        if not (found := RANGE.match(key)):
            return natural_order(key), 0, 0
        name, bound, number = found.groups("")
        number = number.partition(",")[0] if bound in ("(", "[") else re.sub(r",(?=\d{3})", "", number)
        return natural_order(name), float(number.replace(",", ".")), BOUNDS[bound]

    return sorted(keys, key=lambda label: (place(keys[label]), natural_order(keys[label])))


def tally(counts: Mapping[str, int] | pd.Series, limit: int = 8) -> str:
    """Return a phrase such as 'A (65 rows) and B (1 row)'."""
    return listing((f"{label} ({counted(count, 'row')})" for label, count in counts.items()), limit)
