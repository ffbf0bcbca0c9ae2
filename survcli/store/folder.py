"""A run's folder: claiming it, locking it, and keeping its run.json up to date until the run ends."""

import hashlib
import json
import shlex
import shutil
import subprocess
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum, auto
from itertools import count
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from survcli import slurm
from survcli.config.stored import FRAMES, Frames, read_config
from survcli.errors import FitError, InputError, Requeued
from survcli.files import replacing
from survcli.process import reason_of, versions
from survcli.store.formats import read_json, write_json
from survcli.version import __version__

OUTPUTS = Path("outputs")
ELSEWHERE = OUTPUTS / ".elsewhere"  # It has a file for each run that --out put outside outputs/, for `survcli runs`.
SUBMISSION = "submission"  # the folder of the lock that a command holds while it submits the run
CLAIMED = {"config.yaml", "run.json", "checkpoints", FRAMES}  # what a run folder holds before any work
LOCK = ".lock"  # a file that shows that a process is working in its folder


class Status(StrEnum):
    """The state of a run, which run.json holds as its `status`."""

    QUEUED = auto()  # It has a folder, and waits for its process or its job.
    RUNNING = auto()
    FINISHED = auto()
    FAILED = auto()  # An error ended it.
    KILLED = auto()  # A signal ended it, or its process has gone.

    @property
    def has_ended(self) -> bool:
        return self not in (Status.QUEUED, Status.RUNNING)

    def may_become(self, later: "Status") -> bool:
        """Any unfinished run can be submitted or resumed, or can fail. Only work finishes it, and for good."""
        if later is Status.FINISHED:
            return self is Status.RUNNING
        return self is not Status.FINISHED


