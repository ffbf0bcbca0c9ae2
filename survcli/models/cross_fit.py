"""Cross-fitting trains each candidate on every fold of Le at once, both to score it and to average its networks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort, Remarks
from survcli.data.inputs import Inputs
from survcli.data.sampling import by_folds
from survcli.errors import InputError
from survcli.losses.prediction import LossPrediction, held_out_prediction
from survcli.models.average import Average, Block
from survcli.models.base import Estimator, Recipe
from survcli.training.network import Architecture, Member
from survcli.training.population import note_diverged, require_finite, train_grid
from survcli.training.settings import Optimizer
from survcli.training.task import Task, Trained

PATIENCE = 60  # steps without a lower held-out cost, after which a network stops

Candidate = tuple[Architecture, Optimizer]


@dataclass(frozen=True)
class CrossFit:
    """Each candidate has a network for each fold, which was stopped at its lowest cost on the fold that it left out."""

    candidates: Sequence[Candidate]
    trained: list[list[Trained]]
    inputs: Inputs
    task: Task
    folds: Indices  # each row's fold
    train_rows: int  # Le starts with this many rows of Tr, and the rest are Vl's
    remarks: Remarks

    @property
    def costs(self) -> Floats:
        """Return the cross-validated cost of each candidate, which is infinite if any of its networks diverged."""
        return _summed_costs(self.trained)

    @property
    def iterations(self) -> Indices:
        """Return the median iteration at which each candidate's networks were stopped."""
        return np.median([[member.iteration for member in row] for row in self.trained], 1).astype(int)

    def average(self, estimator: Estimator, description: str, tables: dict[str, pd.DataFrame]) -> Average:
        """Return the average of the best candidate's networks, with out-of-fold predictions for Vl."""
        model = Average(
            estimator,
            self.inputs,
            self.task.loss,
            [self._best(self.trained)[0]],
            remarks=self.remarks,
            description=description,
            tables=tables,
            held_out_cost=float(self.costs.min()),
        )
        model.calibrate(self.task.train)
        if self.task.scored is None:
            return model
        return replace(model, out_of_fold=self._out_of_fold())

    def _out_of_fold(self) -> LossPrediction:
        """Predict each row of Vl by the network that left it out, stopped and chosen by Tr's rows alone.

        The model's own stopping points would flatter Vl, because Vl's rows helped to choose them.
        """
        _, by_network = self._best([[member.blind for member in row if member.blind] for row in self.trained])
        outputs = by_network[self.folds, np.arange(len(self.task.train))]
        return held_out_prediction(self.task.loss, outputs, self.task.train.outcome, self.train_rows)

    def _best(self, trained: list[list[Trained]]) -> tuple[Block, Floats]:
        """Return the lowest-cost candidate's networks, and their outputs on Le, [folds, rows, outputs]."""
        x, loss, best = self.task.train.x, self.task.loss, int(_summed_costs(trained).argmin())
        block = Block.of(self.candidates[best][0], trained[best], 1, x.shape[1], loss)
        return block, block.centred_outputs(x, loss)


def _summed_costs(trained: list[list[Trained]]) -> Floats:
    return np.array([sum(member.cost for member in row) for row in trained])


def deal_folds(learning: Cohort, wanted: int, seed: int) -> Indices:
    """Return each row's fold, from 0. There are fewer folds than wanted if one would otherwise have no event."""
    folds = min(wanted, len(np.unique(learning.units[learning.event])))
    if folds < 2:
        raise InputError("there are too few events to cross-validate.\nUse model=linear.")
    return by_folds(learning, folds, seed)


def train_on_folds(task: Task, candidates: Sequence[Candidate], fold: Indices, remarks: Remarks) -> list[list[Trained]]:
    """Train each candidate once without each `fold` of the task's rows, and return [candidates, folds]."""
    held_out = fold == np.unique(fold)[:, None]
    grid = [
        [Member(shape, optimizer, (task.seed, shape.units, k), held_out=rows) for k, rows in enumerate(held_out)]
        for shape, optimizer in candidates
    ]
    trained = train_grid(task, grid)
    note_diverged([member for row in trained for member in row], remarks)
    return trained


def cross_fit(
    train: Cohort, val: Cohort | None, candidates: Sequence[Candidate], folds: int, recipe: Recipe
) -> CrossFit:
    """Train the candidates on folds of Tr and Vl together."""
    learning, remarks = train.joined(val), Remarks()
    fold = deal_folds(learning, folds, recipe.seed)
    inputs = Inputs.fit(learning, recipe.loss.stratified, remarks)
    sample = inputs.sample(learning)
    in_val = None if val is None else np.arange(len(learning)) >= len(train)
    loss = recipe.loss_for(sample.outcome)
    task = Task(loss, recipe.trainer, recipe.seed, sample, patience=PATIENCE, scored=in_val)
    fit = CrossFit(candidates, train_on_folds(task, candidates, fold, remarks), inputs, task, fold, len(train), remarks)
    require_finite(fit.costs)
    return fit
