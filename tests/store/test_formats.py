"""Run folders that each version of the model's format wrote, on simulated patients. Never regenerate them."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from pytest import approx

from survcli import tags
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.settings import Settings
from survcli.store import formats
from tests.support import QUICK, ROOT, clean, read_json, refused, saved, survcli

FORMATS = ROOT / "tests/formats"


def assert_scored_alike(run, again):
    """Earlier versions also scored horizons with fewer than ten patients at risk."""
    before, after = (read_json(f"{each}/metrics.json")["test"] for each in (run, again))
    if isinstance(before.get("brier"), dict) and before["brier"].keys() != after["brier"].keys():
        time = pd.read_csv(run / "predictions.csv").query("split == 'test'")["time"]
        kept = [key for key in before["brier"] if (time > float(key)).sum() >= 10]
        for name in ("auc", "brier", "brier_km", "observed_expected"):
            before[name] = {key: before[name][key] for key in kept}
        for name in ("uno_c", "uno_tau", "ibs", "ibs_km"):
            del before[name]
    before, after = (pd.json_normalize(each).select_dtypes("number") for each in (before, after))
    if run.name == "ensemble":  # rounding gave two equal patients different risks, which now count as tied
        before = before.drop(columns=before.filter(regex="^(c_index|uno_c|auc)").columns)
    if run.name in ("deepsurv", "beran"):  # their curves cross, so the AUC now ranks each horizon's own probabilities
        rows = pd.read_csv(run / "predictions.csv").query("split == 'test'")
        for name in before.filter(like="auc."):
            by_curve = (
                SurvivalPredictions(rows.assign(risk=-rows[f"S_{name[4:]}"]))
                .scored_on(np.array([float(name[4:])]))
                .statistics()
            )
            before[name] = by_curve(np.ones((len(rows), 1)))["auc"].item()
    assert after[before.columns].to_numpy() == approx(before.to_numpy())


@pytest.mark.parametrize("run", sorted(FORMATS.glob("1/*")), ids=lambda run: run.name)
def test_a_run_of_version_1_still_predicts_and_evaluates(run):
    """These are of the first 60 rows of cases/clean.csv."""
    stored = pd.read_csv(run / "predictions.csv").query("split == 'test'")
    saved(clean().loc[stored.index], "new.csv")
    survcli("predict", run, "new.csv", "--out", "risks.csv")
    columns = stored.filter(regex="^(risk|S_)").columns
    assert pd.read_csv("risks.csv")[columns].to_numpy() == approx(stored[columns].to_numpy())

    survcli("evaluate", run, "evaluation.resamples=20", "report.word=false", "--out", "again")
    assert_scored_alike(run, "again")


@pytest.mark.parametrize("run", sorted(FORMATS.glob("[2-9]/*")), ids=lambda run: run.name)
def test_a_run_of_a_later_version_still_predicts_and_evaluates(run):
    """Each holds some new patients, as `new` or `new.csv`, and what it predicted for them."""
    survcli("predict", run, next(run.glob("new*")), "--out", "found.csv")
    expected = pd.read_csv(run / "expected.csv")
    pd.testing.assert_frame_equal(pd.read_csv("found.csv").iloc[:, : expected.shape[1]], expected, atol=1e-5, rtol=0)

    survcli("evaluate", run, "evaluation.resamples=20", "report.word=false", "--out", "again")
    assert_scored_alike(run, "again")


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_every_class_that_a_release_named_by_its_path_is_still_found(release):
    for path in (FORMATS / f"paths-{release}.txt").read_text().split():
        found = Settings.locate(path)
        assert tags.PATHS[tags.stored_name(path)] == f"{found.__module__}.{found.__name__}"


def test_every_built_in_option_has_a_tag():
    targets = re.findall(
        r"(?m)^ *_target_: (\S+)", "".join(file.read_text() for file in (ROOT / "conf").rglob("*.yaml"))
    )
    assert set(targets) <= set(tags.TAGS)


def upgraded(run):
    """Write the run's config as the refusal of it says to."""
    assert "delete select, launcher and trainer.gpu_decoding" in refused("train", "--config", run / "config.yaml")
    config = yaml.safe_load((run / "config.yaml").read_text())
    config = {name: section for name, section in config.items() if name not in ("select", "launcher")}
    config["trainer"].pop("gpu_decoding", None)
    Path("old.yaml").write_text(yaml.safe_dump(config))


@pytest.mark.parametrize("run", ["1/mlp", "2/stratified-bins", "2/beran"])
def test_an_upgraded_config_runs_again_and_no_import_path_is_stored(run):
    saved(clean()[:60])
    upgraded(FORMATS / run)
    survcli("train", "--config", "old.yaml", "data.path=cohort.csv", *QUICK, "--out", "again")
    before, after = (
        pd.read_csv(f"{each}/predictions.csv").filter(regex="^(risk|S_)") for each in (FORMATS / run, "again")
    )
    if run == "2/stratified-bins":  # a regression, which now learns from Vl too
        assert after.shape == before.shape
    else:
        pd.testing.assert_frame_equal(after, before, atol=1e-3, rtol=0)  # training in float32 differs between CPUs
    for name in ("config.yaml", "run.json", "model/model.json"):
        assert "survcli." not in Path("again", name).read_text()
    survcli("evaluate", FORMATS / run, "again", "--out", "compared")
    assert ("cost" in Path("compared/tables/runs.csv").read_text()) == ("beran" not in run)


def test_an_upgraded_config_censors_other_causes_and_subtracts_a_numeric_start():
    upgraded(FORMATS / "1/linear")
    keys = "data.path=cohort.csv", "data.event_value=1", "data.start=entered"
    keys += "data.competing=[]", "data.subtract_start=true"
    frame = clean()[:60]
    other_cause = (frame["event"] == 0) & (frame.index % 2 == 0)
    saved(
        frame.assign(event=frame["event"].mask(other_cause, 2), entered=frame.index, time=frame["time"] + frame.index)
    )
    survcli("train", "--config", "old.yaml", *keys, *QUICK, "--out", "again")
    found = pd.read_csv("again/predictions.csv")
    assert "competing" not in found
    assert found[["time", "event"]].to_numpy() == approx(frame[["time", "event"]].to_numpy())


def test_a_preparation_of_version_1_opens_without_a_schema():
    Path("prepared.json").write_text('{"format_version": 1, "notes": ["kept"]}')
    assert formats.read_json(Path("prepared.json")) == {
        "format_version": 3,
        "schema": {},
        "findings": [{"text": "kept", "severity": "remark", "code": None}],
    }
