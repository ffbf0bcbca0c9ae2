"""A cohort is patients' ids, their features and their outcomes, as plain typed data."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from survcli.arrays import Flags, Floats, Indices
from survcli.disclosure import FEWEST_SHOWN, in_full
from survcli.errors import counted
from survcli.findings import Code, Finding, Severity
from survcli.outcomes import Outcome, Targets, Unknown

LARGEST_MATCHED_SET = 12  # rows
FEWEST_MATCHED_SETS = 10

C = TypeVar("C", bound="Cohort")


@dataclass(frozen=True)
class Sample:
    """A sample is what a network or a solver is fitted to: a design matrix `x` [rows, terms], and the outcome."""

    x: Floats
    outcome: Outcome

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Indices | Flags) -> "Sample":
        return Sample(self.x[rows], self.outcome[rows])


@dataclass(frozen=True)
class Cohort:
    """A cohort is a table of patients. Rows that share an id are one patient: they are split and resampled together.

    Covariates are as the user has them, floats or categories, with missing values in place.
    `strata` and `treatment` name covariates, and `id_column` the column that the ids came from.
    """

    ids: pd.Index
    covariates: pd.DataFrame
    observed: Outcome | Targets | Unknown
    strata: str | None = None
    id_column: str | None = None
    treatment: str | None = None
    reported: pd.DataFrame | None = None  # columns for the report alone, such as subgroups, which no model sees
    blocks: dict[str, list[str]] = field(default_factory=dict)  # the large sets of covariates, such as genes, by name
    clustered: bool = False  # whether an id names a cluster, such as a centre, whose rows are different patients

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Indices | Flags) -> Self:
        covariates = self.covariates.iloc[rows].reset_index(drop=True)
        arrays: dict[str, Any] = {name: array[rows] for name, array in self.arrays().items()}
        if self.reported is not None:
            arrays["reported"] = self.reported.iloc[rows].reset_index(drop=True)
        return replace(self, ids=self.ids[rows], covariates=covariates, observed=self.observed[rows], **arrays)

    def joined(self, other: Self | None) -> Self:
        if other is None:
            return self
        covariates = pd.concat([self.covariates, other.covariates], ignore_index=True)
        observed = self.observed.joined(other.observed)  # type: ignore[arg-type]
        arrays: dict[str, Any] = {
            name: np.concatenate([array, other.arrays()[name]]) for name, array in self.arrays().items()
        }
        if self.reported is not None:
            arrays["reported"] = pd.concat([self.reported, other.reported], ignore_index=True)
        return replace(self, ids=self.ids.append(other.ids), covariates=covariates, observed=observed, **arrays)

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the fields of a subclass that have a value for each row."""
        return {}

    def of_kind(self, kind: type[C]) -> C:
        """Return this cohort as the kind that a model needs, which the config has already checked."""
        assert isinstance(self, kind)
        return self

    @property
    def has_targets(self) -> bool:
        return isinstance(self.observed, Targets)

    @property
    def targets(self) -> pd.DataFrame:
        assert isinstance(self.observed, Targets)
        return self.observed.table

    @property
    def follow_up(self) -> Outcome | None:
        """Return the follow-up without strata, if the cohort has one."""
        if isinstance(self.observed, Targets):
            return self.observed.follow_up
        return self.observed if isinstance(self.observed, Outcome) else None

    @property
    def outcome(self) -> Outcome:
        """Return the follow-up, with the cohort's strata."""
        return self.stratified_by(self.strata)

    def stratified_by(self, column: str | None) -> Outcome:
        """Return the follow-up, with the values of this covariate as its strata."""
        assert self.follow_up is not None
        if column is None:
            return self.follow_up
        return replace(self.follow_up, strata=pd.Categorical(self.covariates[column]))

    @property
    def time(self) -> Floats:
        return self.stratified_by(None).time

    @property
    def event(self) -> Flags:
        return self.stratified_by(None).event

    @property
    def entry(self) -> Floats | None:
        """Return the time from which each row's curve runs, or None if that is the start of the time scale."""
        return None if isinstance(self.observed, Targets) else self.observed.entry

    @property
    def survived(self) -> Floats | None:
        """Return how long each new patient has been free of events, if predictions are to count from now."""
        return self.observed.survived if isinstance(self.observed, Unknown) else None

    @cached_property
    def patient_codes(self) -> Indices:
        """Return a number for each row's patient, from 0."""
        return np.arange(len(self)) if self.ids.is_unique else pd.factorize(self.ids)[0]

    def values_held(self, name: str) -> pd.Series:
        """Return a covariate's known values. One that several of a patient's start/stop rows have counts once."""
        column = self.covariates[name]
        if self.entry is not None:
            column = column[~pd.DataFrame({"patient": self.patient_codes, "value": column}).duplicated()]
        return column.dropna()

    @property
    def units(self) -> Indices:
        """Return each row's patient or matched set, which splits and resamples keep whole."""
        return sampling_units(self.patient_codes, self.covariates.get(self.strata))

    @property
    def people(self) -> Indices:
        """Return a number for each row's person. It differs from `patient_codes` where the ids name clusters."""
        return np.arange(len(self)) if self.clustered else self.patient_codes

    @property
    def size(self) -> str:
        """Return a phrase such as '500 patients with 215 events'."""
        patients = counted_patients(self.ids, self.clustered)
        if self.follow_up is None:
            return patients
        events = counted(self.event.sum(), "event")
        if self.follow_up.competing is not None:
            events += f" and {counted(self.follow_up.competed.sum(), 'competing event')}"
        return f"{patients} with {events}"

    def row_digests(self) -> NDArray[np.uint64]:
        """Return numbers that are equal for rows with the same inputs and outcome."""
        columns = [self.covariates, *(pd.Series(array).astype(str) for array in self.arrays().values())]
        if self.follow_up is not None:
            columns.append(self.follow_up.to_frame())
        if self.has_targets:
            columns.append(self.targets)
        return pd.util.hash_pandas_object(pd.concat(columns, axis=1, ignore_index=True), index=False).to_numpy()


