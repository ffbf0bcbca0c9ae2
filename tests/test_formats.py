"""Run folders that each version of the model's format wrote, on simulated patients. Never regenerate them."""

import pandas as pd
import pytest
from pytest import approx

from tests.support import ROOT, clean, read_json, saved, survcli

FORMATS = ROOT / "tests/formats"


@pytest.mark.parametrize("run", sorted(FORMATS.glob("1/*")), ids=lambda run: run.name)
def test_a_run_of_version_1_still_predicts_and_evaluates(run):
    """These are of the first 60 rows of cases/clean.csv."""
    stored = pd.read_csv(run / "predictions.csv").query("split == 'test'")
    saved(clean().loc[stored.index], "new.csv")
    survcli("predict", run, "new.csv", "--out", "risks.csv")
    columns = stored.filter(regex="^(risk|S_)").columns
    assert pd.read_csv("risks.csv")[columns].to_numpy() == approx(stored[columns].to_numpy())

    survcli("evaluate", run, "--out", "again")
    assert read_json("again/metrics.json")["test"]["ibs"] == approx(read_json(run / "metrics.json")["test"]["ibs"])


@pytest.mark.parametrize("run", sorted(FORMATS.glob("2/*")), ids=lambda run: run.name)
def test_a_run_of_version_2_still_predicts_and_evaluates(run):
    """Each holds some new patients, as `new` or `new.csv`, and what it predicted for them."""
    survcli("predict", run, next(run.glob("new*")), "--out", "found.csv")
    pd.testing.assert_frame_equal(pd.read_csv("found.csv"), pd.read_csv(run / "expected.csv"), atol=0.02, rtol=0)

    survcli("evaluate", run, "--out", "again")
    before, after = (
        pd.json_normalize(read_json(f"{each}/metrics.json")["test"]).select_dtypes("number") for each in (run, "again")
    )
    assert after[before.columns].to_numpy() == approx(before.to_numpy())
