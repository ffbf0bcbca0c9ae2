"""All phenotype models share an encoder and a predictor. In the paper they are f and g."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from survcli.models.recurrent.encoder import HistoryNetwork
from survcli.training.sequences import Batch


class Predictive(HistoryNetwork):
    """This is the unclustered network, g(f(history)), which gives the probabilities of each label's classes."""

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
