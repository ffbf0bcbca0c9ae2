"""Which MLflow store a run goes to and when, and a check of that store that writes nothing to it."""

import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from survcli import slurm
from survcli.process import temporary_environment
from survcli.store.folder import OUTPUTS, StoredRun

DATABASE = OUTPUTS / "mlflow.db"
NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true"}
IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "5"}
AFTERWARDS = "Runs are still saved in their folders, and survcli sync sends them later."


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or sqlite_uri(DATABASE)


def sqlite_uri(file: Path) -> str:
    return f"sqlite:///{quote(file.resolve().as_posix())}"


def is_embedded() -> bool:
    return urlsplit(tracking_uri()).scheme == "sqlite"


def must_wait_for_sync() -> bool:
    """Return whether this is a job and the store is SQLite, which jobs on several nodes must not share."""
    return is_embedded() and slurm.current_job() is not None


def is_tracked(run: StoredRun) -> bool:
    return run.record["command"] != "prepare" and run.config()["tracking"]["enabled"]


class StoreError(Exception):
    """The store cannot take runs. The message says why, and what to do."""


def describe_store() -> str | None:
    """Return a sentence about a store that can take runs, and raise a StoreError for one that cannot.

    For a database server return None, because MLflow would create its tables there on opening it.
    """
    uri = tracking_uri()
    if is_embedded():
        return _describe_database(Path(unquote(urlsplit(uri).path[1:])))
    if urlsplit(uri).scheme in ("", "file") and not uri.startswith("databricks"):
        raise StoreError(
            f"MLFLOW_TRACKING_URI names the folder {uri}, and MLflow needs a database or a server. "
            "Unset it, or give sqlite:///FILE."
        )
    if urlsplit(uri).scheme in ("http", "https") or uri.startswith("databricks"):
        _read("Check MLFLOW_TRACKING_URI, that the server is running, and any MLFLOW_TRACKING_TOKEN or password.")
        return f"{_without_secrets(uri)} answers."
    return None


def _describe_database(file: Path) -> str:
    existing = next(path for path in (file.absolute(), *file.absolute().parents) if path.exists())
    if not os.access(existing, os.W_OK) or (not file.exists() and not existing.is_dir()):
        raise StoreError(f"{file} cannot be written. Work in another folder, or set MLFLOW_TRACKING_URI.")
    if must_wait_for_sync():
        return f"a job does not open {file}; survcli sync fills it afterwards."
    if not file.exists() or not file.stat().st_size:
        return f"{file} will be made by the first run."
    cure = "Move it aside, and run survcli sync to make a new one from the run folders."
    try:
        with closing(sqlite3.connect(f"{file.absolute().as_uri()}?mode=ro", uri=True)) as database:
            database.execute("SELECT * FROM alembic_version, experiments LIMIT 1")
    except sqlite3.Error as error:
        raise StoreError(f"{file} cannot be read as an MLflow store: {error}. {cure}") from error
    _read(f"If another version of MLflow made it, run mlflow db upgrade {tracking_uri()}. Otherwise: {cure}")
    return f"{file} opens."


def _read(cure: str) -> None:
    with temporary_environment(NO_TELEMETRY | IMPATIENT):
        from mlflow import MlflowClient

        try:
            MlflowClient(tracking_uri()).search_experiments(max_results=1)
        except Exception as error:  # stores and servers fail in many ways
            cause = _without_secrets(" ".join(str(error).split()))[:200]
            store = _without_secrets(tracking_uri())
            raise StoreError(f"{store} cannot be read: {cause}. {cure} {AFTERWARDS}") from error


def _without_secrets(text: str) -> str:
    """Remove the user, the password and the query from any address in the text."""
    return re.sub(r"(://[^\s?]*)\?\S*", r"\1", re.sub(r"://\S*@", "://", text))
