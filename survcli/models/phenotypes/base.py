"""Every phenotype model starts from an unclustered network, has restarts, and numbers its clusters by risk."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import combinations
from typing import Annotated, Any

import numpy as np
import pandas as pd
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt

from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort, Remarks, VisitCohort
from survcli.console import progress
from survcli.data.inputs import Inputs
from survcli.data.visits.history import History
from survcli.data.visits.labels import Labels
from survcli.errors import InputError, counted, listing
from survcli.models.base import Arrays, Recipe, load_weights
from survcli.models.neural import Dropout, Hidden, with_validation
from survcli.models.phenotypes.clusterer import Clusterer
from survcli.models.phenotypes.model import Clustering, Coding, PhenotypeModel, has_phenotypes
from survcli.models.phenotypes.network import LastVisit, Predictive, Unclustered
from survcli.models.recurrent.trainer import SequenceTrainer
from survcli.outcomes import Outcome
from survcli.stats.classes import Agreement
from survcli.training.devices import threads_for
from survcli.training.sequences import Sequences, by_visit

PRIOR_VISITS = 1.0  # each cluster's rates are shrunk by this many visits at the overall rates
TEST_OF_CLUSTERS = (
    "The clusters were to be merged into one unless a score test, adjusted for the stage of follow-up, found that "
    "their risks went with the outcomes of the validation patients, allowing for the choices made on them. If the "
    "inputs were themselves associated with the outcome, the training patients counted too."
)


class PhenotypeEstimator(Clustering):
    needs = "visits"
    analysis = "phenotypes"
    ignores = ("loss",)

    hidden: Annotated[tuple[Hidden, ...], Field(min_length=1)]
    dropout: Dropout
    weight_decay: NonNegativeFloat
    restarts: Annotated[int, Field(ge=1, le=100)]
    patience: PositiveInt

    @abstractmethod
    def clusterer(self, network: Predictive) -> Clusterer:
        """Return an untrained clusterer that is built on the trained unclustered network."""

    @property
    @abstractmethod
    def details(self) -> str:
        """Return a sentence on the clustering, for the methods paragraph."""

    def check_outcome(self, outcome: Outcome, recipe: Recipe) -> None:
        cure = "Use model=recurrent, or add data.competing=[] to count the other causes as censored."
        outcome.require_support(self.supports, self.label, cure)

    def fit(self, train: Cohort, val: Cohort | None, recipe: Recipe) -> PhenotypeModel:
        remarks = Remarks()
        train, val = with_validation(train, val, recipe, remarks)
        (model,) = fit_together([self], train, val, recipe)
        model.remarks.include([remarks])
        return supported(model, train, val)

    def load(self, inputs: Inputs, arrays: Arrays, state: dict[str, Any]) -> PhenotypeModel:
        coding = Coding(inputs, History(**state["history"]), Labels(**state["labels"]))
        clusterer = self.clusterer(Predictive(state["inputs"], state["hidden"], 0, coding.labels.sizes)).double()
        load_weights(clusterer, arrays)
        return PhenotypeModel(self, inputs, coding, clusterer.eval(), arrays["order"], arrays["probabilities"])


def fit_together(
    estimators: Sequence[PhenotypeEstimator], train: Cohort, val: Cohort | None, recipe: Recipe
) -> list[PhenotypeModel]:
    """Fit several models from the same unclustered networks, which have the first estimator's settings."""
    shape, remarks = estimators[0], Remarks()
    train, val = with_validation(train, val, recipe, remarks)
    inputs = Inputs.fit(train, False, remarks)
    coding = Coding(inputs, History.fit(train, inputs.encoder), Labels.fit(train))
    sets = coding.sequences(train, labelled=True), coding.sequences(val, labelled=True)
    _check_labels(*sets, max(each.clusters for each in estimators), train.of_kind(VisitCohort).horizon)
    singles = [deepcopy(each).float() for each in sets]
    seeds = np.random.default_rng(recipe.seed).integers(2**31, size=shape.restarts).tolist()
    trainers = [
        SequenceTrainer(singles[0], singles[1], recipe, seed, shape.patience, shape.weight_decay) for seed in seeds
    ]

    fits = len(shape.hidden) - 1 + shape.restarts * (1 + len(estimators))
    with progress(f"Training {counted(fits, 'network')}", fits) as advance, threads_for(0), torch.random.fork_rng([]):

        def pretrained(trainer: SequenceTrainer, hidden: int) -> tuple[float, Predictive]:
            torch.manual_seed(trainer.seed)
            network = Predictive(sets[0].x.shape[1], hidden, shape.dropout, coding.labels.sizes)
            cost = replace(trainer, model=(hidden, shape.dropout)).fit(network, "unclustered").cost
            advance(1)
            return cost, network

        def clustered(estimator: PhenotypeEstimator, trainer: SequenceTrainer, network: Predictive) -> PhenotypeModel:
            torch.manual_seed(trainer.seed)
            clusterer = estimator.clusterer(deepcopy(network)).eval()
            if estimator.clusters > 1:
                clusterer.learn(replace(trainer, model=(network.hidden, shape.dropout, estimator)))
            advance(1)
            return _numbered(estimator, coding, clusterer.double().eval(), sets[0])

        first = min((pretrained(trainers[0], hidden) for hidden in shape.hidden), key=lambda fit: fit[0])
        networks = [first, *(pretrained(trainer, first[1].hidden) for trainer in trainers[1:])]
        grid = [
            [clustered(each, trainer, network) for trainer, (_, network) in zip(trainers, networks, strict=True)]
            for each in estimators
        ]

    baselines: dict[str, Callable[[Sequences], Floats]] = {
        "unclustered network": Unclustered(min(networks, key=lambda fit: fit[0])[1]),
        "last-visit regression": LastVisit(*sets, coding.labels.sizes),
    }
    models = []
    for estimator, restarts in zip(estimators, grid, strict=True):
        description = _description(estimator, first[1].hidden, train.of_kind(VisitCohort).horizon, recipe)
        models.append(replace(_best(restarts, sets[1]), baselines=baselines, remarks=remarks, description=description))
    return models


