"""These CSV files are written so that a spreadsheet finds no formula in them."""

from pathlib import Path
from typing import TextIO

import pandas as pd

# A cell that starts like a formula gets an apostrophe, as does one that would be mistaken for such a cell.
FORMULA_START = r"'*[=+\-@\t\r]"
NUMBER = r"[+-]?\d+(\.\d+)?( \([-\d. to]+\))?"


def write_csv(table: pd.DataFrame, target: Path | TextIO) -> None:
    guarded = {}
    for name in _text_columns(table):
        text = table[name].astype("string")
        risky = (text.str.match(FORMULA_START) & ~text.str.fullmatch(NUMBER)).fillna(False)
        guarded[name] = text.mask(risky, "'" + text)
    table.assign(**guarded).to_csv(target, index=False, lineterminator="\n")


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
    return table


def _text_columns(table: pd.DataFrame) -> list[str]:
    return list(table.select_dtypes(exclude=["number", "bool"]))
