"""A prepared cohort has been split and checked, and is ready for any model."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Indices
from survcli.cohort import Cohort, Remarks, SlideCohort, VisitCohort
from survcli.data.blocks import large_blocks, with_blocks, without_blocks
from survcli.data.encoder import filled_in
from survcli.data.roles import ROLES, TEST, TRAIN, UNUSED, VAL, FoldRoles, fold_label
from survcli.data.source import Source
from survcli.data.splits import Split
from survcli.data.table.predictions import tested_once
from survcli.data.table.reported import SITE, Reported, spelled
from survcli.data.table.schema import Schema
from survcli.disclosure import FEWEST_SHOWN, private
from survcli.errors import InputError, counted, listing

FEW_EVENTS = 20
COLUMNS_TO_SCREEN = 8  # for repeated rows; only the rows that agree in these are compared in all


@dataclass(frozen=True)
class Partition:
    """The patients of one fit. Model selection is given `train` and `val`, and never `test`."""

    train: Cohort
    val: Cohort | None
    test: Cohort | None

    @property
    def learning_set(self) -> Cohort:
        return self.train.joined(self.val)

    def parts(self) -> dict[str, Cohort]:
        parts = zip(ROLES, (self.train, self.val, self.test), strict=True)
        return {role: part for role, part in parts if part is not None}


@dataclass(frozen=True)
class Prepared:
    cohort: Cohort
    roles: Indices  # for the saved model
    fold_roles: FoldRoles  # empty without cross-validation
    remarks: Remarks
    schema: Schema

    def partition(self) -> Partition:
        return self._partition(self.roles)

    @property
    def fold_count(self) -> int:
        return len(self.fold_roles)

    def fold_name(self, number: int) -> str:
        """Return the name of a fold, from 1. Part 0 of a study is the saved model, which has none."""
        return self._fold_names[number - 1] if number else ""

    @cached_property
    def _fold_names(self) -> list[str]:
        """Return the names to show. A fold that is named after the site of very few patients is numbered instead."""
        people, names = self.cohort.people, []
        for number, (name, roles) in enumerate(self.fold_roles.items(), 1):
            is_rare = len(np.unique(people[roles == TEST])) < FEWEST_SHOWN and str(name) != str(number)
            names.append(f"#{number}" if is_rare else str(name))
        return names

    @cached_property
    def folds(self) -> Indices:
        """Return the fold, from 1, in which the pooled results count each row, or 0 if no fold tests it."""
        numbers, rows = np.nonzero(np.array(list(self.fold_roles.values())) == TEST)
        names = np.array(list(self.fold_roles), object)[numbers]
        once = tested_once(pd.DataFrame({"id": self.cohort.ids[rows], "fold": names}))
        folds = np.zeros(len(self.cohort), np.intp)
        folds[rows[once]] = numbers[once] + 1
        return folds

    def fold(self, number: int) -> Partition:
        """Return the patients of a fold, from 1. Where test sets overlap, each patient is in one of those returned."""
        roles = list(self.fold_roles.values())[number - 1]
        return self._partition(np.where((roles == TEST) & (self.folds != number), UNUSED, roles))

    def groups(self) -> dict[str, Indices]:
        """Return the test rows of each fold, or else the rows of each split that has any."""
        if self.fold_roles:
            folds = zip(self._fold_names, self.fold_roles.values(), strict=True)
            return {fold_label(name): np.flatnonzero(roles == TEST) for name, roles in folds}
        return {ROLES[role]: np.flatnonzero(self.roles == role) for role in np.unique(self.roles)}

    def _partition(self, roles: Indices) -> Partition:
        val, test = (self.cohort[roles == role] if role in roles else None for role in (VAL, TEST))
        return Partition(self.cohort[roles == TRAIN], val, test)


def prepare(source: Source, split: Split, reported: Reported | None = None) -> Prepared:
    remarks, reported = Remarks(), reported or Reported()
    cohort, schema = reported.read_by(source).load_with_schema(remarks, split.source_column)
    cohort = reported.taken_from(cohort)
    reported.require(cohort.reported, pd.Index(schema.columns or cohort.covariates.columns), source.label)
    if reported.comparator:
        cohort = _without_comparator(cohort, reported.comparator, source.layout.features, remarks)
    cohort, folds = _in_any_fold(cohort, split.fold_roles(cohort, remarks), remarks)
    roles, sites = split.roles(cohort), split.sites(cohort)
    if sites is not None and not reported.site:
        cohort = replace(cohort, reported=pd.concat([cohort.reported, pd.DataFrame({SITE: sites})], axis=1))
    if split.source_column:
        cohort = replace(cohort, covariates=cohort.covariates.drop(columns=split.source_column))
    schema = schema.describing(cohort)
    if schema.modalities or not isinstance(cohort, SlideCohort | VisitCohort):
        cohort = with_blocks(cohort, schema)
    prepared = Prepared(cohort, roles, folds, remarks, schema)
    _check_patients(prepared)
    _check_events(prepared)
    _count_repeats(prepared)
    _count_missing(prepared)
    return prepared


def _in_any_fold(cohort: Cohort, folds: FoldRoles, remarks: Remarks) -> tuple[Cohort, FoldRoles]:
    """Leave out the patients whom the user's folds do not list, since they may be kept for a later test."""
    if not folds:
        return cohort, folds
    roles = np.array(list(folds.values()))
    listed, tested = (roles != UNUSED).any(0), (roles == TEST).any(0)
    if untested := cohort.ids[listed & ~tested].nunique():
        remarks.note(f"No fold tests {counted(untested, 'patient')}, who have no out-of-fold prediction.")
    if listed.all():
        return cohort, folds
    ids = cohort.ids[~listed].unique()
    remarks.alert(f"Left out {counted(len(ids), 'patient')} whom no file of folds lists: {private(listing(ids, 3))}.")
    return cohort[listed], {name: own[listed] for name, own in folds.items()}


