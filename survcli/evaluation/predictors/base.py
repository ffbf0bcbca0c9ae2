"""What is asked of the predictor of each kind of outcome."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar

import pandas as pd

from survcli.arrays import LARGE_COHORT, Floats
from survcli.cohort import Cohort, Remarks, SlideCohort, VisitCohort
from survcli.console import progress
from survcli.data.table.labels import BLANK
from survcli.data.table.numbers import count_blanks
from survcli.errors import InputError, counted, listing
from survcli.evaluation.heatmaps import Heatmaps
from survcli.evaluation.predictions.base import Predictions
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.findings import note
from survcli.models.base import Estimator, Model, Recipe
from survcli.outcomes import Unknown

PREDICTORS = {
    "survival": "survival.SurvivalPredictor",
    "slides": "slides.SlidePredictor",
    "joint": "slides.JointPredictor",
    "phenotypes": "phenotypes.PhenotypePredictor",
    "landmarks": "landmarks.LandmarkPredictor",
    "classes": "targets.ClassPredictor",
    "numbers": "targets.NumberPredictor",
}
Censoring = Callable[[Cohort], dict[str, Floats]]  # It gives the columns that a cohort's censoring weights follow.
M = TypeVar("M", bound=Model)


@dataclass(frozen=True)
class Predictor(ABC, Generic[M]):
    """A fitted model, with what reporting its predictions needs from its training rows, such as risk groups."""

    model: M
    refits: Sequence[Any] = field(default=(), kw_only=True)  # of the model to halves of its patients, saved with it

    @classmethod
    def check_training(cls, train: Cohort) -> None:
        """Refuse, before any training, a cohort that this analysis cannot report on."""

    @classmethod
    def with_defaults(cls, settings: Evaluation, train: Cohort, time_unit: str | None) -> Evaluation:
        """Return the settings with what this analysis chooses from the training rows, once for all folds."""
        return settings

    @classmethod
    def fit(cls, model: M, train: Cohort, times: Floats, settings: Evaluation) -> Self:
        return cls(model)

    def with_intervals(self, learning: Cohort, recipe: Recipe, settings: Evaluation) -> Self:
        """Return a copy that has learned from the model's own patients how uncertain its predictions are."""
        return self

    def state(self) -> dict[str, Any]:
        """Return the plain values that are saved beside the model."""
        return {}

    @classmethod
    def restore(cls, model: M, state: dict[str, Any]) -> Self:
        return cls(model)

    def at_times(self, times: Floats, asked_by: str) -> Self:
        """Return a copy that reports survival at other times."""
        raise InputError(f"{self.model.estimator.label} predicts no survival curve.\nLeave out {asked_by}.")

    def from_now(self) -> Self:
        """Return a copy whose times count from the time that each patient has already survived."""
        raise InputError(
            f"--survived is for survival models of a table, unlike {self.model.estimator.label}.\nLeave it out."
        )

    def heatmaps(self, cases: Cohort) -> Heatmaps:
        raise InputError(f"{self.model.estimator.label} looks at no slides.\nLeave out --heatmaps.")

    @abstractmethod
    def predict(self, patients: Cohort) -> pd.DataFrame:
        """Return what `survcli predict` writes, for patients whose outcome is unknown."""

    def as_predicted(self, patients: Cohort, predictions: pd.DataFrame) -> Cohort:
        """Return the patients with whatever `predict` filled in, such as a recommended treatment."""
        return patients

    def prediction_notes(self, patients: Cohort) -> Section:
        """Return what a reader of `predict`'s table must know about these patients."""
        return Section()

    @abstractmethod
    def rows(self, cohort: Cohort, role: str) -> pd.DataFrame:
        """Return rows of predictions.csv: `id`, `split`, the outcome, and all that their scores need."""

    @abstractmethod
    def typed(self, rows: pd.DataFrame) -> Predictions:
        """Return rows of this model's predictions.csv as the value that the analyses take."""

    def censoring_of(self, cohort: Cohort) -> Censoring:
        """Learn from these patients what censoring depends on."""
        return lambda patients: {}

    def stored_rows(self, cohort: Cohort, role: str, censoring: Censoring | None = None) -> pd.DataFrame:
        """Return the `rows` with what the report adds. By default, censoring is modelled from these patients alone."""
        rows = self.rows(cohort, role).assign(**(censoring or self.censoring_of(cohort))(cohort))
        if cohort.reported is not None:
            rows = rows.join(cohort.reported)
        return rows.join(self.model.support(cohort, 0)) if role == "test" else rows

    def why_no_calculator(self) -> str:
        """Return the note on a missing calculator, where a reader would expect one."""
        return ""

    def check_external(self, cohort: Cohort) -> None:
        """Refuse another cohort whose outcomes are not the model's."""

    def interval_columns(
        self, patients: Cohort, table: pd.DataFrame, is_asked_for: bool
    ) -> tuple[pd.DataFrame, Section]:
        """Return the confidence intervals of the predictions in the table, and what to say of them."""
        if is_asked_for:
            raise InputError("confidence intervals are only for survival models of a table.\nLeave out --intervals.")
        return pd.DataFrame(), Section()

    def contributions(self, patients: Cohort, is_asked_for: bool) -> tuple[pd.DataFrame, Section]:
        """Return the columns that divide each patient's risk among the covariates, and what to say of them."""
        if is_asked_for:
            raise InputError("contributions are only for survival models of a table.\nLeave out --contributions.")
        return pd.DataFrame(), Section()


