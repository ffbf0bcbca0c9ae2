"""This module finds out which device can train, says why a GPU cannot, and gives the rules for working on one."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
from torch import Tensor

from survcli.errors import InputError

if TYPE_CHECKING:
    from survcli.training.settings import Trainer

DRIVER_FOLDER = Path("/proc/driver/nvidia")
OTHER_WHEEL = "Install the build of torch that suits it; the README says which."
FLOATS_PER_THREAD = 2**21  # with less work than this, a further thread costs more than it saves
WARM_UP_CALLS = 3  # of a step, before a CUDA graph records it


class OutOfGpuMemoryError(InputError):
    """A fit did not fit in the GPU's memory."""


def why_no_gpu() -> str | None:
    """Return a sentence that says why torch cannot train on a GPU here, or None if it can."""
    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return _why_too_old()
    if torch.version.cuda is None:
        return f"This build of torch ({torch.__version__}) has no CUDA. {OTHER_WHEEL}"
    if _is_hidden():
        return "CUDA_VISIBLE_DEVICES hides every GPU."
    if not DRIVER_FOLDER.exists() and not complaints:
        return "This machine has no NVIDIA driver."
    try:
        torch.cuda.init()
    except RuntimeError as error:
        cause = str(error).split(". ")[0].rstrip(".")
        cure = f" This build of torch is for CUDA {torch.version.cuda}. {OTHER_WHEEL}" if "too old" in cause else ""
        return f"CUDA did not start: {cause}.{cure}"
    return "torch finds no CUDA device."


def gpu_is_expected() -> bool:
    """Return whether the SLURM job was given a GPU or, outside a job, whether the machine shows one."""
    if "SLURM_JOB_ID" in os.environ:
        asked = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE", "SLURM_GPUS_PER_NODE", "SLURM_GPUS")
        return any(os.environ.get(name) for name in asked)
    return DRIVER_FOLDER.exists() and not _is_hidden()


def describe_device(trainer: "Trainer") -> str:
    """Return the device as users see it and run.json records it, such as 'cpu' or 'cuda (NVIDIA A100)'."""
    name = f"cuda ({torch.cuda.get_device_name()})" if trainer.on_gpu else "cpu"
    return name if trainer.processes == 1 else f"{trainer.processes} × {name}"


def free_bytes() -> int:
    """Return how much of the GPU's memory a new fit could use, including what torch has cached."""
    return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy an array to the device without making the host wait for the work that is queued there."""
    tensor = torch.from_numpy(array)
    if device.type == "cpu":
        return tensor
    return tensor.pin_memory().to(device, non_blocking=True)


@contextmanager
def deterministic(trainer: "Trainer") -> Iterator[None]:
    """Have CUDA add up in a fixed order, so that one seed gives one result. The CPU does so anyway.

    A user's own network may use an operation that has no such kernel. It still trains, and torch warns.
    """
    if not trainer.on_gpu or torch.are_deterministic_algorithms_enabled():
        yield
        return
    options = torch.utils.deterministic
    fills, options.fill_uninitialized_memory = options.fill_uninitialized_memory, False  # type: ignore[attr-defined]
    torch.set_deterministic_debug_mode("warn")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode("default")
        options.fill_uninitialized_memory = fills  # type: ignore[attr-defined]


@contextmanager
def true_float32() -> Iterator[None]:
    """Keep cuDNN from rounding a convolution's inputs to 10 bits (TF32), which makes a score depend on its batch."""
    # Torch refuses to read its older flag, `allow_tf32`, once a caller has set these.
    cudnn = cast(Any, torch.backends.cudnn)
    before = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"
    try:
        yield
    finally:
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = before


@contextmanager
def autocast(precision: str, device: torch.device) -> Iterator[None]:
    """Have a network on patches compute at a value of `trainer.precision`. Only its training may use TF32."""
    exact = nullcontext() if torch.is_grad_enabled() else true_float32()
    with exact, torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16"):
        yield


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


class CudaGraphStep:
    """This calls `step` eagerly to warm up, and then replays it as a CUDA graph, in one launch.

    `step` must work in place on fixed tensors.
    """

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


def _is_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")


def _why_too_old() -> str | None:
    """Return a sentence if the card is older than every one for which this build of torch has kernels."""
    built = [int(name[3:].rstrip("af")) for name in torch.cuda.get_arch_list() if name.startswith("sm_")]
    major, minor = torch.cuda.get_device_capability()
    if not built or 10 * major + minor >= min(built):
        return None
    return (
        f"The {torch.cuda.get_device_name()} has compute capability {major}.{minor}, and this build of torch "
        f"({torch.__version__}) needs {min(built) / 10:.1f}. {OTHER_WHEEL}"
    )
