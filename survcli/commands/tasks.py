"""What a SLURM job is given to do. Each imports its work late, after the job has set up its process."""

from pathlib import Path


def cut(folder: Path, shard: int, shards: int) -> None:
    from survcli.commands.work import config_of
    from survcli.store.folder import Run

    run = Run.open(folder)
    with run.recording_failure():
        config_of(run).data.make_files(shard, shards)


def fold(folder: Path, part: int) -> None:
    from survcli.commands.work import work_on_part
    from survcli.store.folder import Run

    work_on_part(Run.open(folder), part)


def run(folder: Path) -> None:
    from survcli.commands.work import go_on

    go_on(folder)


def close(folders: list[Path]) -> None:
    from survcli.commands.listing import sync

    sync(folders)
