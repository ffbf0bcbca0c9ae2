"""Opening CSV, TSV, xlsx and Parquet files, and finding the header among the lines above the data."""

import csv
import hashlib
import io
import zipfile
from collections.abc import Iterable, Sequence
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import TypeAlias

import charset_normalizer
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from survcli.data.table.sheet import Sheet, fold
from survcli.errors import InputError, listing, suggestion

Tabular: TypeAlias = str | Path | pd.DataFrame

MAX_BYTES = 2 * 10**9
MAX_ROWS = 5_000_000
MAX_COLUMNS = 100_000
MAX_CELLS = 100_000_000

SEPARATORS = ",;\t| "
LINES_TO_SEARCH = 200
CELLS_PER_CHUNK = 2_000_000
USUAL_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
OTHER_FORMATS = {".xls", ".ods", ".sav", ".dta", ".sas7bdat", ".rds", ".rdata", ".json", ".zip", ".gz", ".h5"}


def existing_file(path: str | Path) -> Path:
    file = Path(path).expanduser()
    if not file.is_file():
        beside = [other.name for other in file.parent.glob("*") if other.is_file()]
        hint = suggestion(file.name, beside) if beside else "Check the path."
        raise InputError(f"There is no file {path}.\n{hint}")
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is past the limit of {MAX_BYTES:,} bytes.\nSave only the columns you need.")
    return file


