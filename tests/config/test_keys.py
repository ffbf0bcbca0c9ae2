"""Every key is obeyed, refused or named in a warning. The keys come from the configs, so none is forgotten."""

from collections import Counter
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from survcli.commands.evaluate import OBEYS, Kind
from survcli.commands.train import Train
from survcli.config import effects
from survcli.config.load import NOT_FOR_PREDICTION, Tracking, keys_of
from survcli.data.table.reader import Reader
from survcli.evaluation.settings import OFF, Evaluation
from survcli.report.settings import Report
from survcli.settings import Settings
from survcli.store.folder import StoredRun
from survcli.tracking.contents import entry_of
from tests.support import QUICK, configured, invoked, read_json, refused, saved, survcli, trained

BASE = (*QUICK, "evaluation.times=[5]")
# A value of each key that differs from that of the run below.
OTHER = {
    "evaluation.times": "[4]",
    "evaluation.landmarks": "[1]",
    "evaluation.resamples": "25",
    "evaluation.seed": "1",
    "evaluation.risk_groups": "2",
    "evaluation.subgroups": "[]",
    "evaluation.comparator": "null",
    "evaluation.site": "sex",
    "evaluation.by": "sex",
    "evaluation.thresholds": "[0.33]",
    "evaluation.refits": "2",
    "evaluation.anticipated_r2": "0.4",
    "evaluation.importance": "true",
    "evaluation.regression_details": "true",
    "evaluation.effects": "true",
    "evaluation.spline_cox": "true",
    "evaluation.heatmaps": "2",
    "evaluation.stage": "sex",
    "report.labels": "[sex=Gender]",
    "report.units": "[sex=coded]",
    "report.word": "true",
}
SHOWN = ("evaluation.subgroups=[sex]", "evaluation.comparator=age")
FORMS = {
    Kind.AGAIN: ["run"],
    Kind.FILE: [
        "run/predictions.csv",
        "tracking.enabled=false",
        "report.word=false",
        "evaluation.resamples=20",
        *SHOWN,
    ],
    Kind.EXTERNAL: ["run", "--data", "other.csv"],
    Kind.RECALIBRATION: ["run", "--data", "other.csv", "--recalibrate", "baseline"],
    Kind.COMPARISON: ["run", "rival"],
    Kind.EXTERNAL_COMPARISON: ["run", "rival", "--data", "other.csv"],
}


def cohort():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.normal(60, 9, 200), "dose": rng.normal(size=200), "sex": ["F", "M"] * 100})
    time = rng.exponential(8 * np.exp(-0.8 * frame["dose"] - 0.03 * (frame["age"] - 60)))
    return frame.assign(time=time.clip(max=12), event=1 * (time < 12))


def without_pictures(patch):
    """Building figures would take most of these tests' time."""
    patch.setattr("survcli.report.figures.save_figure", lambda *_: None)
    patch.setattr("survcli.report.page.render_page", lambda *_: "")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    with chdir(folder), pytest.MonkeyPatch.context() as patch:
        without_pictures(patch)
        cohort()[130:].to_csv("other.csv", index=False)
        given = *saved(cohort()[:130]), "model=linear", *BASE
        survcli("train", *given, *SHOWN, "--out", "run")
        survcli("train", *given, "data.drop=[dose]", "--out", "rival")
    return folder


def contents(folder):
    return {file.name: file.read_bytes() for file in (*Path(folder).glob("tables/*.md"), *Path(folder).glob("*.docx"))}


def test_the_tables_of_keys_are_complete():
    names = set(keys_of(Evaluation))
    assert set(OTHER) == {f"evaluation.{name}" for name in names} | {f"report.{name}" for name in keys_of(Report)}
    assert set().union(*effects.READS.values()) | {"regression_details", "spline_cox"} == names
    assert set().union(*OBEYS.values(), OFF) <= names
    assert keys_of(Tracking) == ["enabled", "experiment", "upload_patient_rows"]  # test_tracking.py has each


@pytest.mark.slow
@pytest.mark.parametrize("kind", Kind)
def test_each_key_of_evaluate_changes_its_tables_or_is_refused(runs, kind, monkeypatch):
    monkeypatch.chdir(runs)
    without_pictures(monkeypatch)
    survcli("evaluate", *FORMS[kind], "--out", kind.name)
    ignored = []
    for key, value in OTHER.items():
        if key == "report.word" and kind is not Kind.COMPARISON:  # it is slow, and all forms share its code
            continue
        result = invoked("evaluate", *FORMS[kind], f"{key}={value}", "--out", out := f"{kind.name} {key}")
        if result.exit_code:
            assert (result.exit_code, key in result.output, Path(out).exists()) == (2, True, False), result.output
        elif contents(out) == contents(kind.name):
            ignored.append(key)
    is_comparison = kind in (Kind.COMPARISON, Kind.EXTERNAL_COMPARISON)  # It has neither to begin with.
    assert ignored == ["evaluation.subgroups", "evaluation.comparator"] * is_comparison


