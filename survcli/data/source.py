"""The interface that every option of the `data` group provides."""

from abc import abstractmethod
from pathlib import Path

from survcli.cohort import Cohort, Remarks
from survcli.data.table.reader import Reader
from survcli.data.table.schema import Schema
from survcli.settings import Settings

# What a source can offer and a model can need, with how to get it.
OFFERS = {
    "survival": "one time and event for each row (data.time and data.event, without data.target or visits)",
    "target": "a class or a number to predict (data=table with data.target)",
    "patches": "slides (data=slides)",
    "embeddings": "embeddings (data=embeddings; for slides, model=backbone makes them)",
    "visits": "visits with an outcome to cluster by (data=visits, with data.horizon for an event within that time of "
    "each visit, or with data.target for labels; model=recurrent needs neither)",
    "followed visits": "visits with a follow-up (data=visits with data.time and data.event, without data.target)",
}


class Source(Settings):
    @property
    @abstractmethod
    def label(self) -> str:
        """Return what to call the cohort in a report."""

    @property
    @abstractmethod
    def layout(self) -> Reader:
        """Return the reader for further patients of this kind."""

    @property
    def offers(self) -> set[str]:
        """Return the keys of OFFERS that this source provides."""
        return {"survival"}

    @property
    def report(self) -> Path | None:
        """Return the file in which `load` says what became of each of the user's files."""
        return None

    @abstractmethod
    def load(self, remarks: Remarks, split_column: str | None = None) -> Cohort:
        """Return the cohort. Any `split_column` is among its covariates, for the split to take."""

    def load_with_schema(self, remarks: Remarks, split_column: str | None = None) -> tuple[Cohort, Schema]:
        """Return the cohort, and what is known of its columns beyond their values."""
        return self.load(remarks, split_column), Schema()

    def fingerprint(self) -> str:
        """Return a text that changes whenever `load` would give other data under the same settings."""
        return ""

    def files_to_make(self) -> int:
        """Return how many files `make_files` still has to make. This is quick, and refuses a table that is wrong."""
        return 0

    def make_files(self, shard: int = 0, shards: int = 1) -> None:
        """Do the slow work that `load` needs, or one of several shares of it. Finished work is not done again."""
