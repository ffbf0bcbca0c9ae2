"""Words and progress on the user's screen."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

SECONDS_BETWEEN_LINES = 15


def say(text: str = "") -> None:
    print(text, flush=True)


def warn(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each of `total` steps: a bar on a terminal, plain lines elsewhere."""
    if sys.stdout.isatty():
        columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
        with Progress(*columns, transient=True, refresh_per_second=4) as bar:
            task = bar.add_task(description, total=total)
            yield lambda: bar.advance(task)
        return

    say(description)
    done, last_line = 0, time.monotonic()

    def advance() -> None:
        nonlocal done, last_line
        done += 1
        if time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
            say(f"{description}: {done:,} of {total:,}")
            last_line = time.monotonic()

    yield advance
