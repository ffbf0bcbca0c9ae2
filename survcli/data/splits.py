"""The options of the `split` group say which patients are trained on, which choose the model, and which test it.

CLAM and its descendants give each fold in a file, `splits_N.csv`, with columns of ids: train, val and test.
"""

import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import unquote

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from survcli.arrays import Indices
from survcli.cohort import Cohort, Remarks, SlideCohort
from survcli.data.roles import ROLES, SPELLINGS, TEST, TRAIN, UNUSED, VAL, FoldRoles
from survcli.data.sampling import by_folds, by_shares, by_whole_groups
from survcli.data.slides.finder import without_suffix
from survcli.data.table.identifiers import barcode_patients, barcode_sites, barcodes_in
from survcli.data.table.labels import as_labels, natural_order, plain_number
from survcli.data.table.names import fold
from survcli.data.table.read.files import digest_of, read_frame
from survcli.disclosure import private
from survcli.errors import InputError, counted, listing, suggestion
from survcli.settings import Settings

MOST_FOLDS = 100
FROM_BARCODE = "barcode"  # in place of a column, the tissue source site of a TCGA id

FOLD_FILES = re.compile(r"splits?_(\d+)\.csv"), re.compile(r"splits?_(\d+)_bool\.csv")
PADDING = ("", "NA")  # of the shorter columns, as pandas and R write it
UNKNOWN, SEVERAL = -1, -2  # in place of the patient of a name that no patient has, or that two have


class Split(Settings):
    seed: NonNegativeInt

    @property
    def source_column(self) -> str | None:
        """Return the column that the split is read from, which is then no covariate."""
        return None

    @property
    @abstractmethod
    def description(self) -> str:
        """Return a sentence for the methods paragraph."""

    @abstractmethod
    def roles(self, cohort: Cohort) -> Indices:
        """Return each row's role for the saved model, as an index into ROLES."""

    def fold_roles(self, cohort: Cohort, remarks: Remarks) -> FoldRoles:
        """Return each row's role in each fold. Without cross-validation there are none."""
        return {}

    def sites(self, cohort: Cohort) -> pd.Categorical | None:
        """Return the groups that are held out whole, if there are any."""
        return None

    def fingerprint(self) -> list[str]:
        """Return texts that change with any files that the split reads."""
        return []


class Holdout(Split):
    train: PositiveFloat
    val: NonNegativeFloat
    test: NonNegativeFloat

    @property
    def description(self) -> str:
        return "Patients were split at random, stratified by outcome."

    def roles(self, cohort: Cohort) -> Indices:
        return by_shares(cohort, [self.train, self.val, self.test], self.seed)


class Everyone(Split):
    @property
    def description(self) -> str:
        return "No patients were held out for testing."

    def roles(self, cohort: Cohort) -> Indices:
        return np.full(len(cohort), TRAIN)


