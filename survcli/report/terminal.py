"""A run's results in the terminal: one screen of them, or everything under `--verbose`."""

import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from survcli.analyses.base import Heading
from survcli.console import is_quiet, is_verbose, say
from survcli.errors import counted, listing
from survcli.evaluation.metrics import SURVIVAL_METRICS
from survcli.findings import Severity
from survcli.report.catalogue import table_exhibits
from survcli.report.tables import AT_A_HORIZON, PLAIN, Display, displays, has_horizons, scored_role
from survcli.report.wording import Wording

if TYPE_CHECKING:  # importing it loads torch, which `survcli runs` does not need
    from survcli.evaluation.section import Results

ROWS_ON_TERMINAL = 40
ROWS_OF_MAIN_TABLE = 14
UNWRAPPED_WIDTH = 400
# The first of these that a run has is its main table. A paper's tables go before them all.
MAIN_TABLES = (
    *("selection", "search", "candidates", "trials", "clusters", "runs", "ranks", "policy", "added_value"),
    *("modalities", "phenotypes", "landmarks"),
    *("performance", "target_performance", "visit_performance", "landmark_performance"),
)
MAIN_METRICS = (
    *("c_index", "ibs", "ibs_km", "auc", "brier"),
    *("calibration_slope", "observed_expected", "observed_expected_events"),
)


def print_results(results: "Results", wording: Wording, report: Path, with_tables: bool = True) -> None:
    """Print how the data were read, and then the conclusion, the serious findings, the main table and the path."""
    if is_quiet():
        return
    if with_tables and is_verbose():
        print_tables(results.tables, wording=wording)
        print_notes(results.notes)
    elif with_tables:
        left_out = [f"Not used as covariates: {listing(results.left_out)}."] if results.left_out else []
        print_notes([*results.sentences(Severity.REMARK), *left_out])
    say("\n" + "\n".join(results.sentences(Severity.HEADLINE)))
    for sentence in results.sentences(Severity.CAVEAT, Severity.ALERT):
        say(f"- {sentence}")
    rest = ""
    if with_tables and not is_verbose():
        for display in _main_table(results, wording):
            _print(display, with_caption=False)
        notes = len(results.sentences(Severity.NOTE))
        rest = f" (with {counted(notes, 'more note')})" if notes else ""
    say(f"\nRun folder: {report.parent}\nReport{rest}: {report}")


def print_tables(tables: Mapping[str, pd.DataFrame], all_rows: bool = False, wording: Wording = PLAIN) -> None:
    if is_quiet():
        return
    entries = table_exhibits(tables)
    for name in sorted(entries, key=lambda name: entries[name].leads):
        for display in displays(name, _narrowed(tables[name]), wording, None if all_rows else ROWS_ON_TERMINAL):
            _print(display)


def print_notes(notes: Collection[str]) -> None:
    if notes:
        say("\nNotes\n" + "\n".join(f"- {note}" for note in notes))


def _main_table(results: "Results", wording: Wording) -> list[Display]:
    entries = table_exhibits(results.tables)
    published = [name for name, entry in entries.items() if entry.heading is Heading.PUBLISHED]
    # Without test patients, a regression was fitted for its coefficients.
    untested = [] if results.metrics.get("test") else ["hazard_ratios", "coefficients"]
    ranked = [*sorted(published, key=lambda name: not entries[name].leads), *untested, *MAIN_TABLES, *entries]
    name = next((name for name in ranked if name in entries), None)
    if name is None:
        return []
    table = _narrowed(results.tables[name])
    if has_horizons(name, table):
        role = scored_role(table)
        table = table.filter(regex=f"^(metric|{role}.*)$")
        labels = [label for metric in MAIN_METRICS for label in SURVIVAL_METRICS[metric].every_label]
        is_main = table["metric"].str.replace(AT_A_HORIZON, r"\1", regex=True).isin(labels)
        found = displays(name, table[is_main], wording, ROWS_OF_MAIN_TABLE)
        return found[:1] + [grid.without_intervals() for grid in found[1:]]
    if name == "hazard_ratios":
        table = table.drop(columns=table.filter(regex="^(n$|events|univariable)").columns)
    if name == "selection":
        return displays(name, table, wording, ROWS_ON_TERMINAL)  # the chosen row may be the last
    return displays(name, table, wording, ROWS_OF_MAIN_TABLE)


def _narrowed(table: pd.DataFrame) -> pd.DataFrame:
    """Drop the intervals of the training and validation sets, since three side by side would not fit."""
    if "test" in table and "test_lower" in table:
        return table.drop(columns=table.filter(regex="^(train|val)_").columns)
    return table


def _print(display: Display, with_caption: bool = True) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading, numeric in zip(display.headings, display.numeric, strict=True):
        table.add_column(Text(heading), justify="right" if numeric else "left", overflow="fold")
    for row in display.rows:
        table.add_row(*map(Text, row))
    console = Console(width=None if sys.stdout.isatty() else UNWRAPPED_WIDTH)
    caption = display.caption if with_caption else display.cut_short
    console.print(Text(f"\n{display.title}", "bold"), *([Text(caption, "dim")] if caption else []), table, sep="\n")
