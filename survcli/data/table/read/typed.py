"""These formats declare their types: DataFrames, Parquet, SPSS, Stata, SAS and R's RDS."""

import io
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from survcli.data.table.labels import MISSING, NOT_A_VALUE, label_of
from survcli.data.table.names import fold
from survcli.data.table.read.frame import Frame, Origin, as_text, check_size, is_number, trimmed
from survcli.errors import InputError, listing

ValueLabels = Mapping[Any, str]  # from a code to its label

READSTAT = {".sav": "sav", ".zsav": "sav", ".dta": "dta", ".sas7bdat": "sas7bdat", ".xpt": "xport"}
DAYS_PER_R_UNIT = {"secs": 1 / 86400, "mins": 1 / 1440, "hours": 1 / 24, "days": 1, "weeks": 7}
FEW_CODES = 10  # a column with no more values is a category, even if some of them have no label


def read_typed(file: Path, suffix: str, content: bytes) -> Frame:
    try:
        return READERS[suffix](file, suffix, io.BytesIO(content))
    except InputError:
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        raise InputError(f"{file.name} cannot be read as a {suffix} file: {error}\nSave it again.") from error


def as_arrow(frame: pd.DataFrame) -> pa.Table:
    """Convert a DataFrame. A named index becomes a column, and a column of mixed objects becomes text."""
    frame = frame.reset_index(drop=not any(frame.index.names)).rename(columns=str).infer_objects()
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()]
        raise InputError(f"the DataFrame has several columns called {listing(repeated)}.\nRename all but one.")
    check_size("the DataFrame", *frame.shape)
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
        _plain(column.combine_chunks(), title in categorical)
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
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return column.cast(pa.timestamp("us"), safe=False)
    if pa.types.is_float32(kind) or pa.types.is_float16(kind) or pa.types.is_decimal(kind):
        column = column.cast(pa.string()).cast(pa.float64())  # so that 3.22 does not become 3.2200000286
    if pa.types.is_floating(column.type):
        return pa.array(column.to_numpy(zero_copy_only=False), from_pandas=True)  # NaN is a blank
    if is_number(column):
        return column
    return trimmed(pa.nulls(len(column)) if pa.types.is_nested(kind) else column)


def _read_parquet(file: Path, suffix: str, content: io.BytesIO) -> Frame:
    with pq.ParquetFile(content) as parquet:
        check_size(file.name, parquet.metadata.num_rows, parquet.metadata.num_columns)
        return from_arrow(file.name, parquet.read())


def _read_statistical(file: Path, suffix: str, content: io.BytesIO) -> Frame:
    """Read SPSS, Stata or SAS. The library turns the missing codes that a file declares into blanks."""
    import pyreadstat

    read = getattr(pyreadstat, f"read_{READSTAT[suffix]}")
    table, about = read(content, dates_as_pandas_datetime=True)
    label_sets = about.value_labels
    for catalog in (file.with_suffix(".sas7bcat"), file.with_name("formats.sas7bcat")):
        if suffix == ".sas7bdat" and catalog.is_file():  # SAS keeps its value labels in a file of their own
            label_sets = pyreadstat.read_sas7bcat(catalog)[1].value_labels | label_sets
    labels = {name: label_sets[key] for name, key in about.variable_to_label.items() if key in label_sets}
    frame = _with_labels(file.name, table, labels)
    titles = {name: title.strip() for name, title in about.column_names_to_labels.items() if title and title.strip()}
    return replace(frame, origin=replace(frame.origin, labels=titles))


def _read_rds(file: Path, suffix: str, content: io.BytesIO) -> Frame:
    import rdata

    labels: dict[str, ValueLabels] = {}

    def data_frame(columns: Mapping[str, Any], attributes: Mapping[str, Any]) -> pd.DataFrame:
        labels.update({name: column.attrs["labels"] for name, column in columns.items() if hasattr(column, "attrs")})
        plain = {name: column.array if isinstance(column, pd.Series) else column for name, column in columns.items()}
        return rdata.conversion.DEFAULT_CLASS_MAP["data.frame"](plain, attributes)

    constructors: dict[Any, Any] = {**rdata.conversion.DEFAULT_CLASS_MAP, **R_CLASSES, "data.frame": data_frame}
    with warnings.catch_warnings(action="ignore"):  # about classes such as tibble, which need no constructor
        table = rdata.read_rds(content, constructor_dict=constructors, default_encoding="utf-8")
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"{file.name} holds no data frame.\nSave one with saveRDS(as.data.frame(x), file).")
    if not pd.api.types.is_numeric_dtype(table.index):
        table = table.rename_axis("row.names")
    return _with_labels(file.name, table, labels)


def _r_numbers(values: Any) -> np.ndarray:
    return np.ma.filled(np.ma.asarray(values, float), np.nan)


def _haven_labelled(values: Any, attributes: Mapping[str, Any]) -> pd.Series:
    """Convert a column that R's haven package read from SPSS or Stata, with its labels and missing codes."""
    column, labels = pd.Series(values), attributes.get("labels")
    column = column.mask(column.isin(attributes.get("na_values", [])))
    if "na_range" in attributes:
        column = column.mask(column.between(*attributes["na_range"]))
    column.attrs["labels"] = {} if labels is None else {code: name for name, code in labels.to_series().items()}
    return column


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


R_CLASSES: dict[str, Callable[[Any, Mapping[str, Any]], Any]] = {
    "Date": lambda values, _: pd.to_datetime(_r_numbers(values), unit="D"),
    "POSIXct": lambda values, _: pd.to_datetime(_r_numbers(values), unit="s"),
    "difftime": lambda values, attributes: _r_numbers(values) * DAYS_PER_R_UNIT[attributes["units"][0]],
    "haven_labelled": _haven_labelled,
}
READERS = {
    **dict.fromkeys((".parquet", ".pq"), _read_parquet),
    **dict.fromkeys(READSTAT, _read_statistical),
    ".rds": _read_rds,
}
