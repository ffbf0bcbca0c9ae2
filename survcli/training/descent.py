"""One step of gradient descent for a whole population, each member with its own settings."""

from collections.abc import Sequence

import torch
from torch import Tensor

from survcli.training.settings import Optimizer

ADAM_BETAS = (0.9, 0.999)
ADAM_EPSILON = 1e-8


class Descent:
    """Updates a flat weight vector in place. torch.optim would allow only one step size per tensor.

    All state is on the device, counters included, so a step never waits for the host.
    """

    def __init__(self, weights: Tensor, owner: Tensor, optimizers: Sequence[Optimizer]) -> None:
        def per_weight(name: str) -> Tensor:
            return weights.new_tensor([getattr(optimizer, name) for optimizer in optimizers])[owner]

        self.weights, self.rule = weights, optimizers[0].rule
        self.lr, self.lr_decay = per_weight("lr"), per_weight("lr_decay")
        self.mean, self.square = torch.zeros_like(weights), torch.zeros_like(weights)
        self.steps = weights.new_zeros(())

    def step(self, gradient: Tensor, iteration: Tensor) -> None:
        direction = self._adam(gradient) if self.rule == "adam" else gradient
        self.weights.addcmul_(direction, self.lr / (1 + self.lr_decay * iteration), value=-1)

    def _adam(self, gradient: Tensor) -> Tensor:
        """Kingma and Ba (2015), algorithm 1."""
        first, second = ADAM_BETAS
        self.steps += 1
        self.mean.lerp_(gradient, 1 - first)
        self.square.lerp_(gradient.square(), 1 - second)
        scale = (self.square / (1 - second**self.steps)).sqrt_().add_(ADAM_EPSILON)
        return self.mean / scale.mul_(1 - first**self.steps)
