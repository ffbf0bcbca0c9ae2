"""The default model and its loss, whose hazard ratios may change with time, against Cox's model and known curves."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from pytest import approx
from scipy.optimize import minimize
from sklearn.metrics import roc_auc_score

from survcli.analyses.assumption import check_assumption
from survcli.cohort import Cohort, Sample
from survcli.losses.competing import CauseSpecific, learn_loss
from survcli.losses.cox import Cox
from survcli.losses.time_varying import TimeVarying
from survcli.outcomes import Outcome
from survcli.solvers.solver import Solver
from survcli.stats.concordance import harrell_c
from survcli.validation.recalibration import recalibrate
from tests.support import calibration_of, configured, saved, scores_of, trained

TIMES = np.array([0.1, 0.3, 0.6, 1.0, 1.4])


def true_survival(covariates, shapes, rate=1.0):
    """Each arm has a Weibull hazard of its own shape, so unequal shapes make the curves cross."""
    shape = np.where(covariates["arm"] == 1, *shapes)[:, None]
    return np.exp(-rate * np.exp(0.5 * covariates[["x0"]].to_numpy()) * TIMES**shape)


def simulated(rows, shapes, seed, rate=1.0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.standard_normal((rows, 4))).add_prefix("x").assign(arm=1.0 * rng.integers(0, 2, rows))
    failure = (rng.exponential(size=rows) / rate / np.exp(0.5 * table["x0"])) ** (1 / np.where(table["arm"], *shapes))
    censoring = rng.uniform(0.3, 3, rows)
    return Cohort(
        table.index, table, Outcome(np.minimum(failure, censoring).to_numpy(), (failure <= censoring).to_numpy())
    )


def fitted(patients, *arguments):
    config = configured(*arguments)
    return config.model.fit(patients, None, config.recipe)


def curve_error(model, shapes, rate=1.0):
    new = simulated(1000, shapes, seed=99)
    return np.abs(model.predict(new).survival(TIMES) - true_survival(new.covariates, shapes, rate)).mean()


def varied(outcome, kind):
    rng = np.random.default_rng(1)
    if kind == "ties":
        return replace(outcome, time=np.ceil(outcome.time * 6))
    if kind == "entry and weights":
        entry = outcome.time * rng.random(len(outcome)) * (rng.random(len(outcome)) < 0.5)
        return replace(outcome, entry=entry, weight=rng.integers(1, 4, len(outcome)) * 1.0)
    strata = rng.integers(0, 3, len(outcome))
    return replace(outcome, time=outcome.time * (1 + strata), strata=pd.Categorical(strata.astype(str)))


def in_pieces(loss, outcome):
    """Start/stop rows that are cut between the loss's intervals, each one's row, and each one's interval."""
    entry = np.zeros(len(outcome)) if outcome.entry is None else outcome.entry
    starts = np.maximum(entry[:, None], [0, *loss.change_times])
    stops = np.minimum(outcome.time[:, None], [*loss.change_times, np.inf])
    rows, intervals = np.nonzero(starts < stops)
    time = stops[rows, intervals]
    event = outcome.event[rows] & (time == outcome.time[rows])
    return replace(outcome[rows], entry=starts[rows, intervals], time=time, event=event), rows, intervals


@pytest.mark.parametrize("kind", ["ties", "entry and weights", "strata"])
def test_the_estimates_and_curves_are_those_of_cox_on_start_stop_rows(kind):
    patients = simulated(600, (1.6, 0.8), seed=0)
    outcome, arm = varied(patients.outcome, kind), patients.covariates[["arm"]].to_numpy()
    loss, cox = TimeVarying(degree=1).learn(outcome), Cox(ties="efron")
    pieces, rows, intervals = in_pieces(loss, outcome)
    x = arm[rows] * np.array(loss.basis_)[intervals]
    expected, objective = Solver(cox.learn(pieces)).fit(Sample(x, pieces)), loss.bind(outcome)

    def cost(coef):
        outputs = torch.tensor(arm * coef)[None]
        return objective(outputs).item(), arm[:, 0] @ objective.gradient(outputs)[0].numpy()

    found = minimize(cost, np.zeros(2), jac=True).x
    assert (np.abs(found - expected.coef) < expected.error / 2).all()

    # A treated patient's hazard is summed over the intervals, from Cox's baseline.
    strata = None if outcome.strata is None else outcome.strata[:1]
    cox, log_ratios = cox.calibrate(x @ found[:, None], pieces), np.array(loss.basis_) @ found
    baseline = cox.cumulative_hazard(np.zeros((1, 1)), np.array([[0, *loss.change_times]]), strata)[0]
    hazard = loss.calibrate(arm * found, outcome).cumulative_hazard(found[None], loss.change_times[None], strata)[0]
    assert hazard == approx(np.cumsum(np.diff(baseline) * np.exp(log_ratios[:-1])))


