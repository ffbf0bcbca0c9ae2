"""Scores at landmarks, against R's riskRegression and against closed forms."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from survcli.analyses.landmarks import evaluate_landmarks
from survcli.cohort import VisitCohort
from survcli.evaluation.predictions.landmarks import LandmarkPredictions
from survcli.evaluation.predictors.landmarks import LandmarkCox, incidence_after
from survcli.losses.competing import learn_loss
from survcli.losses.prediction import prediction_of
from survcli.outcomes import Outcome
from survcli.stats.bootstrap import Z_95
from tests.support import ROOT, configured, read_json


def scored(cohort="one_cause", change=lambda rows: rows, resamples=20):
    rows = pd.read_csv(ROOT / "tests/r/landmarks.csv")
    rows = rows.assign(event=1 * (rows["status"] == 1), cost=0.0)
    causes = ["other"] if cohort == "competing" else []
    if causes:
        rows["competing"] = np.where(rows["status"] == 2, "other", None)
    settings = configured(f"evaluation.resamples={resamples}").evaluation
    return evaluate_landmarks({"test": LandmarkPredictions(change(rows))}, settings, "the model", causes)


@pytest.mark.parametrize("cohort", ["one_cause", "competing"])
def test_the_scores_and_the_paired_interval_are_those_of_riskregression(cohort):
    values, section = read_json(ROOT / "tests/r/landmarks.json"), scored(cohort, resamples=1000)
    expected, found = values[cohort], section.metrics["test"]["landmarks"]["2"]
    lower, upper = np.transpose(list(found["auc_difference_ci"].values()))
    assert (upper - lower) / 2 / Z_95 == approx(expected.pop("auc_difference_se"), rel=0.15)
    assert found["at_risk"] == values["at_risk"]
    for name, by_window in expected.items():
        assert list(found[name].values()) == approx(by_window, abs=1e-9), name
    assert ("cumulative incidence" in section.conclusion) == (cohort == "competing")


def test_risks_that_are_far_too_low_and_windows_with_few_events_are_named():
    assert "too low" not in scored().conclusion
    quartered = scored(change=lambda rows: rows.assign(landmark_2_F_4=rows["landmark_2_F_4"] / 4))
    assert "too low for these windows: 4 after landmark 2." in quartered.conclusion
    late = scored(change=lambda rows: rows.assign(event=rows["event"] * (rows["time"] > 3.5)))
    assert late.tables["landmarks"]["window"].tolist() == ["4"]
    assert "fewer than 5 events: 1.5 after landmark 2" in late.notes[0]


def test_a_window_is_conditional_on_the_time_since_the_last_visit():
    rng, windows = np.random.default_rng(0), np.array([0.5, 2])
    outcome, elapsed = Outcome(rng.uniform(1, 9, 150), rng.random(150) < 0.5), rng.uniform(0, 3, 150)
    loss = learn_loss(configured("loss=weibull").loss, outcome)
    prediction = prediction_of(loss, np.column_stack([rng.standard_normal(150), np.full(150, 0.7)]), None)
    at_one, at_two = -np.log(prediction.survival(np.array([1.0, 2.0]))).T
    shape = np.log2(at_two / at_one)[:, None]
    assert abs(shape[0, 0] - 1) > 0.3
    hazard = at_one[:, None] * ((elapsed[:, None] + windows) ** shape - elapsed[:, None] ** shape)
    assert incidence_after(elapsed, prediction, windows) == approx(1 - np.exp(-hazard), abs=1e-6)


def test_constant_competing_hazards_forget_the_time_since_the_last_visit():
    rng, windows = np.random.default_rng(0), np.array([0.5, 2])
    cause = rng.integers(3, size=150)
    outcome = Outcome(rng.uniform(1, 9, 150), cause == 1, competing=pd.Categorical(np.where(cause == 2, "b", None)))
    loss = learn_loss(configured("loss=exponential").loss, outcome)
    outputs = rng.standard_normal((150, 2))
    rates = loss.cumulative_hazards(outputs, np.ones((1, 1)), None)
    expected = rates[0] / rates.sum(0) * (1 - np.exp(-rates.sum(0) * windows))
    assert incidence_after(rng.uniform(0, 3, 150), prediction_of(loss, outputs, None), windows) == approx(expected)


def test_the_cox_model_learns_from_the_last_visit_before_the_landmark():
    """The hazard after time 2 depends on the marker at time 1. The markers at times 0 and 3 are noise."""
    rng, patients = np.random.default_rng(0), 1500
    marker = rng.standard_normal((patients, 3))
    time = 2 + rng.exponential(5 * np.exp(-marker[:, 1]))
    patient, number = np.nonzero(np.array([0, 1, 3]) < time[:, None])
    outcome, x = Outcome(time, np.ones(patients, bool))[patient], marker[patient, number][:, None]
    visits = VisitCohort(pd.Index(patient), pd.DataFrame(x), outcome, visit=np.array([0.0, 1, 3])[number])
    new, windows = np.array([[-1.0], [0], [1]]), np.array([1.0, 4])
    found = LandmarkCox.fit(visits, x, 2, seed=0).incidence(new, windows)
    assert found == approx(1 - np.exp(-0.2 * np.exp(new) * windows), abs=0.03)
