"""How every command that makes a run ends: write, mirror, print."""

import pandas as pd

from survcli.cohort import Remarks
from survcli.console import say, warn
from survcli.protocol.results import Results
from survcli.report.tables import print_tables
from survcli.runs.config import Tracking
from survcli.runs.contents import FinishedRun, write_results
from survcli.runs.folder import Run


def finish(run: Run, title: str, results: Results, tracking: Tracking, show: bool = True) -> None:
    results.tables |= left_out_table(results.remarks)
    with run.stage("report"):
        write_results(run.folder, title, results)
    run.update(
        status="finished",
        title=title,
        conclusion=results.conclusion,
        notes=results.remarks.notes,
        methods=results.methods,
    )
    if tracking.enabled:
        _track(run, tracking)
    if show:
        print_tables(results.tables)
        print_notes(results.remarks.notes)
    say(f"\nRun folder: {run.folder}\nReport: {run.folder / 'report.html'}\n\n{results.conclusion}")


def left_out_table(remarks: Remarks) -> dict[str, pd.DataFrame]:
    table = pd.DataFrame(remarks.left_out.items(), columns=["column", "reason"])
    return {"left_out": table} if len(table) else {}


def print_notes(notes: list[str]) -> None:
    if notes:
        say("\nNotes\n" + "\n".join(f"- {note}" for note in notes))


def _track(run: Run, tracking: Tracking) -> None:
    with run.stage("mlflow"):
        from survcli.runs.tracking import mirror

        try:
            run.record["mlflow_run_id"] = mirror(FinishedRun.open(run.folder), tracking)
        except Exception as error:  # whatever a store or a server does, the results stand
            cause = str(error).strip().splitlines()[0][:300] if str(error).strip() else type(error).__name__
            warn(f"Warning: the run is complete in {run.folder}, but MLflow did not take it: {cause}")
    run.update()
