"""A run in progress: claiming its folder, and keeping run.json true."""

import platform
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from survcli import __version__
from survcli.errors import InputError
from survcli.runs.formats import write_json

OUTPUTS = Path("outputs")
PACKAGES = ("torch", "pytorch-lightning", "hydra-core", "mlflow", "numpy", "pandas", "scipy", "statsmodels")


class Run:
    def __init__(self, folder: Path, command: str) -> None:
        self.folder = folder
        self.record: dict[str, Any] = {
            "status": "running",
            "command": command,
            "started": datetime.now().astimezone().isoformat(timespec="seconds"),
            "versions": {"survcli": __version__, "python": platform.python_version()}
            | {package: version(package) for package in PACKAGES},
            "git_commit": _git_commit(),
            "data_fingerprint": None,
            "mlflow_run_id": None,
            "seconds": {},
        }

    def update(self, **values: Any) -> None:
        self.record |= values
        write_json(self.folder / "run.json", self.record)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.record["seconds"][name] = round(time.perf_counter() - start, 3)


@contextmanager
def start_run(command: str, out: Path | None, config: dict[str, Any]) -> Iterator[Run]:
    """Claim a new folder. Bad input gives it back empty; any other failure is recorded in it."""
    existed = out is not None and out.exists()
    run = Run(claim(command, out), command)
    try:
        with (run.folder / "config.yaml").open("w", encoding="utf-8") as file:
            yaml.safe_dump(config, file, sort_keys=False, allow_unicode=True)
        run.update()
        yield run
    except InputError:
        for name in ("config.yaml", "run.json"):
            (run.folder / name).unlink(missing_ok=True)
        if not existed:
            with suppress(OSError):
                run.folder.rmdir()
        raise
    except BaseException as error:
        if run.record["status"] == "running":
            with suppress(OSError):  # a full disk must not hide the error itself
                run.update(status="failed" if isinstance(error, Exception) else "killed", error=type(error).__name__)
        raise


def new_folder(name: str) -> Path:
    """outputs/<date>_<time>_<name>, numbered if another command has just taken it."""
    OUTPUTS.mkdir(exist_ok=True)
    stem = f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{name}"
    for number in count(1):
        folder = OUTPUTS / (stem if number == 1 else f"{stem}_{number}")
        with suppress(FileExistsError):
            folder.mkdir()
            return folder
    raise AssertionError


def check_free(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} already exists, and nothing is overwritten.\nGive --out a new or empty folder.")


def claim(command: str, out: Path | None) -> Path:
    if out is None:
        return new_folder(command)
    check_free(out)
    out.mkdir(parents=True, exist_ok=True)
    (out / "run.json").touch(exist_ok=False)  # of two commands given the same folder, one stops here
    return out


def _git_commit() -> str | None:
    """Of the working folder's repository, if it has one."""
    if shutil.which("git") is None:
        return None
    done = subprocess.run(["git", "rev-parse", "--verify", "HEAD"], capture_output=True, text=True, check=False)
    return done.stdout.strip() or None
