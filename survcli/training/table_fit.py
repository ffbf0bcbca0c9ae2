"""These fits train a population of networks on a table. One epoch is one iteration in the paper's terms."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from pytorch_lightning.utilities.exceptions import SIGTERMException
from torch import Tensor

from survcli.arrays import Indices
from survcli.cohort import Sample
from survcli.plug_ins import MADE_UP_ROWS, SPREADS, Trials, made_up, on_cpu
from survcli.training.devices import CudaGraphStep, upload
from survcli.training.fit import batch_loader
from survcli.training.network import Member, Network
from survcli.training.population_fit import PatientBatch, PopulationData, PopulationFit
from survcli.training.task import MIN_VALIDATION_BLOCK, Task

MEMBERS_TRIED = 8


def table_fit(network: Network, data: "TableData") -> "TableFit":
    """Return the quickest fit that lets the trainer's callbacks, loggers and clipping see every step."""
    kind = OneStepFit if network.is_batched and not data.task.trainer.needs_each_step else TableFit
    return kind(network, data)


class TableData(PopulationData[Sample]):
    """The encoded covariates stay on the device throughout."""

    def __init__(self, task: Task[Sample], members: Sequence[Member]) -> None:
        super().__init__(task, members)
        self.columns, self.is_full_batch = task.train.x.shape[1], self.steps_per_epoch == 1

    def covariates(self) -> tuple[Tensor, Tensor]:
        """Return those of the training rows and of the `validated_rows`, on the device."""
        x = self.tensor(self.task.train.x)
        return x, x if self.task.validation is None else self.tensor(self.task.validation.x)

    def move_to(self, device: torch.device) -> None:
        super().move_to(device)
        self.x, self.validation_x = self.covariates()
        self.everyone = PatientBatch(torch.arange(len(self.x), device=device), self.rows, self.objective, self.x)

    def training_batches(self) -> Iterator[PatientBatch]:
        if self.is_full_batch:
            yield self.everyone
            return
        for numbers, patients in self.shuffled():
            yield self.batch_of(numbers, patients, self.x.index_select(0, patients))

    def shuffled(self) -> Iterator[tuple[Indices, Tensor]]:
        """Yield the row numbers of each batch of a new epoch, on the host and on the device."""
        order = self.rng.permutation(len(self.x))
        yield from zip(np.split(order, self.cuts), upload(order, self.device).tensor_split([*self.cuts]), strict=True)

    def validation_batch(self) -> Tensor:
        return self.validation_x


class TableFit(PopulationFit):
    """Lightning takes each step of this fit."""

    def outputs(self, batch: PatientBatch) -> tuple[Tensor, Tensor | None]:
        return self._forward(batch.inputs, batch.rows)

    def _forward(self, x: Tensor, rows: Tensor | None) -> tuple[Tensor, Tensor | None]:
        result = self.network(x.float(), rows)
        return result if isinstance(result, tuple) else (result, None)

    def validation_outputs(self, batch: Tensor) -> Tensor:
        blocks = batch.split(max(MIN_VALIDATION_BLOCK, self.data.batch_size))
        outputs = [self.network(block.float()) for block in blocks]
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs, 1)

    def trials(self, weights: dict[str, Tensor]) -> Trials:
        def patients(spread: float) -> Tensor:
            return torch.tensor(spread * made_up(MADE_UP_ROWS, self.data.columns)).float()

        def outputs(spread: float, rows: Tensor | None = None) -> Tensor:
            return self._forward(patients(spread), rows)[0][:MEMBERS_TRIED]

        def auxiliary() -> Tensor:
            losses = self._forward(patients(1), rows)[1]
            return torch.zeros(1) if losses is None else losses[:MEMBERS_TRIED].mean()

        trial = partial(on_cpu, self.network, weights, outputs)
        trials: Trials = {f"{name} outputs": partial(trial, spread) for name, spread in SPREADS.items()}
        rows = torch.ones(len(self.data.own_rows), MADE_UP_ROWS)
        trials["outputs in training"] = partial(trial, 1, rows)
        return trials | {"auxiliary loss": partial(on_cpu, self.network, weights, auxiliary)}


