"""Interval censoring, left censoring and current status, from a user's table to the cohort's bounds."""

import shlex

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from survcli.cohort import Remarks
from survcli.config.load import for_another_file
from survcli.data.inputs import Inputs
from survcli.data.table.predictions import outcome_columns, read_predictions
from survcli.data.table.reader import Reader
from survcli.data.table.reported import Reported
from survcli.data.table.source import Table
from survcli.errors import InputError
from survcli.outcomes import Outcome
from survcli.store import preparation
from survcli.tracking.sync import telling_keys
from tests.data.test_designs import DESIGNS, guess, refusal
from tests.support import clean, configured, prepared, saved, shared, survcli, table

PAIR = "data.interval=[left,right]"
KINDS = ("none", "left", "interval", "right")


def visited(seed=0, rows=200):
    """Patients with each kind of censoring, and with the `left` and `right` that are to be read."""
    rng = np.random.default_rng(seed)
    kind = rng.permutation(np.resize(KINDS, rows))
    left = np.where(kind == "left", 0, rng.integers(20, 400, rows))
    right = np.where(kind == "right", np.nan, left + (kind != "none") * rng.integers(20, 200, rows))
    covariates = {"age": rng.normal(60, 9, rows).round(1), "marker": rng.normal(size=rows).round(2)}
    return pd.DataFrame(covariates | {"left": 1.0 * left, "right": right}), kind


def written(frame, *keys):
    frame.to_csv("bounds.csv", index=False)
    return "data=table", "data.path=bounds.csv", *keys


def read(frame, *keys):
    return configured(*written(frame, *keys)).data.load(Remarks())


def assert_bounds(outcome, frame):
    assert outcome.last_free == approx(frame["left"])
    assert outcome.time == approx(frame["right"].fillna(frame["left"]))
    assert outcome.event.tolist() == frame["right"].notna().tolist()


@settings(max_examples=25)
@given(
    st.integers(0, 99),
    st.sampled_from(["", "NA", ".", "0", "-Inf"]),
    st.sampled_from(["", "NA", ".", "Inf", "inf", "+Infinity", "∞"]),
    st.sampled_from([None, "flag", "words"]),
    st.booleans(),
)
def test_every_spelling_of_the_bounds_gives_one_outcome(seed, no_left, no_right, status, as_dates):
    frame, kind = visited(seed, 60)
    cells, keys = frame.copy(), {"interval": ("left", "right")}
    if as_dates:
        cells["since"] = start = pd.Timestamp("2010-01-01") + pd.to_timedelta(np.arange(60) * 37 % 500, "D")
        cells[["left", "right"]] = frame[["left", "right"]].apply(lambda days: start + pd.to_timedelta(days, "D"))
        keys["start"] = "since"
    if not (as_dates and no_left == "0"):
        cells["left"] = cells["left"].astype(str).mask(kind == "left", no_left)
    cells["right"] = cells["right"].astype(str).mask(kind == "right", no_right)
    if status:
        cells["status"], keys["event"] = kind if status == "words" else 1 * (kind != "right"), "status"
    written(cells)
    cohort = Table(path="bounds.csv", **keys).load(Remarks())
    assert_bounds(cohort.outcome, frame)
    assert list(cohort.covariates) == ["age", "marker"]


def test_a_typed_infinity_is_an_open_end():
    frame = visited()[0]
    frame.assign(left=frame["left"].replace(0, -np.inf)).fillna(np.inf).to_parquet("bounds.parquet")
    assert_bounds(prepared("data=table", "data.path=bounds.parquet", PAIR).cohort.outcome, frame)


def test_exact_bounds_give_a_plain_outcome():
    frame = clean().assign(left=clean()["time"], right=clean()["time"].where(clean()["event"] == 1))
    plain, bounded = prepared(*saved(clean())), prepared(*written(frame, PAIR))
    assert bounded.cohort.outcome.last_free is None
    assert (bounded.cohort.row_digests() == plain.cohort.row_digests()).all()
    assert (bounded.roles == plain.roles).all()


