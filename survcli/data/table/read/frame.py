"""A frame is a table as it was read. Each column has the type that its source declared, or else is text."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from survcli.arrays import Flags, Indices
from survcli.data.table.names import fold
from survcli.errors import InputError, listing, suggestion

UNNAMED = "(unnamed column "
MAX_ROWS = 10_000_000
MAX_COLUMNS = 100_000
MAX_CELLS = 100_000_000  # of text
MAX_TYPED_CELLS = 1_000_000_000
ROWS_SHOWN = 5


@dataclass(frozen=True)
class Origin:
    """The file or DataFrame that a column came from."""

    name: str
    separator: str | None = None  # None unless it is a text file
    is_typed: bool = False
    labels: Mapping[str, str] = field(default_factory=dict, compare=False)  # what the file calls each column


@dataclass(frozen=True)
class Frame:
    """A table whose columns hold text, numbers, categories (Arrow's dictionaries) or timestamps.

    A blank is "" in a column of text, and null in any other.
    """

    origin: Origin
    columns: dict[str, pa.Array]
    rows: Indices  # counted from 1 below the header, empty rows included
    codes: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # the number behind each value label
    joined: Mapping[str, Origin] = field(default_factory=dict)  # of the columns that came from another table
    repeated: frozenset[str] = frozenset()  # headings that several columns have
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, origin: Origin, header: Sequence[str], cells: Sequence[pa.Array]) -> Self:
        """Give every column a name of its own. A column with neither a heading nor a value is dropped."""
        columns, seen = {}, Counter[str]()
        for position, (title, column) in enumerate(zip(map(str.strip, header), cells, strict=True), 1):
            seen[title] += 1
            if title:
                columns[title if seen[title] == 1 else f"{title} ({seen[title]})"] = column
            elif not blanks(column).all():
                columns[f"{UNNAMED}{position})"] = column
        if not columns:
            raise InputError(f"{origin.name} is empty.")
        repeated = frozenset(title for title, count in seen.items() if count > 1)
        return cls(origin, columns, np.arange(1, len(cells[0]) + 1), repeated=repeated)

    @property
    def name(self) -> str:
        return self.origin.name

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Flags | Indices) -> Self:
        if rows.dtype == bool and rows.all():
            return self
        taken = pa.table(self.columns).take(np.arange(len(self))[rows])
        columns = {name: column.combine_chunks() for name, column in zip(self.columns, taken.columns, strict=True)}
        return replace(self, columns=columns, rows=self.rows[rows])

    def origin_of(self, name: str) -> Origin:
        return self.joined.get(name, self.origin)

    def text(self, name: str) -> pa.StringArray:
        """Return a column of any type as it would be written in a CSV file."""
        return as_text(self.columns[name])

    def cells(self, name: str) -> pd.Index:
        """Return the same text for pandas."""
        return pd.Index(self.text(name).to_pandas(), dtype=str)

    def matches(self, typed: str) -> list[str]:
        """Return the column of this name, or else those that differ from it only in case or spacing."""
        return [typed] if typed in self.columns else self._by_folded_name.get(fold(typed), [])

    def present(self, names: Iterable[str | None]) -> list[str]:
        """Return the columns that any of these names match."""
        return [found for name in names if name for found in self.matches(name)]

    def find(self, typed: str, asked_by: str) -> str:
        """Return the one column that a name matches, or refuse."""
        matches = self.matches(typed)
        if not matches:
            raise InputError(f'{self.name} has no column "{typed}" ({asked_by}).\n{suggestion(typed, self.columns)}')
        if len(matches) > 1 or matches[0] in self.repeated:
            raise InputError(f'{self.name} has several columns called "{typed}" ({asked_by}).\nRename all but one.')
        return matches[0]

    def where(self, flagged: Flags, column: str | None = None) -> str:
        """Describe some rows for a message, as in 'data rows 17 ("-12") and 90 ("-3")'."""
        positions = np.flatnonzero(flagged)
        shown = [str(row) for row in self.rows[positions[:ROWS_SHOWN]]]
        if column:
            cells = as_text(self.columns[column].take(positions[:ROWS_SHOWN])).to_pylist()
            shown = [f'{row} ("{cell}")' for row, cell in zip(shown, cells, strict=True)]
        if len(positions) > ROWS_SHOWN:
            shown.append(f"{len(positions) - ROWS_SHOWN:,} more")
        return f"data row{'s' * (len(positions) > 1)} {listing(shown)}"

    def refuse(self, flagged: Flags, column: str, fault: str, cure: str) -> None:
        """Refuse the flagged cells of a column, if there are any. `fault` is a phrase such as "is negative"."""
        if flagged.any():
            shown = None if blanks(self.columns[column])[flagged].all() else column
            raise InputError(f'column "{column}" {fault} in {self.where(flagged, shown)}.\n{cure}')

    def spellings(self, flagged: Flags, column: str) -> list[str]:
        """Return the distinct cells of a column in some rows."""
        return as_text(self.columns[column].filter(pa.array(flagged))).unique().to_pylist()

    @cached_property
    def _by_folded_name(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for name in self.columns:
            index.setdefault(fold(name), []).append(name)
        return index


def check_size(name: str, rows: int, columns: int, cells: int = MAX_CELLS) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS or rows * columns > cells:
        other = f", or save it as Parquet, which may have {MAX_TYPED_CELLS:,} cells" * (cells < MAX_TYPED_CELLS)
        raise InputError(
            f"{name} has {rows:,} rows and {columns:,} columns; the limits are {MAX_ROWS:,} rows, "
            f"{MAX_COLUMNS:,} columns and {cells:,} cells.\nSave only the part you need{other}."
        )


def is_text(column: pa.Array) -> bool:
    return pa.types.is_string(column.type)


def is_number(column: pa.Array) -> bool:
    return pa.types.is_floating(column.type) or pa.types.is_integer(column.type)


def blanks(column: pa.Array) -> Flags:
    if is_text(column):
        offsets = np.frombuffer(column.buffers()[1], np.int32)[column.offset : column.offset + len(column) + 1]
        return offsets[1:] == offsets[:-1]
    return as_flags(column.is_null())


def with_nulls(column: pa.StringArray, absent: Flags) -> pa.StringArray:
    """Return a column of text in which the flagged cells are null. Its text is not copied."""
    if not absent.any():
        return column
    valid = np.packbits(np.append(np.ones(column.offset, bool), ~absent), bitorder="little")
    return pa.Array.from_buffers(
        column.type, len(column), [pa.py_buffer(valid), *column.buffers()[1:]], offset=column.offset
    )


def as_text(column: pa.Array) -> pa.StringArray:
    """Write whole numbers without an exponent, and dates without a time of midnight."""
    if is_text(column):
        return column
    if pa.types.is_floating(column.type):
        numbers = column.drop_null().to_numpy()
        if (np.abs(numbers) < 2**53).all() and (numbers % 1 == 0).all():
            column = column.cast(pa.int64())
    text = column.cast(pa.string()).fill_null("")
    if pa.types.is_timestamp(column.type):
        return pc.replace_substring_regex(text, r"( 00:00:00)?(\.0+)?$", "", max_replacements=1)
    return text


def trimmed(column: pa.Array) -> pa.StringArray:
    return pc.utf8_trim_whitespace(column.cast(pa.string()).fill_null(""))


def as_flags(mask: pa.BooleanArray) -> Flags:
    return mask.to_numpy(zero_copy_only=False)
