"""SLURM jobs: their options, their submission through submitit, which no other module imports, and their signals."""

import os
import pickle
import re
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError, UncompletedJobError

from survcli import process, slurm
from survcli.config.launcher import Slurm
from survcli.errors import InputError, Requeued

WARNING_SECONDS = 90  # before the time limit, at which a job requeues itself
FINAL_MINUTES = 30
COMMANDS_SHOWN = 20  # in one script

Options = dict[str, Any]  # sbatch's options by their long names; True stands for one without a value

FINAL_MEMORY = "4G"
MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")  # SLURM takes only one of them
ABOUT_GPUS = re.compile(r"gpus?(-.*)?|.*-per-gpu|gres-flags|tres-.*")
# Where the training has GPUs, these describe their nodes.
ABOUT_NODES = ("constraint", "prefer", "nodelist", "exclusive")


@dataclass(frozen=True)
class Work:
    """What one job does, and the survcli command that would do the same."""

    call: Callable[[], None]
    command_line: str


@dataclass(frozen=True)
class Stage:
    """A stage is one job, or as few arrays as can hold its jobs. It starts once the stage before it has succeeded."""

    name: str
    tasks: Sequence[Work]
    trains: bool = False  # and so needs the GPUs
    is_final: bool = False  # A final stage starts even if the others failed.


@dataclass(frozen=True)
class Script:
    """A script is one call of sbatch. It waits for the earlier scripts with these numbers to succeed, or to end."""

    stage: Stage
    tasks: Sequence[Work]
    after_success: Sequence[int]
    after_end: Sequence[int]


