"""This module implements Adam, RMSprop and SGD for a whole population, whose members each have their own settings."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from survcli.training.network import Network
from survcli.training.settings import Optimizer

BETAS = {"adam": (0.9, 0.999), "rmsprop": (0.0, 0.9)}
ADAM_EPSILON = 1e-8


class PopulationOptimizer(torch.optim.Optimizer):
    """This optimiser updates a network's flat vector of weights in place. Torch's allow one setting per tensor.

    The members share the rule. A setting is held as [members], or as [1] if they all agree on it. All state is on the
    device, counters included, so a step never waits for the host.

    Its one parameter group shows the first member's settings. Changing its `lr` scales the rates of all members alike.
    """

    def __init__(
        self, network: Network, names: set[str], optimizers: Sequence[Optimizer], patients: Tensor, max_epochs: int
    ) -> None:
        """Learn the parameters of these `names`.

        `patients` [members or 1] counts each member's training rows, among which its penalties are shared.
        """
        first = optimizers[0]
        beta1, beta2 = BETAS.get(first.rule, (0.0, 0.0))
        betas = beta1, min(beta2, first.longest_memory_)
        shown = {"momentum": first.momentum} if first.rule == "sgd" else {"betas": betas}
        learned = [parameter for name, parameter in network.named_parameters() if name in names]
        super().__init__(learned, {"lr": first.lr, "weight_decay": first.weight_decay, **shown})
        self.weights, self.ownership = network.flatten(), network.ownership()
        self.gradient = torch.zeros_like(self.weights)
        self.rule, self.betas = first.rule, betas
        self.momentum = self._setting([each.momentum for each in optimizers])
        self.clip = self._setting([each.clip or math.inf for each in optimizers])
        self.weight_decay = self._setting([each.weight_decay for each in optimizers])
        self.clips, self.decays = (any(getattr(each, key) for each in optimizers) for key in ("clip", "weight_decay"))
        rates = {each: each.learning_rate(np.arange(max_epochs + 1), max_epochs) for each in set(optimizers)}
        by_member = [rates[each] for each in (optimizers if len(rates) > 1 else optimizers[:1])]
        self.learning_rates = self.weights.new_tensor(np.column_stack(by_member))  # [epochs, members or 1]
        self.iteration = torch.zeros(1, dtype=torch.long, device=self.weights.device)  # the epochs that are finished
        self.scheduled = first.lr  # what the group's `lr` is in this epoch, unless a callback changes it
        self.rate_factor = 1.0  # by which one has

        self.mean = torch.zeros_like(self.weights)  # for sgd, the velocity
        self.square = torch.zeros_like(self.weights[: 0 if self.rule == "sgd" else None])
        self.steps = self.weights.new_zeros(())

        self.gradient_views: dict[Tensor, Tensor] = {}  # of each parameter that is learned
        self.penalties: list[tuple[Tensor, Tensor, Tensor]] = []  # a piece of the gradient, its weights and λ/patients
        self.learned: list[int] = []
        self.lr_scales: dict[int, float] = {}
        gradients, weights = self.ownership.pieces(self.gradient), self.ownership.pieces(self.weights)
        for number, (name, parameter) in enumerate(network.named_parameters()):
            if name not in names:
                continue
            self.learned.append(number)
            self.gradient_views[parameter] = gradients[number].view_as(parameter)
            if (penalty := torch.as_tensor(network.penalty(name), dtype=torch.float32)).any():
                by_member_penalty = (penalty.to(patients.device) / patients).expand(len(optimizers))
                by_row = by_member_penalty[self.ownership.owners[number], None]
                self.penalties.append((gradients[number], weights[number], by_row))
            if network.lr_scale(name) != 1:
                self.lr_scales[number] = network.lr_scale(name)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add the group with the default settings. Torch's own method imports its compiler, which takes a second."""
        self.param_groups.append(self.defaults | param_group)

    def tensors(self) -> dict[str, Tensor]:
        """Return the tensors that change in training."""
        return {"weights": self.weights, "mean": self.mean, "square": self.square, "steps": self.steps}

    def rates(self, iteration: Tensor) -> Tensor:
        """Return the learning rates [members or 1] after `iteration` [1] finished epochs."""
        rates = self.learning_rates.index_select(0, iteration)[0]
        return rates if self.rate_factor == 1 else rates * self.rate_factor

    def accumulate(self, cost: Tensor) -> None:
        """Add the cost's gradient to each parameter's `grad`, which is a view of the flat `gradient`."""
        parameters = [parameter for parameter in self.gradient_views if parameter.requires_grad]
        for parameter, found in zip(parameters, _gradients(cost, parameters), strict=True):
            if parameter.grad is None:
                parameter.grad = self.gradient_views[parameter].copy_(found)
            else:
                parameter.grad.add_(found)

    def collect(self) -> None:
        """Bring into the flat `gradient` any `grad` that a callback has replaced or removed."""
        for parameter, view in self.gradient_views.items():
            if parameter.grad is None:
                view.zero_()
            elif parameter.grad is not view:
                parameter.grad = view.copy_(parameter.grad)

    def set_gradient(self, cost: Tensor) -> None:
        """Make the flat `gradient` that of the cost and the penalties, for an `update` that no callback sees."""
        views = self.gradient_views
        for view, found in zip(views.values(), _gradients(cost, list(views)), strict=True):
            view.copy_(found)
        self.add_penalties()

    def add_penalties(self) -> None:
        for gradient, weights, penalty in self.penalties:
            gradient.addcmul_(weights, penalty)

    def clip_norms(self, limit: Tensor | float) -> None:
        """Scale down the gradient of each member whose norm is over the limit, which is one number or [members]."""
        self.ownership.scale_(self.gradient, (limit / self.ownership.norms(self.gradient)).clamp_max(1))

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Call the closure that computes the gradient, and update every parameter that then has a `grad`."""
        loss = closure() if closure else None
        self.collect()
        self.rate_factor = self.param_groups[0]["lr"] / self.scheduled
        pairs = zip(self.learned, self.gradient_views, strict=True)
        self.update(frozen=[number for number, parameter in pairs if parameter.grad is None])
        return loss

    def update(self, frozen: Sequence[int] = ()) -> None:
        """Clip each member's `gradient`, and update the weights of all parameters but the `frozen` ones."""
        if self.clips:
            self.clip_norms(self.clip)
        direction = self._nesterov() if self.rule == "sgd" else self._adam()
        if self.decays or self.lr_scales:
            self._decay_and_scale(direction)
        for number in frozen:
            self.ownership.pieces(direction)[number].zero_()
        self.ownership.scale_(direction, self.rates(self.iteration))
        self.weights.sub_(direction)

    def _adam(self) -> Tensor:
        """Return Adam's direction (Kingma and Ba 2015, algorithm 1). With β1 = 0 it is a bias-corrected RMSprop."""
        first, second = self.betas
        self.steps += 1
        self.mean.lerp_(self.gradient, 1 - first)
        self.square.mul_(second).addcmul_(self.gradient, self.gradient, value=1 - second)
        scale = (self.square / (1 - second**self.steps)).sqrt_().add_(ADAM_EPSILON).mul_(1 - first**self.steps)
        return torch.div(self.mean, scale, out=scale)

    def _nesterov(self) -> Tensor:
        """Return the direction of SGD with Nesterov momentum. Without momentum it is the gradient itself."""
        self.ownership.scale_(self.mean, self.momentum)
        direction = self.mean.add_(self.gradient).clone()
        self.ownership.scale_(direction, self.momentum)
        return direction.add_(self.gradient)

    def _decay_and_scale(self, direction: Tensor) -> None:
        """Add AdamW's weight decay (Loshchilov and Hutter 2019), and apply the parameters' own learning rates."""
        pieces, weights = self.ownership.pieces(direction), self.ownership.pieces(self.weights)
        decay = self.ownership.by_row(self.weight_decay.expand(self.ownership.members))
        for number in self.learned if self.decays else ():
            pieces[number].addcmul_(weights[number], decay[number])
        for number, scale in self.lr_scales.items():
            pieces[number].mul_(scale)

    def _setting(self, values: list[float]) -> Tensor:
        return self.weights.new_tensor(values if len(set(values)) > 1 else values[:1])


def _gradients(cost: Tensor, parameters: list[Tensor]) -> Sequence[Tensor]:
    """Return the cost's gradient by each parameter, with zeros for one that the cost does not depend on."""
    return torch.autograd.grad(cost, parameters, materialize_grads=True)
