"""This module reads delimited text. It finds the encoding, the separator, and the header above the data."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any, TextIO

import chardet
import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from survcli.data.table.names import fold
from survcli.data.table.read.frame import Frame, Origin, check_size, trimmed
from survcli.errors import InputError, listing

SEPARATORS = ",;\t| "
LINES_TO_SEARCH = 200
MAX_LINE = 10**7
CELLS_PER_CHUNK = 5000
WIDEST_FOR_ARROW = 200  # columns, each of which has a cost of its own there
END = "\uffff"  # a last line, which an unclosed quote would swallow
ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-32"),
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "koi8-r", "cp932", "cp949", "gb18030"),
)


def read_text(name: str, content: bytes, wanted: set[str], encoding: str | None) -> Frame:
    encoding = encoding or _encoding_of(content)
    text = _decoded(name, content, encoding)
    stream = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8")  # every kind of line end reads as \n
    lines = list(islice(stream, LINES_TO_SEARCH))
    last_header_line, separator, header = _find_header(lines, wanted)
    check_size(name, max(text.count("\n"), text.count("\r") // 2), len(header))
    if not text.endswith(("\n", "\r")):
        _refuse_cut_row(name, text[-MAX_LINE:].splitlines()[-3:], separator, len(header))
    del text
    try:
        body = [row for row in _rows(lines[last_header_line + 1 :], separator) if any(row)]
        if body and all(len(row) == len(header) + 1 for row in body) and any(row[-1] for row in body):
            header = ["", *header]  # R's write.table gives the row names no heading
        stream.seek(0)
        for _ in range(last_header_line + 1):
            stream.readline()
        cells = _plain_columns(stream, separator, len(header)) or _columns(stream, separator, len(header))
    except csv.Error as error:
        raise InputError(
            f"{name} cannot be read: {str(error).strip()}\n"
            f'Check for a stray quote, and put quotes around any value that contains "{separator}".'
        ) from error
    frame = Frame.of(Origin(name, separator), header, cells)
    if encoding.lower().startswith("utf"):
        return frame
    return replace(frame, notes=(f"{name} was read as {encoding}; if its labels look wrong, set data.encoding.",))


def header_score(row: Sequence[str], wanted: set[str]) -> tuple[int, bool, int]:
    """Rank a row as the header. Expected names count first; then a row beats a comment, and a wide row a title."""
    names = {fold(cell) for cell in row} | {fold(cell.lstrip("#")) for cell in row[:1]}
    return len(names & wanted), bool(row) and not row[0].startswith("#"), sum(map(bool, row))


def _encoding_of(content: bytes) -> str:
    """Guess the encoding from the cells that are not ASCII, since a table's digits would drown them."""
    if content.isascii():
        return "utf-8"
    lines = islice((line for line in io.BytesIO(content) if not line.isascii()), LINES_TO_SEARCH)
    cells = dict.fromkeys(cell for line in lines for cell in re.split(rb"[,;\t\n]", line) if not cell.isascii())
    return chardet.detect(b" ".join(cells), include_encodings=ENCODINGS)["encoding"] or "utf-8"


def _decoded(name: str, content: bytes, encoding: str) -> str:
    refusal = InputError(
        f"{name} is not text in {encoding}.\nSave it as CSV UTF-8, or name its encoding, as in data.encoding=cp1255."
    )
    try:
        text = content.decode(encoding).lstrip("\ufeff").rstrip("\x1a")
    except (UnicodeError, LookupError) as error:
        raise refusal from error
    if not text or text.isspace():
        raise InputError(f"{name} is empty.")
    if "\0" in text:
        raise refusal
    return text


def _refuse_cut_row(name: str, last_lines: list[str], separator: str, width: int) -> None:
    """Refuse a file that stops in the middle of a row, where even the last number may have lost digits."""
    *before, last = (line.count(separator) + 1 for line in last_lines)
    if len(before) == 2 and min(before) >= width and width / 3 < last < width and last > 1 and separator != " ":
        raise InputError(f"{name} is cut short: its last row has {last:,} of {width:,} cells.\nCopy or save it again.")


def _rows(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _find_header(lines: list[str], wanted: set[str]) -> tuple[int, str, list[str]]:
    """Return the number of the header's last line, the separator and the headings."""
    candidates = []
    for separator in SEPARATORS:
        for number, line in enumerate(lines):
            if number and separator not in line and len(line) > LINES_TO_SEARCH:
                continue
            reader = _rows(lines[number:], separator)  # a heading may hold a line break, inside quotes
            try:
                row = next(reader) if line.strip() else []
            except csv.Error:  # an unclosed quote in a title
                continue
            found, is_row, width = header_score(row, wanted)
            score = (found, is_row, separator != " " and width > 1, width)
            candidates.append((score, -number, number + max(reader.line_num, 1) - 1, separator, row))
            if (found == len(wanted) and is_row and width > len(wanted) + 1) or (width > LINES_TO_SEARCH and found):
                break
    _, _, end, separator, header = max(candidates, default=((), 0, 0, ",", []))
    header = header or [""]
    return end, separator, [header[0].lstrip("#") or header[0], *header[1:]]


def _plain_columns(stream: TextIO, separator: str, width: int) -> list[pa.StringArray] | None:
    """Read whole rows without quotes by Arrow, which is ten times as fast. For any others, return None."""
    if separator == " " or not 1 < width <= WIDEST_FOR_ARROW:
        return None
    start, body = stream.tell(), stream.read().encode()
    stream.seek(start)
    if b'"' in body:
        return None
    names = list(map(str, range(width)))
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(body),
            arrow_csv.ReadOptions(column_names=names, use_threads=False),
            arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    return [trimmed(column.combine_chunks()) for column in table.columns]


def _columns(lines: Iterable[str], separator: str, width: int) -> list[pa.StringArray]:
    """Read every cell as text. The cells pass through one array, so a wide table costs no more than a long one."""
    rows, chunks, done = _rows(chain(lines, [END]), separator), [], 0
    while chunk := list(islice(rows, CELLS_PER_CHUNK // width + 1)):
        last = chunk[-1]
        if set(map(len, chunk)) != {width}:
            if long := [number for number, row in enumerate(chunk, done + 1) if "".join(row[width:]).strip()]:
                raise csv.Error(f"there are more cells than headings in data row {listing(long, 5)}.")
            chunk = [row[:width] + [""] * (width - len(row)) for row in chunk]
        done += len(chunk)
        chunks.append(pa.array(list(chain.from_iterable(chunk)), pa.string()))
    if last != [END]:
        raise csv.Error("a quote is never closed.")
    cells = trimmed(pa.concat_arrays(chunks))
    return [cells.take(np.arange(column, len(cells) - width, width)) for column in range(width)]
