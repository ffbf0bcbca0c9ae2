"""`data.join` adds further tables of covariates, matched to the patients by id.

Two assays may have the same column names, such as genes. The later table's are then renamed to "column (table)".
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from survcli.data.table.identifiers import barcode_patients, find_id_column, is_barcode, sample_rank
from survcli.data.table.names import fold
from survcli.data.table.read.files import read_frame
from survcli.data.table.read.frame import MAX_TYPED_CELLS, UNNAMED, Frame, check_size, is_text
from survcli.data.table.read.stray import without_stray_rows
from survcli.data.table.schema import Schema
from survcli.data.table.values import Values
from survcli.errors import InputError, counted, listing

SUFFIXES = re.compile(r"\.\w+(\.(gz|zip|bz2|xz))?$")


def joined(
    frame: Frame, paths: Sequence[str], id_name: str | None, encoding: str | None, trained: Schema | None = None
) -> Frame:
    """Add the columns of each table. A patient whom a table lacks has blanks there. `trained` is a model's schema."""
    found = frame.find(id_name, "data.id") if id_name else find_id_column(Values(frame), list(frame.columns))
    if found is None:
        raise InputError(f"data.join needs an id to match by.\nAdd data.id= with that column of {frame.name}.")
    others = [without_stray_rows(read_frame(path, [found], encoding=encoding)) for path in paths]
    for other, names in zip(others, names_as_trained(others, trained or Schema()), strict=True):
        frame = _join(frame, found, other, names)
        check_size(f"{frame.name} with {other.name}", len(frame), len(frame.columns), MAX_TYPED_CELLS)
    return frame


def _join(frame: Frame, id_column: str, other: Frame, names: dict[str, str]) -> Frame:
    key = other.find(id_column, "data.join") if other.matches(id_column) else next(iter(other.columns))
    ours, theirs = frame.cells(id_column), other.cells(key)
    rows = _matching_rows(ours, theirs, other)
    if (rows < 0).all():
        if _keys(ours, pd.Index(list(other.columns)))[1].isin(_keys(ours, ours)[0]).sum() > 1:
            raise InputError(f"{other.name} has a column for each patient.\nTranspose it, to a row for each patient.")
        raise InputError(
            f'no id in "{id_column}" of {frame.name} (such as {ours[0]}) is in "{key}" of {other.name} (such as '
            f"{theirs[0]}).\nGive the ids the same spelling, and put them in a column of that name or in the first."
        )

    columns, origins, codes = dict(frame.columns), dict(frame.joined), dict(frame.codes)
    taken = pa.table(other.columns).take(pa.array(rows, mask=rows < 0))
    for name, cells in zip(other.columns, taken.columns, strict=True):
        if name != key and not name.startswith(UNNAMED):
            own = names.get(name, name)
            own = f"{name} ({other.name})" if frame.matches(own) else own
            column = cells.combine_chunks()
            columns[own], origins[own] = column.fill_null("") if is_text(column) else column, other.origin
            if name in other.codes:
                codes[own] = other.codes[name]
    note = f"Joined {counted(len(columns) - len(frame.columns), 'column')} from {other.name}"
    if lacking := ours[rows < 0].nunique():
        note += f", which lacks {lacking:,} of the {ours.nunique():,} ids; their values count as missing"
    return replace(frame, columns=columns, joined=origins, codes=codes, notes=(*frame.notes, *other.notes, f"{note}."))


def _matching_rows(ours: pd.Index, theirs: pd.Index, other: Frame) -> np.ndarray:
    """Return the row of the other table for each of our ids, or −1."""
    our_keys, their_keys = _keys(ours, theirs)
    candidates = pd.DataFrame({"key": their_keys, "rank": sample_rank(theirs)})
    candidates = candidates[their_keys.isin(our_keys) & (their_keys != "")]
    candidates = candidates[candidates["rank"] == candidates.groupby("key")["rank"].transform("min")]
    repeats = candidates[candidates.duplicated("key", keep=False)]
    if len(repeats):
        distinct = pa.table(other[repeats.index.to_numpy()].columns).to_pandas().drop_duplicates()
        keys = repeats["key"].iloc[distinct.index]
        if len(twice := theirs[keys.index[keys.duplicated()]].unique()):
            raise InputError(
                f"{other.name} (data.join) has several different rows for {listing(twice)}.\n"
                "Keep one row for each patient."
            )
    candidates = candidates.drop_duplicates("key")
    return np.append(candidates.index, -1)[pd.Index(candidates["key"]).get_indexer(our_keys)]


def _keys(ours: pd.Index, theirs: pd.Index) -> tuple[pd.Index, pd.Index]:
    """Spell the ids of two tables alike. A spreadsheet drops leading zeros, and R turns hyphens into dots."""
    if is_barcode(ours) and is_barcode(theirs):
        return barcode_patients(ours), barcode_patients(theirs)
    first, second = (each.str.lower().str.replace(r"^0*(\d+?)([.,]0+)?$", r"\1", regex=True) for each in (ours, theirs))
    if first.nunique() < ours.nunique() or second.nunique() < theirs.nunique():
        return ours, theirs
    return first, second


def names_as_trained(tables: Sequence[Frame], schema: Schema) -> list[dict[str, str]]:
    """Return the model's name for the columns of each new table. It is empty for a table that needs no new names."""
    used = set(schema.named("covariate"))
    assays = _sharing_columns(schema, used)
    if not assays:
        return [{} for _ in tables]
    needed = {assay: [name for name in columns if columns[name] in used] for assay, columns in assays.items()}
    named = [_named_by(table.name, assays) for table in tables]
    shared, renamed = {name for columns in assays.values() for name in columns}, []
    for table, assay in zip(tables, named, strict=True):
        fitting = (each for each in assays if each not in named and all(map(table.matches, needed[each])))
        candidates = [assay] if assay else list(fitting)
        if len(candidates) > 1:
            examples = listing((f"new_{each}" for each in candidates), conjunction="or")
            raise InputError(
                f"{table.name} (data.join) has the columns of {listing(candidates)}, so it is unclear which it is.\n"
                f"Give it a name that says so, as in {examples}."
            )
        own = assays[candidates[0]] if candidates else {}
        columns = [name for name in table.columns if own and fold(name) in shared]
        renamed.append({name: own.get(fold(name), f"{name} ({table.name})") for name in columns})
    return renamed


def _sharing_columns(schema: Schema, used: set[str]) -> dict[str, dict[str, str]]:
    """Return the training's joined tables that share a column, each with the stored name of each of its columns."""
    tables: dict[str, dict[str, str]] = {}
    for stored, column in schema.columns.items():
        if column.block:
            tables.setdefault(column.block, {})[fold(stored.removesuffix(f" ({column.block})"))] = stored
    return {
        table: own
        for table, own in tables.items()
        if used.intersection(own.values())
        and any(own.keys() & other.keys() for other in tables.values() if other is not own)
    }


def _named_by(file: str, assays: dict[str, dict[str, str]]) -> str | None:
    """Return the assay whose own words are in the file's name: cptac_rna.csv is tcga_rna.csv, and not tcga_cnv.csv."""
    in_all = set.intersection(*map(_words, assays))
    found = [assay for assay in assays if (_words(assay) - in_all or in_all) <= _words(file)]
    found = [assay for assay in found if not any(_words(assay) < _words(other) for other in found)]
    return found[0] if len(found) == 1 else None


def _words(file: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", SUFFIXES.sub("", file).casefold()))
