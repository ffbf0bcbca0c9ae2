"""The confidence intervals of predicted survival, against R (tests/r/intervals.R) and against simulated truth."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from survcli import api
from survcli.cohort import Cohort
from survcli.evaluation.predictors import survival
from survcli.evaluation.predictors.base import predict_patients
from survcli.losses.cox import Cox
from survcli.losses.exponential import Exponential
from survcli.losses.logistic_hazard import LogisticHazard
from survcli.losses.weibull import Weibull
from survcli.models.base import Recipe
from survcli.models.linear import Linear
from survcli.outcomes import Outcome, Unknown
from tests import follow_up
from tests.support import COX, QUICK, ROOT, configured, read_json, refused, saved, survcli, trained, with_intervals
from tests.truth.cohorts import DESIGNS
from tests.truth.predictions import predicted
from tests.truth.regression import cohort_of

R = read_json(ROOT / "tests/r/intervals.json")
ROWS = pd.read_csv(ROOT / "tests/r/fits.csv").assign(event=lambda frame: 1 * (frame["status"] > 0))
TIMES = np.array([2.0, 4, 7])
EFRON = Cox(ties="efron")
CONFIG = configured()


def cohort(*parts, frame=ROWS):
    covariates = (frame[["age", "marker"]] * 1.0).assign(centre=pd.Categorical(frame["centre"]))
    outcome = Outcome.from_frame(frame.filter(["time", "event", *parts]))
    return Cohort(frame.index, covariates, outcome, strata="centre" if "strata" in parts else None)


def fitted(patients, loss=EFRON, horizons=TIMES, **settings):
    model = Linear(**settings).fit(patients, None, Recipe(loss, None, None, 0))
    return model, with_intervals(model, patients, horizons, CONFIG)


def bounds(predictor, patients, times=TIMES):
    table = predict_patients(replace(predictor, times=times), patients, contributions=False)[0]
    return table.filter(regex="^(lower|upper)_")


def assert_as_in_r(found, case, tolerance):
    for side in ("lower", "upper"):
        assert found.filter(like=side).to_numpy() == approx(np.array(R[case][side]), abs=tolerance)


@pytest.mark.parametrize(
    ("case", "loss"),
    [("efron", EFRON), ("breslow", Cox(ties="breslow")), ("weibull", Weibull()), ("exponential", Exponential())],
)
def test_intervals_are_those_of_r(case, loss):
    _, predictor = fitted(cohort(), loss)
    assert_as_in_r(bounds(predictor, cohort()[np.arange(4)], TIMES), case, 1e-6)


def test_intervals_from_a_later_entry_are_those_of_r():
    _, predictor = fitted(cohort("entry"))
    new = replace(cohort()[np.arange(4)], observed=Unknown(np.arange(4), np.full(4, 1.1)))
    assert_as_in_r(bounds(predictor, new, TIMES), "entry", 1e-5)
    assert bounds(predictor, new, np.array([1.0])).isna().all(axis=None)


def test_the_saved_sums_cover_several_events_each():
    frame = ROWS.assign(time=ROWS["time"] + ROWS.index / 1e4)
    model, exact = fitted(cohort(frame=frame))
    _, coarse = fitted(cohort(frame=frame), horizons=np.empty(0))
    events = np.searchsorted(model.loss.pooled_.hazard, np.array(exact.intervals.baselines[""].knots) + 1e-9)
    assert np.diff(events).min() >= 5
    found, expected = (bounds(each, cohort()).to_numpy() for each in (coarse, exact))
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
        (cohort(), {"loss": LogisticHazard(bins=3)}, "only for hazards"),
        (cohort()[np.arange(29)], {"penalty": 1}, "at least 30"),
        (replace(cohort(), ids=ROWS.index % 20, clustered=True), {}, "at least 30"),
        (cohort(frame=ROWS.assign(event=ROWS["event"] * (ROWS.index < 20))), {"penalty": 1}, "events for each term"),
        (cohort(frame=ROWS.assign(age=ROWS["age"].mask(ROWS.index < 40))), {}, "blank"),
    ],
)
def test_a_model_without_honest_intervals_says_why(patients, settings, reason):
    assert reason in fitted(patients, **settings)[1].intervals.why_none


@pytest.mark.filterwarnings("ignore::survcli.errors.InputWarning")
@pytest.mark.parametrize("keys", [("trainer.max_epochs=15", "model.folds=2"), ("model=linear", "model.penalty=5")])
def test_refits_are_saved_and_give_intervals_and_the_plot_of_instability(keys):
    frame = follow_up.two_causes(300, 0).assign(kind=np.where(np.arange(300) < 6, "rare", "usual"))
    source = *saved(frame), "data.event_value=1", "data.competing=[2]", "evaluation.times=[3,6]"
    others = [key for key in QUICK if "refits" not in key]
    run = api.train(*source, *others, *keys, "evaluation.resamples=20")
    assert ("instability" in run.metrics) == ("model=linear" not in keys)
    assert (
        not run.folder.joinpath("training/part.json").exists()
        or len(read_json(run.folder / "training/part.json")["fits"]) == 1
    )
    frame.loc[6, "x1"] = np.nan
    found = run.predict(frame)
    for name in ("F_3", "F_6", "S_3", "S_6"):
        lower, own, upper = (found[side + name].to_numpy() for side in ("lower_", "", "upper_"))
        assert np.isnan(lower[:7]).all()
        assert ((lower >= 0) & (lower <= own + 1e-12) & (own <= upper + 1e-12) & (lower < upper) & (upper <= 1))[
            7:
        ].all()
    assert run.predict(frame[10:20]).filter(like="lower_").to_numpy() == approx(found[10:20].filter(like="lower_"))
    assert "lower_S_3" not in run.predict(frame, intervals=False)


def test_a_network_has_no_interval_for_a_level_of_few_events_or_beyond_its_patients():
    rows = DESIGNS[0].cohort(300, 0).assign(gene=1.0 * (np.arange(300) < 25))
    new = rows[24:27].reset_index(drop=True).assign(x1=[0, 0, 9])
    network = predicted(cohort_of(rows), new, "model.folds=2", "evaluation.refits=3")
    assert network["lower_S_5"].notna().tolist() == [False, True, False]
    assert predicted(cohort_of(rows), new, "model=linear", "model.penalty=5")["lower_S_5"].notna().all()


def test_only_a_model_that_is_saved_is_refitted(monkeypatch):
    source = *saved(ROWS[["age", "marker", "time", "event"]]), "model=linear", "model.penalty=1", "split=none"
    assert not trained(*source, "evaluation.refits=12").predictor.refits
    survcli("train", *source, *QUICK, "--out", "without")
    assert "evaluation.refits=12" in refused("predict", "without", "cohort.csv", "--intervals")
    survcli("train", *source, *QUICK, "evaluation.refits=null", "--out", "run")
    monkeypatch.setattr(survival, "MAX_REFITTED_ROWS", 100)
    assert "Add --intervals" in survcli("predict", "run", "cohort.csv")
    assert "lower_S_" in survcli("predict", "run", "cohort.csv", "--intervals")


def test_any_model_of_a_table_shows_its_instability_on_request():
    results = trained(*saved(ROWS[["age", "marker", "time", "event"]][:120]), "model=beran", "evaluation.refits=3")
    assert "instability" in results.figures
    assert "only for the default model" in results.predictor.intervals.why_none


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
        _, predictor = fitted(patients, loss, times)
        found = bounds(predictor, patients, times).to_numpy()
        truth = np.exp(-np.exp(x @ coef)[:, None] * times**shape)
        covered.append((found[:, ::2] <= truth) & (truth <= found[:, 1::2]))
    coverage = np.mean(covered, (0, 1))
    assert coverage == approx(0.95, abs=0.02)
