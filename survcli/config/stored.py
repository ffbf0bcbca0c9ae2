"""This module reads the config.yaml that a run wrote."""

from pathlib import Path
from typing import Any

import yaml

from survcli.errors import damaged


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
