"""In an Excel workbook each cell has a type of its own, so the cells are read as text."""

import io
import zipfile
from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import islice

import pyarrow as pa

from survcli.data.table.read.frame import Frame, Origin, check_size
from survcli.data.table.read.text import LINES_TO_SEARCH, header_score
from survcli.errors import InputError, listing, suggestion


def read_workbook(name: str, content: bytes, wanted: set[str], worksheet: str | None) -> Frame:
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
        headers[title] = max(((header_score(row, wanted), -number) for number, row in top), default=((0,), 0))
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
