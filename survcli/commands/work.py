"""Doing what a run's folder asks, for the first time or again: in this process, or in a job."""

import shutil
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

from survcli import slurm
from survcli.commands import reproduce
from survcli.commands.finish import mirror_now, working_on
from survcli.commands.fitting import TITLES, Fitting
from survcli.commands.prepare import prepare_cohort
from survcli.config.load import Config, Request, load_config
from survcli.console import quiet, say, warn
from survcli.errors import InputError, counted
from survcli.process import reason_of
from survcli.report.tables import print_tables
from survcli.store.folder import Run
from survcli.store.listing import find_runs
from survcli.store.locks import holding
from survcli.store.sweep import Sweep
from survcli.tracking import destination

WAIT_FOR_RANK_0 = 600  # seconds


def config_of(run: Run, typed: dict[str, str] | None = None) -> Config:
    """`typed` may change the launcher."""
    config = load_config(Request("train", typed or {}, config_file=run.folder / "config.yaml"))
    run.check_config()
    return config


def working_folder(run: Run) -> Path:
    """Where the run was started, to which its paths are relative; if that is gone, here."""
    started_in = Path(run.to_resume()["working_folder"])
    return started_in if started_in.is_dir() else Path.cwd()


def go_on(folder: Path) -> None:
    if sweep := Sweep.at(folder):
        work_through(sweep)
    else:
        work(Run.open(folder))


def work(run: Run) -> None:
    if run.status == "finished":
        shutil.rmtree(run.checkpoints, ignore_errors=True)
        say(f"The run in {run.folder} has finished.")
        if destination.is_tracked(run) and not run.record["mlflow_run_id"]:
            mirror_now(run)
        return
    command = run.record["command"]
    with _at_home(run):
        if command == "prepare":
            with working_on(run):
                prepare_cohort(config_of(run))
                run.update(status="finished")
        elif command not in TITLES:
            reproduce.complete(run)
        else:
            with run.recording_failure():
                config = config_of(run)
            if config.trainer.srun_rank:
                follow(run)
            else:
                Fitting(command, config, run.checkpoints).complete(run)


def work_through(sweep: Sweep) -> None:
    """One run's failure does not stop the others."""
    settings, failed = sweep.settings(), 0
    with holding(sweep.folder, f"the sweep in {sweep.folder}"):
        for run in sweep.runs():
            number = int(run.folder.name)
            say(f"\nRun {number + 1} of {len(settings)}: " + " ".join(f"{k}={v}" for k, v in settings[number].items()))
            try:
                work(run)
            except Exception as error:
                warn(f"Run {number + 1} failed: {reason_of(error)}")
                failed += 1
        sweep.write(table := sweep.table())
        print_tables({"sweep": table})
    if failed:
        raise InputError(f"{failed} of {counted(len(settings), 'run')} failed.\nSee survcli runs {sweep.folder}")


def work_on_part(run: Run, number: int) -> None:
    """Train one fold, beside the jobs that train the others. Its result is the checkpoints that it leaves."""
    with _at_home(run):
        fitting = Fitting(run.record["command"], config_of(run), run.checkpoints)
        if fitting.config.trainer.srun_rank:
            fitting.part(number)
            return
        with run.recording_failure():
            fitting.check_unchanged(run)
            if Run.open(run.folder).status == "queued":
                run.update(status="running", data_fingerprint=fitting.preparation.fingerprint)
            fitting.part(number)


def follow(run: Run | None) -> None:
    """As a rank other than 0: take part in the fits, and neither write nor say anything."""
    run = run or _run_of_this_step()
    fitting = Fitting(run.record["command"], config_of(run), run.checkpoints)
    with quiet(), _at_home(run):
        for number in range(len(fitting.study.parts)):
            fitting.part(number)


def _run_of_this_step() -> Run:
    deadline = time.monotonic() + WAIT_FOR_RANK_0
    while time.monotonic() < deadline:
        if found := [run for run in find_runs() if run.record.get("step") == slurm.current_step()]:
            return found[0]
        time.sleep(1)
    raise InputError("rank 0 started no run.\nSee its error, and check that all nodes share the working folder.")


@contextmanager
def _at_home(run: Run) -> Iterator[None]:
    """Work where the run was started. Only a run that is resumed from another folder has to change to it."""
    home = working_folder(run)
    if home != Path.cwd():
        run.folder = run.folder.absolute()
        with chdir(home):
            yield
        return
    if run.folder.is_relative_to(home):
        run.folder = run.folder.relative_to(home)
    yield