@pytest.mark.parametrize("open_end", ["repeat", "zero", "end of study", "only time"])
def test_beside_a_flag_the_censored_may_have_any_open_end(open_end):
    frame, kind = visited()
    code = {"zero": 0, "end of study": 600}.get(open_end, frame["left"])
    cells = frame.assign(right=frame["right"].fillna(code), event=1 * (kind != "right"))
    cells["left"] = cells["left"].mask((kind == "right") & (open_end == "only time"))
    assert_bounds(read(cells, PAIR, "data.event=event").outcome, frame)


def test_a_status_that_was_not_named_is_asked_for_if_the_bounds_censor_no_one():
    frame, kind = visited()
    keys = written(frame.assign(right=frame["right"].fillna(frame["left"]), event=1 * (kind != "right")), PAIR)
    assert_bounds(prepared(*keys, *guess(refusal(*keys))).cohort.outcome, frame)
    assert "no censored patient" in prepared(*written(frame.dropna(), PAIR)).remarks.alerts[0]


@pytest.mark.parametrize(("package", "codes"), [("R's Surv", [1, 2, 3, 0]), ("brms", [0, -1, 2, 1]), (None, KINDS)])
def test_one_time_and_a_second_for_intervals(package, codes):
    frame, kind = visited()
    cells = frame.assign(left=frame["left"].mask(kind == "left", frame["right"]))
    cells["right"] = frame["right"].where(kind == "interval", np.nan if package == "brms" else 1)
    cells["status"] = pd.Series(kind).map(dict(zip(KINDS, codes, strict=True)))
    keys = written(cells, "data.event=status", PAIR if package else "data.time=left")
    message = refusal(*keys)
    line = message.partition(f"codes of {package}")[2].partition(", add ")[2].partition("\n")[0]
    assert_bounds(prepared(*keys, *(shlex.split(line) or guess(message))).cohort.outcome, frame)


def test_a_status_of_sides_needs_no_key():
    frame = pd.read_csv(DESIGNS / "left_censored.csv")
    found = prepared(*table(DESIGNS / "left_censored.csv", "months", "censoring"))
    assert found.cohort.outcome.last_free == approx(frame["months"].mask(frame["censoring"] == "left", 0))
    assert found.cohort.time == approx(frame["months"])
    assert found.cohort.event.tolist() == (frame["censoring"] != "right").tolist()
    assert ["left-censored" in alert for alert in found.remarks.alerts] == [True]


def test_left_and_right_may_be_sides_of_the_body():
    keys = saved(clean().assign(event=np.resize(["left", "right", "none"], 200)))
    message = refusal(*keys)
    assert not guess(message)
    line = message.partition(", add ")[2].partition("\n")[0]
    assert prepared(*keys, *shlex.split(line)).cohort.outcome.in_interval.sum() == 67
    trusted = prepared(*keys, "data.trust=[event]", "data.event_value=[left,right]")
    assert trusted.cohort.outcome.last_free is None


def test_current_status():
    outcome = prepared(*saved(clean()), "data.current_status=true").cohort.outcome
    assert outcome.last_free == approx(clean()["time"] * (1 - clean()["event"]))
    assert (outcome.time.tolist(), outcome.event.tolist()) == (clean()["time"].tolist(), list(clean()["event"] == 1))


