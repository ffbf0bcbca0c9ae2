"""The mirror in MLflow."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from mlflow import MlflowClient
from pytest import approx

from tests.support import COX, QUICK, SMALL_GRID, read_json, survcli

TRACKED = (*QUICK, "tracking.enabled=true")


def artifacts(client, run):
    return {artifact.path for artifact in client.list_artifacts(read_json(f"{run}/run.json")["mlflow_run_id"])}


def test_a_selection_is_mirrored_with_a_child_per_width(monkeypatch):
    Path("my work #1 (100%)").mkdir()
    monkeypatch.chdir("my work #1 (100%)")
    survcli("select-architecture", *TRACKED, *SMALL_GRID, "--out", "run")
    assert sorted(path.name for path in Path().iterdir()) == ["data", "outputs", "run"]
    client = MlflowClient("sqlite:///outputs/mlflow.db")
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


@pytest.mark.slow
def test_a_server_gets_patient_rows_only_on_request_and_may_go_down(monkeypatch):
    with mlflow_server() as uri:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        survcli("train", *COX, *TRACKED, "--out", "private")
        survcli("train", *COX, *TRACKED, "tracking.upload_patient_rows=true", "--out", "shared")
        private, shared = (artifacts(MlflowClient(uri), run) for run in ("private", "shared"))
    assert "model" in private
    assert shared - private == {"predictions.csv", "training_patients.csv"}

    assert "MLflow did not take it" in survcli("train", *COX, *TRACKED, "--out", "offline")
    assert read_json("offline/run.json")["status"] == "finished"
