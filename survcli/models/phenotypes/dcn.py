"""`model=dcn_s2s` and `dcn_e2p` are deep clustering networks (Yang et al. 2017)."""

from pydantic import NonNegativeFloat
from torch import Tensor

from survcli.models.phenotypes.clusterer import Clusterer, squared_distances
from survcli.models.phenotypes.network import Predictive
from survcli.models.phenotypes.penalised import Penalised, PenalisedEstimator
from survcli.training.sequences import Batch


class Dcn(PenalisedEstimator):
    penalty: NonNegativeFloat

    @property
    def label(self) -> str:
        return "DCN-S2S" if self.aim == "reconstruct" else "DCN-E2P"

    @property
    def details(self) -> str:
        return f"{self.training} with a k-means penalty of {self.penalty:g} on {self.clusters} centroids."

    def clusterer(self, network: Predictive) -> Clusterer:
        return KMeansPenalty(network, self)


class KMeansPenalty(Penalised):
    def __init__(self, network: Predictive, settings: Dcn) -> None:
        super().__init__(network, settings.clusters, settings.aim)
        self.weight = settings.penalty

    def penalty(self, z: Tensor, batch: Batch) -> Tensor:
        """Return the weighted mean squared distance to the nearest centroid, per hidden unit."""
        return self.weight * squared_distances(z, self.centroids).amin(1).mean() / z.shape[1]
