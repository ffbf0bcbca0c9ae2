"""The audit of a cohort: leaks, repeated rows and codes, and honest tables that resemble them."""

import shlex

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from survcli.errors import InputError
from tests import planted
from tests.support import (
    COX,
    QUICK,
    clean,
    invoked,
    prepared,
    read_json,
    refused,
    saved,
    shared,
    survcli,
    table,
    trained,
)

RNG = np.random.default_rng(0)
ROWS = np.arange(200)
BASELINE = ["age", "sex", "stage", "marker"]
LOST_BY_RIGHT = {"grace": {"los", "revasc", "revascdays"}, "whas": {"lenstay"}, "wa_churn": {"total_charges"}}


def named(frame=None, name="patient_id"):
    frame = clean() if frame is None else frame
    return frame.assign(**{name: [f"P{row:03}" for row in range(len(frame))]})


def pasted(message):
    return shlex.split(message.partition("If that is right, add: ")[2].splitlines()[0])


def assert_clean(found):
    expected = prepared(*saved(clean(), "clean.csv")).cohort
    order = np.lexsort([found.cohort.covariates["marker"], found.cohort.time])
    expected = expected[np.lexsort([expected.covariates["marker"], expected.time])]
    pd.testing.assert_frame_equal(found.cohort[order].covariates, expected.covariates)
    assert found.cohort.event[order].tolist() == expected.event.tolist()


@settings(max_examples=25)
@given(st.integers(0, 200))
def test_an_honest_cohort_raises_no_alarm(seed):
    assert planted.verdict(planted.honest(seed)) == "right"


@pytest.mark.parametrize("fault", planted.FAULTS, ids=lambda fault: fault.__name__)
def test_a_planted_fault_is_corrected_or_asked_about(fault):
    assert "wrong" not in [planted.verdict(planted.honest(seed, 600), fault) for seed in range(4)]


@pytest.mark.slow
def test_public_cohorts_lose_only_what_is_measured_during_follow_up():
    lost = {}
    for folder, event, keys in (("burk", "status", ["data.drop=[fold]"]), ("development", "event", [])):
        for file in sorted(shared(folder).glob("*.csv.gz")):
            name = file.name.removesuffix(".csv.gz")
            more = ["data.event_value=1"] if name == "follic" else []  # it has competing events
            found = prepared(*table(file, "time", event), *keys, *more)
            assert len(found.cohort) == len(pd.read_csv(file))
            lost |= {name: set(found.remarks.left_out)} if found.remarks.left_out else {}
    assert lost == LOST_BY_RIGHT


@pytest.mark.parametrize(
    ("file", "time", "event", "others"),
    [
        ("mgus2", "futime", "death", ["ptime", "pstat"]),
        ("mgus2", "ptime", "pstat", ["futime", "death"]),
        ("rotterdam", "dtime", "death", ["rtime", "recur"]),
        ("rotterdam", "rtime", "recur", ["dtime", "death"]),
    ],
)
def test_real_cohorts_with_two_endpoints(file, time, event, others):
    results = trained(*table(shared(f"r-outcomes/{file}.csv"), time, event), *COX)
    assert all(f'"{name}"' in results.conclusion and name in results.left_out for name in others)
    assert results.metrics["train"]["c_index"] < 0.72


def test_a_second_endpoint_given_by_its_date_takes_its_status_with_it():
    frame, start = clean(), pd.Timestamp("2012-01-01") + pd.to_timedelta(ROWS * 3, "D")
    relapsed = RNG.random(200) < 0.5
    day = start + pd.to_timedelta((frame["time"] * RNG.random(200)).round().to_numpy(), "D")
    frame = frame.assign(begun=start, seen=day.where(relapsed), flag=1 * relapsed)
    assert pasted(refused("prepare", *saved(frame))) == ["data.drop=[flag]"]


