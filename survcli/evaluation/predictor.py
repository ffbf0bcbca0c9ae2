"""What evaluation asks of each kind of outcome."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

import pandas as pd

from survcli.cohort import Cohort, Floats, Remarks
from survcli.errors import InputError, counted
from survcli.evaluation.results import Results
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.slides.heatmaps import Heatmaps
from survcli.models.base import Model
from survcli.stats.bootstrap import Statistics

M = TypeVar("M", bound=Model)


@dataclass(frozen=True)
class Measure:
    """How one model's rows of predictions are set against another's."""

    names: dict[str, str]  # of the metrics; the model with the highest of the first is the best
    outcome: list[str]  # the columns that must agree
    statistics: Callable[[pd.DataFrame], Statistics]


@dataclass(frozen=True)
class Predictor(ABC, Generic[M]):
    """A model with what its predictions are reported by, all taken from its training rows."""

    model: M

    @classmethod
    def fit(cls, model: M, train: Cohort, times: Floats, settings: Evaluation) -> Self:
        return cls(model)

    def state(self) -> dict[str, Any]:
        """Plain values, which are saved beside the model."""
        return {}

    @classmethod
    def restore(cls, model: M, state: dict[str, Any]) -> Self:
        return cls(model)

    def at_times(self, times: Floats, asked_by: str) -> Self:
        """A copy that reports survival at other times."""
        raise InputError(f"{self.model.estimator.label} predicts no survival curve.\nLeave out {asked_by}.")

    def heatmaps(self, cases: Cohort) -> Heatmaps:
        raise InputError(f"{self.model.estimator.label} looks at no slides.\nLeave out --heatmaps.")

    @abstractmethod
    def predict(self, patients: Cohort, remarks: Remarks) -> pd.DataFrame:
        """What `survcli predict` writes, for patients whose outcome is unknown."""

    @abstractmethod
    def rows(self, cohort: Cohort, role: str) -> pd.DataFrame:
        """Rows of predictions.csv: `id`, `split`, the outcome, and all that `score` needs."""

    @abstractmethod
    def score(self, by_split: dict[str, pd.DataFrame], settings: Evaluation) -> Results:
        """The metrics of each split, and the tables and figures of the last."""

    def measure(self) -> Measure | None:
        """None for survival, which is compared from the predictions alone, as another tool's are."""
        return None

    def check_external(self, cohort: Cohort) -> None:
        """Refuse another cohort whose outcomes are not the model's."""

    def check_fit(self, results: Results, train: Cohort) -> None:
        """Add what the training rows say about the model."""

    @classmethod
    def explain(cls, results: Results, tested: list[tuple[Self, Cohort]], settings: Evaluation) -> None:
        """Add what needs the scored patients themselves: one cohort, or each fold with its own model."""


def predict_patients(predictor: Predictor, patients: Cohort, remarks: Remarks, neighbours: int = 0) -> pd.DataFrame:
    """In the order of the patients' table, whose places are the index."""
    predictor.model.inputs.note_unseen(patients.covariates, remarks)
    support = predictor.model.support(patients, neighbours)
    note_far(support, remarks)
    table = predictor.predict(patients, remarks).join(support)
    return table if patients.places is None else table.set_axis(patients.places).sort_index()


def note_far(rows: pd.DataFrame, remarks: Remarks) -> None:
    if "far" in rows and (far := int(rows["far"].sum())):
        remarks.note(
            f'"far" marks {far:,} of {counted(len(rows), "row")}, for lying far from all training patients. '
            "The model cannot extrapolate, and answers as for the nearest of them."
        )
