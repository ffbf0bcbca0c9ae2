"""A CUDA graph replays a training step by launching all its kernels with one call."""

from collections.abc import Callable

import torch

WARM_UP_CALLS = 3


class CudaGraphStep:
    """This calls `step` eagerly to warm up, and then replays it. `step` must work in place on fixed tensors."""

    def __init__(self, step: Callable[[], None]) -> None:
        self.step, self.calls = step, 0
        self.graph, self.stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def __call__(self) -> None:
        self.calls += 1
        if self.calls <= WARM_UP_CALLS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                self.step()
            torch.cuda.current_stream().wait_stream(self.stream)
            return
        if self.calls == WARM_UP_CALLS + 1:
            with torch.cuda.graph(self.graph, stream=self.stream):  # records the step without running it
                self.step()
        self.graph.replay()
