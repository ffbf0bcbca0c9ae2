"""A frame's columns are read as numbers, categories and missing values.

A number that is written as text may have a decimal mark, thousands separators, a sign, a unit and a bound.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from survcli.arrays import Flags, Floats, Indices
from survcli.data.table.labels import BLANK, MISSING, NOT_A_VALUE, in_order, label_keys, plain_number
from survcli.data.table.names import fold, time_unit_named
from survcli.data.table.numbers import widened
from survcli.data.table.questions import Question
from survcli.data.table.read.frame import Frame, Origin, as_flags, blanks, is_number, is_text, with_nulls
from survcli.errors import InputError, listing
from survcli.time_units import TimeUnit

REGIONS = {"eu", "eur", "europe", "asia", "apac", "emea", "latam", "sa", "as", "af", "oc"}
MAX_SPELLINGS_TO_OFFER = 10
FIRST_ROWS = 20_000
CELLS_KEPT = 40_000_000  # of the columns that have been read as numbers

_EXPONENT = r"([eE][+-]?\d+)?$"
WITH_POINT = rf"^[+-]?(([1-9]\d{{0,2}}(,\d{{3}})+|\d+)(\.\d*)?|\.\d+){_EXPONENT}"
WITH_COMMA = rf"^[+-]?(([1-9]\d{{0,2}}(\.\d{{3}})+|\d+)(,\d*)?|,\d+){_EXPONENT}"
EITHER_WAY = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
DECORATION = r"^['$€£]\s?|\s?[%€]$"
THOUSANDS_GAP = r"[ '’](\d{3})"
QUANTITY = re.compile(
    r"(?:(?P<below>[<≤]=?)|(?P<above>[>≥]=?))? ?(?P<number>[+−-]?[\d.,]*\d(?:[eE][+-]?\d+)?)(?P<plus> ?\+)?"
    r"(?P<unit>(?: ?(?:[^\W\d]|[%°/×]).*?)??)(?P<over>\+| (?:and|or) (?:over|older|more|above))?"
)
DECORATED = r"^[<>≤≥]|\d ?[^\d\s.,:%-]"  # a quick test of whether a cell may have a bound or a unit
MANY_NUMBERS = 10  # more distinct numbers than a grade or a stage has


class Quantities(NamedTuple):
    """The cells of a column that have a unit or a bound, such as "65 years" and ">50"."""

    numbers: dict[str, str]  # the number in each of them
    unit: str
    bounds: list[str]  # those that give only a bound


@dataclass(frozen=True)
class Values:
    """A frame with the conventions that it is read by. A declared type is kept; only text is interpreted."""

    frame: Frame
    decimal: str | None = None  # as the user gave it
    usual_decimal: str | None = None  # of the training table, for a file that shows none of its own
    missing: frozenset[str] = frozenset()  # further codes, for every column
    missing_in: Mapping[str, frozenset[str]] = field(default_factory=dict)  # further codes, by column
    labels: frozenset[str] = frozenset()  # spellings that are real labels
    scales: Mapping[str, float] = field(default_factory=dict)
    quantities: Mapping[str, Quantities] = field(default_factory=dict)
    whole_file: "Values | None" = None  # if these are some of its rows

    # These hold what has been read so far. The dates are kept by their column and by whether the day came first.
    parsed_dates: dict[tuple[str, bool], Floats] = field(default_factory=dict, init=False)
    _numbers: dict[str, tuple[Floats, Flags]] = field(default_factory=dict, init=False)
    _plain_numbers: dict[str, tuple[Floats | None, Flags]] = field(default_factory=dict, init=False)
    _marks: dict[Origin, str | None] = field(default_factory=dict, init=False)

    def __getitem__(self, rows: Flags | Indices) -> Self:
        return self.of(self.frame[rows])

    def of(self, frame: Frame) -> Self:
        """Return other rows of the same file, read by the same conventions."""
        return self if frame is self.frame else replace(self, frame=frame, whole_file=self.whole_file or self)

    def first_rows(self, name: str, rows: int = FIRST_ROWS) -> Self:
        """Return the start of one column, for a check that a long table's first rows can already fail."""
        frame = self.frame
        return self.of(replace(frame, columns={name: frame.columns[name][:rows]}, rows=frame.rows[:rows]))

    def protecting(self, labels: Iterable[str]) -> Self:
        """Return the same frame, with these spellings read as labels."""
        return replace(self, labels=self.labels | set(map(fold, labels)), whole_file=self.whole_file or self)

    def with_quantities(self, known: Collection[str], exact: Collection[str]) -> Self:
        """Return the same frame, in which "65 years" and ">50" are numbers wherever a column has many numbers.

        The `known` columns hold numbers however few they are. In the `exact` ones, a bound stays text.
        """
        found = {}
        for name, column in self.frame.columns.items():
            may_be_text = is_text(column) or (name in known and not is_number(column))
            if not may_be_text or self._plain(name)[0] is not None:
                continue
            cells = self.frame.text(name).filter(~self._plain(name)[1]).unique()
            if matches(cells, DECORATED).any() and matches(cells, r"^\W{0,3}\d").mean() > 0.5:
                read = quantities_in(cells.to_pylist(), 0 if name in known else MANY_NUMBERS, name not in exact)
                if read and read.numbers:
                    found[name] = read
        return replace(self, quantities=found) if found else self

    def unit_of(self, name: str) -> str | None:
        return (self.quantities[name].unit or None) if name in self.quantities else None

    def stated_time_unit(self, name: str) -> TimeUnit | None:
        """Return the unit that a column of times states in its cells or its name, unless it is converted."""
        unit = None if name in self.scales else time_unit_named(self.unit_of(name) or name)
        # Such a column may be a typed duration, which is read as days whatever its name.
        return None if unit in ("hours", "weeks") and self.frame.origin_of(name).is_typed else unit

    def declared(self, name: str) -> frozenset[str]:
        """Return the missing codes that the user gave for a column."""
        return self.missing | self.missing_in.get(name, frozenset())

    def absent(self, name: str) -> Flags:
        """Flag the missing cells of a column that holds numbers, dates or event codes."""
        column = self.frame.columns[name]
        if is_number(column):
            return np.isnan(self.numbers_and_text(name)[0])
        spellings = _spellings_of_nothing(self.labels, self.declared(name))
        return as_flags(pc.is_in(pc.utf8_lower(self.frame.text(name)), spellings))

    def numbers_and_text(self, name: str) -> tuple[Floats, Flags]:
        """Return the column's numbers, with NaN elsewhere, and flags for the cells that hold other text."""
        if name not in self._numbers:
            if len(self._numbers) * len(self.frame) > CELLS_KEPT:
                self._numbers.clear()
            numbers, absent = self._parsed(name)
            text = ~absent & ~np.isfinite(numbers)
            codes = [float(code) for code in self.declared(name) if re.match(WITH_POINT, code) and "," not in code]
            if codes or text.any():
                numbers = np.where(text | np.isin(numbers, codes), np.nan, numbers)
            self._numbers[name] = numbers * self.scales[name] if name in self.scales else numbers, text
        return self._numbers[name]

    def numbers(self, name: str, advice: str = "") -> Floats:
        """Return a column that must hold numbers."""
        numbers, text = self.numbers_and_text(name)
        if text.any():
            cause = f'column "{name}" should hold numbers, but has text in {self.frame.where(text, name)}.'
            raise self.unreadable(name, text, cause, advice)
        return numbers

    def unreadable(self, name: str, rows: Flags, cause: str, advice: str = "") -> InputError:
        """Return the refusal of some cells, which offers to treat them as missing if they have few spellings."""
        spellings = self.frame.spellings(rows, name)
        if len(spellings) > MAX_SPELLINGS_TO_OFFER or any(map(is_quantity, spellings)):
            return InputError(
                f"{cause}\nCorrect those cells or replace them with data.recode, or list them in data.missing=[...] "
                f"if they mean no value.{advice}"
            )
        codes = [f"{name}={cell}" for cell in spellings]
        return Question(
            f"{cause}\nCorrect those cells, unless they mean that there is no value.{advice}", missing=codes
        )

    def categories(self, name: str) -> pd.Categorical:
        """Return a column as labels: in their declared order if they have one, and otherwise sorted."""
        column = self.frame.columns[name]
        if pa.types.is_dictionary(column.type):
            return self._declared_categories(name, column)
        encoded = self.frame.text(name).dictionary_encode()
        spellings, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        keys = label_keys(spellings)
        missing = self._missing_labels(name, set(keys))
        label: dict[str, str] = {}  # spellings that differ only in case or spacing take the commonest of them
        for position in np.argsort(-np.bincount(codes), kind="stable"):
            if keys[position] not in missing:
                label.setdefault(keys[position], plain_number(spellings[position]))
        ordered = in_order(label)
        number = {key: position for position, key in enumerate(ordered)}
        recoded = np.array([number.get(key, -1) for key in keys], np.intp)[codes]
        return pd.Categorical.from_codes(recoded, pd.Index([label[key] for key in ordered], dtype=str))

    def strata(self, name: str) -> pd.Categorical:
        """Return a column of strata. A stratum is not imputed: the rows without one form their own."""
        strata = self.categories(name)
        return strata.add_categories(BLANK).fillna(BLANK) if strata.isna().any() else strata

    def decimal_mark(self, origin: Origin) -> str | None:
        """Return the decimal mark that a whole file shows, or None if it shows neither or both."""
        if self.whole_file:
            return self.whole_file.decimal_mark(origin)
        if origin not in self._marks:
            marks: set[str] = set()
            for name, cells in self.frame.columns.items():
                if not is_text(cells) or self.frame.origin_of(name) != origin:
                    continue
                if (numbers := self._plain(name)[0]) is None:
                    marks |= marks_in(cells)
                elif "." not in marks and (numbers > np.floor(numbers)).any():
                    marks |= marks_in(cells[:1000]) or marks_in(cells)
            self._marks[origin] = marks.pop() if len(marks) == 1 else None
        return self._marks[origin]

    def _plain(self, name: str) -> tuple[Floats | None, Flags]:
        """Return a column of text as numbers, if none needs interpreting, and flags for its missing cells."""
        if name not in self._plain_numbers:
            cells = self.frame.text(name)
            absent = blanks(cells)
            numbers = plain_numbers(with_nulls(cells, absent))
            if numbers is None or (np.isfinite(numbers) == absent).any() or (absent.any() and self.declared(name)):
                absent = self.absent(name)
                numbers = plain_numbers(with_nulls(cells, absent))
            self._plain_numbers[name] = numbers, absent
        return self._plain_numbers[name]

    def _parsed(self, name: str) -> tuple[Floats, Flags]:
        column = self.frame.columns[name]
        if is_number(column):
            typed = widened(column.to_numpy(zero_copy_only=False))
            if infinite := [float(code) for code in self.declared(name) if code.lstrip("-") == "inf"]:
                typed = np.where(np.isin(typed, infinite), np.nan, typed)
            return typed, np.isnan(typed)
        if name in self.frame.codes:
            numbers = pd.Series(self.categories(name)).map(self.frame.codes[name]).to_numpy(float)
            return numbers, np.isnan(numbers)
        numbers, absent = self._plain(name)
        origin = self.frame.origin_of(name)
        if numbers is not None and self.decimal != ",":
            if origin.separator is None or self.decimal or (numbers == np.floor(numbers))[~absent].all():
                return numbers, absent
            if self.decimal_mark(origin) == "." and not looks_grouped(numbers):
                return numbers, absent
        encoded = pc.if_else(pa.array(absent), "", self.frame.text(name)).dictionary_encode()
        distinct, codes = encoded.dictionary, encoded.indices.to_numpy()
        if name in self.quantities:
            distinct = pa.array([self.quantities[name].numbers.get(cell, cell) for cell in distinct.to_pylist()])
        return formatted_numbers(distinct, self._mark_for(name, distinct, codes))[codes], absent

    def _mark_for(self, name: str, distinct: pa.StringArray, codes: Indices) -> str:
        """Decide a column's decimal mark: by its own cells, then by the whole file, then by the training table."""
        cells = undecorated(distinct)
        either = matches(cells, EITHER_WAY)
        if self.decimal or not either.any():
            return self.decimal or "."
        if len(own := marks_in(distinct)) == 1:
            return own.pop()
        origin = self.frame.origin_of(name)
        seen = "," if matches(cells, ",").any() else "."
        if seen == "." and origin.separator is None:
            return "."
        mark = self.decimal_mark(origin) or self.usual_decimal or (None if origin.separator == ";" else ".")
        if mark and mark != seen and (self.decimal_mark(origin) or self.usual_decimal):
            return mark
        if mark == seen and not looks_grouped(formatted_numbers(distinct, seen)[codes]):
            return mark
        raise InputError(
            f'column "{name}" could hold thousands or decimals in {self.frame.where(either[codes], name)}.\n'
            "Add data.decimal=point if 1.5 is one and a half, or data.decimal=comma if 1,5 is."
        )

    def _declared_categories(self, name: str, column: pa.DictionaryArray) -> pd.Categorical:
        spellings, numbers = column.dictionary.to_pylist(), self.frame.codes.get(name, {})
        missing = self.declared(name) | {""}
        real = [label for label in spellings if missing.isdisjoint([fold(label), f"{numbers.get(label, np.nan):g}"])]
        position = {label: number for number, label in enumerate(dict.fromkeys(real))}
        codes = np.array([*(position.get(label, -1) for label in spellings), -1])
        labels = pd.Categorical.from_codes(codes[column.indices.fill_null(-1)], pd.Index(list(position), dtype=str))
        return labels.remove_unused_categories()

    def _missing_labels(self, name: str, keys: set[str]) -> set[str]:
        missing, others = set(MISSING), keys - MISSING
        if any(set(key) <= set("+-/") for key in others):
            missing -= {"-", "--"}  # negative, beside "+"
        if others & REGIONS or (re.search("country|region", fold(name)) and {len(key) for key in others} == {2}):
            missing.remove("na")  # North America or Namibia
        return (missing - self.labels) | self.declared(name)


