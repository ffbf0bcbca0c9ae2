"""`predict --survived`, against the model's own curves from time zero."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from survcli import api
from survcli.api import SavedModel
from survcli.cohort import Remarks
from survcli.errors import InputError, InputWarning
from survcli.evaluation.predictors.remaining import remaining
from survcli.outcomes import Unknown
from tests import follow_up
from tests.support import COX, QUICK, clean, refused, saved, survcli, trained
from tests.truth.cohorts import DESIGNS
from tests.truth.regression import cohort_of, fitted

pytestmark = pytest.mark.filterwarnings("ignore::survcli.errors.InputWarning")
COHORT = cohort_of(DESIGNS[0].cohort(150, 0))
COMPETING = "data.competing=[2]"


def in_years():
    return clean().eval("time = time / 365")


@pytest.fixture(scope="module")
def weibull():
    return fitted(COHORT, "loss=weibull")


@pytest.mark.parametrize(
    "keys",
    [
        (*COX, "data.competing=[]"),
        (*COX, COMPETING),
        (*COX, "loss=weibull", COMPETING),
        (*COX, "loss=fine_gray", COMPETING),
        ("model=beran", "split=none", "data.competing=[]"),
    ],
    ids=str,
)
def test_what_remains_is_the_curve_from_time_zero_given_survival_so_far(keys):
    frame = follow_up.two_causes(150, 0)
    model = api.train(*saved(frame), "data.event_value=1", *QUICK, *keys).model
    new = frame[:12].assign(so_far=[2.0, 0.5, 1.0] * 4)
    found, grid = model.predict(new, survived="so_far", times=[3]), np.arange(1, 801) / 100
    patients = model.layout.new_patients(new, model.predictor.model.inputs, Remarks())
    incidence = model.predictor.model.predict(patients).incidence(grid)
    for row, now in enumerate(np.searchsorted(grid, new["so_far"])):
        ahead = (incidence[:, row, now:] - incidence[:, row, now, None]) / (1 - incidence[:, row, now].sum())
        own, survival = found.iloc[row], 1 - ahead.sum(0)
        assert own["S_3"] == approx(survival[300], abs=1e-4)
        assert own.get("F_3", ahead[0, 300]) == approx(ahead[0, 300], abs=1e-4)
        assert own["restricted_mean_3"] == approx(survival[:300].sum() / 100, abs=0.01)
        if survival[-1] <= 0.5:
            assert own["median_remaining"] == approx((survival <= 0.5).argmax() / 100, abs=0.025)
    assert found["risk"].to_numpy() == approx(model.predict(new)["risk"])


@given(st.floats(0, 4), st.floats(0.01, 3), st.floats(0.01, 3))
def test_lasting_two_spans_is_lasting_one_and_then_the_other(weibull, start, first, second):
    def ahead(survived, time):
        patients = replace(COHORT[np.arange(3)], observed=Unknown(np.arange(3), survived=np.full(3, survived)))
        found = remaining(weibull, patients, np.array([time]), 11)
        return 1 - found.incidence[:, 0, 0], found.restricted_mean[:, 0]

    (one, mean), (other, later_mean) = ahead(start, first), ahead(start + first, second)
    both, whole_mean = ahead(start, first + second)
    assert both == approx(one * other)
    assert whole_mean == approx(mean + one * later_mean, abs=5e-3)


def test_the_command_says_which_question_it_answered():
    frame = in_years().assign(arm=np.arange(200) % 2)
    survcli("train", *saved(frame), *COX, *QUICK, "data.treatment=arm", "--out", "run")
    said = survcli("predict", "run", "cohort.csv", "--out", "found.csv")
    assert "--survived time" in said
    assert "data.entry=time" in said

    end, columns = frame["time"].max(), ["S_2", "lower_S_2", "upper_S_2"]
    frame.assign(so_far=[1, end - 1, end + 1, *[1] * 197]).to_csv("new.csv", index=False)
    said = survcli("predict", "run", "new.csv", "--survived", "so_far", "--times", "2", "--out", "found.csv")
    assert "Times count from now" in said
    assert "is blank, in 2 rows" in said
    assert "was not used" not in said
    found = pd.read_csv("found.csv")
    assert found.loc[1:2, [*columns, "restricted_mean_2", "S_2_0"]].isna().all(axis=None)
    assert found.loc[0, "S_2"] == approx(found.loc[0, "S_2_0"])
    entered = api.load("run").predict("new.csv", "data.entry=so_far", times=[3])
    assert found.loc[3:, columns].to_numpy() == approx(entered.loc[3:, ["S_3", "lower_S_3", "upper_S_3"]])
    survcli("predict", "run", "cohort.csv", "--out", "found.csv")

    assert "--survived" in refused("predict", "run", "new.csv", "--survived", "tenure")
    for wrong, words in ((np.nan, "gives no time"), (-1, "(--survived) is before time zero")):
        frame.assign(so_far=[wrong, *[1] * 199]).to_csv("new.csv", index=False)
        assert words in refused("predict", "run", "new.csv", "--survived", "so_far")


def test_the_thin_end_of_the_follow_up_gives_no_certain_survival():
    frame = in_years()
    frame.loc[:14, ["time", "event"]] = np.column_stack([np.arange(101, 116), np.zeros(15, int)])
    model = api.train(*saved(frame), *COX, *QUICK, "split=none").model
    with pytest.warns(InputWarning, match="followed beyond 106"), pytest.warns(InputWarning, match="In 1 row, no"):
        found = model.predict(frame[:3].assign(so_far=[1, 101, 105]), survived="so_far", times=[2])
    assert found["S_2"][0] < found["S_2"][1] == 1
    assert found.loc[2, ["S_2", "restricted_mean_2"]].isna().all()


def test_a_time_survived_in_another_unit_is_refused_with_its_factor():
    new = clean()[:3].assign(months_so_far=12, so_far=365)
    model = api.train(*saved(clean()), *COX, *QUICK, "data.time_unit=days").model
    with pytest.raises(InputError, match=r"seems to be in months[\s\S]*months_so_far=30\.4375\]"):
        model.predict(new, survived="months_so_far")
    assert model.predict(new, "data.scale=[months_so_far=30.4375]", survived="months_so_far")["survived"][0] == 365.25
    assert model.predict(new, "data.trust=[months_so_far]", survived="months_so_far")["survived"][0] == 12
    with pytest.warns(InputWarning, match="is taken to be in days"):
        model.predict(new, survived="so_far")

    converted = api.train(*saved(clean()), *COX, *QUICK, "data.scale=[time=1/365]").model
    with pytest.raises(InputError, match="so_far=1/365"):
        converted.predict(new, survived="so_far")
    assert converted.predict(new.assign(time=365), survived="time")["survived"][0] == approx(1)


def test_on_a_scale_of_age_the_times_become_lengths_of_time():
    frame = in_years().assign(entry=lambda rows: 50 + rows.index % 20).eval("time = entry + time + 0.1")
    run = api.train(*saved(frame.drop(columns="age")), *COX, *QUICK, "data.entry=entry")
    with pytest.warns(InputWarning, match="count from now"):
        found = run.predict(frame.drop(columns="entry").assign(now=55), survived="now")
    assert found.filter(regex="^S_").notna().all(axis=None)
    assert run.predict(frame.assign(now=55), survived="now", times=[2])["S_2"].between(0, 1, "neither").all()


def test_a_model_without_curves_refuses():
    results = trained("data=iris", "model=pnn")
    with pytest.raises(InputError, match="--survived is for survival models"):
        SavedModel(results.predictor, results.layout).predict(pd.DataFrame(), survived="time")
