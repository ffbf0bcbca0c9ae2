"""Cross-fitting trains each candidate on every fold of Le at once, both to score it and to average its networks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch

from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort, Remarks, Sample
from survcli.data.embedding import Embedding
from survcli.data.inputs import Inputs
from survcli.data.sampling import by_folds
from survcli.errors import InputError
from survcli.losses.prediction import prediction_of
from survcli.models.average import Average, Block
from survcli.models.base import Estimator, Recipe
from survcli.training.early_stopping import Trained
from survcli.training.network import Architecture, Member
from survcli.training.population import note_diverged, require_finite, train_grid
from survcli.training.settings import Optimizer
from survcli.training.task import Task

PATIENCE = 60  # steps without a lower held-out cost, after which a network stops

Candidate = tuple[Architecture, Optimizer]


@dataclass(frozen=True)
class CrossFit:
    """Each candidate has a network for each fold, which was stopped at its lowest cost on the fold that it left out."""

    candidates: Sequence[Candidate]
    trained: list[list[Trained]]
    inputs: Inputs
    embedding: Embedding | None
    task: Task
    sample: Sample  # Le, before the embedding
    folds: Indices  # each row's fold
    train_rows: int  # Le starts with this many rows of Tr, and the rest are Vl's
    remarks: Remarks

    @property
    def costs(self) -> Floats:
        """Return the cross-validated cost of each candidate, which is infinite if any of its networks diverged."""
        return np.array([sum(member.cost for member in row) for row in self.trained])

    @property
    def iterations(self) -> Indices:
        """Return the median iteration at which each candidate's networks were stopped."""
        return np.median([[member.iteration for member in row] for row in self.trained], 1).astype(int)

    def average(
        self, estimator: Estimator, shares: Floats, description: str, tables: dict[str, pd.DataFrame]
    ) -> Average:
        """Return the average of the candidates, weighted by `shares`, with out-of-fold predictions for Vl."""
        x, loss = self.task.train.x, self.task.loss
        blocks, out_of_fold = [], np.zeros((len(x), loss.outputs + loss.shared_outputs))
        for number in np.flatnonzero(shares).tolist():
            block = Block.of(self.candidates[number][0], self.trained[number], shares[number], x.shape[1], loss)
            outputs = block.member_outputs(x)
            if not loss.has_intercept:  # so that the folds' networks agree on where zero is
                means = outputs.mean(1, keepdims=True)
                block.network.bias.data -= torch.from_numpy(means)
                outputs -= means
            out_of_fold += shares[number] * outputs[self.folds, np.arange(len(x))]
            blocks.append(block)
        model = Average(
            estimator,
            self.inputs,
            loss,
            blocks,
            self.embedding,
            remarks=self.remarks,
            description=description,
            tables=tables,
            held_out_cost=float(self.costs[shares > 0] @ shares[shares > 0]),
        )
        model.calibrate(self.sample)
        # Vl's curves must not rest on a baseline hazard that has seen Vl's outcomes.
        train, val = slice(self.train_rows), slice(self.train_rows, None)
        on_train = loss.calibrate(model.outputs(self.sample.x[train]), self.sample.outcome[train])
        held_out = self.sample.outcome[val]
        return replace(model, out_of_fold=prediction_of(on_train, out_of_fold[val], held_out.strata, held_out.entry))


def possible_folds(cohort: Cohort, wanted: int) -> int:
    """Return the wanted number of folds, or fewer if a fold would otherwise have no event."""
    folds = min(wanted, len(np.unique(cohort.units[cohort.event])))
    if folds < 2:
        raise InputError("there are too few events to cross-validate.\nUse model=linear.")
    return folds


def cross_fit(
    train: Cohort, val: Cohort | None, candidates: Sequence[Candidate], folds: int, recipe: Recipe, embed: bool = False
) -> CrossFit:
    """Train the candidates on folds of Tr and Vl together. With `embed`, their inputs are the `Embedding`'s."""
    learning, remarks = train.joined(val), Remarks()
    folds = possible_folds(learning, folds)
    inputs = Inputs.fit(learning, recipe.loss.stratified, remarks)
    sample, fold = inputs.sample(learning), by_folds(learning, folds, recipe.seed)
    embedding = Embedding.fit(sample.x) if embed else None
    embedded = replace(sample, x=embedding(sample.x)) if embedding else sample
    task = Task(recipe.loss_for(sample.outcome), recipe.trainer, recipe.seed, embedded, patience=PATIENCE)
    held_out = fold == np.arange(folds)[:, None]
    grid = [
        [Member(shape, optimizer, (recipe.seed, shape.units, k), held_out=held_out[k]) for k in range(folds)]
        for shape, optimizer in candidates
    ]
    fit = CrossFit(candidates, train_grid(task, grid), inputs, embedding, task, sample, fold, len(train), remarks)
    require_finite(fit.costs)
    note_diverged([member for row in fit.trained for member in row], remarks)
    return fit
