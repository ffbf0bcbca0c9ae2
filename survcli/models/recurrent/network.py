"""Every model of visits reads a history with a GRU, and predicts from its state with a perceptron."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from survcli.arrays import Floats, Indices
from survcli.losses.base import Loss, Objective
from survcli.losses.plug_in import cost_trials
from survcli.outcomes import Outcome
from survcli.plug_ins import Trials
from survcli.training.network import concordance_of, output_mixing
from survcli.training.sequences import Batch, SequenceModule, Sequences, by_visit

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


class FollowedSequences(Sequences):
    """Visits without labels. Each has the `outcome` of the follow-up that remains after it."""

    def __init__(self, x: Floats, outcome: Outcome, patients: Indices, loss: Loss) -> None:
        super().__init__(x, np.zeros((len(x), 0)), patients)
        self.outcome, self.loss, self.objective = outcome, loss, loss.bind(outcome)

    def objective_of(self, rows: Tensor) -> Objective:
        """Return the loss of these visits alone. A plug-in's may have to be bound again on the host."""
        if self.objective.has_batches:
            return self.objective.batch(rows)
        return self.loss.bind(self.outcome[rows.cpu().numpy()]).to(self.x.device, self.x.dtype)


class SurvivalNetwork(HistoryNetwork):
    """The outputs are a linear term in the visit's own inputs, plus the predictor's reading of the history.

    `penalties` are those of the linear term and of the layers. Half of each, times its squared weights, is added to the
    mean cost of a visit.
    """

    directions: Tensor
    mixing: Tensor

    def __init__(
        self, inputs: int, hidden: int, loss: Loss, dropout: float = 0, penalties: tuple[float, float] = (0, 0)
    ) -> None:
        mixing = output_mixing(loss)
        super().__init__(inputs, hidden, dropout, len(mixing))
        self.loss, self.penalties = loss, penalties
        self.linear = nn.Parameter(torch.zeros(inputs, len(loss.directions)))
        self.bias = nn.Parameter(torch.zeros(loss.outputs + loss.shared_outputs))
        self.register_buffer("directions", torch.tensor(loss.directions).float(), persistent=False)
        self.register_buffer("mixing", mixing, persistent=False)

    def outputs(self, batch: Batch) -> Tensor:
        """Return what the loss takes, [rows, outputs]."""
        of_history = self.predictor(self.dropout(self.encode(batch))) @ self.mixing
        of_visit = batch.x @ self.linear @ self.directions
        return nn.functional.pad(of_history + of_visit, (0, self.loss.shared_outputs)) + self.bias

    def validation_cost(self, batch: Batch) -> Tensor:
        """Return the loss of the batch's visits, without the penalties."""
        assert isinstance(batch.sequences, FollowedSequences)
        return batch.sequences.objective_of(batch.rows)(self.outputs(batch)[None])[0]

    def concordance(self, sequences: Sequences) -> float:
        assert isinstance(sequences, FollowedSequences)
        return concordance_of(self.loss, by_visit(self.outputs, sequences).cpu().double().numpy(), sequences.outcome)

    def trials(self, visits: Batch) -> Trials:
        return cost_trials(self.loss)

    def costs(self, batch: Batch) -> Iterator[Tensor]:
        on_linear, on_layers = self.penalties
        layers = sum(weights.square().sum() for name, weights in self.named_parameters() if "weight" in name)
        penalty = on_linear * self.linear.square().sum() + on_layers * layers
        yield self.validation_cost(batch) / len(batch.rows) + penalty / 2
