"""Copying a run folder into MLflow. The folder remains the record."""

import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from filelock import FileLock

from survcli.config.stored import FRAMES
from survcli.files import replacing
from survcli.process import temporary_environment
from survcli.store.folder import OUTPUTS, Status, StoredRun
from survcli.tracking.contents import (
    STATUSES,
    Point,
    TrackedRun,
    entry_of,
    folds_of,
    methods_of,
    parent_of,
    uploads,
    widths_of,
)
from survcli.tracking.destination import DATABASE, IMPATIENT, NO_TELEMETRY, is_embedded, sqlite_uri, tracking_uri

DEFAULTS = {  # unless the user has set them
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",  # MLflow's own retries would block for minutes on a dead server
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",  # a kept connection would outlive a database that is deleted
}

with temporary_environment(NO_TELEMETRY):  # MLflow starts its telemetry when it is imported
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param, ViewType

for logger in ("mlflow", "alembic", "urllib3"):
    logging.getLogger(logger).setLevel(logging.ERROR)

EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}  # the page opens on runs, not on traces
MIRRORED = "survcli.mirrored"  # this tag holds the status in which a run was last copied whole
PARENT = "mlflow.parentRunId"
MAX_PARAM_LENGTH = 6000
MOST_FOUND = 50_000  # runs, by one of MLflow's searches


class Mirror:
    """A mirror sends what has changed in a run folder since it last looked, or only what has in one `part` of it.

    Each MLflow run is found by its uid, and every value has the same timestamp each time. Mirroring can therefore be
    repeated, or cut short and repeated by another process, without duplicates.
    """

    def __init__(self, folder: Path, part: int | None = None) -> None:
        self.folder, self.part = folder.resolve(), part
        self.run_id: str | None = None
        self.is_unreachable = False
        self.store: _Store | None = None

    def update(self, is_final: bool = True) -> bool:
        """Bring MLflow up to date, and return whether it lacked anything. Only a final update sends the files."""
        defaults = {name: value for name, value in DEFAULTS.items() if name not in os.environ}
        with temporary_environment(defaults | NO_TELEMETRY | ({} if is_final else IMPATIENT)):
            if (self.folder / "run.json").exists():
                return self._update(StoredRun.open(self.folder), is_final)
            if self.store and self.run_id:  # its input was refused, which leaves no run
                self.store.delete(self.run_id)
                self.run_id = None
            return False

    def _update(self, run: StoredRun, is_final: bool) -> bool:
        if run.status.has_ended and not is_final:
            return False
        config = run.config()
        name = config["tracking"]["experiment"]
        if not is_embedded() and (is_final or not self.store):
            self.is_unreachable = True
            with temporary_environment(IMPATIENT):
                MlflowClient(tracking_uri()).get_experiment_by_name(name)
            self.is_unreachable = False
        OUTPUTS.mkdir(exist_ok=True)
        with ExitStack() as lock:
            # Without the lock, two processes could corrupt a new database, or both create the same run.
            lock.enter_context(FileLock(OUTPUTS / ".mlflow.lock"))
            store = self.store = self.store or _Store.open(name)
            entry, parent_id = entry_of(run, config, with_curves=not self.part), None
            copy, state = store.find(entry), run.status + run.record.get("renewal", "")
            if copy and (copy.is_deleted or (run.status.has_ended and copy.mirrored == state)):
                self.run_id = copy.id
                return False
            if (is_final or not self.run_id) and (parent := parent_of(run)):
                parent_id = store.send(parent).id
            copy = copy or store.create(entry, parent_id)
            self.run_id = copy.id
            if not is_embedded():
                lock.close()
            store.send_values(entry, copy)
            children = [*folds_of(run, self.part), *widths_of(run), *methods_of(run)]
            sent = [store.send(child, copy.id).id for child in children]
            if run.status is Status.FINISHED:
                if "renewal" in run.record:
                    store.delete_children(copy.id, but=sent)
                store.client.set_tag(copy.id, "mlflow.note.content", run.record["conclusion"])
                _send_files(store.client, run, copy, config["tracking"]["upload_patient_rows"])
            store.send_status(entry, copy)
            if copy.mirrored != state and (copy.mirrored or run.status.has_ended):
                store.client.set_tag(copy.id, MIRRORED, state)
                copy.mirrored = state
        return True


def preload() -> None:
    """Import what MLflow would import only when it first opens a SQLite store."""
    if is_embedded():
        for module in ("mlflow.store.tracking.sqlalchemy_store", "alembic.command"):
            import_module(module)


@dataclass
class _Copy:
    """What is known of one MLflow run, and what this process has sent to it."""

    id: str
    status: str
    artifacts: str
    is_deleted: bool
    mirrored: str | None
    parent: str | None
    ended: float | None = None
    params: set[str] = field(default_factory=set)
    points: set[Point] = field(default_factory=set)

    @classmethod
    def of(cls, run: Any) -> "_Copy":
        info, tags = run.info, run.data.tags
        is_deleted = info.lifecycle_stage == "deleted"
        return cls(info.run_id, info.status, info.artifact_uri, is_deleted, tags.get(MIRRORED), tags.get(PARENT))