class OneStepFit(TableFit):
    """All epochs run in one of Lightning's steps, which can cost more than an epoch of a batched population.

    Each kind of step works in place on fixed tensors, so that a GPU can replay it as a CUDA graph.
    """

    is_one_step = True

    def __init__(self, network: Network, data: TableData) -> None:
        super().__init__(network, data)
        self.automatic_optimization = False
        self.has_gradient = False  # of the weights as they are now
        self.replayed: dict[object, Callable[[], None]] = {}  # each kind of step
        self.batch_rows: dict[int, Tensor] = {}  # the row numbers that a batch of each size is read from

    def train_dataloader(self) -> Any:
        return batch_loader(lambda: iter([self.data.everyone]), 1)

    def val_dataloader(self) -> Any:
        return []

    def training_step(self, batch: PatientBatch) -> None:  # type: ignore[override]
        trainer = self.trainer
        while True:
            for _ in self.steps_of_an_epoch():
                if trainer.received_sigterm:  # Lightning ends the process once this step has returned
                    return
            self.end_epoch()
            if self.is_done:
                return
            for callback in trainer.checkpoint_callbacks:  # the engine's own, which reports and saves
                callback.on_train_epoch_end(trainer, self)

    def on_train_epoch_end(self) -> None:
        if self.trainer.received_sigterm and not self.is_done:
            raise SIGTERMException  # before an epoch that was cut short is saved
        super().on_train_epoch_end()

    def steps_of_an_epoch(self) -> Iterator[None]:
        """Train and validate for one epoch, and yield after each step."""
        data = self.data
        if data.is_full_batch:
            shares_pass = data.task.validation is None and self.network.same_in_training
            self._replay("epoch", self._shared_pass_step if shares_pass else self._full_batch_step)
            yield
            return
        if data.objective.has_batches:
            for _, patients in data.shuffled():
                if (size := len(patients)) not in self.batch_rows:
                    self.batch_rows[size] = torch.empty_like(patients)
                self.batch_rows[size].copy_(patients)
                self._replay(size, partial(self._batch_step, self.batch_rows[size]))
                yield
        else:
            yield from map(self._step, data.training_batches())
        self._replay("validation", partial(self.validate, data.validation_x))

    def _replay(self, kind: object, step: Callable[[], None]) -> None:
        """Take a step, as a CUDA graph if the settings and the device allow one. All of one `kind` are the same."""
        if kind not in self.replayed:
            wanted = self.settings.cuda_graph
            if wanted is None:
                wanted = self.network.is_replayable and self.data.objective.has_batches
            self.replayed[kind] = CudaGraphStep(step) if wanted and self.device.type == "cuda" else step
        self.replayed[kind]()

    def _set_gradient(self, batch: PatientBatch) -> Tensor:
        outputs, auxiliary = self.outputs(batch)
        cost = self.stand_in_cost(outputs, batch)
        self.optimizer.set_gradient(cost if auxiliary is None else cost + auxiliary.sum())
        return outputs.detach()

    def _step(self, batch: PatientBatch) -> None:
        self._set_gradient(batch)
        self.optimizer.update()

    def _batch_step(self, patients: Tensor) -> None:
        data = self.data
        rows, x = data.rows.index_select(1, patients), data.x.index_select(0, patients)
        self._step(PatientBatch(patients, rows, data.objective.batch(patients), x))

    def _full_batch_step(self) -> None:
        self._step(self.data.everyone)
        self.validate(self.data.validation_x)

    def _shared_pass_step(self) -> None:
        """Update the weights, and then run the network once, both to validate them and for the next gradient."""
        if not self.has_gradient:
            self._set_gradient(self.data.everyone)
            self.has_gradient = True
        self.optimizer.update()
        self.validate(self.data.x, self._set_gradient(self.data.everyone))

    def release(self) -> None:
        super().release()
        self.replayed, self.batch_rows = {}, {}
