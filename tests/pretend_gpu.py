"""A GPU for machines without one. It computes on the CPU, and refuses to mix devices wherever CUDA would.

It finds tensors that were left behind. It says nothing of speed, memory, rounding or CUDA's own kernels.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace
from typing import ClassVar
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
FOLLOW_THE_FIRST = {"copy_", "new_tensor", "view_as", "expand_as", "__getitem__"}
NOT_COMPUTED = {"__set__", "_parse_to", "_has_compatible_shallow_copy_type"}
READS = {
    "item",
    "tolist",
    "__bool__",
    "__int__",
    "__float__",
    "__index__",
    "nonzero",
    "unique",
    "bincount",
    "new_tensor",
}
ANSWERS = {
    "is_available": True,
    "is_bf16_supported": True,
    "device_count": 1,
    "get_device_capability": (7, 5),
    "get_device_name": "pretend",
    "get_arch_list": ["sm_75"],
    "mem_get_info": (2**32, 2**32),
    **dict.fromkeys(("memory_reserved", "memory_allocated"), 0),
    "get_rng_state": torch.zeros(1, dtype=torch.uint8),
    "is_current_stream_capturing": False,
    **dict.fromkeys(("set_device", "set_rng_state", "manual_seed_all")),
}
STREAMS = ("Stream", "stream", "current_stream", "check_error")  # they do nothing, since nothing is queued
REGISTERED = set()  # the addresses of memory that is pinned in place
RUNTIME = SimpleNamespace(
    cudaHostRegister=lambda address, *_: REGISTERED.add(address), cudaHostUnregister=REGISTERED.discard
)


def storage_of(tensor):
    while torch._C._functorch.is_batchedtensor(tensor):  # inside vmap
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def is_pinned(tensor):
    return hasattr(tensor.untyped_storage(), "is_pinned_there") or tensor.untyped_storage().data_ptr() in REGISTERED


def is_there(tensor):
    """The mark is on the storage, so views and `.data =` carry it."""
    return hasattr(storage_of(tensor), "is_there")


def tensors_in(values):
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor)]


def waits(name, args, kwargs, given):
    """Whether CUDA would make the host wait: for a value, for a shape that depends on values, or for a plain copy."""
    if name in ("to", "cpu"):
        there = Devices.moved(args[0], *(args[1:] if name == "to" else [CPU]), **kwargs)[1]
        is_queued = there and kwargs.get("non_blocking") and is_pinned(args[0])
        return there != is_there(args[0]) and not is_queued
    if name in ("tensor", "as_tensor"):
        return torch.device(kwargs.get("device") or CPU).type == "cuda" and not any(map(is_there, given))
    if not given or not is_there(given[0]):
        return name == "copy_" and is_there(given[1])
    if name in ("__getitem__", "__setitem__"):
        return any(
            isinstance(index, np.ndarray | list)
            or (isinstance(index, torch.Tensor) and (index.dtype == torch.bool or not is_there(index)))
            for index in (args[1] if isinstance(args[1], tuple) else [args[1]])
        )
    return name in READS or (name == "copy_" and not is_there(given[1]))


class Devices(TorchFunctionMode):
    """`computed` counts the operations on the GPU, and `waits` names those for which the host would have waited."""

    computed = 0
    waits: ClassVar[list[str]] = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        given = tensors_in((args, kwargs))
        there = any(map(is_there, given))
        if name == "__get__" and (asked := function.__self__.__name__) in ("device", "is_cuda", "is_cpu"):
            return {"device": GPU if there else CPU, "is_cuda": there, "is_cpu": not there}[asked]
        if name in NOT_COMPUTED:
            return function(*args, **kwargs)
        if name == "pin_memory":
            pinned = args[0].clone()
            pinned.untyped_storage().is_pinned_there = True
            return pinned
        if waits(name, args, kwargs, given):
            Devices.waits.append(name)
        if name in ("to", "cpu"):
            result, there = self.moved(args[0], *(args[1:] if name == "to" else [CPU]), **kwargs)
        else:
            if there:
                self.check(name, given, kwargs)
                Devices.computed += 1
            there = is_there(given[0]) if name in FOLLOW_THE_FIRST else there
            if kwargs.get("device") is not None:
                there, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", CPU
            result = function(*args, **kwargs)
            if there and name == "as_tensor":
                result = result.clone()
        for tensor in tensors_in(result) if there else ():
            storage_of(tensor).is_there = True
        return result

    @staticmethod
    def moved(tensor, *args, copy=False, **kwargs):
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        there = any(map(is_there, tensors_in(args))) or (device.type == "cuda" if device else is_there(tensor))
        return tensor.to(dtype=dtype, copy=copy or there != is_there(tensor)), there

    @staticmethod
    def check(name, given, kwargs):
        if name in ("numpy", "__array__"):
            raise TypeError("a tensor on the GPU cannot become an array")
        if kwargs.get("generator") is not None:
            raise RuntimeError(f"{name} draws on the GPU from a generator on the CPU")
        if name == "__getitem__":
            bound = given[:1]
        elif name == "__setitem__":
            bound = [given[0], given[-1]]
        else:
            bound = [] if name in FOLLOW_THE_FIRST else [each for each in given if each.dim()]
        if not all(map(is_there, bound)):
            raise RuntimeError(f"{name} was given tensors on two devices")


@contextmanager
def pretend_gpu():
    """Yields a function that says how many operations have run on it."""
    submit, before = ThreadPoolExecutor.submit, Devices.computed

    def in_thread(work, *args, **kwargs):
        with Devices():
            return work(*args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        for name, answer in ANSWERS.items():
            patch.setattr(torch.cuda, name, lambda *args, answer=answer, **kwargs: answer)
        for name in STREAMS:
            patch.setattr(torch.cuda, name, MagicMock())
        patch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: None)
        patch.setattr(torch.cuda, "cudart", lambda: RUNTIME)
        patch.setattr("survcli.training.table_fit.CudaGraphStep", lambda step: step)
        patch.setattr(torch.accelerator, "current_accelerator", lambda *args, **kwargs: None)
        patch.setattr(torch.backends.cudnn, "is_acceptable", lambda tensor: False)
        patch.setattr(ThreadPoolExecutor, "submit", lambda pool, *args, **kw: submit(pool, in_thread, *args, **kw))
        with Devices():
            yield lambda: Devices.computed - before
