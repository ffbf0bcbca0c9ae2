"""`survcli runs` lists runs with their status, job and main metric."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from survcli.console import say
from survcli.report.terminal import print_tables
from survcli.store.folder import Status, StoredRun
from survcli.store.listing import find_runs, headline, mark_killed
from survcli.store.sweep import write_ended_sweeps


def list_runs(folders: Sequence[Path]) -> None:
    runs = find_runs(folders)
    mark_killed(runs)
    sweeps = write_ended_sweeps(runs)
    if not runs:
        say("There are no runs yet.")
        return
    table = pd.DataFrame(
        {"run": str(run.folder), "status": run.status, "job": _job(run), **headline(run)} for run in runs
    )
    print_tables({"listing": table.astype({"val": float, "test": float}).dropna(axis=1, how="all")}, all_rows=True)
    for run in runs:
        if run.status in (Status.FAILED, Status.KILLED):
            reason = str(run.record.get("error")).replace("\n", "\n  ")
            say(f"\n{run.folder} {run.status}: {reason}")
            if logs := run.submission()["logs"]:
                say(f"  Its log is in {logs}")
            say("  " + run.how_to_go_on().replace("\n", "\n  "))
    for folder, ranked in sweeps.items():
        if folders or folder == runs[-1].folder.parent:
            print_tables({"sweep": ranked})
            say(f"It is in {folder / 'sweep.csv'}")


def _job(run: StoredRun) -> str | None:
    return run.record.get("job") or next(reversed(run.submission()["jobs"]), None)
