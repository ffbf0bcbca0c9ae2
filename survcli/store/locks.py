"""A lock file shows that a process is working in a folder."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from survcli.errors import InputError

LOCK = ".lock"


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
