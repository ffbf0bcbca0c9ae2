"""A table of any format is opened, compressed or not.

Delimited text and workbooks declare no type for a column, so their cells are read as text, below the likeliest header.
"""

import bz2
import csv
import gzip
import hashlib
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, TextIO, TypeAlias

import chardet
import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from survcli.data.table.names import fold
from survcli.data.table.read import typed
from survcli.data.table.read.frame import Frame, Origin, check_size, trimmed
from survcli.errors import InputError, listing, suggestion

Tabular: TypeAlias = str | Path | pd.DataFrame

MAX_BYTES = 2 * 10**9
COMPRESSED = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
WORKBOOKS = (".xlsx", ".xlsm")
TABLES = (".csv", ".tsv", *WORKBOOKS, *typed.SUFFIXES)
OTHER_FORMATS = {".xls", ".ods", ".rdata", ".rda", ".json", ".h5", ".tar", ".tgz", ".zip", ".7z", ".pkl", ".feather"}

SEPARATORS = ",;\t| "
LINES_TO_SEARCH = 200
MAX_LINE = 10**7
CELLS_PER_CHUNK = 5000
WIDEST_FOR_ARROW = 200  # columns, each of which has a cost of its own there, unless the rows are more
BYTES_PER_BLOCK = 2**23
END = "\uffff"  # a last line, which an unclosed quote would swallow
ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-32"),
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "koi8-r", "cp932", "cp949", "gb18030"),
)


def existing_file(path: str | Path) -> Path:
    file = Path(path).expanduser()
    if not file.is_file():
        beside = [other.name for other in file.parent.glob("*") if other.is_file()]
        hint = suggestion(file.name, beside) if beside else "Check the path."
        raise InputError(f"There is no file {path}.\n{hint}")
    if file.suffix.lower() not in typed.PARQUET:  # which is never in memory as it is
        _check_bytes(str(path), file.stat().st_size)
    return file


