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
