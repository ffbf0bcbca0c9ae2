"""This network gives a survival loss its outputs at each visit."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from survcli.arrays import Floats, Indices
from survcli.losses.base import Loss, Objective
from survcli.losses.plug_in import cost_trials
from survcli.models.recurrent.encoder import HistoryNetwork
from survcli.outcomes import Outcome
from survcli.plug_ins import Trials
from survcli.training.network import output_mixing
from survcli.training.sequences import Batch, Sequences


class FollowedSequences(Sequences):
    """These visits have no labels. Each has the `outcome` of the follow-up that remains after it."""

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

    def trials(self, visits: Batch) -> Trials:
        return cost_trials(self.loss)

    def costs(self, batch: Batch) -> Iterator[Tensor]:
        on_linear, on_layers = self.penalties
        layers = sum(weights.square().sum() for name, weights in self.named_parameters() if "weight" in name)
        penalty = on_linear * self.linear.square().sum() + on_layers * layers
        yield self.validation_cost(batch) / len(batch.rows) + penalty / 2
