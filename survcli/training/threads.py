"""How many of the CPU's threads torch uses."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

FLOATS_PER_THREAD = 2**21  # with less work than this, a further thread costs more than it saves


@contextmanager
def threads_for(floats: int | None) -> Iterator[None]:
    """No more than work of this size can use, or with None all; and afterwards as many as before."""
    available = torch.get_num_threads()
    if floats is not None:
        torch.set_num_threads(max(1, min(available, floats // FLOATS_PER_THREAD)))
    try:
        yield
    finally:
        torch.set_num_threads(available)
