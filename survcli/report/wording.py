"""The words that differ from run to run: the user's labels, the unit of time, and who was scored."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from survcli.analyses.base import SCORED, Exhibit
from survcli.data.roles import ROLES
from survcli.evaluation.predictions.base import Predictions
from survcli.report.catalogue import figure_exhibits, table_exhibits
from survcli.report.settings import Report
from survcli.time_units import TimeScale

if TYPE_CHECKING:  # importing it loads torch, which `survcli runs` does not need
    from survcli.evaluation.section import Results

# These columns of tables and figures hold the names of covariates, alone or in phrases such as "sex = male".
NAMING_COLUMNS = ("characteristic", "column", "covariate", "other_covariate", "subgroup", "term", "variable", "by")
BEFORE_A_NAME = r"(?:^|(?<=[(:])|(?<= [×*] ))"
AFTER_A_NAME = r"(?=$|[,:=)'\[]| [=×*(<>≤≥]| at entry| changes later)"
WITH_A_BOUND = re.compile(r"(.+?) ?= ?([<>≤≥]=? ?-?\d.*)")  # "size=>50" would be read as at least 50


@dataclass(frozen=True)
class Wording:
    labels: Mapping[str, str] = field(default_factory=dict)  # by the name of the column
    time_unit: str | None = None
    scored: str = "These are the test patients."
    leads_with_cost: bool = False  # the cost chose the architecture; no other report shows it, or EMS
    longest_time: float = 0

    @classmethod
    def of(cls, results: "Results", settings: Report) -> "Wording":
        layout = results.layout
        columns = layout.schema_.columns if layout and layout.schema_ else {}
        # A column without a label stands for itself, so that "age (2)" is not taken for "age".
        labels = settings.column_labels({name: column.label or name for name, column in columns.items()})
        scored, longest = cls.scored, layout.schema_.follow_up if layout and layout.schema_ else None
        if (rows := results.predictions) is not None:
            scored, longest = _scored(rows), rows["time"].max() if "time" in rows else longest
        return cls(labels, layout.time_unit if layout else None, scored, "selection" in results.metrics, longest or 0)

    @property
    def time_scale(self) -> TimeScale:
        return TimeScale.of(self.time_unit, self.longest_time)

    def table_exhibit(self, name: str, columns: Collection[str]) -> Exhibit:
        return self._filled(table_exhibits([name])[name].for_columns(columns))

    def figure_exhibit(self, name: str, columns: Collection[str]) -> Exhibit:
        return self._filled(figure_exhibits([name])[name].for_columns(columns))

    def labelled(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the table with the user's labels in place of the names of their columns."""
        return table.assign(**{name: table[name].map(self.label) for name in NAMING_COLUMNS if name in table})

    def label(self, cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        if (bound := WITH_A_BOUND.fullmatch(cell)) and bound[1] in self.labels and cell not in self.labels:
            cell = " ".join(bound.groups())
        return self._names.sub(lambda found: self.labels[found[0]], cell)

    @cached_property
    def _names(self) -> re.Pattern[str]:
        changed = tuple(name for name, label in self.labels.items() if label != name)
        names = sorted((name for name in self.labels if name.startswith(changed)), key=len, reverse=True)
        return re.compile(f"{BEFORE_A_NAME}(?:{'|'.join(map(re.escape, names)) or '(?!)'}){AFTER_A_NAME}")

    def _filled(self, entry: Exhibit) -> Exhibit:
        return entry._replace(caption=entry.caption.replace(SCORED, self.scored))


def _scored(predictions: pd.DataFrame) -> str:
    role = next(role for role in reversed(ROLES) if (predictions["split"] == role).any())
    patients = Predictions(predictions).of_split(role).described(role)
    return f"These are the {patients}" + ("." if role == "test" else "; none were kept for testing.")