@cache
def _spellings_of_nothing(labels: frozenset[str], declared: frozenset[str]) -> pa.StringArray:
    return pa.array(sorted(((MISSING | NOT_A_VALUE) - labels) | declared))


def quantities_in(cells: list[str], fewest: int, has_bounds: bool) -> Quantities | None:
    """Read distinct cells, of which more than `fewest` must have a number in the commonest unit, or in none.

    A bound is taken for its number only if no measurement lies beyond it, so that the order of the values is kept.
    """
    found = list(filter(None, map(QUANTITY.fullmatch, cells)))
    units = Counter(each["unit"] for each in found)
    unit = max(units, key=units.__getitem__, default="")
    found = [each for each in found if not each["unit"] or same_unit(each["unit"], unit)]
    is_code = unit[:1].isalpha() and len(found) < units.total()  # as are 17p and 17q, or 1st and 4th
    if is_code or 2 * len(found) <= len(cells) or len({each["number"] for each in found}) <= fewest:
        return None
    numbers = formatted_numbers(pa.array([each["number"] for each in found]), ".")
    below = np.array([bool(each["below"]) for each in found])
    above = np.array([bool(each["above"] or each["plus"] or each["over"]) for each in found])
    exact = ~below & ~above
    at_an_end = below & (numbers <= numbers[exact].min(initial=np.inf))
    at_an_end |= above & (numbers >= numbers[exact].max(initial=-np.inf))
    bounds = [each for each, kept in zip(found, at_an_end & has_bounds, strict=True) if kept]
    read = [each for each, kept in zip(found, exact, strict=True) if kept and each["unit"]] + bounds
    return Quantities({each[0]: each["number"] for each in read}, unit.strip(), [each[0] for each in bounds])


