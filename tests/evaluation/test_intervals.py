"""The confidence intervals of predicted survival, against R (tests/r/intervals.R) and against simulated truth."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from survcli.cohort import Cohort
from survcli.evaluation.predictors.intervals import Intervals
from survcli.losses.cox import Cox
from survcli.losses.exponential import Exponential
from survcli.losses.logistic_hazard import LogisticHazard
from survcli.losses.weibull import Weibull
from survcli.models.base import Recipe
from survcli.models.linear import Linear
from survcli.outcomes import Outcome, Unknown
from tests.support import COX, QUICK, ROOT, read_json, saved, survcli

R = read_json(ROOT / "tests/r/intervals.json")
ROWS = pd.read_csv(ROOT / "tests/r/fits.csv").assign(event=lambda frame: 1 * (frame["status"] > 0))
TIMES = np.array([2.0, 4, 7])
EFRON = Cox(ties="efron")


def cohort(*parts, frame=ROWS):
    covariates = (frame[["age", "marker"]] * 1.0).assign(centre=pd.Categorical(frame["centre"]))
    outcome = Outcome.from_frame(frame.filter(["time", "event", *parts]))
    return Cohort(frame.index, covariates, outcome, strata="centre" if "strata" in parts else None)


def fitted(patients, loss=EFRON, horizons=TIMES, **settings):
    model = Linear(**settings).fit(patients, None, Recipe(loss, None, None, 0))
    return model, Intervals.fit(model, patients, horizons)


def assert_as_in_r(found, case, tolerance):
    for side in ("lower", "upper"):
        assert found.filter(like=side).to_numpy() == approx(np.array(R[case][side]), abs=tolerance)


@pytest.mark.parametrize(
    ("case", "loss"),
    [("efron", EFRON), ("breslow", Cox(ties="breslow")), ("weibull", Weibull()), ("exponential", Exponential())],
)
def test_intervals_are_those_of_r(case, loss):
    model, intervals = fitted(cohort(), loss)
    assert_as_in_r(intervals.columns(model, cohort()[np.arange(4)], TIMES), case, 1e-6)


def test_intervals_from_a_later_entry_are_those_of_r():
    model, intervals = fitted(cohort("entry"))
    new = replace(cohort()[np.arange(4)], observed=Unknown(np.arange(4), np.full(4, 1.1)))
    assert_as_in_r(intervals.columns(model, new, TIMES), "entry", 1e-5)
    assert intervals.columns(model, new, np.array([1.0])).isna().all(axis=None)


def test_the_saved_sums_cover_several_events_each():
    frame = ROWS.assign(time=ROWS["time"] + ROWS.index / 1e4)
    model, exact = fitted(cohort(frame=frame))
    _, coarse = fitted(cohort(frame=frame), horizons=np.empty(0))
    events = np.searchsorted(model.loss.pooled_.hazard, np.array(exact.baselines[""].knots) + 1e-9)
    assert np.diff(events).min() >= 5
    found, expected = (each.columns(model, cohort(), TIMES).to_numpy() for each in (coarse, exact))
    assert found == approx(expected, abs=1e-4)


def test_predict_gives_intervals_for_complete_rows_of_known_strata():
    settings = "data.strata=centre", "model.formula=age * marker", "evaluation.times=[2,4,7]"
    survcli(
        "train", *saved(ROWS[["age", "marker", "centre", "time", "event"]]), *COX, *QUICK, *settings, "--out", "run"
    )
    new = ROWS[:6].copy()
    new.loc[4, "age"], new.loc[5, "centre"] = np.nan, None
    new.to_csv("new.csv", index=False)
    assert "95% confidence intervals" in survcli("predict", "run", "new.csv", "--out", "found.csv")
    found = pd.read_csv("found.csv")
    assert_as_in_r(found[:4], "strata", 1e-6)
    assert found[4:].filter(regex="^(lower|upper)_").isna().all(axis=None)
    assert list(found.filter(regex="^S_")) == ["S_2", "S_4", "S_7"]

    survcli("predict", "run", "cohort.csv", "--times", "3", "--out", "found.csv")
    pd.read_csv("found.csv").join(ROWS[["time", "event"]]).to_csv("scored.csv", index=False)
    survcli("evaluate", "scored.csv", *QUICK, "--out", "scores")
    assert list(read_json("scores/metrics.json")["test"]["brier"]) == ["3"]


@pytest.mark.parametrize(
    ("patients", "settings", "reason"),
    [
        (cohort(), {"penalty": 1}, "penalty"),
        (cohort("weight"), {}, "weights"),
        (cohort(), {"loss": LogisticHazard(bins=3)}, "only for Cox"),
        (cohort("competing", frame=ROWS.assign(competing=np.where(ROWS["event"], None, "2"))), {}, "competing"),
        (cohort(frame=ROWS.assign(age=ROWS["age"].mask(ROWS.index < 40))), {}, "blank"),
    ],
)
def test_a_model_without_honest_intervals_says_why(patients, settings, reason):
    assert reason in fitted(patients, **settings)[1].why_none


@pytest.mark.slow
@pytest.mark.parametrize(("loss", "shape"), [(EFRON, 1.5), (Weibull(), 1.5)])
def test_intervals_cover_the_true_survival(loss, shape):
    coef, times, covered = np.array([0.7, -0.5, 0.3]), np.array([0.15, 0.5, 1.2]), []
    for seed in range(250):
        rng = np.random.default_rng(seed)
        x = rng.standard_normal((150, 3))
        failure, end = (rng.exponential(size=150) / np.exp(x @ coef)) ** (1 / shape), rng.uniform(0, 3, 150)
        outcome = Outcome(np.minimum(failure, end), failure < end)
        patients = Cohort(pd.RangeIndex(150), pd.DataFrame(x).add_prefix("x"), outcome)
        model, intervals = fitted(patients, loss, times)
        bounds = intervals.columns(model, patients, times).to_numpy()
        truth = np.exp(-np.exp(x @ coef)[:, None] * times**shape)
        covered.append((bounds[:, ::2] <= truth) & (truth <= bounds[:, 1::2]))
    coverage = np.mean(covered, (0, 1))
    assert coverage == approx(0.95, abs=0.02)
