"""Recognising columns that identify patients and say nothing about them."""

import re

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from survcli.cohort import Floats, Remarks
from survcli.data.table.sheet import as_flags, fold
from survcli.data.table.values import Values
from survcli.errors import InputError

PATIENT_NAME = re.compile(
    r"(patient|pat|pt|subject|subj|usubj|participant|person|case|record)(id|identifier|no|nr|num|number|barcode)"
    r"|id(patient|subject)?|pid|mrn|patient|subject|bcrpatientbarcode"
)
ROW_NAME = re.compile(r"(sample|study|row|obs|serial|accession|hospital)(id|no|nr|num|number)|no|nr|index|unnamed\d+")
MIN_ROWS = 10  # in fewer rows, anything may be unique


def read_ids(values: Values, name: str) -> pd.Index:
    """Ids stay as typed, leading zeros and all."""
    cells = values.sheet.columns[name]
    blank = as_flags(pc.equal(cells, ""))
    if blank.any():
        raise InputError(f'column "{name}" (data.id) is blank in {values.sheet.where(blank)}.\nFill in those ids.')
    return pd.Index(cells.to_pandas(), dtype=str)


def repeated_patient_column(values: Values, candidates: list[str], remarks: Remarks) -> str | None:
    """A column that is plainly the patient's id and repeats: ignoring it would put patients in two splits."""
    for name in candidates:
        if PATIENT_NAME.fullmatch(_letters(name)) and not values.absent(name).any():
            distinct = len(values.sheet.columns[name].unique())
            if MIN_ROWS <= distinct < len(values.sheet):
                remarks.note(f'Column "{name}" repeats, so it serves as data.id: a patient\'s rows stay together.')
                return name
    return None


def named_like_id(name: str) -> bool:
    words = re.findall(r"[a-z]+", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))
    marked = {"id", "ids", "identifier", "uuid", "barcode", "mrn"}.intersection(words)
    return bool(marked or PATIENT_NAME.fullmatch(_letters(name)) or ROW_NAME.fullmatch(_letters(name)))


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


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", fold(name))
