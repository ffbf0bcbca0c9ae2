"""Finding runs, and working out what has become of them."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from survcli import slurm
from survcli.console import warn
from survcli.errors import InputError, listing
from survcli.store.folder import ELSEWHERE, OUTPUTS, Status, StoredRun
from survcli.store.formats import read_json

# A run's main metric is the first of these that it has. A higher value is better in each.
HEADLINES = {"c_index": "C", "accuracy": "accuracy", "auroc": "AUROC", "mean_auc": "mean AUC", "r2": "R2"}


def find_runs(folders: Sequence[Path] = ()) -> list[StoredRun]:
    """Return the runs in the folders, or by default all that were started from the working folder, oldest first."""
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"There is no folder {folder}.\nCheck the path.")
    found: dict[Path, StoredRun] = {}
    for folder in folders or [OUTPUTS, *_elsewhere()]:
        for place in _run_folders(folder):
            try:
                found.setdefault(place.resolve(), StoredRun.open(place))
            except InputError as error:
                warn(f"Warning: {str(error).splitlines()[0]}")
    return sorted(found.values(), key=lambda run: (run.record["started"], len(str(run.folder)), run.folder))


def mark_killed(runs: Sequence[StoredRun]) -> None:
    """Mark as killed the runs that could not record their end: after SIGKILL, a lost node, or scancel in the queue."""
    unfinished = [run for run in runs if not run.status.has_ended]
    queued = slurm.still_queued(job for run in unfinished for job in run.other_jobs())
    for run in unfinished:
        if run.other_jobs() & queued or run.is_locked() or not (run.folder / "run.json").exists():
            continue
        run.record = StoredRun.open(run.folder).record  # it may have ended meanwhile
        if not run.status.has_ended:
            with suppress(OSError):
                run.become(Status.KILLED, error=_why_killed(run), ended=None)


def _why_killed(run: StoredRun) -> str:
    if not run.other_jobs():
        return "its process was killed, or its disk was full"
    if run.status is Status.QUEUED:
        return "its job was cancelled, or failed before survcli started"
    return "its job was cancelled or killed"


def check_no_jobs(runs: Sequence[StoredRun]) -> None:
    """Refuse runs for which another SLURM job is pending or running."""
    if shutil.which("squeue") and (queued := slurm.still_queued(job for run in runs for job in run.other_jobs())):
        raise InputError(f"job {listing(sorted(queued))} is still working on it.\nWait for it, or scancel it first.")


def headline(run: StoredRun) -> dict[str, str | float | None]:
    """Return the name of the run's main `metric`, and its values on `val` and `test`."""
    file = run.folder / "metrics.json"
    metrics = read_json(file) if run.status is Status.FINISHED and file.exists() else {}
    splits = {role: metrics.get(role) or {} for role in ("train", "val", "test")}
    name = next((name for name in HEADLINES if any(name in scores for scores in splits.values())), None)
    return {"metric": name and HEADLINES[name], "val": splits["val"].get(name), "test": splits["test"].get(name)}


def _elsewhere() -> Iterator[Path]:
    for file in sorted(ELSEWHERE.glob("[!.]*")):
        folder = Path(file.read_text("utf-8"))
        yield folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder


def _run_folders(root: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name not in ("mlflow-artifacts", "mlartifacts")]  # copies
        if "run.json" in files:
            yield Path(parent)
