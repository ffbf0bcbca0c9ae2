"""A network on patches takes one bag of them for each case.

A batch of bags is read a group of cases at a time, so that its memory does not grow with the batch.
"""

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from survcli.arrays import Flags, Floats, Indices
from survcli.errors import InputError
from survcli.plug_ins import Trials
from survcli.training.devices import true_float32, upload
from survcli.training.loaders import EmbeddingLoader, PatchLoader, PatchSample
from survcli.training.network import Network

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

    def columns(self, rows: Indices | slice) -> Tensor | None:
        """Return the covariates and omics of these rows, [cases, terms], if the network takes any."""
        if self.loader.columns is None:
            return None
        return upload(self.loader.columns[np.array(self.cases, np.intp)[rows]], self.device)

    def _coordinates(self, row: int) -> np.ndarray:
        case, patches = self.cases[row], self.patches[row]
        if (coordinates := self.loader.coordinates(case)) is None:
            raise InputError(
                f"{' or '.join(self.loader.slides[case])} does not say where its patches lie, which the model uses.\n"
                "Add a dataset called coords to the file."
            )
        return coordinates if patches is None else coordinates[patches]


class PatchNetwork(Network):
    """This network turns each case's bag of patches into a vector, and that vector into the loss's outputs."""

    @abstractmethod
    def batches(self, loader: PatchLoader, samples: Sequence[PatchSample]) -> Generator[BagBatch, None, None]:
        """Yield the bags of each sample. Any pixels are decoded ahead, and encoded when their batch is asked for."""

    @abstractmethod
    def vectors_and_loss(
        self, batch: BagBatch, wanted: Flags | None, labels: dict[str, Floats]
    ) -> tuple[Tensor, Tensor | None]:
        """Return [members, cases, width], and in training any auxiliary loss [members], summed over the wanted cases.

        Where `wanted` [members, cases] is False, a vector may be left at zero. `labels` has each case's `time` and
        `event` in training, and is otherwise empty.
        """

    @abstractmethod
    def last_layer(self, vectors: Tensor, strata: Tensor) -> Tensor:
        """Return [members, cases, outputs], with the bias. `strata` [cases] is −1 where the stratum is unknown."""

    @abstractmethod
    def trials(self, weights: dict[str, Tensor]) -> Trials:
        """Return the trials of any parts that are plug-ins, with these `weights` in place of the network's own."""

    @abstractmethod
    def training_trials(self, weights: dict[str, Tensor]) -> Trials:
        """Return the further trials of what matters to a checkpoint, and not to a saved model."""

    def vectors(self, batch: BagBatch, wanted: Flags | None = None) -> Tensor:
        return self.vectors_and_loss(batch, wanted, {})[0]

    def body(self, x: Tensor, rows: Tensor | None) -> Tensor:
        raise NotImplementedError("a network on patches takes bags, and not the rows of a table")

    def blocks(
        self, loader: PatchLoader, cases: Indices, limit: int | None, wanted: Flags | None = None
    ) -> Iterator[tuple[Indices, Tensor]]:
        """Yield some cases at a time with their `vectors`, from up to `limit` patches each, in evaluation mode."""
        self.eval()
        ends = loader.sizes[cases].clip(0, limit or np.inf).cumsum()
        for rows in filter(len, np.split(np.arange(len(cases)), np.flatnonzero(np.diff(ends // loader.block)) + 1)):
            with torch.no_grad(), true_float32():
                (batch,) = self.batches(loader, [loader.fixed(cases[rows], limit)])
                vectors = self.vectors(batch, None if wanted is None else wanted[:, rows])
            yield cases[rows], vectors

    @torch.no_grad()
    def outputs(self, blocks: Iterator[tuple[Indices, Tensor]], strata: Indices) -> Tensor:
        """Return [members, cases, outputs] for the cases of the `blocks`. `strata` is indexed by case."""
        found = (self.last_layer(vectors, upload(strata[cases], vectors.device)) for cases, vectors in blocks)
        return torch.cat([self.bias[:, :0], *found], 1)


@dataclass(frozen=True)
class StoredBag:
    """This stands for a case's standardised embeddings, [patches, width], in `left @ bag` and `left @ bag.T`.

    On a CPU, a standardised copy in single precision would cost more to make and to keep than a narrow product itself.
    `chunks` yields them before standardisation, some patches at a time, and is called again for the gradient.
    `squares` [patches] is each standardised patch's squared length.
    """

    chunks: Callable[[], Iterator[Tensor]]
    center: Tensor
    scale: Tensor
    squares: Tensor
    is_transposed: bool = False

    def __len__(self) -> int:
        return len(self.squares)

    @property
    def T(self) -> "StoredBag":  # noqa: N802
        return replace(self, is_transposed=not self.is_transposed)

    def __rmatmul__(self, left: Tensor) -> Tensor:
        return _Product.apply(left.float(), self)

    @torch.autocast("cpu", enabled=False)
    def times(self, left: Tensor) -> Tensor:
        """Return `left @ self` without a gradient. The small factor is standardised instead of the bag."""
        rows = left.reshape(-1, left.shape[-1])
        if self.is_transposed:
            rows = rows / self.scale
            product = torch.cat([(chunk @ rows.T).T for chunk in self.chunks()], 1) - (rows @ self.center)[:, None]
        else:
            product = -rows.sum(1, keepdim=True) * self.center
            for chunk in self.chunks():
                product.addmm_(rows[:, : len(chunk)], chunk)
                rows = rows[:, len(chunk) :]
            product /= self.scale
        return product.reshape(*left.shape[:-1], -1)


class _Product(torch.autograd.Function):
    """The product `left @ bag`. Under vmap, all members' rows make one product."""

    @staticmethod
    def forward(left: Tensor, bag: StoredBag) -> Tensor:
        return bag.times(left)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, StoredBag], output: Tensor) -> None:
        ctx.bag = inputs[1]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.bag.T.times(gradient), None

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int, None], left: Tensor, bag: StoredBag) -> tuple[Tensor, int]:
        return left.movedim(in_dims[0], 0) @ bag, 0
