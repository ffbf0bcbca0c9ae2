"""CLAM and its descendants give each fold in a file, `splits_N.csv`, with columns of ids: train, val and test."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd

from survcli.arrays import Indices
from survcli.cohort import Cohort, Remarks, SlideCohort
from survcli.data.roles import ROLES, SPELLINGS, TEST, TRAIN, UNUSED, VAL, FoldRoles
from survcli.data.slides.finder import without_suffix
from survcli.data.table.identifiers import barcode_patients, barcodes_in
from survcli.data.table.labels import plain_number
from survcli.data.table.names import fold
from survcli.data.table.read.files import read_frame
from survcli.disclosure import private
from survcli.errors import InputError, counted, listing

NAMES = re.compile(r"splits?_(\d+)\.csv"), re.compile(r"splits?_(\d+)_bool\.csv")
PADDING = ("", "NA")  # of the shorter columns, as pandas and R write it
UNKNOWN, SEVERAL = -1, -2  # in place of the patient of a name that no patient has, or that two have


class Names:
    """This finds patients by their names, or their slides', even where a program has respelled those."""

    def __init__(self, named: Iterable[tuple[str, int]]) -> None:
        pairs = pd.DataFrame(named, columns=["name", "patient"]).astype({"name": str})
        names = pd.Index(pairs["name"])
        self.exact, self.loose = (self._by(keys, pairs["patient"]) for keys in (names, self._respelled(names)))

    def find(self, names: pd.Index) -> Indices:
        """Return each name's patient."""
        stems = pd.Index([without_suffix(Path(name).name) for name in names], dtype=str)
        found = []
        for name, stem, loose in zip(names, stems, self._respelled(stems), strict=True):
            exact = (self.exact[each] for each in (name, plain_number(name), stem) if each in self.exact)
            found.append(next(exact, self.loose.get(loose, UNKNOWN)))
        return np.array(found)

    @staticmethod
    def _by(keys: pd.Index, patients: pd.Series) -> dict[str, int]:
        found: dict[str, int] = {}
        for key, patient in zip(keys, patients, strict=True):
            found[key] = patient if found.get(key, patient) == patient else SEVERAL
        return found

    @staticmethod
    def _respelled(names: pd.Index) -> pd.Index:
        """Return 17 for 0017 and for 17.0, as pandas writes it above blanks, and a TCGA barcode's patient."""
        patients = barcodes_in(names)
        patients = patients.where(patients.notna(), barcode_patients(names))
        return patients.str.replace(r"^0*(\d+)(?:[.,]0+)?$", r"\1", regex=True)


def files_in(folder: str) -> dict[int, Path]:
    """Return the folder's files by their numbers. The `_bool` files say the same, and are read if they are alone."""
    path = Path(folder).expanduser()
    for name in NAMES:
        files = {int(match[1]): file for file in path.glob("*") if (match := name.fullmatch(file.name))}
        if len(files) > 1:
            return dict(sorted(files.items()))
    raise InputError(
        f"{folder} (split.files) is not a folder with two or more files such as splits_0.csv.\n"
        "Name the folder that holds them. For a single split, use split=column."
    )


