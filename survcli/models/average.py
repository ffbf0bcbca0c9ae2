"""Every fitted neural model of a table is a weighted average of one or more trained networks."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from survcli.arrays import LARGE_COHORT, Floats, Indices
from survcli.cohort import Cohort, Remarks
from survcli.data.embedding import Embedding
from survcli.data.inputs import Inputs
from survcli.losses.base import Loss
from survcli.losses.prediction import Prediction, prediction_of
from survcli.models.base import Arrays, Estimator, LossModel, Recipe, load_weights, prefixed, under, weights_of
from survcli.models.cross_fit import CrossFit, centres
from survcli.plug_ins import is_plug_in
from survcli.settings import Settings
from survcli.training.network import Architecture, Member, Network
from survcli.training.population import note_diverged, require_finite, train_grid
from survcli.training.settings import Optimizer
from survcli.training.task import Task, Trained

CELLS_PER_CHUNK = 2**18
PATIENCE = 60  # steps without a lower held-out cost, after which a fold's network stops

Candidate = tuple[Architecture, Optimizer]


@dataclass(frozen=True)
class NetworkGroup:
    """Networks of one architecture. They predict on the CPU in float64, wherever they were trained."""

    architecture: Architecture
    network: Network
    shares: Floats  # each member's weight in the average

    @classmethod
    def blank(cls, architecture: Architecture, shares: Sequence[float], inputs: int, loss: Loss) -> "NetworkGroup":
        """Return a group of untrained networks, into which weights can be loaded."""
        members = [Member(architecture, Optimizer.model_construct(), (0,))] * len(shares)
        return cls(architecture, architecture.network(members, inputs, loss).double(), np.array(shares))

    @classmethod
    def of(
        cls, architecture: Architecture, trained: Sequence[Trained], share: float, inputs: int, loss: Loss
    ) -> "NetworkGroup":
        """Return a group of the trained networks, which divide the `share` of the average equally."""
        group = cls.blank(architecture, [share / len(trained)] * len(trained), inputs, loss)
        group.network.load_members([member.weights for member in trained])
        return group

    def member_outputs(self, x: Floats) -> Floats:
        """Return each network's outputs, [members, rows, outputs]."""
        with torch.no_grad():
            return np.concatenate([self.network(torch.from_numpy(part).double()).numpy() for part in _chunks(x)], 1)

    def centred_outputs(self, x: Floats, loss: Loss) -> Floats:
        """Return the `member_outputs`, after moving the networks to agree on zero if the loss has no intercept."""
        outputs = self.member_outputs(x)
        means = centres(outputs, loss)
        self.network.bias.data -= torch.from_numpy(means)
        return outputs - means

    def with_share(self, share: float) -> "NetworkGroup":
        return replace(self, shares=self.shares * share / self.shares.sum())


@dataclass
class Average(LossModel):
    """The outputs are the weighted sum of the outputs of all the groups' networks."""

    groups: list[NetworkGroup]
    embedding: Embedding | None = None

    def outputs(self, x: Floats) -> Floats:
        means = []
        for chunk in _chunks(x):
            inputs = self.embedding(chunk) if self.embedding else chunk
            means.append(sum(np.tensordot(group.shares, group.member_outputs(inputs), 1) for group in self.groups))
        return np.concatenate(means)

    def predict(self, cohort: Cohort) -> Prediction:
        """Encode a block of rows at a time, since the terms of a large cohort would fill the memory."""
        if len(cohort) < LARGE_COHORT or is_plug_in(type(self)):
            return super().predict(cohort)
        blocks = self.inputs.encoder.blocks(cohort.covariates, torch.device("cpu"), torch.float64)
        outputs = np.concatenate([self.outputs(block.numpy()) for block in blocks])
        prediction = prediction_of(self.loss, outputs, self.inputs.strata_of(cohort.covariates))
        return prediction if cohort.entry is None else prediction.after(cohort.entry)

    def arrays(self) -> Arrays:
        arrays = prefixed("embedding.", self.embedding.arrays) if self.embedding else {}
        for number, group in enumerate(self.groups):
            arrays |= weights_of(group.network, f"{number}.")
        return arrays

    def state(self) -> dict[str, Any]:
        groups = [{"architecture": cast(Settings, b.architecture).dump(), "shares": b.shares} for b in self.groups]
        return super().state() | {"blocks": groups}

    @property
    def unportable_part(self) -> str:
        networks = [group.network for group in self.groups]
        has_plug_in = any(is_plug_in(type(each)) for each in (self, *networks))  # a subclass may compute anything
        return "" if all(each.is_portable for each in networks) and not has_plug_in else self.estimator.label

    @torch.no_grad()
    def portable(self) -> dict[str, Any]:
        outputs, embedding = self.loss.outputs, self.embedding
        linear = np.zeros((outputs, embedding.center.size if embedding else len(self.inputs.encoder.terms)))
        bias, networks = np.zeros(outputs), []
        for group in self.groups:
            bias += group.shares @ group.network.bias.numpy()[:, 0, :outputs]
            if (weights := group.network.linear_term()) is not None:
                linear[:, : weights.shape[2]] += np.tensordot(group.shares, weights.numpy(), 1)
            for member, share in enumerate(group.shares):
                if layers := group.network.dense_layers(member):
                    networks.append({"share": share, "layers": [_packed(*layer) for layer in layers]})
        views = embedding and embedding.portable(len(self.inputs.encoder.terms))
        inputs = {"embedding": views, "limit": self.groups[0].network.input_limit}
        return inputs | {"linear": linear.tolist(), "bias": bias.tolist(), "networks": networks}

    @classmethod
    def load(cls, estimator: Estimator, inputs: Inputs, arrays: Arrays, state: dict[str, Any]) -> Self:
        loss, stored = Loss.restore(state["loss"]), under("embedding.", arrays)
        embedding = Embedding(**stored) if stored else None
        width = embedding.center.size if embedding else len(inputs.encoder.terms)
        groups = []
        for number, saved in enumerate(state["blocks"]):
            architecture = cast(Architecture, Settings.restore(saved["architecture"]))
            group = NetworkGroup.blank(architecture, saved["shares"], width, loss)
            load_weights(group.network, under(f"{number}.", arrays))
            groups.append(group)
        return cls(estimator, inputs, loss, groups, embedding)


