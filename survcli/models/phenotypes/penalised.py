"""DCN and SOM-VAE both train an encoder to reconstruct or to predict, under a penalty that forms clusters."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Literal

from torch import Tensor

from survcli.models.phenotypes.base import PhenotypeEstimator
from survcli.models.phenotypes.clusterer import Clusterer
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