def _without_comparator(cohort: Cohort, typed: str, features: tuple[str, ...], remarks: Remarks) -> Cohort:
    """Take the comparator out of the covariates, unless the user has given it a part in the model."""
    name = spelled(typed, cohort.covariates.columns)
    if name is None or name in (cohort.strata, cohort.treatment) or spelled(name, pd.Index(features)):
        return cohort
    remarks.left_out[name] = "is the comparator; to make it a covariate too, list it in data.features"
    return replace(cohort, covariates=cohort.covariates.drop(columns=name))


def _check_patients(prepared: Prepared) -> None:
    cohort = prepared.cohort
    patients, ids = (cohort.patient_codes, cohort.ids) if cohort.ids.is_unique else pd.factorize(cohort.ids)
    for roles in [] if len(ids) == len(cohort) else prepared.fold_roles.values() or [prepared.roles]:
        role = np.zeros(len(ids), int)
        role[patients] = roles
        if len(torn := ids[np.unique(patients[role[patients] != roles])]):
            part = "fold" if prepared.fold_count else "split"
            raise InputError(
                f"a patient must be in one {part} only, but {listing(torn)} {'is' if len(torn) == 1 else 'are'} in "
                "two.\nGive all of a patient's rows the same value in the split's column, or split at random."
            )
    if len(ids) < len(cohort) and cohort.has_targets and not isinstance(cohort, VisitCohort):
        prepared.remarks.note(
            f"The {len(cohort):,} rows belong to {len(ids):,} patients, who are split and resampled whole."
        )
    if cohort.strata and (sets := cohort.units.max() + 1) < len(ids):
        prepared.remarks.note(
            f'Most strata of "{cohort.strata}" are small, as matched sets are. A random split and a resample keep each '
            f"small one whole ({sets:,} units in all), and its curves use the baseline hazard of all strata pooled."
        )


