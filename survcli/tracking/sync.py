"""Sending a run to MLflow. MLflow is imported only then, since that takes seconds."""

from survcli.store.folder import Run


class MirrorError(Exception):
    """The store did not take a run. The folder is whole, and `survcli sync` can try again."""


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
