"""The unit of time: where it is evident, how a horizon is spelled, and the default horizons."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from survcli.data.table.names import time_unit_named
from survcli.evaluation.settings import Evaluation
from survcli.outcomes import Outcome
from survcli.time_units import TimeScale, duration
from tests.support import COX, QUICK, clean, configured, prepared, read_json, survcli, table


def test_only_a_name_that_states_the_unit_gives_it():
    stated = {
        "OS_MONTHS": "months",
        "days_to_death": "days",
        "fuYears": "years",
        "survmonths": "months",
        "week": "weeks",
    }
    silent = ["time", "dtime", "futime", "os_5_years", "five_year_os", "day_100_time", "os_5y", "days_or_months"]
    silent += ["twelve_month_pfs", "fourteen_day_time", "half_years"]
    assert {name: time_unit_named(name) for name in [*stated, *silent]} == stated | dict.fromkeys(silent)


def test_the_unit_is_taken_from_dates_and_not_from_a_converted_column():
    def unit(frame, *keys, file="cohort.csv"):
        frame.to_csv(file, index=False) if file.endswith("csv") else frame.to_parquet(file)
        source = (*table(file, frame.columns[-1]), *keys)
        return configured(*source).data.layout.trained_on(prepared(*source).schema).time_unit

    cohort, times, start = clean().drop(columns="time"), clean()["time"], pd.Timestamp("2001-01-01")
    ends = start + pd.to_timedelta(np.ceil(times), "D")
    assert unit(cohort.assign(seen=start, last_year=ends), "data.start=seen") == "days"
    assert unit(cohort.assign(months=times), "data.time_unit=days") == "days"
    assert unit(cohort.assign(months=times), "data.scale=[months=30.44]") is None
    assert unit(cohort.assign(weeks=pd.to_timedelta(times, "W")), file="cohort.parquet") is None  # it is read as days


def test_the_model_keeps_an_evident_unit_and_the_terminal_asks_for_another():
    clean().rename(columns={"time": "OS_MONTHS"}).to_csv("named.csv", index=False)
    assert "data.time_unit" not in survcli("train", *table("named.csv", "OS_MONTHS"), *COX, *QUICK, "--out", "named")
    assert read_json("named/model/model.json")["layout"]["time_unit"] == "months"
    clean().to_csv("plain.csv", index=False)
    assert "add data.time_unit=days" in survcli("train", *table("plain.csv"), *COX, *QUICK)


def test_a_unit_that_the_name_contradicts_is_an_alert():
    clean().rename(columns={"time": "os_days"}).to_csv("named.csv", index=False)

    def alerts(*keys):
        return " ".join(prepared(*table("named.csv", "os_days"), *keys).remarks.alerts)

    assert '"os_days" says days and data.time_unit says years' in alerts("data.time_unit=years")
    assert not alerts("data.time_unit=days")
    assert not alerts("data.time_unit=years", "data.scale=[os_days=1/365.25]")
    assert not alerts("data.time_unit=years", "data.trust=[os_days]")


def test_days_become_years_only_without_rounding():
    spelled = [duration(time, "days") for time in (180, 365, 400, 547, 1825, 1826)]
    assert spelled == ["180 days", "1 year", "400 days", "1.5 years", "5 years", "5 years"]
    assert [TimeScale.of("days", longest).label() for longest in (365, 2000)] == ["Time (days)", "Time (years)"]


@given(st.floats(400, 3000), st.floats(1.5, 8), st.sampled_from([np.inf, 1826, 3653]))
def test_default_horizons_of_a_long_follow_up_are_round_in_years(first, ratio, end):
    time = np.linspace(first, first * ratio + 1000, 200)
    if (time < end).mean() < 0.8:
        end = np.inf
    outcome = Outcome(np.minimum(time, end), time < end)
    spelled = [duration(time, "days") for time in Evaluation.model_construct(times=()).horizons(outcome, "days")]
    assert len(set(spelled)) == len(spelled) > 1
    assert all("year" in each for each in spelled)
