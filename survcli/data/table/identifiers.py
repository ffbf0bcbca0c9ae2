"""Recognising columns that identify patients and say nothing about them."""

import re

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from survcli.cohort import Floats, Indices, Remarks
from survcli.data.table.sheet import as_flags, words_of
from survcli.data.table.values import Values
from survcli.errors import InputError, listing

PATIENT_NAME = re.compile(
    r"(patient|pat|pt|subject|subj|usubj|participant|person|case|record)(id|identifier|no|nr|num|number|barcode)"
    r"|id(patient|subject)?|pid|mrn|patient|subject|case|bcrpatientbarcode"
)
ROW_NAME = re.compile(r"(sample|study|row|obs|serial|accession|hospital)(id|no|nr|num|number)|no|nr|index|unnamed\d+")
MIN_ROWS = 10  # in fewer rows, anything may be unique
MAX_ROWS_PER_PATIENT = 5


def patient_ids(values: Values, column: str | None, positions: Indices) -> pd.Index:
    """The ids in `column`; or else those of a column called id, with which others would be confused; or else each
    row's number in the table, from 1."""
    if column:
        return read_patient_ids(values, column)
    for name in values.sheet.matches("id"):
        if not values.absent(name).any() and len(values.sheet.columns[name].unique()) == len(positions):
            return read_ids(values, name)
    return pd.Index(positions + 1).astype(str)


def read_patient_ids(values: Values, name: str) -> pd.Index:
    """One patient under two spellings would be split in two."""
    ids = read_ids(values, name)
    distinct = ids.unique()
    folded = distinct.str.lower()
    if len(repeats := folded[folded.duplicated()]):
        raise InputError(
            f'column "{name}" (data.id) has {listing(distinct[folded == repeats[0]])}, which differ only in letter '
            "case.\nSpell each patient's id one way; or if these are different patients, rename one."
        )
    return ids


def read_ids(values: Values, name: str, key: str = "data.id") -> pd.Index:
    """Ids stay as typed, leading zeros and all."""
    cells = values.sheet.columns[name]
    blank = as_flags(pc.equal(cells, ""))
    if blank.any():
        raise InputError(f'column "{name}" ({key}) is blank in {values.sheet.where(blank)}.\nFill in those ids.')
    return pd.Index(cells.to_pandas(), dtype=str)


def repeated_patient_column(values: Values, candidates: list[str], remarks: Remarks) -> str | None:
    """A column that is plainly an id and repeats: ignoring it would put patients in two splits."""
    for name in sorted(filter(named_like_id, candidates), key=lambda name: not _named_like_patient(name)):
        rows, distinct = len(values.sheet), len(values.sheet.columns[name].unique())
        # A site's or a study's id has few values, and is a covariate.
        enough = MIN_ROWS if _named_like_patient(name) else max(MIN_ROWS, rows / MAX_ROWS_PER_PATIENT)
        if enough <= distinct < rows and not values.absent(name).any():
            remarks.note(f'Column "{name}" repeats, so it serves as data.id: rows that share it stay together.')
            return name
    return None


def named_like_id(name: str) -> bool:
    marked = {"id", "ids", "identifier", "uuid", "barcode", "mrn"}.intersection(words_of(name))
    return bool(marked or _named_like_patient(name) or ROW_NAME.fullmatch("".join(words_of(name))))


def is_unique(values: Values, name: str, patients: np.ndarray) -> bool:
    """Whether no two patients share a value."""
    present = ~values.absent(name)
    codes = values.sheet.columns[name].dictionary_encode().indices.to_numpy()[present]
    owner = np.zeros(len(present), int)
    owner[codes] = patients[present]
    return len(codes) >= MIN_ROWS and bool((owner[codes] == patients[present]).all())


def is_counter(numbers: Floats) -> bool:
    """Distinct whole numbers this densely packed are a numbering, even after sorting or filtering."""
    distinct = np.unique(numbers[~np.isnan(numbers)])
    return bool(np.ptp(distinct) < len(distinct) * (2 if len(distinct) > 5 * MIN_ROWS else 1))


def _named_like_patient(name: str) -> bool:
    return bool(PATIENT_NAME.fullmatch("".join(words_of(name))))
