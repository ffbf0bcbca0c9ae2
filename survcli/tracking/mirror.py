"""This module copies a run folder into MLflow. The folder remains the record."""

import hashlib
import logging
import math
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pandas as pd
from filelock import FileLock

from survcli.config.frames import FRAMES
from survcli.files import replacing
from survcli.process import temporary_environment
from survcli.store.folder import OUTPUTS, Run
from survcli.store.formats import read_json
from survcli.tracking.destination import DATABASE, is_embedded, sqlite_uri, tracking_uri

NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true"}
DEFAULTS = {  # unless the user has set them
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",  # MLflow's own retries would block for minutes on a dead server
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}

with temporary_environment(NO_TELEMETRY):  # MLflow starts its telemetry when it is imported
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param, ViewType

for logger in ("mlflow", "alembic", "urllib3"):
    logging.getLogger(logger).setLevel(logging.ERROR)

WITHOUT_PATIENT_ROWS = ("config.yaml", "run.json", "metrics.json", "report.html", "tables.docx", "tables", "figures")
PATIENT_ROWS = ("predictions.csv", "training_patients.csv", "heatmaps")
EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}  # the page opens on runs, not on traces
FIRST_CONTACT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "5"}
MAX_PARAM_LENGTH = 6000
CURVE_POINTS = 300


def mirror(run: Run) -> tuple[str, bool]:
    """Log a run that has ended. Return its MLflow id, and whether anything was new.

    The run is found by its uid and every value has the same timestamp each time, so this can be repeated, or
    cut short and repeated, without duplicates.
    """
    defaults = {name: value for name, value in DEFAULTS.items() if name not in os.environ}
    with temporary_environment(defaults | NO_TELEMETRY):
        return _mirror(run)


def _mirror(run: Run) -> tuple[str, bool]:
    config, uid = run.config(), run.record.get("uid") or f"{run.record['started']}-{run.record['data_fingerprint']}"
    started = int(datetime.fromisoformat(run.record["started"]).timestamp() * 1000)
    name = config["tracking"]["experiment"]
    if not is_embedded():
        with temporary_environment(FIRST_CONTACT):
            MlflowClient(tracking_uri()).get_experiment_by_name(name)
    OUTPUTS.mkdir(exist_ok=True)
    with ExitStack() as lock:
        lock.enter_context(FileLock(OUTPUTS / ".mlflow.lock"))  # two processes would corrupt a new database
        if tracking_uri() == sqlite_uri(DATABASE) and not DATABASE.exists():
            with replacing(DATABASE) as partial:  # a database whose creation was interrupted could never be opened
                MlflowClient(sqlite_uri(partial)).search_experiments()
        client = MlflowClient(tracking_uri())
        log = _Log(client, _experiment(client, name), started)
        title = run.folder.resolve().name
        if run.folder.name.isdigit():  # a run of a sweep
            title = f"{run.folder.resolve().parent.name}/{run.folder.name}"
        found = log.run(uid, title, {"survcli.command": run.record["command"]})
        run_id = found.info.run_id
        if found.data.tags.get("survcli.mirrored") == run.status or found.info.lifecycle_stage == "deleted":
            return run_id, False
        if not is_embedded():
            lock.close()

        params = [Param(key, str(value)[:MAX_PARAM_LENGTH]) for key, value in _flat(config)]
        client.log_batch(run_id, params=params)
        # A run that did not finish sends only its config, because its error may name patients.
        if run.status == "finished":
            client.set_tag(run_id, "mlflow.note.content", run.record["conclusion"])
            client.log_batch(run_id, log.metrics(dict(_flat(read_json(run.folder / "metrics.json"), lists=True))))
            log.children(run, uid, run_id)
            stays_here = is_embedded() and urlsplit(found.info.artifact_uri).scheme in ("", "file")
            with_rows = config["tracking"]["upload_patient_rows"] or (stays_here and not _is_kept_apart(run))
            for part in _files(run, with_rows):
                if (path := run.folder / part).is_dir():
                    client.log_artifacts(run_id, str(path), part)
                elif path.exists():
                    client.log_artifact(run_id, str(path))
        client.set_terminated(run_id, run.status.upper())
        client.set_tag(run_id, "survcli.mirrored", run.status)
    return run_id, True


