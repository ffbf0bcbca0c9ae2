"""Reading and writing versioned JSON. A change to a format raises its number and adds a migration here."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from survcli.errors import InputError, damaged
from survcli.files import replacing
from survcli.store import first_runs

VERSIONS = {"run.json": 2, "model.json": 5, "prepared.json": 3, "sweep.json": 1, "resume.json": 1}


def write_json(path: Path, values: dict[str, Any]) -> None:
    """Write strict JSON, in which an undefined number is null. The file is replaced whole or not at all."""
    versioned = {"format_version": VERSIONS[path.name]} | values if path.name in VERSIONS else values
    with replacing(path) as partial:
        partial.write_text(json.dumps(_plain(versioned), indent=2, allow_nan=False) + "\n", encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    """Return the file's values, migrated to the current version of its format."""
    try:
        values = json.loads(path.read_bytes())
    except ValueError as error:
        raise damaged(path, str(error)) from error
    while migrate := MIGRATIONS.get((path.name, values.get("format_version"))):
        values = migrate(values) | {"format_version": values["format_version"] + 1}
    if path.name in VERSIONS and values.get("format_version") != VERSIONS[path.name]:
        raise InputError(
            f"{path} has format version {values.get('format_version')}, and this survcli reads version "
            f"{VERSIONS[path.name]}.\nUpgrade survcli."
        )
    return values


def _model_from_1(model: dict[str, Any]) -> dict[str, Any]:
    """Version 1 held survival models of tables only, and had no bins or risk groups by stratum."""
    loss = model["loss"]
    if edges := loss.pop("edges_", None):
        loss["pooled_"] = {"edges": edges, "base": loss.pop("base_logit_", [0.0] * len(edges))}
    cuts = {"pooled": model["risk_cuts"], "strata": {}}
    return {
        "estimator": model["estimator"],
        "keeps_patients": False,
        "inputs": model["inputs"],
        "state": model["state"] | {"loss": loss},
        "layout": model["layout"] | {"_target_": "reader/table"},
        "predictor": {"times": model["times"], "follow_up": model["follow_up"], "risk_cuts": cuts},
    }


def _model_from_2(model: dict[str, Any]) -> dict[str, Any]:
    """Version 2 had no schema, so one is made from the encoder. It also subtracted a numeric start without asking."""
    inputs, layout, columns = model["inputs"], model["layout"], {}
    for variable in inputs["encoder"]["variables"]:
        levels, term = variable["levels"], variable["terms"][0]
        column: dict[str, Any] = {"role": "covariate", "kind": "category" if levels else "number"}
        if levels and "(other)" not in levels:
            column["levels"] = levels
        elif not levels:
            center, scale, reach = term["center"], term["scale"], term["reach"]
            column["quantiles"] = [center + scale * sd for sd in (-reach, -reach, -reach, 0, reach, reach, reach)]
            if math.isclose(scale**2, center * (1 - center)):
                column["values"] = [0, 1]
        columns[variable["name"]] = column
    if inputs["strata"]:
        columns[inputs["strata"]] = {"role": "strata", "kind": "category"}
    schema = {"columns": columns, "follow_up": model["predictor"].get("follow_up")}
    return model | {"layout": layout | {"schema_": schema, "subtract_start": layout["start"] is not None}}


def _prepared_from_1(prepared: dict[str, Any]) -> dict[str, Any]:
    return prepared | {"schema": {}, "alerts": []}


def _prepared_from_2(prepared: dict[str, Any]) -> dict[str, Any]:
    """Version 2 had sentences without codes."""
    alerts, notes = prepared.pop("alerts"), prepared.pop("notes")
    return prepared | {"findings": first_runs.findings(alerts, "alert") + first_runs.findings(notes, "remark")}


def _run_from_1(run: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had sentences without codes or origins. Its `caveats` were those that needed the covariates."""
    lists = {"caveat": run.pop("caveats", []), "alert": run.get("alerts", []), "note": run.get("notes", [])}
    findings = [each for severity, texts in lists.items() for each in first_runs.findings(texts, severity)]
    origins = first_runs.origins([*(each["text"] for each in findings), *run.get("methods", [])])
    return run | {"findings": findings, "origins": origins, "scoring_methods": []}


MIGRATIONS: dict[tuple[str, int], Callable[[dict[str, Any]], dict[str, Any]]] = {
    ("model.json", 1): _model_from_1,
    ("model.json", 2): _model_from_2,
    ("model.json", 3): dict,  # Version 4 only adds values that have defaults.
    ("model.json", 4): dict,  # Version 5 adds the refits.
    ("prepared.json", 1): _prepared_from_1,
    ("prepared.json", 2): _prepared_from_2,
    ("run.json", 1): _run_from_1,
}


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list) and set(map(type, value)) == {float} and math.isfinite(sum(value)):
        return value  # a baseline hazard may have a million steps
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
