"""Reading the config.yaml that a run wrote."""

from pathlib import Path
from typing import Any

import yaml

from survcli.errors import damaged


def read_config(path: Path) -> dict[str, Any]:
    """Read the config.yaml of a run, which holds every section."""
    content = path.read_bytes()
    try:
        config = yaml.safe_load(content)
    except yaml.YAMLError as error:
        raise damaged(path, " ".join(str(error).split())) from error
    tracking = config.get("tracking") if isinstance(config, dict) else None
    if not isinstance(tracking, dict) or "upload_patient_rows" not in tracking or not content.endswith(b"\n"):
        raise damaged(path, "it is cut short")
    # The launcher comes last. Runs that were made before there was one had no checkpoints either.
    if "checkpoint_seconds" in config.get("trainer", {}) and "_target_" not in (config.get("launcher") or {}):
        raise damaged(path, "it is cut short")
    return config
