"""The DataFrames that a run was given from Python are patient rows, so they stay in the run's own folder.

config.yaml names one as frames/frame-<digest>.parquet, which means the file beside that config.yaml.
"""

import hashlib
import re
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from survcli.data.table.read.typed import as_arrow

FRAMES = "frames"
STORED_NAME = re.compile(FRAMES + r"/frame-[0-9a-f]{12}\.parquet")

Frames = dict[str, bytes]  # the contents of each file, by its path inside the run folder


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
