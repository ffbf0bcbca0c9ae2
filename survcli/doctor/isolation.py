"""Each check of the GPU runs in a process of its own, so that a crash, a hang or a broken CUDA context stays there."""

import multiprocessing
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any

from survcli.doctor.verdict import Verdict, verdict_of
from survcli.process import temporary_environment

Check = Callable[[], Verdict]

# The processes are forked from one that has imported the libraries. It must not start CUDA, which cannot be forked.
ENVIRONMENT = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}


def run_apart(
    checks: dict[str, Check], jobs: int, seconds_each: float, deadline: float, preload: Sequence[str] = ()
) -> Iterator[tuple[str, Verdict]]:
    """Run up to `jobs` checks at once, and yield each one's name and verdict when it ends.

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
                    verdict = _received(answer, process, seconds_each)
                    _end(running.pop(answer)[1])
                    yield name, verdict
        for name in [*(name for name, _, _ in running.values()), *waiting]:
            yield name, Verdict("skipped", "the time ran out.", {"out_of_time": True})
    finally:
        for _, process, _ in running.values():
            _end(process)


def _answer(check: Check, sender: Connection) -> None:
    sender.send(verdict_of(check))


def _received(answer: Connection, process: Any, seconds: float) -> Verdict:
    with answer:
        try:
            if answer.poll():
                return answer.recv()
        except EOFError:
            process.join(1)
    if process.is_alive():
        return Verdict("failed", f"it did not finish in {seconds:g} seconds.")
    return Verdict("failed", f"its process crashed, with status {process.exitcode}.")


def _end(process: Any) -> None:
    """Kill the process without waiting, since one that is stuck in a driver may never end."""
    if process.is_alive():
        process.kill()
