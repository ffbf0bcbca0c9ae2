"""Tables as text for people, from which every format is written. Users' text stays text in each.

The performance table has a row for each metric at each horizon. People get those rows as a grid.
"""

import re
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np
import pandas as pd

from survcli.data.roles import ROLES
from survcli.disclosure import COUNTS, without_small_counts
from survcli.report.catalogue import BY_HORIZON, HEADINGS, PAPER_HEADINGS, PAPER_TERMS
from survcli.report.times import horizon_names, with_times_as_read
from survcli.report.wording import Wording

DECIMALS = {0.01: 4, 2: 3, 1e4: 2, np.inf: 0}  # of numbers below each size
WRITTEN_OUT = 1e-4, 1e6  # numbers beyond these sizes get an exponent
INTERVAL = re.compile(r"^([-\d.,e+]+) (\(\S+ to \S+\))$")
MOST_HORIZONS_ACROSS = 6
PLAIN = Wording()

AT_A_HORIZON = r"^(?P<name>.+) at (?P<time>\d[\d.e+-]*)$"
COSTS = r"(cost|EMS)\b"
COUNTED = (*COUNTS, "patients", "with_event", "in_a_test_set", "visits", "needed", "at_risk", "recommended_to")
RATIOS = ("hr", "univariable", "adjusted")
LARGE = 100  # among scores, such a number is another kind of quantity, as a cost is
MOST_DECIMALS = 6
PARTS = ("", "_lower", "_upper")


@dataclass(frozen=True)
class Display:
    """A table as text. Columns `x_lower` and `x_upper` are shown as the interval of `x`."""

    title: str
    caption: str
    headings: list[str]
    rows: list[list[str]]
    numeric: list[bool]
    cut_short: str = ""  # the caption's last sentence, if rows were left out

    @classmethod
    def of(cls, name: str, table: pd.DataFrame, max_rows: int | None = None, wording: Wording = PLAIN) -> "Display":
        entry, cut_short = wording.table_exhibit(name, table), ""
        if entry.has_users_headings:
            cells = [[_text(cell) for cell in row] for row in table.to_numpy(object)]
            return cls(entry.title, entry.caption, list(map(_text, table)), cells, [False] * table.shape[1])
        table = _for_readers(without_small_counts(table), wording)
        max_rows = max_rows and (entry.rows_shown or max_rows)
        if max_rows and len(table) > max_rows:
            cut_short = f"The first {max_rows} of {len(table):,} rows; {name}.csv has them all."
            table = table[:max_rows]
        table, headings = wording.labelled(table), HEADINGS | (PAPER_HEADINGS if name in PAPER_TERMS else {})
        numeric = {name for name in table if pd.api.types.is_numeric_dtype(table[name]) or name in COUNTS}
        table, units = with_times_as_read(table, entry, wording)
        bounds = {f"{name}_{side}" for name in table for side in ("lower", "upper")}
        names = [name for name in table if name not in bounds]
        columns = [_column(table, name) for name in names]
        return cls(
            entry.title,
            f"{entry.caption} {cut_short}".strip(),
            [(headings.get(name) or _heading(name, wording)) + units.get(name, "") for name in names],
            [list(row) for row in zip(*columns, strict=True)],
            [name in numeric or name in units for name in names],
            cut_short,
        )

    def without_intervals(self) -> "Display":
        return replace(self, rows=[[INTERVAL.sub(r"\1", cell) for cell in row] for row in self.rows])

    def markdown(self) -> str:
        def line(cells: list[str]) -> str:
            return "| " + " | ".join(re.sub(r"([\\`*_\[\]<>|~&$])", r"\\\1", cell) for cell in cells) + " |"

        rule = "|" + "|".join("---:" if numeric else "---" for numeric in self.numeric) + "|"
        return "\n".join([f"**{self.title}** {self.caption}", "", line(self.headings), rule, *map(line, self.rows), ""])


def displays(name: str, table: pd.DataFrame, wording: Wording = PLAIN, max_rows: int | None = None) -> list[Display]:
    """Return a table as text. The performance table becomes two: the overall metrics, and a grid by horizon."""
    if not has_horizons(name, table):
        return [Display.of(name, table, max_rows, wording)]
    found = [Display.of(name, overall(table), max_rows, wording)]
    if len(grid := by_horizon(table, wording, MOST_HORIZONS_ACROSS)):
        display = Display.of(name, grid, max_rows, wording)
        caption = f"{BY_HORIZON.caption} {wording.scored} {display.cut_short}".strip()
        found.append(replace(display, title=BY_HORIZON.title, caption=caption))
    return found


def has_horizons(name: str, table: pd.DataFrame) -> bool:
    return name == "performance" and "metric" in table and any(role in table for role in ROLES)


def scored_role(table: pd.DataFrame) -> str:
    return next(role for role in reversed(ROLES) if role in table)