def _is_kept_apart(run: Run) -> bool:
    """Return whether the run was given a DataFrame, and was told to keep it outside the working folder."""
    return (run.folder / FRAMES).exists() and not run.folder.resolve().is_relative_to(Path.cwd().resolve())


def _files(run: Run, with_patient_rows: bool) -> tuple[str, ...]:
    """Return the parts of the folder to copy. Its frames, which hold the whole table, are never among them."""
    model = run.folder / "model/model.json"
    if with_patient_rows:
        return *WITHOUT_PATIENT_ROWS, *PATIENT_ROWS, "model"
    if model.exists() and not read_json(model)["keeps_patients"]:
        return *WITHOUT_PATIENT_ROWS, "model"
    return WITHOUT_PATIENT_ROWS


def _experiment(client: MlflowClient, name: str) -> str:
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        location = (OUTPUTS / "mlflow-artifacts").resolve().as_uri() if is_embedded() else None
        return client.create_experiment(name, location, EXPERIMENT_TAGS)
    if experiment.lifecycle_stage == "deleted":  # its name stays taken
        client.restore_experiment(experiment.experiment_id)
    return experiment.experiment_id


@dataclass(frozen=True)
class _Log:
    """This logs to one experiment, and stamps every value with the time at which the run started."""

    client: MlflowClient
    experiment: str
    started: int

    def run(self, uid: str, name: str, tags: dict[str, str]) -> Any:
        """Return the MLflow run with this uid, which is created if there is none."""
        key = hashlib.sha256(uid.encode()).hexdigest()[:32]
        found = self.client.search_runs([self.experiment], f"tags.`survcli.uid` = '{key}'", ViewType.ALL)
        if found:
            return found[0]
        return self.client.create_run(self.experiment, self.started, tags | {"survcli.uid": key}, name)

    def metrics(self, values: dict[str, Any], step: int = 0) -> list[Metric]:
        """Return the finite numbers among the values, under names that MLflow accepts."""
        numbers = {re.sub(r"[^\w. -]", "_", key): float(x) for key, x in values.items() if isinstance(x, int | float)}
        return [Metric(key, value, self.started, step) for key, value in numbers.items() if math.isfinite(value)]

    def children(self, run: Run, uid: str, parent: str) -> None:
        """Log a child run for each H of a grid, with its validation curve."""
        selection, bias = run.folder / "tables/selection.csv", run.folder / "tables/bias.csv"
        curves = run.folder / "figures/curves.csv"
        if not (selection.exists() and curves.exists()):  # a plug-in may have a table called selection too
            return
        rows = pd.read_csv(selection)
        if bias.exists():
            rows = rows.merge(pd.read_csv(bias), how="left")
        chosen = pd.read_csv(curves).query("chosen")
        for row in rows.to_dict("records"):
            hidden = row.pop("hidden")
            curve = chosen[chosen["hidden"] == hidden]
            metrics = self.metrics(row)
            for point in curve[:: math.ceil(len(curve) / CURVE_POINTS)].itertuples():
                metrics += self.metrics({"val_curve": point.cost_val}, point.iteration)
            child = self.run(f"{uid}/{hidden}", f"H={hidden}", {"mlflow.parentRunId": parent}).info.run_id
            self.client.log_batch(child, metrics, [Param("hidden", str(hidden))])
            self.client.set_terminated(child)


def _flat(values: dict[str, Any], lists: bool = False, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the nested values under dotted keys. With `lists`, an interval becomes its `lower` and `upper` bounds."""
    for key, value in values.items():
        if lists and isinstance(value, list) and "_ci" in f"{prefix}{key}":
            value = dict(zip(("lower", "upper"), value, strict=True))
        if isinstance(value, dict):
            yield from _flat(value, lists, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
