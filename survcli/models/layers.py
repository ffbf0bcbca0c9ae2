"""The hidden layers of a population of networks of one shape. Activations are [members, units, rows]."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal, cast

import numpy as np
import torch
from torch import Tensor, nn

from survcli.training.network import initial_weights

Activation = Literal["relu", "selu", "silu", "smooth_abs"]
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "selu": torch.selu,
    "silu": nn.functional.silu,
    # This is z²/2 near zero. A product is a difference of two squares, so small weights can already find one.
    "smooth_abs": lambda z: (z * z + 1).sqrt() - 1,
}

DenseLayer = tuple[Tensor, Tensor | None, str]  # see `Network.dense_layers`

FIRST_BIAS_SD = 0.5
OUTPUT_WEIGHT_SD = 0.02
SELU_FLOOR = -1.7580993408473766  # the limit of SELU at −∞
NO_CAP = 2.0**100
NORM_MOMENTUM = 0.1
NORM_EPSILON = 1e-5


class Layers(nn.Module):
    """A multilayer perceptron without an output bias. `rows` is None outside training (see `Network.body`)."""

    dropout: Tensor

    def __init__(
        self,
        streams: Sequence[np.random.Generator],
        sizes: list[int],
        activation: Activation,
        batch_norm: bool,
        dropout: list[float],
        output_sd: float = OUTPUT_WEIGHT_SD,
    ) -> None:
        """`sizes` runs from the inputs through the hidden layers to the outputs."""
        super().__init__()
        shapes = list(pairwise(sizes[:-1]))
        self.weights = nn.ParameterList(initial_weights(streams, (out, size), size**-0.5) for size, out in shapes)
        self.shifts = nn.ParameterList(
            initial_weights(streams, (out, 1), 0 if layer else FIRST_BIAS_SD) for layer, (_, out) in enumerate(shapes)
        )
        self.output = initial_weights(streams, (sizes[-1], sizes[-2]), output_sd)
        self.norms = nn.ModuleList(BatchNorm(len(streams), out) for _, out in shapes if batch_norm)
        self.activation, self.drops = activation, any(dropout)
        self.register_buffer("dropout", torch.tensor(dropout).float()[:, None, None], persistent=False)

    @staticmethod
    def is_weight(name: str) -> bool:
        return "weights." in name or name.endswith("output")

    def forward(self, x: Tensor, rows: Tensor | None, gate: Tensor | None = None) -> Tensor:
        """Return the outputs, [members, rows, outputs]. `gate` [members, inputs] scales each member's inputs."""
        first, *later = self.weights
        drops = self.drops and rows is not None
        active = (first if gate is None else first * gate[:, None]) @ x.T
        for layer, (shift, weights) in enumerate(zip(self.shifts, [*later, self.output], strict=True)):
            active = self.norms[layer](active, shift, rows) if self.norms else active.add_(shift)
            if drops and self.activation == "relu":
                active, weights = self._dropped_relu(active), weights / (1 - self.dropout)
            else:
                active = ACTIVATIONS[self.activation](active)
                active = self._dropped(active) if drops else active
            active = torch.bmm(weights, active)
        return active.transpose(1, 2)

    def dense(self, member: int, gate: Tensor | float = 1.0) -> list[DenseLayer]:
        """Return a member's layers, with its `gate` and any batch normalisation folded into the weights."""
        layers: list[DenseLayer] = []
        for number in range(len(self.weights)):
            weights, shifts = self.weights[number][member] * (1 if number else gate), self.shifts[number][member]
            if self.norms:
                norm = cast(BatchNorm, self.norms[number])
                scale = norm.gain[member] * (norm.variance[member] + NORM_EPSILON).rsqrt()
                weights, shifts = weights * scale, shifts - norm.mean[member] * scale
            layers.append((weights, shifts[:, 0], self.activation))
        return [*layers, (self.output[member], None, "none")]

    def _dropped_relu(self, sums: Tensor) -> Tensor:
        """Apply ReLU with the masks of `_dropped`, unscaled and in place, which reads memory half as often.

        A dropped unit is capped below zero, so ReLU's own gradient leaves it out.
        """
        draws = torch.rand(sums.shape[1:], device=sums.device)
        sums.detach().clamp_max_(torch.add(self.dropout * -NO_CAP, draws, alpha=NO_CAP))
        return sums.relu_()

    def _dropped(self, active: Tensor) -> Tensor:
        """Apply dropout. All members threshold the same random draw, so that no member's mask depends on the others."""
        rate = self.dropout
        kept = (torch.rand(active.shape[1:], device=active.device) - rate).ceil_().clamp_min_(0)
        if self.activation != "selu":
            return active * kept.div_(1 - rate)
        # SELU needs alpha dropout, which preserves the mean and the variance (Klambauer et al. 2017).
        scale = ((1 - rate) * (1 + rate * SELU_FLOOR**2)).rsqrt()
        return torch.addcmul(scale * SELU_FLOOR * (1 - rate), active - SELU_FLOOR, kept.mul_(scale))


class BatchNorm(nn.Module):
    """Batch normalisation standardises each unit over the member's own training rows.

    The running statistics are parameters without a gradient, so that early stopping keeps them with the best weights.
    """

    def __init__(self, members: int, units: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(members, units, 1))
        self.mean = nn.Parameter(torch.zeros(members, units, 1), requires_grad=False)
        self.variance = nn.Parameter(torch.ones(members, units, 1), requires_grad=False)

    def forward(self, active: Tensor, shift: Tensor, rows: Tensor | None) -> Tensor:
        mean, variance = (self.mean, self.variance) if rows is None else self._batch_statistics(active, rows)
        scale = self.gain * (variance + NORM_EPSILON).rsqrt()
        return torch.addcmul(shift - mean * scale, active, scale)

    def _batch_statistics(self, active: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the batch's mean and variance, and update the running ones.

        A member with fewer than two rows in the batch gets its running statistics instead.
        """
        count = rows.sum(1)[:, None, None]
        share = (rows[..., None] / count.clamp_min(1)).expand(len(active), -1, -1)
        mean = active @ share
        variance = ((active * active) @ share - mean * mean).clamp_min(0)
        with torch.no_grad():
            momentum = NORM_MOMENTUM * (count > 1)
            self.mean.lerp_(mean, momentum)
            self.variance.lerp_(variance * count / (count - 1).clamp_min(1), momentum)
        return torch.where(count > 1, mean, self.mean), torch.where(count > 1, variance, self.variance)
