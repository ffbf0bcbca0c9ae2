"""Reading competing events, entry times, start/stop rows, weights and data.censor_at from a table."""

import shlex

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from survcli.cohort import Remarks
from survcli.config.load import for_another_file
from survcli.data.inputs import Inputs
from survcli.errors import InputError
from survcli.store.preparation import prepare
from tests import follow_up
from tests.images import arguments, embedding_cohort
from tests.support import clean, configured, prepared, saved, shared, table

ROWS = np.arange(200)
BASELINE = ["age", "sex", "stage", "marker"]


def refusal(*keys):
    with pytest.raises(InputError) as error:
        prepared(*keys)
    return str(error.value)


def pasted(message):
    return shlex.split(message.partition("If that is right, add: ")[2].splitlines()[0])


def with_causes(censored=0, event=1, other=2):
    """The clean cohort, in which every third event is of another cause."""
    frame = clean()
    return frame.assign(event=np.array([censored, event, other], object)[frame["event"] * (1 + (ROWS % 3 == 0))])


def intervals():
    return follow_up.start_stop(800, 0)


def reader_of(*source, **typed):
    """The reader that would be saved with a model, with keys for a new table, and the model's inputs."""
    found = prepared(*source)
    layout = configured(*source).data.layout.replace(schema_=found.schema)
    keys = {f"data.{key}": value for key, value in typed.items()}
    return for_another_file(layout, keys), Inputs.fit(found.cohort, False, Remarks())


@pytest.mark.parametrize(
    "labels", [(0, 1, 2), (0, 2, 1), ("alive", "cancer death", "death other"), ("censored", "death", "transplant")]
)
def test_evident_causes_compete_unless_they_are_censored(labels):
    source = (*saved(with_causes(*labels)), f"data.event_value={labels[1]}")
    outcome = prepared(*source).cohort.outcome
    assert outcome.competed.tolist() == (with_causes()["event"] == 2).tolist()
    assert outcome.event.tolist() == (with_causes()["event"] == 1).tolist()
    assert prepared(*source, "data.competing=[]").cohort.outcome.competing is None


@pytest.mark.parametrize("labels", [(2, 1, 3), ("alive", "dead", "relapse"), (None, 1, 2), (None, "heart", "lung")])
def test_unclear_causes_are_asked_about(labels):
    source = (*saved(with_causes(*labels)), f"data.event_value={labels[1]}")
    outcome = prepared(*source, *pasted(refusal(*source))).cohort.outcome
    assert outcome.competed.tolist() == (with_causes()["event"] == 2).tolist()


def test_a_relapse_and_a_death_are_not_silently_one_event():
    assert pasted(refusal(*saved(with_causes("none", "relapse", "death")))) == ["data.event_value=relapse"]


@pytest.mark.parametrize("label", ["lost to follow-up", "Alive or dead of other cause"])
def test_a_label_that_includes_the_living_does_not_compete(label):
    source = saved(with_causes("alive", "dead", label))
    assert prepared(*source, "data.event_value=dead").cohort.outcome.competing is None


def test_rare_causes_are_pooled():
    frame = follow_up.two_causes(400, 0)
    frame.loc[:29, "event"], frame.loc[30:32, "event"] = 3, 4
    competing = prepared(*saved(frame), "data.event_value=1").cohort.outcome.competing
    assert competing.value_counts().to_dict() == {"2": (frame["event"] == 2).sum(), "other causes": 33}


def test_a_second_column_competes_only_when_named():
    status = with_causes()["event"].astype(int)
    source = saved(clean().assign(event=1 * (status == 1), os_event=1 * (status > 0)))
    found = prepared(*source, "data.drop=[os_event]")
    assert found.cohort.outcome.competing is None
    assert any("data.competing=os_event" in alert for alert in found.remarks.alerts)
    cohort = prepared(*source, "data.competing=os_event").cohort
    assert cohort.outcome.competed.tolist() == (status == 2).tolist()
    assert list(cohort.covariates) == BASELINE


@pytest.mark.parametrize(
    ("file", "time", "event", "death_time"),
    [("mgus2", "ptime", "pstat", "futime"), ("rotterdam", "rtime", "recur", "dtime")],
)
def test_a_death_competes_only_at_its_own_time(file, time, event, death_time):
    frame = pd.read_csv(path := shared(f"r-outcomes/{file}.csv"))
    cohort = prepared(*table(path, time, event), "data.competing=death").cohort
    died_first = (frame["death"] == 1) & (frame[event] == 0) & (frame[death_time] == frame[time])
    assert cohort.outcome.competed.tolist() == died_first.tolist()
    assert set(frame) - set(cohort.covariates) == {frame.columns[0], time, event, death_time, "death"}


def test_a_column_that_gives_away_the_competing_event_is_found():
    frame = follow_up.two_causes(400, 0)
    source = saved(frame.assign(flag=1 * (frame["event"] == 2)))
    assert pasted(refusal(*source, "data.event_value=1")) == ["data.drop=[flag]"]


