"""Interval censoring, from the arithmetic to the commands. Its known truths are in tests/truth/intervals.py."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from survcli import InputError
from survcli.evaluation.compare import estimates, score
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.losses.base import Objective
from survcli.losses.competing import learn_loss
from survcli.losses.prediction import prediction_of
from survcli.outcomes import Outcome
from survcli.sklearn import SurvivalEstimator
from survcli.stats.concordance import harrell_c
from survcli.stats.curves import KaplanMeier, median_follow_up
from survcli.stats.horizons import Horizons
from survcli.stats.imputed_horizons import ImputedHorizons
from survcli.stats.turnbull import Turnbull
from tests.support import QUICK, analysed, configured, read_json, refused, saved, shared, survcli, trained
from tests.truth.cohorts import INTERVALS, TIMES, Design, Trait

VISITS = Design("visits", frozenset({Trait.INTERVALS}))
SEEDS = st.integers(0, 10_000)
BRIEF = "trainer.max_epochs=3", "model.restarts=1"


def mixed(seed, rows=40, has_entry=False):
    """Whole times of every kind: exact, and left-, right- and interval-censored."""
    rng = np.random.default_rng(seed)
    entry = rng.integers(0, 3, rows) * 1.0 * has_entry
    free, event = entry + rng.integers(0, 8, rows), np.append(True, rng.random(rows - 1) < 0.7)
    time = np.maximum(free + event * rng.integers(0, 4, rows), entry + 1)
    parts = {"entry": entry if has_entry else None, "weight": rng.uniform(0.5, 2, rows)}
    return Outcome(time, event, last_free=np.where(event, free, time), **parts)


def at_rounds(rounds, rows=600, jitter=0.0, hazard=lambda times: times / 20):
    """Everyone attends the same rounds. The log hazard ratio is x."""
    rng = np.random.default_rng(0)
    x, visits = rng.standard_normal(rows), rounds + jitter * rng.standard_normal((rows, len(rounds)))
    is_found = hazard(visits) * np.exp(x)[:, None] > rng.exponential(size=(rows, 1))
    left, right = np.where(is_found, 0, visits).max(1), np.where(is_found, visits, np.inf).min(1)
    return pd.DataFrame({"x": x, "left": left, "right": right})


def as_outcome(rows):
    event, left = np.isfinite(rows["right"].to_numpy()), rows["left"].to_numpy()
    return Outcome(np.where(event, rows["right"], left), event, last_free=left)


def as_keys(rows):
    return *saved(rows)[:2], "data.interval=[left,right]"


def test_the_weibull_regression_and_turnbulls_curve_equal_rs():
    expected, path = read_json(shared("r-tables/expected.json"))["interval"], shared("r-tables/bcdeter.csv")
    keys = "data=table", f"data.path={path}", "data.interval=[lower,upper]", "model=linear", "loss=weibull"
    results = trained(*keys, "split=none", "evaluation.refits=0")
    model = results.predictor.model
    found = results.tables["coefficients"]["coef"].item(), np.exp(model.bias[1] + model.loss.log_shape_)
    assert (*found, results.metrics["log_likelihood"]) == approx(tuple(expected["weibull"].values()), abs=1e-6)
    curve = Turnbull(Outcome.from_frame(results.predictions)).at(np.array(expected["turnbull"]["times"], float))
    assert curve.survival == approx(expected["turnbull"]["survival"], abs=1e-3)  # R stops its EM early


@given(SEEDS, st.booleans())
def test_no_curve_is_likelier_than_turnbulls(seed, has_entry):
    """The log-likelihood is concave in the hazard of each half unit of time, so small changes would find one."""
    outcome, grid = mixed(seed, has_entry=has_entry), np.arange(0, 14, 0.5)
    fit = Turnbull(outcome)
    if fit.survival[-1] == 0:
        outcome = outcome.joined(replace(outcome[[0]], time=np.array([13.0]), last_free=np.array([13.0])))
        fit = Turnbull(outcome := replace(outcome, event=outcome.event & (outcome.time < 13)))
    left = outcome.free_until - 0.5 * (outcome.event & ~outcome.in_interval)

    def likelihood(steps):
        hazard = np.append(0, steps.cumsum())
        start = 0 if outcome.entry is None else hazard[(2 * outcome.entry).astype(int)]
        free, found = hazard[(2 * left).astype(int)], hazard[(2 * outcome.time).astype(int)]
        return outcome.weights @ (start + np.log(np.exp(-free) - outcome.event * np.exp(-found)))

    survival = fit.survival[np.searchsorted(fit.ends, grid, "right")]
    if survival[-1] > 0:
        steps = np.diff(-np.log(survival))
        nudged = [(steps + change * unit).clip(0) for unit in np.eye(len(steps)) for change in (-1e-3, 1e-3)]
        assert max(map(likelihood, nudged)) <= likelihood(steps) + 1e-6


@given(SEEDS)
def test_with_exact_times_turnbulls_curve_is_kaplan_meiers(seed):
    outcome = replace(mixed(seed), last_free=None, weight=None)
    times, ours, theirs = np.arange(0.0, 14), Turnbull(outcome), KaplanMeier(outcome)
    assert ours.at(times).survival == approx(theirs.at(times).survival, abs=1e-4, nan_ok=True)
    greenwood = np.append(0, theirs.fit.greenwood_steps().cumsum())
    assert ours.variance()[ours.survival > 0] == approx(greenwood[theirs.survival > 0], rel=1e-3)


@given(SEEDS, st.booleans())
def test_the_concordance_counts_the_pairs_of_known_order(seed, has_entry):
    outcome, risk = mixed(seed, has_entry=has_entry), np.random.default_rng(seed).integers(0, 5, 40) * 1.0
    found, free = outcome.time[:, None], outcome.last_free
    is_known = (found < free) | ((found == free) & (outcome.in_interval | ~outcome.event))
    pairs = is_known * outcome.event[:, None] * np.outer(outcome.weight, outcome.weight)
    if has_entry:
        pairs *= outcome.entry < found
    assert harrell_c(outcome, risk) == approx((pairs * (1 + np.sign(risk[:, None] - risk))).sum() / pairs.sum() / 2)


@pytest.mark.parametrize("name", ["exponential", "weibull", "cox", "time_varying"])
@given(SEEDS, st.booleans())
def test_a_cost_is_minus_the_log_of_the_probability_of_what_was_seen(name, seed, has_entry):
    outcome, rng = mixed(seed, has_entry=has_entry), np.random.default_rng(seed)
    loss = learn_loss(configured(f"loss={name}").loss, outcome)
    outputs = 0.3 * rng.standard_normal((len(outcome), loss.outputs + loss.shared_outputs))

    def survival(times):
        return loss.survival(outputs, times[:, None], None)[:, 0]

    free, is_exact = survival(outcome.last_free), outcome.event & ~outcome.in_interval
    seen = np.where(
        is_exact, (survival(outcome.time - 1e-6) - free) / 1e-6, free - outcome.event * survival(outcome.time)
    )
    expected = -outcome.weight * np.log(seen / (survival(outcome.entry) if has_entry else 1))
    assert prediction_of(loss, outputs, None).costs(outcome) == approx(expected, rel=1e-4, abs=1e-4)

    objective, stacked = loss.bind(outcome, rng.random((2, len(outcome))) < 0.7), torch.tensor(outputs).repeat(2, 1, 1)
    assert objective.gradient(stacked) == approx(Objective.gradient(objective, stacked))
    if loss.outputs == 1:
        own, by_autograd = (kind.curvature(loss.bind(outcome), stacked[0]) for kind in (type(objective), Objective))
        assert torch.cat(own) == approx(torch.cat(by_autograd))
    some = torch.tensor([5, 3, 11])
    assert objective.batch(some).per_patient(stacked[:, some]) == approx(objective.per_patient(stacked)[:, some])


def test_where_every_status_is_known_the_scores_are_the_plain_ones():
    rows = VISITS.lifetimes(VISITS.patients(200, 0), 0)
    survival, time, once = 1 - VISITS.probabilities(rows), np.ceil(rows["time"].to_numpy()), np.ones((200, 1))
    exact = Outcome(time, np.ones(200, bool))
    each = Horizons(exact, TIMES), ImputedHorizons(replace(exact, last_free=time - 1), TIMES, survival, TIMES)
    plain, imputed = ([own.brier(own.weigh(once), survival), own.auc(-survival)(own.weigh(once))] for own in each)
    assert np.array(imputed) == approx(np.array(plain))


def test_a_horizon_between_two_rounds_of_visits_is_not_scored():
    rows = VISITS.lifetimes(VISITS.patients(300, 0), 0)
    rows = rows.assign(time=5 * np.ceil(rows["time"] / 5)).assign(last_free=lambda own: own["time"] - 5)
    rows = VISITS.predictions(rows, VISITS.probabilities(rows)).assign(risk_group=1 + (rows["x1"] > 0))
    assert SurvivalPredictions(rows).scored_times.tolist() == [5]
    section = analysed(rows, configured(*QUICK).evaluation)
    assert any(each.text.startswith("Hardly anyone was seen near time 2,") for each in section.findings)
    assert section.tables["risk_groups"]["median_survival"].tolist() == ["between 5 and 10", "between 0 and 5"]


@pytest.mark.parametrize("rounds", [[6, 12, 24], [12]], ids=str)
def test_a_prediction_between_rounds_has_a_note_and_no_interval(rounds):
    survcli("train", *as_keys(at_rounds(np.array(rounds))), *QUICK, "model=linear", "--out", "run")
    assert "That affects S_3." in survcli("predict", "run", "cohort.csv", "--times", "3,12", "--out", "new.csv")
    assert pd.read_csv("new.csv")[["lower_S_3", "lower_S_12"]].isna().mean().tolist() == [1, 0]
    assert "assumed shape of the hazard" in Path("run/calculator.html").read_text()


@pytest.mark.parametrize("unit", [None, "months"])
def test_each_round_of_visits_gives_one_horizon(unit):
    outcome = as_outcome(at_rounds(np.array([4, 16, 32]), jitter=0.1))
    assert configured().evaluation.horizons(outcome, unit) == approx([4, 16, 32], rel=0.05)


def test_parts_of_a_large_cohort_give_the_intervals_of_the_whole():
    design, names = Design("one visit", INTERVALS), ["brier"]
    cohort, settings = design.cohort(40_000, 0), configured("evaluation.resamples=150").evaluation
    rows = SurvivalPredictions(design.predictions(cohort, design.probabilities(cohort)))
    assert rows.part_count(150) > 1
    parts, whole = (
        score(rows, settings, names)["brier"],
        estimates(rows.statistics(names), rows.units, settings)["brier"],
    )
    assert parts.upper - parts.lower == approx(whole.upper - whole.lower, rel=0.17)


def test_the_last_visit_alone_makes_no_median():
    time, event = np.linspace(23, 25, 60), np.arange(60) % 5 == 4
    fit = Turnbull(Outcome(time, event, last_free=time * ~event))
    assert fit.survival[-1] == 0
    assert np.isnan(fit.median_gap()).all()
    assert median_follow_up(fit.outcome) == approx(24)  # one inspection ends it, whatever that finds


def test_true_risks_are_calibrated_when_the_hazard_rises_and_stops():
    def hazard(times):
        return 0.7 * -np.expm1(-((times / 6) ** 2))

    rows, times = at_rounds(np.arange(3.5, 30, 3.5), 5000, 0.8, hazard), np.array([2.5, 5, 10])
    survival = np.exp(-np.outer(np.exp(rows["x"]), hazard(times)))
    observed = ImputedHorizons(as_outcome(rows), times, survival, times).chances.mean(1)
    assert observed == approx(1 - survival.mean(0), rel=0.1)


def test_events_at_time_zero_do_not_inflate_a_hazard_ratio():
    rows = at_rounds(np.array([0, 6, 12]), 2000, hazard=lambda times: 0.4 + times / 20)
    results = trained(*as_keys(rows), "model=linear", "split=none")
    assert results.tables["coefficients"]["coef"].item() == approx(1, abs=0.08)


def test_the_estimators_curves_fall_between_the_rounds():
    rows = at_rounds(np.array([6, 12]), 3000)
    estimator = SurvivalEstimator("linear").fit(rows[["x"]], rows[["left", "right"]].to_records(index=False))
    curve = estimator.predict_survival_function(pd.DataFrame({"x": [0.0]}))[0]
    assert curve(np.array([3, 9])) == approx(np.exp(-np.array([3, 9]) / 20), abs=0.04)


def test_bounds_that_are_all_exact_change_nothing():
    rows = Design("plain").cohort(150, 0)
    plain = trained(*saved(rows), "trainer.max_epochs=3", "model.folds=2")
    bounds = rows.assign(time=rows["time"].where(rows["event"] == 1), event=rows["time"])
    keys = *saved(bounds.rename(columns={"event": "left", "time": "right"}))[:2], "data.interval=[left,right]"
    pd.testing.assert_frame_equal(
        trained(*keys, "trainer.max_epochs=3", "model.folds=2").predictions, plain.predictions
    )


@pytest.mark.parametrize(
    "model",
    [
        ("model=mlp", *BRIEF),
        ("model=deepsurv", *BRIEF),
        ("model._target_=tests.modules.Net", "loss=weibull", *BRIEF),
        ("model.many_rows=50", "trainer.max_epochs=3"),
        ("model=linear", "model.penalty=5"),
    ],
    ids=lambda keys: keys[0],
)
def test_every_network_and_regression_fits_intervals(model):
    results = trained(*VISITS.keys(VISITS.cohort(200, 0)), *model)
    assert np.isfinite([results.metrics["test"][name] for name in ("cost", "c_index", "ibs")]).all()


def test_a_run_predicts_and_is_validated_on_either_kind_of_cohort():
    keys = VISITS.keys(VISITS.cohort(300, 0))
    survcli("train", *keys, *QUICK, "trainer.max_epochs=5", "model.folds=2", "--out", "run")
    report = Path("run/report.html").read_text()
    assert "median survival (Turnbull)" in report
    assert "Kaplan-Meier curves" not in report
    survcli("predict", "run", "cohort.csv", "--out", "predicted.csv")
    stored = pd.read_csv("run/predictions.csv").query("split == 'test'")
    assert pd.read_csv("predicted.csv")["S_5"][stored.index].to_numpy() == approx(stored["S_5"].to_numpy())
    VISITS.keys(VISITS.cohort(200, 1))
    survcli("evaluate", "run", "--data", "cohort.csv", "tracking.enabled=false", "--out", "visits")
    assert read_json("visits/metrics.json")["test"]["uno_c"] is None
    assert "--recalibrate does not" in refused("evaluate", "run", "--data", "cohort.csv", "--recalibrate", "slope")
    exact = saved(Design("plain").cohort(200, 2))[2:]
    survcli("evaluate", "run", "--data", "cohort.csv", *exact, "tracking.enabled=false", "--out", "exact")
    assert read_json("exact/metrics.json")["test"]["uno_c"] > 0.6
    survcli("train", *saved(pd.read_csv("cohort.csv")), *QUICK, "trainer.max_epochs=5", "model.folds=2", "--out", "old")
    bounds = [key for key in VISITS.keys(VISITS.cohort(200, 1)) if key.startswith("data.interval")]
    survcli("evaluate", "run", "old", "--data", "cohort.csv", *bounds, "tracking.enabled=false", "--out", "both")


@pytest.mark.parametrize(
    "key", ["model=forest", "model=beran", "loss=deephit", "loss=concordance", "loss.ties=breslow"]
)
def test_what_needs_exact_times_is_refused_by_name(key):
    assert "data.interval" in refused("train", *VISITS.keys(VISITS.cohort(100, 0)), key)


def test_the_estimator_takes_bounds():
    rows = VISITS.cohort(300, 0)
    right = rows["time"].where(rows["event"] == 1, np.inf)
    x, y = rows[["x1", "x2", "x3"]], np.rec.fromarrays([rows["last_free"], right], names="left,right")
    estimator = SurvivalEstimator("linear", "weibull").fit(x, y)
    expected = trained(*VISITS.keys(rows), "model=linear", "loss=weibull", "split=none", "evaluation.refits=0")
    assert estimator.predict(x) == approx(expected.predictions["risk"].to_numpy())
    assert estimator.score(x, y) == approx(expected.metrics["train"]["c_index"])
    with pytest.raises(InputError, match='a "right" before its "left"'):
        estimator.fit(x, np.rec.fromarrays([rows["time"], rows["last_free"]], names="left,right"))