def read_folds(folder: str, cohort: Cohort, remarks: Remarks) -> FoldRoles:
    """Return each row's role in each file. A slide's id stands for its whole case."""
    if cohort.id_column is None and not isinstance(cohort, SlideCohort):
        raise InputError("split.files lists ids, and the data have none.\nName their column in data.id.")
    codes, ids = pd.factorize(cohort.ids)
    cases, slides = Names(zip(ids, range(len(ids)), strict=True)), Names(_slide_names(cohort, codes))
    unknown = set[str]()
    folds: FoldRoles = {}
    for number, file in files_in(folder).items():
        roles = np.full(len(ids), UNUSED, np.int8)
        columns = _columns(file, remarks)
        patient_of = _patients(pd.Index(np.concatenate(list(columns.values()))).unique(), cases, slides, file)
        for role, names in columns.items():
            patients = patient_of[names].to_numpy()
            unknown.update(names[patients < 0])
            if len(names) and (patients < 0).all():
                raise InputError(
                    f"none of the {ROLES[role]} ids of {file.name}, such as {names[0]}, is among the data's, such as "
                    f"{ids[0]}.\nCheck split.files and data.id."
                )
            patients = np.unique(patients[patients >= 0])
            if len(twice := patients[roles[patients] != UNUSED]):
                raise InputError(
                    f"{file.name} has {listing(ids[twice])} in both {ROLES[roles[twice[0]]]} and {ROLES[role]}.\n"
                    "Give all of a patient's slides the same part."
                )
            roles[patients] = role
        folds[number] = roles[codes]
    if unknown:
        lacking = counted(len(unknown), "id")
        remarks.alert(
            f"The files of folds have {lacking} that the cohort lacks: {private(listing(sorted(unknown), 3))}."
        )
    return folds


def _columns(file: Path, remarks: Remarks) -> dict[int, pd.Index]:
    """Return the ids of each role. Without test ids of its own, a file is tested on its val column."""
    frame = read_frame(file, list(SPELLINGS))
    table = pd.DataFrame({name: frame.text(name).to_pandas().str.strip() for name in frame.columns})
    cells = {SPELLINGS[fold(name)]: table[name] for name in table if fold(name) in SPELLINGS}
    if all(own.str.lower().isin(["true", "false"]).all() for own in cells.values()):  # the first column has the ids
        cells = {role: table.iloc[:, 0][own.str.lower() == "true"] for role, own in cells.items()}
    listed = {role: pd.Index(own[~own.isin(PADDING)], dtype=str) for role, own in sorted(cells.items())}
    columns = {role: names for role, names in listed.items() if len(names)}
    if TRAIN not in columns or len(columns) < 2:
        raise InputError(
            f"{file.name} needs ids under train, and under val or test, but has the columns {listing(table.columns)}.\n"
            "Give it a column of ids for each part."
        )
    if TEST not in columns or (VAL in columns and set(columns[VAL]) == set(columns[TEST])):
        columns[TEST] = columns.pop(VAL)
        remarks.note(
            "The files of folds have no test patients apart from val, so val is the test set. Nothing is stopped or "
            "chosen on it, and so the scores can be lower than those of tools that do."
        )
    return columns


def _slide_names(cohort: Cohort, codes: Indices) -> Iterator[tuple[str, int]]:
    """Yield each slide's names with its patient. A file of patches has the slide's id, quoted, in its name."""
    for patient, files in zip(codes, cohort.slides if isinstance(cohort, SlideCohort) else (), strict=False):
        for stem in (Path(file).stem for file in files):
            yield stem, patient
            yield without_suffix(Path(unquote(stem.partition("@")[0])).name), patient


def _patients(names: pd.Index, cases: Names, slides: Names, file: Path) -> pd.Series:
    """Return the patient of each of a file's names. Where cases and slides are both numbered, 17 may be either."""
    as_case, as_slide = cases.find(names), slides.find(names)
    found = np.where((as_case >= 0) | (as_slide == UNKNOWN), as_case, as_slide)
    if len(unclear := names[(as_case >= 0) & (as_slide >= 0) & (as_case != as_slide)]):
        complete = [each for each in (as_case, as_slide) if (each >= 0).all()]
        if len(complete) != 1:
            raise InputError(
                f"{file.name} lists {unclear[0]}, which is the id of one case and of another's slide.\n"
                "Put a letter before the cases' ids in the table, and in the files if those list cases."
            )
        found = complete[0]
    if len(shared := names[found == SEVERAL]):
        raise InputError(f"{file.name} lists {shared[0]}, which could be several cases.\nList the cases' own ids.")
    return pd.Series(found, names)
