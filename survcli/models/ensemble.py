"""`model=ensemble` averages small penalised networks of several kinds, in shares that cross-validation chooses."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, cycle, groupby
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, cast

import numpy as np
import pandas as pd
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from scipy.special import log_softmax, softmax
from torch import Tensor, nn

from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort, Remarks, Sample
from survcli.data.embedding import VIEWS, Embedding
from survcli.data.inputs import Inputs
from survcli.errors import counted, listing
from survcli.losses.base import Loss, Objective
from survcli.models.average import Average, NetworkGroup, train_on_folds
from survcli.models.base import Arrays, Recipe, SurvivalModel
from survcli.models.cross_fit import CrossFit
from survcli.models.layers import Activation, DenseLayer, Layers
from survcli.models.neural import (
    Dropout,
    Folds,
    Hidden,
    check_overshoot,
    check_undershoot,
    gain_from_time,
    time_description,
)
from survcli.models.table import TableEstimator
from survcli.outcomes import ANY_OUTCOME, Outcome
from survcli.process import importing
from survcli.settings import Settings
from survcli.stats.minimise import lbfgs
from survcli.training.network import Member, Network
from survcli.training.population import require_finite, train_population
from survcli.training.task import Task, Trained

if TYPE_CHECKING:
    from survcli.models.large import LargeDesign

OUTPUT_WEIGHT_SD = 0.1  # from a smaller start, the penalties can silence a perceptron before it finds an interaction
LINEAR_LR_SCALE = 2.0  # for a kind without layers, and for the output bias

NEGLIGIBLE_SHARE = 0.05  # A kind is dropped if its weight is less than this share of the best kind's.
FOLDS_OF_FEW_ROWS, FEW_ROWS = 8, 5000
FOLDS, FOLDS_OF_MANY_ROWS, MANY_ROWS = 5, 3, 20_000
SMALLEST_BATCH, LARGEST_BATCH = 512, 8192
MOST_BATCHES = 64  # in an epoch, unless they would be larger than the largest
EVENTS_PER_BATCH = 48
ROWS_PER_STRATUM = 64  # in a batch, since patients are compared only within a stratum
MOST_GROWTH = 16  # of the number of steps
LARGE_STEPS = 5  # that the large kinds take for each of `steps`
# The average is multiplied by the posterior mean of these factors. The prior lets only clear overfitting shrink it.
SHRINKAGES = np.array([0, 0.25, 0.5, 0.75, 1])
SHRINKAGE_PRIOR = np.array([0.003, 0.006, 0.015, 0.05, 1])
LEAST_SHRINKAGE = 0.05  # which keeps the patients' order
STRETCHES = 0.9, 1.1  # of the refits' outputs, chosen on simulations


class NetworkKind(Settings):
    """One kind of network is a linear term plus an optional perceptron, on transformed covariates (its `views`).

    Each covariate is multiplied by a learned factor, its gate. A ridge penalty on both the gate and the weights behind
    it is equivalent to a group lasso, which removes useless covariates.
    """

    name: str
    views: Literal["clipped", "ranked", "piecewise"]
    layers: tuple[Hidden, ...] = ()
    activation: Activation = "silu"
    dropout: Dropout = 0
    linear_penalty: NonNegativeFloat
    layer_penalty: NonNegativeFloat = 0
    gate_penalty: PositiveFloat | None = None  # None fixes every gate at 1
    fades: bool = False  # whether the linear term is drawn towards effects that fade with time, or constant ones
    large: bool = False  # whether it is for large cohorts, in place of the other kinds
    inputs_: int | None = None  # how many a large kind reads, each through a gate of its own

    @property
    def units(self) -> int:
        return sum(self.layers) + 1

    @property
    def family(self) -> Hashable:
        return NetworkKind

    def network(self, members: Sequence[Member], inputs: int, loss: Loss) -> Network:
        runs = groupby(members, lambda member: cast(NetworkKind, member.architecture))
        terms = inputs // max(VIEWS.values())
        parts = [GatedNetwork(kind, list(own), kind.inputs_ or terms, loss) for kind, own in runs]
        return parts[0] if len(parts) == 1 else SeveralKinds(parts, loss)


class GatedNetwork(Network):
    """A population of networks of one kind."""

    is_replayable = is_portable = True

    directions: Tensor

    def __init__(self, kind: NetworkKind, members: Sequence[Member], terms: int, loss: Loss) -> None:
        super().__init__(len(members), loss)
        self.kind, self.views = kind, 1 if kind.inputs_ else VIEWS[kind.views]
        directions = loss.fading_directions if kind.fades else loss.linear_directions
        self.register_buffer("directions", torch.tensor(directions).float(), persistent=False)
        self.gate = nn.Parameter(torch.ones(len(members), terms), requires_grad=kind.gate_penalty is not None)
        self.linear = nn.Parameter(torch.zeros(len(members), len(self.directions) * self.views * terms))
        self.layers = None
        if kind.layers:
            streams, sizes = [member.rng() for member in members], [self.views * terms, *kind.layers, loss.outputs]
            self.layers = Layers(streams, sizes, kind.activation, False, [kind.dropout], OUTPUT_WEIGHT_SD)

    def penalty(self, name: str) -> float:
        if Layers.is_weight(name):
            return self.kind.layer_penalty
        return {"linear": self.kind.linear_penalty, "gate": self.kind.gate_penalty or 0}.get(name, 0)

    def lr_scale(self, name: str) -> float:
        return LINEAR_LR_SCALE if self.layers is None or name == "bias" else 1.0

    def gates(self) -> Tensor:
        """Return the gate of each input, [members, inputs]."""
        return self.gate if self.views == 1 else self.gate.repeat(1, self.views)

    def linear_weights(self, gates: Tensor) -> Tensor:
        """Return the weights of the linear term, [members, outputs, inputs]."""
        return self.directions.T @ (self.linear.unflatten(1, (len(self.directions), -1)) * gates[:, None])

    def linear_term(self) -> Tensor:
        return self.linear_weights(self.gates())

    def dense_layers(self, member: int) -> list[DenseLayer]:
        return [] if self.layers is None else self.layers.dense(member, self.gates()[member])

    def body(self, x: Tensor, rows: Tensor | None) -> Tensor:
        gates = self.gates()
        x = x[:, : gates.shape[1]]  # the columns of the views that this kind uses
        outputs = (self.linear_weights(gates).flatten(0, 1) @ x.T).unflatten(0, (len(gates), -1)).mT
        return outputs if self.layers is None else outputs + self.layers(x, rows, gates)


class SeveralKinds(Network):
    """Populations of several kinds, joined so that they share one fit, and one call of the loss in each step."""

    is_replayable = True

    def __init__(self, parts: Sequence[GatedNetwork], loss: Loss) -> None:
        sizes = [len(part.bias) for part in parts]
        super().__init__(sum(sizes), loss)
        self.owners = torch.arange(sum(sizes)).split(sizes)
        for part in parts:  # this network's bias takes its place, so a member's weights keep their order
            del part.bias
        self.parts = nn.ModuleList(parts)

    def owner(self, name: str) -> Tensor:
        return super().owner(name) if name == "bias" else self.owners[int(name.split(".")[1])]

    def penalty(self, name: str) -> float:
        return 0.0 if name == "bias" else self._part(name).penalty(name.split(".", 2)[2])

    def lr_scale(self, name: str) -> float:
        return LINEAR_LR_SCALE if name == "bias" else self._part(name).lr_scale(name.split(".", 2)[2])

    def body(self, x: Tensor, rows: Tensor | None) -> Tensor:
        return torch.cat([cast(GatedNetwork, part).body(x, rows).mT for part in self.parts]).mT

    def _part(self, name: str) -> GatedNetwork:
        return cast(GatedNetwork, self.parts[int(name.split(".")[1])])


@dataclass(frozen=True)
class FittedKind:
    """One kind's trained networks, and their outputs for the patients that they learned from, [rows, outputs]."""

    group: NetworkGroup
    mean: Floats
    out_of_fold: Floats

    @classmethod
    def of(cls, kind: NetworkKind, trained: Sequence[Trained], task: Task[Sample], cross_fit: CrossFit) -> Self:
        group = NetworkGroup.of(kind, trained, 1, task.train.x.shape[1], task.loss)
        outputs = group.centred_outputs(task.train.x, task.loss)
        return cls(group, outputs.mean(0), cross_fit.out_of_fold(outputs))


