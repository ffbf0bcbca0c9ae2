"""An RDS file holds a data frame of R, whose columns may be of any class."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import rdata
from dateutil import tz

from survcli.data.table.read.date_formats import DAY, dates_from
from survcli.errors import InputError, listing

Attributes = Mapping[str, Any]

DAYS_PER_UNIT = {"secs": 1 / DAY, "mins": 1 / 1440, "hours": 1 / 24, "days": 1, "weeks": 7}
POSIXLT_FIELDS = ("year", "mon", "mday", "hour", "min", "sec")
STATUSES = {"left": ["left", "exact"], "interval": ["right", "exact", "left", "interval"]}  # by the type of a Surv
C_LOCALE = "ANSI_X3.4-1968"  # under which R keeps the bytes of UTF-8 text


def read_data_frame(name: str, content: bytes, encoding: str | None) -> pd.DataFrame:
    """Return the table. Its `attrs` hold each column's value `labels`, and `notes` on the columns left out."""
    with warnings.catch_warnings(action="ignore"):  # about classes such as tibble, which need no constructor
        parsed = rdata.parser.parse_data(content, extension=".rds")
        declared = None if parsed.extra.encoding == C_LOCALE else parsed.extra.encoding
        table = rdata.conversion.convert(parsed, CLASSES, default_encoding=encoding or declared or "utf-8")
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"{name} holds no data frame.\nSave one with saveRDS(as.data.frame(x), file).")
    return table if pd.api.types.is_numeric_dtype(table.index) else table.rename_axis("row.names")


def _data_frame(columns: Mapping[str, Any], attributes: Attributes) -> pd.DataFrame:
    lists = [name for name, column in columns.items() if isinstance(column, list | dict)]
    labels = {name: column.attrs.get("labels") for name, column in columns.items() if isinstance(column, pd.Series)}
    flat = dict(part for name, column in columns.items() if name not in lists for part in _vectors(name, column))
    table = rdata.conversion.DEFAULT_CLASS_MAP["data.frame"](flat, attributes)
    table.attrs["labels"] = {name: named for name, named in labels.items() if named}
    table.attrs["notes"] = (f"Left out {listing(lists)}, whose cells are R's lists.",) if lists else ()
    return table


def _vectors(name: str, column: Any) -> Iterator[tuple[str, Any]]:
    """Yield a column without its names. A matrix, such as a `Surv`, gives y.time and y.status, as in write.csv."""
    if np.ndim(column) == 2:
        matrix = column.to_pandas() if hasattr(column, "to_pandas") else pd.DataFrame(column)
        for title, values in matrix.items():
            part = title + 1 if isinstance(title, int) else title
            yield name if matrix.shape[1] == 1 else f"{name}.{part}", values.array
    elif isinstance(column, pd.Series):
        yield name, column.array
    else:
        yield name, _decoded(column.to_numpy() if hasattr(column, "dims") else column)


def _decoded(values: Any) -> Any:
    """Refuse text that the library could not decode, and has left as bytes."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "OS" and any(isinstance(v, bytes) for v in values):
        raise UnicodeError
    return values


def _numbers(values: Any) -> np.ndarray:
    return np.ma.filled(np.ma.asarray(values, float), np.nan)


def _factor(values: Any, attributes: Attributes) -> pd.Categorical:
    levels = pd.Series(_decoded(attributes["levels"]), dtype="string")  # addNA() makes a level of NA
    labels = levels.reindex(np.nan_to_num(_numbers(values)).astype(int) - 1)
    return pd.Categorical(labels, levels.dropna().unique())


def _moments(values: Any, attributes: Attributes) -> pd.DatetimeIndex:
    """Return the times on the clock of their own zone, which like R is this machine's if they name none."""
    zone = tz.gettz(attributes.get("tzone", [""])[0]) or tz.UTC
    return pd.DatetimeIndex(dates_from(_numbers(values)), tz="UTC").tz_convert(zone).tz_localize(None)


def _calendar_times(fields: Mapping[str, Any], attributes: Attributes) -> pd.Series:
    """Convert a POSIXlt, which `strptime` returns: a list of years since 1900, months from 0, and so on."""
    year, month, day, hour, minute, second = (_numbers(fields[key]) for key in POSIXLT_FIELDS)
    days = pd.to_datetime(pd.DataFrame({"year": year + 1900, "month": month + 1, "day": day}), errors="coerce")
    return days + pd.to_timedelta(3600 * hour + 60 * minute + second, "s")


def _surv(values: Any, attributes: Attributes) -> pd.DataFrame:
    """Convert a `Surv`. Its status gets labels wherever 0 and 1 do not mean a right censoring and an event."""
    matrix = values.to_pandas()
    labels = ["censored", *attributes["states"]] if "states" in attributes else STATUSES.get(attributes["type"][0])
    if labels:
        matrix["status"] = pd.Categorical.from_codes(matrix["status"].fillna(-1).astype(int), labels)
    return matrix


def _integer64(values: Any, attributes: Attributes) -> pd.arrays.IntegerArray:
    whole = np.ascontiguousarray(values, float).view(np.int64)  # the package bit64 keeps these bits in a double
    return pd.arrays.IntegerArray(whole, whole == np.iinfo(np.int64).min)


def _haven_labelled(values: Any, attributes: Attributes) -> pd.Series:
    """Convert a column that R's haven package read from SPSS or Stata, with its labels and missing codes."""
    column, labels = pd.Series(values), attributes.get("labels")
    column = column.mask(column.isin(attributes.get("na_values", [])))
    if "na_range" in attributes:
        column = column.mask(column.between(*attributes["na_range"]))
    if labels is not None and hasattr(labels, "dims"):  # the library drops the labels of text
        column.attrs["labels"] = {code: name for name, code in labels.to_series().dropna().items()}
    return column


CLASSES: dict[Any, Any] = {
    "data.frame": _data_frame,
    "factor": _factor,
    "Date": lambda values, _: dates_from(_numbers(values) * DAY),
    "dates": lambda values, _: dates_from(_numbers(values) * DAY),  # of the package chron
    "POSIXct": _moments,
    "POSIXlt": _calendar_times,
    "Surv": _surv,
    "difftime": lambda values, attributes: _numbers(values) * DAYS_PER_UNIT[attributes["units"][0]],
    "integer64": _integer64,
    "haven_labelled": _haven_labelled,
}
