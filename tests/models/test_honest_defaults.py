"""Calibrated curves, honest validation scores and intervals under missing data, against simulated truth."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from survcli.analyses import sample_size
from survcli.cohort import Cohort
from survcli.outcomes import Outcome
from survcli.stats.concordance import harrell_c
from survcli.stats.imputation import imputations, rubins_rules
from tests.support import COX, configured, saved, selected, trained

TRUE_COEFFICIENTS = [0.5, -0.4, 0.6]


def cohort_of(table):
    outcome = Outcome(table["time"].to_numpy(), table["event"].to_numpy() == 1)
    return Cohort(table.index, table.drop(columns=["time", "event"]), outcome)


def followed(covariates, log_hazard, rng, shape=1.0, end=2.0):
    failure = (rng.exponential(size=len(covariates)) / np.exp(log_hazard)) ** (1 / shape)
    censoring = rng.uniform(0, end, len(covariates))
    return covariates.assign(time=np.minimum(failure, censoring), event=1 * (failure <= censoring))


def noise(rows, seed):
    rng = np.random.default_rng(seed)
    return followed(pd.DataFrame(rng.standard_normal((rows, 8))).add_prefix("x"), 0, rng, end=3)


def missing_at_random(rows, seed):
    """The marker and the group each lack 30% of their values, mostly among the old."""
    rng = np.random.default_rng(seed)
    age = rng.standard_normal(rows)
    marker, group = 0.5 * age + rng.standard_normal(rows), rng.random(rows) < 1 / (1 + np.exp(-age))
    covariates = pd.DataFrame({"age": age, "marker": marker, "group": pd.Categorical(np.where(group, "b", "a"))})
    table = followed(covariates, np.column_stack([age, marker, group]) @ TRUE_COEFFICIENTS, rng)
    for name in ("marker", "group"):
        table[name] = table[name].mask(rng.random(rows) < 1 / (1 + np.exp(1 - age)))
    return table


def fitted(train, val, *arguments):
    config = configured(*arguments)
    return config.model.fit(train, val, config.recipe)


@pytest.mark.parametrize("loss", ["exponential", "censored_ce"])
def test_a_networks_curves_are_right_under_a_falling_hazard_and_heavy_censoring(loss):
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"x": rng.standard_normal(4000)})
    patients, times = cohort_of(followed(x, 0.5 * x["x"] - 1, rng, shape=0.6)), np.array([0.1, 0.4, 0.8])
    model = fitted(patients, None, "model=mlp", "model.restarts=1", "trainer.max_epochs=60", f"loss={loss}")
    truth = np.exp(-np.exp(0.5 * x.to_numpy() - 1) * times**0.6)
    assert model.predict(patients).survival(times).mean(0) == approx(truth.mean(0), abs=0.015)


def test_the_baseline_changes_the_curves_but_not_the_papers_cost_or_mean_time():
    patients = cohort_of(noise(100, 0))
    settings = "model=mlp", "model.restarts=1", "trainer.max_epochs=5", "loss=exponential"
    estimated, constant = (
        fitted(patients, None, *settings, *more).predict(patients) for more in ([], ["loss.baseline=constant"])
    )
    assert estimated.costs(patients.outcome) == approx(constant.costs(patients.outcome))
    assert estimated.squared_errors(patients.outcome) == approx(constant.squared_errors(patients.outcome))
    once, twice = constant.survival(np.array([0.5, 1.0])).T
    assert once**2 == approx(twice)
    assert estimated.survival(np.array([0.5]))[:, 0] != approx(once)


def test_ems_is_not_called_restricted_when_only_the_curves_end():
    arguments = *saved(noise(100, 0)), "model=mlp", "model.restarts=1", "trainer.max_epochs=5"
    assert trained(*arguments, "loss=exponential").metrics["test"]["ems_restricted_to"] is None
    assert trained(*arguments, "loss=cox").metrics["test"]["ems_restricted_to"] > 0


def test_the_regression_learns_from_vl_and_scores_each_of_its_patients_without_them():
    everyone = cohort_of(noise(120, 1))
    train, val = everyone[np.arange(80)], everyone[np.arange(80, 120)]
    model = fitted(train, val, "model=linear")
    assert model.coef == approx(fitted(everyone, None, "model=linear").coef)
    # The folds follow the events, so only a time can be changed.
    moved = replace(val, observed=replace(val.outcome, time=np.append(99, val.time[1:])))
    other = fitted(train, moved, "model=linear")
    assert other.out_of_fold.risk[0] == approx(model.out_of_fold.risk[0], abs=1e-6)
    assert other.predict(val).risk[0] != approx(model.predict(val).risk[0], abs=1e-3)


def test_rubins_rules_by_hand():
    estimate, covariance, freedom = rubins_rules(np.array([[1.0], [2.0], [3.0]]), np.full((3, 1, 1), 0.5))
    assert (estimate[0], covariance[0, 0], freedom[0]) == approx((2, 0.5 + 4 / 3, 2 * (1 + 0.5 / (4 / 3)) ** 2))


def test_imputations_keep_what_is_known_and_draw_real_values():
    table = missing_at_random(200, 0).drop(columns=["time", "event"])
    first, second = imputations(table, np.zeros((200, 1)), 2, seed=0)
    assert first.notna().all(axis=None)
    assert not first.equals(second)
    assert first.where(table.notna()).equals(table)
    assert first["marker"].isin(table["marker"]).all()


def test_complete_cases_are_the_regression_on_the_complete_rows():
    table = missing_at_random(200, 0)
    found = trained(*saved(table), *COX, "model.missing=complete_cases").tables["coefficients"]
    expected = trained(*saved(table.dropna()), *COX).tables["coefficients"]
    assert found[["coef", "se"]].to_numpy() == approx(expected[["coef", "se"]].to_numpy())


@pytest.mark.slow
@pytest.mark.parametrize("model", ["ensemble", "linear"])
def test_on_noise_the_validation_concordance_is_a_half(model):
    scores = []
    for seed in range(25):
        everyone = cohort_of(noise(330, seed))
        train, val = everyone[np.arange(230)], everyone[np.arange(230, 330)]
        scores.append(harrell_c(val.outcome, fitted(train, val, f"model={model}").out_of_fold.risk))
    print(f"mean concordance {np.mean(scores):.3f}, SE {np.std(scores) / np.sqrt(len(scores)):.3f}")
    assert np.mean(scores) == approx(0.5, abs=0.02)


@pytest.mark.slow
def test_the_default_selection_is_calibrated_and_beats_kaplan_meier():
    scores = selected("select.bias=false").metrics["test"]
    print("mean", scores["observed_expected"], scores["ibs"], scores["ibs_km"])
    assert all(0.5 < ratio < 2 for ratio in scores["observed_expected"].values())
    assert scores["ibs"] < scores["ibs_km"]


def test_rileys_sample_size_for_his_own_example():
    """Riley et al. (2020) give 5,143 patients for 30 terms and a Cox-Snell R² of 0.051, at 0.065 events a year."""
    assert sample_size.patients_for_shrinkage(30, 0.051) == 5143
    assert sample_size.highest_r2(0.065 * 2.07) == approx(0.555, abs=1e-3)
    patients = sample_size.patients_for_overall_risk(0.065, 2.07, 2)
    upper = [0.065 + 1.959964 * np.sqrt(0.065 / (n * 2.07)) for n in (patients, patients - 1)]
    enough, too_few = np.exp(-2 * 0.065) - np.exp(-2 * np.array(upper))
    assert enough <= 0.05 < too_few


def test_the_bootstrap_finds_the_optimism_of_a_regression_on_noise():
    """On noise the true concordance is a half, so the true optimism is the mean apparent concordance less a half."""
    others = [cohort_of(noise(100, seed)) for seed in range(1, 21)]
    config = configured(*COX)
    apparent = [
        harrell_c(each.outcome, config.model.fit(each, None, config.recipe).predict(each).risk) for each in others
    ]
    results = trained(*saved(noise(100, 0)), *COX, "evaluation.refits=40")
    concordance = results.tables["optimism_corrected"].iloc[0]
    assert concordance["apparent"] == approx(results.metrics["train"]["c_index"])
    assert concordance["optimism"] == approx(np.mean(apparent) - 0.5, abs=0.03)
    points = results.figures["instability"]
    assert ((points["lower"] < points["risk"]) & (points["risk"] < points["upper"])).all()
    assert not results.tables["sample_size"]["met"][0]
