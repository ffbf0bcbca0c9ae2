"""`model=pnn` is Specht's probabilistic neural network (1990)."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pydantic import NonNegativeFloat, PositiveFloat, field_validator
from torch import Tensor

from survcli.arrays import Floats
from survcli.cohort import Cohort
from survcli.data.inputs import Inputs
from survcli.data.table.labels import as_labels
from survcli.errors import InputError, listing
from survcli.models.base import Arrays
from survcli.models.kernels.base import KernelEstimator, KernelModel
from survcli.models.kernels.smoothing import Smoother
from survcli.models.targets import ClassModel

MAX_CLASSES = 100


class ClassSums(Smoother):
    """A class's probability is proportional to its prior times the mean kernel weight of its units."""

    members: Tensor  # the indicator of each unit's class, [units, classes]
    correction: Tensor  # each class's prior, divided by its share of the units

    def forward(self, weights: Tensor) -> Tensor:
        sums = weights @ self.members * self.correction
        return sums / sums.sum(1, keepdim=True)

    def scores(self, weights: Tensor, rows: Tensor) -> dict[str, Tensor]:
        """Return the scores, weighted to the priors.

        The Brier score chooses σ, because accuracy often ties, and one outlying patient can dominate the log-loss.
        """
        probabilities, own = self(weights), self.members[rows]
        scores = {
            "brier": (probabilities - own).square().sum(1),
            "log_loss": -(probabilities * own).sum(1).clamp_min(1e-15).log(),
            "accuracy": own.gather(1, probabilities.argmax(1, keepdim=True))[:, 0],
        }
        return {name: each * (own @ self.correction) for name, each in scores.items()}


@dataclass
class PnnModel(KernelModel, ClassModel):
    def estimates(self, x: Floats) -> Floats:
        return self.smoothed(x)

    def state(self) -> dict[str, Any]:
        return super().state() | {"classes": self.classes}


class Pnn(KernelEstimator):
    needs = "target"
    analysis = "classes"

    priors: tuple[PositiveFloat, ...]
    losses: tuple[tuple[NonNegativeFloat, ...], ...]

    @field_validator("losses", mode="before")
    @classmethod
    def _rows_as_typed(cls, rows: Any) -> Any:
        """Split any row that the command line gave as text, such as "[0,1]"."""
        return [row.strip("[]").split(",") if isinstance(row, str) else row for row in rows]

    @property
    def label(self) -> str:
        return "the probabilistic network"

    def smoother(self, learning: Cohort) -> Smoother:
        labels = _labels(learning)
        classes, order = len(labels.categories), listing(labels.categories, MAX_CLASSES)
        if not 2 <= classes <= min(MAX_CLASSES, len(labels) / 2):
            raise InputError(
                f"data.target has {classes:,} values in {len(labels):,} training rows, so it is not a class.\n"
                "For a number, use model=grnn."
            )
        if self.priors and len(self.priors) != classes:
            raise InputError(
                f"model.priors needs {classes} values, for the classes in the training rows.\n"
                f"Give one for each of {order}, in that order."
            )
        if self.losses and {len(self.losses), *map(len, self.losses)} != {classes}:
            raise InputError(
                f"model.losses needs {classes} rows of {classes} values, for the classes in the training rows.\n"
                f"Give a row for each true class and a column for each decision, both in the order {order}."
            )
        members = np.eye(classes)[labels.codes]
        priors = np.array(self.priors or members.mean(0))
        return ClassSums(members=members, correction=priors / priors.sum() / members.mean(0))

    def model(self, learning: Cohort, val_rows: slice, **parts: Any) -> PnnModel:
        from sklearn.linear_model import LogisticRegression

        labels = _labels(learning)
        model = self._model(list(labels.categories), parts)
        x, correction = model.units.x, parts["smoother"].correction.numpy()
        regression = LogisticRegression(max_iter=1000).fit(x, labels.codes, correction[labels.codes])
        rivals = {"logistic regression": regression.predict_proba}
        return replace(model, out_of_fold=model.left_out(val_rows), rivals=rivals)

    def load(self, inputs: Inputs, arrays: Arrays, state: dict[str, Any]) -> PnnModel:
        return self._model(state["classes"], self.parts(inputs, arrays, state, ClassSums))

    def _model(self, classes: list[str], parts: dict[str, Any]) -> PnnModel:
        return PnnModel(classes=classes, losses=np.array(self.losses or 1 - np.eye(len(classes))), **parts)


def _labels(cohort: Cohort) -> pd.Categorical:
    return as_labels(cohort.targets.iloc[:, 0]).remove_unused_categories()
