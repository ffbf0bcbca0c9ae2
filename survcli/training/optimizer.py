"""This module implements Adam, RMSprop and SGD for a whole population, whose members each have their own settings."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from survcli.training.settings import Optimizer

BETAS = {"adam": (0.9, 0.999), "rmsprop": (0.0, 0.9)}
ADAM_EPSILON = 1e-8


class PopulationOptimizer:
    """This optimiser updates a flat vector of weights in place. torch.optim allows only one setting per tensor.

    `weights`, `owner` (the member of each weight) and `decay` (its L2 coefficient) are all [weights]. All state is on
    the device, counters included, so a step never waits for the host.
    """

    STATE = ("weights", "mean", "square", "velocity", "steps")

    def __init__(self, weights: Tensor, owner: Tensor, decay: Tensor, optimizers: Sequence[Optimizer]) -> None:
        self.weights, self.owner = weights, owner
        self.decay = decay if decay.any() else None
        self.lr, self.lr_decay, self.momentum = (
            weights.new_tensor([getattr(optimizer, name) for optimizer in optimizers])[owner]
            for name in ("lr", "lr_decay", "momentum")
        )
        clips = [optimizer.clip or math.inf for optimizer in optimizers]
        self.clip = weights.new_tensor(clips) if min(clips) < math.inf else None
        self.rules = {optimizer.rule for optimizer in optimizers}
        self.is_adaptive = owner.new_tensor([optimizer.rule != "sgd" for optimizer in optimizers]).bool()[owner]
        rates = [[1 - beta for beta in BETAS.get(optimizer.rule, BETAS["adam"])] for optimizer in optimizers]
        self.rates = rates[0] if rates == rates[:1] * len(rates) else weights.new_tensor(rates)[owner].T
        self.mean, self.square, self.velocity = (torch.zeros_like(weights) for _ in range(3))
        self.steps = weights.new_zeros(())

    def step(self, gradient: Tensor, iteration: Tensor) -> None:
        """Add weight decay to `gradient` [weights], clip each member's norm, and update the weights.

        `iteration` [1] is the number of finished epochs, which sets the decay of the learning rate.
        """
        if self.decay is not None:
            gradient = gradient.addcmul(self.decay, self.weights)
        if self.clip is not None:
            norms = torch.zeros_like(self.clip).index_add_(0, self.owner, gradient.square()).sqrt()
            gradient = gradient * (self.clip / norms).clamp_max(1).index_select(0, self.owner)
        if len(self.rules) > 1:
            direction = torch.where(self.is_adaptive, self._adam(gradient), self._nesterov(gradient))
        else:
            direction = self._nesterov(gradient) if "sgd" in self.rules else self._adam(gradient)
        self.weights.addcmul_(direction, self.lr / (1 + self.lr_decay * iteration), value=-1)

    def _adam(self, gradient: Tensor) -> Tensor:
        """Return Adam's direction (Kingma and Ba 2015, algorithm 1). With β1 = 0 it is a bias-corrected RMSprop."""
        first, second = self.rates
        self.steps += 1
        self.mean.lerp_(gradient, first)
        self.square.lerp_(gradient.square(), second)
        scale = (self.square / (1 - (1 - second) ** self.steps)).sqrt_().add_(ADAM_EPSILON)
        return self.mean / scale.mul_(1 - (1 - first) ** self.steps)

    def _nesterov(self, gradient: Tensor) -> Tensor:
        """Return the direction of SGD with Nesterov momentum. Without momentum it is the gradient itself."""
        self.velocity.mul_(self.momentum).add_(gradient)
        return gradient.addcmul(self.momentum, self.velocity)
