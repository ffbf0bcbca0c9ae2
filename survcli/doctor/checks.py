"""The result of a check, and ways to run checks so that none can end the command.

Each check of the GPU has a process of its own, so that a crash, a hang or a broken CUDA context stays there.
"""

import multiprocessing
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from typing import Any, Literal

from survcli.process import first_line, temporary_environment

Check = Callable[[], "Diagnosis"]

# The processes are forked from a server that only imports the libraries. It must not start CUDA.
ENVIRONMENT = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}


@dataclass(frozen=True)
class Diagnosis:
    """The `text` says what was found, and after a fault what to do. The `details` go only to the file."""

    status: Literal["ok", "failed", "skipped"]
    text: str
    details: dict[str, Any] = field(default_factory=dict)


def diagnosis_of(check: Check) -> Diagnosis:
    """Run a check. It is skipped if it needs a library that is not installed, and fails on any other error."""
    try:
        return check()
    except Exception as error:
        if library := _missing_library(error):
            return Diagnosis("skipped", f"{library} is not installed.")
        return Diagnosis("failed", first_line(error), {"traceback": traceback.format_exc()})


def _missing_library(error: BaseException | None) -> str | None:
    """Return the name of the library whose absence caused the error, if there is one."""
    while error is not None:
        if isinstance(error, ModuleNotFoundError) and error.name and not error.name.startswith("survcli"):
            return error.name.partition(".")[0]
        error = error.__cause__
    return None


def run_apart(
    checks: dict[str, Check], jobs: int, seconds_each: float, deadline: float, preload: Sequence[str] = ()
) -> Iterator[tuple[str, Diagnosis]]:
    """Run up to `jobs` checks at once, and yield each one's name and diagnosis when it ends.

    `deadline` is on the clock of `time.monotonic`. A check that has not ended by then is reported as skipped.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(list(preload))
    waiting = list(checks)
    running: dict[Any, tuple[str, Any, float]] = {}  # by its pipe: the name, the process and its time limit
    try:
        while (waiting or running) and time.monotonic() < deadline:
            while waiting and len(running) < jobs:
                name, (answer, sender) = waiting.pop(0), context.Pipe(duplex=False)
                process = context.Process(target=_answer, args=(checks[name], sender))
                with sender, temporary_environment(ENVIRONMENT):
                    process.start()
                running[answer] = name, process, time.monotonic() + seconds_each
            ready = wait(list(running), 0.2)
            for answer, (name, process, limit) in list(running.items()):
                if answer in ready or not process.is_alive() or time.monotonic() > limit:
                    diagnosis = _received(answer, process, seconds_each)
                    _end(running.pop(answer)[1])
                    yield name, diagnosis
        for name in [*(name for name, _, _ in running.values()), *waiting]:
            yield name, Diagnosis("skipped", "the time ran out.", {"out_of_time": True})
    finally:
        for _, process, _ in running.values():
            _end(process)


def _answer(check: Check, sender: Connection) -> None:
    sender.send(diagnosis_of(check))


def _received(answer: Connection, process: Any, seconds: float) -> Diagnosis:
    with answer:
        try:
            if answer.poll():
                return answer.recv()
        except EOFError:
            process.join(1)
    if process.is_alive():
        return Diagnosis("failed", f"it did not finish in {seconds:g} seconds.")
    return Diagnosis("failed", f"its process crashed, with status {process.exitcode}.")


def _end(process: Any) -> None:
    """Kill the process without waiting, since one that is stuck in a driver may never end."""
    if process.is_alive():
        process.kill()
