"""This module limits how many of the CPU's threads torch uses."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

FLOATS_PER_THREAD = 2**21  # with less work than this, a further thread costs more than it saves


@contextmanager
def threads_for(floats: int | None) -> Iterator[None]:
    """Use only as many threads as work on this many floats can keep busy, and restore the number afterwards.

    With None, the number is left as it is, and is still restored afterwards.
    """
    available = torch.get_num_threads()
    if floats is not None:
        torch.set_num_threads(max(1, min(available, floats // FLOATS_PER_THREAD)))
    try:
        yield
    finally:
        torch.set_num_threads(available)