@dataclass
class _Store:
    """One experiment of an MLflow store."""

    client: MlflowClient
    experiment: str
    copies: dict[str, _Copy] = field(default_factory=dict)

    @classmethod
    def open(cls, experiment: str) -> "_Store":
        if tracking_uri() == sqlite_uri(DATABASE) and not DATABASE.exists():
            # A database whose creation was interrupted could never be opened.
            with replacing(DATABASE) as partial, _without_syncing():
                MlflowClient(sqlite_uri(partial)).search_experiments()
        client = MlflowClient(tracking_uri())
        return cls(client, _experiment(client, experiment))

    def find(self, entry: TrackedRun) -> _Copy | None:
        if entry.uid not in self.copies:
            condition = f"tags.`survcli.uid` = '{_key(entry)}'"
            for run in self.client.search_runs([self.experiment], condition, ViewType.ALL, max_results=1):
                self.copies[entry.uid] = _Copy.of(run)
        return self.copies.get(entry.uid)

    def create(self, entry: TrackedRun, parent: str | None) -> _Copy:
        tags = entry.tags | {"survcli.uid": _key(entry)} | ({PARENT: parent} if parent else {})
        self.copies[entry.uid] = _Copy.of(self.client.create_run(self.experiment, _ms(entry.began), tags, entry.name))
        return self.copies[entry.uid]

    def send(self, entry: TrackedRun, parent: str | None = None) -> _Copy:
        copy = self.find(entry) or self.create(entry, parent)
        if not copy.is_deleted:
            self.send_values(entry, copy)
            self.send_status(entry, copy)
        return copy

    def send_values(self, entry: TrackedRun, copy: _Copy) -> None:
        params = {key: value for key, value in entry.params.items() if key not in copy.params}
        points = [point for point in entry.points if point not in copy.points]
        if params or points:
            self.client.log_batch(
                copy.id,
                [Metric(point.name, point.value, _ms(point.time), point.step) for point in points],
                [Param(key, str(value)[:MAX_PARAM_LENGTH]) for key, value in params.items()],
            )
        copy.params.update(params)
        copy.points.update(points)

    def send_status(self, entry: TrackedRun, copy: _Copy) -> None:
        status = STATUSES[entry.status]
        if entry.ended is not None and (status, entry.ended) != (copy.status, copy.ended):
            self.client.set_terminated(copy.id, status, _ms(entry.ended))
        elif status != copy.status:
            self.client.update_run(copy.id, status)
        copy.status, copy.ended = status, entry.ended

    def delete(self, run_id: str) -> None:
        """Delete a run and its folds."""
        for copy in self.copies.values():
            if copy.id == run_id or copy.parent == run_id:
                self.client.delete_run(copy.id)

    def delete_children(self, parent: str, but: list[str]) -> None:
        """Delete the children that survcli made of a run's earlier results."""
        condition = f"tags.`{PARENT}` = '{parent}'"
        for run in self.client.search_runs([self.experiment], condition, max_results=MOST_FOUND):
            if "survcli.uid" in run.data.tags and run.info.run_id not in but:
                self.client.delete_run(run.info.run_id)


@contextmanager
def _without_syncing() -> Iterator[None]:
    """Keep SQLite from waiting for the disk after each of MLflow's migrations, which is most of their time."""
    from sqlalchemy import Engine, event

    def hurry(connection: Any, _: object) -> None:
        connection.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY")

    event.listen(Engine, "connect", hurry)
    try:
        yield
    finally:
        event.remove(Engine, "connect", hurry)


def _key(entry: TrackedRun) -> str:
    return hashlib.sha256(entry.uid.encode()).hexdigest()[:32]


def _ms(seconds: float) -> int:
    return round(seconds * 1000)


def _send_files(client: MlflowClient, run: StoredRun, copy: _Copy, has_consent: bool) -> None:
    stays_here = is_embedded() and urlsplit(copy.artifacts).scheme in ("", "file")
    for path in uploads(run.folder, has_consent or (stays_here and not _is_kept_apart(run)), stays_here):
        if path.is_dir():
            client.log_artifacts(copy.id, str(path), path.name)
        else:
            client.log_artifact(copy.id, str(path))


def _is_kept_apart(run: StoredRun) -> bool:
    """Return whether the run was given a DataFrame, and was told to keep it outside the working folder."""
    return (run.folder / FRAMES).exists() and not run.folder.resolve().is_relative_to(Path.cwd().resolve())


def _experiment(client: MlflowClient, name: str) -> str:
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        location = (OUTPUTS / "mlflow-artifacts").resolve().as_uri() if is_embedded() else None
        return client.create_experiment(name, location, EXPERIMENT_TAGS)
    if experiment.lifecycle_stage == "deleted":  # its name stays taken
        client.restore_experiment(experiment.experiment_id)
    return experiment.experiment_id
