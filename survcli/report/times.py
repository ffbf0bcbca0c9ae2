"""The times in a table as people read them: each horizon in its one spelling, and a long follow-up in years.

Columns are recognised by their names. A plug-in's own tables are left as they are.
"""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from survcli.analyses.base import Exhibit, Heading
from survcli.report.wording import Wording
from survcli.time_units import TimeScale, horizon_label

HORIZONS = ("time", "by_time", "up_to", "landmark", "window")
MEASURED = ("median_survival", "person_time", "rmst")
# The lines of Table 1 that hold measured times.
MEASURED_LINE = r"person-time|(weighted )?median (entry|follow-up|survival|time to any event)(, allowing for entry)?"
NUMBER = re.compile(r"-?\d[\d,]*\.?\d*(?:e[+-]?\d+)?")
IN_A_LABEL = re.compile(r"((?: at |, restricted to )(?=[\d.e+-]+$)|^S0[^(]*\()(\d[\d.e+-]*)")  # "AUC at 90", "S0(90)"


def horizon_names(times: Collection[Any], unit: str | None) -> dict[Any, str]:
    """Return what to call each horizon. Two that would be alike, such as 365 and 366 days, both keep their number."""
    names = {time: horizon_label(time, unit) for time in times}
    spelled = list(names.values())
    return {time: name if spelled.count(name) == 1 else f"{float(time):.10g} {unit}" for time, name in names.items()}


def with_times_as_read(table: pd.DataFrame, entry: Exhibit, wording: Wording) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return the table with its times as text, and what to add to the heading of each column of measured times."""
    if entry.heading is Heading.OTHER:
        return table, {}
    table, unit, scale = table.reset_index(drop=True), wording.time_unit, wording.time_scale
    for name in table.filter(HORIZONS):
        table[name] = table[name].map(horizon_names(table[name].dropna().unique(), unit))
    for name in table.filter(["metric", "quantity"]):
        table[name] = table[name].str.replace(
            IN_A_LABEL, lambda found: found[1] + horizon_label(found[2], unit), regex=True
        )
    measured = [name for name in (*MEASURED, *entry.times) if name in table]
    for name in measured:
        columns = [each for each in (name, f"{name}_lower", f"{name}_upper") if each in table]
        cells = _on_scale(table[columns].astype(object), scale, is_total=name == "person_time")
        if len(columns) > 1:
            value, lower, upper = (cells[each] for each in columns)
            cells[name] = value.mask(lower != "", value + " (" + lower + " to " + upper + ")")
        table = table.drop(columns=columns[1:]).assign(**{name: cells[name]})
    if "characteristic" in table:
        groups = table.columns.drop(["characteristic", "p"], errors="ignore")
        for row in table.index[table["characteristic"].str.fullmatch(MEASURED_LINE)]:
            line = table["characteristic"][row]
            table.loc[[row], groups] = _on_scale(table.loc[[row], groups], scale, is_total=line == "person-time")
            table.loc[row, "characteristic"] = scale.label(line)
    return table, dict.fromkeys(measured, scale.label(""))


def _on_scale(cells: pd.DataFrame, scale: TimeScale, is_total: bool) -> pd.DataFrame:
    """Convert every number in the cells, and give all of them the decimals that the largest needs."""

    def value(text: str) -> float:
        return float(text.replace(",", "")) / scale.size

    texts = cells.map(lambda cell: "" if pd.isna(cell) else str(cell))
    largest = max((abs(value(each)) for text in texts.to_numpy().flat for each in NUMBER.findall(text)), default=0)
    decimals = np.clip(2 - np.floor(np.log10(largest / 2 or 1)), 0, 6 if scale.size == 1 else 2)
    style = f"z{',' * is_total}.{decimals:.0f}f"
    return texts.map(lambda text: NUMBER.sub(lambda found: f"{value(found[0]):{style}}", text))
