"""The helper process's program. It watches run folders, and mirrors what changes in them."""

import gc
import json
import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from survcli.process import OBJECTS_PER_COLLECTION, first_line

if __name__ == "__main__":
    gc.set_threshold(OBJECTS_PER_COLLECTION)  # before the imports below

from survcli.store.folder import StoredRun
from survcli.store.listing import mark_killed
from survcli.tracking.mirror import Mirror, preload
from survcli.training.journal import TRAINING

SECONDS_BETWEEN_LOOKS = 0.2
SECONDS_BETWEEN_RETRIES = 30
BUSY_SHARE = 0.3  # of the time, at most, so that long curves or a slow store do not take a core from training
JUST_FAILED_SECONDS = 1  # a store that has only just timed out is not waited for again
WATCHED = (
    "run.json",
    "metrics.json",
    "tables/folds.csv",
    "figures/curves.csv",
    f"{TRAINING}/*",
    f"{TRAINING}/fold-*/*",
)


class Watch:
    """A watch keeps the mirror of one run, or of one `part` of it, up to date."""

    def __init__(self, folder: Path, part: int | None) -> None:
        self.folder, self.part = folder, part
        self.mirror = Mirror(folder, part)
        self.seen: object = None
        self.error, self.failed_at, self.next_look = "", 0.0, 0.0

    def look(self) -> None:
        """Mirror the run's progress, if it has made any."""
        with suppress(OSError):  # a file may be replaced or removed meanwhile
            state = [(file, file.stat().st_mtime_ns) for name in WATCHED for file in self.folder.glob(name)]
            if state != self.seen and (began := time.monotonic()) >= self.next_look:
                if "error" in self._update(is_final=False):
                    self.next_look = time.monotonic() + SECONDS_BETWEEN_RETRIES
                    return
                if self.seen:  # the first look also opens the store
                    self.next_look = began + (time.monotonic() - began) / BUSY_SHARE
                self.seen = state

    def finish(self) -> dict[str, Any]:
        if self.mirror.is_unreachable and time.monotonic() - self.failed_at < JUST_FAILED_SECONDS:
            return {"error": self.error}
        return self._update(is_final=True)

    def abandon(self) -> None:
        """Record the end of a run whose process has gone without saying so."""
        with suppress(Exception):
            if self.part is None:
                mark_killed([StoredRun.open(self.folder)])
        self.finish()

    def _update(self, is_final: bool) -> dict[str, Any]:
        try:
            self.mirror.update(is_final)
        except Exception as error:  # whatever a store or a server does, the results stand
            self.error, self.failed_at = first_line(error), time.monotonic()
            return {"error": self.error}
        return {"id": self.mirror.run_id}


def serve() -> None:
    """Answer the requests on standard input, until the process that sends them has gone."""
    parent, requests, watches = os.getppid(), SimpleQueue[bytes](), dict[str, Watch]()
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # so that nothing a library prints is taken for an answer

    def read() -> None:
        for line in sys.stdin.buffer:
            requests.put(line)
        requests.put(b"")

    threading.Thread(target=read, daemon=True).start()
    preload()
    while True:
        try:
            line = requests.get(timeout=SECONDS_BETWEEN_LOOKS)
        except Empty:
            if os.getppid() != parent:  # the pipe stays open while a process that it forked lives
                break
        else:
            if not line.endswith(b"\n"):
                break
            request = json.loads(line)
            watch = watches.setdefault(request["folder"], Watch(Path(request["folder"]), request["part"]))
            if request["action"] == "finish":
                with suppress(BrokenPipeError):
                    print(json.dumps(watch.finish()), file=answers, flush=True)
                    del watches[request["folder"]]
        for watch in watches.values():
            if requests.empty():
                watch.look()
    time.sleep(SECONDS_BETWEEN_LOOKS)  # a dying process closes its pipes and its locks in no set order
    for watch in reversed(watches.values()):
        watch.abandon()


if __name__ == "__main__":
    serve()
    os._exit(0)  # an orderly exit would spend a second on freeing modules