@dataclass(frozen=True)
class Weighting:
    """What the out-of-fold outputs say of how to average the kinds."""

    costs: Floats  # of each kind
    shares: Floats
    shrinkage: float  # the factor by which the average is multiplied
    out_of_fold: Floats  # the outputs of the shrunken average, for the training and the validation rows
    cost: float


class Ensemble(TableEstimator):
    """Every kind is trained on every fold for a set number of steps.

    No network is stopped on the fold that it left out, so its outputs there are honest enough to weight the kinds by.
    """

    supports = ANY_OUTCOME
    refits_give_intervals = True

    kinds: Annotated[tuple[NetworkKind, ...], Field(min_length=1)]
    folds: Folds | None
    steps: PositiveInt = 60
    temperature: PositiveFloat
    many_rows: PositiveInt | None = None

    @property
    def label(self) -> str:
        return "the ensemble"

    def fit(self, train: Cohort, val: Cohort | None, recipe: Recipe) -> SurvivalModel:
        """Without blocks, its own folds predict the validation patients, which spares a second fit."""
        if train.blocks and not ((design := self._large_design(train, val)) and design.takes_every_column(train)):
            return super().fit(train, val, recipe)
        return self._fitted(train, val, recipe)

    def fit_table(self, patients: Cohort, recipe: Recipe) -> Average:
        return self._fitted(patients, None, recipe)

    def load_table(self, inputs: Inputs, arrays: Arrays, state: dict[str, Any]) -> Average:
        return Average.load(self, inputs, arrays, state)

    def refit(
        self, model: SurvivalModel, patients: Cohort, subsets: Iterable[Indices], recipe: Recipe
    ) -> Iterator[SurvivalModel]:
        """Train one network on each subset, all as one population, with the kinds in proportion to their shares.

        So the refits differ as much as the kinds do, which stands in for the uncertainty of the shares. They are also
        stretched and shrunk in turn, since no half can tell how far the penalties shrink the highest and lowest risks.
        """
        if not isinstance(model, Average) or model.embedding is None:
            yield from super().refit(model, patients, subsets, recipe)
            return
        sample = model.inputs.sample(patients)
        x, outcome = model.embedding.for_training(sample.x), sample.outcome
        task = self._task(Sample(x, outcome), replace(recipe, loss=model.loss.of_interest), Remarks())
        taken = np.array([np.bincount(rows, minlength=len(x)) > 0 for rows in subsets])
        shares = np.cumsum([group.shares.sum() for group in model.groups])
        drawn = np.searchsorted(shares / shares[-1], (np.arange(len(taken)) + 0.5) / len(taken))
        members = [
            Member(model.groups[kind].architecture, recipe.optimizer, (recipe.seed, number), held_out=~taken[number])
            for number, kind in enumerate(drawn)
        ]
        for member, trained, rows, factor in zip(members, train_population(task, members), taken, cycle(STRETCHES)):
            if not trained.diverged:
                group = NetworkGroup.of(member.architecture, [trained], factor, x.shape[1], task.loss)
                loss = task.loss.calibrate(factor * group.centred_outputs(x[rows], task.loss)[0], outcome[rows])
                yield Average(self, model.inputs, loss, [group], model.embedding)

    def _large_design(self, train: Cohort, val: Cohort | None) -> "LargeDesign | None":
        """Return the design of the `large` kinds, if the cohort has many rows or there are no other kinds."""
        kinds = [kind for kind in self.kinds if kind.large]
        has_many_rows = len(train) + len(val or ()) > (self.many_rows or math.inf)
        if len(kinds) < len(self.kinds) and not (kinds and has_many_rows):
            return None
        # Lightning takes seconds to import, and then keeps alive the locals of the functions that imported it.
        with importing():
            from survcli.models.large import LargeDesign
        return LargeDesign(self, kinds, self.folds, LARGE_STEPS * self.steps, self.temperature)

    def _fitted(self, train: Cohort, val: Cohort | None, recipe: Recipe) -> Average:
        if design := self._large_design(train, val):
            return design.fit(train, val, recipe)
        small = self.replace(kinds=tuple(kind for kind in self.kinds if not kind.large))
        return replace(small._cross_fitted(train, val, recipe), estimator=self)

    def _cross_fitted(self, train: Cohort, val: Cohort | None, recipe: Recipe) -> Average:
        folds = self.folds or _folds(len(train) + len(val or ()))
        cross_fit = CrossFit.of_everyone(train, val, folds, recipe.seed)
        learning, remarks = cross_fit.patients, Remarks()
        inputs = Inputs.fit(learning, recipe.loss.stratified, remarks)
        sample = inputs.sample(learning)
        embedding, outcome = Embedding.fit(sample.x), sample.outcome
        task = self._task(Sample(embedding.for_training(sample.x), outcome), recipe, remarks)
        trained = train_on_folds(task, [(kind, recipe.optimizer) for kind in self.kinds], cross_fit, remarks)
        fitted = [FittedKind.of(kind, row, task, cross_fit) for kind, row in zip(self.kinds, trained, strict=True)]

        loss = task.loss
        found = self._weighted(fitted, loss, outcome)
        kept = [(each, share * found.shrinkage) for each, share in zip(fitted, found.shares, strict=True) if share]
        outputs = np.sum([share * each.mean for each, share in kept], 0)
        check_overshoot(self.label, loss, outputs / found.shrinkage, outcome, remarks)
        check_undershoot(self.label, loss, found.out_of_fold, [each.out_of_fold for each in fitted], outcome, remarks)
        validation = None
        if val is not None:  # weighting the kinds on the validation rows too would flatter them
            blind = self._weighted(fitted, loss, outcome[: len(train)]).out_of_fold
            validation = cross_fit.validation(loss, blind, outcome)
        names, epochs = [kind.name for kind in self.kinds], task.trainer.max_epochs
        table = pd.DataFrame({"kind": names, "iteration": epochs, "cost_cv": found.costs, "share": found.shares})
        return Average(
            self,
            inputs,
            loss.calibrate(outputs, outcome),
            [each.group.with_share(share) for each, share in kept],
            embedding,
            remarks=remarks,
            description=self._description(task, recipe, cross_fit.folds, found.shrinkage),
            tables={"ensemble": table.replace(np.inf, np.nan)},
            metrics={"shrinkage": found.shrinkage} | gain_from_time(loss, found.out_of_fold, outcome),
            held_out_cost=found.cost,
            out_of_fold=validation,
        )

    def _task(self, sample: Sample, recipe: Recipe, remarks: Remarks) -> Task[Sample]:
        """Return the task with a batch size and a number of epochs that suit the cohort."""
        batch = recipe.trainer.batch_size or recipe.optimizer.batch_size or _batch_size(sample.outcome)
        steps = self.steps * np.clip(math.sqrt(len(sample) / SMALLEST_BATCH), 1, MOST_GROWTH)
        epochs, limit = math.ceil(steps / math.ceil(len(sample) / batch)), recipe.trainer.max_epochs
        if epochs > limit:
            remarks.note(
                f"The ensemble was trained for {limit:,} of its {epochs:,} iterations. Raise trainer.max_epochs."
            )
        trainer = recipe.trainer.replace(batch_size=batch, max_epochs=min(epochs, limit))
        return Task(recipe.loss_for(sample.outcome), trainer, recipe.seed, sample, stops_early=False)

    def _weighted(self, fitted: Sequence[FittedKind], loss: Loss, outcome: Outcome) -> Weighting:
        """Weight the kinds and shrink their average, by the first of their rows, which have this `outcome`."""
        objective, rows = loss.bind(outcome), len(outcome)
        costs = objective.of_candidates(each.out_of_fold[:rows] for each in fitted)
        require_finite(costs)
        weights, is_sound = np.zeros(len(fitted)), np.isfinite(costs)
        candidates = np.array([each.out_of_fold[:rows] for each in compress(fitted, is_sound)])
        weights[is_sound] = stacking_weights(objective, candidates, self.temperature * loss.weight_unit_)
        weights[weights < NEGLIGIBLE_SHARE * weights.max()] = 0
        shares = weights / weights.sum()
        average = np.sum([share * each.out_of_fold for each, share in zip(fitted, shares, strict=True) if share], 0)

        shrunk = objective.of_candidates(factor * average[:rows] for factor in SHRINKAGES)
        posterior = SHRINKAGE_PRIOR * np.exp((shrunk.min() - shrunk) / loss.weight_unit_)
        shrinkage = max(float(np.average(SHRINKAGES, weights=posterior)), LEAST_SHRINKAGE)
        outputs = shrinkage * average
        return Weighting(costs, shares, shrinkage, outputs, float(objective.of_candidates([outputs[:rows]])[0]))

    def _description(self, task: Task[Sample], recipe: Recipe, folds: int, shrinkage: float) -> str:
        names, batch = [kind.name for kind in self.kinds], task.trainer.batch_size or len(task.train)
        batches = f" in batches of {batch:,} rows" if batch < len(task.train) else ""
        return (
            f"Penalised networks of {len(names)} kinds ({listing(names, 20)}) were trained on {task.loss.label} by "
            f"{recipe.optimizer.label}, on clipped, rank-transformed or piecewise-linear covariates. Each kind was "
            f"fitted once for each of {folds} folds of the training and validation sets together, for "
            f"{counted(task.trainer.max_epochs, 'iteration')}{batches}. The model is their average, in the shares that "
            "gave the lowest cross-validated cost under a penalty on uneven shares (stacking), times a cross-validated "
            f"shrinkage factor of {shrinkage:.2f}; validation scores are out of fold.{time_description(task.loss)}"
        )


