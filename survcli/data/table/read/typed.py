"""DataFrames, Parquet, SPSS, Stata, SAS and R's RDS declare their types.

Stata, SAS and SPSS keep a date or a duration as a number, and only its display format says which it is.
"""

import io
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from dateutil import tz

from survcli.arrays import Floats
from survcli.data.table.labels import MISSING, NOT_A_VALUE, label_of
from survcli.data.table.names import fold
from survcli.data.table.read.frame import MAX_TYPED_CELLS, Frame, Origin, as_text, check_size, is_number, trimmed
from survcli.errors import InputError, listing

ValueLabels = Mapping[Any, str]  # from a code to its label

READSTAT = {".sav": "sav", ".zsav": "sav", ".dta": "dta", ".sas7bdat": "sas7bdat", ".xpt": "xport"}
PARQUET = (".parquet", ".pq")
SUFFIXES = (*PARQUET, *READSTAT, ".rds")
FEW_CODES = 10  # a column with no more values is a category, even if some of them have no label

DAY, MONTH = 86_400, 365.25 / 12 * 86_400
LAST_SECOND = 1e13  # far beyond any placeholder such as 9999-12-31; R has infinite dates
SAS_DATES = (
    r"DATE\d*$|DAY\d*$|MONTH\d*$|YEAR\d*$|QTRR?\d*$|DDMMYY|MMDDYY|MMYY|YY(MM|MON|Q|WEEK)|MON(YY|NAME)|DOWNAME|JUL(DAY|IAN)"
    r"|WEEK(DAT|DAY|[UVW]\d*$)|WORDDAT|NLDATE|[A-Z]{3}DF(D[DENW]|M[NY]|W[DK]X)|(B|E|IS)8601DA|MINGUO|NENGO|H(EB)?DATE"
)
SAS_MOMENTS = r"DATE(TIME|AMPM)|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|MDYAMPM|NLDATM|[A-Z]{3}DFDT|(B|E|IS)8601(D[NTXZ]|LX)"
SAS_DURATIONS = r"(TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS)\d*$|NLTIM|(B|E|IS)8601(T[MXZ]|LZ)"
# How a format starts, the seconds in its unit, and the day from which it counts. A duration has no such day.
SAS = [(SAS_MOMENTS, 1, "1960"), (SAS_DATES, DAY, "1960"), (SAS_DURATIONS, 1, None)]
SPSS = [(r"[AEJS]?DATE|YMDHMS|(Q|MO|WK)YR", 1, "1582-10-14"), (r"[DM]?TIME", 1, None)]
STATA_UNITS = {"t?d": DAY, "tc": 0.001, "tw": MONTH * 12 / 52, "tm": MONTH, "tq": 3 * MONTH, "th": 6 * MONTH}
STATA = [(f"%-?{code}", seconds, "1960") for code, seconds in STATA_UNITS.items()]
FORMATS: dict[str, Sequence[tuple[str, float, str | None]]] = {"sav": SPSS, "dta": STATA, "sas7bdat": SAS, "xport": SAS}

Attributes = Mapping[str, Any]

DIFFTIME_DAYS = {"secs": 1 / DAY, "mins": 1 / 1440, "hours": 1 / 24, "days": 1, "weeks": 7}
POSIXLT_FIELDS = ("year", "mon", "mday", "hour", "min", "sec")
SURV_STATUSES = {"left": ["left", "exact"], "interval": ["right", "exact", "left", "interval"]}  # by the type of a Surv
C_LOCALE = "ANSI_X3.4-1968"  # under which R keeps the bytes of UTF-8 text


def read_typed(file: Path, suffix: str, content: bytes | None, encoding: str | None) -> Frame:
    """Read a file's `content`, or without any a Parquet file. An `encoding` takes the place of the declared one."""
    try:
        if content is None or suffix in PARQUET:
            return _read_parquet(file, content)
        if suffix in READSTAT:
            return _read_statistical(file, READSTAT[suffix], content, encoding)
        return _read_rds(file, content, encoding)
    except (InputError, PermissionError):
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        if isinstance(error, UnicodeError) or "encoding" in str(error):
            raise InputError(
                f"{file.name} has text that is not in {encoding or 'the encoding that it declares, or UTF-8'}.\n"
                "Name its encoding, as in data.encoding=cp1252 for Windows in western Europe."
            ) from error
        raise InputError(f"{file.name} cannot be read as a {suffix} file: {error}\nSave it again.") from error


