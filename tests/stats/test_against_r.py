"""The statistics that survcli reports, against R's survival package, on the cohorts that r/values.R simulates."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from survcli.outcomes import Outcome
from survcli.stats.concordance import harrell_c
from survcli.stats.curves import KaplanMeier, median_follow_up
from survcli.stats.group_tests import log_rank
from survcli.stats.horizons import Horizons
from tests.support import QUICK, ROOT, read_json, saved, survcli, trained

R = read_json(ROOT / "tests/r/values.json")
HORIZONS = np.array(R["horizons"], float)

pytestmark = pytest.mark.parametrize("name", ["distinct", "tied"])


def close(expected):
    return approx(expected, rel=1e-6, abs=1e-9)


def rows(name):
    return pd.read_csv(ROOT / f"tests/r/{name}.csv")


def outcome(name, stratified=False):
    frame = rows(name)
    strata = pd.Categorical(frame["centre"]) if stratified else None
    return Outcome(frame["time"].to_numpy(float), frame["event"].to_numpy(bool), strata)


def regression(name, *arguments, rows_per_patient=1):
    frame = rows(name)[["time", "event", "age", "marker", "stage", "centre"]]
    source = saved(frame.assign(patient=frame.index // rows_per_patient))
    keys = "data.id=patient", "data.features=[age,marker,stage]", f"evaluation.times={R['horizons']}"
    return trained(*source, "model=linear", "split=none", *keys, *arguments)


def by_term(table, column):
    return dict(zip(table["term"].str.replace("=", "").replace("all terms", "GLOBAL"), table[column], strict=True))


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize("stratified", [False, True])
def test_cox_regression(name, ties, stratified):
    expected = R[name][f"cox_stratified_{ties}" if stratified else f"cox_{ties}"]
    results = regression(name, "loss=cox", f"loss.ties={ties}", "data.strata=" + ("centre" if stratified else "null"))
    assert by_term(results.tables["coefficients"], "coef") == close(expected["coef"])
    assert by_term(results.tables["coefficients"], "se") == close(expected["se"])
    assert results.metrics["train"]["cost"] == close(-expected["loglik"])
    assert results.metrics["train"]["c_index"] == close(expected["concordance"])
    assert by_term(results.tables["proportional_hazards"], "chi_square") == close(expected["zph"])
    assert results.predictions.filter(like="S_")[:6].to_numpy() == close(np.array(expected["survival"]))


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_several_rows_to_a_patient_give_the_sandwich_errors(name, ties):
    results = regression(name, "loss=cox", f"loss.ties={ties}", "data.trust=[patient]", rows_per_patient=2)
    assert by_term(results.tables["coefficients"], "se") == close(R[name][f"cox_{ties}"]["clustered_se"])


@pytest.mark.parametrize("loss", ["exponential", "weibull"])
def test_parametric_regression(name, loss):
    expected, results = R[name][loss], regression(name, f"loss={loss}")
    assert by_term(results.tables["coefficients"], "coef") == close(expected["coef"])
    assert results.metrics["train"]["cost"] == close(-expected["loglik"])
    if loss == "exponential":
        assert by_term(results.tables["coefficients"], "se") == close(expected["se"])
        shape, weibull = results.tables["constant_hazard"].iloc[0], R[name]["weibull"]
        assert shape["shape"] == close(weibull["shape"])
        assert np.log(shape["shape_upper"] / shape["shape"]) / 1.959964 == close(weibull["se"]["Log(scale)"])


def test_kaplan_meier(name):
    expected, sample = R[name]["kaplan_meier"], outcome(name)
    curve = KaplanMeier(sample).at(HORIZONS)
    for part in ("survival", "lower", "upper", "at_risk"):
        assert getattr(curve, part) == close(expected[part]), part
    assert KaplanMeier(sample).median() == close(expected["median"])
    assert median_follow_up(sample) == close(expected["median_follow_up"])
    horizons = Horizons(sample, HORIZONS)
    means = horizons.restricted_mean(horizons.weigh(np.ones((len(sample), 1))))
    assert means[:, 0] == close(expected["restricted_mean"])


def test_log_rank(name):
    stage = pd.factorize(rows(name)["stage"])[0]
    assert list(log_rank(outcome(name), stage)) == close(R[name]["log_rank"])
    assert list(log_rank(outcome(name, stratified=True), stage)) == close(R[name]["log_rank_stratified"])


def test_scores_of_rs_predictions(name):
    expected, frame = R[name]["scores"], rows(name)
    frame.filter(regex="^(time|event|risk|S_)").to_csv("from_r.csv", index=False)
    survcli("evaluate", "from_r.csv", *QUICK, "--out", "scored")
    metrics = read_json("scored/metrics.json")["test"]
    assert metrics["c_index"] == close(expected["harrell"])
    assert metrics["uno_c"] == close(expected["uno"])
    assert list(metrics["auc"].values()) == close(expected["auc"])
    assert list(metrics["brier"].values()) == close(expected["brier"])
    explained = [1 - metrics["brier"][time] / baseline for time, baseline in metrics["brier_km"].items()]
    assert explained == close(expected["rsquared"])
    assert harrell_c(outcome(name, stratified=True), frame["risk"].to_numpy()) == close(expected["harrell_stratified"])
