"""This module cuts many slides at once."""

from concurrent.futures import ThreadPoolExecutor, as_completed
from queue import SimpleQueue

import loky

from survcli.console import progress
from survcli.data.slides.cutting import Cut
from survcli.errors import counted

IDLE_SECONDS = 10  # after which a worker leaves, as it must if its parent was killed


def cut_all(pending: list[Cut], workers: int | None) -> None:
    """Cut the slides. Each worker is a process with one slide at a time, so a decoder's crash loses only that."""
    if not pending:
        return
    count = min(len(pending), workers or loky.cpu_count())
    started = [_worker() for _ in range(count)]
    idle: SimpleQueue[loky.ProcessPoolExecutor] = SimpleQueue()
    for worker in started:
        idle.put(worker)

    def run(cut: Cut) -> None:
        worker = idle.get()
        try:
            worker.submit(cut.run).result()
        except loky.BrokenProcessPool:
            cut.fail("unreadable", "its reader crashed or ran out of memory")
            started.append(worker := _worker())
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(count)
    try:
        with progress(f"Cutting {counted(len(pending), 'slide')}", len(pending)) as advance:
            for done in as_completed([threads.submit(run, cut) for cut in pending]):
                done.result()
                advance(1)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for worker in started:
            worker.shutdown(kill_workers=True)


def _worker() -> loky.ProcessPoolExecutor:
    return loky.ProcessPoolExecutor(1, timeout=IDLE_SECONDS, env={"OPENBLAS_NUM_THREADS": "1"})
