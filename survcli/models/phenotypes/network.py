"""The encoder and the predictor that all phenotype models share. In the paper they are f and g."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from survcli.training.sequences import Batch, SequenceModule

REMEMBERED = 2.0  # the update gate's first bias, so that the encoder starts by keeping its state


class Predictive(SequenceModule):
    """The unclustered network: g(f(history))."""

    def __init__(self, inputs: int, hidden: int, dropout: float, sizes: list[int]) -> None:
        super().__init__()
        self.inputs, self.hidden, self.sizes = inputs, hidden, sizes
        self.encoder, self.dropout = nn.GRUCell(inputs, hidden), nn.Dropout(dropout)
        self.predictor = perceptron(hidden, sum(sizes))
        nn.init.constant_(self.encoder.bias_hh[hidden : 2 * hidden], REMEMBERED)

    def encode(self, batch: Batch) -> Tensor:
        """z, [rows, hidden]. Unlike nn.GRU on a packed sequence, its gradient is linear in a history's length."""
        states = [batch.x.new_zeros(batch.sizes[0], self.hidden)]
        for visit in batch.x.split(batch.sizes):
            states.append(self.encoder(visit, states[-1][: len(visit)]))
        return torch.cat(states[1:])

    def log_probabilities(self, z: Tensor) -> Tensor:
        """log g(z), [rows, classes]."""
        return torch.cat([logits.log_softmax(1) for logits in self.predictor(z).split(self.sizes, 1)], 1)

    def cost(self, z: Tensor, batch: Batch) -> Tensor:
        """The mean of l(y, g(z))."""
        return -(batch.y * self.log_probabilities(self.dropout(z))).sum(1).mean()

    def costs(self, batch: Batch) -> Iterator[Tensor]:
        yield self.cost(self.encode(batch), batch)


class Decoder(nn.Module):
    """Reconstructs the last visits of a history from its z, latest first."""

    VISITS = 10

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.cells, self.output = nn.GRU(1, hidden, batch_first=True), nn.Linear(hidden, inputs)

    def cost(self, z: Tensor, batch: Batch) -> Tensor:
        """The mean squared error."""
        visits, exists = batch.earlier(min(self.VISITS, len(batch.sizes)))
        states, _ = self.cells(z.new_zeros(*exists.shape, 1), z[None].contiguous())
        return ((self.output(states) - visits).square().mean(2) * exists).sum() / exists.sum()


def perceptron(hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, outputs))