def as_arrow(frame: pd.DataFrame) -> pa.Table:
    """Convert a DataFrame. A named index becomes a column, and a column of mixed objects becomes text."""
    frame = frame.reset_index(drop=not any(frame.index.names)).rename(columns=str).infer_objects()
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()]
        raise InputError(f"the DataFrame has several columns called {listing(repeated)}.\nRename all but one.")
    check_size("the DataFrame", len(frame), len(frame.columns), MAX_TYPED_CELLS)
    for name, kind in frame.dtypes.items():
        if isinstance(kind, pd.CategoricalDtype):  # Parquet keeps the order of the levels only if they are text
            frame[name] = frame[name].cat.rename_categories(label_of)
        elif pd.api.types.is_object_dtype(kind):
            frame[name] = frame[name].astype("string")
    return pa.Table.from_pandas(frame, preserve_index=False)


def from_arrow(name: str, table: pa.Table) -> Frame:
    described = (table.schema.pandas_metadata or {}).get("columns", [])
    categorical = {column["field_name"] for column in described if column["pandas_type"] == "categorical"}
    cells = [
        _plain(column.chunk(0) if column.num_chunks == 1 else column.combine_chunks(), title in categorical)
        for title, column in zip(table.column_names, table.unify_dictionaries().columns, strict=True)
    ]
    header = ["" if title.startswith("__index_level_") else title for title in table.column_names]
    codes = {column.name: {"false": 0.0, "true": 1.0} for column in table.schema if pa.types.is_boolean(column.type)}
    return replace(Frame.of(Origin(name, is_typed=True), header, cells), codes=codes)


def _plain(column: pa.Array, is_category: bool) -> pa.Array:
    """Convert any of Arrow's types to one of the four that a `Frame` holds."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return pa.DictionaryArray.from_arrays(column.indices, trimmed(as_text(column.dictionary)))
    if is_category or pa.types.is_boolean(kind):
        levels = column.drop_null().unique().sort()
        return pa.DictionaryArray.from_arrays(pc.index_in(column, levels), as_text(levels))
    if pa.types.is_duration(kind):
        return pa.array(column.to_pandas() / pd.Timedelta(days=1))
    if pa.types.is_timestamp(kind) and kind.tz:  # midnight in Berlin is the day before in UTC
        column = pc.local_timestamp(column)
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return column.cast(pa.timestamp("us"), safe=False)
    if pa.types.is_float16(kind) or pa.types.is_decimal(kind):
        column = column.cast(pa.string()).cast(pa.float64())  # so that 3.22 does not become 3.220703125
    if pa.types.is_floating(column.type) and pc.any(pc.is_nan(column)).as_py():
        return pa.array(column.to_numpy(zero_copy_only=False), from_pandas=True)  # NaN is a blank
    if is_number(column):
        return column
    return trimmed(pa.nulls(len(column)) if pa.types.is_nested(kind) else column)


def _read_parquet(file: Path, content: bytes | None) -> Frame:
    with pq.ParquetFile(file if content is None else io.BytesIO(content), pre_buffer=False) as parquet:
        check_size(file.name, parquet.metadata.num_rows, parquet.metadata.num_columns, MAX_TYPED_CELLS)
        return from_arrow(file.name, parquet.read())


def _read_statistical(file: Path, program: str, content: bytes, encoding: str | None) -> Frame:
    """Read SPSS, Stata or SAS. The library turns the missing codes that a file declares into blanks."""
    import pyreadstat

    read = getattr(pyreadstat, f"read_{program}")
    table, about = read(io.BytesIO(content), encoding=encoding, disable_datetime_conversion=True)
    for name, display in about.original_variable_types.items():
        if display and about.readstat_variable_types[name] != "string":
            numbers = table[name].to_numpy(float)
            if (shown := _as_displayed(numbers, program, display)) is not numbers:
                table[name] = shown
    label_sets = about.value_labels
    for catalog in (file.with_suffix(".sas7bcat"), file.with_name("formats.sas7bcat")):
        if program == "sas7bdat" and catalog.is_file():  # SAS keeps its value labels in a file of their own
            label_sets = pyreadstat.read_sas7bcat(catalog, encoding=encoding)[1].value_labels | label_sets
    labels = {name: label_sets[key] for name, key in about.variable_to_label.items() if key in label_sets}
    labels = {name: named for name, named in labels.items() if table[name].dtype.kind != "M"}
    frame = _with_labels(file.name, table, labels)
    titles = {name: title.strip() for name, title in about.column_names_to_labels.items() if title and title.strip()}
    return replace(frame, origin=replace(frame.origin, labels=titles))


def _with_labels(name: str, table: pd.DataFrame, labels: Mapping[str, ValueLabels]) -> Frame:
    """Make a category of each labelled column, in the order of its codes.

    Where only a few of a measurement's values have a label, it stays a number, and "unknown" becomes a blank.
    """
    codes = {}
    for column, named in labels.items():
        unknown = [code for code, label in named.items() if fold(label) in {*MISSING, *NOT_A_VALUE} - {"none", "nil"}]
        found = table[column].dropna().drop_duplicates().sort_values().tolist()
        real = [code for code in found if code not in unknown]
        labelled = sum(code in named for code in real)
        if labelled < len(real) and (labelled <= len(real) / 2 or len(real) > FEW_CODES):
            table[column] = table[column].mask(table[column].isin(unknown))
            continue
        label = {code: named.get(code, label_of(code)).strip() for code in found}
        table[column] = pd.Categorical(table[column].map(label), list(dict.fromkeys(label.values())))
        if not any(isinstance(code, str) for code in found):
            codes[column] = {text: float(code) for code, text in label.items()}
    frame = from_arrow(name, as_arrow(table))
    return replace(frame, codes={**frame.codes, **codes})


def _as_displayed(numbers: Floats, program: str, display: str) -> np.ndarray:
    """Return the numbers as dates, as durations in days, or unchanged, according to their display format."""
    for pattern, seconds, epoch in FORMATS[program]:
        if re.match(pattern, display.partition(".")[0], re.IGNORECASE):
            return numbers * seconds / DAY if epoch is None else _dates_from(numbers * seconds, epoch)
    return numbers


def _dates_from(seconds: Floats, epoch: str = "1970") -> np.ndarray:
    """Return the moments so long after the epoch, to the millisecond. An infinite one is a blank."""
    milliseconds = np.where(np.abs(seconds) < LAST_SECOND, seconds * 1000, np.nan).round()
    return np.datetime64(epoch, "ms") + milliseconds.astype("timedelta64[ms]")


def _read_rds(file: Path, content: bytes, encoding: str | None) -> Frame:
    """Read a data frame of R, whose columns may be of any class. The functions below convert those classes."""
    import rdata

    with warnings.catch_warnings(action="ignore"):  # about classes such as tibble, which need no constructor
        parsed = rdata.parser.parse_data(content, extension=".rds")
        declared = None if parsed.extra.encoding == C_LOCALE else parsed.extra.encoding
        table = rdata.conversion.convert(parsed, R_CLASSES, default_encoding=encoding or declared or "utf-8")
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"{file.name} holds no data frame.\nSave one with saveRDS(as.data.frame(x), file).")
    table = table if pd.api.types.is_numeric_dtype(table.index) else table.rename_axis("row.names")
    about, table.attrs = table.attrs, {}
    return replace(_with_labels(file.name, table, about["labels"]), notes=about["notes"])


def _data_frame(columns: Mapping[str, Any], attributes: Attributes) -> pd.DataFrame:
    """Convert a data frame. Its `attrs` hold each column's value `labels`, and `notes` on the columns left out."""
    from rdata.conversion import DEFAULT_CLASS_MAP

    lists = [name for name, column in columns.items() if isinstance(column, list | dict)]
    labels = {name: column.attrs.get("labels") for name, column in columns.items() if isinstance(column, pd.Series)}
    flat = dict(part for name, column in columns.items() if name not in lists for part in _vectors(name, column))
    table = DEFAULT_CLASS_MAP["data.frame"](flat, attributes)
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
    return pd.DatetimeIndex(_dates_from(_numbers(values)), tz="UTC").tz_convert(zone).tz_localize(None)


