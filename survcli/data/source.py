"""What every option of the `data` group provides."""

from abc import abstractmethod

from survcli.cohort import Cohort, Remarks
from survcli.data.table.layout import Layout
from survcli.settings import Settings


class Source(Settings):
    @property
    @abstractmethod
    def label(self) -> str:
        """What to call the cohort in a report."""

    @property
    @abstractmethod
    def layout(self) -> Layout:
        """How a table of further patients of this kind is read."""

    @abstractmethod
    def load(self, remarks: Remarks, split_column: str | None = None) -> Cohort:
        """The cohort. If it has a `split_column`, that is among the covariates for the split to take."""

    def fingerprint(self) -> str:
        """Changes whenever `load` would give other data under the same settings."""
        return ""
