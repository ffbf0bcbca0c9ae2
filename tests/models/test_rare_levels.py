"""A level with hardly any events leaves the regression's predictions sound, and its solvers say what they did."""

import numpy as np
import pytest
from pytest import approx

from survcli.solvers import ridge
from survcli.stats import minimise
from tests.support import COX, saved, trained
from tests.truth.cohorts import DESIGNS, TIMES
from tests.truth.regression import cohort_of, config_of, fitted

ROWS = DESIGNS[0].cohort(200, 0)
CENSORED = ROWS.index.isin(ROWS.query("event == 0 and time > 3").index[:10])
FIRST_TO_FAIL = ROWS.index == ROWS.query("event == 1")["time"].nsmallest(2).index[-1]


def spread(model, cohort):
    """The largest log hazard ratio of any cause that `rare` gives a patient, roughly."""
    usual = cohort.covariates.assign(rare=cohort.covariates["rare"].mode()[0])
    first, second = (model.outputs(model.inputs.encoder.transform(each)) for each in (cohort.covariates, usual))
    return np.abs(first - second).max()


@pytest.mark.parametrize(
    ("rare", "keys"),
    [
        (np.where(CENSORED, "z", "usual"), ()),
        (np.where(CENSORED, "a reference", "usual"), ("loss=weibull",)),
        (1000.0 * CENSORED, ("loss=exponential",)),
        (np.where(CENSORED, np.nan, ROWS.index % 3), ()),
        (np.where(FIRST_TO_FAIL, "z", "usual"), ()),
        (np.where(CENSORED, "z", "usual"), ("model.penalty=0.01",)),
        (np.where(CENSORED, "z", "usual"), ("loss=logistic_hazard",)),
        (np.where(CENSORED, "z", "usual"), ("model.formula=rare * x1",)),
    ],
    ids=["level", "reference", "number", "blanks", "one early event", "ridge", "another loss", "interaction"],
)
def test_a_rare_level_gets_a_moderate_ratio_and_the_methods_say_how(rare, keys):
    cohort = cohort_of(ROWS.assign(rare=rare))
    model = fitted(cohort, *keys)
    assert 0.3 < spread(model, cohort) < 3.5
    assert "the terms of rare" in model.description
    assert not model.remarks.alerts


def test_a_level_without_competing_events_has_a_prior_for_that_cause_alone():
    rows = DESIGNS[2].cohort(300, 0)
    cohort = cohort_of(rows.assign(rare=1.0 * ((rows["event"] != 2) & (rows.index < 20))))
    model = fitted(cohort)
    assert spread(model, cohort) < 3
    assert model.coef[:4] == approx(model.estimates.of_interest.coef)


def test_the_prior_on_a_rare_level_is_a_standard_normal_one():
    """With no events among E expected, the posterior mode solves E exp(b) + b = 0."""
    cohort = cohort_of(ROWS[["time", "event"]].assign(rare=1.0 * CENSORED))
    model = fitted(cohort, "loss=exponential")
    expected = model.predict(cohort).expected_events(cohort.outcome)[CENSORED].sum()
    assert spread(model, cohort) == approx(expected, rel=0.2)


def test_a_rare_level_with_a_moderate_estimate_is_left_alone():
    model = fitted(cohort_of(ROWS.assign(rare=np.where(ROWS.index < 5, "z", "usual"))))
    assert model.solution is model.estimates.solution
    assert "needed no penalty" in model.description
    assert "penal" not in fitted(cohort_of(ROWS)).description


def test_a_fold_that_holds_a_levels_only_event_gets_a_sound_prediction():
    last = ROWS.query("event == 1").index[-1]
    cohort, config = cohort_of(ROWS.assign(rare=1.0 * (CENSORED | (ROWS.index == last)))), config_of("model=linear")
    model = config.model.fit(cohort[np.arange(150)], cohort[np.arange(150, 200)], config.recipe)
    assert model.out_of_fold.survival(TIMES)[last - 150, -1] < 0.999
    assert "training and validation patients together" in model.description


def test_refits_and_the_equation_follow_the_prior():
    keys = "evaluation.refits=5", "evaluation.regression_details=true"
    results = trained(*saved(ROWS.assign(rare=np.where(CENSORED, "z", "usual"))), *COX, *keys)
    assert results.tables["optimism_corrected"].set_index("metric")["corrected"]["calibration slope"] == approx(
        1, abs=0.25
    )
    assert "In 5 of them" in " ".join(results.scoring_methods)
    assert float(results.tables["equation"]["equals"][1].split()[-3]) < 3
    assert results.tables["hazard_ratios"]["note"].iloc[-1] == "not estimable"
    assert not results.alerts


@pytest.mark.parametrize(("solver", "keys"), [(minimise, ()), (ridge, ("model.penalty=1",))])
def test_a_solver_that_stops_early_is_reported(solver, keys, monkeypatch):
    assert "fitted to convergence" in fitted(cohort_of(ROWS), *keys).description
    monkeypatch.setattr(solver, "MAX_STEPS", 1)
    model = fitted(cohort_of(ROWS), *keys)
    assert "without converging" in model.description
    assert "did not converge" in model.remarks.alerts[0]
