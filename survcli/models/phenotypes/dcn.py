"""`model=dcn_s2s` and `dcn_e2p`: deep clustering networks (Yang et al. 2017)."""

from pydantic import NonNegativeFloat
from torch import Tensor

from survcli.models.phenotypes.base import PhenotypeEstimator
from survcli.models.phenotypes.clusterer import Clusterer, squared_distances
from survcli.models.phenotypes.network import Predictive
from survcli.models.phenotypes.penalised import Aim, Penalised
from survcli.training.sequences import Batch


class Dcn(PhenotypeEstimator):
    aim: Aim
    penalty: NonNegativeFloat

    @property
    def label(self) -> str:
        return "DCN-S2S" if self.aim == "reconstruct" else "DCN-E2P"

    @property
    def details(self) -> str:
        trained = (
            "An autoencoder of the same size was trained" if self.aim == "reconstruct" else "It was trained further"
        )
        return f"{trained} with a k-means penalty of {self.penalty:g} on {self.clusters} centroids."

    def clusterer(self, network: Predictive) -> Clusterer:
        return KMeansPenalty(network, self)


class KMeansPenalty(Penalised):
    def __init__(self, network: Predictive, settings: Dcn) -> None:
        super().__init__(network, settings.clusters, settings.aim)
        self.weight = settings.penalty

    def penalty(self, z: Tensor, batch: Batch) -> Tensor:
        """The mean squared distance to the nearest centroid, per unit."""
        return self.weight * squared_distances(z, self.centroids).amin(1).mean() / z.shape[1]