def digest_of(path: str | Path) -> str:
    with existing_file(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_sheet(
    table: Tabular, expected: Sequence[str], *, worksheet: str | None = None, encoding: str | None = None
) -> Sheet:
    """Read a table. Its header is the first row that holds the most of the `expected` column names."""
    if isinstance(table, pd.DataFrame):
        return _from_arrow("the DataFrame", as_arrow(table))
    file, wanted = existing_file(table), {fold(name) for name in expected}
    suffix = file.suffix.lower()
    if suffix in OTHER_FORMATS:
        raise InputError(f"{file.name} is a {suffix} file.\nSave it as CSV, xlsx or Parquet.")
    try:
        if suffix in (".parquet", ".pq"):
            return _read_parquet(file)
        if suffix in (".xlsx", ".xlsm"):
            return _read_workbook(file, wanted, worksheet)
        return _read_text(file, wanted, encoding)
    except (pa.ArrowException, csv.Error, pd.errors.ParserError) as error:
        raise InputError(
            f"{file.name} cannot be read: {str(error).strip()}\n"
            "Check that line for a stray quote or separator, or save the file again."
        ) from error


def _check_size(file: Path, rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(
            f"{file.name} has {rows:,} rows and {columns:,} columns; the limits are {MAX_ROWS:,} rows, "
            f"{MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells.\nSave only the part you need."
        )


def _header_score(row: Sequence[str], wanted: set[str]) -> tuple[int, bool, int]:
    """Expected names count first; then a row beats a comment, and a wide row a title."""
    names = {fold(cell) for cell in row} | {fold(cell.lstrip("#")) for cell in row[:1]}
    return len(names & wanted), bool(row) and not row[0].startswith("#"), sum(map(bool, row))


def _read_text(file: Path, wanted: set[str], encoding: str | None) -> Sheet:
    decoded = charset_normalizer.from_path(
        file,
        cp_isolation=[encoding.lower().removesuffix("-sig")] if encoding else USUAL_ENCODINGS,
        threshold=100,
        preemptive_behaviour=False,
    ).best()
    text = "" if decoded is None else str(decoded).lstrip("\ufeff")
    if decoded is None or "\0" in text:
        raise InputError(
            f"{file.name} is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}.\n"
            "Save it as CSV UTF-8, or name its encoding, as in data.encoding=cp932."
        )
    if not text.strip():
        raise InputError(f"{file.name} is empty.")
    stream = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8")  # every kind of line end reads as \n
    lines = list(islice(stream, LINES_TO_SEARCH))
    start, separator, header = _find_header(lines, wanted)
    _check_size(file, max(text.count("\n"), text.count("\r") // 2), len(header))
    del text, decoded

    body = [row for row in _split(lines[start + 1 :], separator) if any(row)]
    width = max(map(len, [header, *body]))
    if body and all(len(row) == len(header) + 1 for row in body) and any(row[-1] for row in body):
        header = ["", *header]  # R's write.table gives the row names no heading
    stream.seek(0)
    for _ in range(start + 1):
        stream.readline()
    chunks = pd.read_csv(
        stream,
        sep=separator,
        names=range(width),
        index_col=False,
        dtype=pd.ArrowDtype(pa.string()),
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        chunksize=CELLS_PER_CHUNK // width,
    )
    frame = pd.concat(chunks)
    cells = [column.combine_chunks() for column in pa.Table.from_pandas(frame, preserve_index=False).columns]
    sheet = Sheet.tidy(file.name, header + [""] * (width - len(header)), cells, separator)
    for column in cells[len(header) :]:
        if overflow := [row for row, cell in enumerate(column.to_pylist(), 1) if cell and cell.strip()]:
            raise InputError(
                f"{file.name} has more cells than headings in data row {listing(overflow, 5)}.\n"
                f'Put quotes around any value that contains "{separator}".'
            )
    return sheet


def _split(lines: Iterable[str], separator: str) -> list[list[str]]:
    return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))


def _find_header(lines: list[str], wanted: set[str]) -> tuple[int, str, list[str]]:
    """The header's last line, the separator and the headings."""
    candidates = []
    for separator in SEPARATORS:
        for number, line in enumerate(lines):
            # A heading may hold a line break, inside quotes.
            reader = csv.reader(lines[number:], delimiter=separator, skipinitialspace=True)
            try:
                row = next(reader) if line.strip() else []
            except csv.Error:  # an unclosed quote in a title
                continue
            found, is_row, width = _header_score(row, wanted)
            score = (found, is_row, separator != " " and width > 1, width)
            candidates.append((score, -number, number + max(reader.line_num, 1) - 1, separator, row))
            if found == len(wanted) and is_row and width > len(wanted) + 1:
                break
    _, _, end, separator, header = max(candidates)
    return end, separator, [header[0].lstrip("#") or header[0], *header[1:]]


def _read_workbook(file: Path, wanted: set[str], worksheet: str | None) -> Sheet:
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(file.read_bytes()), read_only=True, data_only=True)
    except (KeyError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{file.name} cannot be read as a workbook.\nSave it again as xlsx or CSV.") from error
    titles = [page.title for page in book.worksheets]
    if worksheet is not None and worksheet not in titles:
        raise InputError(f'{file.name} has no sheet "{worksheet}".\n{suggestion(worksheet, titles)}')

    def rows(title: str) -> Iterable[list[str]]:
        book[title].reset_dimensions()  # some writers record the wrong extent
        return ([_cell_text(cell) for cell in row] for row in book[title].iter_rows(values_only=True))

    headers = {}
    for title in [worksheet] if worksheet else titles:
        top = enumerate(islice(rows(title), LINES_TO_SEARCH))
        headers[title] = max(((_header_score(row, wanted), -number) for number, row in top), default=((0,), 0))
    complete = [title for title, (score, _) in headers.items() if score[0] == len(wanted)]
    if len(complete) > 1:
        raise InputError(
            f"{file.name} has such a table in the sheets {listing(complete)}.\nAdd data.sheet={complete[0]}."
        )
    title = max(headers, key=headers.__getitem__)
    table = list(islice(rows(title), -headers[title][1], None))
    width = max(map(len, table), default=0)
    if not width:
        raise InputError(f"{file.name} is empty.")
    _check_size(file, len(table), width)
    columns = list(zip(*(row + [""] * (width - len(row)) for row in table), strict=True))
    cells = [pa.array(column[1:], pa.string()) for column in columns]
    return Sheet.tidy(file.name, [column[0] for column in columns], cells, None)


def _cell_text(cell: object) -> str:
    if isinstance(cell, timedelta):
        cell = cell / timedelta(days=1)
    return "" if cell is None else str(cell)


def _read_parquet(file: Path) -> Sheet:
    with pq.ParquetFile(file) as parquet:
        _check_size(file, parquet.metadata.num_rows, parquet.metadata.num_columns)
        return _from_arrow(file.name, parquet.read())


def as_arrow(frame: pd.DataFrame) -> pa.Table:
    """A named index becomes a column, and a column of mixed objects becomes text."""
    frame = frame.reset_index(drop=not any(frame.index.names)).rename(columns=str)
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()]
        raise InputError(f"the DataFrame has several columns called {listing(repeated)}.\nRename all but one.")
    mixed = [name for name, kind in frame.dtypes.items() if pd.api.types.is_object_dtype(kind)]
    return pa.Table.from_pandas(frame.astype(dict.fromkeys(mixed, "string")), preserve_index=False)


def _from_arrow(name: str, table: pa.Table) -> Sheet:
    cells = []
    for column in table.columns:
        if pa.types.is_duration(column.type):
            column = pa.chunked_array([pa.array(column.to_pandas() / pd.Timedelta(days=1))])
        elif pa.types.is_nested(column.type):
            column = pa.chunked_array([pa.nulls(len(column))])
        cells.append(column.cast(pa.string()).combine_chunks())
    header = ["" if title.startswith("__index_level_") else title for title in table.column_names]
    return Sheet.tidy(name, header, cells, None)
