"""A schema describes the training table's columns. It is saved with the model, to check new tables against."""

from itertools import chain
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import field_serializer

from survcli.cohort import Cohort, large_strata
from survcli.data.table.names import fold
from survcli.data.table.numbers import by_chunks, count_each, widened
from survcli.disclosure import Mask, rare_labels
from survcli.settings import Settings

Role = Literal["id", "outcome", "covariate", "strata", "treatment", "split", "left out"]
Kind = Literal["number", "category", "date"]

QUANTILES = (0, 0.01, 0.25, 0.5, 0.75, 0.99, 1)
MAX_LEVELS = 50  # a column with more is expected to bring new ones, and its rare labels could identify patients
FEW_VALUES = 6
OTHER_TIME_UNIT = 3.3  # a factor that is less than the 4.35 weeks of a month


class ColumnSchema(Settings):
    role: Role
    kind: Kind
    label: str | None = None  # as an SPSS, Stata or SAS file declares it
    unit: str | None = None  # that followed the numbers in its cells; of the time, the one that is evident
    block: str | None = None  # the table of data.join that it came from
    levels: list[str] | None = None  # of a category, if no others are to be expected
    rare: list[str] = []  # noqa: RUF012 - the levels that too few patients have for a report to name them
    spellings: dict[str, str] = {}  # noqa: RUF012 - the level that each code of a labelled file stands for
    quantiles: list[float] = []  # noqa: RUF012 - of a number, at QUANTILES
    values: list[float] | None = None  # of a number that has only a few
    blank_share: float = 0


class Schema(Settings):
    columns: dict[str, ColumnSchema] = {}  # noqa: RUF012
    where: list[str] = []  # noqa: RUF012 - the conditions that its rows met
    decimal: str | None = None  # the mark that the table's numbers had
    follow_up: float | None = None  # the 90th percentile of the times
    event_rate: float | None = None  # events per unit of time at risk
    earliest_entry: float | None = None  # under delayed entry
    causes: dict[str, str] = {}  # noqa: RUF012 - the cause under which each competing status is modelled
    rare_causes: list[str] = []  # noqa: RUF012 - those statuses that too few patients have for a report to name them
    origin: dict[str, str] = {}  # noqa: RUF012 - the encoder and the scale that the files of embeddings stated
    profile: list[float] = []  # noqa: RUF012 - the usual order of their features' means
    modalities: dict[str, list[str]] = {}  # noqa: RUF012 - the columns that a joint model takes beside the slides

    @field_serializer("columns")
    def _without_defaults(self, columns: dict[str, ColumnSchema]) -> dict[str, Any]:
        return {name: column.model_dump(exclude_defaults=True) for name, column in columns.items()}

    def named(self, *roles: Role) -> list[str]:
        return [name for name, column in self.columns.items() if column.role in roles]

    def strata_and_treatment(self) -> dict[str, Any]:
        """Return the `strata` and the `treatment` of a cohort with these columns."""
        roles: tuple[Role, ...] = ("strata", "treatment")
        return {role: next(iter(self.named(role)), None) for role in roles}

    def has(self, name: str) -> bool:
        return name in self.columns or fold(name) in map(fold, self.columns)

    @property
    def labels(self) -> list[str]:
        return [level for column in self.columns.values() for level in column.levels or ()]

    @property
    def mask(self) -> Mask:
        """Return what hides the rare labels. One that is common in another column, or names a column, is no secret."""
        columns = self.columns.values()
        public = {*self.columns, *(label for each in columns for label in each.levels or () if label not in each.rare)}
        rare = {name: each.rare for name, each in self.columns.items()}
        rare["cause"] = [*rare.get("cause", ()), *self.rare_causes]
        return Mask({name: [label for label in labels if label not in public] for name, labels in rare.items()})

    def describing(self, cohort: Cohort) -> Self:
        """Return a copy with the levels and the ranges of a cohort's covariates, and the scale of its times."""
        numeric = cohort.covariates.select_dtypes("number")
        described = dict(
            zip(numeric, chain.from_iterable(_ranges(each) for _, each in by_chunks(numeric)), strict=True)
        )
        people = cohort.people
        for name, column in cohort.covariates.select_dtypes("category").items():
            levels = list(column.cat.remove_unused_categories().cat.categories)
            is_closed = len(levels) <= MAX_LEVELS and (name != cohort.strata or large_strata(column.array) == levels)
            described[name] = {"kind": "category", "levels": levels if is_closed else None}
            rare = rare_labels(column, people)
            if is_closed:
                described[name]["rare"] = rare
            elif name in self.columns:  # no rare label is saved at all
                spellings, dropped = self.columns[name].spellings, set(rare)
                described[name]["spellings"] = {code: x for code, x in spellings.items() if x not in dropped}
            described[name]["blank_share"] = float(column.isna().mean())
        default = ColumnSchema(role="covariate", kind="number")
        columns = {name: self.columns.get(name, default).replace(**found) for name, found in described.items()}
        for name in self.named("covariate"):
            if name not in described:  # the audit left it out, and its labels must not be saved
                columns[name] = ColumnSchema(role="left out", kind=self.columns[name].kind)
        follow_up, event_rate = self.follow_up, self.event_rate  # a table's are from before data.censor_at
        if follow_up is None and cohort.follow_up is not None:
            follow_up, event_rate = time_scale(cohort)
        return self.replace(columns=self.columns | columns, follow_up=follow_up, event_rate=event_rate)


def time_scale(cohort: Cohort) -> tuple[float, float]:
    """Return the 90th percentile of a cohort's times, and its events per unit of time at risk."""
    outcome = cohort.stratified_by(None)
    return float(np.nanquantile(outcome.time, 0.9)), float(outcome.event.sum() / np.nansum(outcome.exposure))


def _ranges(columns: np.ndarray) -> list[dict]:
    """Describe each row of a [columns, patients] array."""
    ordered, known = np.sort(columns), columns.shape[1] - count_each(np.isnan(columns))
    places = np.round(np.outer(np.maximum(known - 1, 0), QUANTILES)).astype(int)
    quantiles = widened(np.take_along_axis(ordered, places, 1))
    distinct = count_each(ordered[:, 1:] > ordered[:, :-1]) + 1
    return [
        {
            "quantiles": quantiles[at].tolist() if count else [],
            "values": widened(pd.unique(ordered[at, :count])).tolist() if distinct[at] <= FEW_VALUES else None,
            "blank_share": 1 - count / columns.shape[1],
        }
        for at, count in enumerate(known.tolist())
    ]
