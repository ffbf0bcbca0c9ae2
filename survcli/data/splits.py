"""The options of the `split` group say who trains (Tr), who chooses (Vl) and who is measured (Ts)."""

from abc import abstractmethod
from typing import Annotated, Self

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from survcli.arrays import Indices
from survcli.cohort import Cohort, Remarks
from survcli.data.roles import SPELLINGS, TEST, TRAIN, VAL, FoldRoles
from survcli.data.sampling import by_folds, by_shares, by_whole_groups
from survcli.data.split_files import files_in, read_folds
from survcli.data.table.identifiers import barcode_sites
from survcli.data.table.labels import as_labels, natural_order
from survcli.data.table.names import fold
from survcli.data.table.read.files import digest_of
from survcli.errors import InputError, counted, listing, suggestion
from survcli.settings import Settings

MOST_FOLDS = 100
FROM_BARCODE = "barcode"  # in place of a column, the tissue source site of a TCGA id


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


class FromColumn(Split):
    column: str

    @property
    def source_column(self) -> str | None:
        return self.column


class Column(FromColumn):
    val_share: Annotated[float, Field(ge=0, lt=1)]  # of the training patients, if the column marks none as val

    @property
    def description(self) -> str:
        return f'The split was given by the column "{self.column}".'

    def roles(self, cohort: Cohort) -> Indices:
        roles = roles_from_labels(_labels(cohort, self.column, "split.column"), self.column)
        if self.val_share and VAL not in roles and TRAIN in roles:
            _draw_validation(roles, cohort, [1 - self.val_share, self.val_share], self.seed)
        return roles


class Group(FromColumn):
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
        """Return each row's role. Vl is whole groups too, unless those left cannot come near its share."""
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
    """Divide the training patients between Tr and Vl, in place."""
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
