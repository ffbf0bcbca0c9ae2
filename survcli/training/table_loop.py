"""This loop trains a population of networks on a table. One epoch is one iteration in the paper's terms."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from survcli.cohort import Sample
from survcli.plug_ins import MADE_UP_ROWS, SPREADS, Trials, made_up, on_cpu
from survcli.training.cuda_graph import CudaGraphStep
from survcli.training.devices import upload
from survcli.training.loop import Ranks
from survcli.training.population_loop import PopulationLoop

MIN_VALIDATION_BLOCK = 8192  # rows
MEMBERS_TRIED = 8


class TableLoop(PopulationLoop[Sample]):
    """The encoded covariates stay on the device throughout. Each kind of step works in place on fixed tensors."""

    def setup(self, device: torch.device, ranks: Ranks) -> None:
        super().setup(device, ranks)
        task = self.task
        self.x = self.tensor(task.train.x)
        self.validation_x = self.x if task.validation is None else self.tensor(task.validation.x)
        self.has_gradient = False  # of the weights as they are now
        if self.steps_per_epoch == 1:
            shares_pass = task.validation is None and self.network.same_in_training
            self.whole_step = self._replayed(self._shared_pass_step if shares_pass else self._full_batch_step)
            return
        self.sizes = np.diff([0, *self.cuts, len(task.train)]).tolist()
        self.batch_rows = {size: self.iteration.new_zeros(size) for size in self.sizes}
        self.batch_steps = {size: self._replayed(partial(self._batch_step, size)) for size in self.batch_rows}
        self.end_epoch = self._replayed(self.validate)

    def training_step(self, batch: int) -> None:
        if self.steps_per_epoch == 1:
            self.whole_step()
            return
        if batch == 0:
            self.order = self.rng.permutation(len(self.task.train))
            self.order_on_device = upload(self.order, self.device)
        size = self.sizes[batch]
        rows = slice(batch * self.sizes[0], batch * self.sizes[0] + size)
        if self.objective.has_batches:
            self.batch_rows[size].copy_(self.order_on_device[rows])
            self.batch_steps[size]()
        else:
            on_device = self.order_on_device[rows]
            self.step_on(self.order[rows], self.network(self.x[on_device], self.rows[:, on_device]))
        if batch == self.steps_per_epoch - 1:
            self.end_epoch()

    def validation_outputs(self) -> Tensor:
        blocks = self.validation_x.split(max(MIN_VALIDATION_BLOCK, self.task.batch_size(self.members[0])))
        outputs = [self.network(block) for block in blocks]
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs, 1)

    def trials(self, weights: dict[str, Tensor]) -> Trials:
        def outputs(spread: float, rows: Tensor | None = None) -> Tensor:
            x = torch.tensor(spread * made_up(MADE_UP_ROWS, self.task.train.x.shape[1])).float()
            return self.network(x, rows)[:MEMBERS_TRIED]

        trial = partial(on_cpu, self.network, weights, outputs)
        trials: Trials = {f"{name} outputs": partial(trial, spread) for name, spread in SPREADS.items()}
        return trials | {"outputs in training": partial(trial, 1, torch.ones(len(self.own_rows), MADE_UP_ROWS))}

    def _full_batch_step(self) -> None:
        self.backpropagate(self.network(self.x, self.rows), self.rows, self.objective)
        self.optimizer.step(self.iteration)
        self.validate()

    def _shared_pass_step(self) -> None:
        """Update the weights, and then run the network once, both to validate them and for the next gradient."""
        if not self.has_gradient:
            self.backpropagate(self.network(self.x, self.rows), self.rows, self.objective)
            self.has_gradient = True
        self.optimizer.step(self.iteration)
        outputs = self.network(self.x, self.rows)
        self.backpropagate(outputs, self.rows, self.objective)
        self.validate(outputs.detach())

    def _batch_step(self, size: int) -> None:
        patients = self.batch_rows[size]
        rows = self.rows.index_select(1, patients)
        outputs = self.network(self.x.index_select(0, patients), rows)
        self.backpropagate(outputs, rows, self.objective.batch(patients), patients)
        self.optimizer.step(self.iteration)

    def _replayed(self, step: Callable[[], None]) -> Callable[[], None]:
        """Return the step as a CUDA graph, if the settings and the device allow one."""
        wanted = self.trainer.cuda_graph
        if wanted is None:
            wanted = self.network.is_replayable and self.objective.has_batches
        return CudaGraphStep(step) if wanted and self.device.type == "cuda" else step
