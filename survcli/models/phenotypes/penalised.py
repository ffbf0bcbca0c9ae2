"""These models train an encoder to reconstruct or to predict, under a penalty that forms clusters.

`model=dcn_s2s` and `dcn_e2p` are deep clustering networks (Yang et al. 2017). `model=som_vae` and `som_vae_p` put the
centroids on a self-organising map (Fortuin et al. 2019).
"""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Literal

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from survcli.models.phenotypes.base import PhenotypeEstimator
from survcli.models.phenotypes.clusterer import Clusterer, squared_distances
from survcli.models.phenotypes.network import Decoder, Predictive
from survcli.models.recurrent.trainer import SequenceTrainer
from survcli.training.sequences import Batch

Aim = Literal["reconstruct", "predict"]
RECONSTRUCTION_TOLERANCE = 0.02  # an autoencoder hardly overfits, and would creep on to the last epoch


class PenalisedEstimator(PhenotypeEstimator):
    aim: Aim

    @property
    def training(self) -> str:
        """Return the words with which `details` begins."""
        return "An autoencoder of the same size was trained" if self.aim == "reconstruct" else "It was trained further"


class Penalised(Clusterer):
    """If the aim is to reconstruct, this takes only the size of the unclustered network, and sees no label."""

    def __init__(self, network: Predictive, clusters: int, aim: Aim) -> None:
        reconstructs = aim == "reconstruct"
        super().__init__(
            Predictive(network.inputs, network.hidden, 0, network.sizes) if reconstructs else network, clusters
        )
        self.decoder = Decoder(network.inputs, network.hidden) if reconstructs else None
        self.has_centroids = False
        self.tolerance = RECONSTRUCTION_TOLERANCE * reconstructs

    @abstractmethod
    def penalty(self, z: Tensor, batch: Batch) -> Tensor: ...

    def fit_cost(self, z: Tensor, batch: Batch) -> Tensor:
        return (self.decoder or self.network).cost(z, batch)

    def costs(self, batch: Batch) -> Iterator[Tensor]:
        z = self.latent(batch)
        yield self.fit_cost(z, batch) + (self.penalty(z, batch) if self.has_centroids else 0)

    def learn(self, trainer: SequenceTrainer) -> None:
        if self.decoder:
            trainer.fit(self, "autoencoder")
        self.place_centroids(trainer)
        self.has_centroids = True
        trainer.fit(self, "with centroids")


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


class SomVae(PenalisedEstimator):
    commitment: NonNegativeFloat
    neighbours: NonNegativeFloat
    transitions: NonNegativeFloat
    smoothness: NonNegativeFloat

    @property
    def label(self) -> str:
        return "SOM-VAE" if self.aim == "reconstruct" else "SOM-VAE-P"

    @property
    def details(self) -> str:
        return f"{self.training} as {self.label}, with a map of {self.clusters} nodes."

    def clusterer(self, network: Predictive) -> Clusterer:
        return Map(network, self)


class Map(Penalised):
    """The nodes lie on the squarest grid that K allows. A Markov chain models the moves between them."""

    adjacent: Tensor

    def __init__(self, network: Predictive, settings: SomVae) -> None:
        nodes = settings.clusters
        super().__init__(network, nodes, settings.aim)
        rows = max(divisor for divisor in range(1, int(nodes**0.5) + 1) if nodes % divisor == 0)
        places = torch.cartesian_prod(torch.arange(rows), torch.arange(nodes // rows))
        self.register_buffer("adjacent", (squared_distances(places, places) == 1).float())
        self.settings, self.moves = settings, nn.Parameter(torch.zeros(nodes, nodes))

    def penalty(self, z: Tensor, batch: Batch) -> Tensor:
        weights = self.settings
        distances, held = (squared_distances(each, self.centroids) / z.shape[1] for each in (z, z.detach()))
        node = distances.argmin(1)
        around = self.adjacent[node]
        cost = (
            self.fit_cost(self.centroids[node], batch)
            + weights.commitment * distances.amin(1).mean()
            + weights.neighbours * ((held * around).sum(1) / around.sum(1)).mean()
        )
        if len(batch.sizes) == 1:
            return cost
        before = torch.cat(
            [nodes[:size] for nodes, size in zip(node.split(batch.sizes), batch.sizes[1:], strict=False)]
        )
        later, log_moves = slice(batch.sizes[0], None), self.moves.log_softmax(1)[before]
        return (
            cost
            + weights.transitions * nn.functional.nll_loss(log_moves, node[later])
            + weights.smoothness * (log_moves.exp().detach() * distances[later]).sum(1).mean()
        )
