"""Formats that declare their types, labels and missing codes, and archives."""

import gzip
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from pytest import approx

import survcli
from survcli.cohort import Remarks
from survcli.data.table.layout import Layout
from survcli.data.table.outcomes import read_outcome
from survcli.data.table.read.files import read_frame
from survcli.errors import InputError
from tests.support import CASES, QUICK, ROOT, clean, prepared, saved, table

TYPED = ROOT / "tests/typed"


def levels(cohort, name):
    return list(cohort.covariates[name].cat.categories)


def coded():
    """The clean table as SPSS and Stata hold it, and its value labels."""
    frame = clean().assign(sex=1 + (clean()["sex"] == "M"), stage=clean()["stage"].map({"III": 1, "II": 2, "I": 3}))
    frame.loc[:5, "age"] = 999
    labels = {"event": {0: "lebend", 1: "verstorben"}, "sex": {1: "F", 2: "M"}, "stage": {1: "III", 2: "II", 3: "I"}}
    return frame, labels


def test_a_dataframes_categories_keep_their_levels_and_order():
    site = pd.Categorical(np.resize([30, 10, 20], 200), [30, 10, 20])
    frame = clean().assign(
        site=site, ward=np.resize(["1", "2", "4", "4"], 200), region=pd.Categorical(np.resize(["NA", "b"], 200))
    )
    run = survcli.train(frame, *QUICK, time="time", event="event", model="linear", split="none")
    assert run.tables["coefficients"]["term"].tolist()[-5:] == ["site=10", "site=20", "ward=2", "ward=4", "region=b"]
    as_numbers = frame.assign(site=np.asarray(site, float))
    assert run.predict(as_numbers)["risk"].tolist() == approx(run.predictions["risk"].tolist())


def test_typed_numbers_are_not_read_again_as_text():
    dose = np.resize([1.383, 614, 2.125, 730], 200)
    clean().assign(dose=dose, site=pd.Categorical(np.resize([1, 2, 3], 200))).to_parquet("cohort.parquet")
    cohort = prepared(*table("cohort.parquet")).cohort
    assert cohort.covariates["dose"].tolist() == dose.tolist()
    assert levels(cohort, "site") == ["1", "2", "3"]


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_value_labels_and_declared_missing_codes(suffix):
    frame, labels = coded()
    if suffix == "sav":
        pyreadstat.write_sav(frame, "cohort.sav", variable_value_labels=labels, missing_ranges={"age": [999]})
    else:
        frame.to_stata("cohort.dta", write_index=False, value_labels=labels | {"age": {999: "unknown"}})
    for keys in ([], ["data.event_value=1"], ["data.event_value=verstorben"]):
        cohort = prepared(*table(f"cohort.{suffix}"), *keys).cohort
        assert cohort.event.tolist() == (clean()["event"] == 1).tolist()
    assert levels(cohort, "stage") == ["III", "II", "I"]
    assert cohort.covariates["stage"].tolist() == clean()["stage"].tolist()
    assert cohort.covariates["age"].isna().tolist() == (frame["age"] == 999).tolist()


def test_a_model_of_a_labelled_file_takes_labels_or_codes():
    frame, labels = coded()
    pyreadstat.write_sav(frame[6:], "cohort.sav", variable_value_labels=labels)
    run = survcli.train("cohort.sav", *QUICK, "split=none", time="time", event="event", model="linear")
    for new in (frame[6:], clean()[6:]):
        assert run.predict(new)["risk"].tolist() == approx(run.predictions["risk"].tolist())


def test_an_rds_file_brings_factors_dates_and_labels():
    cohort = prepared(*table(TYPED / "cohort.rds"), "split=none").cohort
    assert cohort.time.tolist() == clean()["time"][:60].tolist()
    assert cohort.event.tolist() == (clean()["event"][:60] == 1).tolist()
    assert (levels(cohort, "stage"), levels(cohort, "grade")) == (["III", "I", "II"], ["low", "middle", "high"])
    assert cohort.covariates.isna().sum().to_dict() == {"age": 1, "sex": 0, "stage": 0, "marker": 0, "grade": 15}


@pytest.mark.parametrize("name", ["cohort.rds", "cohort.sas7bdat"])
def test_typed_dates_give_durations(name):
    cohort = prepared(*table(TYPED / name, "end"), "data.start=start", "data.features=age", "split=none").cohort
    assert cohort.time.tolist() == clean()["time"][:60].tolist()


def test_a_sas_transport_file():
    pyreadstat.write_xport(clean(), "adtte.xpt")
    assert prepared(*table("adtte.xpt")).cohort.covariates.equals(prepared(*saved(clean())).cohort.covariates)


def test_archives():
    expected = prepared(*saved(clean())).cohort.covariates
    clean().to_parquet("cohort.parquet")
    Path("cohort.parquet.gz").write_bytes(gzip.compress(Path("cohort.parquet").read_bytes()))
    with zipfile.ZipFile("export.zip", "w") as archive:
        archive.write(CASES / "clean.csv", "export/cohort.csv")
        archive.writestr("README.txt", "Exported in March")
        archive.writestr("__MACOSX/export/._cohort.csv", "\0")
    for name in ("cohort.parquet.gz", "export.zip"):
        assert prepared(*table(name)).cohort.covariates.equals(expected)

    with zipfile.ZipFile("export.zip", "a") as archive:
        archive.writestr("drugs.csv", "drug,dose\n")
    with pytest.raises(InputError, match=r"data\.sheet=export/cohort\.csv"):
        prepared(*table("export.zip"))
    assert prepared(*table("export.zip"), "data.sheet=export/cohort.csv").cohort.covariates.equals(expected)


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", ("возраст", "женский", "мужской")),
        ("cp1250", ("płeć", "kobieta", "mężczyzna")),
        ("cp1252", ("año", "Mujer", "Varón")),
        ("cp1252", ("creat µmol/L", "F", "M")),
        ("cp932", ("年齢", "女性", "男性")),
    ],
)
def test_labels_in_other_encodings(encoding, words):
    frame = clean().rename(columns={"age": words[0]}).replace({"F": words[1], "M": words[2]})
    frame.to_csv("export.csv", index=False, encoding=encoding)
    cohort = prepared(*table("export.csv")).cohort
    assert {cohort.covariates.columns[0], *levels(cohort, "sex")} == set(words)


