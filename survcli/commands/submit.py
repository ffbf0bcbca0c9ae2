"""Dividing a command's work among SLURM's jobs."""

import shlex
import uuid
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from survcli.commands import tasks
from survcli.commands.fitting import TITLES
from survcli.config.launcher import Slurm
from survcli.config.load import Config
from survcli.console import say
from survcli.data.splits import KFold
from survcli.errors import InputError, counted
from survcli.launch.jobs import Stage, Submission, array_of
from survcli.store.folder import OUTPUTS, SUBMISSION, Run
from survcli.store.formats import write_json
from survcli.store.locks import holding
from survcli.store.sweep import Sweep


@dataclass(frozen=True)
class Plan:
    command: str
    config: Config  # the first; all have its resources
    runs: int
    shards: dict[int, int]  # for the first run of each cohort that has slides to cut

    def stages(self, folders: list[Path]) -> list[Stage]:
        """Cutting; the folds, if the command is one cross-validation; the runs; and one job to close."""
        split, stages = self.config.split, []
        if self.shards:
            cuts = [
                partial(tasks.cut, folders[run], shard, count)
                for run, count in self.shards.items()
                for shard in range(count)
            ]
            stages.append(Stage("cut", cuts))
        # A fold's job hands its work on in checkpoints, and only models that an optimiser trains have them.
        has_checkpoints = "optimizer" not in self.config.model.ignores
        if self.command in TITLES and self.runs == 1 and isinstance(split, KFold) and has_checkpoints:
            stages.append(
                Stage("folds", [partial(tasks.fold, folders[0], part) for part in range(split.folds + 1)], trains=True)
            )
        stages.append(
            Stage(self.command, [partial(tasks.run, each) for each in folders], trains=self.command != "prepare")
        )
        return (
            stages
            if self.command == "prepare"
            else [*stages, Stage("sync", [partial(tasks.close, folders)], closes=True)]
        )

    def submission(self, name: str) -> Submission:
        assert isinstance(self.config.launcher, Slurm)
        trainer = self.config.trainer
        return Submission(
            self.config.launcher, (OUTPUTS / "slurm" / name).absolute(), trainer.num_nodes, trainer.devices
        )


def plan_of(command: str, configs: list[Config]) -> Plan:
    launcher, trainer = configs[0].launcher, configs[0].trainer
    assert isinstance(launcher, Slurm)
    if (
        command != "prepare"
        and trainer.accelerator != "cpu"
        and (launcher.gpus or trainer.accelerator != "auto")
        and launcher.gpus < trainer.devices
    ):
        raise InputError(
            f"the jobs would have {launcher.gpus} GPUs and use {trainer.devices}.\nAdd launcher.gpus={trainer.devices}."
        )
    first_runs = {config.data: number for number, config in reversed(list(enumerate(configs)))}
    shards = {
        number: min(launcher.shards, count) for data, number in first_runs.items() if (count := data.files_to_make())
    }
    return Plan(command, configs[0], len(configs), shards)


def show_scripts(plan: Plan) -> None:
    stages = plan.stages([Path(str(number)) for number in range(plan.runs)])
    for number, (stage, script) in enumerate(zip(stages, plan.submission("NAME").scripts(stages), strict=True), 1):
        print(f"# JOB{number}: {stage.name}, {counted(len(stage.tasks), 'task')}\n{script}")


def submit(plan: Plan, runs: list[Run], sweep: Sweep | None = None) -> None:
    """Until their jobs are on record, a lock shows that the runs are alive."""
    folder = sweep.folder if sweep else runs[0].folder
    with holding(folder if sweep else runs[0].checkpoints / SUBMISSION, f"the work in {folder}"):
        _submit(plan, runs, folder)


def _submit(plan: Plan, runs: list[Run], folder: Path) -> None:
    submission = plan.submission(f"{folder.resolve().name}-{uuid.uuid4().hex[:6]}")
    stages = plan.stages([run.folder.absolute() for run in runs])
    for run in runs:
        run.update(status="queued", error=None, job=None)
    try:
        jobs = submission.submit(stages)
    except InputError:
        if runs[0].is_new:
            for run in runs:
                run.give_back()
            (folder / "sweep.json").unlink(missing_ok=True)
        raise
    by_name = {stage.name: ids for stage, ids in zip(stages, jobs, strict=True)}
    for run, job in zip(runs, by_name[plan.command], strict=True):
        if run.checkpoints.exists():
            write_json(
                run.checkpoints / "jobs.json", {"jobs": [*by_name.get("folds", []), job], "logs": str(submission.logs)}
            )
    for stage, ids in zip(stages, jobs, strict=True):
        say(f"Submitted job {array_of(ids)}: {stage.name}" + f", an array of {len(ids)}" * (len(ids) > 1))
    working = " ".join(array_of(ids) for name, ids in by_name.items() if name != "sync")
    say(f"\nFollow:  survcli runs {shlex.quote(str(folder))}\nLogs:    {submission.logs}\nCancel:  scancel {working}")
