"""A covariate of a visit must not tell of later visits, or that there are none."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from survcli.cohort import VisitCohort
from survcli.data.visits.leaks import visit_leaks
from survcli.outcomes import Outcome, Targets
from tests.support import prepared, refused, saved, shared
from tests.visits import FOLLOW_UP, visits

SCHEDULES = {
    "irregular": lambda rng, size: rng.integers(30, 300, (size, 11)),
    "yearly": lambda rng, size: np.full((size, 11), 365),
    "protocol": lambda rng, size: np.add([30, 60, 90, 180, 365], rng.integers(-5, 6, (size, 5))),
    "by arm": lambda rng, size: rng.choice([90, 180, 365], (size, 1)).repeat(11, 1),
}


def histories(schedule="irregular", size=300, seed=0):
    """Start/stop rows, in which a high `marker` is grave. A competing event has the status 2."""
    rng = np.random.default_rng(seed)
    days = np.pad(SCHEDULES[schedule](rng, size), ((0, 0), (1, 0))).cumsum(1)
    level = rng.standard_normal(size)
    ends = [rng.uniform(400, 2500, size), rng.exponential(1500 * np.exp(-1.5 * level)), rng.exponential(6000, size)]
    time, status = np.ceil(np.min(ends, 0)), np.argmin(ends, 0)
    patient, number = np.nonzero(days < time[:, None])
    rows = pd.DataFrame({"id": patient, "day": days[patient, number], "time": time[patient], "number": number + 1})
    rows = rows.assign(status=status[patient], marker=level[patient] + rng.normal(0, 0.3, len(rows)))
    own = rows.groupby("id")
    rows = rows.assign(last=1 * ~rows["id"].duplicated(keep="last"), total=own["day"].transform("size"))
    rows = rows.assign(following=own["day"].shift(-1), age=rng.uniform(40, 80, size)[patient])
    return rows.assign(stop=rows["following"].fillna(rows["time"]), died=rows["last"] * (rows["status"] == 1))


def found(rows, columns, labelled=False):
    table = pd.DataFrame({"marker": rows["marker"], **{name: make(rows) for name, make in columns.items()}})
    causes = pd.Categorical(np.where(rows["status"] == 2, "other", None))
    outcome = Outcome(rows["time"].to_numpy(), rows["status"].to_numpy() == 1, competing=causes)
    observed = Targets(rows[["status"]].astype("category")) if labelled else outcome
    return visit_leaks(VisitCohort(pd.Index(rows["id"]), table, observed, visit=rows["day"].to_numpy(float)))


def chance(rows, share=0.5):
    return np.random.default_rng(1).random(len(rows)) < share


OF_THE_SCHEDULE = {
    "last": lambda rows: rows["last"],
    "last, with slips": lambda rows: 1 * (rows["last"] != chance(rows, 0.02)),
    "kind of visit": lambda rows: pd.Categorical(np.select([rows["last"] == 1, chance(rows)], ["end", "call"], "seen")),
    "remaining": lambda rows: rows["total"] - rows["number"],
    "share done": lambda rows: rows["number"] / rows["total"],
    "total": lambda rows: rows["total"],
    "to the next": lambda rows: rows["following"] - rows["day"],
    "to the next or 0": lambda rows: (rows["following"] - rows["day"]).fillna(0),
    "to the last": lambda rows: rows.groupby("id")["day"].transform("max") - rows["day"],
    "last day": lambda rows: rows.groupby("id")["day"].transform("max"),
    "next marker": lambda rows: rows.groupby("id")["marker"].shift(-1),
    "filled at the last": lambda rows: rows["marker"].where(rows["last"] == 1),
    "highest marker": lambda rows: rows.groupby("id")["marker"].transform("max"),
    "mean marker": lambda rows: rows.groupby("id")["marker"].transform("mean").round(2),
}
OF_THE_OUTCOME = {
    "died": lambda rows: rows["died"],
    "alive": lambda rows: 2 - rows["died"],
    "died, with noise": lambda rows: rows["died"] + np.random.default_rng(1).normal(0, 0.1, len(rows)),
    "died, with slips": lambda rows: 1 * (rows["died"] != chance(rows, 0.02)),
    "one cause": lambda rows: rows["died"] * chance(rows),
    "state": lambda rows: pd.Categorical((rows["last"] * rows["status"]).astype(str)),
    "lost": lambda rows: rows["last"] * (rows["status"] == 0),
    "withdrew": lambda rows: rows["last"] * (rows["status"] == 0) * chance(rows, 0.7),
    "competed": lambda rows: rows["last"] * (rows["status"] == 2),
    "measured at death": lambda rows: rows["died"] * rows["marker"].sub(1).round(2),
    "dies at the next": lambda rows: rows.groupby("id")["died"].shift(-1, fill_value=0),
    "blank at death": lambda rows: rows["marker"].mask(rows["died"] == 1),
    "stop": lambda rows: rows["stop"] / 365.25,
    "age at the stop": lambda rows: rows["age"] + rows["stop"] / 365.25,
    "length": lambda rows: rows["stop"] - rows["day"],
    "log length": lambda rows: np.log(rows["stop"] - rows["day"]),
    "died within a year": lambda rows: 1 * ((rows["status"] == 1) & (rows["time"] - rows["day"] <= 365)),
}
HONEST = {
    "number": lambda rows: rows["number"],
    "name of the visit": lambda rows: pd.Categorical(rows["number"].astype(str)),
    "first": lambda rows: 1 * (rows["number"] == 1),
    "months": lambda rows: (rows["day"] / 30.4).round(),
    "age at the visit": lambda rows: rows["age"] + rows["day"] / 365.25,
    "age": lambda rows: rows["age"],
    "since the last": lambda rows: rows.groupby("id")["day"].diff(),
    "previous marker": lambda rows: rows.groupby("id")["marker"].shift(),
    "first marker": lambda rows: rows.groupby("id")["marker"].transform("first"),
    "highest so far": lambda rows: rows.groupby("id")["marker"].cummax(),
    "grave": lambda rows: 1 * (rows["marker"] > 1.5),
    "later test": lambda rows: rows["marker"].where(rows["number"] > 2),
    "test at entry": lambda rows: rows["marker"].where(rows["number"] == 1),
}


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_every_column_that_tells_the_future_is_found(schedule):
    rows, leaks = histories(schedule), OF_THE_SCHEDULE | OF_THE_OUTCOME
    if schedule == "protocol":  # nearly all who are censored reach its last visit, so a mark on some says little
        del leaks["withdrew"]
    assert set(found(rows, leaks)) == set(leaks)
    assert set(found(rows, OF_THE_SCHEDULE, labelled=True)) == set(OF_THE_SCHEDULE)


def test_the_last_calendar_year_of_a_study_is_no_leak():
    rows = histories("yearly")
    years_followed = (
        rows["time"].where(rows["status"] == 0, 400 + rows["id"] % 21 * 100).clip(lower=rows["time"]) // 365
    )
    assert found(rows, {"year": lambda rows: 2019 - years_followed + rows["number"]}) == {}


def test_a_copy_of_the_event_is_found_among_thirty_patients():
    assert set(found(histories(size=30), {"died": OF_THE_OUTCOME["died"]})) == {"died"}


@settings(max_examples=8)
@given(st.sampled_from(list(SCHEDULES)), st.sampled_from([25, 80, 200]), st.integers(0, 1000))
@example("by arm", 25, 896)  # no patient has the competing event
def test_what_is_known_at_the_visit_is_no_leak(schedule, size, seed):
    assert found(histories(schedule, size, seed), HONEST) == {}


def test_in_a_file_an_exact_copy_is_left_out_and_a_near_one_is_asked_about():
    rows = histories()
    frame = rows[["id", "day", "marker", "last"]].assign(time=rows["stop"], event=rows["died"], z=rows["died"])
    cohort = prepared(*visits(frame, *FOLLOW_UP))
    assert list(cohort.cohort.covariates) == ["marker"]
    assert cohort.remarks.left_out["z"] == "has some values only for the last visit before an event"
    nearly = frame.assign(z=OF_THE_OUTCOME["died, with slips"](rows))
    assert "data.trust=[z]" in refused("train", *visits(nearly))


def test_start_stop_rows_may_not_hold_the_follow_up_that_remains():
    rows = histories()
    frame = rows[["id", "day", "marker"]].assign(time=rows["stop"], event=rows["died"], z=rows["time"] - rows["day"])
    cohort = prepared(*saved(frame), "data.id=id", "data.entry=day")
    assert cohort.remarks.left_out["z"] == "follows the time that is left until the event"


def test_real_tests_that_are_often_blank_before_a_death_raise_no_alarm():
    keys = "data.id=id", "data.visit=visit_time", *FOLLOW_UP, "data.drop=[status]"
    whole = prepared("data=visits", f"data.path={shared('pbcseq.csv')}", *keys)
    assert len(whole.cohort.covariates.columns) == 15
    assert not whole.remarks.alerts
    for third in range(3):
        assert visit_leaks(whole.cohort[whole.cohort.patient_codes % 3 == third]) == {}
