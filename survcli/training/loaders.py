"""Loaders bring patches to a network, as pixels from stored JPEG files or as embeddings, one chunk at a time."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from types import ModuleType

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from survcli.arrays import Floats, Indices
from survcli.data.slides import embedding_file, patch_file
from survcli.process import usable_cores
from survcli.training.augment import Jitter, Orientations, colour_maps, oriented, recoloured
from survcli.training.decoder import decode, decoded
from survcli.training.decoding import PIECE, Decoders
from survcli.training.devices import free_bytes, threads_for, upload, why_no_gpu
from survcli.training.settings import Trainer

Files = NDArray[np.object_]  # a tuple for each case

HELD_BYTES = 10**9  # on a CPU, for each of the embeddings that are kept and a step's activations
HELD_SHARE_OF_GPU = 0.25  # of its free memory, likewise
SLIDE_GAP = 100  # in patch widths, between the slides of one case
MAX_WORKERS = 16


@dataclass(frozen=True)
class PatchSample:
    """A sample lists patches by their case and their number within it, both [patches].

    A case's patches are numbered consecutively through all its slides.
    """

    cases: Indices
    patches: Indices
    jitter: Floats | None = None  # from `Jitter.draw`, to augment them

    def __len__(self) -> int:
        return len(self.cases)

    def __getitem__(self, part: slice | Indices) -> "PatchSample":
        return PatchSample(self.cases[part], self.patches[part], None if self.jitter is None else self.jitter[part])

    def as_rows(self) -> Indices:
        """Return each patch's case and number, [patches, 2]."""
        return np.column_stack([self.cases, self.patches])


def held_bytes(device: torch.device) -> int:
    return HELD_BYTES if device.type == "cpu" else int(HELD_SHARE_OF_GPU * free_bytes())


class PatchLoader(ABC):
    """A loader samples and reads the patches of some cases. `sizes` [cases] counts each case's patches."""

    chunk = 8192  # patches that a network takes at once
    block = 2**16  # patches of the cases that are scored together
    files: ModuleType  # what reads them
    jitter: Jitter | None = None
    columns: np.ndarray | None = None  # [cases, terms], for a network that takes them beside the patches

    def __init__(self, slides: Files) -> None:
        self.slides = slides
        self.starts = [np.cumsum([0, *map(self.files.count, files)]) for files in slides]
        self.sizes = np.array([starts[-1] for starts in self.starts])
        self.places: dict[int, np.ndarray] = {}
        self.squares: dict[int, Tensor] = {}  # of each `StoredBag`, for the one network that this loader feeds
        self.held: dict[int, Tensor] = {}  # whole bags of embeddings, by case
        self.room: int | None = None  # in bytes for more of them, once the device is known

    @abstractmethod
    def stream(self, samples: Sequence[PatchSample], device: torch.device) -> Iterator[Tensor]:
        """Yield one tensor on the device for each sample, with a row for each of its patches."""

    def random(self, cases: Indices, patches: int, rng: np.random.Generator) -> PatchSample:
        """Sample `patches` patches of each case with replacement, and draw their augmentation."""
        cases = np.repeat(cases, patches)
        return PatchSample(
            cases, rng.integers(self.sizes[cases]), self.jitter.draw(len(cases), rng) if self.jitter else None
        )

    def fixed(self, cases: Indices, limit: int | None) -> PatchSample:
        """Return all of each case's patches, or `limit` of them, which are the same at every call."""
        picked = [
            np.sort(np.random.default_rng(size).choice(size, limit, replace=False))
            if limit and size > limit
            else np.arange(size)
            for size in self.sizes[cases]
        ]
        return PatchSample(np.repeat(cases, list(map(len, picked))), np.concatenate([np.empty(0, np.intp), *picked]))

    def chunks(self, sample: PatchSample) -> list[PatchSample]:
        """Split a sample into pieces that a network can take at once."""
        return [sample[start : start + self.chunk] for start in range(0, len(sample), self.chunk)]

    def coordinates(self, case: int) -> np.ndarray | None:
        """Return where the case's patches lie, [patches, 2] in patch widths, or None if a file does not say.

        Each slide starts at zero, and further slides are laid to the right of the first.
        """
        if case not in self.places:
            slides, left = [], 0.0
            for file, count in zip(self.slides[case], np.diff(self.starts[case]), strict=True):
                geometry = self.files.geometry_of(file)
                if geometry is None and count > 1:
                    return None
                own = (geometry.coords - geometry.coords.min(0)) / geometry.extent if geometry else np.zeros((1, 2))
                slides.append(own + np.array([left, 0]))
                left += own[:, 0].max() + SLIDE_GAP
            self.places[case] = np.concatenate(slides, dtype=np.float32)
        return self.places[case]

    def release(self) -> None:
        """Let go of any bags that are kept on a device."""
        self.held, self.room = {}, None


