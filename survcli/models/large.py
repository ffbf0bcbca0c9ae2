"""On a large cohort, the ensemble has only a few networks, and they see each patient only a few times.

They read every term once, and further views of the few terms that need them. With so many events, a sample of the
training patients is enough to choose those terms and to weight the kinds.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort, Remarks, Sample
from survcli.console import progress
from survcli.data.embedding import Embedding, clipped
from survcli.data.encoder import CovariateEncoder
from survcli.data.inputs import Inputs
from survcli.errors import counted, listing
from survcli.losses.base import Loss, Objective
from survcli.models.average import Average, NetworkGroup
from survcli.models.base import Estimator, Recipe
from survcli.models.cross_fit import CrossFit, centres
from survcli.models.neural import check_overshoot, check_undershoot, gain_from_time, time_description
from survcli.training.network import Architecture, Member
from survcli.training.population import Advance, require_finite
from survcli.training.stream import train_on_stream
from survcli.training.task import Task

FOLDS, FOLDS_OF_FEW_EVENTS = 2, 3
BATCH = 1024
EPOCHS = 25  # The steps are divided into this many runs, each of which counts as an epoch does in other fits.
LONGEST_MEMORY = 0.95  # Adam's β2. With more, the large gradients of the first steps would slow all the others.
ROWS_FOR_STEPS = 100_000  # beyond this, the steps grow as the square root of the rows
SAMPLED_SHARE, SAMPLED_EVENTS = 0.25, (2500, 8000)  # the events that the sample has, within these bounds
MOST_SAMPLED_ROWS = 200_000
EVENTS_PER_COLUMN, MOST_COLUMNS = 2, 5000  # within these, the networks take a block's columns as they are
MOST_SCORED_CELLS = 50_000_000
ROWS_PER_BLOCK = 4096

CLIP = 6.0  # in sd; so many patients can show what the tails do
ROWS_FOR_QUANTILES = 4000
SKEWED, PEAKED = 0.2, 0.75  # the third moment of a clipped term that needs its ranks, and the sd of one with outliers
MOST_RAMPED = 16
LEAST_EVIDENCE = 12.0  # for ramps, as a sum of squared score statistics

MOST_SHARE = 1.5  # of one kind; more would hide a fit that stopped short
NEGLIGIBLE_SHARE = 0.05  # of the largest
LEAST_SHRINKAGE = 0.05  # which keeps the patients' order


class Kind(Architecture, Protocol):
    """What this design needs of the ensemble's kinds of network."""

    @property
    def name(self) -> str: ...

    @property
    def views(self) -> str: ...

    def replace(self, **changes: Any) -> Self: ...