def _calendar_times(fields: Mapping[str, Any], attributes: Attributes) -> pd.Series:
    """Convert a POSIXlt, which `strptime` returns: a list of years since 1900, months from 0, and so on."""
    year, month, day, hour, minute, second = (_numbers(fields[key]) for key in POSIXLT_FIELDS)
    days = pd.to_datetime(pd.DataFrame({"year": year + 1900, "month": month + 1, "day": day}), errors="coerce")
    return days + pd.to_timedelta(3600 * hour + 60 * minute + second, "s")


def _surv(values: Any, attributes: Attributes) -> pd.DataFrame:
    """Convert a `Surv`. Its status gets labels wherever 0 and 1 do not mean a right censoring and an event."""
    matrix = values.to_pandas()
    labels = ["censored", *attributes["states"]] if "states" in attributes else SURV_STATUSES.get(attributes["type"][0])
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


R_CLASSES: dict[Any, Any] = {
    "data.frame": _data_frame,
    "factor": _factor,
    "Date": lambda values, _: _dates_from(_numbers(values) * DAY),
    "dates": lambda values, _: _dates_from(_numbers(values) * DAY),  # of the package chron
    "POSIXct": _moments,
    "POSIXlt": _calendar_times,
    "Surv": _surv,
    "difftime": lambda values, attributes: _numbers(values) * DIFFTIME_DAYS[attributes["units"][0]],
    "integer64": _integer64,
    "haven_labelled": _haven_labelled,
}