def test_entries_weights_and_clusters():
    frame, kind = visited()
    extra = frame.assign(came=np.arange(200) % 13, w=np.resize([1, 2.5], 200), family=np.arange(200) // 4)
    assert read(extra, PAIR, "data.weight=w", "data.id=family", "data.drop=[came]").clustered
    cohort = read(extra.rename(columns={"family": "home_id"}), PAIR, "data.entry=came", "data.weight=w")
    assert_bounds(cohort.outcome, frame.assign(left=frame["left"].mask(kind == "left", extra["came"])))
    assert (cohort.clustered, cohort.outcome.weight.sum()) == (True, 350)


@pytest.mark.parametrize(
    ("left", "right", "keys", "cause"),
    [
        (30, 20, [], r'"right" is before the left bound "left" in data row 1 '),
        (30, 0, [], r"data.missing=\[right=0"),
        (-3, 20, [], '"left" holds a negative time in data row 1 '),
        (30, "soon", [], '"right" should hold numbers'),
        (5, 20, ["data.entry=came"], '"left" is before "came"'),
        (0, 5, ["data.entry=came"], "is after the end of follow-up"),
        (30, np.nan, ["data.event=flag"], "an event, but there is no right bound"),
        (30, 40, ["data.event=kind"], "exact, but the bounds differ"),
        (30, 40, ["data.scale=[right=30]"], r"data.scale=\[right=30,left=30\]"),
    ],
)
def test_impossible_bounds_are_refused(left, right, keys, cause):
    frame, kind = visited()
    frame = frame.astype(object).assign(came=10, flag=1 * (kind != "right"), kind=kind)
    frame.loc[0, ["left", "right", "flag", "kind"]] = left, right, 1, "none"
    with pytest.raises(InputError, match=cause):
        read(frame, PAIR, *keys)


def test_a_row_without_bounds_is_counted_unless_that_biases_the_cohort():
    frame, kind = visited()
    frame["flag"] = 1 * (kind != "right")
    frame.loc[:2, ["left", "right"]] = np.nan
    assert "Left out 3 rows without a time or a status." in prepared(*written(frame, PAIR)).remarks.notes
    frame.loc[kind == "right", "left"] = np.nan
    assert "would bias the cohort" in refusal(*written(frame, PAIR, "data.event=flag"))


def test_bounds_in_the_wrong_order_are_turned_round():
    keys = written(visited()[0], "data.interval=[right,left]")
    assert guess(refusal(*keys)) == [PAIR]


@pytest.mark.parametrize(
    "key", ["competing=[arm]", "strata=arm", "censor_at=99", "treatment=arm", "target=arm", "time=age", "event_value=1"]
)
def test_what_cannot_go_with_bounds_is_refused_by_name(key):
    message = refusal(*written(visited()[0].assign(arm=["a", "b"] * 100), PAIR, f"data.{key}"))
    assert f"data.{key.partition('=')[0]}" in message
    assert "data.interval" in message


@pytest.mark.parametrize("keys", [("data=slides", "data.folder=."), ("data=visits", "data.visit=v")])
def test_slides_and_visits_take_no_bounds(keys):
    with pytest.raises(InputError, match="do not support interval or left censoring"):
        configured(*keys, "data.path=bounds.csv", "data.id=patient", PAIR)


def test_start_stop_rows_are_refused():
    frame = visited()[0].assign(patient=range(200), came=10)
    earlier = frame.assign(came=0, left=10, right=np.nan)
    assert "start/stop rows cannot go" in refusal(*written(pd.concat([earlier, frame]), PAIR, "data.entry=came"))


@pytest.mark.parametrize("keys", ["data.time=right", "data.time=left", "data.time=right data.censor_time=left"])
def test_the_audit_offers_a_line_that_works(keys):
    keys = "data=table", f"data.path={DESIGNS / 'interval.csv'}", "data.event=event", *keys.split()
    assert guess(refusal(*keys)) == [PAIR]
    found = prepared(*keys, PAIR)
    assert_bounds(found.cohort.outcome, pd.read_csv(DESIGNS / "interval.csv"))
    assert (list(found.cohort.covariates), found.remarks.alerts) == (["age", "sex", "marker"], [])


@pytest.mark.parametrize("names", [["left", "right"], ["seen", "found"]])
def test_a_flag_or_a_count_is_taken_for_neither_a_bound_nor_an_entry(names):
    rng = np.random.default_rng(0)
    years = rng.geometric(0.3, 400)
    frame = pd.DataFrame({"arm": rng.integers(2, size=400), "nodes": rng.poisson(1, 400), "event": 1 * (years < 5)})
    frame[names] = 365 * np.column_stack([years.clip(max=5) - 1, np.where(years < 5, years, np.nan)])
    keys = written(frame, f"data.time={names[1]}", "data.event=event")
    assert guess(refusal(*keys)) == [line := f"data.interval=[{','.join(names)}]"]
    assert list(prepared(*keys, line).cohort.covariates) == ["arm", "nodes"]


def test_an_entry_and_an_exit_are_not_taken_for_bounds():
    frame = clean().rename(columns={"time": "right"}).assign(left=clean()["time"] * np.resize([0.2, 0.5, 0.7], 200))
    message = refusal(*written(frame, "data.time=right", "data.event=event"))
    assert (guess(message), "data.entry=left" in message) == ([], True)
    assert "data.entry and data.time" in refusal(*written(frame, PAIR, "data.event=event"))
    assert "data.entry and data.time" in refusal(*written(frame, PAIR))


def test_columns_that_restate_the_bounds_are_left_out():
    frame, kind = visited()
    middle = frame[["left", "right"]].mean(axis=1)
    extra = frame.assign(event=1 * (kind != "right"), kind=kind, left_censored=1 * (kind == "left"), middle=middle)
    assert list(read(extra, PAIR).covariates) == ["age", "marker"]


def test_the_breast_cosmesis_data_raise_no_alarm():
    found = prepared("data=table", f"data.path={shared('r-tables/bcdeter.csv')}", "data.interval=[lower,upper]")
    assert (len(found.cohort), list(found.cohort.covariates), found.remarks.alerts) == (95, ["treat"], [])
    assert not any("repeated" in note for note in found.remarks.notes)


def test_prepared_data_keep_the_bounds():
    frame = visited()[0]
    assert "left-censored" in survcli("prepare", *written(frame, PAIR))
    again = preparation.prepare(configured(*written(frame, PAIR)))
    assert again.reused
    assert_bounds(again.prepared.cohort.outcome, frame)
    assert telling_keys({"data.path": "bounds.csv", "data.interval": "[left,right]"}) == ["data=bounds.csv"]


@pytest.mark.parametrize("trained_on_bounds", [True, False])
def test_a_saved_reader_takes_new_tables_of_either_kind(trained_on_bounds):
    frame = visited()[0]
    plain = frame[["age", "marker"]].assign(time=frame["left"] + 30, event=1 * frame["right"].notna())
    keys = written(frame, PAIR) if trained_on_bounds else saved(plain)
    found = prepared(*keys)
    layout = Reader.restore(configured(*keys).data.layout.trained_on(found.schema).dump())
    inputs = Inputs.fit(found.cohort, False, Remarks())

    def validated(new, typed):
        return for_another_file(layout, typed).new_cohort(new, inputs, Remarks()).outcome

    assert_bounds(validated(frame, {} if trained_on_bounds else {"data.interval": "[left,right]"}), frame)
    assert validated(plain, {"data.time": "time", "data.event": "event"}).last_free is None
    for new in (frame, frame[["age", "marker"]]):
        assert list(layout.new_patients(new, inputs, Remarks()).covariates) == ["age", "marker"]
    with pytest.raises(InputError, match="another unit of time"):
        validated(frame.assign(a=frame["left"] * 30, b=frame["right"] * 30), {"data.interval": "[a,b]"})


def test_a_file_of_predictions_has_bounds(tmp_path):
    frame = visited()[0]
    file, layout = tmp_path / "scored.csv", Reader(time="time", event="event")
    ours = outcome_columns(read(frame, PAIR).outcome)
    for rows, typed in ((ours, {}), (frame, {"data.interval": "[left,right]"})):
        rows.assign(risk=frame["marker"]).to_csv(file, index=False)
        found = read_predictions(file, for_another_file(layout, typed), typed, Remarks(), Reported())
        assert_bounds(Outcome.from_frame(found), frame)
