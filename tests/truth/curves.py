"""The scores of whole curves whose truth is known."""

import numpy as np

from survcli.evaluation.metrics.curves import curve_scores
from tests.truth.cohorts import INTERVALS, Trait, TrueModel
from tests.truth.suite import error, falsely, rightly, study

PATIENTS = 400


@study([Trait.CROSSING, Trait.STRATA, Trait.TIES, Trait.DEPENDENT_CENSORING], cohorts=200, quick=2, slow=10)
def d_calibration(design, seed):
    patients = design.as_cohort(design.cohort(PATIENTS, seed))

    def rejects(**distortion):
        return curve_scores(TrueModel(design, **distortion), patients)["d_calibration"] < 0.05

    yield falsely("true curves are rejected", rejects())
    yield rightly("hazards that are 1.6 times too high are rejected", rejects(factor=1.6))
    yield rightly("effects that are twice too large are rejected", rejects(slope=2))


@study([Trait.CROSSING, Trait.STRATA, Trait.WEIGHTS, *INTERVALS], cohorts=100, quick=2, slow=10)
def dense_brier_score(design, seed):
    """For true curves, a patient's expected squared error is F(1 − F)."""
    patients, model = design.as_cohort(design.cohort(PATIENTS, seed)), TrueModel(design)
    scores = curve_scores(model, patients)
    times = np.linspace(0, scores["scored_until"], 200)
    failed = design.probabilities(design.patients(2000, seed + 1), times)
    truth = np.trapezoid((failed * (1 - failed)).mean(0), times) / times[-1]
    yield error("the integrated Brier score", scores["ibs_dense"], truth, 0.002)
