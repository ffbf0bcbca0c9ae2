"""A fitted phenotype model assigns each visit to a cluster, and each cluster its probabilities."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort, Remarks, VisitCohort
from survcli.data.encoder import Encoder, usable_variables
from survcli.data.inputs import Inputs
from survcli.data.visits.history import History, carried_forward
from survcli.data.visits.labels import EVENT, Labels
from survcli.models.base import Arrays, Estimator, Model, weights_of
from survcli.models.phenotypes.clusterer import Clusterer
from survcli.plug_ins import Trials
from survcli.stats.landmarks import status_after
from survcli.training.sequences import Sequences, by_visit, made_up_visits

Clusters = Annotated[int, Field(ge=1, le=30)]
FARTHEST = 3  # sd, beyond which a number counts as no more extreme for censoring


class Clustering(Estimator):
    """This is the part of a phenotype estimator that a fitted model needs: how many clusters were asked for."""

    clusters: Clusters
    force_clusters: bool = False


def observed(visits: Cohort, labels: Labels) -> pd.DataFrame:
    """Return each visit's `y_<label>`, missing where it is unknown, and the `weight` that makes up for censoring."""
    if visits.has_targets:
        known = {
            f"y_{name}": column.array for name, (_, column) in zip(labels.classes, visits.targets.items(), strict=True)
        }
        return pd.DataFrame(known).assign(weight=1.0)
    visits = visits.of_kind(VisitCohort)
    assert visits.horizon is not None
    covariates = carried_forward(visits)
    x = Encoder(variables=usable_variables(covariates, Remarks())).transform(covariates).clip(-FARTHEST, FARTHEST)
    failed, weight = status_after(visits.visit, visits.outcome, visits.patient_codes, visits.horizon, x)
    return pd.DataFrame({f"y_{EVENT}": np.where(weight > 0, failed, np.nan), "weight": weight})


@dataclass(frozen=True)
class Coding:
    """A coding turns a cohort of visits into a network's tensors."""

    inputs: Inputs
    history: History
    labels: Labels

    def sequences(self, visits: Cohort, labelled: bool = False) -> Sequences:
        y = np.zeros((len(visits), sum(self.labels.sizes)))
        if labelled:
            known = observed(visits, self.labels)
            y = self.labels.indicators(known) * known[["weight"]].to_numpy()
        return Sequences(self.history.transform(visits, self.inputs.encoder), y, visits.patient_codes)


@dataclass
class PhenotypeModel(Model):
    """The model computes in float64 and draws nothing at random, so a visit's cluster depends on its history alone."""

    estimator: Clustering
    coding: Coding
    clusterer: Clusterer
    order: Indices  # the clusterer's clusters that are in use, from the lowest risk
    probabilities: Floats  # [clusters in use, classes]
    baselines: dict[str, Callable[[Sequences], Floats]] = field(default_factory=dict, kw_only=True)  # not saved

    @property
    def is_one_group(self) -> bool:
        """Return whether there are no phenotypes, so that every visit has the same probabilities."""
        return len(self.order) == 1

    def assign(self, sequences: Sequences) -> Indices:
        """Return each visit's cluster, numbered from 0 in order of risk."""
        return by_visit(self.clusterer.affinities, sequences).numpy()[:, self.order].argmax(1)

    def costs(self, sequences: Sequences) -> Floats:
        """Return each visit's weighted cross-entropy."""
        return -(sequences.y.numpy() * np.log(self.probabilities[self.assign(sequences)])).sum(1)

    def trials(self) -> Trials:
        visits = made_up_visits(self.clusterer.network.inputs, classes=0)
        return {"affinities": lambda: self.clusterer.affinities(visits)}

    def arrays(self) -> Arrays:
        return weights_of(self.clusterer) | {"order": self.order, "probabilities": self.probabilities}

    def state(self) -> dict[str, Any]:
        shape = {"inputs": self.clusterer.network.inputs, "hidden": self.clusterer.network.hidden}
        return shape | {"history": self.coding.history.model_dump(), "labels": self.coding.labels.model_dump()}