def test_every_fold_has_its_share_of_each_cause():
    found = prepared(*saved(follow_up.two_causes(300, 0)), "data.event_value=1", "split=kfold")
    for flags in (found.cohort.event, found.cohort.outcome.competed):
        assert np.ptp(np.bincount(found.folds, flags)[1:]) <= 1


def test_censor_at_ends_every_cause_and_drops_later_intervals():
    frame = with_causes()
    end = frame.loc[frame["event"] == 1, "time"].sort_values().iloc[60]
    outcome = prepared(*saved(frame), "data.event_value=1", f"data.censor_at={end}").cohort.outcome
    assert outcome.time == approx(frame["time"].clip(upper=end))
    assert (outcome.event + 2 * outcome.competed).tolist() == frame["event"].where(frame["time"] <= end, 0).tolist()
    cohort = prepared(*saved(intervals()), "data.entry=entry", "data.censor_at=900").cohort
    assert cohort.entry == approx(intervals().query("entry < 900")["entry"])
    assert "leaves no events" in refusal(*saved(clean()), "data.censor_at=0.1")


@pytest.mark.parametrize("weight", [-1, None, "heavy", np.inf])
def test_a_wrong_weight_is_refused_with_its_row(weight):
    message = refusal(*saved(clean().assign(w=[2, 3, weight, *[1] * 197])), "data.weight=w")
    assert "data.weight" in message
    assert "row 3" in message


def test_a_weight_that_follows_the_event_is_no_leak_and_zero_leaves_a_row_out():
    weight = np.where(ROWS == 5, 0, np.where(clean()["event"], 1, 4.5))
    cohort = prepared(*saved(clean().assign(w=weight)), "data.weight=w").cohort
    assert cohort.outcome.weight == approx(weight[weight > 0])
    assert list(cohort.covariates) == BASELINE


def test_start_stop_rows_are_offered_the_key_and_split_by_patient():
    frame = intervals()
    source = saved(frame.sample(frac=1, random_state=0))
    found = prepared(*source, *pasted(refusal(*source)))
    cohort = found.cohort
    assert list(cohort.covariates) == follow_up.COVARIATES
    assert cohort.entry == approx(frame.set_index("id").loc[cohort.ids.unique().astype(int), "entry"])
    assert pd.Series(found.roles).groupby(cohort.ids).nunique().max() == 1
    assert "data.id" in refusal(*saved(frame.drop(columns="id")), "data.entry=entry")


def test_cutting_follow_up_into_intervals_keeps_the_split():
    whole = clean().assign(id=[f"P{row}" for row in ROWS[::-1]], entry=0.0)
    cut = pd.concat([whole.assign(time=whole["time"] / 3, event=0), whole.assign(entry=whole["time"] / 3)])
    assert prepared(*saved(cut), "data.entry=entry").roles[::2].tolist() == prepared(*saved(clean())).roles.tolist()


def test_cut_rows_on_the_scale_of_age_need_an_id():
    whole = follow_up.left_truncated(400, 0).round({"entry": 0, "time": 1}).query("entry < time")
    spans = whole.query("entry < 65 < time")
    cut = pd.concat([whole.drop(spans.index), spans.assign(time=65, event=0), spans.assign(entry=65)])
    assert "data.id" in refusal(*saved(cut), "data.entry=entry")
    assert len(prepared(*saved(whole), "data.entry=entry").cohort) == len(whole)


def test_rows_that_make_no_history_are_refused():
    frame = intervals()
    overlapping = frame.assign(entry=frame["entry"].clip(upper=1500))
    assert "overlap" in refusal(*saved(overlapping), "data.entry=entry")
    on_every_row = frame.assign(event=frame.groupby("id")["event"].transform("max"))
    assert "only on the row that ends with it" in refusal(*saved(on_every_row), "data.entry=entry")
    assert "after the end" in refusal(*saved(clean().assign(entry=50)), "data.entry=entry")


def test_the_audit_keeps_what_is_known_at_each_start_and_finds_what_is_not():
    frame = intervals()
    patients = frame.groupby("id")
    has_relapsed = (frame["x1"] > 1).groupby(frame["id"]).cummax() | ((frame["event"] == 1) & (frame["x2"] > 0.5))
    honest = frame.assign(
        relapse=1 * has_relapsed, months=frame["entry"] / 30, late_test=frame["x3"].where(frame["entry"] > 400) ** 3
    )
    leaks = {
        "fate": patients["event"].transform("max"),
        "total": patients["time"].transform("max"),
        "grade": frame["x4"].where(frame["event"] == 1),
    }
    assert set(prepared(*saved(honest.assign(**leaks)), "data.entry=entry").remarks.left_out) == {"id", *leaks}
    source = saved(frame.assign(length=frame["time"] - frame["entry"]))
    assert "length" in prepared(*source, "data.entry=entry").remarks.left_out


def test_the_time_since_entry_is_a_leak_and_the_age_at_entry_is_not():
    frame = follow_up.left_truncated(400, 0)
    source = saved(frame.assign(age=frame["entry"].round(), days=((frame["time"] - frame["entry"]) * 365.25).round()))
    assert pasted(refusal(*source, "data.entry=entry")) == ["data.drop=[days]"]


