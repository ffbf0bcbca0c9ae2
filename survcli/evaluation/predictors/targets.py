"""The predictors of a class and of a number."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.cohort import Cohort
from survcli.data.table.labels import as_known, as_labels
from survcli.errors import InputError, listing
from survcli.evaluation.predictions.targets import ClassPredictions, NumberPredictions
from survcli.evaluation.predictors.base import Predictor
from survcli.models.targets import ClassModel, TargetModel, numbers_of

M = TypeVar("M", bound=TargetModel)


@dataclass(frozen=True)
class TargetPredictor(Predictor[M]):
    @abstractmethod
    def columns(self, estimates: Floats) -> pd.DataFrame:
        """Return the column `predicted`, and any others that the estimates give, such as probabilities."""

    @abstractmethod
    def truth(self, cohort: Cohort) -> np.ndarray: ...

    def predict(self, patients: Cohort) -> pd.DataFrame:
        return pd.DataFrame({"id": patients.ids}).join(self.columns(self.model.estimates(self.model.encode(patients))))

    def rows(self, cohort: Cohort, role: str) -> pd.DataFrame:
        left_out = self.model.out_of_fold if role == "val" else None
        estimates = self.model.estimates(self.model.encode(cohort)) if left_out is None else left_out
        return self.rows_with(estimates, cohort, role)

    def rows_with(self, estimates: Floats, cohort: Cohort, role: str) -> pd.DataFrame:
        """Return the rows of predictions.csv for any model's estimates."""
        rows = pd.DataFrame({"id": cohort.ids, "split": role, "target": self.truth(cohort)})
        return rows.join(self.columns(estimates))


class ClassPredictor(TargetPredictor[ClassModel]):
    def typed(self, rows: pd.DataFrame) -> ClassPredictions:
        return ClassPredictions(rows, self.model.classes, self.model.losses)

    def columns(self, estimates: Floats) -> pd.DataFrame:
        table = pd.DataFrame(estimates, columns=self.model.classes).add_prefix("p_")
        table.insert(0, "predicted", np.array(self.model.classes)[self.model.decide(estimates)])
        return table

    def truth(self, cohort: Cohort) -> np.ndarray:
        given = cohort.targets.iloc[:, 0]
        known = as_known(given, self.model.classes)
        if known.isna().all() and given.nunique() > 1:
            raise InputError(
                f'column "{given.name}" holds {listing(as_labels(given).categories)}, but the model knows only '
                f"{listing(self.model.classes)}.\nCode it as the training table does."
            )
        return np.where(known.isna(), np.asarray(as_labels(given)), np.asarray(known))


class NumberPredictor(TargetPredictor[TargetModel]):
    def typed(self, rows: pd.DataFrame) -> NumberPredictions:
        return NumberPredictions(rows)

    def columns(self, estimates: Floats) -> pd.DataFrame:
        return pd.DataFrame({"predicted": estimates[:, 0]})

    def truth(self, cohort: Cohort) -> np.ndarray:
        return numbers_of(cohort)
