"""Finds the column that identifies the patients, and reads it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from survcli.arrays import Flags, Floats, Indices
from survcli.data.table.names import MATCHED_SET, mentions, named_like_id, named_like_patient
from survcli.data.table.read.frame import as_text, blanks, is_number
from survcli.data.table.values import FIRST_ROWS, Values, matches
from survcli.errors import InputError, listing

_PARTICIPANT = r"TCGA-\w\w-\w{4}"
BARCODE = rf"(?i)^{_PARTICIPANT}(?:-(\d\d).*)?$".replace("-", "[-.]")  # with any sample type; R writes dots
PRIMARY_TUMOURS = (1, 3, 9)
FIRST_NORMAL_SAMPLE = 10
MIN_ROWS = 10  # in fewer rows, anything may be unique
MAX_ROWS_PER_FAMILY = 5  # an id with more rows to each value is that of a site or a study, and so a covariate
MAX_ROWS_PER_PATIENT = 50
COLUMNS_TO_SEARCH = 60  # by their values
COLUMNS_TO_NAME = 1000  # at each end of a table, by their names
VALUES_TO_COMPARE = 2000
FEW_BLANKS = 0.02  # more than this may be the further rows of a patient, as merged cells leave them
AGREEMENT = 0.95
ROWS_FOR_A_FRACTION = 100


def find_id_column(values: Values, candidates: Sequence[str], time: Floats | None = None) -> str | None:
    """Return the likeliest id among the `candidates`. One that repeats comes first, since its rows must stay together.

    With the patients' `time`, a column of any name can be recognised by the agreement of the rows that share a value.
    """
    rows, searched = len(values.frame), candidates[:COLUMNS_TO_SEARCH]
    texts = {name: values.frame.columns[name][:MIN_ROWS] for name in searched}
    barcodes = [name for name, cells in texts.items() if matches(as_text(cells), BARCODE).mean() > 0.5]
    ends = dict.fromkeys([*candidates[:COLUMNS_TO_NAME], *candidates[-COLUMNS_TO_NAME:]])
    named = [name for name in ends if named_like_id(name) and not holds_fractions(values, name)]
    repeats, distinct = {}, {}
    for name in [*barcodes, *named]:
        ids = values.frame.cells(name)[~_placeholders(values, name)]
        distinct[name] = (barcode_patients(ids) if name in barcodes else ids).nunique()
        repeats[name] = distinct[name] < len(ids)
    people = [name for name in distinct if name in barcodes or named_like_patient(name)]
    people = [name for name in people if distinct[name] >= min(MIN_ROWS, rows / 2) and (distinct[name] > 2 or rows < 5)]
    if any(distinct[name] == rows for name in people):  # the patients are named, so a set's id is not theirs
        sets = [name for name in named if repeats[name] and mentions(MATCHED_SET, name)]
        people, named = ([name for name in names if name not in sets] for names in (people, named))
    if repeating := [name for name in people if repeats[name]]:
        return min(repeating, key=distinct.__getitem__)
    if time is not None and (found := _found_by_agreement(values, searched, time)):
        return found
    others = [name for name in named if distinct[name] >= min(rows, max(MIN_ROWS, rows / MAX_ROWS_PER_FAMILY))]
    ranked = [name for name in others if repeats[name]] + sorted(people, key=lambda name: -distinct[name]) + others
    return ranked[0] if ranked else None


def row_numbers(values: Values) -> pd.Index:
    """Name each row by its place below the header, counting from 1 and counting empty rows."""
    return pd.Index(pa.array(values.frame.rows).cast(pa.string()).to_pandas(), dtype=str)


def patient_ids(values: Values, column: str | None, is_given: bool = True) -> pd.Index:
    """Return each row's patient. Samples with TCGA barcodes belong to the patient whose barcode starts theirs.

    If the id was not given and never repeats, the odd row without one is named by its place.
    """
    if column is None:
        return row_numbers(values)
    blank, ids = _placeholders(values, column), values.frame.cells(column)
    are_few = 0 < blank.sum() <= max(1, FEW_BLANKS * len(ids))
    if are_few and not is_given and ids[~blank].is_unique and not is_barcode(ids):
        return ids.where(~blank, "row " + row_numbers(values))
    ids = read_patient_ids(values, column)
    if is_barcode(ids) and barcode_patients(ids).nunique() < ids.nunique():
        return barcode_patients(ids)
    return ids


def read_patient_ids(values: Values, name: str) -> pd.Index:
    """Read ids, and refuse two that differ only in letter case, since they may be one patient."""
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
    """Read ids as they were typed, leading zeros and all."""
    blank = _placeholders(values, name)
    if blank.any():
        raise InputError(f'column "{name}" ({key}) is blank in {values.frame.where(blank)}.\nFill in those ids.')
    return values.frame.cells(name)


def is_barcode(ids: pd.Index) -> bool:
    return bool(ids[:MIN_ROWS].str.match(BARCODE).mean() > 0.5)


def barcode_patients(ids: pd.Index) -> pd.Index:
    """Return the first 12 characters of each TCGA barcode. Other ids stay as they are."""
    return ids.where(~ids.str.match(BARCODE), ids.str[:12].str.upper().str.replace(".", "-"))


def barcode_sites(ids: pd.Series) -> pd.Series:
    """Return the tissue source site of each TCGA barcode, or a missing value."""
    text = ids.astype(str)
    return text.str[5:7].str.upper().where(text.str.match(BARCODE))


def barcodes_in(files: pd.Index) -> pd.Index:
    """Return the TCGA patient whose barcode starts each file's name or that of its folder, or a missing value."""
    return files.str.extract(rf"(?i)(?:^|[/\\])({_PARTICIPANT})\b", expand=False).str.upper()


