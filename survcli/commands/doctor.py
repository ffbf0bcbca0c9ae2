"""`survcli doctor` checks the machine, and with --gpu compares the GPU's results with the CPU's."""

import json
import platform
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from survcli.console import say
from survcli.doctor import machine
from survcli.doctor.checks import Diagnosis, diagnosis_of, run_apart
from survcli.errors import InputError, counted, listing
from survcli.files import replacing
from survcli.process import usable_cores, versions

if TYPE_CHECKING:
    from survcli.doctor.cases import Case

MACHINE = {"device": machine.device, "OpenSlide": machine.openslide, "SLURM": machine.slurm, "MLflow": machine.mlflow}
DEFAULT_FILE = Path("outputs/doctor.json")
SHARED_IMPORTS = ("survcli.doctor.comparison", "survcli.training.engine", "sklearn.cluster")
SECONDS_IN_ALL = 285
SECONDS_FOR_A_CHECK = 120
MAX_JOBS = 8
BYTES_FOR_A_JOB = 3e9  # of the GPU's memory
CURES = {
    "bf16": "Where only bf16 fails, use trainer.precision=32.",
    "graph": "Where only graph fails, use trainer.cuda_graph=false.",
    "gpu": "Where gpu fails, use trainer.accelerator=cpu.",
}


def doctor(gpu: bool, only: list[str], jobs: int | None, out: Path | None) -> bool:
    """Print each check's diagnosis, write them to any file, and return whether all is well."""
    if not gpu and (only or jobs):
        raise InputError("--only and --jobs are for the checks of the GPU.\nAdd --gpu.")
    started, cases = time.monotonic(), _cases(only) if gpu else []
    out = out or (DEFAULT_FILE if gpu else None)
    found: dict[str, Diagnosis] = {}
    record: dict[str, Any] = {"platform": platform.platform(), "versions": versions()}

    def note(name: str, diagnosis: Diagnosis, width: int) -> None:
        found[name] = diagnosis
        say(f"{diagnosis.status:<8}{name:<{width}}  {diagnosis.text}")
        if out:  # after each check, so that a job that is cut short leaves what it had found
            _write(out, record | {"seconds": round(time.monotonic() - started, 1)}, found)

    for name, check in MACHINE.items():
        note(name, diagnosis_of(check), max(map(len, MACHINE)))
    if gpu and "gpu" not in found["device"].details:
        note("--gpu", Diagnosis("failed", "there is no GPU to check. On a cluster, try srun --gpus=1 first."), 9)
    elif gpu:
        record["jobs"] = jobs = jobs or _usual_jobs()
        say(f"\n{counted(len(cases), 'check')}, {jobs} at once. Each mode shows its time, and its difference from cpu.")
        for name, diagnosis in _compared(cases, jobs, started + SECONDS_IN_ALL):
            note(name, diagnosis, max(len(case.name) for case in cases))
    return _conclude(found, out)


def _cases(only: list[str]) -> list["Case"]:
    from survcli.doctor.cases import all_cases

    cases = all_cases()
    for text in only:
        if not any(text in case.name for case in cases):
            names = listing((f'"{case.name}"' for case in cases), 12)
            raise InputError(f'no check has "{text}" in its name.\nThey are {names}.')
    return [case for case in cases if not only or any(text in case.name for text in only)]


def _usual_jobs() -> int:
    from survcli.training.devices import free_bytes

    return max(1, min(MAX_JOBS, usable_cores(), int(free_bytes() // BYTES_FOR_A_JOB)))


def _compared(cases: list["Case"], jobs: int, deadline: float) -> Iterator[tuple[str, Diagnosis]]:
    checks: dict[str, Any] = {case.name: partial(_compare, case) for case in cases}
    return run_apart(checks, jobs, SECONDS_FOR_A_CHECK, deadline, SHARED_IMPORTS)


def _compare(case: "Case") -> Diagnosis:
    from survcli.doctor.comparison import compare

    return compare(case)


def _conclude(found: dict[str, Diagnosis], out: Path | None) -> bool:
    counts = Counter(diagnosis.status for diagnosis in found.values())
    say(f"\n{listing(f'{counts[status]} {status}' for status in ('ok', 'failed', 'skipped') if counts[status])}.")
    for mode, cure in CURES.items():
        if any(
            isinstance(own := each.details.get(mode), dict) and own["status"] == "failed" for each in found.values()
        ):
            say(cure)
    unfinished = any(diagnosis.details.get("out_of_time") for diagnosis in found.values())
    if unfinished:
        say("To finish in time, give it more cores, or choose some of the checks with --only.")
    if out:
        say(f"The details are in {out}")
    return not counts["failed"] and not unfinished


def _write(file: Path, record: dict[str, Any], found: dict[str, Diagnosis]) -> None:
    checks = {name: {"status": each.status, "text": each.text, **each.details} for name, each in found.items()}
    with replacing(file) as partial_file:
        partial_file.write_text(json.dumps(record | {"checks": checks}, indent=1) + "\n", encoding="utf-8")
