"""The performance table has a row for each metric at each horizon. People get those rows as a grid."""

import numpy as np
import pandas as pd

from survcli.data.roles import ROLES
from survcli.evaluation.wording import duration
from survcli.report.wording import Wording

AT_A_HORIZON = r"^(?P<name>.+) at (?P<time>\d[\d.e+-]*)$"
COSTS = r"cost|EMS"
PARTS = ("", "_lower", "_upper")


def has_horizons(name: str, table: pd.DataFrame) -> bool:
    return name == "performance" and "metric" in table and any(role in table for role in ROLES)


def scored_role(table: pd.DataFrame) -> str:
    return next(role for role in reversed(ROLES) if role in table)


def overall(table: pd.DataFrame, wording: Wording) -> pd.DataFrame:
    """Return the rows that have no horizon. Cost and EMS come last, unless the cost chose the architecture."""
    rows = table[table["metric"].str.extract(AT_A_HORIZON)["time"].isna()]
    return rows if wording.leads_with_cost else rows.iloc[np.argsort(is_cost(rows).to_numpy(), kind="stable")]


def is_cost(table: pd.DataFrame) -> pd.Series:
    return table["metric"].str.match(COSTS)


def by_horizon(table: pd.DataFrame, wording: Wording, most_columns: int) -> pd.DataFrame:
    """Return the scored patients' metrics with a column for each horizon, or a row for each if they are too many."""
    role = scored_role(table)
    rows = table.join(table["metric"].str.extract(AT_A_HORIZON)).dropna(subset=["time", role])
    times = {time: duration(float(time), wording.time_unit) for time in sorted(set(rows["time"]), key=float)}
    if len(set(times.values())) < len(times):  # as for 365 and 366 days
        times = {time: f"time {time}" for time in times}
    rows["time"] = rows["time"].map(times)
    labels = {"name": list(rows["name"].unique()), "time": list(times.values())}
    down, across = ("name", "time") if len(times) <= most_columns else ("time", "name")
    columns = {"metric" if down == "name" else "horizon": labels[down]}
    for label in labels[across]:
        own = rows[rows[across] == label].set_index(down).reindex(labels[down])
        columns |= {label + part: own[role + part].tolist() for part in PARTS if role + part in own}
    return pd.DataFrame(columns)
