"""All messages and progress bars go through this module, so that a Python call can silence them."""

import inspect
import shutil
import sys
import textwrap
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from survcli.errors import InputWarning

SECONDS_BETWEEN_LINES = 15
LONG_FILE = 10**7  # bytes, beyond which the reading shows its progress

_quiet = ContextVar("quiet", default=False)
_verbose = ContextVar("verbose", default=False)
_Display = tuple[Callable[[int], None], Callable[[str], None]]  # the functions that advance it and annotate it
_shown = ContextVar[_Display | None]("shown", default=None)


@contextmanager
def quiet(enabled: bool = True) -> Iterator[None]:
    """Print nothing inside the block, and make `warn` raise Python warnings instead."""
    token = _quiet.set(enabled)
    try:
        yield
    finally:
        _quiet.reset(token)


def is_quiet() -> bool:
    return _quiet.get()


@contextmanager
def verbosely(enabled: bool = True) -> Iterator[None]:
    """Print all of a run's tables and notes inside the block, and not only one screen of them."""
    token = _verbose.set(enabled)
    try:
        yield
    finally:
        _verbose.reset(token)


def is_verbose() -> bool:
    return _verbose.get()


def say(text: str = "") -> None:
    if is_quiet():
        return
    if sys.stdout.isatty():  # break lines between words, and never inside a path
        width = shutil.get_terminal_size().columns
        text = "\n".join(_wrapped(line, width) for line in text.split("\n"))
    print(text, flush=True)


def _wrapped(line: str, width: int) -> str:
    indent = "  " if line.startswith("- ") else ""
    return textwrap.fill(line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)


def warn(text: str) -> None:
    if is_quiet():
        warnings.warn(text.removeprefix("Warning: "), InputWarning, stacklevel=_levels_to_caller())
    else:
        print(text, file=sys.stderr, flush=True)


def _levels_to_caller() -> int:
    """Return the `stacklevel` at which `warn` blames the line that called survcli."""
    frame, level = inspect.currentframe(), 0
    while frame and frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("survcli", "contextlib"):
        frame, level = frame.f_back, level + 1
    return level


@contextmanager
def progress(description: str, total: int, is_long: bool = True) -> Iterator[Callable[[int], None]]:
    """Show progress towards `total` steps, and yield the function to call with each number of steps done.

    A terminal gets a bar, and a log gets plain lines. Inside another stage, it is shown beside that one's progress.
    A stage that is over in a moment on small inputs says whether it `is_long`, and otherwise shows nothing.
    """
    if is_quiet() or not is_long:
        yield lambda steps: None
        return
    display = _beside if _shown.get() else _bar if sys.stdout.isatty() else _lines
    with display(description, total) as (advance, annotate):
        token = _shown.set((advance, annotate))
        try:
            yield advance
        finally:
            _shown.reset(token)


def annotator() -> Callable[[str], None]:
    """Return the function that shows a few words, such as the latest loss, beside the present progress."""
    shown = _shown.get()
    return shown[1] if shown else lambda text: None


@contextmanager
def _beside(description: str, total: int) -> Iterator[_Display]:
    outer = _shown.get()
    assert outer is not None
    advance_outer, annotate_outer = outer
    done = 0

    def advance(steps: int) -> None:
        nonlocal done
        done += steps
        annotate_outer(f"{description}: {done / max(total, 1):.0%}")
        advance_outer(0)  # which lets a log print its next line

    advance(0)
    yield advance, lambda text: annotate_outer(f"{description}, {text}")


@contextmanager
def _bar(description: str, total: int) -> Iterator[_Display]:
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(*columns, TextColumn("{task.fields[note]}"), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task(description, total=total, note="")
        yield (lambda steps: bar.advance(task, steps)), (lambda text: bar.update(task, note=text))


@contextmanager
def _lines(description: str, total: int) -> Iterator[_Display]:
    say(description)
    done, note, last_line = 0, "", time.monotonic()

    def advance(steps: int) -> None:
        nonlocal done, last_line
        done += steps
        if time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
            say(f"{description}: {done / total:.0%}{note}")
            last_line = time.monotonic()

    def annotate(text: str) -> None:
        nonlocal note
        note = f", {text}"

    yield advance, annotate
