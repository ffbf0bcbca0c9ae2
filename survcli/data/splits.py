"""The options of the `split` group say who trains (Tr), who chooses (Vl) and who is measured (Ts)."""

from abc import abstractmethod
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from survcli.arrays import Indices
from survcli.cohort import Cohort
from survcli.data.sampling import by_folds, by_shares
from survcli.data.table.labels import as_labels
from survcli.data.table.names import fold
from survcli.errors import InputError, counted, listing, suggestion
from survcli.settings import Settings

ROLES = ("train", "val", "test")
TRAIN, VAL, TEST = range(3)
SPELLINGS = {
    **dict.fromkeys(("train", "training", "tr"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "vl"), VAL),
    **dict.fromkeys(("test", "testing", "ts"), TEST),
}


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

    def fold_numbers(self, cohort: Cohort) -> Indices | None:
        """Return the fold in which each row is tested, from 1, or None without cross-validation."""
        return None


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
    folds: Annotated[int, Field(ge=2, le=100)]

    @property
    def description(self) -> str:
        return (
            f"Performance was measured by {self.folds}-fold cross-validation over patients, stratified by "
            "outcome, with preprocessing, fitting and every choice repeated inside each fold; out-of-fold "
            "predictions were pooled, and concordance and AUC count pairs within folds. The saved model is "
            "the same procedure applied to all patients."
        )

    def fold_numbers(self, cohort: Cohort) -> Indices:
        return by_folds(cohort, self.folds, self.seed) + 1


class FromColumn(Split):
    column: str

    @property
    def source_column(self) -> str:
        return self.column

    def labels(self, cohort: Cohort) -> pd.Categorical:
        if self.column not in cohort.covariates:
            hint = suggestion(self.column, cohort.covariates)
            raise InputError(f'the data have no column "{self.column}" (split.column).\n{hint}')
        labels = as_labels(cohort.covariates[self.column])
        if blank := labels.isna().sum():
            raise InputError(
                f'column "{self.column}" (split.column) is blank in {counted(blank, "row")}.\n'
                "Fill in or remove those rows."
            )
        return labels


class Column(FromColumn):
    val_share: Annotated[float, Field(ge=0, lt=1)]  # of the training patients, if the column marks none as val

    @property
    def description(self) -> str:
        return f'The split was given by the column "{self.column}".'

    def roles(self, cohort: Cohort) -> Indices:
        roles = roles_from_labels(self.labels(cohort), self.column)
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
        return (
            f'Whole groups of "{self.column}" were held out for testing, and the saved model was fitted without them.'
        )

    def roles(self, cohort: Cohort) -> Indices:
        """Return each row's role. Vl is whole groups too, unless those left cannot come near its share."""
        labels = self.labels(cohort)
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


def roles_from_labels(labels: pd.Categorical, column: str) -> Indices:
    unknown = [label for label in labels.categories if fold(label) not in SPELLINGS]
    if unknown or labels.isna().any():
        raise InputError(
            f'column "{column}" should hold train, val or test, but has {listing(unknown) or "blanks"}.\n'
            "Correct those values; split=group holds out whole groups."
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
