"""Which MLflow store a run goes to, and when. Nothing here imports MLflow until it must."""

import os
from pathlib import Path
from urllib.parse import quote, urlsplit

from survcli import slurm
from survcli.store.folder import ENDED, OUTPUTS, Run

DATABASE = OUTPUTS / "mlflow.db"


class MirrorError(Exception):
    """The store did not take a run. The folder is whole, and `survcli sync` can try again."""


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or sqlite_uri(DATABASE)


def sqlite_uri(file: Path) -> str:
    return f"sqlite:///{quote(file.resolve().as_posix())}"


def is_embedded() -> bool:
    return urlsplit(tracking_uri()).scheme == "sqlite"


def must_wait() -> bool:
    """Jobs may be on several nodes, which must not share a SQLite file."""
    return is_embedded() and slurm.current_job() is not None


def is_tracked(run: Run) -> bool:
    return run.status in ENDED and run.record["command"] != "prepare" and run.config()["tracking"]["enabled"]


def track(run: Run) -> bool:
    """Mirror the run, and say whether anything was new."""
    from survcli.tracking.mirror import mirror

    try:
        run_id, was_new = mirror(run)
    except Exception as error:  # whatever a store or a server does, the results stand
        raise MirrorError((str(error).strip() or type(error).__name__).splitlines()[0][:300]) from error
    if run.record["mlflow_run_id"] != run_id:
        run.record = Run.open(run.folder).record
        run.update(mlflow_run_id=run_id)
    return was_new
