"""Are there phenotypes at all? Any method divides noise into clusters, and training makes their risks differ."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import chdtri, ndtri

from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort, VisitCohort
from survcli.models.phenotypes.model import PhenotypeModel
from survcli.stats.sums import ratio

ON_VALIDATION = 0.0001  # The level is so strict because every epoch, restart and K was judged on Vl.
OF_INPUTS = 0.03
OF_CLUSTERS = 0.05


def has_phenotypes(model: PhenotypeModel, train: Cohort, val: Cohort) -> bool:
    """Return whether the clusters' probabilities go with the outcomes by more than chance explains.

    A small Vl shows little. So Tr counts too if a test that needs no training finds that the inputs go with the
    outcome, since the clusters then had something to learn.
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
    # The clusters may have missed it. Scheffé's bound allows for their risks having been learned from Tr.
    return bool(test.z(predicted).diagonal().max() > np.sqrt(chdtri(len(model.order) - 1, OF_CLUSTERS / tests)))


@dataclass(frozen=True)
class ScoreTest:
    """This tests whether a number goes with the classes of visits, among visits at the same stage of follow-up.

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