def scripts_of(stages: Sequence[Stage], parallel: int) -> list[Script]:
    """Cut each stage into arrays that the cluster accepts, of which no more than `parallel` jobs run at once."""
    size = slurm.max_array_size()
    side_by_side = max(1, parallel // size)
    scripts: list[Script] = []
    before = range(0)
    for stage in stages:
        first = len(scripts)
        for start in range(0, len(stage.tasks), size):
            tasks, earlier = stage.tasks[start : start + size], len(scripts) - side_by_side
            if stage.is_final:
                scripts.append(Script(stage, tasks, [], range(first)))
            else:
                scripts.append(Script(stage, tasks, before, [earlier] if earlier >= first else []))
        before = range(first, len(scripts))
    return scripts


@dataclass(frozen=True)
class Submission:
    """A submission turns scripts into calls of sbatch, with the launcher's resources and one folder of logs."""

    launcher: Slurm
    logs: Path
    nodes: int = 1
    devices: int = 1

    def texts(self, scripts: Sequence[Script]) -> list[str]:
        """Return what sbatch would be given, with JOB1, JOB2, ... for the ids."""
        ids = [f"JOB{number + 1}" for number in range(len(scripts))]
        return [self._text(script, ids) for script in scripts]

    def _text(self, script: Script, ids: list[str]) -> str:
        """Return the script that submitit would write, which it has no public way to show. A test compares the two."""
        count, options = len(script.tasks), self._parameters(script, ids)
        output = str(self.logs / ("%j_%t_log.out" if count == 1 else "%A_%a_%t_log.out"))
        setup, srun = options.pop("setup"), ["srun", "--unbuffered", "--output", output, *options.pop("srun_args")]
        parallel = min(count, options.pop("array_parallelism"))
        options["array"] = f"0-{count - 1}%{parallel}" if count > 1 else None
        options["signal"] = f"USR2@{options.pop('signal_delay_s')}"
        options |= {"output": output.replace("%t", "0"), "open-mode": "append"} | options.pop("additional_parameters")
        flags = [
            f"#SBATCH --{name.replace('_', '-')}" + ("" if value is True else f"={shlex.quote(str(value))}")
            for name, value in sorted(options.items())
            if value is not None
        ]
        command = shlex.join([*srun, sys.executable, "-u", "-m", "submitit.core._submit", str(self.logs)])
        paragraphs = [
            ["#!/bin/bash"],
            ["# Parameters", *flags],
            ["# setup", *setup],
            ["# command", "export SUBMITIT_EXECUTOR=slurm", command],
        ]
        return "\n\n".join(map("\n".join, paragraphs)) + "\n"

    def submit(self, scripts: Sequence[Script]) -> list[list[str]]:
        """Submit the scripts and return the job ids of each. If SLURM refuses one, the earlier ones are cancelled."""
        if shutil.which("sbatch") is None:
            raise InputError("there is no sbatch here.\nSubmit from the cluster's login node, or add --dry-run.")
        if "%" in str(self.logs):
            raise InputError(
                f"SLURM cannot write its logs to {self.logs}, which has a % in it.\nWork in another folder."
            )
        submitted: list[list[str]] = []
        for script in scripts:
            arrays = [array_of(jobs) for jobs in submitted]
            executor = submitit.SlurmExecutor(self.logs, max_num_timeout=self.launcher.requeues)
            executor.update_parameters(stderr_to_stdout=True, wckey=None, **self._parameters(script, arrays))
            tasks = [partial(_call_pickled, pickle.dumps(task.call)) for task in script.tasks]
            try:
                with _environment_for(script.stage):
                    submitted.append([job.job_id for job in executor.map_array(_Job(), tasks)])
            except FailedJobError as error:
                if arrays:
                    subprocess.run(["scancel", *arrays], check=False)
                raise InputError(
                    f"SLURM refused the job: {' '.join(str(error).split())}\nCheck the keys of launcher."
                ) from error
        return submitted

    def _parameters(self, script: Script, ids: list[str]) -> dict[str, Any]:
        launcher, stage = self.launcher, script.stage
        options = _training_options(launcher) if stage.trains else _cpu_options(launcher, stage.is_final)
        waits = {"afterok": script.after_success, "afterany": script.after_end}
        conditions = [":".join([kind, *(ids[each] for each in numbers)]) for kind, numbers in waits.items() if numbers]
        if own := options.pop("dependency", None):
            conditions.append(own)
        if stage.is_final:
            options.pop("job-name", None)  # Final jobs know each other by their name.
        cpus = 1 if stage.is_final else launcher.cpus
        parameters: dict[str, Any] = {
            "job_name": job_name(stage.name),
            "partition": launcher.partition if stage.trains else launcher.cpu_partition or launcher.partition,
            "account": launcher.account,
            "time": min(FINAL_MINUTES, launcher.time) if stage.is_final else launcher.time,
            "cpus_per_task": cpus,
            "array_parallelism": launcher.parallel,
            "signal_delay_s": min(WARNING_SECONDS, launcher.time * 60 // 4),
            "dependency": ",".join(conditions) or None,
            "setup": [*_as_comments(script.tasks), *launcher.setup],
            "nodes": 1,
            # Since SLURM 22.05, srun does not inherit --cpus-per-task from the job.
            "srun_args": [f"--cpus-per-task={cpus}", "--kill-on-bad-exit"],
            "additional_parameters": {"requeue": True, "kill-on-invalid-dep": "yes"} | options,
        }
        if "cpus-per-gpu" in options:  # SLURM refuses it beside --cpus-per-task
            parameters |= {"cpus_per_task": None, "srun_args": ["--kill-on-bad-exit"]}
        if stage.trains and self.nodes > 1:
            parameters |= {"nodes": self.nodes, "ntasks_per_node": self.devices}
        return parameters


def job_name(stage: str) -> str:
    return f"survcli-{stage}"


def array_of(jobs: list[str]) -> str:
    """Return the id by which SLURM knows all of a script's jobs."""
    return jobs[0].partition("_")[0]


def _as_comments(tasks: Sequence[Work]) -> list[str]:
    """Return lines for a script that show its jobs' commands. A line break in a value starts another comment."""
    lines = ["Each job does the work of one of these:" if len(tasks) > 1 else "The job does the work of:"]
    lines += [f"  {line}" for task in tasks[:COMMANDS_SHOWN] for line in task.command_line.splitlines()]
    if len(tasks) > COMMANDS_SHOWN:
        lines.append(f"  and {len(tasks) - COMMANDS_SHOWN:,} more")
    return [f"# {line}" for line in lines]


@contextmanager
def _environment_for(stage: Stage) -> Iterator[None]:
    """Hide from sbatch the job that this process may be in, and the user's standing requests that do not apply.

    submitit's `clean_env` would also hide SLURM_CONF and SBATCH_ACCOUNT, which many sites need.
    """
    hidden = slurm.inherited_variables()
    if not stage.trains:
        hidden += [name for name in os.environ if re.fullmatch(r"SBATCH_.*(GPU|GRES).*|SBATCH_JOB_NAME", name)]
    with process.temporary_environment():
        for name in hidden:
            del os.environ[name]
        yield


def _call_pickled(task: bytes) -> None:
    """Load and call a task. Loading imports torch, so it has to wait until the job has set up its process."""
    pickle.loads(task)()


class _Job(submitit.helpers.Checkpointable):
    """A job runs one task. After a requeue it is called again as it was, and the task finds its own checkpoints."""

    def __call__(self, task: Callable[[], None]) -> None:
        submitits_handler: Any = signal.getsignal(signal.SIGUSR2)
        # Requeueing sends SIGTERM, which must then be ignored. This takes a flag rather than SIG_IGN, because
        # Lightning restores the handlers that it found.
        leaving = False

        def requeue(number: int, frame: Any) -> None:
            nonlocal leaving
            if leaving:
                return
            leaving = True
            try:
                submitits_handler(number, frame)
            except (SystemExit, subprocess.CalledProcessError):  # scontrol refuses a job that is already requeued
                raise Requeued(1) from None
            except UncompletedJobError:
                raise InputError(
                    "the job reached its time limit, and launcher.requeues allows no more.\n"
                    "Its checkpoints are kept: survcli resume continues from them."
                ) from None

        def terminate(number: int, frame: Any) -> None:
            if not leaving and slurm.is_being_preempted():
                requeue(number, frame)
            if not leaving:
                sys.exit(128 + number)

        process.set_up()
        signal.signal(signal.SIGUSR2, requeue)
        signal.signal(signal.SIGTERM, terminate)  # submitit would ignore it
        with process.messages():
            task()


def asks_for_gpus(launcher: Slurm) -> bool:
    return launcher.gpus > 0 or _names_gpus(_parsed(launcher.options))


def _training_options(launcher: Slurm) -> Options:
    """Return the options of a job that trains. GPUs that `launcher.options` asks for replace `launcher.gpus`."""
    options = _parsed(launcher.options)
    if launcher.gpus and not _names_gpus(options):
        gpus = ":".join(filter(None, ["gpu", launcher.gpu_type, str(launcher.gpus)]))
        options["gres"] = ",".join([gpus, *_resources(options)])
    return _with_memory(options, launcher.memory)


def _cpu_options(launcher: Slurm, is_final: bool) -> Options:
    """Return the options of a job that needs no GPU, such as one that cuts slides or the small final job."""
    options = {name: value for name, value in _parsed(launcher.options).items() if not ABOUT_GPUS.fullmatch(name)}
    options["gres"] = ",".join(each for each in _resources(options) if not _is_gpu(each))
    for name in ABOUT_NODES if asks_for_gpus(launcher) else ():
        options.pop(name, None)
    if is_final:
        options.pop("exclusive", None)
    if launcher.cpu_partition:
        options.pop("partition", None)
    own = _parsed(launcher.cpu_options)
    if own.keys() & set(MEMORY):
        options = {name: value for name, value in options.items() if name not in MEMORY}
    options = {name: value for name, value in (options | own).items() if value}
    return _with_memory(options, FINAL_MEMORY if is_final and launcher.memory else launcher.memory)


def _parsed(options: tuple[str, ...]) -> Options:
    return {name: value or True for name, _, value in (option.partition("=") for option in options)}


def _with_memory(options: Options, memory: str | None) -> Options:
    return options if memory is None or options.keys() & set(MEMORY) else options | {"mem": memory}


def _resources(options: Options) -> list[str]:
    """Return the items of --gres, such as gpu:2 and lscratch:10."""
    return [each for each in str(options.get("gres", "")).split(",") if each]


def _is_gpu(resource: str) -> bool:
    return resource.removeprefix("gres/").partition(":")[0] in ("gpu", "mps", "shard")


def _names_gpus(options: Options) -> bool:
    return any(name.startswith("gpus") for name in options) or any(map(_is_gpu, _resources(options)))