@pytest.mark.parametrize(
    "column",
    [
        1 * ((clean()["time"] <= 365) & (clean()["event"] == 1)),
        pd.cut(clean()["time"], [0, 200, 700, 9999], labels=["corto", "medio", "largo"]),
        clean()["event"].mask(ROWS % 25 == 0, 1 - clean()["event"]),
        np.where((clean()["event"] == 1) ^ (ROWS % 40 == 0), "Klinik", None),
        np.floor(2005.5 + ROWS % 8 + clean()["time"] / 365),
    ],
    ids=["died in a year", "bands of time", "nearly the status", "nearly only for the dead", "last year"],
)
def test_a_column_derived_from_the_outcome_is_never_fitted_silently(column):
    result = invoked("prepare", *saved(clean().assign(first_year=2005 + ROWS % 8, x=column)))
    assert 'part of the outcome: "x"' in result.output or "data.drop=[x]" in result.output


def test_a_status_is_left_out_even_when_its_time_was_dropped():
    simulation = planted.honest(0, 600)
    source = *saved(planted.earlier_endpoint(simulation)), "data.time=t", "data.event=e"
    assert list(prepared(*source, "data.drop=[v1]").remarks.left_out) == ["v2"]


def test_a_leak_that_is_forced_in_is_named_in_every_conclusion():
    source = saved(clean().assign(cause=np.where(clean()["event"], "cancer", "")))
    survcli("train", *source, *COX, *QUICK, "data.features=[age,cause]", "--out", "run")
    survcli("evaluate", "run", "--out", "again")
    for run in ("run", "again"):
        assert '"cause" is filled only for patients who had the event' in read_json(f"{run}/run.json")["conclusion"]


def test_age_at_entry_is_not_dropped_as_a_leak():
    frame = clean().assign(time=clean()["age"] + clean()["time"] / 365)
    message = refused("prepare", *saved(frame))
    assert "data.entry" in message
    assert prepared(*saved(frame), *pasted(message)).cohort.entry == approx(clean()["age"])


def test_all_problems_come_in_one_message_whose_line_resolves_them():
    frame = clean().assign(event=clean()["event"] + 1, months=clean()["time"] / 30)
    frame = frame.assign(age=frame["age"].mask(ROWS < 4, 999), marker=frame["marker"].mask(ROWS > 195, -9))
    source = saved(pd.concat([named(frame).assign(PARAM=each) for each in ("OS", "PFS")]))
    message = refused("prepare", *source, "data.missing=[n.k.]")
    assert "5 problems" in message
    found = prepared(*source, *pasted(message))
    assert "n.k." in " ".join(pasted(message))
    assert (len(found.cohort), found.cohort.event.sum()) == (200, 135)
    assert found.cohort.covariates[["age", "marker"]].isna().sum().tolist() == [4, 4]


def test_a_pasted_line_survives_the_shell():
    frame = clean().rename(columns={"age": "patient's age, (years)"})
    frame.iloc[:4, 2] = 999
    found = prepared(*saved(frame), *pasted(refused("prepare", *saved(frame))))
    assert found.cohort.covariates.iloc[:, 0].isna().sum() == 4


@pytest.mark.parametrize("name", ["eid", "f.eid", "cases.submitter_id", "Patienten-Nr.", "ID пациента", "Kennung"])
def test_copies_of_patients_count_once_under_any_id(name):
    frame = named(name=name)
    found = prepared(*saved(pd.concat([frame, frame[:70]]).sample(frac=1, random_state=0)))
    assert_clean(found)
    assert "270 rows repeat the outcomes of 200 patients" in found.remarks.alerts[0]


def test_copies_without_an_id_count_once():
    assert_clean(prepared(*saved(pd.concat([clean(), clean()[:70]]))))