class KFold(Everyone):
    folds: Annotated[int, Field(ge=2, le=MOST_FOLDS)]
    group: str | None = None
    column: str | None = None
    files: str | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if len(given := [f"split.{key}" for key in ("group", "column", "files") if getattr(self, key)]) > 1:
            raise InputError(f"{listing(given)} each decide the folds.\nGive only one; evaluation.site names a site.")
        return self

    @property
    def source_column(self) -> str | None:
        return self.column or _real_column(self.group)

    @property
    def is_given(self) -> bool:
        """Return whether the folds are the user's own, whose number is not `folds`."""
        return bool(self.column or self.files)

    @property
    def description(self) -> str:
        scheme = f"{self.folds}-fold cross-validation over patients, stratified by outcome"
        if self.group:
            scheme = f"{self.folds}-fold cross-validation over whole {_named_groups(self.group)}"
        elif self.is_given:
            scheme = "cross-validation over the folds given " + (f'by "{self.column}"' if self.column else "in files")
        return (
            f"Performance was measured by {scheme}, with preprocessing, fitting and every choice repeated inside each "
            "fold; out-of-fold predictions were pooled, and concordance and AUC count pairs within folds. The saved "
            "model is the same procedure applied to all patients."
        )

    def sites(self, cohort: Cohort) -> pd.Categorical | None:
        return _groups(cohort, self.group, "split.group") if self.group else None

    def fingerprint(self) -> list[str]:
        return [f"{name} {digest_of(file)}" for name, file in files_in(self.files).items()] if self.files else []

    def fold_roles(self, cohort: Cohort, remarks: Remarks) -> FoldRoles:
        if self.files:
            return read_folds(self.files, cohort, remarks)
        if self.column:
            tested_in = _fold_names(_labels(cohort, self.column, "split.column"), self.column)
        elif (sites := self.sites(cohort)) is None:
            tested_in = by_folds(cohort, self.folds, self.seed) + 1
        elif (count := len(sites.categories)) < self.folds:
            cure = f"Add split.folds={count}." if count > 1 else "Leave out split.group."
            raise InputError(
                f'"{self.group}" (split.group) has {counted(count, "group")}, too few for the folds.\n{cure}'
            )
        else:
            tested_in = by_whole_groups(cohort, sites.codes, self.folds, self.seed) + 1
        names = sorted(pd.unique(tested_in).tolist(), key=lambda name: natural_order(str(name)))
        return {name: np.where(tested_in == name, TEST, TRAIN).astype(np.int8) for name in names}


class Column(Split):
    column: str
    val_share: Annotated[float, Field(ge=0, lt=1)]  # of the training patients, if the column marks none as val

    @property
    def source_column(self) -> str | None:
        return self.column

    @property
    def description(self) -> str:
        return f'The split was given by the column "{self.column}".'

    def roles(self, cohort: Cohort) -> Indices:
        roles = roles_from_labels(_labels(cohort, self.column, "split.column"), self.column)
        if self.val_share and VAL not in roles and TRAIN in roles:
            _draw_validation(roles, cohort, [1 - self.val_share, self.val_share], self.seed)
        return roles


class Group(Split):
    column: str
    test_groups: tuple[str, ...]
    train: PositiveFloat
    val: PositiveFloat
    test: PositiveFloat

    @property
    def description(self) -> str:
        groups = _named_groups(self.column)
        return f"Whole {groups} were held out for testing, and the saved model was fitted without them."

    @property
    def source_column(self) -> str | None:
        return _real_column(self.column)

    def sites(self, cohort: Cohort) -> pd.Categorical:
        return _groups(cohort, self.column, "split.column")

    def roles(self, cohort: Cohort) -> Indices:
        """Return each row's role. The validation set is whole groups too, unless they cannot come near its share."""
        labels = self.sites(cohort)
        names, sizes = [fold(name) for name in labels.categories], np.bincount(labels.codes)
        for typed in self.test_groups:
            if fold(typed) not in names:
                hint = suggestion(typed, labels.categories)
                raise InputError(f'column "{self.column}" has no group "{typed}" (split.test_groups).\n{hint}')
        order = np.random.default_rng(self.seed).permutation(len(names))
        if self.test_groups:
            test = np.unique([names.index(fold(typed)) for typed in self.test_groups])
        else:
            test = _nearest_share(order, sizes, self.test / (self.train + self.val + self.test))
        rest = order[~np.isin(order, test)]
        if not len(rest):
            raise InputError(
                f'column "{self.column}" leaves no group to train on.\nUse split=holdout, or hold out fewer.'
            )
        roles = np.where(np.isin(labels.codes, test), TEST, TRAIN)
        share = self.val / (self.train + self.val)
        val = _nearest_share(rest, sizes, share)
        if len(rest) > 1 and share / 2 <= sizes[val].sum() / sizes[rest].sum() <= max(share, 0.5):
            roles[np.isin(labels.codes, val)] = VAL
        else:
            _draw_validation(roles, cohort, [self.train, self.val], self.seed)
        return roles


def _labels(cohort: Cohort, column: str, key: str) -> pd.Categorical:
    if column not in cohort.covariates:
        raise InputError(f'the data have no column "{column}" ({key}).\n{suggestion(column, cohort.covariates)}')
    labels = as_labels(cohort.covariates[column]).remove_unused_categories()
    if blank := labels.isna().sum():
        raise InputError(
            f'column "{column}" ({key}) is blank in {counted(blank, "row")}.\nFill in or remove those rows.'
        )
    return labels


