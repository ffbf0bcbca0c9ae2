"""The interface that every way of clustering visits provides."""

import warnings
from abc import abstractmethod
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from survcli.models.phenotypes.network import Predictive
from survcli.models.recurrent.trainer import SequenceTrainer
from survcli.plug_ins import Trials
from survcli.training.sequences import Batch, SequenceModule, by_visit

ROWS_FOR_K_MEANS = 50_000


class Clusterer(SequenceModule):
    """A clusterer starts from the unclustered network. By default, a visit belongs to the centroid nearest its z."""

    def __init__(self, network: Predictive, clusters: int, width: int | None = None) -> None:
        super().__init__()
        self.network = network
        self.centroids = nn.Parameter(torch.zeros(clusters, width or network.hidden))

    @abstractmethod
    def learn(self, trainer: SequenceTrainer) -> None:
        """Find the clusters, with `trainer.fit` for each stage of gradient descent."""

    def costs(self, batch: Batch) -> Iterator[Tensor]:
        raise NotImplementedError(f"{type(self).__name__} is not trained by descent")

    def latent(self, batch: Batch) -> Tensor:
        """Return each visit's point in the space that is clustered, [rows, width]."""
        return self.network.encode(batch)

    def affinities(self, batch: Batch) -> Tensor:
        """Return a score for each visit and cluster, [rows, clusters]. A visit belongs to its highest."""
        return -squared_distances(self.latent(batch), self.centroids)

    def probabilities(self) -> Tensor | None:
        """Return each cluster's class probabilities, or None to have them counted in the training visits."""
        return None

    def trials(self, visits: Batch) -> Trials:
        return super().trials(visits) | {"affinities": lambda: self.affinities(visits)}

    def place_centroids(self, trainer: SequenceTrainer) -> None:
        self.centroids.data = k_means(by_visit(self.latent, trainer.train), len(self.centroids), trainer.seed)


def squared_distances(points: Tensor, centres: Tensor) -> Tensor:
    return (points[:, None] - centres).square().sum(2)


def k_means(points: Tensor, clusters: int, seed: int) -> Tensor:
    """Return the centres [clusters, width] that k-means finds among `points` [rows, width]."""
    from sklearn.cluster import KMeans

    sample = points.double().numpy()[np.random.default_rng(seed).permutation(len(points))[:ROWS_FOR_K_MEANS]]
    with warnings.catch_warnings(action="ignore"):  # of fewer distinct points than clusters, which the report states
        centres = KMeans(clusters, n_init=10, random_state=seed).fit(sample).cluster_centers_
    return torch.tensor(centres).float()