@dataclass(frozen=True)
class LargeDesign:
    """Every kind is trained on every fold, and the kinds are stacked by their out-of-fold outputs."""

    estimator: Estimator
    kinds: Sequence[Kind]
    folds: int | None
    steps: int
    temperature: float

    @staticmethod
    def takes_every_column(train: Cohort) -> bool:
        """Return whether there are too many events to need a block's score, or too many cells to afford one."""
        columns = train.covariates.shape[1]
        is_enough = train.event.sum() >= EVENTS_PER_COLUMN * columns or train.covariates.size > MOST_SCORED_CELLS
        return is_enough and columns <= MOST_COLUMNS

    def fit(self, train: Cohort, val: Cohort | None, recipe: Recipe) -> Average:
        rows, remarks = _sampled_rows(train, recipe.seed), Remarks()
        folds = self.folds or (FOLDS if len(rows) < len(train) / 2 else FOLDS_OF_FEW_EVENTS)
        with progress("Encoding the covariates", len(train) + len(val or ())) as advance:
            cross_fit = CrossFit.of_everyone(train, val, folds, recipe.seed).leaving_out_only(rows)
            learning, device = cross_fit.patients, recipe.trainer.device
            inputs = Inputs.fit(learning, recipe.loss.stratified, remarks)
            outcome = learning.stratified_by(inputs.strata)
            loss = recipe.loss_for(outcome)
            sampled = loss.bind(outcome[rows])
            embedding = _embedding(inputs.encoder, learning.covariates, rows, _residuals(loss, sampled, len(rows)))
            x = _encoded(inputs.encoder, embedding, learning.covariates, device, advance)

        size = recipe.trainer.batch_size or recipe.optimizer.batch_size or BATCH
        epochs, steps = self._epochs_and_steps(len(x), size, recipe, remarks)
        trainer = recipe.trainer.replace(batch_size=size, max_epochs=epochs)
        optimizer = recipe.optimizer.replace(warmup=max(recipe.optimizer.warmup, 1), longest_memory_=LONGEST_MEMORY)
        task = Task(loss, trainer, recipe.seed, Sample(np.empty((len(x), 0)), outcome), stops_early=False)
        widths = [embedding.width(kind.views, len(inputs.encoder.terms)) for kind in self.kinds]
        kinds = [kind.replace(inputs_=width) for kind, width in zip(self.kinds, widths, strict=True)]
        members = [
            Member(kind, optimizer, (recipe.seed, kind.units, fold), held_out=held_out)
            for kind in kinds
            for fold, held_out in enumerate(cross_fit.held_out)
        ]
        with progress(f"Training {counted(len(members), 'network')}", epochs) as advance:
            trained = iter(train_on_stream(task, x, members, steps, advance))
        groups = [NetworkGroup.blank(kind, [1] * cross_fit.folds, x.shape[1], loss) for kind in kinds]
        for group in groups:
            group.network.load_members([next(trained).weights for _ in group.shares])
        outputs = _centred_outputs(groups, x, loss)

        out_of_fold = [cross_fit.out_of_fold(each) for each in outputs]
        parts = [each[rows].astype(float) for each in out_of_fold]
        costs = sampled.of_candidates(parts)
        shares = _shares(parts, costs, sampled, self.temperature * loss.weight_unit_)
        kept = np.flatnonzero(shares)
        fitted = np.sum([shares[at] * outputs[at].mean(0) for at in kept], 0)
        held_out = np.sum([shares[at] * out_of_fold[at] for at in kept], 0)
        label = self.estimator.label
        check_overshoot(label, loss, fitted[rows] / shares.sum(), outcome[rows], remarks)
        check_undershoot(label, loss, held_out[rows], parts, outcome[rows], remarks)
        table = {"kind": [kind.name for kind in kinds], "iteration": epochs, "cost_cv": costs, "share": shares}
        metrics = {"shrinkage": float(shares.sum()), "sampled_events": int(outcome.event[rows].sum())}
        return Average(
            self.estimator,
            inputs,
            loss.calibrate(fitted, outcome),
            [groups[at].with_share(shares[at]) for at in kept],
            embedding.cut_to(max(widths[at] for at in kept)),
            remarks=remarks,
            description=self._description(task, recipe, cross_fit.folds, epochs * steps, len(rows)),
            tables={"ensemble": pd.DataFrame(table).assign(share=shares / shares.sum()).replace(np.inf, np.nan)},
            metrics=metrics | gain_from_time(loss, held_out[rows], outcome[rows]),
            held_out_cost=float(sampled.of_candidates([held_out[rows]])[0]),
            out_of_fold=cross_fit.validation(loss, held_out, outcome),
        )

    def _epochs_and_steps(self, rows: int, batch: int, recipe: Recipe, remarks: Remarks) -> tuple[int, int]:
        """Return the number of epochs, and of steps in each. `trainer.max_epochs` limits the passes over the table."""
        steps = round(self.steps * math.sqrt(max(1, rows / ROWS_FOR_STEPS)))
        limit = recipe.trainer.max_epochs * math.ceil(rows / batch)
        if steps > limit:
            remarks.note(f"The ensemble was trained for {limit:,} of its {steps:,} steps. Raise trainer.max_epochs.")
        steps = min(steps, limit)
        in_each = math.ceil(steps / EPOCHS)
        return steps // in_each, in_each

    def _description(self, task: Task[Sample], recipe: Recipe, folds: int, steps: int, sampled: int) -> str:
        names = [kind.name for kind in self.kinds]
        length = "at most " * bool(recipe.trainer.callbacks) + counted(steps, "step")  # one may stop the fit
        return (
            f"Penalised networks of {counted(len(names), 'kind')} ({listing(names, 20)}) were trained on "
            f"{task.loss.label} by {recipe.optimizer.label}, on clipped covariates, the normal scores of skewed ones, "
            f"and piecewise-linear terms of up to {MOST_RAMPED} that went most with the outcome. Each kind was fitted "
            f"{folds} times to the training and validation sets together, for {length} in batches of "
            f"{task.trainer.batch_size:,} rows. Each fit left out its own fold of the validation rows and of "
            f"{sampled:,} sampled training rows. The model is their weighted sum, with the weights that minimised the "
            "out-of-fold cost of that sample (stacking); validation scores are out of fold."
            f"{time_description(task.loss)}"
        )


def _sampled_rows(train: Cohort, seed: int) -> Indices:
    """Return a random part of the rows with enough events. Patients and matched sets stay whole."""
    units, events = train.units, train.event.sum()
    share = min(np.clip(SAMPLED_SHARE * events, *SAMPLED_EVENTS) / events, MOST_SAMPLED_ROWS / len(train))
    chosen = np.random.default_rng(seed).permutation(units.max() + 1) < share * (units.max() + 1)
    chosen[units[train.event.argmax()]] = True  # among a few large clusters, the others may have no event
    return np.flatnonzero(chosen[units])


