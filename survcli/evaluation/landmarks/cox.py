"""The baseline at each landmark is a Cox regression on the last visit (van Houwelingen 2007)."""

from dataclasses import replace
from typing import Self

import numpy as np

from survcli.arrays import Floats
from survcli.cohort import Cohort, Sample, VisitCohort
from survcli.losses.competing import StoredLoss, learn_loss
from survcli.losses.cox import Cox
from survcli.losses.prediction import prediction_of
from survcli.settings import Settings
from survcli.solvers.solver import Solver
from survcli.stats.landmarks import last_visits

FEWEST_EVENTS = 5  # after the landmark, among the patients that it is fitted to


class LandmarkCox(Settings):
    """This Cox model is fitted to the patients at risk at the landmark, with time counted from there.

    Its terms are what the network reads of the last visit, so that the two differ in the model and not in the inputs.
    Cross-validation chooses its ridge penalty, which is negligible when the events are many. Under competing risks,
    each cause has a hazard of its own.
    """

    landmark: float
    coef: list[list[float]]  # [inputs, causes]
    loss: StoredLoss

    @classmethod
    def fit(cls, visits: Cohort, x: Floats, landmark: float, seed: int) -> Self | None:
        """Fit to the `visits`, whose inputs are `x`. Return None if too few events follow the landmark for that."""
        rows = last_visits(visits.of_kind(VisitCohort).visit, visits.time, visits.patient_codes, landmark)
        if visits.event[rows].sum() < FEWEST_EVENTS:
            return None
        sample = Sample(x[rows], replace(visits.outcome[rows], time=visits.time[rows] - landmark))
        loss = learn_loss(Cox(ties="efron"), sample.outcome)
        solution = Solver(loss, Solver(loss).best_penalty(sample, visits[rows], seed)).fit(sample)
        if not solution.converged:
            return None
        coef = solution.coef.reshape(-1, x.shape[1]).T
        return cls(landmark=landmark, coef=coef.tolist(), loss=loss.calibrate(sample.x @ coef, sample.outcome))

    def incidence(self, x: Floats, windows: Floats) -> Floats:
        """Return the probability of the event within each window, [patients, windows]."""
        return prediction_of(self.loss, x @ np.array(self.coef), None).incidence(windows)[0]
