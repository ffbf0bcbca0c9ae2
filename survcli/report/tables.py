"""These are tables for people: on the terminal, in Markdown and in LaTeX. Users' text stays text in each."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from survcli.console import is_quiet
from survcli.report.catalogue import HEADINGS, TABLES, entries_for

ROWS_ON_TERMINAL = 40
UNWRAPPED_WIDTH = 400
NUMBER_STYLES = [(1e-4, ".1e"), (0.01, ".4f"), (2, ".3f"), (1e4, ".2f"), (1e6, ".0f"), (np.inf, ".2e")]
LATEX_ESCAPES = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # at the start of a row, \\ would take them
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


@dataclass(frozen=True)
class Display:
    """This is a table as text. Columns `x_lower` and `x_upper` are shown as the interval of `x`."""

    title: str
    caption: str
    headings: list[str]
    rows: list[list[str]]
    numeric: list[bool]

    @classmethod
    def of(cls, name: str, table: pd.DataFrame, max_rows: int | None = None) -> "Display":
        title, caption, *_ = entries_for([name], TABLES)[name].for_columns(table)
        if max_rows and len(table) > max_rows:
            caption += f" The first {max_rows} of {len(table):,} rows; {name}.csv has them all."
            table = table[:max_rows]
        bounds = {f"{name}_{side}" for name in table for side in ("lower", "upper")}
        names = [name for name in table if name not in bounds]
        columns = [_column(table, name) for name in names]
        return cls(
            title,
            caption,
            [HEADINGS.get(name, name if re.search("[. ]", name) else name.replace("_", " ")) for name in names],
            [list(row) for row in zip(*columns, strict=True)],
            [pd.api.types.is_numeric_dtype(table[name]) for name in names],
        )

    def print(self) -> None:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for heading, numeric in zip(self.headings, self.numeric, strict=True):
            table.add_column(Text(heading), justify="right" if numeric else "left", overflow="fold")
        for row in self.rows:
            table.add_row(*map(Text, row))
        console = Console(width=None if sys.stdout.isatty() else UNWRAPPED_WIDTH)
        console.print(Text(f"\n{self.title}", "bold"), Text(self.caption, "dim"), table, sep="\n")

    def markdown(self) -> str:
        def line(cells: list[str]) -> str:
            return "| " + " | ".join(re.sub(r"([\\`*_\[\]<>|~&$])", r"\\\1", cell) for cell in cells) + " |"

        rule = "|" + "|".join("---:" if numeric else "---" for numeric in self.numeric) + "|"
        return "\n".join([f"**{self.title}** {self.caption}", "", line(self.headings), rule, *map(line, self.rows), ""])

    def latex(self) -> str:
        def escape(text: str) -> str:
            return text.translate(str.maketrans(LATEX_ESCAPES))

        def line(cells: list[str]) -> str:
            return " & ".join(map(escape, cells)) + r" \\"

        return "\n".join(
            [
                r"% Needs \usepackage{booktabs}",
                r"\begin{table}\centering\small",
                rf"\caption{{{escape(self.title.rstrip('.'))}: {escape(self.caption)}}}",
                rf"\begin{{tabular}}{{{''.join('r' if numeric else 'l' for numeric in self.numeric)}}}",
                *(r"\toprule", line(self.headings), r"\midrule", *map(line, self.rows), r"\bottomrule"),
                r"\end{tabular}",
                r"\end{table}",
                "",
            ]
        )


def print_tables(tables: Mapping[str, pd.DataFrame], all_rows: bool = False) -> None:
    if is_quiet():
        return
    entries = entries_for(tables, TABLES)
    for name in sorted(entries, key=lambda name: entries[name].leads):
        table = tables[name]
        if "test" in table and "test_lower" in table:  # three intervals side by side would not fit
            table = table.drop(columns=table.filter(regex="^(train|val)_").columns)
        Display.of(name, table, None if all_rows else ROWS_ON_TERMINAL).print()


def _column(table: pd.DataFrame, name: str) -> list[str]:
    column = table[name]
    if name == "p":
        return [_p_value(p) for p in column]
    if name.startswith(("model.", "optimizer.")):  # a config key, shown as it would be typed
        return [str(value).lower() if isinstance(value, bool) else _text(value) for value in column]
    if not pd.api.types.is_float_dtype(column):
        return [_text(value) for value in column]
    # Rows of different metrics or units each get their own precision; other columns keep one throughout.
    mixed = table.columns[0] in ("metric", "term") or column.abs().max() >= 1e6
    styles = [_style(abs(value)) for value in column] if mixed else [_style(column.abs().median())] * len(table)
    lower, upper = (table.get(f"{name}_{side}", column * np.nan) for side in ("lower", "upper"))
    return [
        "" if np.isnan(value) else f"{value:{style}}" + ("" if np.isnan(low) else f" ({low:{style}} to {high:{style}})")
        for value, low, high, style in zip(column, lower, upper, styles, strict=True)
    ]


def _style(size: float) -> str:
    return next((style for below, style in NUMBER_STYLES if 0 < size < below), ".3f")


def _text(value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else ""
    return "" if pd.isna(value) else re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", str(value))


def _p_value(p: float) -> str:
    return "" if pd.isna(p) else "<0.001" if p < 0.001 else f"{p:.3f}"
