"""A batch of bags is read a group of cases at a time, so that its memory does not grow with the batch."""

from collections.abc import Iterator
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from survcli.arrays import Flags, Indices
from survcli.errors import InputError
from survcli.training.devices import upload
from survcli.training.loaders import EmbeddingLoader, PatchLoader, PatchSample

GROUP_FLOATS = 2**23
CHUNK_FLOATS = 2**20  # for each thread, which stay in the processor's cache
LARGE_BAG = 512  # patches, from which a bag is run alone, since in a group it is copied for each member
LARGE_BAG_FLOATS = 2**17  # likewise
WORKING_FLOATS = 512  # for each patch, beside its features
PADDING = 768  # patches in a group, which cost about as much as another call would


class BagBatch:
    """A batch holds the bags of a sample in which each case's patches are adjacent. `sizes` counts each bag's patches.

    `features` [patches, width] are those of an encoder. Without them, embeddings are read whenever they are asked for.
    """

    def __init__(
        self, loader: PatchLoader, sample: PatchSample, device: torch.device, features: Tensor | None = None
    ) -> None:
        self.loader, self.device = loader, device
        starts = np.flatnonzero(np.diff(sample.cases, prepend=-1))
        self.cases, self.sizes = sample.cases[starts].tolist(), np.diff(starts, append=len(sample))
        in_order = np.arange(len(sample)) - starts.repeat(self.sizes)
        self.is_whole = (self.sizes == loader.sizes[self.cases]).all() and np.array_equal(sample.patches, in_order)
        self.patches = [None] * len(starts) if self.is_whole else np.split(sample.patches, starts[1:])
        self.features = None if features is None else features.split(self.sizes.tolist())
        self.latest: tuple[int, Tensor] | None = None  # the row that was last read, and its embeddings
        self.scratch: Tensor | None = None

    def embeddings(self, row: int) -> Tensor:
        """Return a row's embeddings as they are stored. Asking twice in a row reads them once."""
        if self.latest is None or self.latest[0] != row:
            self.latest = row, cast(EmbeddingLoader, self.loader).bag(self.cases[row], self.patches[row], self.device)
        return self.latest[1]

    def chunks(self, row: int) -> Iterator[Tensor]:
        """Yield a row's embeddings in single precision, some patches at a time. Each chunk overwrites the last."""
        bag = self.embeddings(row)
        if self.scratch is None:  # Fresh memory for each chunk would cost more than its conversion.
            self.scratch = torch.empty(1 + CHUNK_FLOATS * torch.get_num_threads() // bag.shape[1], bag.shape[1])
        for chunk in bag.split(len(self.scratch)):
            yield chunk if chunk.dtype == torch.float32 else self.scratch[: len(chunk)].copy_(chunk)

    def groups(self, wanted: Flags, width: int, pads: bool, apart: bool) -> list[Indices]:
        """Divide the rows into groups of about one size, or without `pads` into single cases.

        `wanted` [members, cases] says who needs each case. Cases that different members need are grouped `apart` if
        that is asked for, or if they would fill a group each anyway.
        """
        if not pads or not len(self.sizes):
            return list(np.arange(len(self.sizes))[:, None])
        room, large = GROUP_FLOATS // (width + WORKING_FLOATS), min(LARGE_BAG, LARGE_BAG_FLOATS // width)
        kinds = np.unique(wanted, axis=1, return_inverse=True)[1].ravel()
        if not apart and self.sizes.sum() < room * (kinds.max() + 1):
            kinds[:] = 0
        groups: list[list[int]] = []
        padding = 0
        for row in np.lexsort((-self.sizes, kinds)).tolist():
            first = groups[-1][0] if groups else row
            padding += self.sizes[first] - self.sizes[row]
            total = (len(groups[-1]) + 1) * self.sizes[first] if groups else np.inf
            is_full = self.sizes[first] >= large or total > room or padding > PADDING + total / 8
            if is_full or kinds[first] != kinds[row]:
                groups.append([])
                padding = 0
            groups[-1].append(row)
        return list(map(np.array, groups))

    def padded(self, rows: Indices, with_coords: bool) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Return the features [cases, patches, width] of these rows, their coordinates, and the mask of any padding."""
        sizes = self.sizes[rows]
        bags = [self.embeddings(row) if self.features is None else self.features[row] for row in rows]
        if len({bag.dtype for bag in bags}) > 1:
            bags = [bag.float() for bag in bags]
        mask = np.arange(sizes.max()) < sizes[:, None]
        coords = None
        if with_coords:
            places = np.zeros((*mask.shape, 2), np.float32)
            places[mask] = np.concatenate([self._coordinates(row) for row in rows])
            coords = upload(places, self.device)
        if not mask.all():
            return pad_sequence(bags, batch_first=True), coords, upload(mask, self.device)
        return bags[0][None] if len(bags) == 1 else torch.stack(bags), coords, None

    def _coordinates(self, row: int) -> np.ndarray:
        case, patches = self.cases[row], self.patches[row]
        if (coordinates := self.loader.coordinates(case)) is None:
            raise InputError(
                f"{' or '.join(self.loader.slides[case])} does not say where its patches lie, which the model uses.\n"
                "Add a dataset called coords to the file."
            )
        return coordinates if patches is None else coordinates[patches]
