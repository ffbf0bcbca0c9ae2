"""`survcli resume` continues a run or a sweep from its checkpoints."""

from pathlib import Path

from survcli.commands.benchmark.command import Benchmark
from survcli.commands.prepare import Prepare
from survcli.commands.reproduce import Reproduce
from survcli.commands.select_architecture import SelectArchitecture
from survcli.commands.train import Train
from survcli.errors import InputError
from survcli.launch.base import Command, Plan
from survcli.launch.choose import launcher_for
from survcli.launch.local import confirm_finished, for_each_run
from survcli.launch.ranks import leave_to_one_task
from survcli.store.folder import Status, StoredRun
from survcli.store.listing import check_no_jobs
from survcli.store.resume import check_version, stored_config
from survcli.store.sweep import Sweep


def resume(folder: Path, typed: dict[str, str], dry_run: bool) -> None:
    """Continue with the launcher that the run had, unless the `typed` keys change it."""
    if others := [key for key in typed if key.partition(".")[0] != "launcher"]:
        raise InputError(
            f"a run is resumed with its own settings, so {others[0]} cannot change.\nOnly launcher and its keys can."
        )
    folder = folder.absolute()
    sweep = Sweep.at(folder)
    runs = [run for run in (sweep.runs() if sweep else [StoredRun.open(folder)]) if run.status is not Status.FINISHED]
    if not runs:
        for_each_run(folder, confirm_finished)
        return
    check_version(runs[0])
    command, overrides = _command_of(runs[0]), _launcher_overrides(runs[0], typed)
    configs = [stored_config(run, overrides) for run in runs]
    leave_to_one_task(configs)
    check_no_jobs(runs)
    launcher_for(configs, dry_run).resume(Plan(command, configs), runs, folder, overrides)


def _command_of(run: StoredRun) -> Command:
    if run.can_resume:
        if run.record["command"].startswith("reproduce-"):
            return Reproduce.of(run)
        if run.record["command"] == Benchmark.name:
            return Benchmark.of(run)
        for command in (Prepare(), Train(), SelectArchitecture()):
            if command.name == run.record["command"]:
                return command
    raise InputError(f"the run in {run.folder} has nothing to resume from.\nRun its command again.")


def _launcher_overrides(run: StoredRun, typed: dict[str, str]) -> dict[str, str]:
    """Return the `typed` keys on top of those of an earlier resume. Only naming another launcher resets its keys."""
    earlier = run.resume_record().get("launcher", {})
    if "launcher" in typed and typed["launcher"] != (earlier.get("launcher") or run.config()["launcher"]["name"]):
        return typed
    return earlier | {key: value for key, value in typed.items() if key != "launcher"}
