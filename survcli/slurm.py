"""These functions ask SLURM about this process and about other jobs."""

import os
import subprocess
from collections.abc import Iterable

ANSWER_SECONDS = 20


def current_job() -> str | None:
    if array := os.environ.get("SLURM_ARRAY_JOB_ID"):
        return f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ.get("SLURM_JOB_ID")


def restarts() -> int:
    return int(os.environ.get("SLURM_RESTART_COUNT", 0))


def current_step() -> str | None:
    """Return an id that all the tasks of one srun share, and that changes when the job is requeued."""
    return current_job() and f"{current_job()}.{os.environ.get('SLURM_STEP_ID')}.{restarts()}"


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
    """Return squeue's output, or None if it gave no answer."""
    try:
        done = subprocess.run(
            ["squeue", "--noheader", *arguments], capture_output=True, text=True, timeout=ANSWER_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout if not done.returncode or "Invalid job id" in done.stderr else None
