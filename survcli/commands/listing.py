"""`survcli runs` and `survcli sync`."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from survcli.console import say
from survcli.errors import InputError, counted
from survcli.report.tables import print_tables
from survcli.store.folder import ENDED, Run
from survcli.store.listing import find_runs, headline, settle
from survcli.store.sweep import Sweep
from survcli.tracking import destination
from survcli.tracking.sync import MirrorError, track

FAILURES_IN_A_ROW = 3


def list_runs(folders: Sequence[Path]) -> None:
    runs, sweeps = _settled(folders)
    if not runs:
        say("There are no runs yet.")
        return
    table = pd.DataFrame(
        {"run": str(run.folder), "status": run.status, "job": _job(run), **headline(run)} for run in runs
    )
    print_tables({"listing": table.astype({"val": float, "test": float}).dropna(axis=1, how="all")}, all_rows=True)
    for run in runs:
        if run.status in ("failed", "killed"):
            logs = f"\n  Its log is in {logs}" if (logs := run.submitted()["logs"]) else ""
            reason = str(run.record.get("error")).replace("\n", "\n  ")
            say(f"\n{run.folder} {run.status}: {reason}{logs}")
    for folder, ranked in sweeps.items():
        if folders or folder == runs[-1].folder.parent:
            print_tables({"sweep": ranked})
            say(f"It is in {folder / 'sweep.csv'}")


def sync(folders: Sequence[Path]) -> None:
    """One run's failure does not stop the others; several in a row mean that the store is down."""
    new, had, failures, in_a_row = 0, 0, [], 0
    for run in _settled(folders)[0]:
        try:
            if destination.is_tracked(run):
                was_new, in_a_row = track(run), 0
                new, had = new + was_new, had + (not was_new)
        except (MirrorError, OSError) as error:
            failures.append(f"  {run.folder}: {error}")
            if (in_a_row := in_a_row + 1) == FAILURES_IN_A_ROW:
                break
    say(f"Mirrored {counted(new, 'run')}; MLflow already had {had:,}.")
    if failures:
        raise InputError(
            "\n".join(["MLflow did not take:", *failures, "Nothing is lost; run survcli sync again later."])
        )


def _settled(folders: Sequence[Path]) -> tuple[list[Run], dict[Path, pd.DataFrame]]:
    """The runs, and the table of each sweep among them that has ended."""
    runs = find_runs(folders)
    settle(runs)
    tables = {}
    for sweep in filter(None, map(Sweep.at, dict.fromkeys(run.folder.parent for run in runs))):
        if all(run.status in ENDED for run in sweep.runs()):
            tables[sweep.folder] = sweep.table()
            with suppress(OSError):
                sweep.write(tables[sweep.folder])
    return runs, tables


def _job(run: Run) -> str | None:
    return run.record.get("job") or next(reversed(run.submitted()["jobs"]), None)
