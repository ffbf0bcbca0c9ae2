"""The rows of a cohort are arranged here so that those of one patient can be compared."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats, Indices
from survcli.cohort import Cohort
from survcli.data.table.audit.restated import as_numbers
from survcli.data.table.read.frame import Frame

NEARLY_ALL = 0.9
MAX_ROW_LABELS = 12


@dataclass(frozen=True)
class Rows:
    """This is a cohort with all else that its table says about each row."""

    cohort: Cohort  # its covariates include the columns that were left out, with dates as days
    used: Collection[str]  # the columns that are really wanted
    fixed: Collection[str]  # those of them that must be the same on all of a patient's rows
    frame: Frame
    interval: tuple[str, Floats, Floats] | None  # the column of data.start, with each row's start and end
    is_person: bool  # whether an id is a patient, rather than a family or another cluster
    is_death: bool
    trusted: Collection[str]  # if the id is among these, each row is an observation of its own
    time_column: str
    event_column: str
    entry_column: str | None

    @property
    def table(self) -> pd.DataFrame:
        return self.cohort.covariates

    @cached_property
    def patients(self) -> Indices:
        return self.cohort.patient_codes

    @cached_property
    def pairs(self) -> tuple[Indices, Indices]:
        """Return each row but a patient's last, by time, with the row that follows it."""
        order = np.lexsort((self.cohort.event, self.cohort.time, self.patients))
        follows = self.patients[order][1:] == self.patients[order][:-1]
        return order[:-1][follows], order[1:][follows]

    def differs(self, values: Floats) -> Flags:
        """Flag the pairs whose rows have different values. A blank differs from nothing."""
        first, second = values[self.pairs[0]], values[self.pairs[1]]
        return (first != second) & ~np.isnan(first + second)

    @cached_property
    def conflicts(self) -> Flags:
        """Flag the pairs whose rows have different outcomes."""
        outcome = self.cohort.stratified_by(None).to_frame().drop(columns="weight", errors="ignore")
        return np.any([self.differs(np.nan_to_num(as_numbers(part), nan=-1)) for _, part in outcome.items()], axis=0)

    @cached_property
    def varying(self) -> dict[str, float]:
        """Return the share of the pairs in which each column differs, for the columns that ever do."""
        shares = {name: self.differs(as_numbers(column)).mean() for name, column in self.table.items()}
        return {name: share for name, share in shares.items() if share}

    @cached_property
    def row_labels(self) -> list[str]:
        """Return the columns that tell a patient's rows apart with a few labels, such as OS and PFS."""
        distinct = [name for name, share in self.varying.items() if share >= NEARLY_ALL]
        return [name for name in distinct if self.table[name].nunique() <= MAX_ROW_LABELS]
