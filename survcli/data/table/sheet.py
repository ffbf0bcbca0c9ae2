"""The cells of a table, as text, under their column names."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from survcli.cohort import Flags, Indices
from survcli.errors import InputError, listing, suggestion

UNNAMED = "(unnamed column "


def fold(text: str) -> str:
    """The form in which names and labels are compared: without regard to case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def words_of(name: str) -> list[str]:
    """['patient', 'id'] for patient_id, Patient ID and patientId."""
    return re.findall(r"[^\W_]+", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


@dataclass(frozen=True)
class Sheet:
    name: str
    columns: dict[str, pa.StringArray]
    rows: Indices  # counted from 1 below the header, empty rows included
    separator: str | None = None  # None unless it came from a text file
    repeated: frozenset[str] = frozenset()

    @classmethod
    def tidy(cls, name: str, header: list[str], cells: list[pa.StringArray], separator: str | None) -> Self:
        """Trim the cells, and drop empty rows, repeats of the header and remarks below the table."""
        header = [title.strip() for title in header]
        cells = [pc.utf8_trim_whitespace(column.fill_null("")) for column in cells]
        filled, headings = np.zeros((2, len(cells[0])), int)
        columns, seen = {}, Counter[str]()
        for position, (title, column) in enumerate(zip(header, cells, strict=True), 1):
            present = ~as_flags(pc.equal(column, ""))
            filled += present
            headings += present & as_flags(pc.equal(column, title))
            seen[title] += 1
            if title:
                columns[title if seen[title] == 1 else f"{title} ({seen[title]})"] = column
            elif present.any():
                columns[f"{UNNAMED}{position})"] = column
        keep = (filled > headings) & ~((filled == 1) & as_flags(pc.starts_with(cells[0], "#")))
        if len(header) > 2 and (filled > 1).any():
            below = slice(np.flatnonzero(filled > 1)[-1] + 1, None)
            keep[below] &= ~as_flags(pc.match_substring_regex(cells[0][below], r"\pL.*[ :]"))
        if not keep.any():
            raise InputError(f"{name} has no rows below its header.")
        repeated = frozenset(title for title, count in seen.items() if count > 1)
        return cls(name, columns, np.arange(1, len(keep) + 1), separator, repeated)[keep]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, keep: Flags) -> Self:
        if keep.all():
            return self
        mask = pa.array(keep)
        columns = {name: column.filter(mask) for name, column in self.columns.items()}
        return replace(self, columns=columns, rows=self.rows[keep])

    def in_order(self, order: Indices) -> Self:
        columns = {name: column.take(order) for name, column in self.columns.items()}
        return replace(self, columns=columns, rows=self.rows[order])

    def matches(self, typed: str) -> list[str]:
        """The column of this name, or else those that differ from it only in case or spacing."""
        return [typed] if typed in self.columns else [n for n in self.columns if fold(n) == fold(typed)]

    def find(self, typed: str, asked_by: str) -> str:
        matches = self.matches(typed)
        if not matches:
            raise InputError(f'{self.name} has no column "{typed}" ({asked_by}).\n{suggestion(typed, self.columns)}')
        if len(matches) > 1 or matches[0] in self.repeated:
            raise InputError(f'{self.name} has several columns called "{typed}" ({asked_by}).\nRename all but one.')
        return matches[0]

    def where(self, flagged: Flags, column: str | None = None) -> str:
        """'data rows 17 ("-12") and 90 ("-3")', for a message."""
        positions = np.flatnonzero(flagged)
        shown = [
            f"{self.rows[position]}" + (f' ("{self.columns[column][position].as_py()}")' if column else "")
            for position in positions[:5]
        ]
        more = [f"{len(positions) - 5:,} more"] if len(positions) > 5 else []
        return f"data row{'s' * (len(positions) > 1)} {listing(shown + more)}"


def as_flags(mask: pa.BooleanArray) -> Flags:
    return mask.to_numpy(zero_copy_only=False)
