"""Strata that borrow their baseline hazard, and risk groups that are ordered as their names say."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from pytest import approx

from survcli.analyses.risk_groups import describe_risk_groups
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.evaluation.predictors.base import predict_patients
from survcli.losses.cox import Cox
from survcli.outcomes import Outcome
from tests.support import COX, prepared, saved, tied_samples, trained
from tests.truth.cohorts import DESIGNS

ODD_TIME = 13.3771


def sites(seed=0):
    """The hazard is 0.02·exp(x/2). "short" has twice that and is followed for 12 months, and "small" saw no event."""
    rng = np.random.default_rng(seed)
    site = np.repeat(["long", "short", "small"], [400, 300, 6])
    x = rng.standard_normal(len(site))
    life = rng.exponential(50 / np.exp(x / 2) / np.where(site == "short", 2, 1))
    life[site == "small"] = np.inf
    end = np.where(site == "long", 60, 12)
    return pd.DataFrame({"x": x, "site": site, "time": np.minimum(life, end), "event": 1 * (life < end)})


def true_survival(cohort, time):
    return np.exp(-time / 50 * np.exp(cohort["x"] / 2) * np.where(cohort["site"] == "short", 2, 1))


@pytest.mark.parametrize(
    "keys",
    [
        COX,
        ("model=linear", "loss=logistic_hazard"),
        ("model=linear", "loss=censored_ce"),
        ("model=mlp", "loss=time_varying", "trainer.max_epochs=60"),
        ("model=beran",),
    ],
    ids=lambda keys: " ".join(keys[:2]),
)
def test_short_and_eventless_strata_borrow_and_say_so(keys):
    cohort = sites()
    results = trained(*saved(cohort), *keys, "split=none", "data.strata=site", "evaluation.times=[10,40]")
    errors = (results.predictions["S_40"] - true_survival(cohort, 40)).groupby(cohort["site"]).mean()
    assert errors["long"] == approx(0, abs=0.06)
    assert errors["short"] == approx(0, abs=0.13 if "model=beran" in keys else 0.07)
    assert errors["small"] == approx(0, abs=0.2)
    assert "borrow from" in " ".join([results.conclusion, *results.notes])


def test_a_borrowed_curve_has_no_interval_and_predict_names_its_stratum():
    arguments = (*saved(sites()), *COX, "data.strata=site", "evaluation.times=[10,40]")
    predictor, cohort = trained(*arguments).predictor, prepared(*arguments).cohort
    table, said = predict_patients(predictor, cohort, contributions=False)
    given = table[["lower_S_10", "lower_S_40"]].notna().groupby(cohort.covariates["site"], observed=True).mean()
    assert given.to_numpy().tolist() == [[1, 1], [1, 0], [0, 0]]
    assert '"short" and "small" borrow' in " ".join(said.notes)
    early = predict_patients(predictor.at_times(np.array([5.0]), ""), cohort, contributions=False)[1]
    assert '"site" is "small" borrow' in " ".join(early.notes)


def test_a_stratum_keeps_its_own_baseline_for_as_long_as_it_is_followed():
    cohort = sites()
    outcome = Outcome(cohort["time"].to_numpy(), cohort["event"].to_numpy(bool), pd.Categorical(cohort["site"]))
    loss = Cox(ties="efron").calibrate(np.zeros((len(cohort), 1)), outcome)
    for name, end in (("long", 60), ("short", 12)):
        own, times = replace(outcome, strata=None)[outcome.strata == name], np.linspace(0, end, 50)
        alone = Cox(ties="efron").calibrate(np.zeros((len(own), 1)), own).pooled_
        assert loss.baseline_of(name).at(times) == approx(alone.at(times))


@pytest.mark.parametrize("patients", [1, 7])
def test_the_only_death_of_a_stratum_is_not_saved(patients):
    rare = pd.DataFrame({"x": 0.3, "site": "Vatican", "time": ODD_TIME + np.arange(patients), "event": 0})
    rare.loc[0, "event"] = 1
    predictor = trained(*saved(pd.concat([sites(), rare])), *COX, "data.strata=site").predictor
    stored = json.dumps([predictor.model.state(), predictor.model.inputs.model_dump()])
    assert str(ODD_TIME) not in stored
    assert ("Vatican" in stored) == (patients >= 5)


@settings(max_examples=40)
@given(tied_samples())
def test_every_stratum_has_a_rising_hazard_if_anyone_had_an_event(sample):
    outcome, risk = sample
    loss = Cox(ties="efron").calibrate(risk[:, None], outcome)
    hazard = loss.cumulative_hazard(risk[:, None], np.arange(-1.0, 7)[None], outcome.strata)
    assert (hazard[:, 0] == 0).all()
    assert (np.diff(hazard) >= -1e-12).all()
    assert ((hazard[:, -1] > 0) == outcome.event.any()).all()


def test_the_high_risk_group_fares_worst_when_the_stratum_matters_most():
    rng = np.random.default_rng(0)
    stage, arm = rng.random(900) < 0.3, rng.choice(3, 900)
    life = rng.exponential(1 / np.exp(1.5 * stage + 0.2 * arm))
    cohort = pd.DataFrame({"stage": 1 * stage, "arm": np.array(list("abc"))[arm], "time": life, "event": 1})
    results = trained(*saved(cohort), *COX, "data.strata=stage")
    assert results.tables["risk_groups"]["median_survival"].astype(float).is_monotonic_decreasing
    survival = results.predictions.filter(regex="^S_").iloc[:, -1].groupby(results.predictions["risk_group"])
    assert (survival.min().to_numpy()[:-1] > survival.max().to_numpy()[1:]).all()
    assert np.isnan(results.metrics["train"]["log_rank"]["p"])


def test_risk_groups_are_tested_as_they_were_made():
    design = DESIGNS[0]
    cohort = design.cohort(300, 0)
    rows = design.predictions(cohort, design.probabilities(cohort))
    rows["risk_group"] = pd.qcut(rows["risk"], 3, labels=False) + 1

    def chi_square(rows):
        return describe_risk_groups(SurvivalPredictions(rows))[1]["log_rank"]["chi_square"]

    assert chi_square(rows.assign(fold=rows.index % 5)) == approx(chi_square(rows.assign(stratum=rows.index % 5)) / 2)
    assert chi_square(pd.concat([rows] * 4)) < 1.3 * chi_square(rows)  # copies of a cluster's row add nothing


@pytest.mark.parametrize(
    ("model", "small"),
    [
        ("model=linear loss=weibull", "small"),
        ("model=linear loss=exponential", "small"),
        ("model=mlp loss=weibull model.restarts=2 trainer.max_epochs=60", "small"),
        ("model=mlp loss=weibull model.folds=2 trainer.max_epochs=60", "first"),
        ("model._target_=sksurv.linear_model.CoxPHSurvivalAnalysis", "first"),
    ],
)
def test_a_small_centre_without_events_borrows_where_the_strata_are_a_covariate(model, small):
    rng = np.random.default_rng(0)
    x, time, end = rng.standard_normal(500), rng.exponential(10, 500), rng.uniform(3, 14, 500)
    cohort = pd.DataFrame({"time": np.minimum(time, end), "event": 1 * (time < end), "x": x})
    cohort["site"] = [small] * 8 + ["north", "south"] * 246
    cohort.loc[:7, ["time", "event"]] = 4.0, 0
    keys = *model.split(), "split=none", "data.strata=site", "evaluation.times=[5]"
    results = trained(*saved(cohort), *keys)
    assert results.predictions["S_5"][:8].mean() == approx(np.exp(-0.5), abs=0.1)
    assert any("borrow from" in sentence for sentence in results.alerts)
