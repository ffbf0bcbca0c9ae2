"""Run folders that each format version wrote, from the first 60 rows of cases/clean.csv. Never regenerate them."""

import pandas as pd
import pytest
from pytest import approx

from tests.support import ROOT, clean, read_json, saved, survcli

RUNS = sorted((ROOT / "tests/formats").glob("*/*"))


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.name}-{run.name}")
def test_a_stored_run_still_predicts_and_evaluates(run):
    stored = pd.read_csv(run / "predictions.csv").query("split == 'test'")
    saved(clean().loc[stored.index], "new.csv")
    survcli("predict", run, "new.csv", "--out", "risks.csv")
    columns = stored.filter(regex="^(risk|S_)").columns
    assert pd.read_csv("risks.csv")[columns].to_numpy() == approx(stored[columns].to_numpy())

    survcli("evaluate", run, "--out", "again")
    assert read_json("again/metrics.json")["test"]["ibs"] == approx(read_json(run / "metrics.json")["test"]["ibs"])
