"""`survcli sync` mirrors into MLflow the runs that it lacks."""

from collections.abc import Sequence
from pathlib import Path

from survcli.console import say
from survcli.errors import InputError, counted
from survcli.store.listing import find_runs, mark_killed
from survcli.store.sweep import write_ended_sweeps
from survcli.tracking import destination
from survcli.tracking.sync import MirrorError, track

FAILURES_IN_A_ROW = 3


def sync(folders: Sequence[Path]) -> None:
    """Mirror each run. One failure does not stop the others, but several in a row mean that the store is down."""
    runs = find_runs(folders)
    mark_killed(runs)
    write_ended_sweeps(runs)
    new, had, failures, in_a_row = 0, 0, [], 0
    for run in runs:
        try:
            if run.status.has_ended and destination.is_tracked(run):
                was_new, in_a_row = track(run), 0
                new, had = new + was_new, had + (not was_new)
        except (MirrorError, OSError) as error:
            failures.append(f"  {run.folder}: {error}")
            if (in_a_row := in_a_row + 1) == FAILURES_IN_A_ROW:
                break
    say(f"Mirrored {counted(new, 'run')}; MLflow already had {had:,}.")
    if failures:
        raise InputError(
            "\n".join(["MLflow did not take:", *failures, "Nothing is lost; run survcli sync again later."])
        )
