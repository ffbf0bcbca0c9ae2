import statistics
import subprocess
import sys
import time
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from typing import NamedTuple

# A child's peak memory starts at its parent's, so each command is started by a small process of its own.
WATCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run([sys.executable, *sys.argv[1:]], check=True, stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""
BYTES_PER_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Usage(NamedTuple):
    wall: float
    cpu: float
    gigabytes: float


def shared_file(name):
    path = Path(__file__).resolve().parents[3] / "shared/data" / name
    return path if path.exists() else None


def seconds(work, repeats=1):
    """The median wall time."""
    times = []
    for _ in range(repeats):
        with redirect_stdout(StringIO()):
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
    return statistics.median(times)


def python(*arguments):
    line = [sys.executable, "-c", WATCHER, *arguments]
    done = subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True)
    wall, cpu, memory = map(float, done.stdout.split())
    return Usage(wall, cpu, memory * BYTES_PER_RSS_UNIT / 1e9)


def command(*arguments):
    """The wall time and the peak gigabytes of a whole survcli command."""
    usage = python("-m", "survcli", *arguments)
    return usage.wall, usage.gigabytes


def report(label, elapsed, *remarks):
    print(f"  {label:<58}{elapsed:8.2f} s  {', '.join(remarks)}", flush=True)


def report_command(label, *arguments):
    elapsed, memory = command(*arguments)
    report(label, elapsed, f"{memory:.2f} GB")
    return elapsed