@dataclass
class StoredRun:
    """A run's folder, and the `record` that its run.json holds."""

    folder: Path
    record: dict[str, Any]
    is_new: bool = False  # claimed by this process
    made_folder: bool = False

    @classmethod
    def claim(
        cls,
        command: str,
        out: Path | None,
        config: dict[str, Any],
        fingerprint: str | None = None,
        frames: Frames | None = None,
        **resume_record: Any,
    ) -> "StoredRun":
        """Make the folder of a new run, with its config.yaml, its run.json and what `resume` will need."""
        existed = out is not None and out.exists()
        record = _new_record(command, uuid.uuid4().hex, fingerprint)
        run = cls(claim_folder(command, out), record, is_new=True, made_folder=not existed)
        run.checkpoints.mkdir()  # if two commands were given the same folder, this fails for one of them
        try:
            for name, contents in (frames or {}).items():
                with replacing(run.folder / name) as partial:
                    partial.write_bytes(contents)
            run._begin(config, resume_record)
        except OSError:
            run.undo_claim()
            raise
        return run

    def renew(self, config: dict[str, Any], **resume_record: Any) -> None:
        """Queue the run again with other settings, as a benchmark that grows. It stays the same run in MLflow."""
        self.record = _new_record(self.record["command"], self.record["uid"], None) | {"renewal": uuid.uuid4().hex}
        self._begin(config, resume_record)

    def _begin(self, config: dict[str, Any], resume_record: dict[str, Any]) -> None:
        resume_record = resume_record | {"working_folder": str(Path.cwd()), "config_digest": _digest(config)}
        write_json(self.checkpoints / "resume.json", resume_record)
        (self.folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False, allow_unicode=True), "utf-8")
        self.update()

    @classmethod
    def open(cls, folder: Path) -> "StoredRun":
        if not (folder / "run.json").is_file():
            inner = sorted(folder.glob("*/run.json"))
            cure = f"Give one of the runs inside it, such as {inner[0].parent}" if inner else "Check the path."
            raise InputError(f"{folder} is not a run folder: it has no run.json.\n{cure}")
        return cls(folder, read_json(folder / "run.json"))

    @property
    def status(self) -> Status:
        return Status(self.record["status"])

    @property
    def has_begun_fitting(self) -> bool:
        """Return whether a fit has ended, or the folder holds any trace of one that began."""
        has_files = any(each.name not in CLAIMED for each in self.folder.iterdir())
        return "fit" in self.record["seconds"] or has_files or any(self.checkpoints.rglob("*.safetensors"))

    @property
    def can_resume(self) -> bool:
        return self.record["command"] != "evaluate" and (self.checkpoints / "resume.json").exists()

    def how_to_go_on(self) -> str:
        """Return what to type after the run has stopped unfinished."""
        folder, command = shlex.quote(str(self.folder)), self.record["command"]
        if not self.can_resume:
            return f"The run is kept in {folder}. Run its command again, with any --out changed."
        again = "run its command again, with any --out changed"
        if command in ("train", "select-architecture"):
            again = f"survcli {command} --config {shlex.quote(str(self.folder / 'config.yaml'))} KEY=VALUE"
        if command == "benchmark":
            return f"Its finished fits are kept. To continue it, run its command again, or: survcli resume {folder}"
        return f"The run is kept. To continue it: survcli resume {folder}\nTo start again with other keys: {again}"

    @property
    def checkpoints(self) -> Path:
        """Return the folder of everything that only an unfinished run needs. It is deleted on success."""
        return self.folder / "checkpoints"

    def resume_record(self) -> dict[str, Any]:
        return read_json(self.checkpoints / "resume.json")

    def config(self) -> dict[str, Any]:
        return read_config(self.folder / "config.yaml")

    def check_config(self) -> None:
        """Refuse a config.yaml that has been edited, because the checkpoints are of the original settings."""
        if self.resume_record()["config_digest"] != _digest(self.config()):
            file = self.folder / "config.yaml"
            raise InputError(
                f"{file} has been edited, and a run can only be resumed with its own settings.\n"
                f"Undo that, or start a new run with --config {file}"
            )

    def submission(self) -> dict[str, Any]:
        """Return the ids of the run's `jobs`, and the folder of their `logs`.

        They are kept apart from run.json, which a job may already be writing when they are recorded.
        """
        file = self.checkpoints / "jobs.json"
        return read_json(file) if file.exists() else {"jobs": [], "logs": None}

    def other_jobs(self) -> set[str]:
        """Return the ids of the SLURM jobs, other than this one, that may be working on the run."""
        jobs = [*self.submission()["jobs"], self.record.get("job")]
        return {job for job in jobs if job and job != slurm.current_job()}

    def is_locked(self) -> bool:
        """Return whether a process is working on the run, submitting it, or working on the sweep in which it waits."""
        locks = [self.checkpoints / LOCK, self.checkpoints / SUBMISSION / LOCK]
        if self.status is Status.QUEUED:
            locks.append(self.folder.parent / LOCK)
        return any(map(is_held, locks))

    def become(self, status: Status, **values: Any) -> None:
        """Change the status, and record when the work `began` and `ended`, in seconds since 1970."""
        if not self.status.may_become(status):
            raise RuntimeError(f"the run in {self.folder} is {self.status}, and cannot become {status}")
        now = round(time.time(), 3)
        began = self.record.get("began") or (now if status is Status.RUNNING else None)
        self.update(**{"status": status, "began": began, "ended": now if status.has_ended else None} | values)

    def update(self, **values: Any) -> None:
        """Change run.json. Another release's run keeps its format, since only that release can resume it."""
        self.record |= values
        file = self.folder / "run.json"
        is_ours = self.record["versions"]["survcli"] == __version__
        write_json(file, self.record if is_ours else json.loads(file.read_bytes()) | values)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Time the block, for the `seconds` of run.json."""
        start = time.perf_counter()
        yield
        self.record["seconds"][name] = round(time.perf_counter() - start, 3)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Lock the run, mark it as running, and record how it ends."""
        with holding(self.checkpoints, f"the run in {self.folder}"), self.recording_failure():
            self.become(Status.RUNNING, error=None, job=slurm.current_job(), step=slurm.current_step())
            yield
        if self.status is Status.FINISHED:
            shutil.rmtree(self.checkpoints, ignore_errors=True)

    @contextmanager
    def recording_failure(self) -> Iterator[None]:
        """Record an error or an interruption as the run's status, and add to it a note on how to go on.

        Input that is refused before any fitting leaves no trace of a new run.
        """
        try:
            yield
        except BaseException as error:
            with suppress(OSError):  # a full disk must not hide the error itself
                is_refusal = isinstance(error, InputError) and not isinstance(error, FitError)
                if self.is_new and is_refusal and not self.has_begun_fitting:
                    self.undo_claim()
                elif self.status is Status.FINISHED or self.has_failed_elsewhere():
                    pass
                elif isinstance(error, Requeued):
                    self.become(Status.QUEUED)
                else:
                    if not (self.folder.parent / "run.json").exists():  # a paper speaks for the runs inside it
                        error.add_note(self.how_to_go_on())
                    self.become(
                        Status.FAILED if isinstance(error, Exception) else Status.KILLED, error=reason_of(error)
                    )
            raise

    def has_failed_elsewhere(self) -> bool:
        """Return whether the job of another fold has recorded a failure, whose reason must not be overwritten."""
        return self.status is not Status.FAILED and StoredRun.open(self.folder).status is Status.FAILED

    def undo_claim(self) -> None:
        """Remove what `claim` wrote."""
        shutil.rmtree(self.checkpoints, ignore_errors=True)
        shutil.rmtree(self.folder / FRAMES, ignore_errors=True)
        for name in ("config.yaml", "run.json"):
            (self.folder / name).unlink(missing_ok=True)
        if self.made_folder:
            with suppress(OSError):
                self.folder.rmdir()


