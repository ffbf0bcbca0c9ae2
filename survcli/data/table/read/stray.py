"""Some rows of a table are not patients: empty rows, repeated headers, rules, remarks, units and totals."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from survcli.arrays import Flags, Indices
from survcli.data.table.labels import MISSING, NOT_A_VALUE
from survcli.data.table.names import fold, words_of
from survcli.data.table.read.frame import Frame, as_flags, as_text, blanks, is_text
from survcli.errors import InputError

COLUMNS_TO_INSPECT = 60
ROWS_TO_INSPECT = 200
MAX_SUMMARY_ROWS = 8
MIN_ROWS_TO_SUM = 3
RULE = r"^(:?[-=_*~]{2,}[-=_*~:+| ]*|\+[-=+]+|```.*|:-+:?|-+:)$"  # of Markdown, psql and typed tables
NUMBER = re.compile(r"['$€£<>≤≥]*[+−-]?[\d\s'’.,]*\d[.,]?(e[+-]?\d+)?\s?[%€]?", re.IGNORECASE)
TIME_UNIT = re.compile(r"\b(hour|day|week|month|year)s?\b")
SUMMARY = re.compile(
    r"((grand|sub) ?)?(totals?|totale|totaal|sum|summe|suma|somme|gesamt\w*|mean|average|avg|median|mittelwert|moyenne"
    r"|media|sd|std|min|max|count|overall|итого|всего|среднее|合计|合計)(\W.*)?|n ?= ?\d+"
)


def without_stray_rows(frame: Frame, labels: Collection[str] = (), files: str | None = None) -> Frame:
    """Drop the rows that are not patients, and say which, unless they hold nothing.

    A row is not taken for units or a total on account of one of the `labels`, such as a gastrectomy called "Total".
    A cell of the column of `files` is no remark, even if it is all of its row.
    """
    filled = sum((~blanks(column)).astype(np.int32) for column in frame.columns.values())
    known = {fold(label) for label in labels}
    stray = (filled == 0) | _decorations(frame, known)
    headers = _repeated_headers(frame, ~stray)
    lone = (filled == 1) & ~stray
    for name in frame.present([files]):
        lone &= blanks(frame.columns[name])
    reasons = {"a remark": _remarks(frame, lone, (filled > 1) & ~stray), "a repeated header": headers}
    rows = np.flatnonzero(~stray & ~reasons["a remark"] & ~headers)
    if len(rows) > 1 and _holds_units(frame, rows, known):
        reasons["units or descriptions"], rows = np.arange(len(frame)) == rows[0], rows[1:]
    reasons["a total or an average"] = np.isin(np.arange(len(frame)), _summaries(frame, rows, known))

    notes = list(frame.notes)
    for reason, flagged in reasons.items():
        if flagged.any():
            notes.append(f"Skipped {frame.where(flagged)} of {frame.name}, as {reason}.")
            stray |= flagged
    if stray.all():
        raise InputError(f"{frame.name} has no rows below its header.")
    return replace(frame[~stray], notes=tuple(notes))


def _decorations(frame: Frame, labels: set[str]) -> Flags:
    """Flag the rows in which every cell repeats its heading, draws a line, or says that there is no value."""
    candidates, nothing = np.arange(len(frame)), pa.array(sorted(MISSING - labels))
    for name, column in frame.columns.items():
        column = column.take(candidates) if len(candidates) < len(frame) else column
        matching = blanks(column)
        if is_text(column):
            matching |= as_flags(pc.or_(pc.equal(column, name), pc.is_in(pc.utf8_lower(column), nothing)))
            matching |= as_flags(pc.match_substring_regex(column, RULE))
        if not len(candidates := candidates[matching]):
            break
    return np.isin(np.arange(len(frame)), candidates)


def _repeated_headers(frame: Frame, rows: Flags) -> Flags:
    """Flag those of the rows in which most cells are headings. Refuse one that changes what a column means."""
    names, echoes = list(frame.columns)[:COLUMNS_TO_INSPECT], np.zeros(len(frame), int)
    headings = pa.array([case(name) for name in names for case in (str, str.lower, str.upper, str.title)])
    for name in names:
        if is_text(column := frame.columns[name]):
            same = as_flags(pc.is_in(column, headings))
            if same.sum() <= max(1, (~blanks(column)).sum() / 2):  # a ticked box may hold its own heading
                echoes += same
    headers = rows & (echoes >= max(2, 0.6 * len(names)))
    for row in _cells(frame, np.flatnonzero(headers)):
        for name, cell in zip(names, row, strict=True):
            units = {tuple(TIME_UNIT.findall(" ".join(words_of(text)))) for text in (name, cell)} - {()}
            if len(units) > 1 or (frame.matches(cell) and name not in frame.matches(cell)):
                raise InputError(
                    f'{frame.name} has a second header in {frame.where(headers)}, with "{cell}" in place of "{name}".'
                    "\nGive both parts the same columns, in the same order and units."
                )
    return headers


def _remarks(frame: Frame, lone: Flags, full: Flags) -> Flags:
    """Flag the rows whose one cell is text that looks like nothing else in its column."""
    remarks = np.zeros(len(frame), bool)
    if not lone.any() or not full.any():
        return remarks
    for column in filter(is_text, frame.columns.values()):
        if len(rows := np.flatnonzero(lone & ~blanks(column))):
            usual = set(map(_shape, column.filter(full).unique()[:ROWS_TO_INSPECT].to_pylist()))
            cells = column.take(rows).to_pylist()
            remarks[rows] = [_is_word(cell) and _shape(cell) not in usual for cell in cells]
    return remarks


def _holds_units(frame: Frame, rows: Indices, labels: set[str]) -> bool:
    """Return whether the first row has no number, has text above numbers, and shares no label with those below."""
    first, *below = _cells(frame, rows[:ROWS_TO_INSPECT])
    above_numbers = False
    for cell, others in zip(first, zip(*below, strict=True), strict=True):
        if NUMBER.fullmatch(cell) or (_is_word(cell) and (cell in others or fold(cell) in labels)):
            return False
        numbers, words = sum(bool(NUMBER.fullmatch(other)) for other in others), sum(map(_is_word, others))
        above_numbers |= _is_word(cell) and numbers > words
    return above_numbers


def _summaries(frame: Frame, rows: Indices, labels: set[str]) -> list[int]:
    """Return the rows at the end of the table that are labelled as a summary, or that add up the rows above."""
    found: list[int] = []
    for count in range(len(rows) - 1, max(len(rows) - 1 - MAX_SUMMARY_ROWS, 0), -1):
        last, *above = _cells(frame, np.append(rows[count], rows[:count][:ROWS_TO_INSPECT]))
        words = {position: cell for position, cell in enumerate(last) if _is_word(cell)}
        if any(fold(cell) in labels or any(row[at] == cell for row in above) for at, cell in words.items()):
            break
        first = next((cell for cell in last if cell), "")
        if not (SUMMARY.fullmatch(fold(first)) or _adds_up(frame, rows[:count], last)):
            break
        found.append(rows[count])
    return found


def _adds_up(frame: Frame, above: Indices, last: list[str]) -> bool:
    """Return whether a row's numbers are the sums, or the means, of those above them."""
    if len(above) < MIN_ROWS_TO_SUM:
        return False
    convincing = 0
    for column, cell in zip(frame.columns.values(), last, strict=False):
        if not re.fullmatch(r"-?\d+([.,]\d+)?", cell):
            continue
        text = pc.replace_substring(as_text(column.take(above)), ",", ".")
        numbers = text.filter(pc.match_substring_regex(text, r"^-?\d+(\.\d+)?$")).cast("float64").to_numpy()
        value, digits = float(cell.replace(",", ".")), len(re.sub(r"^-?\d+[.,]?", "", cell))
        if len(numbers) < MIN_ROWS_TO_SUM:
            return False
        is_sum, is_mean = np.isclose(value, [numbers.sum(), numbers.mean()], rtol=1e-9, atol=0.51 * 10.0**-digits)
        if not (is_sum or is_mean):
            return False
        # A patient can match by chance, but not with a large sum, or a mean of more digits than anyone's value.
        convincing += is_sum and value > max(2 * numbers.max(), 20)
        convincing += is_mean and digits > 0 and np.array_equal(numbers.round(digits - 1), numbers) and "" in last
    return convincing > 0


def _cells(frame: Frame, rows: Indices) -> list[list[str]]:
    columns = list(frame.columns.values())[:COLUMNS_TO_INSPECT]
    return [list(row) for row in zip(*(as_text(column.take(rows)).to_pylist() for column in columns), strict=True)]


def _is_word(cell: str) -> bool:
    return fold(cell) not in MISSING and fold(cell) not in NOT_A_VALUE and not NUMBER.fullmatch(cell)


def _shape(cell: str) -> str:
    """Return 'a-9' for 'SIM-0042'."""
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", cell))
