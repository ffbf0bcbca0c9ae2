"""Dates are read from the spellings that people use, as days since 1970."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa

from survcli.arrays import Floats
from survcli.data.table.names import DATE, mentions
from survcli.data.table.read.frame import as_text
from survcli.data.table.values import Values
from survcli.errors import InputError

LOOKS_LIKE_DATE = re.compile(
    r"\d{1,4}([-/.]) ?\d{1,2}\1 ?\d{2,4}(\D.*)?|\d{1,2}[-/. ]*[^\W\d]{3,9}[-/., ]*\d{2,4}(\D.*)?"
    r"|[^\W\d]{3,9}\.? \d{1,2}(st|nd|rd|th)?,? \d{4}(\D.*)?"
    r"|(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d"
)
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
NUMERIC_DATE = r"^(\d{1,2})[-/.] ?(\d{1,2})[-/.] ?(\d{4}|\d{2})(?!\d)"
NAMED_MONTH_SHORT_YEAR = r"^(\d{1,2}[-/. ]*[A-Za-z]{3,9}[-/., ]*)(\d{2})((?:\D.*)?)$"
ZONE = r"(:\d\d(?:\.\d+)?) ?(?:[+-]\d\d(?::?\d\d)?|Z|[A-Z]{2,4}T|UTC|GMT)$"
EXCEL_DAYS = (18_000, 73_000)  # 1949 to 2099, as a spreadsheet counts days
EXCEL_EPOCH = 25_569
OLDEST_IN_DAYS = 29_000  # if every value is above this (1979), they are no one's ages
YEARS = (1850, 2200)  # beyond them, a date is a placeholder such as 9999-12-31
CELLS_TO_INSPECT = 50


def holds_dates(values: Values, name: str) -> bool:
    column = values.frame.columns[name]
    if pa.types.is_timestamp(column.type):
        return True
    cells = as_text(column.take(np.flatnonzero(~values.absent(name))[:CELLS_TO_INSPECT])).to_pylist()
    return sum(bool(LOOKS_LIKE_DATE.fullmatch(cell)) for cell in cells) > len(cells) / 2


def days_since_epoch(values: Values, names: list[str], order: str | None, insist: bool = False) -> list[Floats] | None:
    """Read columns of dates that share one convention. Return None if they are plain numbers.

    A spreadsheet's count of days could also be an age in days. `insist` settles that for the date.
    """
    if not any(holds_dates(values, name) for name in names):
        numbers = [values.numbers(name) for name in names]
        known = np.concatenate([column[~np.isnan(column)] for column in numbers])
        if not ((known > EXCEL_DAYS[0]) & (known < EXCEL_DAYS[1])).all():
            return None
        if insist or (known > OLDEST_IN_DAYS).all() or any(mentions(DATE, name) for name in names):
            return [column - EXCEL_EPOCH for column in numbers]
        return None
    texts = {name: pd.Series(values.frame.cells(name)).mask(values.absent(name)) for name in names}
    day_first = (order or _day_order(texts)) == "dmy"
    for name in names:
        if (name, day_first) not in values.parsed_dates:
            values.parsed_dates[name, day_first] = _parse(values, name, texts[name], day_first)
    return [values.parsed_dates[name, day_first] for name in names]


def day_of(typed: str, key: str) -> float:
    try:
        return float(np.datetime64(typed, "D").astype(int))
    except ValueError as error:
        raise InputError(f"{key} has {typed}, which is no date.\nWrite one such as 2011-01-31.") from error


def today() -> float:
    return (pd.Timestamp.now().normalize() - pd.Timestamp(0)) / pd.Timedelta(days=1)


def date_of(days: float) -> str:
    return f"{pd.Timestamp(0) + pd.Timedelta(days=int(days)):%Y-%m-%d}"


def _day_order(texts: dict[str, pd.Series]) -> str:
    cells = pd.concat(texts.values()).dropna().drop_duplicates(ignore_index=True)
    parts = cells.str.extract(NUMERIC_DATE).dropna().astype(int)
    day_first, month_first = (parts[0] > 12).any(), (parts[1] > 12).any()
    if day_first != month_first or parts.empty:
        return "dmy" if day_first else "mdy"
    columns = " and ".join(f'"{name}"' for name in texts)
    if day_first:
        examples = cells[parts[0].idxmax()], cells[parts[1].idxmax()]
        raise InputError(
            f"columns {columns} mix dates with the day first ({examples[0]}) and the month first "
            f"({examples[1]}).\nWrite them all one way, such as 2010-01-31."
        )
    raise InputError(
        f"columns {columns} hold dates such as {cells[parts.index[0]]}, where the day or the month could come "
        "first.\nAdd data.date_order=dmy or data.date_order=mdy."
    )


def _parse(values: Values, name: str, text: pd.Series, day_first: bool) -> Floats:
    codes, distinct = pd.factorize(text)
    if distinct.empty:
        return np.full(len(text), np.nan)
    spelled = pd.Series(distinct, dtype=str).str.replace(r"^(\d\d[A-Za-z]{3}\d+):", r"\1 ", regex=True)  # SAS
    spelled = spelled.str.replace(ZONE, r"\1", regex=True)  # the time on the clock, so that a date stays its day
    is_short = spelled.str.match(NAMED_MONTH_SHORT_YEAR)
    spelled = spelled.str.replace(NAMED_MONTH_SHORT_YEAR, lambda found: f"{found[1]}20{found[2]}{found[3]}", regex=True)
    # Reordered here, because the parser silently swaps a day and a month that do not fit.
    parts = spelled.str.extract(NUMERIC_DATE + "(.*)")
    day, month = (parts[0], parts[1]) if day_first else (parts[1], parts[0])
    is_short |= parts[2].str.len() == 2
    year = parts[2].where(~is_short, "20" + parts[2])
    spelled = (year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + parts[3]).fillna(spelled)
    whole = spelled.map(lambda cell: bool(LOOKS_LIKE_DATE.fullmatch(cell)))
    whole &= ~(pd.to_numeric(month) > 12)
    dates = pd.to_datetime(spelled.where(whole), format="mixed", errors="coerce", utc=True)
    dates = dates.mask(is_short & (dates > pd.Timestamp.now("UTC")), dates - pd.DateOffset(years=100))
    dates = dates.where(dates.dt.year.between(*YEARS))
    days = np.append((dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1), np.nan)[codes]
    unread = np.isnan(days) & (codes >= 0)
    if unread.any():
        cause = f'column "{name}" should hold whole dates, but not in {values.frame.where(unread, name)}.'
        raise values.unreadable(name, unread, cause)
    return days
