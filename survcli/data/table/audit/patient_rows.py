"""The rows of a cohort are arranged here so that those of one patient can be compared."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats, Indices
from survcli.cohort import Cohort
from survcli.data.table.audit.evidence import as_numbers
from survcli.data.table.audit.follow_up import is_death
from survcli.data.table.identifiers import is_barcode
from survcli.data.table.layout import Layout
from survcli.data.table.names import named_like_id, named_like_patient
from survcli.data.table.read.frame import Frame
from survcli.data.table.values import Values
from survcli.errors import listing

NEARLY_ALL = 0.9
MAX_ROW_LABELS = 12


@dataclass(frozen=True)
class Rows:
    """This is a cohort with all else that its table says about each row."""

    cohort: Cohort  # its covariates include the columns that were left out, with dates as times
    used: Collection[str]  # the columns that are really wanted
    fixed: Collection[str]  # those of them that must be the same on all of a patient's rows
    values: Values
    layout: Layout

    @property
    def frame(self) -> Frame:
        return self.values.frame

    @cached_property
    def names(self) -> dict[str, str]:
        """Return the columns of the outcome, by key."""
        return self.layout.outcome_names(self.frame)

    @property
    def time_column(self) -> str:
        return self.names["time"]

    @cached_property
    def trusted(self) -> set[str]:
        """Return the columns of `data.trust`. If the id is among them, each row is an observation of its own."""
        return self.layout.trusted(self.frame)

    @cached_property
    def is_person(self) -> bool:
        """Return whether an id is a patient, rather than a family or another cluster."""
        name = self.cohort.id_column
        return bool(name and (named_like_patient(name) or not named_like_id(name) or is_barcode(self.cohort.ids)))

    @property
    def is_death(self) -> bool:
        return is_death(self.values, self.names["event"], self.cohort.event)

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

    def patients_of(self, pairs: Flags) -> str:
        """Name the patients of some pairs, and their rows."""
        flagged = np.zeros(len(self.cohort), bool)
        flagged[self.pairs[0][pairs]] = flagged[self.pairs[1][pairs]] = True
        return f"{listing(self.cohort.ids[flagged].unique())}, in {self.frame.where(flagged)}"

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
