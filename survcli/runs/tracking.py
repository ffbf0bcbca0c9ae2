"""Mirroring a finished run folder into MLflow. The folder is the record."""

import logging
import math
import os
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlsplit

from filelock import FileLock

from survcli.runs.config import Tracking
from survcli.runs.contents import FinishedRun
from survcli.runs.folder import OUTPUTS

# MLflow reads these as it is imported. Its own retries would block for minutes on a dead server.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")

from mlflow import MlflowClient
from mlflow.entities import Metric, Param

for logger in ("mlflow", "alembic", "urllib3"):
    logging.getLogger(logger).setLevel(logging.ERROR)

WITHOUT_PATIENT_ROWS = (
    "config.yaml",
    "run.json",
    "metrics.json",
    "report.html",
    "tables",
    "figures",
    "model",
)
PATIENT_ROWS = ("predictions.csv", "training_patients.csv")
EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}  # the page opens on runs, not on traces
MAX_PARAM_LENGTH = 6000
CURVE_POINTS = 300


def mirror(run: FinishedRun, settings: Tracking) -> str:
    """Log the run, with a child run for each row of its selection table, and return its MLflow id."""
    uri = os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{quote((OUTPUTS / 'mlflow.db').resolve().as_posix())}"
    embedded = urlsplit(uri).scheme == "sqlite"
    client, experiment = _connect(uri, settings.experiment, embedded)
    started = int(datetime.fromisoformat(run.record["started"]).timestamp() * 1000)
    tags = {"mlflow.note.content": run.record["conclusion"], "survcli.command": run.record["command"]}
    info = client.create_run(experiment, started, tags, run_name=run.folder.resolve().name).info
    status = "FAILED"
    try:
        params = [Param(key, str(value)[:MAX_PARAM_LENGTH]) for key, value in _flat(run.config())]
        client.log_batch(info.run_id, _metrics(dict(_flat(run.metrics(), lists=True))), params)
        _log_children(client, experiment, info.run_id, run)
        stays_here = embedded and urlsplit(info.artifact_uri).scheme in ("", "file")
        for name in WITHOUT_PATIENT_ROWS + (PATIENT_ROWS if stays_here or settings.upload_patient_rows else ()):
            if (path := run.folder / name).is_dir():
                client.log_artifacts(info.run_id, str(path), name)
            elif path.exists():
                client.log_artifact(info.run_id, str(path))
        status = "FINISHED"
    finally:
        client.set_terminated(info.run_id, status)
    return info.run_id


def _connect(uri: str, name: str, embedded: bool) -> tuple[MlflowClient, str]:
    OUTPUTS.mkdir(exist_ok=True)
    with FileLock(OUTPUTS / ".mlflow.lock"):  # processes that create the database together corrupt it
        client = MlflowClient(uri)
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            location = (OUTPUTS / "mlflow-artifacts").resolve().as_uri() if embedded else None
            return client, client.create_experiment(name, location, EXPERIMENT_TAGS)
        if experiment.lifecycle_stage == "deleted":  # its name stays taken
            client.restore_experiment(experiment.experiment_id)
        return client, experiment.experiment_id


def _log_children(client: MlflowClient, experiment: str, parent: str, run: FinishedRun) -> None:
    tables = run.tables()
    if "selection" not in tables:
        return
    rows = tables["selection"].merge(tables["bias"], how="left") if "bias" in tables else tables["selection"]
    curves = run.tables("figures")["curves"].query("chosen")
    for row in rows.to_dict("records"):
        hidden = row.pop("hidden")
        curve = curves[curves["hidden"] == hidden]
        points = curve[:: -(-len(curve) // CURVE_POINTS)].itertuples()
        metrics = _metrics(row) + [m for p in points for m in _metrics({"val_curve": p.cost_val}, p.iteration)]
        child = client.create_run(experiment, tags={"mlflow.parentRunId": parent}, run_name=f"H={hidden}").info
        client.log_batch(child.run_id, metrics, [Param("hidden", str(hidden))])
        client.set_terminated(child.run_id)


def _metrics(values: dict[str, Any], step: int = 0) -> list[Metric]:
    now = int(time.time() * 1000)
    numbers = {key: float(value) for key, value in values.items() if isinstance(value, int | float)}
    return [Metric(key, value, now, step) for key, value in numbers.items() if math.isfinite(value)]


def _flat(values: dict[str, Any], lists: bool = False, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Dotted keys. With `lists`, an interval becomes its `lower` and `upper` bounds."""
    for key, value in values.items():
        if lists and isinstance(value, list) and "_ci" in f"{prefix}{key}":
            value = dict(zip(("lower", "upper"), value, strict=True))
        if isinstance(value, dict):
            yield from _flat(value, lists, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
