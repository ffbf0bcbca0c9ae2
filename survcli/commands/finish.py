"""How every command that makes a run ends: write, mirror, print."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pandas as pd

from survcli.cohort import Remarks
from survcli.console import say, warn
from survcli.evaluation.results import Results
from survcli.evaluation.section import Section
from survcli.report.tables import print_tables
from survcli.store.contents import write_results
from survcli.store.folder import Run
from survcli.tracking import destination
from survcli.tracking.sync import MirrorError, track


@contextmanager
def working_on(run: Run) -> Iterator[None]:
    """Hold the run, and mirror it however it ends."""
    try:
        with run.running():
            yield
    finally:
        with suppress(OSError):
            if destination.is_tracked(run):
                mirror_now(run)


def mirror_now(run: Run) -> None:
    if destination.must_wait():
        say("A job does not write to a SQLite store; survcli sync mirrors this run afterwards.")
        return
    try:
        with run.stage("mlflow"):
            track(run)
        run.update()
    except MirrorError as error:
        warn(f"Warning: the run is in {run.folder}, but MLflow did not take it: {error}\nsurvcli sync tries again.")


def finish(run: Run, title: str, results: Results, show: bool = True) -> None:
    results += Section(tables=left_out_table(results))
    with run.stage("report"):
        write_results(run.folder, title, results)
    run.update(
        status="finished",
        title=title,
        conclusion=results.conclusion,
        notes=results.notes,
        alerts=results.alerts,
        methods=list(results.methods),
        val_digest=results.val_digest,
    )
    if show:
        print_tables(results.tables)
        print_notes(results.notes)
    say(f"\nRun folder: {run.folder}\nReport: {run.folder / 'report.html'}\n\n{results.conclusion}")


def left_out_table(found: Remarks | Section) -> dict[str, pd.DataFrame]:
    table = pd.DataFrame(found.left_out.items(), columns=["column", "reason"])
    return {"left_out": table} if len(table) else {}


def print_notes(notes: list[str]) -> None:
    if notes:
        say("\nNotes\n" + "\n".join(f"- {note}" for note in notes))
