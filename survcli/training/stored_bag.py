"""A large bag can be multiplied by a matrix as it is stored, without a standardised copy in single precision.

On a CPU, making that copy and keeping it for the gradient cost more than a narrow product itself.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class StoredBag:
    """This stands for a case's standardised embeddings, [patches, width], in `left @ bag` and `left @ bag.T`.

    `chunks` yields them before standardisation, some patches at a time, and is called again for the gradient.
    `squares` [patches] is each standardised patch's squared length.
    """

    chunks: Callable[[], Iterator[Tensor]]
    center: Tensor
    scale: Tensor
    squares: Tensor
    is_transposed: bool = False

    def __len__(self) -> int:
        return len(self.squares)

    @property
    def T(self) -> "StoredBag":  # noqa: N802
        return replace(self, is_transposed=not self.is_transposed)

    def __rmatmul__(self, left: Tensor) -> Tensor:
        return _Product.apply(left.float(), self)

    @torch.autocast("cpu", enabled=False)
    def times(self, left: Tensor) -> Tensor:
        """Return `left @ self` without a gradient. The small factor is standardised instead of the bag."""
        rows = left.reshape(-1, left.shape[-1])
        if self.is_transposed:
            rows = rows / self.scale
            product = torch.cat([(chunk @ rows.T).T for chunk in self.chunks()], 1) - (rows @ self.center)[:, None]
        else:
            product = -rows.sum(1, keepdim=True) * self.center
            for chunk in self.chunks():
                product.addmm_(rows[:, : len(chunk)], chunk)
                rows = rows[:, len(chunk) :]
            product /= self.scale
        return product.reshape(*left.shape[:-1], -1)


class _Product(torch.autograd.Function):
    """This is `left @ bag`. Under vmap, all members' rows make one product."""

    @staticmethod
    def forward(left: Tensor, bag: StoredBag) -> Tensor:
        return bag.times(left)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, StoredBag], output: Tensor) -> None:
        ctx.bag = inputs[1]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.bag.T.times(gradient), None

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int, None], left: Tensor, bag: StoredBag) -> tuple[Tensor, int]:
        return left.movedim(in_dims[0], 0) @ bag, 0
