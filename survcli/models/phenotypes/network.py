"""All phenotype models share an encoder and a predictor. In the paper they are f and g.

Two baselines predict without clusters. They show what clustering costs, and whether the history helps.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from survcli.arrays import Floats
from survcli.models.recurrent.network import HistoryNetwork
from survcli.training.sequences import Batch, Sequences, by_visit

INVERSE_PENALTIES = (0.001, 0.01, 0.1, 1, 10)


class Predictive(HistoryNetwork):
    """The unclustered network, g(f(history)), which gives the probabilities of each label's classes."""

    def __init__(self, inputs: int, hidden: int, dropout: float, sizes: list[int]) -> None:
        super().__init__(inputs, hidden, dropout, sum(sizes))
        self.sizes = sizes

    def log_probabilities(self, z: Tensor) -> Tensor:
        """Return log g(z), the log probability of each class, [rows, classes]."""
        return torch.cat([logits.log_softmax(1) for logits in self.predictor(z).split(self.sizes, 1)], 1)

    def cost(self, z: Tensor, batch: Batch) -> Tensor:
        """Return the mean of l(y, g(z)), the weighted cross-entropy of a visit."""
        return -(batch.y * self.log_probabilities(self.dropout(z))).sum(1).mean()

    def costs(self, batch: Batch) -> Iterator[Tensor]:
        yield self.cost(self.encode(batch), batch)


class Decoder(nn.Module):
    """The decoder reconstructs the last visits of a history from its z, latest first."""

    VISITS = 10

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.cells, self.output = nn.GRU(1, hidden, batch_first=True), nn.Linear(hidden, inputs)

    def cost(self, z: Tensor, batch: Batch) -> Tensor:
        """Return the mean squared error of the reconstructed visits."""
        visits, exists = batch.earlier(min(self.VISITS, len(batch.sizes)))
        states, _ = self.cells(z.new_zeros(*exists.shape, 1), z[None].contiguous())
        return ((self.output(states) - visits).square().mean(2) * exists).sum() / exists.sum()


class Unclustered:
    """The predictions of the network that the clustering started from."""

    def __init__(self, network: Predictive) -> None:
        self.network = network.double().eval()

    def __call__(self, sequences: Sequences) -> Floats:
        network = self.network
        return by_visit(lambda batch: network.log_probabilities(network.encode(batch)), sequences).exp().numpy()


class LastVisit:
    """A logistic regression of each label on the visit's own inputs, with a ridge penalty chosen by validation."""

    def __init__(self, train: Sequences, val: Sequences, sizes: list[int]) -> None:
        from sklearn.linear_model import LogisticRegression

        self.regressions = []
        for y, y_val in zip(train.y.split(sizes, 1), val.y.split(sizes, 1), strict=True):
            known = y.any(1)
            x, classes, weights = train.x[known].numpy(), y[known].argmax(1).numpy(), y[known].sum(1).numpy()
            fits = [LogisticRegression(C=c, max_iter=1000).fit(x, classes, weights) for c in INVERSE_PENALTIES]
            costs = [-torch.xlogy(y_val, torch.tensor(fit.predict_proba(val.x.numpy()))).sum() for fit in fits]
            self.regressions.append(fits[np.argmin(costs)])

    def __call__(self, sequences: Sequences) -> Floats:
        return np.hstack([regression.predict_proba(sequences.x.numpy()) for regression in self.regressions])
