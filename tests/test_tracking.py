"""The mirror in MLflow."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import mlflow
import pandas as pd
import pytest
from mlflow import MlflowClient
from pytest import approx

from survcli.runs.store import tracking_uri
from tests import images
from tests.support import COX, QUICK, SMALL_GRID, prepared, read_json, refused, started, survcli, wait_for

TRACKED = (*QUICK, "tracking.enabled=true")


def artifacts(client, run):
    return {artifact.path for artifact in client.list_artifacts(read_json(f"{run}/run.json")["mlflow_run_id"])}


def test_a_selection_is_mirrored_with_a_child_per_width(monkeypatch):
    Path("my work #1 (100%)").mkdir()
    monkeypatch.chdir("my work #1 (100%)")
    survcli("select-architecture", *TRACKED, *SMALL_GRID, "--out", "run")
    assert sorted(path.name for path in Path().iterdir()) == ["data", "outputs", "run"]
    assert Path("outputs/mlflow.db").exists()
    client = MlflowClient(tracking_uri())
    run, metrics = client.get_run(read_json("run/run.json")["mlflow_run_id"]), read_json("run/metrics.json")
    assert run.info.status == "FINISHED"
    assert run.data.params["select.restarts"] == "2"
    assert run.data.metrics["test.c_index"] == approx(metrics["test"]["c_index"])
    assert run.data.metrics["selection.optimism"] == approx(metrics["selection"]["optimism"])
    assert {"model", "tables", "figures", "report.html", "config.yaml", "predictions.csv"} <= artifacts(client, "run")

    children = client.search_runs([run.info.experiment_id], f"tags.mlflow.parentRunId = '{run.info.run_id}'")
    assert sorted(child.info.run_name for child in children) == ["H=1", "H=2", "H=3"]
    curve = [point.value for point in client.get_metric_history(children[0].info.run_id, "val_curve")]
    assert len(curve) == 30
    assert min(curve) == approx(children[0].data.metrics["cost_val"], rel=1e-5)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def mlflow_server():
    port = free_port()
    command = f"-m mlflow server --host 127.0.0.1 --port {port} --workers 1 --backend-store-uri sqlite:///server.db"
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, *command.split()], start_new_session=True, **quiet) as server:
        try:
            for _ in range(240):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}"
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def all_runs(client):
    return client.search_runs([client.get_experiment_by_name("survcli").experiment_id])


def test_a_mirror_cut_short_is_completed_without_duplicates(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, "log_artifacts", lambda *arguments: 1 / 0)
        assert "survcli sync tries again" in survcli("select-architecture", *TRACKED, *SMALL_GRID, "--out", "run")
    assert "Mirrored 1 run;" in survcli("sync")
    assert "Mirrored 0 runs" in survcli("sync")
    client = MlflowClient(tracking_uri())
    assert [run.info.status for run in all_runs(client)] == ["FINISHED"] * 4
    run_id = read_json("run/run.json")["mlflow_run_id"]
    assert len(client.get_metric_history(run_id, "test.c_index")) == 1

    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())
    patients = prepared().cohort.covariates
    found = mlflow.pyfunc.load_model(f"runs:/{run_id}/model").predict(patients.iloc[:, ::-1])
    assert found["risk"].to_numpy() == approx(pd.read_csv("run/predictions.csv")["risk"].to_numpy())


@pytest.mark.slow
def test_a_server_gets_all_but_patient_rows_and_may_go_down_in_mid_run(monkeypatch):
    slides = *images.arguments(images.embedding_cohort(), "embeddings"), "trainer.max_epochs=2"
    with mlflow_server() as uri:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        survcli("train", *slides, *TRACKED, "--out", "private")
        survcli("train", *slides, *TRACKED, "tracking.upload_patient_rows=true", "--out", "shared")
        survcli("train", "model=beran", *TRACKED, "--out", "kernel")
        private, shared, kernel = (artifacts(MlflowClient(uri), run) for run in ("private", "shared", "kernel"))
        running = started("train", *TRACKED, "--out", "orphan")
        wait_for(Path("orphan/run.json").exists)
    assert shared - private == {"predictions.csv", "training_patients.csv", "heatmaps"}
    assert private - kernel == {"model"}
    assert not any("s17" in file.read_text(errors="ignore") for file in Path("private/tables").iterdir())
    assert "MLflow did not take it" in running.communicate()[0]
    assert (running.returncode, read_json("orphan/run.json")["status"]) == (0, "finished")
    assert "Nothing is lost" in refused("sync")

    with mlflow_server() as uri:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        assert "Mirrored 1 run; MLflow already had 3" in survcli("sync")
        assert len(all_runs(MlflowClient(uri))) == 4
        assert artifacts(MlflowClient(uri), "orphan") == private


@pytest.mark.slow
def test_eight_commands_started_together_all_finish_and_all_appear():
    processes = [started("train", *COX, *TRACKED, f"seed={seed}") for seed in range(8)]
    outputs = [process.communicate()[0] for process in processes]
    assert [process.returncode for process in processes] == [0] * 8, outputs
    assert sorted(run.data.params["seed"] for run in all_runs(MlflowClient(tracking_uri()))) == list("01234567")
