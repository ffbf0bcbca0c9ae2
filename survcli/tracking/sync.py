"""Having runs mirrored to MLflow. Only `track` imports it into this process, which takes seconds."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from survcli.config.overrides import REMOVED
from survcli.config.stored import STORED_NAME
from survcli.console import say, warn
from survcli.process import first_line
from survcli.store.folder import StoredRun
from survcli.tracking import destination
from survcli.tracking.helper import helper

UNNAMED_SECTIONS = ("tracking", "launcher", "report")


class MirrorError(Exception):
    """The store did not take a run. The folder is whole, and `survcli sync` can try again."""


def track(run: StoredRun) -> bool:
    """Mirror a run that has ended, and return whether anything was new."""
    from survcli.tracking.mirror import Mirror

    mirror = Mirror(run.folder)
    try:
        was_new = mirror.update()
    except Exception as error:  # whatever a store or a server does, the results stand
        raise MirrorError(first_line(error)) from error
    if run.record["mlflow_run_id"] != mirror.run_id:
        run.record = StoredRun.open(run.folder).record
        run.update(mlflow_run_id=mirror.run_id)
    return was_new


@contextmanager
def following(run: StoredRun, part: int | None = None) -> Iterator[None]:
    """Mirror the run, or one part of it, while the block lasts. What cannot be mirrored is left to `survcli sync`."""
    if not destination.is_tracked(run):
        yield
        return
    folder, is_live = run.folder.resolve(), not destination.must_wait_for_sync()
    if is_live:
        helper.follow(folder, part)
    try:
        yield
    finally:
        if is_live:
            with suppress(OSError):  # a full disk must not hide the run's own error
                _finish(run, folder, part)
        elif run.status.has_ended:
            say("A job does not write to a SQLite store; survcli sync mirrors this run afterwards.")


def track_or_warn(run: StoredRun) -> None:
    """Mirror a run that has already ended, as if it had just done so."""
    with following(run):
        pass


def _finish(run: StoredRun, folder: Path, part: int | None) -> None:
    with run.stage("mlflow"):
        answer = helper.finish(folder, part)
    if not run.status.has_ended or not (folder / "run.json").exists():
        return
    if "error" in answer:
        warn(
            f"Warning: the run is in {run.folder}, but MLflow did not take it: {answer['error']}\n"
            "survcli sync tries again."
        )
    else:
        run.update(mlflow_run_id=answer["id"])


def telling_keys(overrides: dict[str, str]) -> list[str]:
    """Return the typed settings for a run's name: the choices first, and of a table's keys only its file's name."""
    kept = {key: value for key, value in overrides.items() if key.partition(".")[0] not in UNNAMED_SECTIONS}
    if path := kept.get("data.path"):
        unnamed = "data.path", "data.time", "data.event", "data.interval"
        kept = {key: value for key, value in kept.items() if key not in unnamed}
        if not STORED_NAME.fullmatch(path):  # a DataFrame has no name
            kept["data"] = Path(path).name
    keys = sorted(kept, key=lambda key: ("." in key, key.startswith("evaluation.")))
    return [f"~{key}" if kept[key] == REMOVED else f"{key}={kept[key]}" for key in keys]
