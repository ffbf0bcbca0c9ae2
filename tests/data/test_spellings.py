"""Units, bounds, times of day, closing dates and second headers, as real exports have them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import survcli
from survcli.errors import InputError
from tests.support import QUICK, clean, prepared, saved, table

ROWS = np.arange(200)
AGE = 20 + ROWS * 7 % 66
START = pd.Series(pd.Timestamp("2010-01-01") + pd.to_timedelta(ROWS * 3, "D"))


def fitted(frame, **keys):
    return survcli.train(frame, *QUICK, **{"time": "time", "event": "event", "model": "linear", "split": "none"} | keys)


@pytest.mark.parametrize(
    ("spelling", "highest"),
    [("{} years", "85+ years"), ("{}", ">85"), ("{}y", "≥ 85y"), ("{},0 kg/m2", "85,0 kg/m2"), ("{}", "85 or older")],
)
def test_a_unit_or_a_bound_leaves_a_number(spelling, highest):
    cells = np.where(AGE == 85, highest, [spelling.format(age) for age in AGE])
    assert prepared(*saved(clean().assign(age=cells))).cohort.covariates["age"].tolist() == AGE.tolist()


@pytest.mark.parametrize(
    "labels", [["<50", "50-69", "70+"], ["10 mg", "20 mg"], [f"{n}{a}" for n in range(12) for a in "pq"]]
)
def test_bands_doses_and_codes_stay_categories(labels):
    assert prepared(*saved(clean().assign(x=np.resize(labels, 200)))).cohort.covariates["x"].nunique() == len(labels)


@pytest.mark.parametrize(("name", "cell"), [("age", "6 months"), ("age", ">40 years"), ("time", "85+ years")])
def test_another_unit_an_inner_bound_or_a_bounded_time_is_refused_without_a_guess(name, cell):
    with pytest.raises(InputError, match=f'"{name}" should hold numbers') as caught:
        prepared(*saved(clean().assign(**{name: [cell, *(f"{age} years" for age in AGE[1:])]})))
    assert "If that is right" not in str(caught.value)


def test_a_new_patient_may_have_the_unit_but_no_other():
    run = fitted(clean().assign(age=[f"{age} years" for age in AGE]))
    first = clean()[:1]
    risks = [run.predict(first.assign(age=age))["risk"].item() for age in (85, "85 Years", "85+ years", ">85")]
    assert risks == approx(risks[:1] * 4)
    with pytest.raises(InputError, match="is in months, but in training in years"):
        run.predict(first.assign(age="60 months"))
    with pytest.raises(InputError, match="exact values beyond"):
        run.predict(first.assign(age=">50"))


@pytest.mark.parametrize("with_clock", [(), (3, 4)])
def test_a_date_on_the_day_of_the_start_is_at_time_zero(with_clock):
    days = clean()["time"].round().mask(ROWS < 3, 0)
    end = (START + pd.to_timedelta(days, "D")).dt.strftime("%Y-%m-%d")
    end[list(with_clock)] += " 18:00"
    frame = clean().assign(time=end, admitted=START + pd.Timedelta(hours=18))
    found = prepared(*saved(frame), "data.start=admitted").cohort.time
    assert found[:5].tolist() == days[:5].tolist()
    assert with_clock or found.tolist() == days.tolist()


def test_one_closing_date_ends_the_follow_up_of_those_without_an_end():
    end = START + pd.to_timedelta(clean()["time"].round(), "D")
    close = end.quantile(0.7, interpolation="lower")
    frame = clean().assign(time=end.where(end <= close), event=clean()["event"] * (end <= close), start=START)
    keys = *saved(frame), "data.start=start"
    with pytest.raises(InputError, match=r"data\.censor_time=2020-12-31"):
        prepared(*keys)
    run = fitted(frame, start="start", censor_time=f"{close:%Y-%m-%d}")
    assert run.predictions["time"].tolist() == (end.clip(upper=close) - START).dt.days.tolist()
    assert len(run.predict(clean()[:2])) == 2
    assert run.model.layout.for_another_file().closing_date is None
    with pytest.raises(InputError, match="after the closing date"):
        prepared(*keys, "data.censor_time=2011-12-31")


def test_a_second_header_is_skipped_unless_it_changes_a_meaning():
    def stacked(**renamed):
        frame = clean().rename(columns={"time": "days"})
        Path("both.csv").write_text(frame[:90].to_csv() + frame[90:].rename(columns=renamed).to_csv())
        return prepared(*table("both.csv", "days"))

    found = stacked(sex="gender")
    assert len(found.cohort) == 200
    assert any("repeated header" in note for note in found.remarks.notes)
    for renamed in ({"days": "months"}, {"age": "marker", "marker": "age"}):
        with pytest.raises(InputError, match="second header"):
            stacked(**renamed)


def pooled(unit=1.0, hazard=1.0, length=1.0):
    """Three studies, of which the last has another unit, hazard or length."""
    rng, last = np.random.default_rng(0), np.arange(600) % 3 == 2
    event = rng.exponential(1000, 600) / np.where(last, hazard, 1)
    end = rng.uniform(0, 2500, 600) * np.where(last, length, 1)
    time = np.minimum(event, end) / np.where(last, unit, 1)
    return pd.DataFrame({"x": rng.normal(size=600), "origin": np.arange(600) % 3, "time": time, "event": event < end})


@pytest.mark.parametrize("unit", [7, 1 / 12, 365.25])
def test_a_unit_of_time_that_differs_by_study_is_asked_about(unit):
    for keys in ([], ["data.strata=origin"], ["data.drop=[origin]"]):
        with pytest.raises(InputError, match='seems to differ by "origin"'):
            prepared(*saved(pooled(unit)), *keys)


@pytest.mark.parametrize("difference", [{"hazard": 15}, {"length": 0.05}])
def test_a_worse_prognosis_or_a_shorter_study_is_no_other_unit(difference):
    assert "origin" in prepared(*saved(pooled(**difference))).cohort.covariates