def supported(model: PhenotypeModel, train: Cohort, val: Cohort) -> PhenotypeModel:
    """Return the model if its clusters' outcomes differ by more than chance. Otherwise, merge them into one group."""
    if model.estimator.force_clusters or model.estimator.clusters == 1:
        return model
    model = replace(model, description=f"{model.description} {TEST_OF_CLUSTERS}")
    if not model.is_one_group and has_phenotypes(model, train, val):
        return model
    overall = _rates(model.coding.labels, model.coding.sequences(train, labelled=True), np.zeros(len(train), int))
    model = replace(model, order=model.order[:1], probabilities=overall, tables={}, metrics={})
    return replace(model, held_out_cost=model.costs(model.coding.sequences(val, labelled=True)).sum())


def _check_labels(train: Sequences, val: Sequences, clusters: int, horizon: float | None) -> None:
    if len(train.x) < clusters:
        raise InputError(f"there are fewer training visits than {clusters} clusters.\nLower model.clusters.")
    if horizon and not (train.y.sum(0) > 0).all():
        cause = "no training visit is followed by an event within"
        cause = cause if train.y[:, 0].any() else "too few training visits are followed beyond"
        raise InputError(f"{cause} data.horizon={horizon:g}.\nGive a horizon in the unit of data.time.")
    if not val.y.any():
        raise InputError("no validation visit has a known outcome.\nGive the validation set more patients.")


def _numbered(estimator: PhenotypeEstimator, coding: Coding, clusterer: Clusterer, train: Sequences) -> PhenotypeModel:
    """Return the model with its clusters numbered by risk. Clusters that no training visit falls in are dropped."""
    members = by_visit(clusterer.affinities, train).argmax(1).numpy()
    used = np.unique(members)
    with torch.no_grad():
        own = clusterer.probabilities()
    probabilities = _rates(coding.labels, train, members) if own is None or len(used) == 1 else own.numpy()[used]
    ranks = coding.labels.risk(probabilities).argsort(kind="stable")
    return PhenotypeModel(estimator, coding.inputs, coding, clusterer, used[ranks], probabilities[ranks])


def _rates(labels: Labels, train: Sequences, members: Indices) -> Floats:
    """Return the rate of each class among the training visits of each cluster that has any, [clusters, classes]."""
    y = train.y.numpy()
    counts = np.array([y[members == each].sum(0) for each in np.unique(members)]) + PRIOR_VISITS * y.mean(0) + 1e-9
    by_label = np.split(counts, np.cumsum(labels.sizes)[:-1], 1)
    return np.hstack([label / label.sum(1, keepdims=True) for label in by_label])


def _best(restarts: list[PhenotypeModel], val: Sequences) -> PhenotypeModel:
    """Return the restart with the lowest validation cost, with a table of how far the others agree with it."""
    costs, clusters = np.array([model.costs(val).sum() for model in restarts]), [m.assign(val) for m in restarts]
    best = int(costs.argmin())
    everyone, tables, metrics = np.ones((len(val.x), 1)), {}, {}

    def agreement(first: int, second: int) -> float:
        return Agreement(clusters[first], clusters[second], everyone[:, 0])(everyone)["ari"][0]

    if len(restarts) > 1 and not restarts[best].is_one_group:
        numbers = range(len(restarts))
        tables["stability"] = pd.DataFrame(
            {
                "restart": np.array(numbers) + 1,
                "clusters_in_use": [len(each.order) for each in restarts],
                "cost_val": costs,
                "ari": [agreement(best, other) for other in numbers],
                "selected": np.array(numbers) == best,
            }
        )
        metrics["stability"] = {"ari": np.mean([agreement(*pair) for pair in combinations(numbers, 2)])}
    return replace(restarts[best], tables=tables, metrics=metrics, held_out_cost=costs[best])


def _description(estimator: PhenotypeEstimator, hidden: int, horizon: float | None, recipe: Recipe) -> str:
    outcome = "each visit's labels"
    if horizon:
        outcome = f"an event within {horizon:g} of each visit, with inverse-probability-of-censoring weights"
        outcome += ", which followed the covariates where score tests found that censoring did"
    sizes = f" (chosen among {listing(estimator.hidden)})" * (len(estimator.hidden) > 1)
    return (
        f"A GRU of {hidden} units{sizes} read each patient's visits in order, with the time since the last, and with "
        f"missing values carried forward and flagged. It was trained by {recipe.optimizer.label} to predict {outcome}. "
        f"{estimator.details} Every stage was stopped on the validation set, where the best of "
        f"{counted(estimator.restarts, 'random start')} was chosen, so the validation scores are optimistic."
    )
