"""`model=som_vae` and `som_vae_p` put the centroids on a self-organising map (Fortuin et al. 2019)."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from survcli.models.phenotypes.clusterer import Clusterer, squared_distances
from survcli.models.phenotypes.network import Predictive
from survcli.models.phenotypes.penalised import Penalised, PenalisedEstimator
from survcli.training.sequences import Batch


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
