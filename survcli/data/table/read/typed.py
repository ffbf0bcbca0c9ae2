"""These formats declare their types: DataFrames, Parquet, SPSS, Stata, SAS and R's RDS."""

import io
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from survcli.data.table.labels import MISSING, NOT_A_VALUE, label_of
from survcli.data.table.names import fold
from survcli.data.table.read.date_formats import as_displayed
from survcli.data.table.read.frame import Frame, Origin, as_text, check_size, is_number, trimmed
from survcli.errors import InputError, listing

ValueLabels = Mapping[Any, str]  # from a code to its label

READSTAT = {".sav": "sav", ".zsav": "sav", ".dta": "dta", ".sas7bdat": "sas7bdat", ".xpt": "xport"}
SUFFIXES = (".parquet", ".pq", *READSTAT, ".rds")
FEW_CODES = 10  # a column with no more values is a category, even if some of them have no label


def read_typed(file: Path, suffix: str, content: bytes, encoding: str | None) -> Frame:
    """Read a file. An `encoding` takes the place of the one that it declares."""
    try:
        if suffix in READSTAT:
            return _read_statistical(file, READSTAT[suffix], content, encoding)
        return _read_rds(file, content, encoding) if suffix == ".rds" else _read_parquet(file, content)
    except InputError:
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
    if pa.types.is_timestamp(kind) and kind.tz:  # midnight in Berlin is the day before in UTC
        column = pc.local_timestamp(column)
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return column.cast(pa.timestamp("us"), safe=False)
    if pa.types.is_float32(kind) or pa.types.is_float16(kind) or pa.types.is_decimal(kind):
        column = column.cast(pa.string()).cast(pa.float64())  # so that 3.22 does not become 3.2200000286
    if pa.types.is_floating(column.type):
        return pa.array(column.to_numpy(zero_copy_only=False), from_pandas=True)  # NaN is a blank
    if is_number(column):
        return column
    return trimmed(pa.nulls(len(column)) if pa.types.is_nested(kind) else column)


def _read_parquet(file: Path, content: bytes) -> Frame:
    with pq.ParquetFile(io.BytesIO(content)) as parquet:
        check_size(file.name, parquet.metadata.num_rows, parquet.metadata.num_columns)
        return from_arrow(file.name, parquet.read())


def _read_statistical(file: Path, program: str, content: bytes, encoding: str | None) -> Frame:
    """Read SPSS, Stata or SAS. The library turns the missing codes that a file declares into blanks."""
    import pyreadstat

    read = getattr(pyreadstat, f"read_{program}")
    table, about = read(io.BytesIO(content), encoding=encoding, disable_datetime_conversion=True)
    for name, display in about.original_variable_types.items():
        if display and about.readstat_variable_types[name] != "string":
            numbers = table[name].to_numpy(float)
            if (shown := as_displayed(numbers, program, display)) is not numbers:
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


def _read_rds(file: Path, content: bytes, encoding: str | None) -> Frame:
    from survcli.data.table.read.r_data import read_data_frame

    table = read_data_frame(file.name, content, encoding)
    about, table.attrs = table.attrs, {}
    return replace(_with_labels(file.name, table, about["labels"]), notes=about["notes"])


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
