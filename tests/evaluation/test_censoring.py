"""Censoring weights that follow the patients: against R, against their definitions, and in whole runs."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from survcli import api
from survcli.analyses.censoring import describe_censoring
from survcli.evaluation.censoring import CensoringModel
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.findings import Claim
from survcli.outcomes import Outcome
from survcli.stats.concordance import Concordance
from survcli.stats.horizons import Horizons
from survcli.validation.comparison import Contender, compare_runs
from tests.support import QUICK, configured, read_json, saved, scores_of, shared, tied_samples, with_censoring

TIMES = np.array([1.0, 2.0])


def patients(size, dropout=0.0, seed=0):
    """The hazard is exp(x) / 3, and that of dropping out exp(`dropout` × x) / 3."""
    rng = np.random.default_rng(seed)
    x, other = rng.standard_normal((2, size))
    failure, censoring = rng.exponential(3 * np.exp(-x)), rng.exponential(3 * np.exp(-dropout * x))
    return pd.DataFrame(
        {"time": np.minimum(failure, censoring), "event": 1 * (failure < censoring), "x": x, "z": other}
    )


def predicted(cohort, risk):
    curves = {f"S_{time:g}": np.exp(-time * np.exp(risk) / 3) for time in TIMES}
    return cohort[["time", "event"]].assign(id=cohort.index, split="test", risk=risk, risk_group=1, **curves)


def scores(rows, times=TIMES):
    return scores_of(rows, times)


def test_the_scores_agree_with_those_of_r_under_a_cox_model_of_censoring():
    expected = read_json(shared("r-tables/expected.json"))["censoring_weights"]
    rows, horizon = pd.read_csv(shared("r-tables/dropout.csv")), np.array([3.0])
    for table, name, tolerance in ((rows, "marginal", 1e-9), (with_censoring(rows), "cox_on_risk", 0.004)):
        found = scores(table, horizon)
        assert {key: found[key].item() for key in ("auc", "brier")} == approx(expected[name], abs=tolerance)
    assert found["observed_expected"] == approx(1, abs=0.02)


@given(tied_samples(), st.integers(0, 100))
def test_the_weights_of_any_groups_stand_for_nearly_everyone(sample, seed):
    """They can fall short only by those who are censored once no one is left to stand for them."""
    outcome = sample[0][np.random.default_rng(seed).integers(len(sample[0]), size=80)]
    outcome = replace(outcome, censoring_risk=np.random.default_rng(seed).integers(0, 4, 80) / 2)
    horizons = Horizons(outcome, TIMES)
    for status in horizons.statuses():
        assert (status.weights >= 0).all()
        assert status.weights.sum() <= horizons.counts[:, status.number].sum() + 1e-9


def test_pooling_thin_groups_loses_no_weight():
    cohort = patients(400, dropout=1.5)
    horizons = Horizons(replace(Outcome.from_frame(cohort), censoring_risk=cohort["x"].to_numpy()), TIMES)
    assert len(horizons.censoring.pools) > 1
    assert [status.weights.sum() for status in horizons.statuses()] == approx(horizons.counts.sum(0))


def test_unos_c_weights_each_patient_of_a_pair_by_their_own_curve():
    cohort = patients(150, dropout=1)
    outcome, risk = replace(Outcome.from_frame(cohort), censoring_risk=cohort["x"].to_numpy()), cohort["x"].to_numpy()
    censoring, ones = Horizons(outcome, TIMES).censoring, np.ones((150, 1))
    curves = censoring.fit(ones)
    cases = np.flatnonzero(outcome.event & (outcome.time <= 2))
    g = curves[censoring.step[cases, None], censoring.groups, 0]  # each patient's, just before each case's event
    pairs = (outcome.time > outcome.time[cases, None]) / (g * g[np.arange(len(cases)), cases, None])
    expected = np.average(risk[cases, None] > risk, weights=pairs)
    assert Concordance(outcome, risk, censoring).harrell_and_uno(ones, curves, 2)[1] == approx(expected)


def test_the_error_of_a_weighted_mean_is_its_derivative_by_each_weight():
    cohort, units = patients(200), np.arange(200) // 5
    outcome = replace(Outcome.from_frame(cohort), censoring_risk=1.0 * (cohort["z"] > 0).to_numpy())

    def mean(weight):
        status = Horizons(replace(outcome, weight=weight), TIMES).statuses()[-1]
        return status.mean(1.0 * status.is_case, (cohort["x"] > 0).to_numpy(), units)

    value, error = mean(np.ones(200))
    changes = [(mean(1 + 1e-6 * (units == unit))[0] - value) / 1e-6 for unit in range(40)]
    assert error == approx(np.linalg.norm(changes), rel=1e-4)


def test_a_model_gains_little_by_imitating_an_end_of_follow_up_that_the_year_fixes():
    rng = np.random.default_rng(0)
    x, year = rng.standard_normal(4000), rng.uniform(0, 4, 4000)
    failure, end = rng.exponential(3 * np.exp(-x)), 4.2 - year
    cohort = pd.DataFrame({"time": np.minimum(failure, end), "event": 1 * (failure < end), "x": x, "year": year})
    true, imitating = predicted(cohort, x), predicted(cohort, x + 3 * (end < 2))
    unfair_gain = scores(true)["brier"][-1] - scores(imitating)["brier"][-1]
    assert unfair_gain > 0.02

    covariates = cohort[["x", "year"]]
    columns = CensoringModel.of(covariates, SurvivalPredictions(true).outcome, 2).columns(covariates)
    true, imitating = true.assign(**columns), imitating.assign(**columns)
    assert scores(true)["brier"][-1] - scores(imitating)["brier"][-1] < unfair_gain / 5  # in the group at the edge
    assert scores(true)["observed_expected"] == approx(1, abs=0.05)
    assert max(status.weights.max() for status in Horizons(SurvivalPredictions(true).outcome, TIMES).statuses()) < 50
    said = describe_censoring(SurvivalPredictions(true), {"uno_c": np.nan}, "years")
    assert said.metrics["censoring"]["left_out"]["2"] == approx((end < 2).sum(), rel=0.15)
    assert "hardly anyone like them was followed that long" in said.conclusion


def test_a_site_that_closed_early_is_left_out_of_the_later_horizon():
    cohort = patients(1500)
    is_short = cohort.index % 3 == 0
    cohort.loc[is_short & (cohort["time"] > 1.2), ["time", "event"]] = 1.2, 0
    rows = with_censoring(predicted(cohort, cohort["x"]).assign(stratum=np.where(is_short, "short", "long")))
    assert (
        Horizons(SurvivalPredictions(rows).outcome, TIMES).counts == np.column_stack([np.ones(1500), ~is_short])
    ).all()


@pytest.mark.parametrize("columns", [2, 1000])
def test_covariates_that_have_nothing_to_do_with_censoring_are_not_followed(columns):
    noise = pd.DataFrame(np.random.default_rng(0).standard_normal((300, columns))).rename(columns=str)
    assert not CensoringModel.of(noise, Outcome.from_frame(patients(300, seed=1)), 2).columns(noise)


def test_compared_models_share_their_weights_in_any_order():
    cohort, settings = patients(600, dropout=1), configured().evaluation
    models = [Contender(name, SurvivalPredictions(predicted(cohort, cohort[name]))) for name in ("x", "z")]
    first, second = (
        compare_runs(each, settings).tables["runs"].query("metric == 'integrated Brier'").set_index("run")["score"]
        for each in (models, models[::-1])
    )
    assert first.to_dict() == approx(second.to_dict())
    noise = models[1].predictions.rows
    by_truth = noise.assign(censoring_risk=cohort["x"])
    assert abs(first["z"] - scores(by_truth)["ibs"]) < abs(first["z"] - scores(noise)["ibs"])


def test_a_run_stores_its_weights_and_another_cohort_gets_its_own():
    keys = "model=linear", "model.formula=z", "evaluation.times=[1,2]"  # the model does not know what censoring follows
    run = api.train(None, *saved(patients(900, dropout=1)), *QUICK, *keys)
    rows = pd.read_csv(run.folder / "predictions.csv")
    assert rows["censoring_risk"].notna().all()
    assert Claim.DEPENDENT_CENSORING in describe_censoring(SurvivalPredictions(rows), {"uno_c": np.nan}, None).claims
    assert "the plain concordance cannot" in run.conclusion
    for again in (api.evaluate(run), api.evaluate(run.folder / "predictions.csv", settings=list(QUICK[:3]))):
        for name in ("uno_c", "auc", "brier", "observed_expected"):
            assert again.metrics["test"][name] == approx(run.metrics["test"][name])
    other = api.evaluate(run, data=patients(400, seed=1))
    assert "censoring_risk" not in pd.read_csv(other.folder / "predictions.csv")
