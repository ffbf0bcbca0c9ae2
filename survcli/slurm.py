"""What SLURM says about this process and about other jobs."""

import os
import re
import subprocess
from collections.abc import Iterable

ANSWER_SECONDS = 20
DEFAULT_ARRAY_SIZE = 1001
# A job's variables, which a job that is submitted from it would take for its own.
OF_A_JOB = re.compile(r"(SLURMD?|SRUN|SUBMITIT|PMIX?)_.*|(CUDA|ROCR)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL")
OF_THE_SITE = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT", "SLURM_ACCOUNT")


def current_job() -> str | None:
    if array := os.environ.get("SLURM_ARRAY_JOB_ID"):
        return f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ.get("SLURM_JOB_ID")


def restarts() -> int:
    return int(os.environ.get("SLURM_RESTART_COUNT", 0))


def current_step() -> str | None:
    """Return an id that all the tasks of one srun share, and that changes when the job is requeued."""
    return current_job() and f"{current_job()}.{os.environ.get('SLURM_STEP_ID')}.{restarts()}"


def step_tasks() -> int:
    """Return how many tasks the srun that started this process has."""
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))


def inherited_variables() -> list[str]:
    """Return the names of the variables that describe the job that this process is in, if it is in one."""
    if not current_job():
        return []
    names = [name for name in os.environ if OF_A_JOB.fullmatch(name) and name not in OF_THE_SITE]
    cores = os.environ.get("SLURM_CPUS_PER_TASK", "")
    return names + [name for name in ("OMP_NUM_THREADS", "LOKY_MAX_CPU_COUNT") if os.environ.get(name) == cores]


def max_array_size() -> int:
    """Return the most jobs that one array may have here, or SLURM's default if it cannot be asked."""
    settings = _ask("scontrol", "show", "config") or ""
    limits = re.findall(r"(?:^MaxArraySize +|\bmax_array_tasks)= ?(\d+)", settings, re.MULTILINE)
    return max(1, min(map(int, limits), default=DEFAULT_ARRAY_SIZE))  # 0 turns arrays off


def is_first_of(name: str) -> bool | None:
    """Return whether this job started first of its user's running jobs with that name, or None without an answer."""
    listed = _squeue(
        f"--user={os.getuid()}", f"--name={name}", "--states=RUNNING,SUSPENDED", "--format=%i", "--sort=S,i"
    )
    return None if listed is None else listed.split()[:1] in ([], [current_job()])


def still_queued(jobs: Iterable[str]) -> set[str]:
    """Return those of the jobs that are pending or running, or all of them if SLURM cannot be asked."""
    jobs = set(jobs)
    listed = _squeue("--array", "--format=%i", f"--jobs={','.join(sorted(jobs))}") if jobs else ""
    return jobs if listed is None else jobs & set(listed.split())


def is_being_preempted() -> bool:
    """Return whether SLURM has set a time of preemption for this job. It shows N/A if there is none."""
    time = _squeue("--Format=PreemptTime", f"--jobs={current_job()}") or ""
    return time.strip()[:1].isdigit()


def _squeue(*arguments: str) -> str | None:
    return _ask("squeue", "--noheader", "--all", *arguments)


def _ask(*command: str) -> str | None:
    """Return the output of one of SLURM's commands, or None if it gave no answer."""
    # A user's SQUEUE_PARTITION, say, would hide jobs.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=ANSWER_SECONDS, env=environment)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout if not done.returncode or "Invalid job id" in done.stderr else None
