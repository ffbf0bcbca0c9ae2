"""`model=km_e2p_z` and `km_e2p_y` run k-means on the unclustered network's states or predictions."""

from typing import Literal

from torch import Tensor

from survcli.models.phenotypes.base import PhenotypeEstimator
from survcli.models.phenotypes.clusterer import Clusterer
from survcli.models.phenotypes.network import Predictive
from survcli.models.recurrent.trainer import SequenceTrainer
from survcli.training.sequences import Batch


class KmE2p(PhenotypeEstimator):
    space: Literal["z", "y"]

    @property
    def label(self) -> str:
        return f"KM-E2P ({self.space})"

    @property
    def details(self) -> str:
        return (
            f"Its {'states' if self.space == 'z' else 'predictions'} were put in {self.clusters} clusters by k-means."
        )

    def clusterer(self, network: Predictive) -> Clusterer:
        if self.space == "z":
            return OnStates(network, self.clusters)
        return OnPredictions(network, self.clusters, sum(network.sizes))


class OnStates(Clusterer):
    def learn(self, trainer: SequenceTrainer) -> None:
        self.place_centroids(trainer)


class OnPredictions(OnStates):
    def latent(self, batch: Batch) -> Tensor:
        return self.network.log_probabilities(self.network.encode(batch)).exp()
