"""`survcli evaluate RUN` gives what training with its keys would have given, and nothing stale."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from survcli.evaluation.section import Section
from survcli.findings import Circumstance, caveat, note
from survcli.store.contents import FinishedRun
from tests.config.test_keys import cohort, without_pictures
from tests.support import QUICK, ROOT, read_json, refused, saved, survcli

KEYS = ("evaluation.risk_groups=2", "evaluation.anticipated_r2=0.02", "evaluation.times=[5]")
EXTRAS = ("importance=true", "regression_details=true", "refits=2", "by=sex", "subgroups=[sex]", "comparator=age")
WITHOUT = ("importance=false", "regression_details=false", "refits=0", "by=null", "subgroups=[]", "comparator=null")


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    without_pictures(monkeypatch)


def keys(names):
    return [f"evaluation.{name}" for name in names]


@pytest.mark.parametrize("strata", [pytest.param("null", marks=pytest.mark.slow), "sex"])
def test_it_gives_the_report_that_training_with_its_keys_gives(strata):
    given = *saved(cohort()), "model=linear", f"data.strata={strata}", "data.features=[age,dose,sex]", *QUICK
    survcli("train", *given, KEYS[-1], *keys(EXTRAS), "--out", "full")
    survcli("train", *given, *KEYS, "--out", "wanted")
    survcli("evaluate", "full", *KEYS, *keys(WITHOUT), "--out", "again")
    found, wanted = (FinishedRun.open(Path(name)).section() for name in ("again", "wanted"))
    for name in ("findings", "methods", "scoring_methods", "figures", "metrics", "tables"):
        assert set(getattr(found, name)) == set(getattr(wanted, name))
    for name, table in wanted.tables.items():
        pd.testing.assert_frame_equal(found.tables[name], table)


@pytest.mark.slow
def test_folds_keep_enough_for_the_sample_size_but_not_for_other_risk_groups():
    survcli("train", *saved(cohort()), "model=linear", "split=kfold", "split.folds=2", *QUICK, KEYS[-1], "--out", "run")
    assert "Train with evaluation.risk_groups=2" in refused("evaluate", "run", KEYS[0])
    survcli("evaluate", "run", KEYS[1], "--out", "again")
    before, after = (pd.read_csv(f"{name}/tables/sample_size.csv") for name in ("run", "again"))
    assert after["needed"][0] > 5 * before["needed"][0]


def test_an_analysis_is_taken_out_apart_from_what_another_made_too():
    first = Section([note("Both."), caveat("Mine.")], tables={"mine": pd.DataFrame()}).made_by("first")
    left = (first + Section([note("Both.")]).made_by("second") + Section([note("Plain.")])).without("first")
    assert (left.notes, left.conclusion, dict(left.tables)) == (["Both.", "Plain."], "", {})


def test_a_released_run_gets_codes_and_loses_what_its_new_scores_contradict():
    shutil.copytree(ROOT / "tests/formats/3/blanks", "old")
    leak = 'These covariates were kept as asked, but may be part of the outcome and flatter every score: "x".'
    said = {
        "alerts": [leak],
        "caveats": ["It is better than a spline Cox model."],
        "notes": ["Site alone is.", "Kept."],
    }
    Path("old/run.json").write_text(json.dumps(read_json("old/run.json") | said))
    metrics = read_json("old/metrics.json")
    metrics["test"]["c_index"] += 0.01
    Path("old/metrics.json").write_text(json.dumps(metrics))
    Path("old/tables").mkdir(exist_ok=True)
    for name in ("spline_cox", "sites"):
        Path(f"old/tables/{name}.csv").write_text("stale\n1\n")
    survcli("evaluate", "old", *QUICK[:3], "--out", "again")
    found = FinishedRun.open(Path("again")).section()
    assert [each.text for each in found.findings if each.code is Circumstance.KEPT_LEAK] == [leak]
    assert {"spline_cox", "sites"}.isdisjoint(found.tables)
    assert "spline" not in found.conclusion
    assert ("Kept." in found.notes, "Site alone is." in found.notes) == (True, False)
    assert any("Train again" in text for text in found.notes)
