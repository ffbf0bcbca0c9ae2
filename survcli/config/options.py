"""The config groups and their options, read from file names so that --help stays quick."""

from importlib import resources
from pathlib import Path

GROUPS = ("data", "split", "model", "loss", "optimizer", "select", "launcher", "experiment")


def options(group: str, config_dir: Path | None = None) -> list[str]:
    folders = [Path(str(resources.files("survcli.conf"))), *([config_dir] if config_dir else [])]
    return sorted({file.stem for folder in folders for file in (folder / group).glob("*.yaml")})