@pytest.mark.parametrize(
    ("second", "mentions"),
    [
        (clean().assign(kind=2, time=clean()["time"] // 2), "data.where=[kind=1]"),
        (clean().assign(kind=1, marker=clean()["marker"] + 1), 'apart from "marker"'),
        (clean().assign(kind=1, time=clean()["time"] + 7), "apart from the outcome"),
    ],
)
def test_repeated_patients_are_noticed_without_an_id(second, mentions):
    frame = pd.concat([clean().assign(kind=1), second]).assign(weight=np.tile(RNG.integers(50, 99, 200), 2))
    assert mentions in refused("prepare", *saved(frame))


def test_an_id_on_each_patients_first_row_only_is_refused():
    frame = pd.concat([named(), clean().assign(marker=1.0)]).sort_index(kind="stable")
    assert '"patient_id" (data.id) is blank in data rows 2, 4' in refused("prepare", *saved(frame))


def test_sites_that_number_their_own_patients():
    found = prepared(*saved(clean().assign(site=np.repeat(["A", "B"], 100), id=ROWS % 100)))
    assert found.cohort.ids[[0, 100]].tolist() == ["A/0", "B/0"]


@pytest.mark.parametrize("by", ["barcode", "label"])
def test_a_tumour_sample_is_preferred_to_normal_tissue(by):
    tumour = clean().assign(sample=[f"TCGA-AB-{row:04}-01A" for row in ROWS], tissue="Primary Tumor")
    normal = tumour[:80].assign(marker=1.0, sample=tumour["sample"].str.replace("-01A", "-11A"), tissue="Normal")
    frame = pd.concat([normal, tumour])
    frame = frame.drop(columns="tissue") if by == "barcode" else frame.assign(sample=frame["sample"].str[5:12])
    found = prepared(*saved(frame), "data.drop=[tissue]" if by == "label" else "data.drop=[]")
    assert_clean(found)


def test_merged_samples_do_not_depend_on_the_order_of_rows():
    frame = named()
    rows = pd.concat([frame.assign(marker=frame["marker"] + shift, drug=drug) for shift, drug in ((-1, "a"), (1, "b"))])
    for seed in (0, 1):
        found = prepared(*saved(rows.sample(frac=1, random_state=seed)))
        markers = pd.Series(found.cohort.covariates["marker"].to_numpy(), found.cohort.ids)
        assert markers[frame["patient_id"]].tolist() == approx(frame["marker"].tolist())
        assert "drug" in found.remarks.left_out


def test_visits_are_not_averaged():
    frame = named()
    rows = pd.concat([frame.assign(day=day, marker=frame["marker"] + day / 1000) for day in range(0, 2000, 200)])
    source = saved(rows[rows["day"] < rows["time"]])
    assert pasted(refused("prepare", *source)) == ["data.where=[day=0]"]
    assert_clean(prepared(*source, "data.where=[day=0]", "data.drop=[day]"))


def test_paired_organs_keep_both_rows_in_one_split():
    found = prepared(*saved(clean().assign(patient=ROWS // 2, eye=np.resize(["left", "right"], 200))))
    assert len(found.cohort) == 200
    assert pd.Series(found.roles).groupby(ROWS // 2).nunique().max() == 1
    assert "paired organs" in found.remarks.alerts[0]


def test_a_patient_cannot_die_twice():
    source = *saved(clean().rename(columns={"event": "died"}).assign(patient=ROWS // 2)), "data.event=died"
    assert "dies twice" in refused("prepare", *source)
    assert len(prepared(*source, "data.trust=[patient]").cohort) == 200


def test_two_outcomes_for_one_patient_are_named():
    frame = pd.concat([named(), named()], ignore_index=True)
    frame.loc[207, "time"] += 30
    assert "P007, in data rows 8 and 208" in refused("prepare", *saved(frame))


@pytest.mark.parametrize("layout", ["no id", "dates", "running status"])
def test_intervals_are_refused_however_they_are_written(layout):
    frame = named()
    first = frame.assign(begin=0, time=frame["time"] // 2, event=0)
    rows = pd.concat([first, frame.assign(begin=first["time"])], ignore_index=True)
    keys = []
    if layout == "dates":
        rows = rows.assign(
            **{name: pd.Timestamp("2010") + pd.to_timedelta(rows[name], "D") for name in ("begin", "time")}
        )
        keys = ["data.start=begin"]
    rows = rows.drop(columns={"no id": ["patient_id"], "running status": ["begin"]}.get(layout, []))
    assert "intervals of follow-up" in refused("prepare", *saved(rows), *keys)


@pytest.mark.parametrize(
    ("name", "code", "rows"),
    [("age", 999, 1), ("age", -3, 2), ("marker", 99.9, 3), ("marker", -99, 5), ("time", 99999, 4), ("event", 9, 4)],
)
def test_a_code_is_named_and_can_be_declared_or_trusted(name, code, rows):
    source = *saved(clean().assign(**{name: clean()[name].mask(rows > ROWS, code)})), "data.event_value=1"
    assert pasted(refused("prepare", *source))[0].removesuffix("]").removesuffix(".0") == f"data.missing=[{name}={code}"
    found = prepared(*source, f"data.missing=[{name}={code}]").cohort
    assert 200 - len(found) + found.covariates.isna().sum().sum() == rows
    assert len(prepared(*source, f"data.trust=[{name}]").cohort) == 200


@pytest.mark.parametrize(
    "column",
    [
        np.append(RNG.integers(40, 98, 198), [99, 99]),
        np.resize([-1, 0, 1], 200),
        np.resize([-2, -1, 0, 1, 2], 200),
        np.resize([-1, 1], 200),
        np.resize([6, 7, 7, 8, 9], 200),
        np.append(RNG.integers(0, 1500, 199), 999),
        np.where(ROWS % 2, 0, RNG.integers(60, 71, 200)),
    ],
)
def test_ordinary_values_are_not_codes(column):
    assert prepared(*saved(clean().assign(x=column))).cohort.covariates["x"].tolist() == column.tolist()


@pytest.mark.parametrize("spelling", ["%d/%m/%y", "%d-%b-%y", "%d%b%y"])
def test_two_digit_years_are_not_in_the_future(spelling):
    start = pd.Timestamp("1955-06-13") + pd.to_timedelta(ROWS * 80, "D")
    end = start + pd.to_timedelta(clean()["time"].to_numpy(), "D")
    source = saved(clean().assign(start=start.strftime(spelling), time=end.strftime(spelling)))
    assert prepared(*source, "data.start=start").cohort.time.tolist() == clean()["time"].tolist()


def test_a_date_of_death_for_the_living_is_refused():
    filled = (clean()["event"] == 1) | (ROWS == 2)
    dates = (pd.Timestamp("2015") + pd.to_timedelta(clean()["time"], "D")).where(filled)
    source = saved(clean().assign(event=clean()["event"].map({0: "Alive", 1: "Dead"}), date_of_death=dates))
    assert '"date_of_death" is filled, in data row 3' in refused("prepare", *source)


def test_a_cause_of_death_for_the_censored_suggests_a_reversed_coding():
    frame = clean().assign(event=1 - clean()["event"], cause_of_death=np.where(clean()["event"], "C50", None))
    assert pasted(refused("prepare", *saved(frame))) == ["data.event_value=0"]


def test_where_compares_dates():
    frame = clean().assign(seen=pd.date_range("2010-12-01", periods=200).strftime("%d/%m/%Y"))
    assert len(prepared(*saved(frame), "data.where=[seen>=2011-01-01]").cohort) == 169


def test_events_that_pile_up_on_the_last_day_suggest_a_reversed_coding():
    frame = clean().assign(time=clean()["time"].clip(upper=900), event=1 * (clean()["time"] >= 900))
    assert pasted(refused("prepare", *saved(frame))) == ["data.event_value=0"]


def test_where_keeps_the_rows_that_meet_every_condition():
    frame = clean()
    found = prepared(*saved(frame), "data.where=[stage=i,stage=II,age>=50,sex!=M]").cohort
    assert found.ids.astype(int).tolist() == [
        row + 1 for row in frame.query("stage != 'III' and age >= 50 and sex == 'F'").index
    ]
    with pytest.raises(InputError, match='no value "IV"'):
        prepared(*saved(frame), "data.where=[stage=IV]")


def test_joined_tables_are_matched_by_id_and_read_by_their_own_conventions():
    frame = clean().assign(patient_id=[f"{row:04}" for row in ROWS])
    genes = pd.DataFrame({"key": ROWS, "TP53": ROWS / 8 + 1.001, "age": ROWS % 7})[10:].sample(frac=1, random_state=0)
    genes.to_csv("genes.csv.gz", sep=";", decimal=",", index=False)
    found = prepared(*saved(frame), "data.join=[genes.csv.gz]")
    assert list(found.cohort.covariates) == [*BASELINE, "TP53", "age (genes.csv.gz)"]
    assert found.cohort.covariates["TP53"].tolist() == approx(
        np.where(ROWS < 10, np.nan, ROWS / 8 + 1.001), nan_ok=True
    )
    assert [found.schema.columns[name].block for name in ("age", "TP53")] == [None, "genes.csv.gz"]

    survcli("train", *saved(frame), "data.join=[genes.csv.gz]", *COX, *QUICK, "--out", "run")
    assert "data.join=[genes.csv.gz]" in refused("predict", "run", "cohort.csv")
    survcli("predict", "run", "cohort.csv", "data.join=[genes.csv.gz]", "--out", "risks.csv")
    assert pd.read_csv("risks.csv")["risk"].tolist() == approx(pd.read_csv("run/predictions.csv")["risk"].tolist())
    genes[5:].to_csv("genes.csv.gz", index=False)
    assert "Already" not in survcli("prepare", *saved(frame), "data.join=[genes.csv.gz]", "split=none")


@pytest.mark.parametrize(
    ("genes", "cause"),
    [
        (pd.DataFrame({"id": ["P001", "P001"], "x": [1, 2]}), "several different rows for P001"),
        (pd.DataFrame({"id": ["Q1", "Q2"], "x": [1, 2]}), "no id in"),
        (pd.DataFrame({"gene": ["TP53", "MYC"], "P001": [1, 2], "P002": [3, 4]}), "Transpose"),
    ],
)
def test_a_table_that_cannot_be_joined(genes, cause):
    genes.to_csv("genes.csv", index=False)
    assert cause in refused("prepare", *saved(named()), "data.join=[genes.csv]")


def test_informative_blanks_among_numbers_get_their_true_hazard_ratio():
    blank, x = RNG.random(4000) < 0.3, RNG.standard_normal(4000)
    frame = pd.DataFrame({"time": RNG.exponential(np.exp(-np.where(blank, 1, 0.5 * x))), "event": 1})
    table = trained(*saved(frame.assign(x=np.where(blank, np.nan, x))), *COX, "model.missing=indicator").tables[
        "coefficients"
    ]
    assert table["term"].tolist() == ["x", "x=(missing)"]
    assert table["coef"].tolist() == approx([0.5, 1], abs=0.1)


@pytest.mark.parametrize(
    "model", [("model=linear",), ("trainer.max_epochs=20",), ("model=linear", "loss=logistic_hazard")]
)
def test_matched_pairs_stay_whole_and_lend_no_outcome_to_their_curves(model):
    rng, pair = np.random.default_rng(0), np.arange(1000) // 2
    x = rng.standard_normal(1000)
    failure = rng.exponential(np.exp(-0.5 * x - rng.standard_normal(500)[pair]))
    results = trained(
        *saved(pd.DataFrame({"time": failure, "event": 1, "x": x, "pair": pair})), "data.strata=pair", *model
    )
    assert results.predictions.groupby("stratum", observed=True)["split"].nunique().max() == 1
    for role in ("val", "test"):
        assert results.metrics[role]["ibs"] == approx(results.metrics[role]["ibs_km"], abs=0.03)
    lower, upper = results.metrics["test"]["c_index_ci"]
    pairs, c_index = results.metrics["test"]["n"] / 2, results.metrics["test"]["c_index"]
    assert upper - lower == approx(4 * np.sqrt(c_index * (1 - c_index) / pairs), rel=0.4)
    assert not any("training rows lack" in note for note in results.notes)
