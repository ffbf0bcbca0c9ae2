"""Large bags take turns in one block of memory, so that a step need not keep a copy of each for its gradient.

On a CPU, fresh memory costs more than reading a bag a second time does.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

Restore = Callable[[], Tensor]


class Workspace:
    """This block of memory holds one standardised bag at a time. It grows to the size of the largest."""

    def __init__(self) -> None:
        self.memory = torch.empty(0)
        self.holder: object = None  # identifies the bag that is in it

    @contextmanager
    def holding(self, bag: Tensor, read: Restore, standardise: Callable[[Tensor, Tensor], Tensor]) -> Iterator[Tensor]:
        """Yield the standardised bag, which is valid inside the block. The gradient gets it again through `read`."""
        token = object()

        def load(bag: Tensor) -> Tensor:
            if len(self.memory) < bag.numel():
                self.memory = torch.empty(bag.numel())
            self.holder = token
            return standardise(bag, self.memory[: bag.numel()].view(bag.shape))

        def restore(*layout: tuple[int, ...] | int) -> Tensor:
            if self.holder is not token:
                load(read())
            return self.memory.as_strided(*layout)

        def pack(tensor: Tensor) -> Restore:
            if tensor.untyped_storage().data_ptr() != self.memory.data_ptr():
                return tensor.detach().detach  # A saved output that kept its graph would never be freed.
            return partial(restore, tensor.shape, tensor.stride(), tensor.storage_offset())

        with saved_tensors_hooks(pack, lambda restored: restored()):
            yield load(bag)