@dataclass(frozen=True)
class FoldNetworks:
    """Each candidate has a network for each fold, which was stopped at its lowest cost on the fold that it left out."""

    candidates: Sequence[Candidate]
    trained: list[list[Trained]]
    inputs: Inputs
    task: Task
    cross_fit: CrossFit
    remarks: Remarks

    @classmethod
    def fit(
        cls, train: Cohort, val: Cohort | None, candidates: Sequence[Candidate], folds: int, recipe: Recipe
    ) -> Self:
        """Train the candidates on folds of the training and validation patients together."""
        cross_fit, remarks = CrossFit.of_everyone(train, val, folds, recipe.seed), Remarks()
        inputs = Inputs.fit(cross_fit.patients, recipe.loss.stratified, remarks)
        inputs = inputs.without_thin_strata(cross_fit.patients, remarks)
        sample = inputs.sample(cross_fit.patients)
        loss = recipe.loss_for(sample.outcome)
        task = Task(loss, recipe.trainer, recipe.seed, sample, patience=PATIENCE, scored=cross_fit.in_validation)
        trained = train_on_folds(task, candidates, cross_fit, remarks)
        require_finite(_summed_costs(trained))
        return cls(candidates, trained, inputs, task, cross_fit, remarks)

    @property
    def costs(self) -> Floats:
        """Return the cross-validated cost of each candidate, which is infinite if any of its networks diverged."""
        return _summed_costs(self.trained)

    @property
    def iterations(self) -> Indices:
        """Return the median iteration at which each candidate's networks were stopped."""
        return np.median([[member.iteration for member in row] for row in self.trained], 1).astype(int)

    def average(self, estimator: Estimator, description: str, tables: dict[str, pd.DataFrame]) -> Average:
        """Return the average of the best candidate's networks.

        The validation patients helped to stop and to choose those. So they are predicted by the networks that the
        training patients alone would have stopped and chosen.
        """
        loss, sample = self.task.loss, self.task.train
        model = Average(
            estimator,
            self.inputs,
            loss,
            [self._best(self.trained)[0]],
            remarks=self.remarks,
            description=description,
            tables=tables,
            held_out_cost=float(self.costs.min()),
        )
        model.calibrate(sample)
        if self.cross_fit.in_validation is not None:
            _, outputs = self._best([[member.blind for member in row if member.blind] for row in self.trained])
            model.out_of_fold = self.cross_fit.validation(loss, self.cross_fit.out_of_fold(outputs), sample.outcome)
        return model

    def _best(self, trained: list[list[Trained]]) -> tuple[NetworkGroup, Floats]:
        """Return the lowest-cost candidate's networks, and their outputs for all patients, [folds, rows, outputs]."""
        x, loss, best = self.task.train.x, self.task.loss, int(_summed_costs(trained).argmin())
        group = NetworkGroup.of(self.candidates[best][0], trained[best], 1, x.shape[1], loss)
        return group, group.centred_outputs(x, loss)


def train_on_folds(
    task: Task, candidates: Sequence[Candidate], cross_fit: CrossFit, remarks: Remarks
) -> list[list[Trained]]:
    """Train each candidate once without each fold, all as one population, and return [candidates, folds]."""
    held_out = cross_fit.held_out
    grid = [
        [Member(shape, optimizer, (task.seed, shape.units, k), held_out=rows) for k, rows in enumerate(held_out)]
        for shape, optimizer in candidates
    ]
    trained = train_grid(task, grid)
    note_diverged([member for row in trained for member in row], remarks)
    return trained


def _summed_costs(trained: list[list[Trained]]) -> Floats:
    return np.array([sum(member.cost for member in row) for row in trained])


def _packed(weights: Tensor, shifts: Tensor | None, activation: str) -> dict[str, Any]:
    """Write the weights as base64 of float32, in which they were trained."""
    text = base64.b64encode(weights.numpy().astype("<f4").tobytes()).decode()
    offsets = [0.0] * len(weights) if shifts is None else shifts.tolist()
    return {"weights": text, "shifts": offsets, "activation": activation}


def _chunks(x: Floats) -> list[Floats]:
    """Split the rows into chunks, so that memory does not grow with the cohort."""
    rows = int(np.clip(CELLS_PER_CHUNK // x.shape[1], 256, 4096))
    return np.split(x, range(rows, len(x), rows))