def test_an_entry_may_be_a_date():
    born = pd.Timestamp("1930-01-01") + pd.to_timedelta(ROWS * 11, "D")
    entered = born + pd.to_timedelta(clean()["age"] * 300, "D")
    frame = clean().assign(born=born, entered=entered, time=entered + pd.to_timedelta(clean()["time"], "D"))
    source = (*saved(frame), "data.entry=entered", "data.time_unit=years")
    assert "data.start" in refusal(*source)
    assert prepared(*source, "data.start=born").cohort.entry == approx(clean()["age"] * 300 / 365.25)
    reader, inputs = reader_of(*source, "data.start=born")
    new = reader.new_patients(frame.drop(columns=["time", "event"]), inputs, Remarks())
    assert new.entry == approx(clean()["age"] * 300 / 365.25)


def test_new_patients_need_an_entry_unless_training_began_at_zero():
    frame = follow_up.left_truncated(300, 0)
    reader, inputs = reader_of(*saved(frame), "data.entry=entry")
    assert reader.new_patients(frame, inputs, Remarks()).entry == approx(frame["entry"])
    for faulty in (frame.drop(columns="entry"), frame.assign(entry=np.nan)):
        with pytest.raises(InputError, match=r"data\.entry"):
            reader.new_patients(faulty, inputs, Remarks())
    reader, inputs = reader_of(*saved(intervals()), "data.entry=entry")
    assert reader.new_patients(intervals()[follow_up.COVARIATES][:3], inputs, Remarks()).entry.tolist() == [0, 0, 0]


def test_a_new_cohort_is_read_as_in_training_whatever_its_index():
    frame = follow_up.two_causes(300, 0).assign(w=2.0)
    keys = ("data.event_value=1", "data.weight=w", "data.censor_at=6")
    reader, inputs = reader_of(*saved(frame), *keys)
    expected = prepared(*saved(frame), *keys).cohort
    new = reader.new_cohort(frame.set_axis(np.arange(300)[::-1] // 2), inputs, Remarks())
    pd.testing.assert_frame_equal(new.covariates, expected.covariates)
    pd.testing.assert_frame_equal(new.outcome.to_frame(), expected.outcome.to_frame())


def test_a_new_cohort_whose_merged_rows_disagree_on_a_covariate_is_refused():
    frame = clean().assign(patient_id=ROWS)
    reader, inputs = reader_of(*saved(frame))
    twice = pd.concat([frame, frame.assign(sex=frame["sex"].map({"F": "M", "M": "F"}))])
    with pytest.raises(InputError, match="sex"):
        reader.new_cohort(twice, inputs, Remarks())


def test_the_prepared_cohort_is_kept_for_its_own_keys_only():
    frame = follow_up.two_causes(200, 0)
    source = (*saved(frame.assign(entry=frame["time"] * (ROWS % 7) / 20, w=1 + ROWS % 3)), "data.event_value=1")
    source += ("data.features=[x1]",)
    keys = ["data.entry=entry", "data.weight=w", "data.censor_at=6"]
    assert len({prepare(configured(*source, key)).fingerprint for key in [*keys, "data.competing=[]", "seed=0"]}) == 5
    first, again = (prepare(configured(*source, *keys)) for _ in range(2))
    assert again.reused
    pd.testing.assert_frame_equal(again.prepared.cohort.outcome.to_frame(), first.prepared.cohort.outcome.to_frame())
    assert again.prepared.schema.model_dump() == first.prepared.schema.model_dump()


@pytest.mark.parametrize("key", ["data.entry=entry", "data.weight=w"])
def test_visits_refuse_the_other_outcomes_by_name(key):
    source = ("data=visits", *table("visits.csv")[1:], "data.id=id", "data.visit=day")
    assert key.partition("=")[0] in refusal(*source, key)


def test_censor_at_drops_the_later_visits():
    frame = pd.concat(clean().assign(id=ROWS, day=day, marker=clean()["marker"] + day / 500) for day in (0, 200, 600))
    source = ("data=visits", *saved(frame)[1:], "data.id=id", "data.visit=day")
    cohort = prepared(*source, "data.censor_at=500").cohort
    assert (set(cohort.visit), cohort.time.max()) == ({0, 200}, 500)


def test_slides_take_competing_events_weights_and_censor_at():
    frame = embedding_cohort(40).assign(w=1 + np.arange(40) % 3)
    source = arguments(frame.assign(died=frame["event"].mask(np.arange(40) < 30, 1)), "embeddings")
    keys = ("data.competing=died", "data.weight=w", "data.censor_at=1", "split=none")
    outcome = prepared(*source, *keys).cohort.outcome
    assert outcome.competed.tolist() == ((frame["event"] == 0) & (frame["time"] <= 1) & (frame.index < 30)).tolist()
    assert (outcome.weight.tolist(), outcome.time.max()) == (frame["w"].tolist(), 1)
    assert "slides do not support delayed entry" in refusal(*source, "data.entry=w")
