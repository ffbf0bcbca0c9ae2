"""The SLURM launcher divides a plan among jobs, and submits them or shows their scripts."""

import shlex
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from survcli import slurm
from survcli.config.launcher import Slurm
from survcli.config.load import Config, Request
from survcli.console import say
from survcli.data.splits import KFold
from survcli.errors import InputError, counted
from survcli.launch import ranks
from survcli.launch.base import Command, Launcher, Plan, StudyCommand
from survcli.launch.jobs import Script, Stage, Submission, Work, array_of, asks_for_gpus, job_name, scripts_of
from survcli.launch.local import execute
from survcli.store.folder import OUTPUTS, SUBMISSION, Status, StoredRun, check_free, holding
from survcli.store.formats import write_json
from survcli.store.listing import find_runs, mark_killed
from survcli.store.preparation import prepare
from survcli.store.resume import in_working_folder, prepare_unchanged, stored_config
from survcli.store.sweep import Sweep, write_ended_sweeps
from survcli.tracking import destination

FINAL = "sync"
SECONDS_BETWEEN_LOOKS = 10


@dataclass(frozen=True)
class SlurmLauncher(Launcher):
    """A launcher that checks everything that it can, submits the jobs, and returns without waiting for them."""

    settings: Slurm
    dry_run: bool

    def start(self, plan: Plan) -> Path | None:
        ranks.check_command(plan)
        if plan.out is not None:
            check_free(plan.out)
        self._check_gpus(plan)
        # Slides that a job has yet to cut cannot be checked, and have no fingerprint.
        fingerprints = [None if each.data.files_to_make() else plan.command.check_data(each) for each in plan.configs]
        if self.dry_run:
            self._show_scripts(plan, _planned_folders(plan))
            return None
        runs, sweep = plan.claim(fingerprints)
        self._submit(plan, runs, sweep)
        return sweep.folder if sweep else runs[0].folder

    def resume(self, plan: Plan, runs: list[StoredRun], folder: Path, overrides: dict[str, str]) -> None:
        self._check_gpus(plan)
        with in_working_folder(runs[0]):
            if self.dry_run:
                self._show_scripts(plan, [run.folder for run in runs])
                return
            if any(run.is_locked() for run in runs):
                raise InputError(f"the run in {folder} is still running.\nWait for it, or stop it first.")
            for run in runs:
                write_json(run.checkpoints / "resume.json", run.resume_record() | {"launcher": overrides})
            self._submit(plan, runs, Sweep.at(folder))

    def _check_gpus(self, plan: Plan) -> None:
        gpus, trainer = self.settings.gpus, plan.configs[0].trainer
        uses_gpus = gpus > 0 if trainer.accelerator == "auto" else trainer.accelerator != "cpu"
        if not gpus and asks_for_gpus(self.settings):  # by launcher.options, whose counts are SLURM's to check
            return
        if plan.command.trains and uses_gpus and gpus < trainer.devices:
            raise InputError(
                f"the jobs would have {gpus} GPUs and use {trainer.devices}.\nAdd launcher.gpus={trainer.devices}."
            )

    def _submission(self, plan: Plan, name: str) -> Submission:
        trainer = plan.configs[0].trainer
        return Submission(self.settings, (OUTPUTS / "slurm" / name).absolute(), trainer.num_nodes, trainer.devices)

    def _scripts(self, plan: Plan, folders: list[Path]) -> list[Script]:
        return scripts_of(_stages(plan, self.settings.shards, folders), self.settings.parallel)

    def _show_scripts(self, plan: Plan, folders: list[Path]) -> None:
        scripts = self._scripts(plan, folders)
        texts = self._submission(plan, "NAME").texts(scripts)
        for number, (script, text) in enumerate(zip(scripts, texts, strict=True), 1):
            print(f"# JOB{number}: {script.stage.name}, {counted(len(script.tasks), 'task')}\n{text}")

    def _submit(self, plan: Plan, runs: list[StoredRun], sweep: Sweep | None) -> None:
        """Submit the jobs and record their ids. Until then, a lock shows that the runs are alive."""
        folder = sweep.folder if sweep else runs[0].folder
        submission = self._submission(plan, f"{folder.resolve().name}-{uuid.uuid4().hex[:6]}")
        scripts = self._scripts(plan, [run.folder.absolute() for run in runs])
        with holding(folder if sweep else runs[0].checkpoints / SUBMISSION, f"the work in {folder}"):
            for run in runs:
                run.become(Status.QUEUED, error=None, job=None)
            try:
                submitted = [
                    (each.stage.name, ids) for each, ids in zip(scripts, submission.submit(scripts), strict=True)
                ]
            except InputError:
                if runs[0].is_new:
                    for run in runs:
                        run.undo_claim()
                    (folder / "sweep.json").unlink(missing_ok=True)
                raise
            jobs: dict[str, list[str]] = {}
            for name, ids in submitted:
                jobs.setdefault(name, []).extend(ids)
            for run, job in zip(runs, jobs[plan.command.name], strict=True):
                if run.checkpoints.exists():  # otherwise its job has already finished
                    record = {
                        "jobs": [*jobs.get("folds", []), *jobs.get("fits", []), job],
                        "logs": str(submission.logs),
                    }
                    write_json(run.checkpoints / "jobs.json", record)
        for name, ids in submitted:
            size = f", an array of {len(ids)}" if len(ids) > 1 else ""
            say(f"Submitted job {array_of(ids)}: {name}{size}")
        working = " ".join(array_of(ids) for name, ids in submitted if name != FINAL)
        say(f"\nFollow:  survcli runs {shlex.quote(str(folder))}\nLogs:    {submission.logs}")
        say(f"Cancel:  scancel {working}")


