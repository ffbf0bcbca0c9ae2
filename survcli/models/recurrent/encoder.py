"""Every model of visits reads a history with this GRU, and predicts from its state with a perceptron."""

import torch
from torch import Tensor, nn

from survcli.training.sequences import Batch, SequenceModule

REMEMBERED = 2.0  # the update gate's initial bias, so that the encoder starts by keeping its state


class HistoryNetwork(SequenceModule):
    """The `encoder` sums up the visits so far in a state z, and the `predictor` maps z to the outputs."""

    def __init__(self, inputs: int, hidden: int, dropout: float, outputs: int) -> None:
        super().__init__()
        self.inputs, self.hidden = inputs, hidden
        self.encoder, self.dropout = nn.GRUCell(inputs, hidden), nn.Dropout(dropout)
        self.predictor = perceptron(hidden, outputs)
        nn.init.constant_(self.encoder.bias_hh[hidden : 2 * hidden], REMEMBERED)

    def encode(self, batch: Batch) -> Tensor:
        """Return the state z after each visit, [rows, hidden].

        The loop's gradient takes linear time in a history's length, which that of nn.GRU on a packed sequence does not.
        """
        states = [batch.x.new_zeros(batch.sizes[0], self.hidden)]
        for visit in batch.x.split(batch.sizes):
            states.append(self.encoder(visit, states[-1][: len(visit)]))
        return torch.cat(states[1:])


def perceptron(hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, outputs))