def check_free(out: Path, option: str = "--out") -> None:
    """Refuse a path that holds anything, so that no results are overwritten."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        ending = "."
        if (out / "checkpoints").exists() or (out / "sweep.json").exists():
            ending = f", or continue it: survcli resume {out}"
        raise InputError(
            f"{out} already exists, and nothing is overwritten.\nGive {option} a new or empty folder{ending}"
        )


def claim_folder(name: str, out: Path | None) -> Path:
    """Make and return `out`, or else outputs/<date>_<time>_<name>, with a number if that name has just been taken."""
    if out is not None:
        check_free(out)
        out.mkdir(parents=True, exist_ok=True)
        if not out.resolve().is_relative_to(OUTPUTS.resolve()):
            place = str(out.resolve())
            with suppress(OSError), replacing(ELSEWHERE / hashlib.sha256(place.encode()).hexdigest()[:16]) as partial:
                partial.write_text(place, "utf-8")
        return out
    OUTPUTS.mkdir(exist_ok=True)
    stem = f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{name}"
    for number in count(1):
        folder = OUTPUTS / (stem if number == 1 else f"{stem}_{number}")
        with suppress(FileExistsError):
            folder.mkdir()
            return folder
    raise AssertionError


def _new_record(command: str, uid: str, fingerprint: str | None) -> dict[str, Any]:
    return {
        "status": Status.QUEUED,
        "command": command,
        "uid": uid,
        "started": datetime.now().astimezone().isoformat(timespec="seconds"),
        "versions": versions(),
        "git_commit": _git_commit(),
        "data_fingerprint": fingerprint,
        "mlflow_run_id": None,
        "job": slurm.current_job(),
        "seconds": {},
    }


def _digest(config: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(config | {"launcher": None}, sort_keys=True).encode()).hexdigest()


def _git_commit() -> str | None:
    """Return the commit of the working folder's git repository, if it has one."""
    if shutil.which("git") is None:
        return None
    done = subprocess.run(["git", "rev-parse", "--verify", "HEAD"], capture_output=True, text=True, check=False)
    return done.stdout.strip() or None


@contextmanager
def holding(folder: Path, name: str) -> Iterator[None]:
    """Lock the folder inside the block. If another process has it, the error calls it by `name`."""
    lock = FileLock(folder / LOCK, timeout=2)  # long enough for `survcli runs` to test the lock
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"{name} is still running.\nWait for it, or stop it first.") from None
    try:
        yield
    finally:
        with suppress(OSError):
            (folder / LOCK).unlink()
        lock.release()


def is_held(file: Path) -> bool:
    """Return whether a process holds the lock. One that we have no permission to test counts as held."""
    try:
        if file.exists():
            with FileLock(file, timeout=0):
                pass
    except OSError:
        return True
    return False