def overall(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows that have no horizon."""
    return table[table["metric"].str.extract(AT_A_HORIZON)["time"].isna()]


def _for_readers(table: pd.DataFrame, wording: Wording) -> pd.DataFrame:
    """Put the test patients' scores first. Leave out cost and EMS, unless the cost chose the architecture."""
    if table.columns[0] != "metric":
        return table[sorted(table, key=lambda name: str(name).endswith("_le"))]  # the paper's learning set
    if not wording.leads_with_cost:
        table = table[~table["metric"].astype(str).str.match(COSTS)]
    scores = [role + part for role in reversed(ROLES) for part in PARTS if role + part in table]
    return table[["metric", *scores, *table.columns.drop(["metric", *scores])]]


def by_horizon(table: pd.DataFrame, wording: Wording, most_columns: int) -> pd.DataFrame:
    """Return the scored patients' metrics with a column for each horizon, or a row for each if they are too many."""
    role = scored_role(table)
    rows = table.join(table["metric"].str.extract(AT_A_HORIZON)).dropna(subset=["time", role])
    names = horizon_names(sorted(set(rows["time"]), key=float), wording.time_unit)
    times = names if wording.time_unit else {time: f"time {name}" for time, name in names.items()}
    rows["time"] = rows["time"].map(times)
    labels = {"name": list(rows["name"].unique()), "time": list(times.values())}
    down, across = ("name", "time") if len(times) <= most_columns else ("time", "name")
    columns = {"metric" if down == "name" else "horizon": labels[down]}
    for label in labels[across]:
        own = rows[rows[across] == label].set_index(down).reindex(labels[down])
        columns |= {label + part: own[role + part].tolist() for part in PARTS if role + part in own}
    return pd.DataFrame(columns)


def _heading(name: str, wording: Wording) -> str:
    """Return a column's name in words. A config key stays as it is, and a group such as "sex = male" gets its label."""
    if " " in name:
        return wording.label(name)
    return name if "." in name else name.replace("_", " ")


def _column(table: pd.DataFrame, name: str) -> list[str]:
    column = table[name]
    if name in ("p", "p_adjusted", "p_nonlinear", "p_interaction"):
        return [_p_value(p) for p in column]
    if name == "met":  # a blank would read as not checked
        return ["yes" if is_met else "no" for is_met in column]
    if name.startswith(("model.", "loss.", "optimizer.")):  # a config key, shown as it would be typed
        return [str(value).lower() if isinstance(value, bool) else _text(value) for value in column]
    if not pd.api.types.is_float_dtype(column):
        return [f"{value:,}" if name in COUNTED and isinstance(value, Integral) else _text(value) for value in column]
    lower, upper = (table.get(f"{name}_{side}", column * np.nan) for side in ("lower", "upper"))
    return [
        "" if np.isnan(value) else f"{value:{style}}" + ("" if np.isnan(low) else f" ({low:{style}} to {high:{style}})")
        for value, low, high, style in zip(column, lower, upper, _styles(table, name, upper - lower), strict=True)
    ]


def _styles(table: pd.DataFrame, name: str, widths: pd.Series) -> list[str]:
    """Return each row's format. A column has one, with the decimals that its narrowest interval or error needs.

    Only a number of quite another size has its own.
    """
    sizes, has_metrics = table[name].abs(), table.columns[0] == "metric"
    is_apart = sizes >= (LARGE if has_metrics else WRITTEN_OUT[1])
    usual = sizes[~is_apart & (sizes > 0)].median()
    finest = widths[~is_apart]
    if name in ("coef", "se") and "se" in table:
        finest = table["se"] / 10
    elif name in RATIOS:  # per unit of a large number, a ratio is near 1, and its interval must not seem to hold that
        finest, usual = widths[sizes > 0.5] / 10, 1
    elif has_metrics and widths.isna().all():  # a rare event has a small Brier score
        finest = table.select_dtypes("number").iloc[:, 0].abs()
    style = _style(min(usual, 1) if has_metrics else usual, finest[finest > 0].min())
    return [_style(size) if apart else style for size, apart in zip(sizes, is_apart, strict=True)]


def _style(size: float, finest: float = np.nan) -> str:
    """Return the format for numbers of about this size, with enough decimals to show the `finest` difference."""
    if size < WRITTEN_OUT[0] or size >= WRITTEN_OUT[1]:
        return ".1e" if size < 1 else ".2e"
    decimals = next((decimals for below, decimals in DECIMALS.items() if size < below), 3)
    return f"z.{np.fmax(decimals, np.minimum(-np.floor(np.log10(finest)), MOST_DECIMALS)):.0f}f"


def _text(value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else ""
    return "" if pd.isna(value) else re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", str(value))


def _p_value(p: float) -> str:
    return "" if pd.isna(p) else "<0.001" if p < 0.001 else f"{p:.3f}"
