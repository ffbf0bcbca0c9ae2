"""`model=mlp` has one hidden layer of H sigmoid units, f(z) = Σ v·σ(w·z + b) + c."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from survcli.errors import counted
from survcli.losses.base import Loss
from survcli.models.layers import DenseLayer
from survcli.models.neural import Hidden, NeuralEstimator
from survcli.training.network import Member, Network, output_mixing

OUTPUT_WEIGHT_SD = 0.1
ACTIVATIONS_PER_CPU_BLOCK = 2**19  # few enough for a block of patients to stay in the CPU's cache
MIN_BLOCK = 128


class Mlp(NeuralEstimator):
    has_one_hidden_layer = True

    hidden: Hidden

    @property
    def label(self) -> str:
        return f"a network with {counted(self.hidden, 'hidden unit')}"

    @property
    def details(self) -> str:
        return "sigmoids"

    @property
    def units(self) -> int:
        return self.hidden

    @property
    def family(self) -> Hashable:
        return Mlp  # every width shares one layer

    @property
    def search_space(self) -> dict[str, Any]:
        steps = {"optimizer.lr": {"low": 0.01, "high": 0.1, "log": True}}  # sigmoid units learn slowly
        return super().search_space | steps | {"model.hidden": {"low": 1, "high": 32, "log": True}}

    def network(self, members: Sequence[Member], inputs: int, loss: Loss) -> Network:
        return OneHiddenLayer(members, inputs, loss)


class OneHiddenLayer(Network):
    """The hidden units of all members are the rows of one matrix, so that no member is padded."""

    same_in_training = is_replayable = is_portable = True
    activation = "sigmoid"  # or smooth_abs

    unit_owner: Tensor  # the member that each unit belongs to
    first_unit: Tensor  # the row at which each member's units start
    mixing: Tensor

    def __init__(self, members: Sequence[Member], inputs: int, loss: Loss) -> None:
        super().__init__(len(members), loss)
        widths = torch.tensor([member.architecture.units for member in members])
        self.register_buffer("unit_owner", torch.repeat_interleave(widths), persistent=False)
        self.register_buffer("first_unit", widths.cumsum(0) - widths, persistent=False)
        self.register_buffer("mixing", output_mixing(loss), persistent=False)
        draws = [m.rng().standard_normal((m.architecture.units, inputs + 1 + len(self.mixing))) for m in members]
        hidden, output = torch.tensor(np.vstack(draws)).float().split([inputs + 1, len(self.mixing)], 1)
        self.hidden = nn.Parameter(hidden / (inputs + 1) ** 0.5)  # the last column is b
        self.output = nn.Parameter(output * OUTPUT_WEIGHT_SD)

    def owner(self, name: str) -> Tensor:
        return super().owner(name) if name == "bias" else self.unit_owner.cpu()

    def unit_weights(self) -> Tensor:
        """Return each unit's w and then its b, [units, inputs + 1]."""
        return self.hidden

    def dense_layers(self, member: int) -> list[DenseLayer]:
        own, weights = self.unit_owner == member, self.unit_weights()
        hidden = weights[own, :-1], weights[own, -1], self.activation
        return [hidden, ((self.output[own] @ self.mixing).T, None, "none")]

    def body(self, x: Tensor, rows: Tensor | None) -> Tensor:
        x = nn.functional.pad(x, (0, 1), value=1.0)
        size = len(x) if x.is_cuda else max(MIN_BLOCK, ACTIVATIONS_PER_CPU_BLOCK // len(self.hidden))
        layer = (self.unit_weights(), self.output @ self.mixing, self.unit_owner, self.first_unit, self.activation)
        blocks = [_SumOfUnits.apply(block, *layer) for block in x.split(size)]
        return blocks[0] if len(blocks) == 1 else torch.cat(blocks, 1)


class _SumOfUnits(torch.autograd.Function):
    """Compute Σ v·σ(w·x) over each member's units. This gradient reads memory half as often as autograd's would."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, v: Tensor, owner: Tensor, first_unit: Tensor, kind: str) -> Tensor:
        sums_of_inputs = w @ x.T  # [units, patients]
        if kind == "sigmoid":
            active, slope = sums_of_inputs.sigmoid_(), None
        else:
            root = torch.addcmul(w.new_ones(()), sums_of_inputs, sums_of_inputs).sqrt_()
            slope = sums_of_inputs.div_(root)
            active = root.sub_(1)
        ctx.save_for_backward(x, active, slope, v, owner)
        units = torch.arange(len(w), device=w.device)
        sums = [
            nn.functional.embedding_bag(units, active, first_unit, mode="sum", per_sample_weights=weights)
            for weights in v.T.contiguous()
        ]
        return sums[0][..., None] if len(sums) == 1 else torch.stack(sums).permute(1, 2, 0)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, Tensor, Tensor, None, None, None]:
        x, active, slope, v, owner = ctx.saved_tensors
        by_w, by_v = x.new_zeros(len(v), x.shape[1]), torch.empty_like(v)
        for output, gradient in enumerate(upstream.unbind(-1)):
            gradient = gradient.index_select(0, owner)
            if slope is None:  # a sigmoid's is σ(1 − σ)
                by_v[:, output] = gradient.mul_(active).sum(1)
                gradient.addcmul_(gradient, active, value=-1)
            else:
                by_v[:, output] = torch.linalg.vecdot(gradient, active)
                gradient.mul_(slope)
            by_w.addcmul_((x.T @ gradient.T).T, v[:, output, None])  # on a CPU, twice as fast as gradient @ x
        return None, by_w, by_v, None, None, None
