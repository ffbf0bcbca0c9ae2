"""Patients and their outcomes, as plain typed data."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]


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
class Cohort:
    """Rows of patients. Rows that share an id are one patient: they are split and resampled together.

    Covariates are as the user has them, floats or categories, with missing values in place.
    `strata` and `treatment` name covariates, and `id_column` the column that the ids came from.
    """

    ids: pd.Index
    covariates: pd.DataFrame
    time: Floats
    event: Flags
    strata: str | None = None
    id_column: str | None = None
    treatment: str | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Indices | Flags) -> Self:
        covariates = self.covariates.iloc[rows].reset_index(drop=True)
        return replace(self, ids=self.ids[rows], covariates=covariates, time=self.time[rows], event=self.event[rows])

    @property
    def outcome(self) -> Outcome:
        return self.stratified_by(self.strata)

    def stratified_by(self, column: str | None) -> Outcome:
        return Outcome(self.time, self.event, None if column is None else pd.Categorical(self.covariates[column]))

    @property
    def patient_codes(self) -> Indices:
        return pd.factorize(self.ids)[0]

    def row_digests(self) -> NDArray[np.uint64]:
        """Equal for rows with the same covariates and outcome."""
        columns = [self.covariates, pd.DataFrame({"time": self.time, "event": self.event})]
        return pd.util.hash_pandas_object(pd.concat(columns, axis=1, ignore_index=True), index=False).to_numpy()

    def joined(self, other: Self) -> Self:
        return replace(
            self,
            ids=self.ids.append(other.ids),
            covariates=pd.concat([self.covariates, other.covariates], ignore_index=True),
            time=np.concatenate([self.time, other.time]),
            event=np.concatenate([self.event, other.event]),
        )


@dataclass
class Remarks:
    """What a reader of the results must be told: sentences, and the columns left out with the reason."""

    notes: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)

    def note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)

    def include(self, others: Sequence["Remarks"]) -> None:
        for other in others:
            for sentence in other.notes:
                self.note(sentence)
            self.left_out |= other.left_out
