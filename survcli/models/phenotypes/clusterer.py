"""What each way of clustering provides, and what it is given to learn from."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from survcli.errors import InputError
from survcli.models.base import Recipe
from survcli.models.phenotypes.network import Predictive
from survcli.training.resume import train_or_resume
from survcli.training.sequences import Batch, SequenceLoop, SequenceModule, Sequences

ROWS_FOR_K_MEANS = 50_000


@torch.no_grad()
def by_visit(compute: Callable[[Batch], Tensor], sequences: Sequences) -> Tensor:
    """In the cohort's order."""
    batches = sequences.all_batches()
    return torch.cat([compute(batch) for batch in batches])[torch.cat([batch.rows for batch in batches]).argsort()]


@dataclass(frozen=True)
class SequenceTrainer:
    """This holds the data and the settings of one restart, and trains modules with them."""

    train: Sequences
    val: Sequences
    recipe: Recipe
    seed: int
    patience: int
    weight_decay: float
    model: tuple = ()  # the settings of the model that it trains, which tell its checkpoints from other models'

    def fit(self, module: SequenceModule, stage: str) -> float:
        """Train the module, leave it at its best weights on Vl, and return its cost there.

        Each stage of one model needs a name of its own, because the stage's checkpoint is found by it.
        """
        identity, sets, recipe = (self.model, stage), (self.train, self.val), self.recipe
        loop = SequenceLoop(
            module, identity, sets, recipe.optimizer, recipe.trainer, self.seed, self.patience, self.weight_decay
        )
        record = train_or_resume(loop, _quietly)["early_stopping"]
        if record["best"] is None:
            raise InputError("the network diverged.\nLower optimizer.lr.")
        module.cpu().eval().load_state_dict(record["best"])
        return record["best_cost"]

    def k_means(self, points: Tensor, clusters: int) -> Tensor:
        """Return the centres [clusters, width] that k-means finds among `points` [rows, width]."""
        from sklearn.cluster import KMeans

        rng = np.random.default_rng(self.seed)
        sample = points.double().numpy()[rng.permutation(len(points))[:ROWS_FOR_K_MEANS]]
        with warnings.catch_warnings(
            action="ignore"
        ):  # of fewer distinct points than clusters, which the report states
            return torch.tensor(
                KMeans(clusters, n_init=10, random_state=self.seed).fit(sample).cluster_centers_
            ).float()


class Clusterer(SequenceModule):
    """It starts from the trained unclustered network. By default a visit belongs to the centroid nearest its z."""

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
        """The space in which it clusters."""
        return self.network.encode(batch)

    def affinities(self, batch: Batch) -> Tensor:
        """[rows, clusters]; a visit belongs to the cluster with the highest."""
        return -squared_distances(self.latent(batch), self.centroids)

    def probabilities(self) -> Tensor | None:
        """Of each class in each cluster. None leaves them to be counted in the training rows."""
        return None

    def place_centroids(self, trainer: SequenceTrainer) -> None:
        self.centroids.data = trainer.k_means(by_visit(self.latent, trainer.train), len(self.centroids))


def squared_distances(points: Tensor, centres: Tensor) -> Tensor:
    return (points[:, None] - centres).square().sum(2)


def _quietly(epochs: int) -> None:
    """A model makes many short fits, and reports its progress by those."""
