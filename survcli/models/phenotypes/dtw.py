"""`model=dtw_kmeans` is k-means on the raw histories under dynamic time warping, from dtaidistance."""

import io
from contextlib import redirect_stdout

import numpy as np
import torch
from torch import Tensor

from survcli.models.module_stack import seeded
from survcli.models.phenotypes.base import PhenotypeEstimator
from survcli.models.phenotypes.clusterer import Clusterer
from survcli.models.phenotypes.network import Predictive
from survcli.models.recurrent.trainer import SequenceTrainer
from survcli.training.sequences import Batch

VISITS = 20  # a history is cut to this many of its latest visits
HISTORIES_TO_FIT = 1000


class DtwKMeans(PhenotypeEstimator):
    keeps_patients = True  # a small cluster's centroid can be one patient's history

    @property
    def label(self) -> str:
        return "DTW k-means"

    @property
    def details(self) -> str:
        return (
            f"Without it or any label, the last {VISITS} visits of each history were put in {self.clusters} clusters "
            "by k-means under dynamic time warping."
        )

    def clusterer(self, network: Predictive) -> Clusterer:
        return Warped(network, self.clusters)


class Warped(Clusterer):
    lengths: Tensor

    def __init__(self, network: Predictive, clusters: int) -> None:
        super().__init__(network, clusters, VISITS * network.inputs)
        self.register_buffer("lengths", torch.ones(clusters, dtype=torch.long))

    def latent(self, batch: Batch) -> Tensor:
        """Return the mean of each history's inputs, which only the silhouette uses."""
        visits, exists = batch.earlier(VISITS)
        return (visits * exists[..., None]).sum(1) / exists.sum(1, keepdim=True)

    def affinities(self, batch: Batch) -> Tensor:
        from dtaidistance import dtw_ndim

        padded = self.centroids.detach().double().numpy().reshape(len(self.lengths), VISITS, -1)
        centres = [centre[:length] for centre, length in zip(padded, self.lengths, strict=True)]
        return -torch.tensor(
            [[dtw_ndim.distance_fast(each, centre) for centre in centres] for each in _histories(batch)]
        )

    def learn(self, trainer: SequenceTrainer) -> None:
        from dtaidistance.clustering.kmeans import KMeans

        rows = torch.randperm(len(trainer.train.x))[:HISTORIES_TO_FIT]
        k_means = KMeans(len(self.lengths), dists_options={"use_c": True}, show_progress=False)
        with seeded(trainer.seed), redirect_stdout(io.StringIO()):
            k_means.fit(_histories(Batch(trainer.train, rows, [])), use_parallel=False)
        for number, centre in enumerate(k_means.means):
            self.centroids.data[number, : centre.size], self.lengths[number] = torch.tensor(centre.ravel()), len(centre)


def _histories(batch: Batch) -> list[np.ndarray]:
    """Return each row's history with its latest visit first. Reversing them does not change their distances."""
    visits, exists = batch.earlier(VISITS)
    return [history[:length] for history, length in zip(visits.double().numpy(), exists.sum(1).tolist(), strict=True)]