def predict_patients(
    predictor: Predictor,
    patients: Cohort,
    neighbours: int = 0,
    contributions: bool | None = None,
    intervals: bool | None = None,
) -> tuple[pd.DataFrame, Section]:
    """Return the predictions, indexed and ordered by each patient's place in the table, and the notes on them.

    By default, `contributions` and `intervals` are given where they are quick. The section's methods describe columns.
    """
    with progress("Predicting", 3, len(patients) >= LARGE_COHORT) as advance:
        support = predictor.model.support(patients, neighbours)
        table = predictor.predict(patients).join(support)
        completed, said = predictor.as_predicted(patients, table), Section()
        advance(1)
        if intervals is not False:
            columns, said = predictor.interval_columns(completed, table, is_asked_for=bool(intervals))
            table = table.join(columns)
        advance(1)
        if contributions is not False:
            columns, about_them = predictor.contributions(completed, is_asked_for=bool(contributions))
            table, said = table.join(columns), said + about_them
    if isinstance(patients.observed, Unknown) and not isinstance(patients, SlideCohort):
        table = table.set_axis(patients.observed.places).sort_index()
    far = Section([note(far_rows(support))])
    return table, unseen_values(predictor.model, patients) + far + predictor.prediction_notes(patients) + said


def unseen_values(model: Model, patients: Cohort) -> Section:
    """Report the patients' values that the model's training rows did not have."""
    remarks = Remarks()
    model.note_unseen(patients.covariates, remarks)
    return Section.from_remarks(remarks)


def missing_values(cohort: Cohort, model: Model, is_new: bool = False) -> str:
    """Say how many blanks the model met in this cohort, its own or a new one, and what it did with them."""
    variables = {variable.name: variable for variable in model.inputs.encoder.variables}
    blanks = count_blanks(cohort.covariates)
    blanks = blanks[(blanks > 0) & blanks.index.isin(variables)]
    by_handling: dict[str, list[str]] = {}
    for name, count in blanks.items():
        variable = variables[str(name)]
        handling = f"took the training rows' {'commonest level' if variable.levels else 'median'}"
        if isinstance(cohort, VisitCohort):
            handling = (
                "took the patient's last earlier value, or else the training rows' median or commonest level, and had "
                "an indicator if the training rows had any"
            )
        elif any(term.level == BLANK for term in variable.terms):
            handling = "were a level of their own" if variable.levels else f"{handling}, with an indicator"
        by_handling.setdefault(handling, []).append(f"{name} ({count:,})")
    clauses = [f"in {listing(names)} {handling}" for handling, names in by_handling.items()]
    where = "In the new cohort" if is_new else "For prediction"
    return f"{where}, missing values {'; those '.join(clauses)}." if clauses else ""


def predictor_of(estimator: Estimator) -> type[Predictor]:
    """Return the predictor that the estimator's `analysis` names, which is imported when it is first needed."""
    return pkgutil.resolve_name(f"{__package__}.{PREDICTORS[estimator.analysis]}")


def far_rows(rows: pd.DataFrame) -> str:
    if "far" not in rows or not rows["far"].any():
        return ""
    return (
        f'"far" marks {int(rows["far"].sum()):,} of {counted(len(rows), "row")}, for lying far from all training '
        "patients. The model cannot extrapolate, and answers as for the nearest of them."
    )
