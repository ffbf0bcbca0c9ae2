"""Every network is a population: many independent members that one forward pass computes together."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from survcli.cohort import Flags
from survcli.losses.base import Loss
from survcli.training.settings import Optimizer

DEVIATION_SCALE = 0.1


class Network(nn.Module):
    """Maps covariates [patients, inputs] to outputs [members, patients, outputs].

    No member's output may depend on another's weights. Whatever a member learns is a parameter, even if no
    gradient reaches it. The output bias lives here, because it also holds the loss's shared outputs.
    """

    def __init__(self, members: int, loss: Loss) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(members, 1, loss.outputs + loss.shared_outputs))
        # Without an intercept its gradient is rounding error, which Adam would scale up to full steps.
        self.bias.requires_grad_(loss.has_intercept)
        self.shared_outputs = loss.shared_outputs

    @abstractmethod
    def body(self, x: Tensor, rows: Tensor | None) -> Tensor:
        """The outputs that depend on the covariates, without a bias.

        In training, `rows` [members or 1, patients] is 1 for the patients that a member may learn from.
        """

    def owner(self, name: str) -> Tensor:
        """The member that each row of a parameter belongs to."""
        return torch.arange(len(self.bias))

    def penalty(self, name: str) -> Tensor | float:
        """λ of each member, where λ/2 × the parameter's sum of squares is added to its summed cost."""
        return 0.0

    def forward(self, x: Tensor, rows: Tensor | None = None) -> Tensor:
        return self.with_bias(self.body(x, rows))

    def with_bias(self, outputs: Tensor) -> Tensor:
        if self.shared_outputs:
            outputs = nn.functional.pad(outputs, (0, self.shared_outputs))
        return outputs + self.bias

    def flatten(self) -> tuple[Tensor, Tensor]:
        """Make every parameter a view of one vector; return it with the member that owns each element."""
        weights = parameters_to_vector(self.parameters()).detach()
        vector_to_parameters(weights, self.parameters())
        owners = [
            self.owner(name).repeat_interleave(p.numel() // len(self.owner(name)))
            for name, p in self.named_parameters()
        ]
        return weights, torch.cat(owners).to(weights.device)

    def penalties(self) -> Tensor:
        """λ of each element of the flat vector."""
        pieces = []
        for name, parameter in self.named_parameters():
            by_member = torch.as_tensor(self.penalty(name), dtype=torch.float32).expand(len(self.bias))
            pieces.append(by_member[self.owner(name)].repeat_interleave(parameter.numel() // len(self.owner(name))))
        return torch.cat(pieces).to(self.bias.device)

    def load_members(self, members: Sequence[Tensor]) -> None:
        """Take each member's weights, as the vector that it has when alone."""
        weights, owner = self.flatten()
        weights[owner.argsort(stable=True)] = torch.cat(list(members)).to(weights)


class Architecture(Protocol):
    """The settings of one network."""

    @property
    def family(self) -> Hashable:
        """Members of one family can share a `Network`."""

    @property
    def units(self) -> int:
        """The hidden units of one member, which decide how much memory it takes."""

    def network(self, members: Sequence["Member"], inputs: int, loss: Loss) -> Network:
        """A population of this family, with each member at its initial weights."""


@dataclass(frozen=True)
class Member:
    architecture: Architecture
    optimizer: Optimizer
    seed: tuple[int, ...]
    stop: int | None = None  # its last iteration, if before the trainer's
    held_out: Flags | None = None  # training rows that it is watched on, and does not learn from

    def rng(self) -> np.random.Generator:
        """The same stream of numbers whichever population the member is in."""
        return np.random.default_rng(self.seed)


def output_mixing(loss: Loss) -> Tensor:
    """From a last layer's columns to the outputs. Several outputs also share one column along the loss's
    direction, so that an effect on all of them is learned once."""
    own = torch.eye(loss.outputs)
    return own if loss.outputs == 1 else torch.vstack([torch.tensor(loss.direction), own * DEVIATION_SCALE])


def initial_weights(streams: Sequence[np.random.Generator], shape: tuple[int, ...], sd: float) -> nn.Parameter:
    """Normal draws, [members, *shape], each member's from its own stream."""
    return nn.Parameter(torch.tensor(np.array([stream.normal(0, sd, shape) for stream in streams])).float())
