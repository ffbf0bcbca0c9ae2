"""Checkpoints. A run makes the same fits in the same order each time, so a fit finds its own by its number."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import torch

from survcli.files import replacing

_files: ContextVar[Iterator[Path] | None] = ContextVar("checkpoint files", default=None)


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    kept: bool  # beyond the fit

    def read(self) -> dict[str, Any] | None:
        return torch.load(self.path, "cpu", weights_only=True) if self.path.exists() else None

    def write(self, state: dict[str, Any]) -> None:
        contents = io.BytesIO()  # torch's own writer would hide a full disk behind a RuntimeError
        torch.save(state, contents)
        with replacing(self.path) as partial:
            partial.write_bytes(contents.getbuffer())


@contextmanager
def keeping_checkpoints(folder: Path) -> Iterator[None]:
    token = _files.set(folder / f"fit-{number}.pt" for number in count(1))
    try:
        yield
    finally:
        _files.reset(token)


@contextmanager
def next_checkpoint() -> Iterator[Checkpoint]:
    if (files := _files.get()) is not None:
        yield Checkpoint(next(files), kept=True)
        return
    with tempfile.TemporaryDirectory() as folder:
        yield Checkpoint(Path(folder, "fit.pt"), kept=False)