def stacking_weights(objective: Objective, candidates: Floats, evenness: float) -> Floats:
    """Return the weights of the best average of the `candidates`' outputs, [candidates, rows, outputs].

    They sum to 1, and minimise the average's cost less `evenness` times the mean of their logarithms.
    """

    def cost(logits: Floats) -> tuple[float, Floats]:
        weights = softmax(logits)
        average = torch.from_numpy(np.tensordot(weights, candidates, 1))[None]
        slopes = np.tensordot(candidates, objective.gradient(average)[0].numpy(), 2) / evenness
        value = objective(average).item() / evenness - log_softmax(logits).mean()
        return value, weights * (slopes - weights @ slopes + 1) - 1 / len(weights)

    return softmax(lbfgs(cost, np.ones(len(candidates)), gtol=1e-3, ftol=0, maxiter=50)[0])


def _folds(rows: int) -> int:
    if rows <= FEW_ROWS:
        return FOLDS_OF_FEW_ROWS
    return FOLDS if rows <= MANY_ROWS else FOLDS_OF_MANY_ROWS


def _batch_size(outcome: Outcome) -> int:
    """Return a size that divides the rows evenly, and leaves each batch enough events and enough of each stratum."""
    rows, strata = len(outcome), len(np.unique(outcome.stratum_codes))
    wanted = max(rows / MOST_BATCHES, EVENTS_PER_BATCH / outcome.event.mean(), ROWS_PER_STRATUM * strata)
    return math.ceil(rows / max(1, round(rows / np.clip(wanted, SMALLEST_BATCH, LARGEST_BATCH))))
