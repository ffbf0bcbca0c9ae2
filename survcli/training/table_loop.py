"""This loop trains a population of networks on a table. One epoch is one iteration in the paper's terms."""

import torch
from torch import Tensor

from survcli.cohort import Sample
from survcli.training.cuda_graph import CudaGraphStep
from survcli.training.loop import Ranks
from survcli.training.population_loop import PopulationLoop


class TableLoop(PopulationLoop[Sample]):
    """The encoded covariates stay on the device throughout."""

    def setup(self, device: torch.device, ranks: Ranks) -> None:
        super().setup(device, ranks)
        task = self.task
        self.x = self.tensor(task.train.x)
        self.validation_x = self.x if task.validation is None else self.tensor(task.validation.x)
        self.objective = self.objective_of(task.train.outcome, self.own_rows)
        use_graph = task.trainer.cuda_graph and task.trainer.on_gpu
        self.iterate = CudaGraphStep(self._full_batch_step) if use_graph else self._full_batch_step

    def training_step(self, batch: int) -> None:
        if self.steps_per_epoch == 1:
            self.iterate()
            return
        if batch == 0:
            self.batches = self.shuffled_batches()
        rows = self.batches[batch]
        self.step_on(rows, self.network(self.x[rows], self.rows[:, rows]))
        if batch == self.steps_per_epoch - 1:
            self.validate()

    def validation_outputs(self) -> Tensor:
        return self.network(self.validation_x)

    def _full_batch_step(self) -> None:
        self.optimizer_step(self.network(self.x, self.rows), self.rows, self.objective)
        self.validate()
