"""A fitted phenotype model assigns each visit to a cluster, and each cluster its probabilities.

Any method divides noise into clusters, and training makes their risks differ, so `has_phenotypes` tests them.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field
from scipy.special import chdtri, ndtri

from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort, Remarks, VisitCohort
from survcli.data.encoder import CovariateEncoder, usable_variables
from survcli.data.inputs import Inputs
from survcli.data.visits.history import History, carried_forward
from survcli.data.visits.labels import EVENT, Labels
from survcli.models.base import Arrays, Estimator, Model, weights_of
from survcli.models.phenotypes.clusterer import Clusterer
from survcli.plug_ins import Trials
from survcli.stats.landmarks import status_after
from survcli.stats.sums import ratio
from survcli.training.sequences import Sequences, by_visit, made_up_visits

Clusters = Annotated[int, Field(ge=1, le=30)]
FARTHEST = 3  # sd, beyond which a number counts as no more extreme for censoring

ON_VALIDATION = 0.0001  # so strict because every epoch, restart and K was judged on the validation patients
OF_INPUTS = 0.03
OF_CLUSTERS = 0.05


class Clustering(Estimator):
    """The part of a phenotype estimator that a fitted model needs: how many clusters were asked for."""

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
    x = (
        CovariateEncoder(variables=usable_variables(covariates, Remarks()))
        .transform(covariates)
        .clip(-FARTHEST, FARTHEST)
    )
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


def has_phenotypes(model: PhenotypeModel, train: Cohort, val: Cohort) -> bool:
    """Return whether the clusters' probabilities go with the outcomes by more than chance explains.

    A small validation set shows little. So the training patients count too if a test that needs no training finds that
    the inputs go with the outcome, since the clusters then had something to learn.
    """
    sizes, parts = model.coding.labels.sizes, [model.coding.sequences(each, labelled=True) for each in (train, val)]
    x, y = np.vstack([each.x.numpy() for each in parts]), np.vstack([each.y.numpy() for each in parts])
    predicted = model.probabilities[np.concatenate([model.assign(each) for each in parts])]
    tests, in_val = sum(1 if size == 2 else size for size in sizes), slice(len(train), None)
    if ScoreTest.of(val, y[in_val], sizes).z(predicted[in_val]).diagonal().max() > -ndtri(ON_VALIDATION / tests):
        return True

    test = ScoreTest.of(train.joined(val), y, sizes)
    so_far = pd.DataFrame(x).groupby(test.patients)
    inputs = np.hstack([x, so_far.cumsum().div(so_far.cumcount() + 1, axis=0)])  # with their means up to each visit
    if np.abs(test.z(inputs)).max() < -ndtri(OF_INPUTS / 2 / inputs.shape[1] / tests):
        return False
    # The clusters may have missed it. Scheffé's bound allows for their risks having been learned.
    return bool(test.z(predicted).diagonal().max() > np.sqrt(chdtri(len(model.order) - 1, OF_CLUSTERS / tests)))


@dataclass(frozen=True)
class ScoreTest:
    """Tests whether a number goes with the classes of visits, among visits at the same stage of follow-up.

    Early visits may well have another risk than late ones, but that makes no phenotype.
    """

    labels: list[Floats]  # each visit's weight under its class, [visits, classes] for each label
    patients: Indices
    stage: Floats  # [visits, terms]

    @classmethod
    def of(cls, visits: Cohort, y: Floats, sizes: list[int]) -> "ScoreTest":
        times = pd.Series(visits.of_kind(VisitCohort).visit).groupby(visits.patient_codes)
        number, elapsed = times.cumcount(), (times.obj - times.transform("first")).rank(pct=True)
        stage = np.column_stack([np.ones(len(y)), number == 0, np.log1p(number), elapsed, elapsed**2, elapsed**4])
        return cls(np.split(y, np.cumsum(sizes)[:-1], 1), visits.patient_codes, stage.astype(float))

    def z(self, x: Floats) -> Floats:
        """Return the statistic of each column of `x` with each class, [columns, classes].

        Its variance is the robust one, by patient. Where a rare value meets a rare class that is too small, so it is
        no less than what the spread of the patients' values and of their outcomes imply.
        """
        found = []
        for label in self.labels:
            weight = label.sum(1, keepdims=True)
            centred = self._beyond_stage(x, weight)
            spread = ratio(self._squares(weight * centred), self._squares(weight), otherwise=0)
            for residual in (weight * self._beyond_stage(label > 0, weight)).T[..., None]:
                score = (residual * centred).sum(0)
                robust = self._squares(residual * centred) - score**2 / (self.patients[-1] + 1)
                variance = np.maximum(robust, spread * self._squares(residual))
                found.append(score / np.sqrt(variance + 1e-12))  # a constant's rounding errors count for nothing
        return np.transpose(found)

    def _beyond_stage(self, values: np.ndarray, weight: Floats) -> Floats:
        """Return the residuals of a weighted regression on the stage of follow-up."""
        root = np.sqrt(weight)
        return values - self.stage @ np.linalg.lstsq(root * self.stage, root * values)[0]

    def _squares(self, values: Floats) -> Floats:
        """Return the sum of the squares of the patients' totals, for each column."""
        return (np.add.reduceat(values, np.flatnonzero(np.diff(self.patients, prepend=-1))) ** 2).sum(0)
