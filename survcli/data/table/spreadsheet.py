"""CSV files are written so that a spreadsheet finds no formula in them."""

import re
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from survcli.process import in_threads

# A cell that starts like a formula gets an apostrophe, as does one that would be mistaken for such a cell.
FORMULA_START = r"'*[=+\-@\t\r]"
NUMBER = r"[+-]?\d+(\.\d+)?( \([-\d. to]+\))?"
MANY_ROWS = 1000
CELLS_PER_BLOCK = 2**20


def write_csv(table: pd.DataFrame, target: Path | TextIO) -> None:
    guarded = {}
    for name in _text_columns(table):
        text = table[name].astype("string")
        starts = text.str.match(FORMULA_START).fillna(False)
        guarded[name] = (
            text.mask(starts & ~text.str.fullmatch(NUMBER).fillna(False), "'" + text) if starts.any() else text
        )
    table = table.assign(**guarded).rename(columns=lambda name: f"'{name}" if _is_formula(name) else name)
    with target.open("w", encoding="utf-8", newline="") if isinstance(target, Path) else nullcontext(target) as file:
        if len(table) < MANY_ROWS or table.shape[1] < 2:
            table.to_csv(file, index=False, lineterminator="\n")
            return
        table[:0].to_csv(file, index=False, lineterminator="\n")
        block = max(MANY_ROWS, CELLS_PER_BLOCK // table.shape[1])
        blocks = [table[start : start + block].set_axis(list(table), axis=1) for start in range(0, len(table), block)]
        file.writelines(in_threads([partial(_lines, rows) for rows in blocks], len(blocks) > 1))


def _is_formula(heading: object) -> bool:
    return isinstance(heading, str) and bool(re.match(FORMULA_START, heading)) and not re.fullmatch(NUMBER, heading)


def _lines(rows: pd.DataFrame) -> str:
    """Return the rows exactly as pandas writes them. Arrow is five times as fast, unless a cell needs quotes."""
    cells, written = [_as_text(column) for _, column in rows.items()], pa.BufferOutputStream()
    options = csv.WriteOptions(include_header=False, quoting_style="none")
    try:
        csv.write_csv(pa.table(cells, names=list(map(str, rows))), written, options)
    except pa.ArrowInvalid:
        return rows.to_csv(index=False, header=False, lineterminator="\n")
    return written.getvalue().to_pybytes().decode()


def _as_text(column: pd.Series) -> pa.Array:
    if pd.api.types.is_integer_dtype(column):
        return pa.array(column)
    if column.dtype != np.float64:
        return pa.array(column.astype("string"))
    values = column.to_numpy()
    text = pa.array(values, from_pandas=True).cast(pa.string())
    # Arrow spells whole numbers, and very small and large ones, otherwise than Python does.
    is_whole, differs = values == np.round(values), (np.abs(values) < 1e-4) | (np.abs(values) >= 1e9)
    if is_whole.any():
        text = pc.if_else(is_whole, pc.binary_join_element_wise(text, ".0", ""), text)
    differs &= values != 0
    return pc.replace_with_mask(text, differs, pa.array(list(map(repr, values[differs].tolist())), pa.string()))


def read_csv(path: Path, text: tuple[str, ...] = (), all_text: bool = False) -> pd.DataFrame:
    """Read back what `write_csv` was given. Columns named in `text` are kept as text whatever they hold."""
    table = pd.read_csv(
        path,
        dtype=str if all_text else dict.fromkeys(text, str),
        keep_default_na=False,
        na_values=[""],
    )
    for name in _text_columns(table):
        cells = table[name].astype("string")
        table[name] = cells.mask(cells.str.match(f"'{FORMULA_START}").fillna(False), cells.str[1:])
    return table.rename(columns=lambda name: name[1:] if re.match(f"'{FORMULA_START}", name) else name)


def _text_columns(table: pd.DataFrame) -> list[str]:
    return list(table.select_dtypes(exclude=["number", "bool"]))
