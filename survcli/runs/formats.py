"""Versioned JSON files. A change to a format raises its number and adds a migration here."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from survcli.errors import InputError

VERSIONS = {"run.json": 1, "model.json": 1, "prepared.json": 1}


def write_json(path: Path, values: dict[str, Any]) -> None:
    """Strict JSON, in which an undefined number is null. The file is replaced whole or not at all."""
    versioned = {"format_version": VERSIONS[path.name]} | values if path.name in VERSIONS else values
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(json.dumps(_plain(versioned), indent=2, allow_nan=False) + "\n", encoding="utf-8")
    partial.replace(path)


def read_json(path: Path) -> dict[str, Any]:
    try:
        values = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}.\nCopy or make it again.") from error
    if path.name in VERSIONS and values.get("format_version") != VERSIONS[path.name]:
        raise InputError(
            f"{path} has format version {values.get('format_version')}, and this survcli reads version "
            f"{VERSIONS[path.name]}.\nUpgrade survcli."
        )
    return values


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
