"""Predictions that put each visit in a cluster, which has its own probabilities of the outcome."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from survcli.arrays import Floats, Indices
from survcli.data.visits.labels import Labels
from survcli.evaluation.predictions.base import Predictions
from survcli.stats.bootstrap import Statistics
from survcli.stats.classes import Agreement, Discrimination
from survcli.stats.sums import ratio


@dataclass(frozen=True, eq=False)
class PhenotypePredictions(Predictions):
    coding: Labels  # of the outcome

    shown: ClassVar = ("auroc", "auprc", "cost", "purity", "nmi", "ari", "silhouette")
    compared: ClassVar = shown[:3]

    @property
    def clusters(self) -> Indices:
        return self.rows["cluster"].to_numpy()

    @property
    def outcome_columns(self) -> list[str]:
        return ["visit", "weight", *(f"y_{name}" for name in self.coding.classes)]

    @property
    def weighted_labels(self) -> Floats:
        return self.coding.indicators(self.rows) * self.rows[["weight"]].to_numpy()

    def statistics_of(self, probabilities: Floats) -> Statistics:
        """Return the metrics of any model's probabilities for these visits."""
        y = self.weighted_labels
        discrimination = Discrimination(probabilities, y, self.coding.sizes, self.fold_codes)
        costs = -(y * np.log(probabilities.clip(1e-15))).sum(1)
        return lambda weights: discrimination(weights) | {"cost": costs @ weights}

    def statistics(self, names: Collection[str] = ()) -> Statistics:
        """Purity, NMI and ARI take a visit's labels together, and are averaged over folds."""
        predicting = self.statistics_of(self.rows[self.coding.columns].to_numpy(float))
        if names and set(names) <= set(self.compared):
            return predicting
        indicators, folds = self.coding.indicators(self.rows), self.fold_codes
        classes = np.unique(indicators, axis=0, return_inverse=True)[1].ravel()
        known = self.rows["weight"].to_numpy() * (indicators.sum(1) == len(self.coding.sizes))
        agreements = [Agreement(self.clusters, classes, known * (folds == fold)) for fold in np.unique(folds)]
        silhouette = self.rows["silhouette"].to_numpy(float)

        def compute(weights: Floats) -> dict[str, Floats]:
            found = [agreement(weights) for agreement in agreements]
            return (
                predicting(weights)
                | {name: np.mean([each[name] for each in found], 0) for name in found[0]}
                | {"silhouette": ratio(np.nan_to_num(silhouette) @ weights, np.isfinite(silhouette) @ weights)}
            )

        return compute
