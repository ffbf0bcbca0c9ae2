"""How well scores pick out a class, by the ROC and precision-recall curves, and how far clusters agree with classes."""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import entr

from survcli.arrays import Floats, Indices
from survcli.stats.sums import ratio


class Ranking:
    """One class against the rest. `positive` and `negative` weigh each row; both are 0 if its class is unknown."""

    def __init__(self, score: Floats, positive: Floats, negative: Floats, folds: Indices) -> None:
        self.order = np.lexsort((-score, folds))
        self.first = np.flatnonzero(
            np.append(True, (np.diff(score[self.order]) != 0) | (np.diff(folds[self.order]) != 0))
        )
        self.fold_starts = np.flatnonzero(np.diff(folds[self.order][self.first])) + 1
        self.sides = positive[self.order, None], negative[self.order, None]

    def areas(self, weights: Floats) -> tuple[Floats, Floats]:
        """AUROC, in which ties score a half, and average precision. Scores are compared within folds."""
        weights = weights[self.order]
        positives, negatives = (
            np.split(np.add.reduceat(side * weights, self.first), self.fold_starts) for side in self.sides
        )
        concordant, pairs, precise, found = np.zeros((4, weights.shape[1]))
        for positive, negative in zip(positives, negatives, strict=True):  # at each score, from the highest
            true, false = positive.cumsum(0), negative.cumsum(0)
            concordant += (negative * (true - positive / 2)).sum(0)
            pairs += true[-1] * false[-1]
            precise += (positive * ratio(true, true + false, otherwise=0)).sum(0)
            found += true[-1]
        return ratio(concordant, pairs), ratio(precise, found)


class Discrimination:
    """The areas of `Ranking`, averaged over the classes that occur. A label of two classes counts its second."""

    def __init__(self, probabilities: Floats, observed: Floats, sizes: list[int], folds: Indices) -> None:
        """`observed` [rows, classes] holds each row's weight under its class of each label."""
        self.rankings = []
        for columns in np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]):
            known = observed[:, columns].sum(1)
            for column in columns[len(columns) == 2 :]:
                if 0 < observed[:, column].sum() < known.sum():
                    positive = observed[:, column]
                    self.rankings.append(Ranking(probabilities[:, column], positive, known - positive, folds))

    def __call__(self, weights: Floats) -> dict[str, Floats]:
        areas = np.array([ranking.areas(weights) for ranking in self.rankings]).reshape(-1, 2, weights.shape[1])
        auroc, auprc = ratio(np.nansum(areas, 0), np.isfinite(areas).sum(0))
        return {"auroc": auroc, "auprc": auprc}


class Agreement:
    """Purity, NMI and ARI under case weights. With weights of 1 these are scikit-learn's values."""

    def __init__(self, clusters: Indices, classes: Indices, row_weights: Floats) -> None:
        clusters, classes = (np.unique(each, return_inverse=True)[1] for each in (clusters, classes))
        self.shape = clusters.max() + 1, classes.max() + 1
        cells = np.ravel_multi_index((clusters, classes), self.shape)
        scaled = ratio(row_weights * (row_weights > 0).sum(), row_weights.sum(), otherwise=0)
        self.counter = csr_array((scaled, (cells, np.arange(len(cells)))), (np.prod(self.shape), len(cells)))

    def __call__(self, weights: Floats) -> dict[str, Floats]:
        table = (self.counter @ weights).reshape(*self.shape, -1)
        total, parts = table.sum((0, 1)), [table.reshape(-1, table.shape[2]), table.sum(1), table.sum(0)]
        joint, of_clusters, of_classes = (entr(ratio(part, total)).sum(0) for part in parts)
        together, in_clusters, in_classes = ((part * (part - 1) / 2).sum(0) for part in parts)
        by_chance = ratio(in_clusters * in_classes, total * (total - 1) / 2)
        return {
            "purity": ratio(table.max(1).sum(0), total),
            "nmi": ratio((of_clusters + of_classes - joint).clip(0), (of_clusters + of_classes) / 2),
            "ari": ratio(together - by_chance, (in_clusters + in_classes) / 2 - by_chance),
        }
