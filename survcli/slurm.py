"""What SLURM says of this process and of other jobs."""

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
    """The same for all the tasks of one srun, and for no other."""
    return current_job() and f"{current_job()}.{os.environ.get('SLURM_STEP_ID')}.{restarts()}"


def still_queued(jobs: Iterable[str]) -> set[str]:
    """Those that are pending or running. If SLURM cannot be asked, any of them may be."""
    jobs = set(jobs)
    listed = _squeue("--array", "--format=%i", f"--jobs={','.join(sorted(jobs))}") if jobs else ""
    return jobs if listed is None else jobs & set(listed.split())


def is_being_preempted() -> bool:
    return (_squeue("--Format=PreemptTime", f"--jobs={current_job()}") or "").strip()[:1].isdigit()


def _squeue(*arguments: str) -> str | None:
    try:
        done = subprocess.run(
            ["squeue", "--noheader", *arguments], capture_output=True, text=True, timeout=ANSWER_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout if not done.returncode or "Invalid job id" in done.stderr else None
