"""Patients and their outcomes, as plain typed data."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from survcli.errors import counted

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]

LARGEST_MATCHED_SET = 12  # rows
FEWEST_MATCHED_SETS = 10


@dataclass(frozen=True)
class Outcome:
    """Right-censored times, in the user's unit."""

    time: Floats
    event: Flags
    strata: pd.Categorical | None = None

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Indices | Flags | slice) -> "Outcome":
        return Outcome(self.time[rows], self.event[rows], None if self.strata is None else self.strata[rows])

    @property
    def stratum_codes(self) -> Indices:
        return np.zeros(len(self), np.intp) if self.strata is None else self.strata.codes.astype(np.intp)


@dataclass(frozen=True)
class Sample:
    """Patients as a network or a solver sees them: encoded covariates, and outcomes."""

    x: Floats
    outcome: Outcome

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Indices | Flags) -> "Sample":
        return Sample(self.x[rows], self.outcome[rows])


@dataclass(frozen=True)
class Cohort:
    """Rows of patients. Rows that share an id are one patient: they are split and resampled together.

    Covariates are as the user has them, floats or categories, with missing values in place.
    `strata` and `treatment` name covariates, and `id_column` the column that the ids came from.
    """

    ids: pd.Index
    covariates: pd.DataFrame
    time: Floats  # NaN where there is no follow-up
    event: Flags
    strata: str | None = None
    id_column: str | None = None
    treatment: str | None = None
    targets: pd.DataFrame | None = None  # classes or numbers to predict
    slides: NDArray[np.object_] | None = None  # for each case, a tuple of its files of patches or embeddings
    visit: Floats | None = None  # when each row was recorded; a patient's rows are together, earliest first
    horizon: float | None = None  # how far ahead of a visit its outcome lies
    places: Indices | None = None  # of new patients: each row's in their table, from 0

    @classmethod
    def without_follow_up(cls, ids: pd.Index, covariates: pd.DataFrame, **parts: Any) -> Self:
        return cls(ids, covariates, np.full(len(ids), np.nan), np.zeros(len(ids), bool), **parts)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Indices | Flags) -> Self:
        taken = {
            name: part.iloc[rows].reset_index(drop=True) if isinstance(part, pd.DataFrame) else part[rows]
            for name, part in self._by_row().items()
        }
        return replace(self, ids=self.ids[rows], **taken)

    def joined(self, other: Self | None) -> Self:
        if other is None:
            return self
        pairs = {name: [part, getattr(other, name)] for name, part in self._by_row().items()}
        both: dict[str, Any] = {
            name: pd.concat(pair, ignore_index=True) if isinstance(pair[0], pd.DataFrame) else np.concatenate(pair)
            for name, pair in pairs.items()
        }
        return replace(self, ids=self.ids.append(other.ids), **both)

    def _by_row(self) -> dict[str, Any]:
        return {name: part for name, part in vars(self).items() if isinstance(part, pd.DataFrame | np.ndarray)}

    @property
    def is_followed(self) -> bool:
        return not np.isnan(self.time).all()

    @property
    def outcome(self) -> Outcome:
        return self.stratified_by(self.strata)

    def stratified_by(self, column: str | None) -> Outcome:
        return Outcome(self.time, self.event, None if column is None else pd.Categorical(self.covariates[column]))

    @property
    def patient_codes(self) -> Indices:
        return pd.factorize(self.ids)[0]

    @property
    def units(self) -> Indices:
        """Return each row's patient or matched set, which splits and resamples keep whole."""
        return sampling_units(self.ids, self.covariates.get(self.strata))

    @property
    def size(self) -> str:
        """'500 patients with 215 events'."""
        patients = counted(self.ids.nunique(), "patient")
        if self.visit is not None:
            return f"{patients} with {counted(len(self), 'visit')}"
        return f"{patients} with {counted(self.event.sum(), 'event')}" if self.is_followed else patients

    def row_digests(self) -> NDArray[np.uint64]:
        """Equal for rows with the same inputs and outcome."""
        columns = [pd.DataFrame(list(map(str, p)) if name == "slides" else p) for name, p in self._by_row().items()]
        return pd.util.hash_pandas_object(pd.concat(columns, axis=1, ignore_index=True), index=False).to_numpy()


def are_matched_sets(sizes: Indices) -> bool:
    """Return whether strata of these sizes are mostly small ones, such as matched pairs."""
    small = sizes[(sizes > 0) & (sizes <= LARGEST_MATCHED_SET)]
    return bool(len(small) >= FEWEST_MATCHED_SETS and 2 * small.sum() >= sizes.sum())


def large_strata(strata: pd.Categorical | None) -> list[str]:
    """Return the strata that can have a baseline hazard of their own, which a matched set cannot."""
    if strata is None:
        return []
    sizes = np.bincount(strata.codes[strata.codes >= 0], minlength=len(strata.categories))
    return list(strata.categories[sizes > (LARGEST_MATCHED_SET if are_matched_sets(sizes) else 0)])


def sampling_units(ids: pd.Index | pd.Series, strata: pd.Series | None = None) -> Indices:
    """Number, from 0, the groups of rows that splits and resamples keep whole: patients, or matched sets."""
    patients = pd.factorize(ids)[0]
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
    """What a reader of the results must be told: sentences, and the columns left out with the reason.

    `alerts` say how the audit changed the cohort, or what it doubts. They are part of the conclusion.
    """

    notes: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    alerts: list[str] = field(default_factory=list)

    def alert(self, sentence: str) -> None:
        if sentence not in self.alerts:
            self.alerts.append(sentence)

    def note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)

    def include(self, others: Sequence["Remarks"]) -> None:
        for other in others:
            for sentence in other.notes:
                self.note(sentence)
            for sentence in other.alerts:
                self.alert(sentence)
            self.left_out |= other.left_out
