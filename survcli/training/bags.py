"""This loop trains a population on bags of patches, one bag for each case, on one device or several."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor

from survcli.arrays import Flags, Indices
from survcli.plug_ins import Trials
from survcli.training.bag_batch import BagBatch
from survcli.training.devices import true_float32, upload
from survcli.training.loaders import PatchLoader, PatchSample
from survcli.training.network import Member, Network
from survcli.training.population_loop import PopulationLoop
from survcli.training.task import Bags, Task


@contextmanager
def autocast(precision: str, device: torch.device) -> Iterator[None]:
    """Have a network on patches compute at a value of `trainer.precision`. Only its training may use TF32."""
    exact = nullcontext() if torch.is_grad_enabled() else true_float32()
    with exact, torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16"):
        yield


class PatchNetwork(Network):
    """This network turns each case's bag of patches into a vector, and that vector into the loss's outputs."""

    @abstractmethod
    def batches(self, loader: PatchLoader, samples: Sequence[PatchSample]) -> Iterator[BagBatch]:
        """Yield the bags of each sample. Any pixels are decoded ahead, and encoded when their batch is asked for."""

    @abstractmethod
    def vectors(self, batch: BagBatch, wanted: Flags | None = None) -> Tensor:
        """Return [members, cases, width]. Where `wanted` [members, cases] is False, a vector may be left at zero."""

    @abstractmethod
    def last_layer(self, vectors: Tensor, strata: Tensor) -> Tensor:
        """Return [members, cases, outputs], with the bias. `strata` [cases] is −1 where the stratum is unknown."""

    @abstractmethod
    def trials(self, weights: dict[str, Tensor]) -> Trials:
        """Return the trials of any parts that are plug-ins, with these `weights` in place of the network's own."""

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


class BagLoop(PopulationLoop[Bags]):
    """This loop trains on each case's whole bag, or on so many random `patches` of it.

    Every rank draws the same batches, and runs the network on its own shard of the cases. The outputs are then
    gathered, so the risk sets, the cost and the gradient are those of a single device.
    """

    network: PatchNetwork

    def __init__(
        self,
        task: Task[Bags],
        members: Sequence[Member],
        network: PatchNetwork,
        loader: PatchLoader,
        patches: int | None,
        validation_patches: int | None,
    ) -> None:
        super().__init__(task, members, network)
        self.loader, self.patches, self.validation_patches = loader, patches, validation_patches
        self.strata = np.full(len(loader.sizes), -1)
        for bags in filter(None, (task.train, task.validation)):
            self.strata[bags.cases] = bags.outcome.stratum_codes

    def inputs(self) -> object:
        return super().inputs(), self.loader.slides, self.patches, self.validation_patches

    def trials(self, weights: dict[str, Tensor]) -> Trials:
        return self.network.trials(weights)

    def training_step(self, batch: int) -> None:
        if batch == 0:
            self._start_epoch()
        rows = self.batches[batch]
        own = rows[self.ranks.shard(len(rows))]
        cases = self.task.train.cases[own]
        with autocast(self.trainer.precision, self.device):
            if self.patches:
                bags = next(self.stream)
            else:
                (bags,) = self.network.batches(self.loader, [self.loader.fixed(cases, None)])
            vectors = self.network.vectors(bags, self.own_rows[:, own] if len(self.own_rows) > 1 else None)
        outputs = self.network.last_layer(vectors, upload(self.strata[cases], self.device))
        self.step_on(rows, self._all_gather(outputs, len(rows)))
        if batch == self.steps_per_epoch - 1:
            del self.stream
            self._share_statistics()
            self.validate()

    def shuffled_batches(self) -> list[Indices]:
        """Return an epoch's batches. A loss that only ranks compares within strata, so each stratum stays together."""
        if self.task.loss.has_intercept:
            return super().shuffled_batches()
        order, strata = self.rng.permutation(len(self.task.train)), self.task.train.outcome.stratum_codes
        places = self.rng.permutation(strata.max() + 2)[strata[order]]
        batches = np.split(order[places.argsort(kind="stable")], self.cuts)
        return [batches[number] for number in self.rng.permutation(len(batches))]

    def validation_cost(self, cost: Tensor) -> Tensor:
        """Under cross-validation, monitor the mean over the members, since one fold's cost is too noisy."""
        if self.task.validation is not None:
            return cost
        return cost.mean().expand_as(cost)

    def validation_outputs(self) -> Tensor:
        cases = (self.task.validation or self.task.train).cases
        shard = self.ranks.shard(len(cases))
        wanted = None if self.task.validation else ~self.own_rows[:, shard]
        with autocast(self.trainer.precision, self.device):
            blocks = self.network.blocks(self.loader, cases[shard], self.validation_patches, wanted)
            own = self.network.outputs(blocks, self.strata)
        return self._all_gather(own, len(cases))

    def _start_epoch(self) -> None:
        """Draw all of the epoch's batches and any random patches, so that they are loaded ahead of the steps."""
        self.network.train()
        self.batches = self.shuffled_batches()
        samples = [self._own_sample(rows, self.patches) for rows in self.batches] if self.patches else []
        self.stream = self.network.batches(self.loader, samples)

    def _own_sample(self, rows: Indices, patches: int) -> PatchSample:
        """Draw patches for the whole batch, as every rank does, and return those of this rank's cases."""
        sample = self.loader.random(self.task.train.cases[rows], patches, self.rng)
        shard = self.ranks.shard(len(rows))
        return sample[shard.start * patches : shard.stop * patches]

    def _all_gather(self, own: Tensor, count: int) -> Tensor:
        """Return all ranks' outputs, [members, count, outputs]. The gradient flows only into this rank's `own`."""
        if self.ranks.world_size == 1:
            return own
        shard = self.ranks.shard(count)
        placed = torch.nn.functional.pad(own, (0, 0, shard.start, count - shard.stop))
        return self.ranks.all_reduce(placed.detach().clone()) + (placed - placed.detach())

    def _share_statistics(self) -> None:
        """Average over the ranks what each has learned without a gradient, such as batch normalisation's statistics."""
        if self.ranks.world_size == 1:
            return
        for parameter in self.network.parameters():
            if not parameter.requires_grad:
                self.ranks.all_reduce(parameter.data.div_(self.ranks.world_size))
