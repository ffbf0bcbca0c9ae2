"""This module opens a table of any format, compressed or not."""

import bz2
import gzip
import hashlib
import lzma
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import IO, TypeAlias

import pandas as pd

from survcli.data.table.names import fold
from survcli.data.table.read import typed
from survcli.data.table.read.frame import Frame
from survcli.data.table.read.text import read_text
from survcli.data.table.read.workbook import read_workbook
from survcli.errors import InputError, listing, suggestion

Tabular: TypeAlias = str | Path | pd.DataFrame

MAX_BYTES = 2 * 10**9
COMPRESSED = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
WORKBOOKS = (".xlsx", ".xlsm")
TABLES = (".csv", ".tsv", *WORKBOOKS, *typed.SUFFIXES)
OTHER_FORMATS = {".xls", ".ods", ".rdata", ".rda", ".json", ".h5", ".tar", ".tgz", ".zip", ".7z", ".pkl", ".feather"}


def existing_file(path: str | Path) -> Path:
    file = Path(path).expanduser()
    if not file.is_file():
        beside = [other.name for other in file.parent.glob("*") if other.is_file()]
        hint = suggestion(file.name, beside) if beside else "Check the path."
        raise InputError(f"There is no file {path}.\n{hint}")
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
    inner, content = _unpacked(file, sheet)
    suffix = Path(inner).suffix.lower()
    if suffix in OTHER_FORMATS:
        raise InputError(f"{inner} is a {suffix} file.\nSave it as CSV, xlsx or Parquet.")
    if suffix in typed.SUFFIXES:
        return typed.read_typed(file, suffix, content, encoding)
    if suffix in WORKBOOKS:
        return read_workbook(file.name, content, wanted, None if sheet == inner else sheet)
    return read_text(file.name, content, wanted, encoding)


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
        raise InputError(f"{name} is past the limit of {MAX_BYTES:,} bytes.\nSave only the columns you need.")
