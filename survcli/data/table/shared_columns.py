"""Two assays may have the same column names, such as genes. This module tells which assay a new table is.

In training, the later table's columns were renamed to "column (table)". A new table's columns get the same names.
"""

import re
from collections.abc import Sequence

from survcli.data.table.names import fold
from survcli.data.table.read.frame import Frame
from survcli.data.table.schema import Schema
from survcli.errors import InputError, listing

SUFFIXES = re.compile(r"\.\w+(\.(gz|zip|bz2|xz))?$")


def names_as_trained(tables: Sequence[Frame], schema: Schema) -> list[dict[str, str]]:
    """Return the model's name for the columns of each new table. It is empty for a table that needs no new names."""
    assays = _sharing_columns(schema)
    if not assays:
        return [{} for _ in tables]
    used = set(schema.named("covariate"))
    fitting = [
        [
            assay
            for assay, columns in assays.items()
            if all(table.matches(name) for name, stored in columns.items() if stored in used)
        ]
        for table in tables
    ]
    named = [_named_by(table.name, assays) for table in tables]
    shared, renamed = {name for columns in assays.values() for name in columns}, []
    for table, assay, candidates in zip(tables, named, fitting, strict=True):
        candidates = [assay] if assay else [each for each in candidates if each not in named]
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


def _sharing_columns(schema: Schema) -> dict[str, dict[str, str]]:
    """Return the training's joined tables that share a column, each with the stored name of each of its columns."""
    tables: dict[str, dict[str, str]] = {}
    for stored, column in schema.columns.items():
        if column.block:
            tables.setdefault(column.block, {})[fold(stored.removesuffix(f" ({column.block})"))] = stored
    used = set(schema.named("covariate"))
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
