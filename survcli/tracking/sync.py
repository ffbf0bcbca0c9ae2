"""These functions send a run to MLflow. They import MLflow only then, since that takes seconds."""

from survcli.console import say, warn
from survcli.store.folder import Run
from survcli.tracking import destination


class MirrorError(Exception):
    """The store did not take a run. The folder is whole, and `survcli sync` can try again."""


def track(run: Run) -> bool:
    """Mirror the run, and return whether anything was new."""
    from survcli.tracking.mirror import mirror

    try:
        run_id, was_new = mirror(run)
    except Exception as error:  # whatever a store or a server does, the results stand
        raise MirrorError((str(error).strip() or type(error).__name__).splitlines()[0][:300]) from error
    if run.record["mlflow_run_id"] != run_id:
        run.record = Run.open(run.folder).record
        run.update(mlflow_run_id=run_id)
    return was_new


def track_or_warn(run: Run) -> None:
    """Mirror a run that has just ended, if it is tracked. What cannot be mirrored now is left to `survcli sync`."""
    if not destination.is_tracked(run):
        return
    if destination.must_wait_for_sync():
        say("A job does not write to a SQLite store; survcli sync mirrors this run afterwards.")
        return
    try:
        with run.stage("mlflow"):
            track(run)
        run.update()
    except MirrorError as error:
        warn(f"Warning: the run is in {run.folder}, but MLflow did not take it: {error}\nsurvcli sync tries again.")
