"""The comparison with R, repeated on the real cohorts of its survival package. These need ../shared."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from survcli.outcomes import Outcome
from survcli.stats.concordance import harrell_c
from survcli.stats.curves import KaplanMeier, median_follow_up
from survcli.stats.group_tests import log_rank
from survcli.stats.horizons import Horizons
from tests.support import QUICK, read_json, saved, shared, survcli, trained

GBSG = ("age,meno,size,grade,nodes,pgr,er,hormon", "grade", "hormon")
# The covariates, the stratum and the log-rank group of each of R's analyses.
COHORTS = {
    "lung": ("age,sex,ph.ecog", "ph.ecog", "sex"),
    "veteran": ("trt,celltype,karno,diagtime,age,prior", "celltype", "trt"),
    "gbsg": GBSG,
    "gbsg_years": GBSG,
}
each_cohort = pytest.mark.parametrize("name", COHORTS)


def close(expected):
    return approx(expected, rel=1e-6, abs=1e-9)


def rows(name):
    frame = pd.read_csv(shared(f"r-survival/{name.removesuffix('_years')}.csv")).rename(columns={"rfstime": "time"})
    frame["event"] = (frame["status"] == frame["status"].max()).astype(int)
    return frame.assign(time=np.ceil(frame["time"] / 365.25)) if name == "gbsg_years" else frame


def regression(name, *arguments, copies=1):
    features = COHORTS[name][0].split(",")
    frame = rows(name).dropna(subset=features)
    if stratum := next((a.removeprefix("data.strata=") for a in arguments if "strata" in a), None):
        features.remove(stratum)
    reference = ["data.reference=celltype=squamous"] * ("celltype" in features)
    source = saved(pd.concat([frame.assign(patient=frame.index)] * copies))
    return trained(*source, "model=linear", "split=none", f"data.features={','.join(features)}", *reference, *arguments)


def by_term(table, column):
    return dict(zip(table["term"].str.replace("=", "").replace("all terms", "GLOBAL"), table[column], strict=True))


@each_cohort
@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize("stratified", [False, True])
def test_cox_regression(r_values, name, ties, stratified):
    expected = r_values[name][f"cox_{'stratified_' * stratified}{ties}"]
    results = regression(name, "loss=cox", f"loss.ties={ties}", *[f"data.strata={COHORTS[name][1]}"] * stratified)
    assert by_term(results.tables["coefficients"], "coef") == close(expected["coef"])
    assert by_term(results.tables["coefficients"], "se") == close(expected["se"])
    assert results.metrics["train"]["cost"] == close(-expected["loglik"])
    assert by_term(results.tables["proportional_hazards"], "chi_square") == close(expected["zph_km_chisq"])


@each_cohort
def test_repeating_every_patient_gives_the_sandwich_errors(r_values, name):
    results = regression(name, "loss=cox", "loss.ties=breslow", "data.id=patient", "data.trust=[patient]", copies=2)
    assert by_term(results.tables["coefficients"], "se") == close(r_values[name]["cox_breslow"]["robust_se"])


@each_cohort
@pytest.mark.parametrize("loss", ["exponential", "weibull"])
def test_parametric_regression(r_values, name, loss):
    expected, results = r_values[name][loss], regression(name, f"loss={loss}")
    assert by_term(results.tables["coefficients"], "coef") == close(expected["log_hazard_ratio"])
    assert results.metrics["train"]["cost"] == close(-expected["loglik"])
    if loss == "exponential":
        errors = {term: error for term, error in expected["se_aft"].items() if term != "(Intercept)"}
        assert by_term(results.tables["coefficients"], "se") == close(errors)
        shape, weibull = results.tables["constant_hazard"].iloc[0], r_values[name]["weibull"]
        assert shape["shape"] == close(weibull["shape"])
        assert np.log(shape["shape_upper"] / shape["shape"]) / 1.959964 == close(weibull["se_aft"]["Log(scale)"])


@each_cohort
@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_cox_survival_curves(r_values, name, ties):
    expected = r_values[name]["two_patients"]
    results = regression(name, "loss=cox", f"loss.ties={ties}", f"evaluation.times={expected['times']}")
    curves = results.predictions.filter(like="S_")[:2].to_numpy()
    assert curves == close(np.array(expected[f"{ties}_coef_{ties}_baseline"]))


@each_cohort
def test_kaplan_meier(r_values, name):
    expected, frame = r_values[name]["kaplan_meier_all_rows"], rows(name)
    outcome = Outcome(frame["time"].to_numpy(float), frame["event"].to_numpy(bool))
    curve = KaplanMeier(outcome).at(np.array(expected["times"]))
    assert curve.survival == close(expected["survival"])
    assert curve.at_risk.tolist() == expected["n_risk"]
    assert [*curve.lower, *curve.upper] == close(expected["ci_log"]["lower"] + expected["ci_log"]["upper"])
    restricted = Horizons(outcome, np.array([expected["restricted_mean"]["tau"]]))
    mean = restricted.restricted_mean(restricted.weigh(np.ones((len(outcome), 1))))
    assert mean.item() == close(expected["restricted_mean"]["value"])
    medians = [expected["median"], expected["median_follow_up"] or np.nan]
    assert [KaplanMeier(outcome).median(), median_follow_up(outcome)] == approx(medians, nan_ok=True)


@each_cohort
@pytest.mark.parametrize("test", ["all_rows", "second", "stratified"])
def test_log_rank(r_values, name, test):
    _, stratum, group = COHORTS[name]
    frame = rows(name) if test == "all_rows" else rows(name).dropna(subset=stratum)
    strata = pd.Categorical(frame[stratum]) if test == "stratified" else None
    outcome = Outcome(frame["time"].to_numpy(float), frame["event"].to_numpy(bool), strata)
    expected = r_values[name][f"logrank_{test}"]
    groups = pd.factorize(frame[stratum if test == "second" else group])[0]
    assert log_rank(outcome, groups) == close((expected["chisq"], expected["p"]))


@pytest.mark.parametrize(("name", "suffix"), [("veteran", ""), ("veteran", "_csv2"), ("gbsg", ""), ("gbsg_years", "")])
def test_scores_of_another_tools_predictions(r_values, name, suffix):
    expected = r_values[name]["evaluation"]
    survcli("evaluate", shared(f"r-survival/{name}_predictions{suffix}.csv"), *QUICK, "--out", "scored")
    metrics = read_json("scored/metrics.json")["test"]
    assert metrics["c_index"] == close(expected["harrell"]["c"])
    assert metrics["uno_c"] == close(expected["uno_truncated"]["c"])
    assert list(metrics["auc"]) == [str(time) for time in expected["times"]]
    assert list(metrics["auc"].values()) == close(expected["auc_cumulative_dynamic"]["values"])
    assert list(metrics["brier"].values()) == close(expected["brier_graf"]["values"])
    assert metrics["ibs"] == close(expected["brier_graf"]["integrated_trapezoid"])
    explained = [1 - metrics["brier"][time] / baseline for time, baseline in metrics["brier_km"].items()]
    assert explained == close(expected["brier_graf"]["rsquared"])


@pytest.mark.parametrize("name", ["veteran", "gbsg", "gbsg_years"])
def test_concordance_with_strata_and_tied_risks(r_values, name):
    expected, frame = r_values[name]["evaluation"], pd.read_csv(shared(f"r-survival/{name}_predictions.csv"))
    time, event, risk = frame["time"].to_numpy(float), frame["event"].to_numpy(bool), frame["risk"].to_numpy()
    strata = pd.Categorical(rows(name)[COHORTS[name][1]])
    assert harrell_c(Outcome(time, event, strata), risk) == close(expected["harrell_stratified"]["c"])
    assert harrell_c(Outcome(time, event), np.round(risk * 2)) == close(expected["harrell_tied_risks"]["c"])