def _real_column(name: str | None) -> str | None:
    return None if name == FROM_BARCODE else name


def _named_groups(column: str) -> str:
    return "tissue source sites" if column == FROM_BARCODE else f'groups of "{column}"'


def _groups(cohort: Cohort, column: str, key: str) -> pd.Categorical:
    if column != FROM_BARCODE:
        return _labels(cohort, column, key)
    sites = barcode_sites(cohort.ids.to_series())
    if sites.isna().any():
        raise InputError(
            f"{key}={FROM_BARCODE} needs TCGA's barcodes as ids, but there is {sites.index[sites.isna()][0]}.\n"
            "Name the column of sites instead, or that of barcodes in data.id."
        )
    return pd.Categorical(sites)


def _fold_names(labels: pd.Categorical, column: str) -> np.ndarray:
    """Return the name of each row's fold, which is a number if all the names are."""
    names = list(labels.categories)
    if all(fold(name) in SPELLINGS for name in names):
        raise InputError(f'column "{column}" holds {listing(names)}, and no folds.\nUse split=column.')
    if apart := [name for name in names if name == "-1" or SPELLINGS.get(fold(name)) in (TRAIN, TEST)]:
        raise InputError(
            f'column "{column}" (split.column) has {apart[0]} among its folds, which may mark patients who are kept '
            f"for a final test.\nLeave them out with 'data.where=[{column}!={apart[0]}]', or rename that fold."
        )
    if not 2 <= len(names) <= MOST_FOLDS:
        raise InputError(
            f'column "{column}" (split.column) names {counted(len(names), "fold")}, not 2 to {MOST_FOLDS}.\n'
            f"Name the column of folds, or keep its groups whole in fewer folds with split.group={column}."
        )
    if all(name.isdecimal() for name in names) and len(set(map(int, names))) == len(names):
        return np.array(list(map(int, names)))[labels.codes]
    return np.array(names, object)[labels.codes]


def roles_from_labels(labels: pd.Categorical, column: str) -> Indices:
    unknown = [label for label in labels.categories if fold(label) not in SPELLINGS]
    if unknown or labels.isna().any():
        raise InputError(
            f'column "{column}" should hold train, val or test, but has {listing(unknown) or "blanks"}.\n'
            "Correct those values. For folds, use split=kfold; split=group holds out whole groups."
        )
    return np.array([SPELLINGS[fold(label)] for label in labels.categories])[labels.codes]


def _draw_validation(roles: Indices, cohort: Cohort, shares: list[float], seed: int) -> None:
    """Set some of the training patients aside for validation, in place."""
    learning = roles == TRAIN
    roles[learning] = by_shares(cohort[learning], shares, seed)


def _nearest_share(groups: Indices, sizes: Indices, share: float) -> Indices:
    """Take each group in turn if that brings the total nearer the share; at least one is taken."""
    wanted = share * sizes[groups].sum()
    taken: list[int] = []
    for group in groups:
        if sizes[group] < 2 * wanted and len(taken) < len(groups) - 1:
            taken.append(group)
            wanted -= sizes[group]
    return np.array(taken or [groups[sizes[groups].argmin()]])


class PatientNames:
    """Finds patients by their names, or their slides', even where a program has respelled those."""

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
    for name in FOLD_FILES:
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
    cases, slides = PatientNames(zip(ids, range(len(ids)), strict=True)), PatientNames(_slide_names(cohort, codes))
    unknown = set[str]()
    folds: FoldRoles = {}
    for number, file in files_in(folder).items():
        roles = np.full(len(ids), UNUSED, np.int8)
        columns = _ids_by_role(file, remarks)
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


def _ids_by_role(file: Path, remarks: Remarks) -> dict[int, pd.Index]:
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


def _patients(names: pd.Index, cases: PatientNames, slides: PatientNames, file: Path) -> pd.Series:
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