def _check_events(prepared: Prepared) -> None:
    if TRAIN not in prepared.roles:
        raise InputError("the split has no training rows.\nMark some rows as train.")
    cohort = prepared.cohort
    if cohort.has_targets:
        return
    had_event = cohort.event & ~cohort.ids.duplicated() if isinstance(cohort, VisitCohort) else cohort.event
    events = {name: int(had_event[rows].sum()) for name, rows in prepared.groups().items()}
    if prepared.fold_count:
        _check_folds(prepared, had_event)
    elif empty := [name for name, count in events.items() if not count]:
        raise InputError(
            f"the {empty[0]} set has no events, so nothing can be fitted or scored on it.\n"
            "Give it more patients, or use split=none."
        )
    if np.ptp(cohort.stratified_by(None).at_midpoints().time[prepared.roles == TRAIN]) == 0:
        raise InputError("every training row has the same time.\nGive the training set more patients.")
    totals = {"the cohort": int(had_event.sum())} if prepared.fold_count else events
    if few := [f"{count} in {name}" for name, count in totals.items() if count < FEW_EVENTS]:
        prepared.remarks.note(f"There are few events ({listing(few)}), so the results are imprecise.")


def _check_folds(prepared: Prepared, had_event: Flags) -> None:
    """Refuse folds that cannot be fitted. A test set may lack events, as a small site does."""
    cure = "Lower split.folds, or give fewer and larger folds of your own."
    if (events := int(had_event[prepared.folds > 0].sum())) < prepared.fold_count:
        raise InputError(f"the {prepared.fold_count} folds test only {counted(events, 'event')} in all.\n{cure}")
    for number, (fold, roles) in enumerate(prepared.fold_roles.items(), 1):
        if number not in prepared.folds:
            raise InputError(f"{fold_label(fold)} tests only patients whom other folds test too.\n{cure}")
        for role in (TRAIN, VAL):
            if role in roles and not had_event[roles == role].any():
                raise InputError(f"the {ROLES[role]} set of {fold_label(fold)} has no events.\n{cure}")


def _count_repeats(prepared: Prepared) -> None:
    cohort = prepared.cohort
    if cohort.ids.has_duplicates or (cohort.follow_up and cohort.follow_up.last_free is not None):
        return  # single visits or intervals of different patients are often alike
    narrow = replace(cohort, covariates=cohort.covariates.iloc[:, :COLUMNS_TO_SCREEN])
    alike = pd.Index(narrow.row_digests()).duplicated(keep=False)
    part = pd.Series((prepared.folds if prepared.fold_count else prepared.roles)[alike])
    if alike.any() and (repeats := int((part != part.groupby(cohort[alike].row_digests()).transform("min")).sum())):
        prepared.remarks.note(
            f"{counted(repeats, 'held-out row')} repeated a row of another split, with the same covariates and "
            "outcome. If they are the same patients, the scores are too good: name the patient in data.id."
        )


def _count_missing(prepared: Prepared) -> None:
    cohort, blocks = prepared.cohort, large_blocks(prepared.cohort)
    if prepared.schema.modalities:  # the cases that lack a block have a note of their own
        cohort, blocks = without_blocks(cohort, cohort.blocks), {}
    missing = without_blocks(cohort, blocks).covariates.isna().sum()
    for name, columns in blocks.items():  # A large block counts the rows with any blank.
        if rows := cohort.covariates[columns].isna().to_numpy().any(1).sum():
            missing[name] = rows
    missing = missing[(missing > 0) & ((missing < len(cohort)) | missing.index.isin(blocks))]
    if len(missing) and isinstance(prepared.cohort, SlideCohort) and not prepared.schema.modalities:
        counts = listing(f"{name} ({count:,})" for name, count in missing.items())
        prepared.remarks.note(
            f"Missing values in {counts} get a term of their own in a regression, or if few take the training "
            "patients' median or commonest level."
        )
    elif len(missing):
        prepared.remarks.note(filled_in(missing, limit=20, carried=isinstance(prepared.cohort, VisitCohort)))
