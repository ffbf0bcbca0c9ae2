"""This is the predictions table, which a run writes and which any other tool may supply.

Its columns are `id`, `split`, `time`, `event`, `risk` and `S_<time>`, and where they apply `fold`, `stratum`,
`risk_group`, `cost`, `squared_error`, `weight`, `censoring_risk`, `entry` with `expected_events`, and `competing` with
`F_<time>`.
"""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats
from survcli.outcomes import Outcome

TIME = r"(\d+(?:[.,]\d+)?(?:[eE][+-]?\d+)?)"
SURVIVAL_COLUMN = re.compile(f"[sS]_{TIME}")
INCIDENCE_COLUMN = re.compile(f"F_{TIME}")  # f_1 is more likely a feature


def time_key(time: float) -> str:
    """Return '365' for 365.0."""
    return np.format_float_positional(time, trim="-")


def survival_columns(times: Floats) -> list[str]:
    return [f"S_{time_key(time)}" for time in times]


def incidence_columns(times: Floats) -> list[str]:
    return [f"F_{time_key(time)}" for time in times]


def numbers_in(table: pd.DataFrame, names: list[str]) -> Floats:
    """Return these columns, [rows, names]. Selecting them all at once would take pandas ten times as long."""
    return np.array([table[name].to_numpy(float) for name in names]).reshape(len(names), len(table)).T


def tested_once(rows: pd.DataFrame) -> Flags:
    """Flag the rows that pooled results count. A patient whom several folds test counts in one, picked by a hash."""
    if "fold" not in rows or rows["id"].is_unique:
        return np.ones(len(rows), bool)
    lots = pd.util.hash_pandas_object(rows[["id", "fold"]].astype(str), index=False).reset_index(drop=True)
    same = [rows[name].to_numpy() for name in ("id", "time") if name in rows]  # ids may start again in each fold
    return (lots == lots.groupby(same, dropna=False).transform("min")).to_numpy()


def outcome_columns(outcome: Outcome) -> pd.DataFrame:
    return outcome.to_frame().astype({"event": int})


def columns_by_time(names: Iterable, pattern: re.Pattern) -> dict[float, str]:
    """Return the matching columns by their times, in order."""
    matches = filter(None, map(pattern.fullmatch, names))
    return dict(sorted((float(match[1].replace(",", ".")), match[0]) for match in matches))
