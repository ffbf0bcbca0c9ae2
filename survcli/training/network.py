"""Every network is a population: many independent members that one forward pass computes together."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from survcli.arrays import Flags, Floats
from survcli.errors import InputError
from survcli.losses.base import Loss
from survcli.outcomes import Outcome
from survcli.stats.concordance import harrell_c
from survcli.training.settings import Optimizer

DEVIATION_SCALE = 0.1


class Ownership:
    """A population's weights are one flat vector. This applies a value for each member to that member's weights.

    Each parameter is a piece of the vector, [rows, columns], and each of its rows belongs to one member.
    Values are broadcast along the rows, so nothing is stored for each weight.
    """

    def __init__(self, members: int, owners: Sequence[Tensor], sizes: Sequence[int]) -> None:
        """`owners` gives the member of each row of each parameter, and `sizes` each parameter's number of weights."""
        self.members, self.owners, self.sizes = members, owners, list(sizes)
        in_order = torch.arange(members)
        self.is_one_each = [torch.equal(owner.cpu(), in_order) for owner in owners]

    def pieces(self, flat: Tensor) -> list[Tensor]:
        """Return a view [rows, columns] of each parameter's part of a flat vector."""
        return [piece.view(len(owner), -1) for piece, owner in zip(flat.split(self.sizes), self.owners, strict=True)]

    def by_row(self, values: Tensor) -> list[Tensor]:
        """Turn `values` [members] into a column [rows, 1] for each parameter."""
        column = values[:, None]
        pairs = zip(self.owners, self.is_one_each, strict=True)
        return [column if is_one_each else column.index_select(0, owner) for owner, is_one_each in pairs]

    def scale_(self, flat: Tensor, factors: Tensor) -> None:
        """Multiply each member's weights by its factor, in place. `factors` is [members], or [1] for all of them."""
        if len(factors) == 1:
            flat.mul_(factors)
            return
        for piece, factor in zip(self.pieces(flat), self.by_row(factors), strict=True):
            piece.mul_(factor)

    def copy_(self, target: Tensor, source: Tensor, chosen: Tensor) -> None:
        """Copy the weights of the `chosen` members, [members], from one flat vector to another."""
        if self.members == 1:
            torch.where(chosen, source, target, out=target)
            return
        for old, new, rows in zip(self.pieces(target), self.pieces(source), self.by_row(chosen), strict=True):
            torch.where(rows, new, old, out=old)

    def norms(self, flat: Tensor) -> Tensor:
        """Return the Euclidean norm of each member's weights, [members]."""
        if self.members == 1:
            return flat.norm()[None]
        squares = flat.new_zeros(self.members)
        for piece, owner, is_one_each in zip(self.pieces(flat), self.owners, self.is_one_each, strict=True):
            by_row = piece.square().sum(1)
            squares = squares + by_row if is_one_each else squares.index_add(0, owner, by_row)
        return squares.sqrt()

    def of_each_weight(self) -> Tensor:
        """Return the member of each weight, [weights], on the CPU."""
        pairs = zip(self.owners, self.sizes, strict=True)
        return torch.cat([owner.cpu().repeat_interleave(size // len(owner)) for owner, size in pairs])


class Network(nn.Module):
    """A network maps covariates [patients, inputs] to outputs [members, patients, outputs].

    No member's output may depend on another's weights. Whatever a member learns must be a parameter, even if no
    gradient reaches it. The output bias lives here, because it also holds the loss's shared outputs.
    """

    same_in_training = False  # if `rows` never changes the outputs, one forward pass can both validate and train
    is_replayable = False  # if every call launches the same kernels and reads nothing back, it can be a CUDA graph
    is_batched = True  # if it is written for a whole population, all its epochs can run in one of Lightning's steps
    is_portable = False  # if each member is a `linear_term` plus `dense_layers`, the calculator can compute it
    input_limit: float | None = None  # to within which of zero it first clips its inputs

    def __init__(self, members: int, loss: Loss) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(members, 1, loss.outputs + loss.shared_outputs))
        # Without an intercept its gradient is rounding error, which Adam would scale up to full steps.
        self.bias.requires_grad_(loss.has_intercept)
        self.shared_outputs = loss.shared_outputs

    @abstractmethod
    def body(self, x: Tensor, rows: Tensor | None) -> Tensor | tuple[Tensor, Tensor]:
        """Return the outputs without their bias, [members, patients, outputs], for `x` [patients, inputs].

        In training, `rows` [members or 1, patients] is 1 for the patients that a member may learn from. Outside
        training it is None. An auxiliary loss [members] may follow the outputs. It is added to each member's mean cost
        of a patient, in training only.
        """

    def owner(self, name: str) -> Tensor:
        """Return the member that each row of the named parameter belongs to, [rows]."""
        return torch.arange(len(self.bias))

    def penalty(self, name: str) -> Tensor | float:
        """Return the named parameter's L2 coefficient λ, as one number or as [members].

        λ/2 times the parameter's sum of squares is added to the member's cost, which is a sum over patients.
        """
        return 0.0

    def lr_scale(self, name: str) -> float:
        """Return the factor by which the named parameter's learning rate is multiplied."""
        return 1.0

    def linear_term(self) -> Tensor | None:
        """Return the weights of any term that skips the layers, [members, outputs, inputs]."""
        return None

    def dense_layers(self, member: int) -> list[tuple[Tensor, Tensor | None, str]]:
        """Return each of a member's layers: its weights [outputs, inputs], any shifts [outputs], and its activation."""
        return []

    def forward(self, x: Tensor, rows: Tensor | None = None) -> Tensor | tuple[Tensor, Tensor]:
        """Return the outputs, and in training any auxiliary loss."""
        result = self.body(x, rows)
        if isinstance(result, Tensor):
            return self.with_bias(result)
        outputs, auxiliary = result
        if rows is None:
            return self.with_bias(outputs)
        if getattr(auxiliary, "shape", None) != (len(self.bias),):
            raise InputError(
                f"the auxiliary loss of {type(self).__name__} must be a tensor of shape [members].\n"
                "Average it over each member's own `rows`, and not over the members."
            )
        return self.with_bias(outputs), auxiliary

    def with_bias(self, outputs: Tensor) -> Tensor:
        """Append the loss's shared outputs to the result of `body`, and add the bias."""
        if self.shared_outputs:
            outputs = nn.functional.pad(outputs, (0, self.shared_outputs))
        return outputs + self.bias

    def flatten(self) -> Tensor:
        """Make every parameter a view of one vector, and return that vector."""
        weights = parameters_to_vector(self.parameters()).detach()
        vector_to_parameters(weights, self.parameters())
        return weights

    def ownership(self) -> Ownership:
        """Return which member each part of the flat vector belongs to."""
        owners = [self.owner(name).to(self.bias.device) for name, _ in self.named_parameters()]
        return Ownership(len(self.bias), owners, [parameter.numel() for parameter in self.parameters()])

    def split_members(self, weights: Tensor) -> Sequence[Tensor]:
        """Split a flat vector on the CPU into the one that each member would have in a population of one."""
        owner = self.ownership().of_each_weight()
        return weights[owner.argsort(stable=True)].split(owner.bincount().tolist())

    def load_members(self, members: Sequence[Tensor]) -> None:
        """Load each member's weights, in the form that `split_members` returns."""
        weights, order = self.flatten(), self.ownership().of_each_weight().argsort(stable=True)
        weights[order] = torch.cat(list(members)).to(weights)


class Architecture(Protocol):
    """An architecture holds the settings of one network, and builds populations of it."""

    @property
    def family(self) -> Hashable:
        """Return a key that is equal for architectures whose members can share a `Network`."""

    @property
    def units(self) -> int:
        """Return the number of hidden units of one member, from which its memory is estimated."""

    def network(self, members: Sequence["Member"], inputs: int, loss: Loss) -> Network:
        """Build a population of this family, with each member at its initial weights."""


@dataclass(frozen=True)
class Member:
    """A member is one network of a population, such as one restart, one fold or one trial of a search."""

    architecture: Architecture
    optimizer: Optimizer
    seed: tuple[int, ...]
    stop: int | None = None  # its last iteration, if before the trainer's
    held_out: Flags | None = None  # [training rows], those that it is validated on and does not learn from

    def rng(self) -> np.random.Generator:
        """Return a new generator, which gives the same numbers whichever population the member is in."""
        return np.random.default_rng(self.seed)


def output_mixing(loss: Loss) -> Tensor:
    """Return the matrix [columns, outputs] that maps a last layer's columns to the loss's outputs.

    If a cause has several outputs, one column moves them all along the loss's direction, so that a common effect is
    learned once. Each other column is one output's deviation from it.
    """
    own = torch.eye(loss.outputs)
    if loss.outputs == len(loss.directions):
        return own
    return torch.vstack([torch.tensor(loss.directions).float(), own * DEVIATION_SCALE])


def initial_weights(streams: Sequence[np.random.Generator], shape: tuple[int, ...], sd: float) -> nn.Parameter:
    """Return a parameter [members, *shape] of normal draws, each member's from its own generator."""
    return nn.Parameter(torch.tensor(np.array([stream.normal(0, sd, shape) for stream in streams])).float())


def concordance_of(loss: Loss, outputs: Floats, outcome: Outcome) -> float:
    """Return Harrell's C of one network's `outputs` [patients, outputs] during training, or NaN if it has diverged."""
    if not np.isfinite(outputs).all():
        return np.nan
    if loss.risk_time_ is not None:  # its risk is read from its curves
        loss = loss.calibrate(outputs, outcome)
    return harrell_c(outcome, loss.risk(outputs))