def cells(file, name, **options):
    return read_frame(file, [], **options).text(name).to_pylist()


def test_stata_dates_are_dates_in_any_display_format():
    first, second = (prepared(*table(TYPED / f"date_format{end}.dta", "days", "died")).cohort for end in ("", "_plain"))
    assert first.covariates.equals(second.covariates)
    assert "ct_scan" not in first.covariates


@pytest.mark.parametrize(
    ("suffix", "display", "number", "shown"),
    [
        ("dta", "%tdDD/NN/CCYY", 20305, "2015-08-05"),
        ("dta", "%tC", 20305 * 864e5 + 36e5, "2015-08-05 01:00:00"),
        ("dta", "%tm", 12 * 56, "2016-01-01"),
        ("dta", "%9.0g", 20305, "20305"),
        ("xpt", "WORDDATE18.", 20305, "2015-08-05"),
        ("xpt", "MONYY7.", 20305, "2015-08-05"),
        ("xpt", "EURDFDD10.", 20305, "2015-08-05"),
        ("xpt", "DATETIME20.", 20305 * 86400, "2015-08-05"),
        ("xpt", "TIME8.", 36 * 3600, "1.5"),
        ("xpt", "DOLLAR8.", 20305, "20305"),
        ("sav", "EDATE10", 13_658_112_000, "2015-08-05"),
        ("sav", "DTIME11", 36 * 3600, "1.5"),
    ],
)
def test_a_display_format_says_what_a_number_is(suffix, display, number, shown):
    write = {"dta": pyreadstat.write_dta, "xpt": pyreadstat.write_xport, "sav": pyreadstat.write_sav}[suffix]
    write(pd.DataFrame({"x": [number, np.nan], "y": [1.0, 2.0]}), f"x.{suffix}", variable_format={"x": display})
    assert cells(f"x.{suffix}", "x") == [shown, ""]


@pytest.mark.parametrize(
    ("file", "name", "first"),
    [
        ("addNA", "g", ["a", "", "a"]),
        ("classes", "left.status", ["exact", "left"]),
        ("classes", "states.status", ["censored", "pcm", "death"]),
        ("classes", "lt", ["2012-03-01 10:30:00", "", "2012-12-31"]),
        ("cp1252", "site", ["Zürich", "Bern"]),
        ("haven", "gi", ["", "m", "f"]),
        ("haven", "gc", ["F"]),
        ("infdate", "dx", ["2012-03-01", "2012-03-02", ""]),
        ("int64", "mrn", ["3000010001", "3000010002"]),
        ("named_lookup", "site", ["North", "South"]),
        ("scale", "age_z", ["-0.8067412438206213"]),
        ("surv", "y.time", ["460", "79"]),
        ("tz", "dxct", ["2012-03-01", "2012-03-02"]),
    ],
)
def test_the_classes_of_r(file, name, first):
    assert cells(TYPED / f"{file}.rds", name)[: len(first)] == first


def test_a_left_censored_surv_gives_bounds():
    layout = Layout(time="left.time", event="left.status")
    values = layout.values(layout.open(TYPED / "classes.rds", []), Remarks())
    outcome = read_outcome(values, layout, Remarks())[0]
    assert (outcome.last_free.tolist(), outcome.time.tolist(), outcome.event.all()) == ([5, 0, 7], [5, 6, 7], True)


def test_a_statistical_file_is_read_in_the_encoding_given():
    with pytest.raises(InputError, match=r"data\.encoding=cp1252"):
        cells(TYPED / "latin1.xpt", "SITE")
    assert cells(TYPED / "latin1.xpt", "SITE", encoding="cp1252")[1] == "München"


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_date_with_a_time_zone_stays_on_its_day(suffix):
    days, start = clean()["time"].round(), pd.Timestamp("2012-03-01") + pd.to_timedelta(clean().index, "D")
    end = (start + pd.to_timedelta(days, "D")).dt.tz_localize("Europe/Berlin")
    frame = clean().drop(columns="time").assign(start=start, end=end)
    getattr(frame, f"to_{suffix}")(f"cohort.{suffix}", index=False)
    assert prepared(*table(f"cohort.{suffix}", "end"), "data.start=start").cohort.time.tolist() == days.tolist()


def test_a_strict_workbook_is_refused_by_name():
    clean().to_excel("plain.xlsx", index=False)
    usual, strict = b"http://schemas.openxmlformats.org/", b"http://purl.oclc.org/ooxml/"
    with zipfile.ZipFile("plain.xlsx") as plain, zipfile.ZipFile("strict.xlsx", "w") as book:
        for name in plain.namelist():
            content = plain.read(name)
            for part, end in ((b"spreadsheetml", b"/main"), (b"officeDocument", b"/relationships")):
                content = content.replace(usual + part + b"/2006" + end, strict + part + end)
            book.writestr(name, content)
    with pytest.raises(InputError, match="Strict Open XML"):
        prepared(*table("strict.xlsx"))
