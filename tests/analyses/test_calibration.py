"""The groups of the calibration plot."""

import numpy as np

from survcli.analyses.calibration import calibration_at_times
from survcli.evaluation.predictions.survival import SurvivalPredictions
from tests.truth.cohorts import DESIGNS, Trait


def test_a_group_of_which_nobody_reached_the_horizon_has_no_observed_risk():
    design = next(each for each in DESIGNS if Trait.DEPENDENT_CENSORING in each)
    cohort = design.cohort(1500, 0)
    risks = design.probabilities(cohort)
    is_cut = (np.abs(risks[:, -1].argsort().argsort() - 750) < 170) & (cohort["time"] > 4.9)
    cohort.loc[is_cut, ["time", "event"]] = 4.9, 0
    table = calibration_at_times(SurvivalPredictions(design.predictions(cohort, risks)).with_weights())
    last = table[table["time"] == "5"]
    assert last["censoring_weighted"].all()
    assert 0 < last["observed"].isna().sum() < 4
    assert (last["observed"] - last["predicted"]).abs().max() < 0.3