def digest_of(path: str | Path) -> str:
    with existing_file(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_frame(
    table: Tabular, expected: Sequence[str], *, sheet: str | None = None, encoding: str | None = None
) -> Frame:
    """Read a table. Where a format has no fixed header, it is the first row with the most of the `expected` names.

    `sheet` names a worksheet, or a file inside a zip archive.
    """
    if isinstance(table, pd.DataFrame):
        return typed.from_arrow("the DataFrame", typed.as_arrow(table))
    file, wanted = existing_file(table), {fold(name) for name in expected}
    if file.suffix.lower() in typed.PARQUET:
        return typed.read_typed(file, file.suffix.lower(), None, encoding)
    inner, content = _unpacked(file, sheet)
    suffix = Path(inner).suffix.lower()
    if suffix in OTHER_FORMATS:
        raise InputError(f"{inner} is a {suffix} file.\nSave it as CSV, xlsx or Parquet.")
    if suffix in typed.SUFFIXES:
        return typed.read_typed(file, suffix, content, encoding)
    if suffix in WORKBOOKS:
        return _read_workbook(file.name, content, wanted, None if sheet == inner else sheet)
    return _read_text(file.name, content, wanted, encoding)


def _unpacked(file: Path, member: str | None) -> tuple[str, bytes]:
    """Return the name and the bytes of the table in a file."""
    suffix = file.suffix.lower()
    try:
        if suffix in COMPRESSED:
            with COMPRESSED[suffix].open(file) as stream:
                return file.stem, _within_limit(file.name, stream)
        if suffix == ".zip":
            with zipfile.ZipFile(file) as archive:
                inner = _table_in(file.name, archive.namelist(), member)
                _check_bytes(inner, archive.getinfo(inner).file_size)
                return inner, archive.read(inner)
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(f"{file.name} cannot be unpacked: {error}.\nCopy it again, or unpack it first.") from error
    return file.name, file.read_bytes()


def _table_in(archive: str, names: list[str], member: str | None) -> str:
    files = [name for name in names if not name.endswith("/") and not Path(name).name.startswith(".")]
    if member in files:
        return str(member)
    tables = [name for name in files if Path(name).suffix.lower() in TABLES] or files
    if not tables:
        raise InputError(f"{archive} is empty.")
    if len(tables) > 1:
        raise InputError(f"{archive} holds {listing(tables)}.\nName one, as in data.sheet={tables[0]}.")
    return tables[0]


def _within_limit(name: str, stream: IO[bytes]) -> bytes:
    content = bytearray()
    while block := stream.read(2**24):
        content += block
        _check_bytes(name, len(content))
    return bytes(content)


def _check_bytes(name: str, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{name} is past the limit of {MAX_BYTES:,} bytes.\nSave it as Parquet, or only in part.")


def _read_text(name: str, content: bytes, wanted: set[str], encoding: str | None) -> Frame:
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


def _header_score(row: Sequence[str], wanted: set[str]) -> tuple[int, bool, int]:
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
            found, is_row, width = _header_score(row, wanted)
            score = (found, is_row, separator != " " and width > 1, width)
            candidates.append((score, -number, number + max(reader.line_num, 1) - 1, separator, row))
            if (found == len(wanted) and is_row and width > len(wanted) + 1) or (width > LINES_TO_SEARCH and found):
                break
    _, _, end, separator, header = max(candidates, default=((), 0, 0, ",", []))
    header = header or [""]
    return end, separator, [header[0].lstrip("#") or header[0], *header[1:]]


def _plain_columns(stream: TextIO, separator: str, width: int) -> list[pa.StringArray] | None:
    """Read by Arrow, which is ten times as fast, if each line is one whole row. For any other file, return None."""
    if separator == " " or width == 1:
        return None
    start, body = stream.tell(), stream.read().encode()
    stream.seek(start)
    body += b"\n" * (body[-1:] not in (b"", b"\n"))
    body += separator.encode() * (width - 1)  # for an unclosed quote to swallow
    lines = body.count(b"\n") + 1
    if width > max(lines, WIDEST_FOR_ARROW) or b' "' in body:  # Arrow takes a quote after a space for text
        return None
    names = list(map(str, range(width)))
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(body),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=BYTES_PER_BLOCK),
            arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    return [trimmed(column.combine_chunks()[:-1]) for column in table.columns] if len(table) == lines else None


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


def _read_workbook(name: str, content: bytes, wanted: set[str], worksheet: str | None) -> Frame:
    """Read the worksheet whose header has the most of the `wanted` names."""
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    except (KeyError, ValueError, OSError, SyntaxError, zipfile.BadZipFile) as error:
        raise InputError(f"{name} cannot be read as a workbook.\nSave it again as xlsx or CSV.") from error
    titles = [page.title for page in book.worksheets]
    if not titles:  # the library finds none in a strict workbook
        raise InputError(f"{name} is a Strict Open XML workbook, or has no sheet.\nSave it as plain xlsx or CSV.")
    if worksheet is not None and worksheet not in titles:
        raise InputError(f'{name} has no sheet "{worksheet}".\n{suggestion(worksheet, titles)}')

    def rows(title: str) -> Iterable[list[str]]:
        book[title].reset_dimensions()  # some writers record the wrong extent
        return ([_cell_text(cell) for cell in row] for row in book[title].iter_rows(values_only=True))

    headers = {}
    for title in [worksheet] if worksheet else titles:
        top = enumerate(islice(rows(title), LINES_TO_SEARCH))
        headers[title] = max(((_header_score(row, wanted), -number) for number, row in top), default=((0,), 0))
    complete = [title for title, (score, _) in headers.items() if score[0] == len(wanted)]
    if len(complete) > 1:
        raise InputError(f"{name} has such a table in the sheets {listing(complete)}.\nAdd data.sheet={complete[0]}.")
    title = max(headers, key=headers.__getitem__)
    table = list(islice(rows(title), -headers[title][1], None))
    width = max(map(len, table), default=0)
    check_size(name, len(table), width)
    columns = list(zip(*(row + [""] * (width - len(row)) for row in table), strict=True))
    cells = [pa.array(column[1:], pa.string()) for column in columns]
    return Frame.of(Origin(name), [column[0] for column in columns], cells)


def _cell_text(cell: object) -> str:
    if isinstance(cell, timedelta):
        return str(cell / timedelta(days=1))
    if isinstance(cell, datetime):
        return str(cell).removesuffix(" 00:00:00")
    return "" if cell is None else str(cell).strip()