def _residuals(loss: Loss, objective: Objective, rows: int) -> Tensor:
    """Return the gradient by each output without covariates, [rows, outputs], scaled to give score statistics."""
    residuals = objective.gradient(torch.zeros(1, rows, loss.outputs + loss.shared_outputs, dtype=torch.float64))[0]
    residuals = residuals - residuals.mean(0)
    return (residuals / residuals.norm(dim=0).max()).float()


def _embedding(encoder: CovariateEncoder, covariates: pd.DataFrame, rows: Indices, residuals: Tensor) -> Embedding:
    """Rank the terms that are skewed, and give ramps to those that go most with the `residuals` of the `rows`."""
    scores, done = torch.zeros(2, len(encoder.terms), residuals.shape[1]), 0
    for block in encoder.blocks(covariates.iloc[rows], residuals.device, torch.float32):
        view, own = clipped(block).T, residuals[done : done + len(block)]
        scores += torch.stack([view @ own, view.square() @ own])
        done += len(block)
    spaced = np.random.default_rng(0).choice(len(covariates), min(len(covariates), ROWS_FOR_QUANTILES), replace=False)
    x = encoder.transform(covariates.iloc[np.sort(spaced)])
    is_graded, view = ((x > x.min(0)) & (x < x.max(0))).any(0), clipped(torch.from_numpy(x))
    is_skewed = ((view.pow(3).mean(0).abs() > SKEWED) | (view.std(0) < PEAKED)).numpy()
    evidence = scores.square().sum((0, 2)).numpy() * is_graded
    strongest = np.argsort(-evidence, kind="stable")[:MOST_RAMPED]
    ramped = np.sort(strongest[evidence[strongest] > LEAST_EVIDENCE])
    return Embedding.fit(x, np.flatnonzero(is_graded & is_skewed), ramped, CLIP)


def _encoded(
    encoder: CovariateEncoder, embedding: Embedding, covariates: pd.DataFrame, device: torch.device, advance: Advance
) -> Tensor:
    """Return the networks' inputs, which are made and kept on the device. Half precision is enough to hold them."""
    x, done = torch.empty(len(covariates), embedding.center.size, dtype=torch.half, device=device), 0
    for block in encoder.blocks(covariates, device, torch.float32):
        x[done : done + len(block)] = embedding.of_tensor(block).contiguous()
        done += len(block)
        advance(len(block))
    return x


@torch.no_grad()
def _centred_outputs(groups: Sequence[NetworkGroup], x: Tensor, loss: Loss) -> list[Floats]:
    """Do as each group's `centred_outputs` does, but on the device and in the precision of training."""
    networks = [group.network.to(x.device, torch.float32) for group in groups]
    blocks = []
    with progress("Scoring the networks", len(x)) as advance:
        for block in map(Tensor.float, x.split(ROWS_PER_BLOCK)):
            blocks.append([network(block) for network in networks])
            advance(len(block))
    outputs = [torch.cat(own, 1).cpu().numpy() for own in zip(*blocks, strict=True)]
    for network, own in zip(networks, outputs, strict=True):
        means = centres(own[:, :: len(x) // MOST_SAMPLED_ROWS + 1], loss)
        network.to("cpu", torch.float64).bias.data -= torch.from_numpy(means)
        own -= means
    return outputs


def _shares(parts: Sequence[Floats], costs: Floats, objective: Objective, evenness: float) -> Floats:
    """Return the weights, none negative, of the sum of the kinds' outputs that has the lowest cost.

    They add up to less than 1 if the kinds overfit. Uneven ones are penalised, and a kind that diverged gets none.
    """
    from scipy.optimize import minimize

    require_finite(costs)
    shares, is_sound = np.zeros(len(costs)), np.isfinite(costs)
    stack = np.array(parts)[is_sound]

    def cost(weights: Floats) -> tuple[float, Floats]:
        outputs, raised = torch.from_numpy(np.tensordot(weights, stack, 1))[None], weights + LEAST_SHRINKAGE
        value = objective(outputs).item() - costs.min() - evenness * np.log(raised / raised.sum()).mean()
        slopes = np.tensordot(stack, objective.gradient(outputs)[0].numpy(), 2)
        return value, slopes - evenness * (1 / raised / len(raised) - 1 / raised.sum())

    start, bounds = np.full(len(stack), 1 / len(stack)), [(0, MOST_SHARE)] * len(stack)
    shares[is_sound] = minimize(cost, start, jac=True, bounds=bounds, options={"ftol": 0.002}).x
    total = max(shares.sum(), LEAST_SHRINKAGE)
    shares = shares * (shares >= NEGLIGIBLE_SHARE * shares.max()) if shares.any() else 1.0 * (costs == costs.min())
    return shares * total / shares.sum()
