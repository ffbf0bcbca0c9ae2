"""From text to numbers, categories and missing values."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from survcli.cohort import Flags, Floats
from survcli.data.table.sheet import Sheet, as_flags, fold
from survcli.errors import InputError

MISSING = (
    *("", "na", "n/a", "n.a.", "<na>", "nan", "nat", "null", ".", "?", "-", "--", "'--", "–", "—", "\\n"),
    *("#n/a", "#null!", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#nv"),
    *("[not available]", "[not applicable]", "[not evaluated]", "[unknown]", "[discrepancy]", "[pending]"),
)
# These are real labels in a column of text, but not among numbers, dates or event codes.
NOT_A_VALUE = (
    *("none", "nil", "unknown", "unk", "missing", "nd", "n.d.", "nk", "k.a."),
    *("not available", "not applicable", "not reported", "not done", "not recorded"),
)
REGIONS = {"eu", "eur", "europe", "asia", "apac", "emea", "latam", "sa", "as", "af", "oc"}

_EXPONENT = r"([eE][+-]?\d+)?$"
WITH_POINT = rf"^[+-]?(([1-9]\d{{0,2}}(,\d{{3}})+|\d+)(\.\d*)?|\.\d+){_EXPONENT}"
WITH_COMMA = rf"^[+-]?(([1-9]\d{{0,2}}(\.\d{{3}})+|\d+)(,\d*)?|,\d+){_EXPONENT}"
EITHER_WAY = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
DECORATION = r"^['$€£]\s?|\s?[%€]$"
THOUSANDS_GAP = r"[ '’](\d{3})"
CELLS_OF_EVIDENCE = 200_000


class Values:
    """Reads the columns of one sheet."""

    def __init__(
        self,
        sheet: Sheet,
        decimal: str | None = None,
        missing: Sequence[str] = (),
        labels: Sequence[str] = (),
    ) -> None:
        self.sheet, self.decimal = sheet, decimal
        self.protected = {fold(label) for label in labels}
        self.declared = {fold(value) for value in missing}
        self.no_value = pa.array(sorted(({*MISSING, *NOT_A_VALUE} - self.protected) | self.declared))

    def __getitem__(self, keep: Flags) -> "Values":
        return self.of(self.sheet[keep])

    def of(self, sheet: Sheet) -> "Values":
        """Another sheet, read by the same conventions."""
        return Values(sheet, self.decimal, list(self.declared), list(self.protected))

    def protecting(self, labels: Iterable[str]) -> "Values":
        """The same sheet, with these spellings read as labels."""
        return Values(self.sheet, self.decimal, list(self.declared), [*self.protected, *labels])

    def absent(self, name: str) -> Flags:
        """The missing cells of a column that holds numbers, dates or event codes."""
        return as_flags(pc.is_in(pc.utf8_lower(self.sheet.columns[name]), self.no_value))

    def numbers_and_text(self, name: str) -> tuple[Floats, Flags]:
        """The column's numbers, NaN elsewhere, and which cells are neither a number nor missing."""
        absent = self.absent(name)
        cells = pc.if_else(pa.array(absent), None, self.sheet.columns[name])
        numbers = None
        if (self.decimal or self._sheet_evidence) != ",":
            with suppress(pa.ArrowInvalid):
                numbers = _floats(cells)
        if numbers is None or (self.sheet.separator and _looks_grouped(numbers)):
            numbers = self._formatted_numbers(name, cells.fill_null(""))
        codes = [float(code) for code in self.declared if re.match(WITH_POINT, code) and "," not in code]
        text = ~absent & ~np.isfinite(numbers)
        return np.where(text | np.isin(numbers, codes), np.nan, numbers), text

    def numbers(self, name: str, cure: str = "") -> Floats:
        numbers, text = self.numbers_and_text(name)
        if text.any():
            raise InputError(
                f'column "{name}" should hold numbers, but has text in {self.sheet.where(text, name)}.\n'
                f"Correct those cells, or list them in data.missing=[...] if they mean no value{cure}."
            )
        return numbers

    def categories(self, name: str) -> pd.Categorical:
        """Sorted labels. Spellings that differ only in case or spacing take the commonest of them."""
        encoded = self.sheet.columns[name].dictionary_encode()
        spellings, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        keys = label_keys(spellings)
        missing = self._missing_labels(name, set(keys))
        label: dict[str, str] = {}
        counts = Counter(dict(enumerate(np.bincount(codes).tolist())))
        for position, _ in counts.most_common():
            if keys[position] not in missing:
                label.setdefault(keys[position], plain_number(spellings[position]))
        ordered = sorted(label, key=_natural_order)
        number = {key: position for position, key in enumerate(ordered)}
        recoded = np.array([number.get(key, -1) for key in keys])[codes]
        return pd.Categorical.from_codes(recoded, pd.Index([label[key] for key in ordered], dtype=str))

    def _missing_labels(self, name: str, keys: set[str]) -> set[str]:
        missing, others = set(MISSING), keys - set(MISSING)
        if any(set(key) <= set("+-/") for key in others):
            missing -= {"-", "--"}  # negative, beside "+"
        if others & REGIONS or (re.search("country|region", fold(name)) and {len(key) for key in others} == {2}):
            missing.remove("na")  # North America or Namibia
        return (missing - self.protected) | self.declared

    def _formatted_numbers(self, name: str, cells: pa.StringArray) -> Floats:
        """Numbers with decimal commas, thousands separators, percent or currency signs."""
        cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "−", "-")
        cells = pc.replace_substring_regex(cells, DECORATION, "")
        cells = pc.replace_substring_regex(cells, THOUSANDS_GAP, r"\1")
        point, comma = _match(cells, WITH_POINT), _match(cells, WITH_COMMA)
        either = _match(cells, EITHER_WAY)
        if either.any():
            mark = self.decimal or _evidence(point, comma) or self._usual_mark_for(name, cells, either)
            point = point & ~(either & (mark == ","))
        as_comma = pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", ".")
        plain = pc.if_else(pa.array(point), pc.replace_substring(cells, ",", ""), as_comma)
        return _floats(pc.if_else(pa.array(point | comma), plain, None))

    def _usual_mark_for(self, name: str, cells: pa.StringArray, either: Flags) -> str:
        """The decimal mark of a column whose own numbers can all be read either way."""
        seen = "," if _match(cells, ",").any() else "."
        if seen == "." and self.sheet.separator is None:
            return "."
        if self._sheet_evidence not in (None, seen):
            return str(self._sheet_evidence)
        as_decimals = _floats(
            pc.if_else(_match(cells, r"^[+-]?\d+([.,]\d+)?$"), pc.replace_substring(cells, ",", "."), None)
        )
        if seen == (self._sheet_evidence or ".") and not _looks_grouped(as_decimals):
            return seen
        raise InputError(
            f'column "{name}" could hold thousands or decimals in {self.sheet.where(either, name)}.\n'
            "Add data.decimal=point if 1.5 is one and a half, or data.decimal=comma if 1,5 is."
        )

    @cached_property
    def _sheet_evidence(self) -> str | None:
        rows = max(10, CELLS_OF_EVIDENCE // len(self.sheet.columns))
        cells = pa.concat_arrays([column[:rows] for column in self.sheet.columns.values()])
        return _evidence(_match(cells, WITH_POINT), _match(cells, WITH_COMMA))


def _looks_grouped(numbers: Floats) -> bool:
    """Whether whole numbers below 1,000 exceed every fraction, as when 614 and 1.383 are both counts."""
    whole = numbers % 1 == 0
    fractions = numbers[~whole & np.isfinite(numbers)]
    return bool(whole.any() and len(fractions) and fractions.max() < numbers[whole].max() < 1000)


def _evidence(point: Flags, comma: Flags) -> str | None:
    """The decimal mark of the numbers that can be read only one way, if they agree."""
    only_point, only_comma = (point & ~comma).any(), (comma & ~point).any()
    return None if only_point == only_comma else "." if only_point else ","


def _match(cells: pa.StringArray, pattern: str) -> Flags:
    return as_flags(pc.match_substring_regex(cells, pattern))


def _floats(cells: pa.StringArray) -> Floats:
    return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)


