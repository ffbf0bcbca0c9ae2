"""External validation and recalibration, against R and against simulations with a known answer."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import survcli as api
from survcli.validation.external import side_by_side
from tests.support import COX, QUICK, ROOT, read_json, refused, saved, shared, survcli, table

R = read_json(ROOT / "tests/r/validation.json")["recalibrated"]
ROWS = pd.read_csv(ROOT / "tests/r/scores.csv").rename(columns={"status": "event"})
pytestmark = [pytest.mark.filterwarnings("ignore::survcli.errors.InputWarning")]


def developed(*keys):
    rows = ROWS[::2][["time", "event", "x", "z"]]
    given = *saved(rows), "data.event_value=1", *COX, *QUICK, "evaluation.times=[3,5]", *keys
    return api.train(None, *given)


def other_cohort():
    return ROWS[1::2][["time", "event", "x", "z"]].reset_index(drop=True)


@pytest.mark.parametrize(
    ("case", "kind", "keys"),
    [
        ("baseline", "baseline", ["data.competing=[]"]),
        ("slope", "slope", ["data.competing=[]"]),
        ("stratified", "slope", ["data.competing=[]", "data.strata=z"]),
        ("fine_gray", "slope", ["loss=fine_gray"]),
    ],
)
def test_a_recalibrated_run_predicts_what_r_does(case, kind, keys):
    run = api.evaluate(developed(*keys), data=other_cohort(), recalibrate=kind)
    found = run.predict(other_cohort()[:3])
    risk = found["F_5"] if "F_5" in found else 1 - found["S_5"]
    assert list(risk) == approx(R[case], abs=1e-6)
    assert "lower_S_5" not in found
    assert run.metrics["test"] is None
    if kind == "slope":  # these times are heavily tied, so the slope is not that of the regression that was fitted
        lower, upper = run.metrics["train"]["calibration_slope_ci"]
        assert lower < 1 < upper


@pytest.mark.slow
def test_a_recalibrated_run_says_that_its_scores_are_apparent_and_can_be_validated():
    other_cohort().to_csv("other.csv", index=False)
    output = survcli("evaluate", developed().folder, "--data", "other.csv", "--recalibrate", "slope", "--out", "new")
    assert "those scores are apparent" in " ".join(output.split())
    assert "those scores are apparent" in api.evaluate("new").conclusion
    again = api.evaluate("new", data=other_cohort())
    assert "this is no validation" in again.conclusion
    assert "no validation" not in api.evaluate("new", data=other_cohort().eval("time = time + 0.1")).conclusion
    assert list(again.tables["cohort"]) == ["characteristic", "development", "recalibration", "test"]
    twice = api.evaluate("new", data=other_cohort(), recalibrate="slope")
    slopes = read_json("new/metrics.json")["recalibration"]["slopes"]
    assert twice.metrics["recalibration"]["slopes"] == approx(slopes)
    assert len(slopes) == 2


def test_what_cannot_be_recalibrated_is_refused():
    other_cohort().to_csv("other.csv", index=False)
    other_cohort().assign(x=-other_cohort()["x"]).to_csv("reversed.csv", index=False)
    run, binned = developed().folder, developed("loss=logistic_hazard").folder
    assert "with --data" in refused("evaluate", run, "--recalibrate", "slope")
    assert "Give baseline" in refused("evaluate", run, "--data", "other.csv", "--recalibrate", "yes")
    assert "no positive calibration slope" in refused(
        "evaluate", run, "--data", "reversed.csv", "--recalibrate", "slope"
    )
    assert "no baseline hazard" in refused("evaluate", binned, "--data", "other.csv", "--recalibrate", "baseline")


@pytest.mark.slow
def test_recalibration_mends_a_network_for_a_population_at_higher_risk():
    def cohort(size, seed, rate, slope):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=size)
        time = rng.exponential(np.exp(-slope * x) / rate)
        return pd.DataFrame({"x": x, "time": time.clip(max=2), "event": 1 * (time < 2)})

    run = api.train(None, *saved(cohort(1000, 0, 0.3, 1.2)), *QUICK, "model=mlp", "evaluation.times=[1]")
    new, patients = api.evaluate(run, data=cohort(4000, 1, 0.7, 0.6), recalibrate="slope"), cohort(200, 2, 1, 1)
    truth = np.exp(-0.7 * np.exp(0.6 * patients["x"]))
    before, after = (np.abs(each.predict(patients)["S_1"] - truth).mean() for each in (run, new))
    assert after < 0.025
    assert before > 0.15


def test_a_line_that_one_cohort_lacks_is_blank_and_stays_in_its_place():
    stored = pd.DataFrame(
        {"characteristic": ["patients", "g = a", "age", "unused = 1"], "all": ["9", "4", "60", "2"], "train": "1"}
    )
    new = pd.DataFrame({"characteristic": ["patients", "g = b", "age"], "test": ["7", "3", "50"]})
    expected = [["patients", "9", "7"], ["g = b", "", "3"], ["g = a", "4", ""], ["age", "60", "50"]]
    assert side_by_side(stored, new).to_numpy().tolist() == expected


def assert_close(found, expected):
    for name, value in expected.items():
        if isinstance(value, dict):
            assert_close(found[name], value)
        elif not isinstance(value, str):
            assert found[name] == approx(value, abs=1e-6), name


@pytest.mark.slow
def test_reproduce_mclernon_gives_rs_values():
    folder = shared("r-outcomes")
    survcli("reproduce", "mclernon", f"data.root={folder}", *QUICK, "--out", "paper")
    found, expected = read_json("paper/metrics.json"), read_json(folder / "expected.json")
    assert_close(found, {name: expected[name] for name in ("mclernon", "formulas")})
    assert pd.read_csv("paper/tables/mclernon.csv")["difference"].abs().max() < 1e-6


def test_two_commands_validate_a_regression_as_r_does():
    folder = shared("r-outcomes")
    expected = read_json(folder / "expected.json")["mclernon_linear"]
    run = api.train(None, *table(folder / "rotterdam_5y.csv"), *COX, *QUICK)
    found = api.evaluate(run, data=folder / "gbsg_5y.csv", settings=["evaluation.thresholds=[.23,.4,.5,.6]"])
    metrics, benefit = found.metrics["test"], found.tables["net_benefit"].query("time == 5")
    ours = {name: metrics[name] for name in ("c_index", "calibration_slope", "calibration_slope_se")}
    ours["observed_expected"] = metrics["observed_expected"]["5"]
    ours["smooth_calibration"] = {name: metrics[name]["5"] for name in ("ici", "e50", "e90")}
    ours["net_benefit"] = benefit.rename(columns={"threshold": "thresholds"}).to_dict("list")
    assert_close(ours, {name: expected[name] for name in ours})
    assert list(found.tables["cohort"].iloc[0]) == ["patients", "2,982", "686"]
