"""`model=actpc` is the actor-critic approach to temporal predictive clustering (Lee and van der Schaar 2020)."""

from collections.abc import Iterator
from typing import Literal

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from survcli.models.phenotypes.base import PhenotypeEstimator
from survcli.models.phenotypes.clusterer import Clusterer, k_means, squared_distances
from survcli.models.phenotypes.network import Predictive
from survcli.models.recurrent.network import perceptron
from survcli.models.recurrent.trainer import SequenceTrainer
from survcli.training.sequences import Batch, SequenceModule, by_visit


class AcTpc(PhenotypeEstimator):
    alpha: NonNegativeFloat
    beta: NonNegativeFloat
    gradient: Literal["exact", "sampled"]

    @property
    def label(self) -> str:
        return "AC-TPC"

    @property
    def details(self) -> str:
        how = {"exact": "the exact expectation over clusters", "sampled": "sampled clusters"}[self.gradient]
        return (
            f"AC-TPC with K = {self.clusters}, alpha = {self.alpha:g} and beta = {self.beta:g} was started by k-means "
            f"on the square roots of those predictions, and trained on {how}; a visit belongs to its most probable "
            "cluster."
        )

    def clusterer(self, network: Predictive) -> Clusterer:
        return ActorCritic(network, self)


class ActorCritic(Clusterer):
    """The selector turns z into probabilities π over the clusters, whose centroids e are the dictionary."""

    def __init__(self, network: Predictive, settings: AcTpc) -> None:
        super().__init__(network, settings.clusters)
        self.settings, self.selector = settings, perceptron(network.hidden, settings.clusters)

    def affinities(self, batch: Batch) -> Tensor:
        return self.selector(self.latent(batch))

    def probabilities(self) -> Tensor:
        return self.network.log_probabilities(self.centroids).exp()

    @torch.no_grad()
    def initialise(self, trainer: SequenceTrainer) -> Tensor:
        """Run k-means on √g(z), and return its centres. Each centroid starts at the z that is nearest a centre."""
        z = by_visit(self.latent, trainer.train)
        predictions = _roots(self.network, z)
        centres = k_means(predictions, len(self.centroids), trainer.seed)
        self.centroids.data = z[squared_distances(predictions, centres).argmin(0)]
        return centres

    def learn(self, trainer: SequenceTrainer) -> None:
        trainer.fit(SelectorPretraining(self, self.initialise(trainer)), "selector")
        trainer.fit(self, "actor-critic")

    def parameter_groups(self) -> list[list[nn.Parameter]]:
        """Return the parameters of the critic, the actor and the dictionary."""
        actor = [*self.network.encoder.parameters(), *self.selector.parameters()]
        return [list(self.network.predictor.parameters()), actor, [self.centroids]]

    def costs(self, batch: Batch) -> Iterator[Tensor]:
        log_pi = self.selector(self.network.dropout(self.latent(batch))).log_softmax(1)
        pi = log_pi.exp()
        sampled = self.settings.gradient == "sampled"
        # The weight of each cluster in L1: its probability, or 1 for the one that was drawn.
        chosen = torch.zeros_like(pi).scatter_(1, pi.multinomial(1), 1) if sampled else pi.detach()
        yield (chosen * self.cluster_costs(batch)).sum(1).mean()

        # With a drawn cluster, this is the score function, whose gradient is L1's on average.
        l1 = ((chosen * log_pi if sampled else pi) * self.cluster_costs(batch).detach()).sum(1).mean()
        yield l1 + self.settings.alpha * -(pi * log_pi).sum(1).mean()

        yield (chosen * self.cluster_costs(batch)).sum(1).mean() + self.settings.beta * self.closeness()

    def cluster_costs(self, batch: Batch) -> Tensor:
        """Return l(y, g(e_k)), the cross-entropy of each visit under each cluster, [rows, clusters]."""
        return -batch.y @ self.network.log_probabilities(self.centroids).T

    def closeness(self) -> Tensor:
        """Return L3, which is minus the mean of l(g(e_i), g(e_j)) over the pairs i ≠ j."""
        log_p = self.network.log_probabilities(self.centroids)
        pairs = log_p.exp() @ log_p.T
        return (pairs.sum() - pairs.diagonal().sum()) / (len(pairs) * (len(pairs) - 1))

    def validation_cost(self, batch: Batch) -> Tensor:
        """Return L1, summed over the visits, when each visit takes its most probable cluster."""
        return self.cluster_costs(batch).gather(1, self.affinities(batch).argmax(1, keepdim=True)).sum()


class SelectorPretraining(SequenceModule):
    """Trains the selector alone to give the clusters that k-means found."""

    centres: Tensor

    def __init__(self, model: ActorCritic, centres: Tensor) -> None:
        super().__init__()
        self.network, self.selector = model.network, model.selector
        self.register_buffer("centres", centres)

    def parameter_groups(self) -> list[list[nn.Parameter]]:
        return [list(self.selector.parameters())]

    def costs(self, batch: Batch) -> Iterator[Tensor]:
        with torch.no_grad():
            z = self.network.encode(batch)
            clusters = squared_distances(_roots(self.network, z), self.centres).argmin(1)
        yield nn.functional.cross_entropy(self.selector(z), clusters)


def _roots(network: Predictive, z: Tensor) -> Tensor:
    """Return √g(z). The distance between two of these is Hellinger's, which tells small risks apart as L1 does."""
    return (network.log_probabilities(z) / 2).exp()
