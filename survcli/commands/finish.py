"""Every command that makes a run ends by writing its results, printing them and mirroring them to MLflow."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pandas as pd

from survcli.cohort import Remarks
from survcli.evaluation.section import Results, Section
from survcli.report.settings import Report
from survcli.report.terminal import print_results
from survcli.report.wording import Wording
from survcli.report.written import masked, with_safe_names
from survcli.store.contents import write_results
from survcli.store.folder import Status, StoredRun
from survcli.tracking.sync import following
from survcli.training import journal


@contextmanager
def working_on(run: StoredRun) -> Iterator[None]:
    """Lock the run, mark it as running and mirror it to MLflow as it goes. However it ends, record that in both."""
    with ExitStack() as afterwards, run.running():
        afterwards.enter_context(following(run))
        with journal.keeping(run.folder, has_folds=not run.record["command"].startswith("reproduce")):
            yield


def finish(run: StoredRun, title: str, results: Results, show: bool = True) -> None:
    """Write the results, mark the run as finished and print the conclusion. `show` prints the tables and notes too."""
    title = f"{title} (run {_name(run.folder)})"
    results = with_safe_names(results) + Section(tables=left_out_table(results))
    settings = Report(**run.config().get("report", {}))
    wording = Wording.of(results, settings)
    written = masked(results)  # only the terminal shows rare labels and patients' ids
    with run.stage("report"):
        write_results(run.folder, title, written, wording, settings.word)
    run.become(
        Status.FINISHED,
        title=title,
        time_unit=wording.time_unit,
        conclusion=written.conclusion,
        notes=written.notes,
        alerts=written.alerts,
        findings=[each.stored() for each in written.findings],
        methods=list(written.methods),
        scoring_methods=list(written.scoring_methods),
        origins=dict(written.origins),
        val_digest=written.val_digest,
    )
    print_results(results, wording, run.folder / "report.html", show)


def _name(folder: Path) -> str:
    """Return the name of a run's folder. A sweep's runs are only numbered, so theirs includes the sweep's."""
    folder = folder.resolve()
    return f"{folder.parent.name}/{folder.name}" if folder.name.isdecimal() else folder.name


def left_out_table(found: Remarks | Section) -> dict[str, pd.DataFrame]:
    table = pd.DataFrame(found.left_out.items(), columns=["column", "reason"])
    return {"left_out": table} if len(table) else {}
