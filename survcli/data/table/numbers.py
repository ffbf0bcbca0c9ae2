"""Numbers that are written as text may have decimal marks, thousands separators, signs, units and bounds."""

import re
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from survcli.arrays import Flags, Floats
from survcli.data.table.names import fold
from survcli.data.table.read.frame import as_flags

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
    """These are the cells of a column that have a unit or a bound, such as "65 years" and ">50"."""

    numbers: dict[str, str]  # the number in each of them
    unit: str
    bounds: list[str]  # those that give only a bound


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
