"""The SLURM launcher divides a plan among jobs, and submits them or shows their scripts."""

import shlex
import uuid
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from survcli.config.launcher import Slurm
from survcli.console import say
from survcli.data.splits import KFold
from survcli.errors import InputError, counted
from survcli.launch import ranks
from survcli.launch.base import Command, Launcher, Plan, StudyCommand
from survcli.launch.jobs import Stage, Submission, array_of
from survcli.launch.local import execute
from survcli.store.folder import OUTPUTS, SUBMISSION, Run, check_free
from survcli.store.formats import write_json
from survcli.store.locks import holding
from survcli.store.preparation import prepare
from survcli.store.resume import in_working_folder, prepare_unchanged, stored_config
from survcli.store.sweep import Sweep


@dataclass(frozen=True)
class SlurmLauncher(Launcher):
    """This launcher checks everything that it can, submits the jobs, and returns without waiting for them."""

    settings: Slurm
    dry_run: bool

    def start(self, plan: Plan) -> Path | None:
        ranks.check_supported(plan)
        if plan.out is not None:
            check_free(plan.out)
        self._check_gpus(plan)
        # Slides that a job has yet to cut cannot be checked, and have no fingerprint.
        fingerprints = [None if each.data.files_to_make() else plan.command.check_data(each) for each in plan.configs]
        if self.dry_run:
            self._show_scripts(plan)
            return None
        runs, sweep = plan.claim(fingerprints)
        self._submit(plan, runs, sweep)
        return sweep.folder if sweep else runs[0].folder

    def resume(self, plan: Plan, runs: list[Run], folder: Path, overrides: dict[str, str]) -> None:
        self._check_gpus(plan)
        with in_working_folder(runs[0]):
            if self.dry_run:
                self._show_scripts(plan)
                return
            if any(run.is_locked() for run in runs):
                raise InputError(f"the run in {folder} is still running.\nWait for it, or stop it first.")
            for run in runs:
                write_json(run.checkpoints / "resume.json", run.resume_record() | {"launcher": overrides})
            self._submit(plan, runs, Sweep.at(folder))

    def _check_gpus(self, plan: Plan) -> None:
        gpus, trainer = self.settings.gpus, plan.configs[0].trainer
        uses_gpus = gpus > 0 if trainer.accelerator == "auto" else trainer.accelerator != "cpu"
        if plan.command.trains and uses_gpus and gpus < trainer.devices:
            raise InputError(
                f"the jobs would have {gpus} GPUs and use {trainer.devices}.\nAdd launcher.gpus={trainer.devices}."
            )

    def _submission(self, plan: Plan, name: str) -> Submission:
        trainer = plan.configs[0].trainer
        return Submission(self.settings, (OUTPUTS / "slurm" / name).absolute(), trainer.num_nodes, trainer.devices)

    def _show_scripts(self, plan: Plan) -> None:
        stages = _stages(plan, self.settings.shards, [Path(str(number)) for number in range(len(plan.configs))])
        scripts = self._submission(plan, "NAME").scripts(stages)
        for number, (stage, script) in enumerate(zip(stages, scripts, strict=True), 1):
            print(f"# JOB{number}: {stage.name}, {counted(len(stage.tasks), 'task')}\n{script}")

    def _submit(self, plan: Plan, runs: list[Run], sweep: Sweep | None) -> None:
        """Submit the jobs and record their ids. Until then, a lock shows that the runs are alive."""
        folder = sweep.folder if sweep else runs[0].folder
        submission = self._submission(plan, f"{folder.resolve().name}-{uuid.uuid4().hex[:6]}")
        stages = _stages(plan, self.settings.shards, [run.folder.absolute() for run in runs])
        with holding(folder if sweep else runs[0].checkpoints / SUBMISSION, f"the work in {folder}"):
            for run in runs:
                run.update(status="queued", error=None, job=None)
            try:
                jobs = {stage.name: ids for stage, ids in zip(stages, submission.submit(stages), strict=True)}
            except InputError:
                if runs[0].is_new:
                    for run in runs:
                        run.undo_claim()
                    (folder / "sweep.json").unlink(missing_ok=True)
                raise
            for run, job in zip(runs, jobs[plan.command.name], strict=True):
                if run.checkpoints.exists():  # otherwise its job has already finished
                    record = {"jobs": [*jobs.get("folds", []), job], "logs": str(submission.logs)}
                    write_json(run.checkpoints / "jobs.json", record)
        for name, ids in jobs.items():
            size = f", an array of {len(ids)}" if len(ids) > 1 else ""
            say(f"Submitted job {array_of(ids)}: {name}{size}")
        working = " ".join(array_of(ids) for name, ids in jobs.items() if name != "sync")
        say(f"\nFollow:  survcli runs {shlex.quote(str(folder))}\nLogs:    {submission.logs}")
        say(f"Cancel:  scancel {working}")


def _stages(plan: Plan, max_shards: int, folders: list[Path]) -> list[Stage]:
    """Return the jobs in order: cutting slides, the folds of a single cross-validation, the runs, and the sync."""
    command, config, stages = plan.command, plan.configs[0], []
    sources, cuts = [each.data for each in plan.configs], []
    for source in dict.fromkeys(sources):  # the first run of each cohort cuts its slides
        shards = min(max_shards, source.files_to_make())
        cuts += [partial(cut_slides, folders[sources.index(source)], shard, shards) for shard in range(shards)]
    if cuts:
        stages.append(Stage("cut", cuts))
    # A fold's job hands its work on in checkpoints, and only models that an optimiser trains have them.
    has_checkpoints = "optimizer" not in config.model.ignores
    if isinstance(command, StudyCommand) and len(folders) == 1 and isinstance(config.split, KFold) and has_checkpoints:
        parts = [partial(fit_part, command, folders[0], part) for part in range(config.split.folds + 1)]
        stages.append(Stage("folds", parts, trains=True))
    stages.append(Stage(command.name, [partial(execute_run, command, each) for each in folders], command.trains))
    if command.after_jobs:
        stages.append(Stage("sync", [partial(command.after_jobs, folders)], is_final=True))
    return stages


# The jobs call the functions below. Each reads its config from the run's folder.
def cut_slides(folder: Path, shard: int, shards: int) -> None:
    run = Run.open(folder)
    with run.recording_failure():
        stored_config(run).data.make_files(shard, shards)


def fit_part(command: StudyCommand, folder: Path, part: int) -> None:
    """Train one part of a cross-validation, beside the jobs of the others. The run's own job reads the checkpoints."""
    run = Run.open(folder)
    with in_working_folder(run):
        config = stored_config(run)
        if config.trainer.srun_rank:
            command.fit_parts(run, config, prepare(config), only=part)
            return
        with run.recording_failure():
            data = prepare_unchanged(run, config)
            if Run.open(folder).status == "queued":
                run.update(status="running", data_fingerprint=data.fingerprint)
            command.fit_parts(run, config, data, only=part)


def execute_run(command: Command, folder: Path) -> None:
    execute(command, Run.open(folder))
