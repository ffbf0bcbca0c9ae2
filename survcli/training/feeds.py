"""Bringing patches to a network: stored JPEG files or embeddings, a chunk at a time."""

import io
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from survcli.cohort import Floats, Indices
from survcli.data.slides import embedding_file, patch_file
from survcli.training.augment import Jitter, augmented, oriented
from survcli.training.settings import Trainer

Files = NDArray[np.object_]  # a tuple for each case

POOL_BYTES = 2 * 10**9
MAX_THREADS = 16


@dataclass(frozen=True)
class Draw:
    """Some patches of some cases. A case's patches are numbered through all its slides."""

    cases: Indices
    patches: Indices
    jitter: Floats | None = None  # from `Jitter.draw`, to augment them

    def __len__(self) -> int:
        return len(self.cases)

    def __getitem__(self, part: slice) -> "Draw":
        return Draw(self.cases[part], self.patches[part], None if self.jitter is None else self.jitter[part])


class Feed(ABC):
    chunk: int  # patches that a network takes at once
    jitter: Jitter | None = None

    def __init__(self, slides: Files, count: Callable[[str], int]) -> None:
        self.slides = slides
        self.starts = [np.cumsum([0, *map(count, files)]) for files in slides]
        self.sizes = np.array([starts[-1] for starts in self.starts])

    @abstractmethod
    def stream(self, draws: Iterable[Draw], device: torch.device) -> Iterator[Tensor]:
        """The patches of each draw in turn."""

    def random(self, cases: Indices, patches: int, rng: np.random.Generator) -> Draw:
        """So many of each case's, with replacement."""
        cases = np.repeat(cases, patches)
        return Draw(cases, rng.integers(self.sizes[cases]), self.jitter.draw(len(cases), rng) if self.jitter else None)

    def fixed(self, cases: Indices, limit: int | None) -> Draw:
        """All of each case's, or else the same sample of them every time."""
        picked = [
            np.sort(np.random.default_rng(size).choice(size, limit, replace=False))
            if limit and size > limit
            else np.arange(size)
            for size in self.sizes[cases]
        ]
        return Draw(np.repeat(cases, list(map(len, picked))), np.concatenate([np.empty(0, np.intp), *picked]))

    def chunks(self, draw: Draw) -> list[Draw]:
        return [draw[start : start + self.chunk] for start in range(0, len(draw), self.chunk)]

    def read(self, draw: Draw, read: Callable[[str, Indices], Any]) -> Iterator[tuple[Indices, Any]]:
        """For each file, the positions in the draw that it holds, and what `read` finds for them."""
        for positions in np.split(np.arange(len(draw)), np.flatnonzero(np.diff(draw.cases)) + 1):
            case, patches = draw.cases[positions[0]], draw.patches[positions]
            slide = np.searchsorted(self.starts[case], patches, "right") - 1
            for number in np.unique(slide):
                own = slide == number
                yield positions[own], read(self.slides[case][number], patches[own] - self.starts[case][number])


class Embedded(Feed):
    """Embeddings, read from their files."""

    chunk = 8192

    def __init__(self, slides: Files) -> None:
        super().__init__(slides, embedding_file.count)
        self.width = embedding_file.read(slides[0][0], np.arange(1)).shape[1]

    def stream(self, draws: Iterable[Draw], device: torch.device) -> Iterator[Tensor]:
        return (self.rows(draw).to(device) for draw in draws)

    def rows(self, draw: Draw) -> Tensor:
        rows = np.empty((len(draw), self.width), np.float32)
        for positions, found in self.read(draw, embedding_file.read):
            rows[positions] = found
        return torch.from_numpy(rows)


class Pooled(Feed):
    """Embeddings to train on, held on the device: up to `limit` of each case, and fewer if memory asks it."""

    chunk = Embedded.chunk

    def __init__(self, files: Embedded, limit: int) -> None:
        totals = np.array([np.minimum(files.sizes, cap).sum() for cap in range(1, limit + 1)]) * files.width * 4
        draw = files.fixed(np.arange(len(files.sizes)), max(1, int((totals <= POOL_BYTES).sum())))
        self.sizes, self.pool = np.bincount(draw.cases), files.rows(draw)
        self.first = self.sizes.cumsum() - self.sizes

    def stream(self, draws: Iterable[Draw], device: torch.device) -> Iterator[Tensor]:
        self.pool = self.pool.to(device)
        return (self.pool[torch.from_numpy(self.first[draw.cases] + draw.patches)] for draw in draws)


class Pixels(Feed):
    """RGB patches from 0 to 1, [patches, 3, side, side]. Threads read and decode ahead of the network."""

    def __init__(self, slides: Files, jitter: Jitter | None = None, trainer: Trainer | None = None) -> None:
        super().__init__(slides, patch_file.count)
        on_gpu = trainer.on_gpu if trainer else torch.cuda.is_available()
        self.chunk = 128 if on_gpu else 16  # on a CPU, small enough for its cache
        self.jitter, self.gpu_decoding = jitter, bool(trainer and on_gpu and trainer.gpu_decoding)

    def stream(self, draws: Iterable[Draw], device: torch.device) -> Iterator[Tensor]:
        threads = min(MAX_THREADS, torch.get_num_threads())
        with ThreadPoolExecutor(threads) as pool:
            ahead: deque[tuple[Draw, Future]] = deque()
            for draw in draws:
                ahead.append((draw, pool.submit(self._jpegs if self.gpu_decoding else self._decoded, draw)))
                if len(ahead) > 2 * threads:
                    yield self._finished(*ahead.popleft(), device)
            for waiting in ahead:
                yield self._finished(*waiting, device)

    def _jpegs(self, draw: Draw) -> list[np.ndarray]:
        found: dict[int, np.ndarray] = {}
        for positions, jpegs in self.read(draw, patch_file.read):
            found.update(zip(positions.tolist(), jpegs, strict=True))
        return [found[position] for position in range(len(draw))]

    def _decoded(self, draw: Draw) -> Tensor:
        return torch.from_numpy(
            np.stack([Image.open(io.BytesIO(jpeg.data), formats=["JPEG"]) for jpeg in self._jpegs(draw)])
        )

    def _finished(self, draw: Draw, loading: Future, device: torch.device) -> Tensor:
        images = _decoded_on(device, loading.result()) if self.gpu_decoding else loading.result().to(device)
        if draw.jitter is None:
            return images.float().div_(255).permute(0, 3, 1, 2)
        return augmented(oriented(images, draw.jitter), draw.jitter).permute(0, 3, 1, 2)


def _decoded_on(device: torch.device, jpegs: list[np.ndarray]) -> Tensor:
    from torchvision.io import decode_jpeg

    return torch.stack(decode_jpeg(list(map(torch.from_numpy, jpegs)), device=device)).permute(0, 2, 3, 1).contiguous()
