"""The config.yaml that a run wrote, and the DataFrames that it names.

Those that a run was given from Python are patient rows, so they stay in the run's own folder. config.yaml names one as
frames/frame-<digest>.parquet, which means the file beside that config.yaml.
"""

import hashlib
import re
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from survcli.data.table.read.typed import as_arrow
from survcli.errors import damaged

FRAMES = "frames"
STORED_NAME = re.compile(FRAMES + r"/frame-[0-9a-f]{12}\.parquet")

Frames = dict[str, bytes]  # the contents of each file, by its path inside the run folder


def read_config(path: Path) -> dict[str, Any]:
    """Return the values in a run's config.yaml, and refuse a file that is cut short."""
    content = path.read_bytes()
    try:
        config = yaml.safe_load(content)
    except yaml.YAMLError as error:
        raise damaged(path, " ".join(str(error).split())) from error
    tracking = config.get("tracking") if isinstance(config, dict) else None
    if not isinstance(tracking, dict) or "upload_patient_rows" not in tracking or not content.endswith(b"\n"):
        raise damaged(path, "it is cut short")
    # The launcher is the file's last section. Old runs lack it, and are known by lacking checkpoint_seconds too.
    if "checkpoint_seconds" in config.get("trainer", {}) and "_target_" not in (config.get("launcher") or {}):
        raise damaged(path, "it is cut short")
    return config


def as_file(table: pd.DataFrame) -> tuple[str, bytes]:
    """Return a DataFrame's path inside a run folder, and the contents of that file."""
    stream = pa.BufferOutputStream()
    pq.write_table(as_arrow(table), stream)
    contents = stream.getvalue().to_pybytes()
    return f"{FRAMES}/frame-{hashlib.sha256(contents).hexdigest()[:12]}.parquet", contents


def locate_frames(data: dict[str, Any], folder: Path) -> None:
    """Point the `data` section of the config file in `folder` at the frames beside that file."""

    def located(path: Any) -> Any:
        if isinstance(path, str) and STORED_NAME.fullmatch(path):
            return str(folder.resolve() / path)
        return path

    if "path" in data:
        data["path"] = located(data["path"])
    if isinstance(data.get("join"), list):
        data["join"] = [located(path) for path in data["join"]]


def run_holding(path: str) -> Path | None:
    """Return the folder of the run that keeps this file as one of its frames, if any does."""
    folder = Path(path).parent.parent
    if Path(path).parent.name == FRAMES and (folder / "run.json").is_file():
        return folder
    return None