def is_quantity(cell: str) -> bool:
    """Return whether a cell has a value, but with a bound or a unit, as "<0.5" and "6 months" do."""
    return cell[:1] in "<>≤≥" or bool(re.fullmatch(r"[\d.,]+(\+| ?[^\W\d])\D*", cell))


def same_unit(first: str, second: str) -> bool:
    return fold(first).removesuffix("s") == fold(second).removesuffix("s")


def plain_numbers(cells: pa.StringArray) -> Floats | None:
    """Return the cells as numbers if each is written as a program would write it, and otherwise None."""
    with suppress(pa.ArrowInvalid):
        if len(cells) > 1000:
            _floats(cells[:100])  # failing is slow, so a long column of words must fail early
        return _floats(cells)
    return None


def formatted_numbers(cells: pa.StringArray, mark: str) -> Floats:
    """Return the number in each cell, or NaN. `mark` decides the cells that can be read either way, such as 1.383."""
    cells = undecorated(cells)
    point, comma = matches(cells, WITH_POINT), matches(cells, WITH_COMMA)
    if mark == ",":
        point &= ~comma
    as_comma = pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", ".")
    plain = pc.if_else(pa.array(point), pc.replace_substring(cells, ",", ""), as_comma)
    return _floats(pc.if_else(pa.array(point | comma), plain, None))