class EmbeddingLoader(PatchLoader):
    """This loader keeps as many whole bags on the device as `held_bytes` allows, and reads the others when needed."""

    files = embedding_file

    def __init__(self, slides: Files) -> None:
        super().__init__(slides)
        self.width = embedding_file.read(slides[0][0], np.arange(1)).shape[1]

    def stream(self, samples: Sequence[PatchSample], device: torch.device) -> Iterator[Tensor]:
        return (upload(self.rows(sample), device) for sample in samples)

    def rows(self, sample: PatchSample) -> np.ndarray:
        rows = np.empty((len(sample), self.width), np.float32)
        for positions, file, patches in patch_file.by_file(self.slides, self.starts, sample.cases, sample.patches):
            found = embedding_file.read(file, patches)
            rows[positions] = found
        return rows

    def bag(self, case: int, patches: Indices | None, device: torch.device) -> Tensor:
        """Return these patches of a case, or all of them, as [patches, width]. They must not be changed in place."""
        if (bag := self.held.get(case)) is None:
            self.room = held_bytes(device) if self.room is None else self.room
            if patches is not None and self.room < 4 * self.sizes[case] * self.width:
                return upload(self.rows(PatchSample(np.full(len(patches), case), patches)), device)
            bag = upload(self._whole(case), device)
            if bag.nbytes <= self.room:
                self.held[case], self.room = bag, self.room - bag.nbytes
        return bag if patches is None else bag.index_select(0, upload(patches, device))

    def _whole(self, case: int) -> np.ndarray:
        """Return all of a case's embeddings, in half precision if that is how they are stored."""
        slides = [embedding_file.read(file, slice(None)) for file in self.slides[case]]
        rows = slides[0] if len(slides) == 1 else np.concatenate(slides)
        return rows if rows.dtype == np.float16 else rows.astype(np.float32, copy=False)


class PixelLoader(PatchLoader):
    """This loader yields RGB patches from 0 to 1, [patches, 3, side, side], which are decoded ahead of their use.

    For a CPU, threads decode and augment them. For a GPU, processes decode them and the GPU augments them.
    """

    block = 2**14
    files = patch_file

    def __init__(self, slides: Files, jitter: Jitter | None = None, trainer: Trainer | None = None) -> None:
        super().__init__(slides)
        on_gpu = trainer.on_gpu if trainer else why_no_gpu() is None
        self.chunk = 128 if on_gpu else 16  # on a CPU, small enough for its cache
        self.jitter = jitter
        self.side = len(decoded(patch_file.read(slides[0][0], np.arange(1))[0]))
        self.decode = partial(decode, slides, self.starts)
        self.feeders: tuple[Decoders, Orientations] | None = None  # made when a GPU first asks for patches

    def stream(self, samples: Sequence[PatchSample], device: torch.device) -> Iterator[Tensor]:
        return self._stream_to_cpu(samples) if device.type == "cpu" else self._stream_to_gpu(samples, device)

    def _stream_to_cpu(self, samples: Sequence[PatchSample]) -> Iterator[Tensor]:
        def load(sample: PatchSample) -> Tensor:
            self.decode(sample.as_rows(), images := np.empty((len(sample), self.side, self.side, 3), np.uint8))
            if sample.jitter is None:
                return _unchanged(torch.from_numpy(images))
            kinds, maps = _augmentation(sample.jitter, torch.device("cpu"))
            return recoloured(oriented(torch.from_numpy(images), kinds), maps)

        threads = min(MAX_WORKERS, torch.get_num_threads())
        # Each worker computes on one thread; `threads_for` puts torch's default for new threads back afterwards.
        with threads_for(None), ThreadPoolExecutor(threads, initializer=_use_one_thread) as pool:
            ahead: deque[Future] = deque()
            for sample in samples:
                ahead.append(pool.submit(load, sample))
                if len(ahead) > threads:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    def _stream_to_gpu(self, samples: Sequence[PatchSample], device: torch.device) -> Iterator[Tensor]:
        if not samples:
            return
        if self.feeders is None:
            processes = max(1, min(MAX_WORKERS, usable_cores() - 1, sum(map(len, samples)) // PIECE))
            shape = self.chunk, self.side, self.side, 3
            self.feeders = Decoders(self.decode, shape, processes, device), Orientations(self.side, device)
        decoders, orient = self.feeders
        chunks = decoders.stream([sample.as_rows() for sample in samples])
        draws = [sample.jitter for sample in samples if sample.jitter is not None]
        if not draws:
            yield from map(_unchanged, chunks)
            return
        kinds, maps = (each.split(list(map(len, draws))) for each in _augmentation(np.concatenate(draws), device))
        for images, own_kinds, own_maps in zip(chunks, kinds, maps, strict=True):
            yield recoloured(orient(images, own_kinds), own_maps)


def _use_one_thread() -> None:
    torch.get_num_threads()  # torch sets a thread up at its first call, which would undo the next line
    torch.set_num_threads(1)


def _augmentation(jitter: Floats, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return each patch's orientation and its map of colours, on the device."""
    return upload(jitter[:, 0].astype(np.int64), device), upload(colour_maps(jitter), device)


def _unchanged(images: Tensor) -> Tensor:
    return images.float().div_(255).permute(0, 3, 1, 2)
