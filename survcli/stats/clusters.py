"""How far clusters agree with classes, under case weights. With weights of 1 these are scikit-learn's values."""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import entr

from survcli.arrays import Floats, Indices
from survcli.stats.sums import ratio


class Agreement:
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
