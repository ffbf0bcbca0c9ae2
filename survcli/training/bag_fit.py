"""This fit trains a population on bags of patches, one bag for each case, on one device or several."""

from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from survcli.arrays import Indices
from survcli.plug_ins import Trials
from survcli.training.bags import BagBatch, PatchNetwork
from survcli.training.devices import autocast, upload
from survcli.training.loaders import PatchLoader, PatchSample
from survcli.training.network import Member
from survcli.training.population_fit import PatientBatch, PopulationData, PopulationFit
from survcli.training.task import Bags, Task


class Share(NamedTuple):
    """This process's share of a batch. `bags` reads and encodes it, which belongs to the step if an encoder learns."""

    rows: Indices  # among the training rows
    bags: Callable[[], BagBatch]


class BagData(PopulationData[Bags]):
    """A batch has each case's whole bag, or so many random `patches` of it.

    Every process draws the same batches, and reads only its own share of the cases.
    """

    def __init__(
        self,
        task: Task[Bags],
        members: Sequence[Member],
        network: PatchNetwork,
        loader: PatchLoader,
        patches: int | None,
        validation_patches: int | None,
    ) -> None:
        super().__init__(task, members)
        self.read, self.loader = partial(network.batches, loader), loader
        self.patches, self.validation_patches = patches, validation_patches
        self.validation_cases = (task.validation or task.train).cases
        self.strata = np.full(len(loader.sizes), -1)
        for bags in filter(None, (task.train, task.validation)):
            self.strata[bags.cases] = bags.outcome.stratum_codes
        self.stream: Generator[BagBatch, None, None] | None = None

    def shard(self, count: int) -> slice:
        """Return this process's slice of `count` items. The slices may differ in length, so that no item repeats."""
        processes = self.task.trainer.processes
        rank = torch.distributed.get_rank() if processes > 1 else 0
        return slice(count * rank // processes, count * (rank + 1) // processes)

    def training_batches(self) -> Iterator[PatientBatch]:
        """Draw all of the epoch's batches and any random patches first, so that they are loaded ahead of the steps."""
        batches = self._shuffled()
        if self.patches:
            self.stream = self.read([self._own_sample(numbers, self.patches) for numbers in batches])
        for numbers in batches:
            own = numbers[self.shard(len(numbers))]
            yield self.batch_of(numbers, upload(numbers, self.device), Share(own, partial(self._bags, own)))

    def validation_batch(self) -> Tensor:
        """Return the numbers of the cases, having stopped the threads that read ahead for training."""
        if self.stream is not None:
            self.stream.close()
        return torch.tensor(self.validation_cases)

    def _shuffled(self) -> list[Indices]:
        """Return an epoch's batches. A loss that only ranks compares within strata, so each stratum stays together."""
        order = self.rng.permutation(len(self.task.train))
        if self.task.loss.has_intercept:
            return np.split(order, self.cuts)
        strata = self.task.train.outcome.stratum_codes
        places = self.rng.permutation(strata.max() + 2)[strata[order]]
        batches = np.split(order[places.argsort(kind="stable")], self.cuts)
        return [batches[number] for number in self.rng.permutation(len(batches))]

    def _own_sample(self, rows: Indices, patches: int) -> PatchSample:
        """Draw patches for the whole batch, as every process does, and return those of this one's cases."""
        sample = self.loader.random(self.task.train.cases[rows], patches, self.rng)
        shard = self.shard(len(rows))
        return sample[shard.start * patches : shard.stop * patches]

    def _bags(self, rows: Indices) -> BagBatch:
        if self.stream is not None:
            return next(self.stream)
        (bags,) = self.read([self.loader.fixed(self.task.train.cases[rows], None)])
        return bags


class BagFit(PopulationFit):
    """The processes' outputs are gathered, so the risk sets, the cost and the gradient are those of a single device."""

    def inputs(self) -> object:
        data = self.data
        inputs = super().inputs(), data.loader.slides, data.patches, data.validation_patches
        return inputs if data.loader.columns is None else (inputs, data.loader.columns)

    def trials(self, weights: dict[str, Tensor]) -> Trials:
        return self.network.trials(weights) | self.network.training_trials(weights)

    def outputs(self, batch: PatientBatch) -> tuple[Tensor, Tensor | None]:
        """The auxiliary loss is this process's part of the mean over the batch."""
        data, share, outcome = self.data, batch.inputs, self.data.task.train.outcome
        labels = {"time": outcome.time[share.rows], "event": outcome.event[share.rows]}
        with autocast(self.settings.precision, self.device):
            wanted = data.own_rows[:, share.rows] if len(data.own_rows) > 1 else None
            vectors, auxiliary = self.network.vectors_and_loss(share.bags(), wanted, labels)
        strata = upload(data.strata[data.task.train.cases[share.rows]], self.device)
        outputs = self._all_gather(self.network.last_layer(vectors, strata), len(batch.patients))
        return outputs, None if auxiliary is None else auxiliary / batch.rows.sum(1).clamp_min(1)

    def on_validation_start(self) -> None:
        """Average over the processes what each has learned without a gradient, as batch normalisation does."""
        if self.settings.processes == 1:
            return
        for parameter in self.network.parameters():
            if not parameter.requires_grad:
                torch.distributed.all_reduce(parameter.data.div_(self.settings.processes))

    def monitored(self, cost: Tensor) -> Tensor:
        """Under cross-validation, monitor the mean over the members, since one fold's cost is too noisy."""
        if self.data.task.validation is not None:
            return cost
        return cost.mean().expand_as(cost)

    def validation_outputs(self, batch: Tensor) -> Tensor:
        data, cases = self.data, batch.numpy()
        shard = data.shard(len(cases))
        wanted = None if data.task.validation else ~data.own_rows[:, shard]
        with autocast(self.settings.precision, self.device):
            blocks = self.network.blocks(data.loader, cases[shard], data.validation_patches, wanted)
            own = self.network.outputs(blocks, data.strata)
        return self._all_gather(own, len(cases))

    def _all_gather(self, own: Tensor, count: int) -> Tensor:
        """Return all processes' outputs, [members, count, outputs]. The gradient flows only into this one's `own`."""
        if self.settings.processes == 1:
            return own
        shard = self.data.shard(count)
        placed = torch.nn.functional.pad(own, (0, 0, shard.start, count - shard.stop))
        everyone = placed.detach().clone()
        torch.distributed.all_reduce(everyone)
        return everyone + (placed - placed.detach())