def undecorated(cells: pa.StringArray) -> pa.StringArray:
    cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "−", "-")
    return pc.replace_substring_regex(pc.replace_substring_regex(cells, DECORATION, ""), THOUSANDS_GAP, r"\1")


def marks_in(cells: pa.StringArray) -> set[str]:
    """Return the decimal marks of the numbers that can be read only one way. A column of words has none."""
    if not matches(cells, "[.,]").any():
        return set()
    cells = undecorated(cells.drop_null().unique())
    point, comma = matches(cells, WITH_POINT), matches(cells, WITH_COMMA)
    if (point | comma).sum() * 2 < len(cells):
        return set()
    return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}


def looks_grouped(numbers: Floats) -> bool:
    """Return whether the fractions all lie below most whole numbers, as when 614 and 1.383 are both counts."""
    whole = numbers == np.floor(numbers)
    if not whole.any() or not 100 <= numbers[whole].max() < 1000:
        return False
    fractions = numbers[~whole & np.isfinite(numbers)]
    return bool(len(fractions) and fractions.min() >= 1 and fractions.max() < np.median(numbers[whole]))


def matches(cells: pa.StringArray, pattern: str) -> Flags:
    return as_flags(pc.match_substring_regex(cells, pattern).fill_null(False))


def _floats(cells: pa.StringArray) -> Floats:
    return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)


def filled_within(values: Values, ids: pd.Index, names: list[str]) -> Values:
    """Fill each blank cell of these columns from another of the patient's rows."""
    columns, rows = dict(values.frame.columns), pd.Series(np.arange(len(ids)))
    for name in names:
        stated = rows.mask(values.absent(name))
        source = stated.fillna(stated.groupby(ids).transform("first")).fillna(rows)
        columns[name] = columns[name].take(source.to_numpy(int))
    return values.of(replace(values.frame, columns=columns))


def require_agreement(facts: pd.DataFrame, ids: pd.Index, rows_are: str) -> None:
    for name, column in facts.items():
        distinct = column.groupby(ids, sort=False).nunique()
        if len(torn := distinct.index[distinct > 1]):
            raise InputError(
                f'column "{name}" differs between the {rows_are} of {listing(torn)}.\n'
                f"A patient has one outcome and one split: give all of a patient's {rows_are} the same value."
            )
