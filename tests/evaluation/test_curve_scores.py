"""The scores of whole curves, against other tools' values and against the scores of a table."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from pytest import approx
from sksurv.metrics import brier_score, concordance_index_censored, concordance_index_ipcw
from sksurv.util import Surv

from survcli.cohort import Cohort
from survcli.data.table.predictions import survival_columns
from survcli.evaluation.metrics import curves
from survcli.evaluation.metrics.curves import curve_scores, d_calibration_counts
from survcli.losses.prediction import Prediction
from survcli.outcomes import Outcome
from tests.support import scores_of, tied_samples
from tests.truth.cohorts import COVARIATES, DESIGNS, TrueModel

DESIGN = {design.name: design for design in DESIGNS}


def scored(name, size=400, **distortion):
    design = DESIGN[name]
    patients = design.as_cohort(design.cohort(size, 0))
    model = TrueModel(design, **distortion)
    return curve_scores(model, patients), model.predict(patients), patients.outcome


def test_without_ties_they_are_those_of_other_tools():
    scores, prediction, outcome = scored("crossing hazards", slope=1.5)
    y, grid = Surv.from_arrays(outcome.event, outcome.time), np.linspace(0, scores["scored_until"], 100)
    assert scores["c_index"] == approx(concordance_index_censored(outcome.event, outcome.time, prediction.risk)[0])
    assert scores["uno_c"] == approx(concordance_index_ipcw(y, y, prediction.risk, grid[-1] + 1e-9)[0])
    brier = brier_score(y, y, prediction.survival(grid[1:]), grid[1:])[1]  # it refuses time 0, where nothing is wrong
    assert scores["ibs_dense"] == approx(np.trapezoid([0, *brier], grid) / grid[-1])
    assert scores["c_td"] == approx(0.7838028334, abs=1e-9)  # pycox 0.3.0's concordance_td
    assert scores["ibs_dense"] == approx(0.1597919, abs=1e-4)  # its integrated_brier_score
    assert scores["d_calibration"] == approx(0.45603894, rel=1e-6)  # SurvivalEVAL 0.9.0's d_calibration


@dataclass
class Given(Prediction):
    """Curves that are known at the times 0 to 5."""

    values: np.ndarray
    risk: np.ndarray = None

    def predict(self, _):
        return self

    def survival(self, times):
        return self.values[:, times.astype(int)]

    def median(self):
        raise NotImplementedError


@given(tied_samples())
def test_the_concordances_are_those_of_a_table_with_every_time(sample):
    (outcome, risk), times = sample, np.arange(6.0)
    rng = np.random.default_rng(len(risk))
    outcome = Outcome(outcome.time, outcome.event, outcome.strata, weight=1.0 * rng.integers(1, 4, len(risk)))
    survival = rng.integers(0, 5, (len(risk), 6)) / 4
    rows = outcome.to_frame().assign(id=range(len(risk)), risk=risk, stratum=outcome.stratum_codes)
    rows[survival_columns(times)] = survival
    patients = Cohort(rows.index, pd.DataFrame({"site": pd.Categorical(rows["stratum"])}), outcome, "site")
    found, expected = curve_scores(Given(survival, risk), patients), scores_of(rows, times[:0])
    for name in ("c_index", "c_td"):
        assert found[name] == approx(expected[name], nan_ok=True)
    place = outcome.time.astype(int)
    assert d_calibration_counts(np.sort(survival)[:, ::-1], place, outcome.event).sum() == approx(len(risk))


def test_a_large_cohort_is_paired_within_random_parts(monkeypatch):
    whole = scored("crossing hazards", 1200)[0]
    monkeypatch.setattr(curves, "MOST_PAIRED", 300)
    assert scored("crossing hazards", 1200)[0] == approx(whole, abs=0.003)


@pytest.mark.parametrize(
    ("name", "blank"),
    [
        ("strata", []),
        ("competing risks", ["d_calibration"]),
        ("weights", ["d_calibration"]),
        ("delayed entry", ["uno_c", "c_td", "ibs_dense", "d_calibration", "scored_until"]),
    ],
)
def test_a_score_is_blank_where_it_would_be_wrong(name, blank):
    assert [key for key, value in scored(name, 200)[0].items() if np.isnan(value)] == blank


def test_a_model_without_curves_still_gets_its_concordance():
    patients = DESIGN["plain"].as_cohort(DESIGN["plain"].cohort(100, 0))
    scores = curve_scores(Given(np.full((100, 20), np.nan), patients.covariates[COVARIATES[0]].to_numpy()), patients)
    assert [key for key, value in scores.items() if np.isnan(value)] == ["c_td", "ibs_dense", "d_calibration"]
