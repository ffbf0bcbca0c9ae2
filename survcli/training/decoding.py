"""Processes decode patches for a GPU, straight into memory from which the GPU copies them while it computes.

Threads would compete for Python's lock with the one that drives the GPU. A `DataLoader` would copy each chunk once
more, needs room in /dev/shm, and fails when SLURM signals its workers before a requeue.
"""

import math
import os
import signal
import subprocess
import tempfile
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import cycle
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

from survcli.errors import FitError
from survcli.process import start_module
from survcli.training import decoder

Decode = Callable[[Any, np.ndarray], None]  # fills an array with the patches of a sample, and can be pickled

PIECE = 32  # patches; several processes share a chunk, so that a stream's first chunk comes soon
AHEAD = 3  # the pieces that each process is given in advance
IN_TRANSIT = 2  # the chunks that may be on their way to the GPU
MAX_BYTES = 2**30  # of pinned memory, unless the fewest slots need more
PORTABLE = 1  # CUDA's flag for memory that every GPU may read


class Decoders:
    """These processes fill a ring of slots in turn. A slot has the given `shape`, and holds one chunk of bytes.

    They serve one stream at a time, and end with this object or with their parent.
    """

    def __init__(self, decode: Decode, shape: tuple[int, ...], processes: int, device: torch.device) -> None:
        wanted = math.ceil(processes * AHEAD * PIECE / shape[0])
        slots = IN_TRANSIT + max(1, min(wanted, MAX_BYTES // math.prod(shape) - IN_TRANSIT))
        self.pipes: list[Connection] = []
        self.asked: deque[Connection] = deque()  # the pipes that owe an answer, in order
        self.copies: deque[torch.cuda.Event] = deque()  # the ends of the latest copies
        children: list[subprocess.Popen[bytes]] = []
        weakref.finalize(self, _kill, children, os.getpid())
        with _file_in_memory() as memory:
            memory.truncate(slots * math.prod(shape))
            ring = decoder.shared_array(memory.fileno(), (slots, *shape))
            for _ in range(processes):
                ours, theirs = Pipe()
                with theirs:
                    children.append(_start_decoder(theirs.fileno(), memory.fileno()))
                self.pipes.append(ours)
        for pipe in self.pipes:
            with suppress(ConnectionError):  # `_answer` reports it
                pipe.send((decode, ring.shape))
        self.turns = cycle(self.pipes)
        self.ring, self.device, self.copier = torch.from_numpy(ring), device, torch.cuda.Stream(device)
        runtime = torch.cuda.cudart()
        torch.cuda.check_error(runtime.cudaHostRegister(self.ring.data_ptr(), ring.nbytes, PORTABLE))
        weakref.finalize(self, _unpin, runtime, self.ring, self.copier).atexit = False

    def stream(self, samples: Sequence[Any]) -> Iterator[Tensor]:
        """Yield the bytes of each sample on the GPU. The host never waits for the GPU's computations."""
        while self.asked:  # an earlier stream was left unfinished
            self._answer()
        self._wait_for_copies(but=0)
        ahead = len(self.ring) - IN_TRANSIT
        for number, sample in enumerate(samples[:ahead]):
            self._ask(number, sample)
        for number, sample in enumerate(samples):
            for _ in range(0, len(sample), PIECE):
                if error := self._answer():
                    raise error
            with torch.cuda.stream(self.copier):
                images = self.ring[number % len(self.ring), : len(sample)].to(self.device, non_blocking=True)
            self.copies.append(self.copier.record_event())
            computing = torch.cuda.current_stream(self.device)
            computing.wait_event(self.copies[-1])
            images.record_stream(computing)
            self._wait_for_copies(but=IN_TRANSIT)  # which frees the slot that is filled next
            if number + ahead < len(samples):
                self._ask(number + ahead, samples[number + ahead])
            yield images

    def _wait_for_copies(self, but: int) -> None:
        while len(self.copies) > but:
            self.copies.popleft().synchronize()

    def _ask(self, number: int, sample: Any) -> None:
        for start in range(0, len(sample), PIECE):
            self.asked.append(next(self.turns))
            with suppress(ConnectionError):  # `_answer` reports it
                self.asked[-1].send((number % len(self.ring), start, sample[start : start + PIECE]))

    def _answer(self) -> Exception | None:
        """Wait for the earliest piece that was asked for, and return any error in decoding it."""
        try:
            return self.asked.popleft().recv()
        except (EOFError, ConnectionError) as error:
            raise FitError(
                "a process that decodes patches was killed, perhaps for lack of memory.\n"
                "Give the job more memory, and use survcli resume."
            ) from error


def _file_in_memory() -> IO[bytes]:
    """Return an empty file that has no name. On Linux it is plain memory, which CUDA can pin, outside /dev/shm."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("patches"), "r+b")
    return tempfile.TemporaryFile()


def _start_decoder(pipe: int, memory: int) -> "subprocess.Popen[bytes]":
    """Start a process that Ctrl-C and SLURM's signals do not end, since its parent decides what they mean."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2])
    try:
        return start_module(decoder.__name__, pipe, memory, pass_fds=(pipe, memory))  # which inherits the mask
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _kill(children: list["subprocess.Popen[bytes]"], parent: int) -> None:
    if os.getpid() != parent:
        return
    for child in children:
        child.kill()
    for child in children:
        child.wait()


def _unpin(runtime: Any, ring: Tensor, copier: torch.cuda.Stream) -> None:
    copier.synchronize()
    runtime.cudaHostUnregister(ring.data_ptr())
