"""Predictions of a class or of a number."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

from survcli.arrays import Floats, Indices
from survcli.evaluation.predictions.base import Predictions
from survcli.stats.bootstrap import Statistics
from survcli.stats.classes import Discrimination
from survcli.stats.sums import ratio


@dataclass(frozen=True, eq=False)
class ClassPredictions(Predictions):
    known: Sequence[str]  # the model's classes
    losses: Floats  # of each decision, [true classes, decisions]

    shown: ClassVar = ("accuracy", "log_loss", "auroc", "brier", "decision_loss")
    compared: ClassVar = shown[:-1]

    @property
    def labels(self) -> dict[str, str]:
        return super().labels | {"auroc": "AUC"}

    @cached_property
    def classes(self) -> pd.Index:
        """Return the model's classes, and then any others that these rows have."""
        others = (*self.rows["target"].astype(str), *self.rows["predicted"].astype(str))
        return pd.Index([*self.known, *others], dtype=str).unique()

    @property
    def truth(self) -> Indices:
        return self.classes.get_indexer(self.rows["target"].astype(str))

    @property
    def decided(self) -> Indices:
        return self.classes.get_indexer(self.rows["predicted"].astype(str))

    @property
    def indicators(self) -> Floats:
        """Return 1 at each row's true class, [rows, classes]."""
        return np.eye(len(self.classes))[self.truth]

    @property
    def probabilities(self) -> Floats:
        return self.rows.reindex(columns="p_" + self.classes).fillna(0).to_numpy(float)

    @property
    def has_losses(self) -> bool:
        """Return whether the user gave a loss for every decision among these classes."""
        return len(self.losses) == len(self.classes) and not np.array_equal(self.losses, 1 - np.eye(len(self.losses)))

    def statistics(self, names: Collection[str] = ()) -> Statistics:
        probabilities, indicators = self.probabilities, self.indicators
        means = {
            "accuracy": 1.0 * (self.truth == self.decided),
            "log_loss": -np.log((probabilities * indicators).sum(1).clip(1e-15)),
            "brier": np.square(probabilities - indicators).sum(1),
        }
        if self.has_losses:
            means["decision_loss"] = self.losses[self.truth, self.decided]
        discrimination = Discrimination(probabilities, indicators, [len(self.classes)], self.fold_codes)

        def compute(weights: Floats) -> dict[str, Floats]:
            found = {name: each @ weights / weights.sum(0) for name, each in means.items()}
            return found | {"auroc": discrimination(weights)["auroc"]}

        return compute


class NumberPredictions(Predictions):
    shown: ClassVar = ("r2", "rmse", "mae")
    compared: ClassVar = shown

    @property
    def truth(self) -> Floats:
        return self.rows["target"].to_numpy(float)

    @property
    def predicted(self) -> Floats:
        return self.rows["predicted"].to_numpy(float)

    def statistics(self, names: Collection[str] = ()) -> Statistics:
        errors, centred = self.predicted - self.truth, self.truth - self.truth.mean()

        def compute(weights: Floats) -> dict[str, Floats]:
            shares = weights / weights.sum(0)
            squared, variance = errors**2 @ shares, centred**2 @ shares - (centred @ shares) ** 2
            return {"r2": 1 - ratio(squared, variance), "rmse": np.sqrt(squared), "mae": np.abs(errors) @ shares}

        return compute