def test_each_key_of_a_saved_reader_is_known_to_matter_to_predict_or_is_refused(runs):
    reads = {
        "time",
        "event",
        "interval",
        "entry",
        "start",
        "subtract_start",
        "time_unit",
        "id",
        "where",
        "join",
        "missing",
        "labels",
    }
    reads |= {"recode", "scale", "trust", "decimal", "date_order", "sheet", "encoding"}
    assert reads | NOT_FOR_PREDICTION == set(keys_of(Reader))
    for key in NOT_FOR_PREDICTION:
        value = {"censor_at": "3", "missing_outcome": "drop", "current_status": "true"}.get(key, "sex")
        assert f"data.{key}" in refused("predict", runs / "run", runs / "other.csv", f"data.{key}={value}")
    assert "already fitted" in refused("evaluate", runs / "run", "--data", runs / "other.csv", "data.drop=[dose]")


@pytest.mark.parametrize("model", ["ensemble", "linear", "mlp", "deepsurv", "beran"])
def test_a_fit_reads_each_key_that_draws_no_warning_or_refusal(model, monkeypatch):
    given = *saved(cohort()[:100]), f"model={model}", "trainer.max_epochs=2", "evaluation.times=[5]"
    config, reads, plain = configured(*given), Counter(), Settings.__getattribute__

    def counting(self, name):
        reads[type(self), name] += 1
        return plain(self, name)

    with monkeypatch.context() as patch:
        patch.setattr("tests.support.configured", lambda *arguments: config)
        patch.setattr(Settings, "__getattribute__", counting)
        trained()
    unread = []
    for section in ("model", "loss", "optimizer", "trainer", "select", "evaluation"):
        kind = type(getattr(config, section))
        for name in keys_of(kind):
            key = f"{section}.{name}"
            is_told = effects.is_unused(key, config) or Train().ignores(key, config)
            is_refused = section == "evaluation" and not effects.is_reported(name, config.model)
            if not (reads[kind, name] or is_told or is_refused):
                unread.append(key)
    read_by_the_command, limits = ("devices", "num_nodes", "accelerator"), ("max_epochs", "checkpoint_seconds")
    assert set(unread) <= {f"trainer.{name}" for name in (*read_by_the_command, *limits)}


def test_a_sweep_takes_a_key_that_any_of_its_models_obeys():
    assert "evaluation.refits" in refused("train", "data=iris", "model=pnn", "evaluation.refits=5")
    configs = [configured(f"model={model}", "evaluation.refits=5") for model in ("mlp", "linear")]
    effects.check_reports(["evaluation.refits"], configs)
    assert [effects.is_unused("optimizer.lr", config) for config in configs] == [False, True]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("reproduce pnn split=holdout", "the paper decides split"),
        ("reproduce pnn data=iris", "the paper decides data"),
        ("embed . data.where=[a=1]", "for a table of slides"),
        ("select-architecture model.hidden=2 select.hidden=[3,4]", "both decide"),
        ("select-architecture model=deepsurv model.depth=2 select.space.model.depth=[1,3]", "both decide"),
    ],
)
def test_a_key_that_would_be_overridden_is_refused(command, cause):
    assert cause in refused(*command.split())


@pytest.mark.parametrize(
    ("keys", "path", "held"),
    [
        ("model.hidden=4", "hidden", [4]),
        ("model.restarts=3", "restarts", 3),
        ("model=deepsurv model.folds=4", "folds", 4),
        ("model=deepsurv optimizer=robbins_monro", "space/optimizer.rule", ["sgd"]),
        ("model=deepsurv --config", "space/model.dropout", [0]),
        ("model=deepsurv select=optuna optimizer.lr=0.02", "space/optimizer.lr", [0.02]),
        ("data=sim_visits model.clusters=3", "clusters", [3]),
        ("data=demo_slides model.channels=4", "space/model.channels", [4]),
    ],
)
def test_a_selection_has_one_candidate_for_a_key_that_was_given(keys, path, held):
    Path("mine.yaml").write_text("model: {dropout: 0}")
    shown = survcli("select-architecture", "--cfg", "job", *keys.replace("--config", "--config mine.yaml").split())
    found = yaml.safe_load(shown)["select"]
    for step in path.split("/"):
        found = found[step]
    assert found == held


def test_mlflow_gets_what_a_search_trained_with_and_nothing_before_that_is_known(monkeypatch):
    without_pictures(monkeypatch)
    keys = "model=deepsurv", "model.dropout=0", "select.trials=2", "select.folds=2", "trainer.max_epochs=2"
    survcli("select-architecture", *saved(cohort()), *keys, *BASE, "--out", "run")
    run, best = StoredRun.open(Path("run")), pd.read_csv("run/tables/search.csv").iloc[0]
    params = entry_of(run, run.config()).params
    assert {key: params[key] for key in best.filter(like=".").index} == best.filter(like=".").to_dict()
    assert params["model.dropout"] == read_json("run/model/model.json")["estimator"]["dropout"] == 0
    run.record["status"] = "running"
    early = entry_of(run, run.config()).params
    assert "optimizer.lr" not in early
    assert early.items() <= params.items()


def test_mlflow_gets_the_width_that_a_kernel_chose(monkeypatch):
    without_pictures(monkeypatch)
    survcli("select-architecture", "data=iris", "model=pnn", *QUICK, "--out", "run")
    run = StoredRun.open(Path("run"))
    assert entry_of(run, run.config()).params["model.sigma"] == read_json("run/metrics.json")["selection"]["sigma"]
