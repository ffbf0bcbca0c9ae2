"""Decoding patches, and the program of a process that does it for a GPU. It imports no torch, so it starts quickly."""

import mmap
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection

import numpy as np

from survcli.arrays import Indices
from survcli.data.slides import patch_file


def decoded(jpeg: bytes, out: np.ndarray | None = None) -> np.ndarray:
    from imagecodecs import jpeg8_decode  # embeddings need no such library

    return jpeg8_decode(jpeg, out=out)


def decode(slides: np.ndarray, starts: Sequence[Indices], sample: Indices, images: np.ndarray) -> None:
    """Fill `images` [patches, side, side, 3] with the patches whose case and number the `sample` [patches, 2] gives."""
    for positions, file, patches in patch_file.by_file(slides, starts, *sample.T):
        for position, jpeg in zip(positions, patch_file.read(file, patches), strict=True):
            decoded(jpeg, images[position])


def shared_array(descriptor: int, shape: tuple[int, ...]) -> np.ndarray:
    """Return an open file's bytes as an array, whose changes every process that has the file sees."""
    return np.frombuffer(mmap.mmap(descriptor, 0), np.uint8).reshape(shape)


def serve(pipe: Connection, memory: int) -> None:
    """Decode each piece that is asked for into the shared memory, until the parent's end of the pipe closes."""
    with suppress(AttributeError, OSError):  # asks Linux not to interrupt the process that drives the GPU for this one
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    with suppress(EOFError, ConnectionError):
        fill, shape = pipe.recv()
        ring = shared_array(memory, shape)
        while True:
            slot, start, piece = pipe.recv()
            try:
                fill(piece, ring[slot, start : start + len(piece)])
            except Exception as error:
                pipe.send(error)
            else:
                pipe.send(None)


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), int(sys.argv[2]))