def sample_rank(ids: pd.Index) -> Indices:
    """Rank TCGA samples: 0 for a primary tumour or any other id, 1 for another tumour, and 2 for normal tissue."""
    if not is_barcode(ids):
        return np.zeros(len(ids), np.intp)
    kind = pd.to_numeric(ids.str.extract(BARCODE, expand=False).to_series()).fillna(1).to_numpy()
    return np.select([np.isin(kind, PRIMARY_TUMOURS), kind < FIRST_NORMAL_SAMPLE], [0, 1], 2)


def is_unique(values: Values, name: str, patients: Indices) -> bool:
    """Return whether no two patients share a value."""
    if len(patients) > FIRST_ROWS and not is_unique(values.first_rows(name), name, patients[:FIRST_ROWS]):
        return False
    present = ~values.absent(name)
    codes = _codes(values, name)[present]
    owner = np.zeros(len(present), np.intp)
    owner[codes] = patients[present]
    return len(codes) >= MIN_ROWS and bool((owner[codes] == patients[present]).all())


def holds_fractions(values: Values, name: str) -> bool:
    """Return whether a column has a number that is not whole. A long column of numbers usually shows one at once."""
    is_long = len(values.frame) > FIRST_ROWS and is_number(values.frame.columns[name])
    if is_long and holds_fractions(values.first_rows(name, ROWS_FOR_A_FRACTION), name):
        return True
    numbers = values.numbers_and_text(name)[0]
    return bool((numbers > np.floor(numbers)).any())


def is_counter(numbers: Floats) -> bool:
    """Return whether whole numbers are packed as densely as a numbering, even after sorting or filtering."""
    distinct = pd.unique(numbers[~np.isnan(numbers)])
    return bool(np.ptp(distinct) < len(distinct) * (2 if len(distinct) > 5 * MIN_ROWS else 1))


def _found_by_agreement(values: Values, names: Sequence[str], time: Floats) -> str | None:
    """Return a column whose repeated values mark rows that agree in most other columns, as a patient's rows do."""
    for name in names:
        first_rows = values.frame.columns[name][:FIRST_ROWS]
        if is_number(first_rows) and holds_fractions(values, name):
            continue
        if len(first_rows.unique()) < max(MIN_ROWS, len(first_rows) / MAX_ROWS_PER_PATIENT):
            continue
        numbers, text = values.numbers_and_text(name)
        known = numbers[~np.isnan(numbers)]
        if not text.any() and (
            not len(known) or (known != np.floor(known)).any() or not (known.min() > 999 or is_counter(known))
        ):
            continue
        codes = np.where(values.absent(name), -1, _codes(values, name))
        if codes.max() + 1 < max(MIN_ROWS, len(codes) / MAX_ROWS_PER_PATIENT):
            continue
        rows = np.flatnonzero((codes >= 0) & (codes < VALUES_TO_COMPARE))
        rows = rows[np.argsort(codes[rows], kind="stable")]
        neighbours = codes[rows][1:] == codes[rows][:-1]
        if neighbours.sum() < 3:
            continue
        others = (as_text(values.frame.columns[other].take(rows)) for other in names if other != name)
        agreements = [_agreement(cells.dictionary_encode().indices.to_numpy(), neighbours) for cells in others]
        chances = [chance for agrees, chance in agreements if agrees and chance < 0.9]
        share = len(chances) / max(sum(chance < 0.9 for _, chance in agreements), 1)
        same_time, time_chance = _agreement(pd.factorize(time[rows])[0] + 1, neighbours)
        if same_time and share >= 0.4 and np.prod(chances) < 0.2 and time_chance < 0.2:
            return name
        if share >= 0.6 and len(chances) > 1 and np.prod(chances) < 0.02 and neighbours.sum() >= MIN_ROWS:
            return name
    return None


def _agreement(codes: Indices, neighbours: Flags) -> tuple[bool, float]:
    """Return whether neighbouring rows nearly always agree, and the chance that two rows at random would."""
    agrees = (codes[1:] == codes[:-1])[neighbours].mean() >= AGREEMENT
    return bool(agrees), float(((np.bincount(codes) / len(codes)) ** 2).sum())


def _placeholders(values: Values, name: str) -> Flags:
    """Flag the rows without an id. "NA" could be someone's id, but not if several rows have it."""
    blank = blanks(values.frame.columns[name])
    spelled = Values(values.frame, labels=values.labels).absent(name) & ~blank
    return blank | spelled if spelled.sum() > 1 else blank


def _codes(values: Values, name: str) -> Indices:
    return values.frame.text(name).dictionary_encode().indices.to_numpy()