def test_matched_sets_and_the_regression_get_coxs_loss():
    outcome = simulated(100, (1, 1), seed=0).outcome
    matched = replace(outcome, strata=pd.Categorical((np.arange(100) // 2).astype(str)))
    assert type(learn_loss(TimeVarying(), matched)) is type(TimeVarying().for_regression()) is Cox


def test_only_the_ensemble_has_this_loss_by_default():
    assert type(configured().loss) is TimeVarying
    assert {type(configured(each).loss) for each in ("loss=cox", "model=linear", "model=mlp")} == {Cox}


def test_crossing_hazards_are_learned_and_named():
    patients = simulated(1500, (2.5, 0.6), seed=0)
    model = fitted(patients)
    assert curve_error(model, (2.5, 0.6)) < 0.04
    section = check_assumption(model, patients)
    assert "The model found that effects on the hazard change with time, most clearly for arm" in section.conclusion
    assert "not proportional" not in section.conclusion


def test_proportional_hazards_lose_nothing():
    patients = simulated(500, (1.3, 1.3), seed=0)
    model = fitted(patients)
    assert curve_error(model, (1.3, 1.3)) < curve_error(fitted(patients, "loss=cox"), (1.3, 1.3)) + 0.003
    section = check_assumption(model, patients)
    assert not section.conclusion
    assert "no clear sign" in section.notes[0]


def test_a_kind_ends_where_it_would_have_ended_alone():
    patients, config = simulated(100, (2, 1), seed=0), configured("model.steps=8", "model.temperature=1e6")
    together = config.model.fit(patients, None, config.recipe)
    for number in (1, 4):
        alone = config.model.replace(kinds=config.model.kinds[number : number + 1]).fit(patients, None, config.recipe)
        assert alone.tables["ensemble"]["cost_cv"][0] == approx(together.tables["ensemble"]["cost_cv"][number])


def test_the_risk_is_the_log_hazard_ratio_where_that_is_constant():
    patients = simulated(200, (1, 1), seed=0)
    loss = TimeVarying().learn(patients.outcome)
    loss = loss.calibrate(np.random.default_rng(0).normal(0, 0.5, (200, 4)), patients.outcome)
    constant = np.linspace(-25, 25, 11)
    assert loss.risk(np.outer(constant, loss.direction)) == approx(constant)


def test_a_hazard_that_the_patient_will_not_live_to_see_does_not_count_in_the_risk():
    """Most of the frail die at once. The model knows little of their later hazard, which here is low."""
    rng = np.random.default_rng(0)
    frail = rng.random(500) < 0.25
    outcome = Outcome(rng.exponential(np.where(frail, 0.005, 1)), np.ones(500, bool))
    loss = TimeVarying().learn(outcome)
    outputs = np.outer(frail, np.linalg.lstsq(np.array(loss.basis_), np.linspace(6, -20, 10))[0])
    calibrated = loss.calibrate(outputs, outcome)
    assert harrell_c(outcome, loss.risk(outputs)) < 0.35  # by the plain mean over time
    assert harrell_c(outcome, calibrated.risk(outputs)) > 0.65
    slower = replace(outcome, time=outcome.time[::-1] * 3)
    assert calibrated.moved_to(slower).calibrate(outputs, slower).risk(outputs) == approx(calibrated.risk(outputs))


def test_recalibration_keeps_the_crossing():
    shapes, settings = (2.5, 0.6), configured().evaluation
    patients = simulated(700, shapes, seed=0)
    table = patients.covariates.assign(time=patients.time, event=1 * patients.event)
    results = trained(*saved(table), "split=none")
    sicker = simulated(800, shapes, seed=1, rate=2)
    model = recalibrate(results.predictor, results.training_patients[:0], sicker, "slope", settings).predictor.model
    assert model.slopes == approx([1], abs=0.2)
    assert curve_error(model, shapes, rate=2) < 0.045 < 0.1 < curve_error(results.predictor.model, shapes, rate=2)


def test_on_many_useless_covariates_the_curves_hardly_differ():
    patients = simulated(150, (1, 1), seed=0)
    noise = pd.DataFrame(np.random.default_rng(1).standard_normal((300, 40))).add_prefix("noise")
    model = fitted(replace(patients, covariates=noise[:150]))
    curves = model.predict(replace(patients, covariates=noise[150:].reset_index(drop=True))).survival(TIMES)
    assert curves.std(0).max() < 0.06


def test_true_curves_that_cross_have_a_calibration_slope_of_one():
    patients = simulated(3000, (2.5, 0.6), seed=0)
    curves = pd.DataFrame(true_survival(patients.covariates, (2.5, 0.6)), columns=[f"S_{time:g}" for time in TIMES])
    rows = curves.assign(id=patients.ids, time=patients.time, event=1 * patients.event)
    metrics = calibration_of(rows, 0)
    assert metrics["calibration_slope"] == approx(1, abs=0.1)
    assert max(metrics["ici"].values()) < 0.025


def test_the_auc_at_each_time_ranks_the_probabilities_at_that_time():
    patients = simulated(400, (2.5, 0.6), seed=0)
    survival, times = true_survival(patients.covariates, (2.5, 0.6)), TIMES[[1, 4]]
    rows = pd.DataFrame({"time": patients.time, "event": 1, "risk": patients.covariates["x0"]})
    rows[["S_0.3", "S_1.4"]] = survival[:, [1, 4]]
    expected = [roc_auc_score(rows["time"] <= time, -rows[f"S_{time}"]) for time in times]
    assert scores_of(rows, times)["auc"] == approx(expected)


def test_a_flat_hazard_that_is_rounded_downwards_adds_no_incidence():
    hazards = np.array([[[0.1, np.nextafter(0.1, 0)]], [[0.3, 0.3]]])
    incidence = CauseSpecific(causes=["2"], losses=[TimeVarying()] * 2).steps_from(hazards).cumsum(2)
    assert incidence[:, 0, 1] == approx(np.array([0.25, 0.75]) * (1 - np.exp(-0.4)))
