"""MLflow takes seconds to import, so a helper process talks to it while this one trains.

The helper is a new interpreter that runs only `survcli.tracking.follower`, so a script needs no main guard. It serves
one run after another, and ends when this process does, or after a minute without a run. MLflow takes its store and its
credentials from the working folder and the environment, so a run that has other ones gets a new process.
"""

import atexit
import json
import os
import re
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from survcli import slurm
from survcli.process import start_module

IDLE_SECONDS = 60
TRACKED_COMMANDS = ("train", "select-architecture", "evaluate", "benchmark", "reproduce", "resume")
WITHOUT_TRACKING = {"tracking.enabled=false", "launcher=slurm", "--dry-run", "--cfg", "--help", "-h"}
# The numerical libraries set these variables as they go, and MLflow reads none of them.
NUMERICAL = re.compile(r"(KMP|OMP|MKL|TORCH|TORCHINDUCTOR|PYTORCH|PL|CUDA|CUBLAS|GLOO|NCCL)_.*")


class Helper:
    """The helper process, which is started when it is needed and is spoken to in lines of JSON."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Have no process, as at first. A forked child must not share its parent's."""
        self.process: subprocess.Popen[bytes] | None = None
        self.started_in: object = None  # the process's surroundings
        self.following: set[Path] = set()
        self.timer: threading.Timer | None = None
        self.lock = threading.RLock()

    def start_for(self, arguments: Sequence[str]) -> None:
        """Give the process a head start, if this command line is likely to need it. Unused, it writes nothing."""
        is_tracked = arguments and arguments[0] in TRACKED_COMMANDS and not WITHOUT_TRACKING & set(arguments)
        if is_tracked and slurm.current_job() is None:
            with suppress(OSError):
                self._started()

    def follow(self, folder: Path, part: int | None) -> None:
        """Have the run in the folder, or only one part of it, mirrored as it goes. This does not wait."""
        with self.lock, suppress(OSError):  # `finish` tries again, and reports what went wrong
            if self.timer:
                self.timer.cancel()
            if not self.following and self.started_in != _surroundings():
                self.stop()
            self.following.add(folder)
            self._send("follow", folder, part)

    def finish(self, folder: Path, part: int | None) -> dict[str, Any]:
        """Wait until the run is mirrored as it now is, and return its MLflow `id` or an `error`."""
        with self.lock:
            self.following.add(folder)
            try:
                for _ in range(2):  # a process that has died is replaced once
                    if answer := self._answer(folder, part):
                        return answer
                return {"error": "its process has ended"}
            except BaseException:  # such as a second Ctrl-C
                self.stop()
                raise
            finally:
                self.following.discard(folder)
                self._stop_when_idle()

    def stop(self) -> None:
        """End the process. If a run is open, the process first records how it ended, and is not waited for."""
        with self.lock:
            process, self.process = self.process, None
            if process is None:
                return
            if not self.following or process.poll() is not None:
                process.kill()
                process.wait()
            for pipe in filter(None, (process.stdin, process.stdout)):
                with suppress(OSError):
                    pipe.close()

    def _answer(self, folder: Path, part: int | None) -> dict[str, Any] | None:
        """Return the answer, or None if the process has died, as it does when a whole job gets a signal."""
        with suppress(OSError):
            answers = self._send("finish", folder, part).stdout
            if answers and (line := answers.readline()).endswith(b"\n"):
                return json.loads(line)
        self.following.clear()
        self.stop()
        self.following.add(folder)
        return None

    def _send(self, action: str, folder: Path, part: int | None) -> "subprocess.Popen[bytes]":
        process = self._started()
        assert process.stdin is not None
        request = {"action": action, "folder": str(folder), "part": part}
        process.stdin.write(json.dumps(request).encode() + b"\n")
        process.stdin.flush()
        return process

    def _started(self) -> "subprocess.Popen[bytes]":
        if self.process is not None and self.process.poll() is not None:
            self.stop()
        if self.process is None:
            self.started_in = _surroundings()
            self.process = start_module(
                "survcli.tracking.follower",
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C must not reach it, since it has to record the interruption
            )
        return self.process

    def _stop_when_idle(self) -> None:
        def stop() -> None:
            with self.lock:
                if not self.following:
                    self.stop()

        if self.following:
            return
        self.timer = threading.Timer(IDLE_SECONDS, stop)
        self.timer.daemon = True
        self.timer.start()


def _surroundings() -> object:
    """Return what a new process would inherit. A folder that is deleted and made again is another folder."""
    environment = {name: value for name, value in os.environ.items() if not NUMERICAL.fullmatch(name)}
    return Path.cwd(), Path.cwd().stat().st_ino, environment


helper = Helper()
atexit.register(helper.stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=helper.forget)
