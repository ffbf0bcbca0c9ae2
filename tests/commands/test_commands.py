"""The commands as a user runs them, and the folders they leave."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from survcli.selection.study import Study
from tests.support import COX, QUICK, SMALL_GRID, clean, read_json, refused, saved, survcli


def patients():
    return clean().assign(code=[f"{row:04}" for row in range(200)])


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Three runs on the same test patients, moved away from their data."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("work"))
        source = *saved(patients()), "data.id=code", *QUICK
        survcli("train", *source, "model=linear", "evaluation.importance=true", "--out", "runs/cox")
        survcli("train", *source, "model=linear", "data.features=sex", "--out", "runs/sex")
        Path("runs/output.txt").write_text(survcli("select-architecture", *source, *SMALL_GRID, "--out", "runs/grid"))
        moved = shutil.move("runs", tmp_path_factory.mktemp("elsewhere"))
        Path("cohort.csv").unlink()
    return Path(moved)


def test_the_run_folder_is_the_whole_record(runs):
    run = runs / "grid"
    record, metrics = read_json(run / "run.json"), read_json(run / "metrics.json")
    assert (record["format_version"], record["status"]) == (2, "finished")
    assert {"prepare", "fit", "evaluate", "report"} <= set(record["seconds"])
    wanted = {"n", "events", "cost", "c_index", "c_index_ci", "ems", "uno_c", "ibs", "brier", "auc"}
    assert all(wanted <= set(metrics[split]) for split in ("train", "val", "test"))
    assert {"hidden", "hidden_on_test", "bias", "optimism"} <= set(metrics["selection"])
    for name in ("selection", "bias", "comparison"):
        assert all((run / f"tables/{name}.{kind}").stat().st_size for kind in ("csv", "md", "tex"))
    assert (run / "figures/curves.pdf").read_bytes().startswith(b"%PDF")
    assert sorted(file.name for file in (run / "model").iterdir()) == [
        "MLmodel",
        "model.json",
        "python_env.yaml",
        "requirements.txt",
        "weights.safetensors",
    ]

    output, page = (runs / "output.txt").read_text(), (run / "report.html").read_text()
    assert record["conclusion"] in output.replace("\n- ", " ").replace("\n", " ")
    assert "\x1b" not in output
    assert page.index("The validation set chose") < page.index("<img") < page.index("Contents") < page.index("<table")
    assert not re.search(r'(src|href)="(?!data:|#)', page)


def test_a_runs_config_gives_the_same_result_again(runs):
    saved(patients())
    survcli("select-architecture", "--config", runs / "grid/config.yaml", "--out", "again")
    for name in ("metrics.json", "config.yaml", "model/weights.safetensors"):
        assert Path("again", name).read_bytes() == (runs / "grid" / name).read_bytes()


def test_nothing_is_overwritten(runs):
    before = (runs / "cox/metrics.json").read_bytes()
    assert "already exists" in refused("train", *COX, "--out", runs / "cox")
    saved(patients())
    assert "already exists" in refused("predict", runs / "cox", "cohort.csv", "--out", "cohort.csv")
    assert (runs / "cox/metrics.json").read_bytes() == before


def test_a_crash_is_recorded_and_the_run_is_not_used(monkeypatch):
    monkeypatch.setattr(Study, "evaluate", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        survcli("train", *COX, "--out", "run")
    assert read_json("run/run.json")["status"] == "failed"
    assert "did not finish" in refused("evaluate", "run")


def test_a_later_format_is_refused(runs):
    record = Path(shutil.copytree(runs / "cox", "later"), "run.json")
    record.write_text(record.read_text().replace('"format_version": 2', '"format_version": 99'))
    assert "Upgrade survcli" in refused("evaluate", "later")


def test_a_preparation_is_reused_only_while_nothing_changes():
    source = saved(clean())
    first, second = survcli("prepare", *source), survcli("prepare", *source)
    assert second == first.replace("Prepared in", "Already prepared in")
    assert "135 (68%)" in first
    assert "Already" not in survcli("prepare", *source, "split.seed=1")
    Path("cohort.csv").write_text(Path("cohort.csv").read_text().replace("614,1", "614,0", 1))
    assert "134 (67%)" in survcli("prepare", *source)


def test_a_sweep_writes_one_folder_per_run():
    survcli("train", "loss=cox,weibull", "-m", "model=linear", *QUICK, "--out", "sweep")
    assert [read_json(f"sweep/{number}/run.json")["loss"]["name"] for number in "01"] == ["cox", "weibull"]


@pytest.mark.parametrize("name", ["cox", "grid"])
def test_predict_repeats_the_runs_own_predictions(runs, name):
    new = patients().drop(columns=["time", "event"]).iloc[::-3, ::-1]
    new.assign(sex=new["sex"].str.lower()).to_csv("new.csv", sep=";", decimal=",", index=False)
    survcli("predict", runs / name, "new.csv", "--out", "risks.csv")
    found = pd.read_csv("risks.csv", dtype={"id": str}, index_col="id")
    own = pd.read_csv(runs / name / "predictions.csv", dtype={"id": str}, index_col="id")
    assert found.index.tolist() == new["code"].tolist()
    found = found[own["split"][found.index] != "val"]  # those rows may be out of fold
    shared = found.loc[:, :"risk_group"].columns
    pd.testing.assert_frame_equal(found[shared], own.loc[found.index, shared], rtol=1e-12)


def test_predict_for_one_patient_at_chosen_times(runs):
    Path("one.csv").write_text("marker,stage,sex,age\n3.2,III,M,\n")
    output = survcli("predict", runs / "cox", "one.csv", "--times", "365,30.5")
    assert "id,risk,S_30.5,S_365,risk_group,median_survival" in output
    assert "age (1)" in output
    assert "follow-up ends" in refused("predict", runs / "cox", "one.csv", "--times", "99999")


@pytest.mark.parametrize(
    ("change", "cause"),
    [(lambda f: f.drop(columns="age"), 'no column "age"'), (lambda f: f.assign(sex=f.index % 2), "knows only F and M")],
)
def test_predict_refuses_a_table_of_another_kind(runs, change, cause):
    saved(change(patients()))
    assert cause in refused("predict", runs / "cox", "cohort.csv")


@pytest.mark.parametrize("source", ["cox", "cox/predictions.csv"])
def test_evaluating_a_run_again_gives_its_metrics(runs, source):
    survcli("evaluate", runs / source, *QUICK[:3], "--out", "again")
    found, own = read_json("again/metrics.json")["test"], read_json(runs / "cox/metrics.json")["test"]
    for name in ("c_index", "c_index_ci", "uno_c", "ibs", "auc", "log_rank"):
        assert found[name] == approx(own[name])
    assert Path("again/tables/importance.csv").exists() == (source == "cox")


def test_external_validation_scores_new_patients_and_refuses_old_ones(runs):
    split = pd.read_csv(runs / "cox/predictions.csv")["split"]
    saved(patients()[split == "test"].rename(columns={"time": "days"}))
    survcli("evaluate", runs / "cox", "--data", "cohort.csv", "data.time=days", "--out", "external")
    found, own = read_json("external/metrics.json"), read_json(runs / "cox/metrics.json")
    assert found["train"] is None
    assert [found["test"][k] for k in ("cost", "ems", "ibs")] == approx(
        [own["test"][k] for k in ("cost", "ems", "ibs")]
    )

    saved(patients())
    assert "trained on 129 patients" in refused("evaluate", runs / "cox", "--data", "cohort.csv")
    saved(patients().assign(marker=clean()["marker"] + 0.013))
    assert "129 had the id of a training patient" in survcli("evaluate", runs / "cox", "--data", "cohort.csv")


def test_runs_are_compared_in_pairs(runs):
    output = survcli("evaluate", runs / "sex", runs / "cox", runs / "grid/predictions.csv", "--out", "compared")
    table, summary = pd.read_csv("compared/tables/runs.csv"), read_json("compared/metrics.json")["comparison"]
    own = np.array([read_json(runs / name / "metrics.json")["test"]["c_index"] for name in ("sex", "cox", "grid")])
    assert table["score"][:3].tolist() == approx(own)
    assert table["difference"][0] == approx(own[0] - own.max())
    assert summary["c_index_corrected"] <= summary["c_index"] == approx(own.max())
    assert "cost" not in set(table["metric"])
    assert "once corrected" in output


def test_runs_on_different_test_patients_are_not_compared(runs):
    survcli("train", *saved(patients()), "data.id=code", "model=linear", "split.seed=1", *QUICK, "--out", "other")
    assert "different test patients" in refused("evaluate", runs / "cox", "other")


def test_another_tools_event_probabilities_are_not_taken_for_survival():
    saved(clean().assign(risk=clean()["age"], S_100=0.1, S_500=0.4), "theirs.csv")
    assert "not a survival probability" in refused("evaluate", "theirs.csv")


def test_users_text_stays_text():
    name = r"=<script>$\x{&_%|[1]"
    frame = patients().rename(columns={"age": name}).assign(code=lambda frame: "=HYPERLINK(" + frame["code"])
    arguments = *saved(frame), "data.id=code", "model=linear", *QUICK, "evaluation.importance=true"
    assert name in survcli("train", *arguments, "--out", "run")
    assert "<script>" not in Path("run/report.html").read_text()
    assert pd.read_csv("run/tables/coefficients.csv")["term"][0] == f"'{name}"
    assert pd.read_csv("run/predictions.csv")["id"][0] == "'=HYPERLINK(0000"
    assert r"\$\textbackslash{}x\{\&\_\%\textbar{}{[}1{]}" in Path("run/tables/coefficients.tex").read_text()
    assert r"=\<script\>\$\\x{\&\_%\|\[1\]" in Path("run/tables/coefficients.md").read_text()
    assert "trained on 129 patients" in refused("evaluate", "run", "--data", "cohort.csv")


def test_reproducing_ciampi_shows_the_published_tables_beside_ours():
    output = survcli("reproduce", "ciampi", *QUICK, *SMALL_GRID, "trainer.max_epochs=5", "--out", "paper")
    table = pd.read_csv("paper/tables/ciampi_selection.csv")
    assert table["cohort"].unique().tolist() == ["published", "simulated", "whas500"]
    assert pd.read_csv("paper/tables/ciampi_rivals.csv")["model"].nunique() == 4
    assert "149.19" in output
    assert "not public" in output
    assert "robbins_monro" in Path("paper/simulated/config.yaml").read_text()


def test_a_label_that_looks_missing_keeps_its_meaning_for_a_single_patient():
    frame = clean().assign(er=np.resize(["-", "+"], 200), region=np.resize(["NA", "EU", "EU"], 200))
    survcli("train", *saved(frame), *COX, *QUICK, "--out", "run")
    saved(frame[:1], "one.csv")
    survcli("predict", "run", "one.csv", "--out", "risk.csv")
    assert pd.read_csv("risk.csv")["risk"][0] == approx(pd.read_csv("run/predictions.csv")["risk"][0])