@dataclass(frozen=True, kw_only=True)
class SlideCohort(Cohort):
    """Each row is a case, with a bag of patches or embeddings beside its covariates."""

    slides: NDArray[np.object_]  # for each case, a tuple of its files

    def arrays(self) -> dict[str, np.ndarray]:
        return {"slides": self.slides}


@dataclass(frozen=True, kw_only=True)
class VisitCohort(Cohort):
    """Each row is a visit. A patient's rows are together, earliest first, and all have the patient's follow-up."""

    visit: Floats  # when each row was recorded
    horizon: float | None = None  # how far ahead of a visit its outcome lies

    def arrays(self) -> dict[str, np.ndarray]:
        return {"visit": self.visit}

    @property
    def size(self) -> str:
        return f"{counted(self.ids.nunique(), 'patient')} with {counted(len(self), 'visit')}"


def counted_patients(ids: pd.Index | pd.Series, clustered: bool, noun: str = "patient") -> str:
    """Return a phrase such as '227 patients', or '227 patients in 18 clusters'."""
    if clustered:
        return f"{counted(len(ids), noun)} in {counted(ids.nunique(), 'cluster')}"
    return counted(ids.nunique(), noun)


def are_matched_sets(sizes: Indices) -> bool:
    """Return whether strata of these sizes are mostly small ones, such as matched pairs."""
    small = sizes[(sizes > 0) & (sizes <= LARGEST_MATCHED_SET)]
    return bool(len(small) >= FEWEST_MATCHED_SETS and 2 * small.sum() >= sizes.sum())


def large_strata(strata: pd.Categorical | None) -> list[str]:
    """Return the strata that can have a baseline hazard of their own, which a matched set cannot.

    Nor can one of fewer than five rows, whose label is therefore never saved.
    """
    if strata is None:
        return []
    sizes = np.bincount(strata.codes[strata.codes >= 0], minlength=len(strata.categories))
    return list(strata.categories[sizes > (LARGEST_MATCHED_SET if are_matched_sets(sizes) else FEWEST_SHOWN - 1)])


def distinct_count(codes: Indices) -> int:
    """Count the different numbers, which are not negative, far faster than `np.unique` finds them."""
    return int(np.count_nonzero(np.bincount(codes)))


def sampling_units(patients: Indices, strata: pd.Series | None = None) -> Indices:
    """Number, from 0, the groups of rows that splits and resamples keep whole: the `patients`, or matched sets."""
    if strata is None:
        return patients
    stratum = pd.factorize(strata, use_na_sentinel=False)[0]
    sizes = np.bincount(stratum)
    if not are_matched_sets(sizes):
        return patients
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    # A patient can be in two sets, as a control who is later a case. The two are then one unit.
    rows, nodes = np.flatnonzero(sizes[stratum] <= LARGEST_MATCHED_SET), len(patients) + len(sizes)
    links = coo_array((np.ones(len(rows)), (patients[rows], len(patients) + stratum[rows])), (nodes, nodes))
    return pd.factorize(connected_components(links, directed=False)[1][patients])[0]


@dataclass
class Remarks:
    """Remarks collect what the report must say about one reading of the data, or about one fit.

    Alerts say how the audit changed the cohort, or what it doubts, and are part of the conclusion. Notes are listed
    apart from it. Give either a `code` if a program must recognise it. `left_out` gives the reason why each column is
    not a covariate.
    """

    findings: list[Finding] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)

    def alert(self, sentence: str, code: Code | None = None) -> None:
        self.add(Finding(sentence, Severity.ALERT, code))

    def note(self, sentence: str, code: Code | None = None) -> None:
        self.add(Finding(sentence, Severity.REMARK, code))

    def add(self, finding: Finding) -> None:
        if finding not in self.findings:
            self.findings.append(finding)

    def include(self, others: Sequence["Remarks"]) -> None:
        for other in others:
            for finding in other.findings:
                self.add(finding)
            self.left_out |= other.left_out

    @property
    def alerts(self) -> list[str]:
        return [in_full(each.text) for each in self.findings if each.severity is Severity.ALERT]

    @property
    def notes(self) -> list[str]:
        return [in_full(each.text) for each in self.findings if each.severity is Severity.REMARK]
