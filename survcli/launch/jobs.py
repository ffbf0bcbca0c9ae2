"""This module submits jobs through submitit, which no other module imports, and handles their signals."""

import pickle
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError, UncompletedJobError
from submitit.slurm.slurm import _make_sbatch_string

from survcli import process, slurm
from survcli.config.launcher import Slurm
from survcli.errors import InputError, Requeued

WARNING_SECONDS = 90  # before the time limit, at which a job requeues itself
FINAL_RESOURCES = {"mem": "4G", "cpus_per_task": 1}


@dataclass(frozen=True)
class Stage:
    """A stage is one job or one array. It starts once the stage before it has succeeded."""

    name: str
    tasks: Sequence[Callable[[], None]]
    trains: bool = False  # and so needs the GPUs
    is_final: bool = False  # A final stage starts even if the others failed, and only one runs at a time.


@dataclass(frozen=True)
class Submission:
    """A submission turns stages into sbatch scripts, with the launcher's resources and one folder of logs."""

    launcher: Slurm
    logs: Path
    nodes: int = 1
    devices: int = 1

    def scripts(self, stages: Sequence[Stage]) -> list[str]:
        command = f"{shlex.quote(sys.executable)} -u -m submitit.core._submit {shlex.quote(str(self.logs))}"
        return [
            _make_sbatch_string(
                command,
                self.logs,
                map_count=len(stage.tasks) if len(stage.tasks) > 1 else None,
                **self._parameters(stage, [f"JOB{earlier + 1}" for earlier in range(number)]),
            )
            for number, stage in enumerate(stages)
        ]

    def submit(self, stages: Sequence[Stage]) -> list[list[str]]:
        """Submit the stages and return their job ids. If SLURM refuses a stage, the earlier ones are cancelled."""
        if shutil.which("sbatch") is None:
            raise InputError("there is no sbatch here.\nSubmit from the cluster's login node, or add --dry-run.")
        if "%" in str(self.logs):
            raise InputError(
                f"SLURM cannot write its logs to {self.logs}, which has a % in it.\nWork in another folder."
            )
        submitted: list[list[str]] = []
        for stage in stages:
            arrays = [array_of(jobs) for jobs in submitted]
            executor = submitit.SlurmExecutor(self.logs, max_num_timeout=self.launcher.requeues)
            executor.update_parameters(**self._parameters(stage, arrays))
            tasks = [partial(_call_pickled, pickle.dumps(task)) for task in stage.tasks]
            try:
                submitted.append([job.job_id for job in executor.map_array(_Job(), tasks)])
            except FailedJobError as error:
                if arrays:
                    subprocess.run(["scancel", *arrays], check=False)
                raise InputError(
                    f"SLURM refused the job: {' '.join(str(error).split())}\nCheck the keys of launcher."
                ) from error
        return submitted

    def _parameters(self, stage: Stage, earlier: list[str]) -> dict[str, Any]:
        launcher = self.launcher
        options: dict[str, Any] = {"requeue": True, "kill-on-invalid-dep": "yes"}
        options |= {key: value or True for key, _, value in (option.partition("=") for option in launcher.options)}
        parameters: dict[str, Any] = {
            "job_name": f"survcli-{stage.name}",
            "partition": launcher.partition if stage.trains else launcher.cpu_partition or launcher.partition,
            "account": launcher.account,
            "time": launcher.time,
            "mem": launcher.memory,
            "cpus_per_task": launcher.cpus,
            "array_parallelism": launcher.parallel,
            "signal_delay_s": min(WARNING_SECONDS, launcher.time * 60 // 4),
            "dependency": f"afterok:{earlier[-1]}" if earlier else None,
            "stderr_to_stdout": True,
            "setup": list(launcher.setup) or None,
            "wckey": None,
            "additional_parameters": options,
        }
        if stage.is_final:
            parameters |= FINAL_RESOURCES | {
                "time": min(30, launcher.time),
                "dependency": f"afterany:{':'.join(earlier)},singleton",
            }
        elif stage.trains:
            kind = f"{launcher.gpu_type}:" if launcher.gpu_type else ""
            parameters["gres"] = f"gpu:{kind}{launcher.gpus}" if launcher.gpus else None
            if self.nodes > 1:
                parameters |= {"nodes": self.nodes, "ntasks_per_node": self.devices}
        # Since SLURM 22.05, srun does not inherit --cpus-per-task from the job.
        return parameters | {"srun_args": [f"--cpus-per-task={parameters['cpus_per_task']}", "--kill-on-bad-exit"]}


def array_of(jobs: list[str]) -> str:
    """Return the id by which SLURM knows all of a stage's jobs."""
    return jobs[0].partition("_")[0]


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