def _planned_folders(plan: Plan) -> list[Path]:
    """Return the folders that a dry run shows."""
    if not plan.is_sweep:
        return [plan.out or OUTPUTS / "RUN"]
    return [(plan.out or OUTPUTS / "SWEEP") / str(number) for number in range(len(plan.configs))]


def _stages(plan: Plan, max_shards: int, folders: list[Path]) -> list[Stage]:
    """Return the jobs in order: cutting slides, the folds of a single cross-validation, the runs, and the sync."""
    command, config, stages = plan.command, plan.configs[0], []
    requests = [_without_launcher(command.request_of(each)) for each in plan.configs]
    sources, cuts = [each.data for each in plan.configs], []
    for source in dict.fromkeys(sources):  # the first run of each cohort cuts its slides
        first, shards = sources.index(source), min(max_shards, source.files_to_make())
        line = replace(requests[first], command="prepare").command_line()
        for shard in range(shards):
            cuts.append(
                Work(partial(cut_slides, folders[first], shard, shards), f"{line} --shard {shard + 1}/{shards}")
            )
    if cuts:
        stages.append(Stage("cut", cuts))
    # A fold's job hands its work on in checkpoints, and only models that an optimiser trains have them.
    has_checkpoints = "optimizer" not in config.model.ignores
    if (
        isinstance(command, StudyCommand)
        and len(folders) == 1
        and has_checkpoints
        and (folds := _folds(config, bool(cuts)))
    ):
        names = ["the saved model", *(f"fold {fold}" for fold in folds)]
        parts = [
            Work(partial(fit_part, command, folders[0], part), f"{requests[0].command_line()}  # only {name}")
            for part, name in enumerate(names)
        ]
        stages.append(Stage("folds", parts, trains=True))
    if shares := command.shares(folders[0]):
        line = requests[0].command_line()
        parts = [Work(partial(do_share, folders[0], each.call), f"{line}  # only {each.name}") for each in shares]
        stages.append(Stage("fits", parts, trains=True))
    pairs = zip(folders, requests, strict=True)
    runs = [Work(partial(execute_run, command, folder), request.command_line()) for folder, request in pairs]
    stages.append(Stage(command.name, runs, command.trains))
    if command.after_jobs:
        line = shlex.join(["survcli", "sync", str(folders[0] if len(folders) == 1 else folders[0].parent)])
        stages.append(Stage(FINAL, [Work(partial(conclude, command.after_jobs, folders), line)], is_final=True))
    return stages


def _without_launcher(request: Request) -> Request:
    """Return the request that does the same work in one process."""
    overrides = {key: text for key, text in request.overrides.items() if key.partition(".")[0] != "launcher"}
    if "launcher" not in request.overrides or request.config_file:  # a file has chosen it
        overrides["launcher"] = "local"
    return replace(request, overrides=overrides)


def _folds(config: Config, has_uncut_slides: bool) -> list[int | str]:
    """Return the names of the folds. The user's own are not known before the slides are cut."""
    if not isinstance(config.split, KFold):
        return []
    if not config.split.is_given:
        return list(range(1, config.split.folds + 1))
    return [] if has_uncut_slides else list(prepare(config).prepared.fold_roles)


# The jobs call the functions below. Each reads its config from the run's folder.
def cut_slides(folder: Path, shard: int, shards: int) -> None:
    run = StoredRun.open(folder)
    with run.recording_failure():
        stored_config(run).data.make_files(shard, shards)


def fit_part(command: StudyCommand, folder: Path, part: int) -> None:
    """Train one part of a cross-validation, beside the jobs of the others. The run's own job reads the checkpoints."""
    run = StoredRun.open(folder)
    with in_working_folder(run):
        config = stored_config(run)
        if config.trainer.srun_rank:
            command.fit_parts(run, config, prepare(config), only=part)
            return
        with run.recording_failure():
            data = prepare_unchanged(run, config)
            if StoredRun.open(folder).status is Status.QUEUED:
                run.become(Status.RUNNING, data_fingerprint=data.fingerprint)
            command.fit_parts(run, config, data, only=part)


def do_share(folder: Path, call: Callable[[], object]) -> None:
    run = StoredRun.open(folder)
    with in_working_folder(run), run.recording_failure():
        if run.status is Status.QUEUED:
            run.become(Status.RUNNING)
        call()


def execute_run(command: Command, folder: Path) -> None:
    execute(command, StoredRun.open(folder))


def conclude(sync: Callable[[Sequence[Path]], None], folders: list[Path]) -> None:
    """Write a sweep's table at once, and then sync. Only one job at a time may write to a SQLite store.

    The final jobs take their turns in the order in which they started. SLURM's --dependency=singleton would also wait
    for those that are still pending, perhaps for days.
    """
    runs = find_runs(folders)
    mark_killed(runs)
    write_ended_sweeps(runs)
    if destination.is_embedded() and any(map(destination.is_tracked, runs)):
        time.sleep(1)  # SLURM keeps the times in seconds, so let every job of this second show.
        while (is_first := slurm.is_first_of(job_name(FINAL))) is False:
            time.sleep(SECONDS_BETWEEN_LOOKS)
        if is_first is None:
            say("squeue did not say whether another job is writing to MLflow. Run survcli sync on the login node.")
            return
    sync(folders)
