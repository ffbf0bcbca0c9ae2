"""Horizons, calibration and net benefit, against R and against simulations with a known answer."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from statsmodels.duration.hazard_regression import PHReg

from survcli.analyses.calibration import slope_and_ratio, wrong_on_average, wrong_spread
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.evaluation.section import Section
from survcli.findings import Severity
from survcli.outcomes import Outcome
from survcli.report.figures import draw
from survcli.stats.concordance import harrell_c
from survcli.stats.net_benefit import NetBenefit
from survcli.validation.comparison import Contender, compare_runs
from tests.support import ROOT, analysed, calibration_of, configured, metrics_of, read_json

R = read_json(ROOT / "tests/r/validation.json")
ROWS = pd.read_csv(ROOT / "tests/r/scores.csv")


@pytest.fixture(scope="module")
def settings():
    return configured().evaluation


def as_predictions(rows):
    return rows.assign(id=np.arange(len(rows)).astype(str), split="test", risk_group=1 + np.arange(len(rows)) % 2)


def kinds_of_outcome():
    rows = as_predictions(ROWS[["time"]].assign(event=1 * (ROWS["status"] == 1), risk=ROWS["x"]))
    plain = rows.assign(S_5=1 - ROWS["F_5"], S_8=1 - ROWS["F_8"])
    return {
        "plain": plain,
        "weighted": plain.assign(weight=ROWS["weight"]),
        "competing": rows.assign(competing=np.where(ROWS["status"] == 2, "2", None)).join(ROWS[["F_5", "F_8"]]),
    }


def simulated(size, seed=0, slope=1.0, shift=0.0, end=2.0):
    """The true log hazard is shift + slope × the predicted one."""
    rng = np.random.default_rng(seed)
    risk = rng.normal(-1, 0.8, size)
    event, censoring = rng.exponential(np.exp(-shift - slope * risk)), np.minimum(rng.exponential(4, size), end)
    columns = {"time": np.minimum(event, censoring), "event": 1 * (event <= censoring), "risk": risk}
    return as_predictions(pd.DataFrame(columns | {f"S_{time}": np.exp(-time * np.exp(risk)) for time in (1, 2)}))


def evaluated(predictions, settings):
    return analysed(predictions, settings)


@pytest.mark.parametrize("kind", ["plain", "weighted", "competing"])
def test_calibration_and_net_benefit_match_r(kind, settings):
    found, expected = evaluated(kinds_of_outcome()[kind], settings.replace(thresholds=R["thresholds"])), R[kind]
    metrics, benefit = found.metrics["test"], found.tables["net_benefit"]
    assert metrics["calibration_slope"] == approx(expected["slope"], abs=1e-7)
    for name in {"ici", "e50", "e90"} & set(expected):
        assert metrics[name]["5"] == approx(expected[name], abs=1e-7)
    assert list(benefit.loc[benefit["time"] == "5", "model"]) == approx(expected["net_benefit"], abs=1e-9)
    assert metrics["scaled_brier"]["5"] == approx(1 - metrics["brier"]["5"] / metrics["brier_km"]["5"])


def test_the_error_of_a_net_benefit_is_its_derivative_by_each_weight():
    rows = kinds_of_outcome()["competing"].assign(weight=ROWS["weight"])
    treated, units = (rows["F_5"] > 0.3).to_numpy(), np.arange(len(rows)) // 4

    def benefit(factors):
        return NetBenefit(Outcome.from_frame(rows.assign(weight=rows["weight"] * factors)), 5, units)(treated, 0.3)

    value, error = benefit(1)
    changes = [(benefit(1 + 1e-6 * (units == unit))[0] - value) / 1e-6 for unit in np.unique(units)]
    assert error == approx(np.linalg.norm(changes), rel=1e-5)


def test_a_known_miscalibration_is_measured_and_named(settings):
    rows = simulated(8000, slope=0.6, shift=0.2)
    found = evaluated(rows, settings)
    metrics, truth = found.metrics["test"], np.exp(-2 * np.exp(0.2 + 0.6 * rows["risk"]))
    assert metrics["calibration_slope"] == approx(0.6, abs=0.05)
    assert metrics["ici"]["2"] == approx((truth - rows["S_2"]).abs().mean(), abs=0.015)
    faults = ["The predicted risks are too low on average by time 2.", "The predicted risks are too far apart."]
    assert found.sentences(Severity.CAVEAT) == faults


def test_an_error_too_small_to_matter_is_not_claimed():
    metrics = {"calibration_slope": 0.98, "calibration_slope_ci": [0.971, 0.996]}
    metrics |= {"observed_expected": {"5": 1.02}, "observed_expected_ci": {"5": [1.01, 1.03]}}
    assert not Section([wrong_spread(metrics), wrong_on_average(metrics, None)]).findings
    assert "0.980 (95% CI 0.971 to 0.996)" in Section(list(slope_and_ratio(metrics, None))).conclusion


@pytest.mark.parametrize("has_competing", [False, True])
def test_calibration_at_a_horizon_ignores_what_happens_later(has_competing):
    rows = simulated(500)
    if has_competing:
        causes = np.where((rows["event"] == 0) & (rows.index % 3 == 0), "2", None)
        rows = rows.assign(competing=causes, F_1=1 - rows["S_1"], F_2=1 - rows["S_2"])
    late = rows.index[rows["time"] > 1]
    other = rows.copy()
    outcome = rows.columns.intersection(["time", "event", "competing"])
    other.loc[late, outcome] = rows.loc[late[::-1], outcome].set_axis(late)
    first, second = (calibration_of(each, 0) for each in (rows, other))
    for name in ("ici", "e50", "e90", "calibration_slope_to", "calibration_slope_to_ci"):
        assert first[name]["1"] == approx(second[name]["1"], abs=1e-7)
        assert first[name]["2"] != approx(second[name]["2"], abs=1e-4)


def test_the_slope_at_a_horizon_is_that_of_a_follow_up_that_ends_there(settings):
    rows = simulated(400)
    ended = rows.assign(time=rows["time"].clip(upper=2), event=rows["event"] * (rows["time"] <= 2))
    fit = PHReg(ended["time"], np.log(-np.log(rows[["S_2"]])), ended["event"], ties="efron").fit()
    metrics = evaluated(rows, settings).metrics["test"]
    assert metrics["calibration_slope_to"]["2"] == approx(fit.params[0], abs=1e-6)
    assert metrics["calibration_slope_to_ci"]["2"] == approx(fit.conf_int()[0], abs=1e-6)


def test_the_slope_is_of_the_probabilities_whatever_the_scale_of_the_risk():
    rows = simulated(300)
    own, other = (calibration_of(each, 0) for each in (rows, rows.assign(risk=100 * rows["risk"])))
    assert own["calibration_slope"] == other["calibration_slope"]


def test_the_figures_hold_no_small_group(settings):
    rows = simulated(150)
    found = evaluated(rows, settings.replace(thresholds=(1 - rows["S_2"].nsmallest(3).iloc[-1],)))
    bins = found.figures["calibration"].dropna(subset="patients").groupby("time")["patients"]
    assert list(bins.sum()) == [150, 150]
    assert bins.min().min() >= 5
    assert np.isnan(found.tables["net_benefit"]["model"].iloc[-1])
    panel = draw("calibration", found.figures["calibration"], "years").axes[0]
    curve = found.figures["calibration"].query("time == '1'").dropna(subset="smooth")
    assert panel.get_title() == "By 1 year"
    assert panel.lines[-1].get_xydata() == approx(curve[["risk", "smooth"]].to_numpy())
    drawn = draw("net_benefit", found.figures["net_benefit"], None).axes[0].lines[1].get_xydata()
    assert drawn == approx(found.figures["net_benefit"][["threshold", "treat_all"]].to_numpy())


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda rows: rows.assign(S_1=0.7, S_2=0.5), "no calibration slope, and no smooth calibration curve"),
        (lambda rows: rows.assign(S_1=1.0, S_2=0.0), "no calibration slope"),
        (lambda rows: rows.assign(event=rows["event"] * (rows.index < 12)), "at least 10 events"),
        (lambda rows: rows.assign(S_1=rows["time"] / 3, S_2=rows["time"] / 4), "converges"),
        (lambda rows: rows.drop(columns=["S_1", "S_2"]), "need predicted probabilities"),
        (lambda rows: rows.assign(entry=rows["time"] / 2), "no common horizon"),
    ],
)
def test_calibration_that_cannot_be_estimated_gets_a_note(change, says, settings):
    found = evaluated(change(simulated(100)), settings)
    assert np.isnan(found.metrics["test"]["calibration_slope"])
    assert says in " ".join(found.notes)


def test_a_horizon_with_a_handful_at_risk_is_not_scored(settings):
    rows = simulated(200, end=np.inf)
    rows["time"] *= 2 / rows["time"].nlargest(7).iloc[-1] * 0.999
    found = evaluated(rows, settings.replace(times=(1, 2)))
    assert (list(found.metrics["test"]["brier"]), found.metrics["test"]["uno_tau"]) == (["1"], 1)
    assert "Fewer than 10 test patients are still at risk at time 2, so it is not scored" in found.conclusion


def test_the_end_of_follow_up_is_scored_even_if_a_few_outlast_it(settings):
    rows = simulated(300)
    stragglers = rows.index[rows["time"] == 2][:2]
    ended, outlasted = (
        metrics_of(each, settings) for each in (rows, rows.assign(time=rows["time"] + rows.index.isin(stragglers)))
    )
    for name in ("auc", "brier", "observed_expected"):
        assert outlasted[name]["2"] == approx(ended[name]["2"])
    assert settings.horizons(Outcome.from_frame(rows), None)[-1] == 2


def test_unos_c_does_not_change_with_the_company(settings):
    rows = simulated(200)
    models = [
        Contender("long", SurvivalPredictions(rows)),
        Contender("short", SurvivalPredictions(rows.drop(columns="S_2"))),
    ]
    found = compare_runs(models, settings)
    uno = found.tables["runs"].query('metric == "Uno\'s C"')
    assert list(uno["score"]) == approx([metrics_of(each.predictions.rows, settings)["uno_c"] for each in models])
    assert uno["difference"].isna().all()
    assert "time 2 for long and time 1 for short" in " ".join(found.notes)


def test_risks_that_differ_by_rounding_are_tied():
    outcome = Outcome(np.array([1.0, 2]), np.array([True, True]))
    assert harrell_c(outcome, np.array([0.1 + 0.2, 0.3])) == 0.5
    assert harrell_c(outcome, np.array([2e-20, 1e-20])) == 1
