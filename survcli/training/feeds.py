"""Bringing patches to a network: stored JPEG files or embeddings, a chunk at a time."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from imagecodecs import jpeg8_decode
from numpy.typing import NDArray
from torch import Tensor

from survcli.cohort import Floats, Indices
from survcli.data.slides import embedding_file, patch_file
from survcli.training.augment import Jitter, augmented, oriented
from survcli.training.settings import Trainer
from survcli.training.threads import threads_for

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
    """RGB patches from 0 to 1, [patches, 3, side, side]. Threads read, decode and augment ahead of the network."""

    def __init__(self, slides: Files, jitter: Jitter | None = None, trainer: Trainer | None = None) -> None:
        super().__init__(slides, patch_file.count)
        on_gpu = trainer.on_gpu if trainer else torch.cuda.is_available()
        self.chunk = 128 if on_gpu else 16  # on a CPU, small enough for its cache
        self.jitter, self.gpu_decoding = jitter, bool(trainer and on_gpu and trainer.gpu_decoding)

    def stream(self, draws: Iterable[Draw], device: torch.device) -> Iterator[Tensor]:
        def load(draw: Draw) -> Tensor:
            return _as_colours(_decoded(self._jpegs(draw), device if self.gpu_decoding else None).to(device), draw)

        threads = min(MAX_THREADS, torch.get_num_threads())
        # Each thread works alone; `threads_for` puts torch's default for new threads back afterwards.
        with threads_for(None), ThreadPoolExecutor(threads, initializer=_work_alone) as pool:
            ahead: deque[Future] = deque()
            for draw in draws:
                ahead.append(pool.submit(load, draw))
                if len(ahead) > threads:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    def _jpegs(self, draw: Draw) -> list[bytes]:
        found: dict[int, bytes] = {}
        for positions, jpegs in self.read(draw, patch_file.read):
            found.update(zip(positions.tolist(), jpegs, strict=True))
        return [found[position] for position in range(len(draw))]


def _work_alone() -> None:
    torch.get_num_threads()  # torch sets a thread up at its first call, which would undo the next line
    torch.set_num_threads(1)


def _decoded(jpegs: list[bytes], gpu: torch.device | None) -> Tensor:
    """[patches, side, side, 3]."""
    if gpu is not None:
        from torchvision.io import decode_jpeg

        files = [torch.frombuffer(bytearray(jpeg), dtype=torch.uint8) for jpeg in jpegs]
        return torch.stack(decode_jpeg(files, device=gpu)).permute(0, 2, 3, 1)
    first = jpeg8_decode(jpegs[0])
    images = np.empty((len(jpegs), *first.shape), np.uint8)
    images[0] = first
    for jpeg, image in zip(jpegs[1:], images[1:], strict=True):
        jpeg8_decode(jpeg, out=image)
    return torch.from_numpy(images)


def _as_colours(images: Tensor, draw: Draw) -> Tensor:
    if draw.jitter is None:
        return images.float().div_(255).permute(0, 3, 1, 2)
    return augmented(oriented(images, draw.jitter), draw.jitter)
