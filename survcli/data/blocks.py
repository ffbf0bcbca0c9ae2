"""A block is a large set of columns of one sort, such as genes. This finds them among the clinical columns."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from survcli.arrays import Flags
from survcli.cohort import Cohort
from survcli.data.table.schema import ColumnSchema, Schema

FEW_COLUMNS = 50  # A joined table needs more to be a block, and a block's file has no more clinical columns.
MANY_COLUMNS = 200  # The patients' own table needs more. A larger block is not listed column by column.
EVENTS_PER_COLUMN = 10  # With more, the networks can take the columns as they are,
MOST_COLUMNS = 500  # unless there are more columns than this.
RARE = 0.01  # A trait of a smaller share of the columns is unlike the rest.
LONGEST_GAP = 4  # of ordinary-looking columns among the clinical ones
FAR = 8  # median absolute deviations, on the log scale of a column's spread
CLINICAL = re.compile(r"(?<![a-z0-9])(age|sex|gender|stage|grade|bmi|size|nodes|ecog|kps)(?![a-z0-9])", re.IGNORECASE)


def with_blocks(cohort: Cohort, schema: Schema) -> Cohort:
    """Return the cohort with a block for each wide file. The schema must describe the cohort's covariates."""
    files: dict[str | None, list[str]] = {}
    for name in cohort.covariates.columns.difference([cohort.strata, cohort.treatment], sort=False):
        files.setdefault(schema.columns[name].block, []).append(name)
    events, blocks = len(cohort) if cohort.has_targets else cohort.event.sum(), {}
    for file, names in files.items():
        if len(names) > max(FEW_COLUMNS if file else MANY_COLUMNS, min(events / EVENTS_PER_COLUMN, MOST_COLUMNS)):
            is_clinical = _clinical(names, [schema.columns[name] for name in names])
            alike = [name for name, flag in zip(names, is_clinical, strict=True) if not flag]
            blocks[file or f"{alike[0]} to {alike[-1]}"] = alike
    return replace(cohort, blocks=blocks)


def large_blocks(cohort: Cohort) -> dict[str, list[str]]:
    """Return the blocks that have too many columns to be listed or fitted one by one."""
    return {name: columns for name, columns in cohort.blocks.items() if len(columns) > MANY_COLUMNS}


def without_blocks(cohort: Cohort, blocks: dict[str, list[str]]) -> Cohort:
    """Return the cohort without the columns of these blocks."""
    covariates = cohort.covariates.drop(columns=[name for columns in blocks.values() for name in columns])
    others = {name: columns for name, columns in cohort.blocks.items() if name not in blocks}
    return replace(cohort, covariates=covariates, blocks=others)


def with_blocks_as_flags(cohort: Cohort) -> pd.DataFrame:
    """Return the covariates to describe. A large block is one category, which says whether a patient has it."""
    blocks = large_blocks(cohort)
    flags = {
        f"{name} ({len(columns):,} columns)": pd.Categorical(
            np.where(has_block(cohort.covariates[columns]), "measured", "not measured")
        )
        for name, columns in blocks.items()
    }
    return without_blocks(cohort, blocks).covariates.assign(**flags)


def has_block(columns: pd.DataFrame) -> Flags:
    """Flag the rows that have a value in any of a block's columns."""
    return columns.notna().to_numpy().any(1)


def _clinical(names: Sequence[str], columns: Sequence[ColumnSchema]) -> Flags:
    """Flag the few columns of a wide file that are not of its main sort.

    A few categories, and names such as age, count wherever they are. Other columns count if they are at either end of
    the file, up to the innermost whose name, kind of number or spread is unlike the rest.
    """
    sure = _if_few(np.array([column.kind == "category" for column in columns]))
    sure |= _if_few(np.array([bool(CLINICAL.search(name)) for name in names]))
    spreads = np.array([np.ptp(column.quantiles[1:-1] or [0]) for column in columns])
    is_whole = [all(value == round(value) for value in column.quantiles) for column in columns]
    stems = [re.sub(r"\d+", "0", name) for name in names]
    if 2 * Counter(stems).most_common(1)[0][1] < len(stems):  # The names are symbols, and not numbered.
        stems = [str(name[:1].islower() or " " in name or name.istitle()) for name in names]
    unlike = sure | ((_rare(is_whole) | _far(spreads)) & (spreads > 0)) | _rare(stems)
    flags = sure.copy()
    for marks, is_unlike in ((flags, unlike), (flags[::-1], unlike[::-1])):
        end = 0
        for place in np.flatnonzero(is_unlike[:FEW_COLUMNS]).tolist():
            end = place + 1 if place - end <= LONGEST_GAP else end
        marks[:end] = True
    return flags if 2 * flags.sum() < len(flags) else np.zeros(len(flags), bool)


def _if_few(flags: Flags) -> Flags:
    return flags & (flags.sum() <= FEW_COLUMNS)


def _rare(traits: Sequence[object]) -> Flags:
    counts = Counter(traits)
    limit = min(max(FEW_COLUMNS, RARE * len(traits)), len(traits) / 10)
    return np.array([counts[trait] <= limit for trait in traits])


def _far(spreads: np.ndarray) -> Flags:
    """Flag the spreads that are far from the usual one, and at least twice or half of it."""
    if not spreads.any():
        return spreads > 0
    logs = np.log(spreads, where=spreads > 0, out=np.full(len(spreads), np.nan))
    distances = np.abs(logs - np.nanmedian(logs))
    return distances > max(FAR * np.nanmedian(distances), np.log(2))
