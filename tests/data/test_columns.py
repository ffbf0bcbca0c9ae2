"""What each column of a table is taken to mean."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from survcli.cohort import Remarks
from survcli.data.encoder import CovariateEncoder
from survcli.errors import InputError
from tests.support import clean, prepared, saved, shared, table

RNG = np.random.default_rng(0)
ROWS = np.arange(200)


def coded(name, censored, event):
    frame = clean()
    status = np.where(frame.pop("event"), event, censored)
    return *saved(frame.assign(**{name: status})), f"data.event={name}"


def encoded(frame, *arguments):
    """The terms, and the columns left out."""
    cohort = prepared(*saved(frame), "split=none", *arguments)
    return CovariateEncoder.fit(cohort.cohort.covariates, cohort.remarks).term_names, cohort.remarks.left_out


@pytest.mark.parametrize(
    "coding",
    [
        ("status", "FALSE", "TRUE"),
        ("died", "No", "Yes"),
        ("vital_status", "Alive", "Deceased"),
        ("DFS_STATUS", "0:DiseaseFree", "1:Recurred/Progressed"),
        ("censor", "censored", "event"),
        ("survival_status", 0, 1),
        ("first_event", "None", "Relapse"),
    ],
)
def test_evident_event_codings(coding):
    found = prepared(*coded(*coding))
    assert found.cohort.event.tolist() == (clean()["event"] == 1).tolist()
    assert f"{coding[2]} is an event (135 rows)" in found.remarks.notes[0]


@pytest.mark.parametrize(
    "coding",
    [
        ("status", 2, 1),
        ("CNSR", 1, 0),
        ("is_censored", "TRUE", "FALSE"),
        ("alive", "yes", "no"),
        ("state", "A", "B"),
        ("relapse_free", 1, 0),
        ("isCens", 1, 0),
        ("Survival status", "Yes", "No"),
        ("OS", "1:Alive with disease", "0:Died of disease"),
    ],
)
def test_other_event_codings_must_be_declared(coding):
    advice = r"Set data\.event_value to A or B [^\n]*$" if coding[0] == "state" else r"data\.event_value="
    with pytest.raises(InputError, match=advice):  # nothing favours A or B, so there is no line to paste
        prepared(*coded(*coding))
    found = prepared(*coded(*coding), f"data.event_value={coding[2]}")
    assert found.cohort.event.tolist() == (clean()["event"] == 1).tolist()


def test_an_event_value_that_is_absent_is_refused():
    with pytest.raises(InputError, match=r"no events coded dead: it holds 0 \(65 rows\) and 1"):
        prepared(*saved(clean()), "data.event_value=dead")


def test_blanks_for_the_censored_are_not_dropped():
    with pytest.raises(InputError, match="missing_outcome=censored"):
        prepared(*coded("status", "", "1"))
    assert len(prepared(*coded("status", "", "1"), "data.missing_outcome=censored").cohort) == 200


def test_times_that_only_the_dead_have_are_not_dropped():
    frame = clean()
    frame = frame.assign(
        time=frame["time"].where(frame["event"] == 1), contact=frame["time"].where(frame["event"] == 0)
    )
    with pytest.raises(InputError, match=r"bias the cohort.*\n.*data\.censor_time"):
        prepared(*saved(frame))
    assert prepared(*saved(frame), "data.censor_time=contact").cohort.time.tolist() == clean()["time"].tolist()


def dated(spelling, first_days=ROWS * 9):
    frame = clean()
    start = pd.Timestamp("2009-01-01") + pd.to_timedelta(first_days, "D")
    end = start + pd.to_timedelta(frame["time"].to_numpy(), "D")
    return frame.assign(entry=start.strftime(spelling), time=end.strftime(spelling))


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d",
        "%d/%m/%Y",
        "%m/%d/%y",
        "%d.%m.%Y",
        "%d%b%Y",
        "%d-%b-%y",
        "%B %d, %Y",
        "%Y%m%d",
        "%Y/%m/%d 00:00",
        "%d%b%Y:00:00:00",
    ],
)
def test_durations_from_dates(spelling):
    cohort = prepared(*saved(dated(spelling)), "data.start=entry").cohort
    assert cohort.time.tolist() == clean()["time"].tolist()
    assert "entry" not in cohort.covariates


def test_the_order_of_day_and_month_is_not_guessed():
    frame = clean().assign(entry="01/02/2010", time=[f"{row % 12 + 1}/03/2010" for row in ROWS])
    with pytest.raises(InputError, match=r"data\.date_order"):
        prepared(*saved(frame), "data.start=entry")
    assert prepared(*saved(frame), "data.start=entry", "data.date_order=dmy").cohort.time[0] == 28


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%Y%m%d"])
def test_dates_give_times_in_the_unit_asked_for(spelling):
    cohort = prepared(*saved(dated(spelling)), "data.start=entry", "data.time_unit=years").cohort
    assert cohort.time == approx(clean()["time"] / 365.25)


@pytest.mark.parametrize("cell", ["2010-02-30", "March 2011", "soon", "9999-12-31"])
def test_a_broken_date_is_named(cell):
    frame = dated("%Y-%m-%d")
    frame.loc[4, "time"] = cell
    with pytest.raises(InputError, match=f'row 5 \\("{cell}"\\)'):
        prepared(*saved(frame), "data.start=entry")


@pytest.mark.parametrize(
    "labels",
    [
        ["None", "Mild", "Severe"],
        ["NA", "EU", "APAC"],
        ["-", "+"],
        ["None", "1", "2"],
        ["Unknown", "Yes"],
        ["AA", "Aa", "aa"],
    ],
)
def test_real_labels_are_neither_missing_nor_merged(labels):
    column = prepared(*saved(clean().assign(kind=np.resize(labels, 200)))).cohort.covariates["kind"]
    assert column.tolist() == np.resize(labels, 200).tolist()


def test_text_among_measurements_is_named_and_can_be_declared_missing():
    frame = clean().astype({"marker": str})
    frame.loc[[2, 7], "marker"] = "<2.5", "999.0"  # a bound among the exact values
    with pytest.raises(InputError, match=r'"marker".*row 3 \("<2.5"\)'):
        prepared(*saved(frame))
    assert prepared(*saved(frame), "data.missing=[<2.5,999]").cohort.covariates["marker"].isna().sum() == 2


def test_numeric_codes_become_categories_on_request():
    terms, _ = encoded(clean().assign(site=ROWS % 3 * 5), "data.categorical=site", "data.reference=site=5")
    assert terms[-2:] == ["site=0", "site=10"]


def test_ids_stay_text():
    ids = [f"{row:05}" for row in ROWS[:-2]] + ["1e3", "NA"]
    assert prepared(*saved(clean().assign(code=ids)), "data.id=code").cohort.ids.tolist() == ids


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("barcode", [f"TCGA-{row}" for row in ROWS]),
        ("X", RNG.permutation(200) + 1),
        ("StudyID", RNG.choice(10**6, 200, replace=False)),
        ("diagnosed", pd.date_range("2010-01-01", periods=200).strftime("%d/%m/%Y")),
        ("age_months", clean()["age"] * 12 + 6),
        ("marker_rounded", (-clean()["marker"] / 7).round(6)),
        ("male", 1 * (clean()["sex"] == "M")),
        ("name", [f"Patient {min(row, 198)}" for row in ROWS]),
        ("other_specify", [f"remark {row}" if row < 8 else "" for row in ROWS]),
        ("operated", pd.date_range("2010-01-01", periods=200).strftime("%Y%m%d")),
        ("set", np.resize(["train", "test"], 200)),
        ("comment", [f"seen by nurse {row // 2}" for row in ROWS]),
    ],
)
def test_useless_columns_are_left_out_by_name(name, column):
    terms, left_out = encoded(clean().assign(**{name: column}))
    assert list(left_out) == [name]
    assert terms == encoded(clean())[0]


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("lipid", RNG.choice(10**5, 200, replace=False)),
        ("ID1", RNG.random(200)),
        ("site_id", ROWS % 4),
        ("age_squared", clean()["age"] ** 2),
        ("shock", 1 * (clean()["time"].where(clean()["event"] == 1) < 200) * (ROWS % 2)),
    ],
)
def test_ordinary_columns_are_kept(name, column):
    assert name in encoded(clean().assign(**{name: column}))[0]


@pytest.mark.parametrize("name", ["patient_id", "study_id", "Hospital Number"])
def test_a_repeating_id_keeps_patients_together_unasked(name):
    found = prepared(*saved(clean().assign(**{name: ROWS // 2})))
    assert pd.Series(found.roles).groupby(ROWS // 2).nunique().max() == 1
    assert name not in found.cohort.covariates


def test_covariates_on_other_rows_than_the_outcome_are_not_lost_silently():
    frame = clean().assign(record_id=ROWS)
    with pytest.raises(InputError, match="age, sex, stage and marker are filled only in rows that have no outcome"):
        prepared(*saved(pd.concat([frame.drop(columns=["time", "event"]), frame[["record_id", "time", "event"]]])))


def test_measurements_mostly_below_a_limit_are_not_taken_for_categories():
    with pytest.raises(InputError, match=r"<0\.01"):
        prepared(*saved(clean().assign(troponin=np.where(ROWS % 3, "<0.01", ROWS / 100))))


@pytest.mark.parametrize(
    "leak",
    [
        np.log1p(clean()["time"]),
        1 - clean()["event"],
        np.where(clean()["event"], np.resize(["cancer", "heart"], 200), "none"),
    ],
)
def test_a_restated_outcome_is_refused_unless_named(leak):
    source = saved(clean().assign(extra=leak))
    with pytest.raises(InputError, match=r"data\.drop=\[extra\]"):
        prepared(*source)
    assert list(prepared(*source, "data.features=[age,extra]").cohort.covariates) == ["age", "extra"]


@pytest.mark.parametrize(
    ("file", "time", "arguments", "covariates"),
    [("lung", "time", ["data.event_value=2"], 8), ("veteran", "time", [], 6), ("gbsg", "rfstime", [], 8)],
)
def test_rs_own_exports_pass_every_check(file, time, arguments, covariates):
    found = prepared(*table(shared(f"r-survival/{file}.csv"), time, "status"), *arguments)
    assert found.cohort.covariates.shape[1] == covariates


def test_preprocessing_is_learned_from_the_rows_it_is_given():
    train = pd.DataFrame({"x": [1, 2, 9, np.nan], "kind": pd.Categorical(["b", "b", "a", None], ["a", "b", "c"])})
    encoder = CovariateEncoder.fit(train, Remarks())
    new = pd.DataFrame({"kind": pd.Categorical(["c", None, "A"]), "x": [np.nan, 100, 2]})
    filled, is_b = np.array([1, 2, 9, 2]), np.array([1, 1, 0, 1])
    expected = [(np.array([2, 100, 2]) - filled.mean()) / filled.std(), (np.array([1, 1, 0]) - 0.75) / is_b.std()]
    assert encoder.transform(new) == approx(np.transpose(expected))