def plain_number(label: str) -> str:
    """'2' for '2.0', so that a code is one label however it was saved."""
    return re.sub(r"^([+-]?\d+)[.,]0+$", r"\1", label)


def label_keys(labels: Iterable[str]) -> list[str]:
    """What identifies each label. Case matters only among genotypes: AA, Aa and aa."""
    labels = list(labels)
    keys = [plain_number(fold(label)) for label in labels]
    keys = [key if key in MISSING else key.removesuffix(".") for key in keys]
    real = [key for key in keys if key not in MISSING]
    if len(set(real)) == 1 and re.fullmatch(r"([a-z])\1", real[0]):
        return [key if key in MISSING else label for label, key in zip(labels, keys, strict=True)]
    return keys


def as_known(column: pd.Series, known: list[str]) -> pd.Categorical:
    """The labels as `known` spells them; missing where it lacks them. Numbers are labels too."""
    labels = as_labels(column)
    keys = label_keys([*known, *labels.categories])
    index = {key: position for position, key in enumerate(keys[: len(known)])}
    codes = np.array([*(index.get(key, -1) for key in keys[len(known) :]), -1])
    return pd.Categorical.from_codes(codes[labels.codes], known)


def as_labels(column: pd.Series) -> pd.Categorical:
    return pd.Categorical(column).rename_categories(lambda each: each if isinstance(each, str) else f"{each:.15g}")


def _natural_order(key: str) -> list[tuple[int, str]]:
    """T2 before T10."""
    return [(int(part), part) if part.isdecimal() else (-1, part) for part in re.split(r"(\d+)", key)]
