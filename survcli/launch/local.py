"""The local launcher does the work in this process, which may be a line of the user's own SLURM script."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from survcli import slurm
from survcli.config.load import Config
from survcli.config.stored import locate_frames
from survcli.console import say, warn
from survcli.errors import InputError, counted
from survcli.launch import ranks
from survcli.launch.base import Command, Launcher, Plan
from survcli.process import reason_of
from survcli.report.terminal import print_tables
from survcli.store.folder import Status, StoredRun, check_free, holding
from survcli.store.listing import find_runs
from survcli.store.resume import in_working_folder, stored_config
from survcli.store.sweep import Sweep
from survcli.tracking.sync import track_or_warn


class LocalLauncher(Launcher):
    """A launcher that executes the runs one after another, and returns when they have ended."""

    def start(self, plan: Plan) -> Path | None:
        command, config = plan.command, plan.configs[0]
        ranks.check_supported(plan)
        if config.trainer.srun_rank:
            run = ranks.wait_for_rank_0(plan)
            ranks.train_as_worker(command, run, _with_frames_in(run, config))
            return None
        if earlier := _started_before_requeue(plan):
            for_each_run(earlier, lambda run: execute(command, run))
            return earlier
        if plan.out is not None:
            check_free(plan.out)
        runs, sweep = plan.claim([command.check_data(each) if plan.is_sweep else None for each in plan.configs])
        if sweep:
            _execute_all(plan, runs, sweep.folder)
            return sweep.folder
        execute(command, runs[0], _with_frames_in(runs[0], config))
        return runs[0].folder

    def resume(self, plan: Plan, runs: list[StoredRun], folder: Path, overrides: dict[str, str]) -> None:
        if plan.configs[0].trainer.srun_rank:
            ranks.train_as_worker(plan.command, runs[0], plan.configs[0])
        else:
            _execute_all(plan, runs, folder)


def execute(command: Command, run: StoredRun, config: Config | None = None) -> None:
    """Do whatever is left of a run. Without a `config`, the one in its folder is loaded."""
    if run.status is Status.FINISHED:
        confirm_finished(run)
        return
    with in_working_folder(run):
        if run.folder.is_relative_to(Path.cwd()):  # so that messages name it briefly
            run.folder = run.folder.relative_to(Path.cwd())
        with run.recording_failure():
            config = config or stored_config(run)
        if config.trainer.srun_rank and command.trains:
            ranks.train_as_worker(command, run, config)
        else:
            command.execute(run, config)


def confirm_finished(run: StoredRun) -> None:
    """Say that the run has finished, and do the last steps, which a kill may have prevented."""
    shutil.rmtree(run.checkpoints, ignore_errors=True)
    say(f"The run in {run.folder} has finished.")
    if not run.record["mlflow_run_id"]:
        track_or_warn(run)


def for_each_run(folder: Path, action: Callable[[StoredRun], None]) -> None:
    """Apply the action to the run in the folder, or to each run of its sweep, where a failure stops no other run."""
    sweep = Sweep.at(folder)
    if sweep is None:
        action(StoredRun.open(folder))
        return
    settings, failed = sweep.settings(), 0
    with holding(sweep.folder, f"the sweep in {sweep.folder}"):
        for run in sweep.runs():
            number = int(run.folder.name)
            say(f"\nRun {number + 1} of {len(settings)}: " + " ".join(f"{k}={v}" for k, v in settings[number].items()))
            try:
                action(run)
            except Exception as error:
                warn(f"Run {number + 1} failed: {reason_of(error)}")
                failed += 1
        table = sweep.table()
        sweep.write(table)
        print_tables({"sweep": table})
    if failed:
        raise InputError(
            f"{failed} of {counted(len(settings), 'run')} failed, and all are kept.\n"
            f"See survcli runs {folder}, or continue them: survcli resume {folder}"
        )


def _execute_all(plan: Plan, runs: list[StoredRun], folder: Path) -> None:
    configs = {run.folder: config for run, config in zip(runs, plan.configs, strict=True)}
    for_each_run(folder, lambda run: execute(plan.command, run, configs.get(run.folder)))


def _with_frames_in(run: StoredRun, config: Config) -> Config:
    """Return the config with its DataFrames' paths pointing into the run's folder."""
    data = config.data.dump()
    locate_frames(data, run.folder)
    return replace(config, data=config.data.restore(data))


def _started_before_requeue(plan: Plan) -> Path | None:
    """If SLURM is running the user's script again, return the run or sweep that this line started the first time."""
    if not (slurm.current_job() and slurm.restarts()) or (plan.out and not plan.out.is_dir()):
        return None
    for run in find_runs([plan.out] if plan.out else []):
        if (run.record.get("job"), run.record["command"]) == (slurm.current_job(), plan.command.name):
            sweep = Sweep.at(run.folder.parent)
            stored = [each.config() for each in (sweep.runs() if sweep else [run])]
            if bool(sweep) == plan.is_sweep and stored == [config.values() for config in plan.configs]:
                return sweep.folder if sweep else run.folder
    return None
