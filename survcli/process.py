"""The process of a command or a job: its signals, threads and environment, and the messages for its errors."""

import atexit
import errno
import gc
import io
import os
import platform
import re
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from survcli.errors import InputError
from survcli.version import __version__

# The libraries create a million lasting objects. Garbage collection over them costs seconds at import and at exit.
OBJECTS_PER_COLLECTION = 100_000
# A thread that returns from NumPy or Arrow waits this long for one that runs Python. The default is ten times as long.
SECONDS_PER_TURN = 0.0005
MOST_THREADS = 8
LIBRARIES = ("torch", "pytorch-lightning", "hydra-core", "mlflow", "numpy", "pandas", "scipy", "timm")
CURES = {
    **dict.fromkeys(
        (errno.ENOSPC, errno.EDQUOT, errno.EFBIG), "Free some space; a run that had started can be resumed."
    ),
    **dict.fromkeys(
        (errno.EACCES, errno.EROFS), "Check its permissions; data/ and outputs/ are made in the working folder."
    ),
}

T = TypeVar("T")


def set_up() -> None:
    """Set signals and threads. Call this before the heavy imports, which read some of these settings."""
    # Left to itself, Lightning turns SIGTERM into exit status 0.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)
    sys.setswitchinterval(SECONDS_PER_TURN)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal cannot show must not end a run
        sys.stdout.reconfigure(errors="backslashreplace")
    # By default torch's idle threads spin for so long that two runs on the same cores take six times as long.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")  # NumPy's do too; this is 2¹⁸ cycles, in place of 2²⁸
    if cores := os.environ.get("SLURM_CPUS_PER_TASK"):  # not every cluster hides a node's other cores
        os.environ.setdefault("OMP_NUM_THREADS", cores)
        os.environ.setdefault("LOKY_MAX_CPU_COUNT", cores)
    if tasks := os.environ.get("SLURM_STEP_TASKS_PER_NODE"):  # such as 4(x2); Lightning refuses `srun -n` without this
        os.environ["SLURM_NTASKS_PER_NODE"] = re.split(r"\D", tasks)[0]


@contextmanager
def importing() -> Iterator[None]:
    """Spare the garbage collector from searching the objects that the block's imports create, which all last."""
    was_enabled, modules = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules and not gc.get_freeze_count():
            gc.freeze()  # This and the next line move every object to the oldest generation, without a search.
            gc.unfreeze()
        if was_enabled:
            gc.enable()


def usable_cores() -> int:
    """Return how many cores this process may use. Not every cluster hides those that a job was not given."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, int(os.environ.get("SLURM_CPUS_PER_TASK", cores)))


def in_threads(tasks: Sequence[Callable[[], T]], is_long: bool = True) -> Iterator[T]:
    """Yield each task's result in order. If the work `is_long`, the cores share it, as NumPy allows on long arrays."""
    if not is_long:
        yield from (task() for task in tasks)
        return
    with ExitStack() as stack:
        # The tasks' matrix products must not start threads too. Two threads that set this could restore it wrongly.
        if threading.current_thread() is threading.main_thread():
            stack.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
        pool = ThreadPoolExecutor(min(usable_cores(), MOST_THREADS))
        stack.callback(pool.shutdown, cancel_futures=True)
        futures = deque(pool.submit(copy_context().run, task) for task in tasks)
        while futures:
            yield futures.popleft().result()


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def meanwhile(task: Callable[[], T], is_long: bool = True) -> Iterator[Callable[[], T]]:
    """Run a task that `is_long` in a thread beside the block, and any other first. Yield a way to get its result."""
    if not is_long:
        result = task()
        yield lambda: result
        return
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(copy_context().run, task)
        yield future.result
        future.result()  # so that its error is not lost


def versions() -> dict[str, str]:
    """Return the versions of survcli, of Python, and of those main libraries that are installed."""
    from importlib import metadata  # which --help need not wait for

    found = {"survcli": __version__, "python": platform.python_version()}
    for library in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[library] = metadata.version(library)
    return found


def start_module(name: str, *arguments: object, **options: Any) -> "subprocess.Popen[bytes]":
    """Run one of survcli's modules in a new interpreter that computes on one thread. `options` are those of `Popen`.

    Unlike a fork, this is safe once torch has threads. Unlike `multiprocessing`, it needs no main guard in a script.
    """
    path = os.pathsep.join([str(Path(__file__).parents[1]), *(str(each) for each in sys.path[1:] if each)])
    environment = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.Popen([sys.executable, "-P", "-m", name, *map(str, arguments)], env=environment, **options)


@contextmanager
def exclusively() -> Iterator[None]:
    """Run a call from Python while no other thread is in one, and collect garbage as seldom as a command does.

    Even a prediction may use what all threads share: the random generators, torch's threads and flags, the environment,
    the warning filters and matplotlib's style.
    """
    with _turn:
        before = gc.get_threshold()
        gc.set_threshold(before[0] and max(before[0], OBJECTS_PER_COLLECTION))
        try:
            yield
        finally:
            gc.set_threshold(*before)


def _renew_turn() -> None:
    """Give a forked process a free lock, since the thread that held its parent's does not exist in it."""
    global _turn
    _turn = threading.RLock()


_turn = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_turn)


@contextmanager
def temporary_environment(values: dict[str, str] | None = None) -> Iterator[None]:
    """Set these variables inside the block. Afterwards, undo that and whatever a library has set meanwhile."""
    before = dict(os.environ)
    os.environ.update(values or {})
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            os.environ.pop(name, None)
        os.environ.update(before.items() - os.environ.items())


@contextmanager
def messages() -> Iterator[None]:
    """End the process with one message and no traceback if the input is bad or a path cannot be used."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (InputError, OSError) as error:
        print(f"Error: {reason_of(error)}", *getattr(error, "__notes__", []), sep="\n", file=sys.stderr)
        sys.exit(2)


def reason_of(error: BaseException) -> str:
    """Return what to tell the user about an error, and to record in run.json."""
    if isinstance(error, OSError) and error.errno in CURES:
        return f"{error.filename or 'a file'}: {os.strerror(error.errno)}.\n{CURES[error.errno]}"
    if isinstance(error, InputError | OSError):
        return str(error)
    return f"{type(error).__name__}: {error}" if isinstance(error, Exception) else "it was cancelled or interrupted"


def first_line(error: BaseException) -> str:
    """Return the start of an error's reason, for a message that has more to say."""
    return reason_of(error).strip().partition("\n")[0][:300]
