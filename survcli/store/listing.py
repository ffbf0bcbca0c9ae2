"""Finding runs, and what has become of them."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from survcli import slurm
from survcli.console import warn
from survcli.errors import InputError
from survcli.store.folder import ELSEWHERE, ENDED, OUTPUTS, Run
from survcli.store.formats import read_json

# Higher is better in each.
HEADLINES = {"c_index": "C", "accuracy": "accuracy", "auroc": "AUROC", "mean_auc": "mean AUC", "r2": "R2"}


def find_runs(folders: Sequence[Path] = ()) -> list[Run]:
    """In the folders, or by default all that were started from the working folder; oldest first."""
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"There is no folder {folder}.\nCheck the path.")
    found: dict[Path, Run] = {}
    for folder in folders or [OUTPUTS, *_elsewhere()]:
        for place in _run_folders(folder):
            try:
                found.setdefault(place.resolve(), Run.open(place))
            except InputError as error:
                warn(f"Warning: {str(error).splitlines()[0]}")
    return sorted(found.values(), key=lambda run: (run.record["started"], len(str(run.folder)), run.folder))


def settle(runs: Sequence[Run]) -> None:
    """Mark as killed those that ended without a word: by SIGKILL, with their node, or cancelled in the queue."""
    unfinished = [run for run in runs if run.status not in ENDED]
    queued = slurm.still_queued(job for run in unfinished for job in run.jobs())
    for run in unfinished:
        if not run.jobs() & queued and not run.is_locked() and (run.folder / "run.json").exists():
            run.record = Run.open(run.folder).record  # it may have ended meanwhile
            if run.status not in ENDED:
                ended = (
                    "its job was cancelled or killed" if run.jobs() else "its process was killed, or its disk was full"
                )
                if run.jobs() and run.status == "queued":
                    ended = "its job was cancelled, or failed before survcli started"
                with suppress(OSError):
                    run.update(status="killed", error=ended)


def headline(run: Run) -> dict[str, str | float | None]:
    """Its main `metric`, on `val` and `test`."""
    metrics = (
        read_json(run.folder / "metrics.json")
        if run.status == "finished" and (run.folder / "metrics.json").exists()
        else {}
    )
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
