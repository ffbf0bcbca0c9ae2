"""A run's model/ folder holds its fitted model as JSON and safetensors, with no pickle.

Its MLmodel file lets MLflow load and serve it, and is written without importing MLflow.
"""

import json
import platform
import re
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from survcli.data.inputs import Inputs
from survcli.data.table.reader import Reader
from survcli.errors import InputError
from survcli.evaluation.predictors.base import Predictor, predictor_of
from survcli.models.base import Arrays, Estimator, Model, finding_renamed_weights, prefixed, under
from survcli.models.recalibrated import with_recalibration
from survcli.plug_ins import ChangedPlugInError, answers_to, plug_ins, require_answers
from survcli.store.formats import read_json, write_json
from survcli.version import __version__

WEIGHTS, REFITS = "weights.safetensors", "refits.safetensors"
# What MLflow lets a caller pass to `predict`.
PARAMS = [
    {"name": "times", "type": "double", "default": [], "shape": [-1]},
    {"name": "neighbours", "type": "long", "default": 0, "shape": None},
    {"name": "survived", "type": "string", "default": "", "shape": None},
]


def save_model(folder: Path, predictor: Predictor, layout: Reader) -> None:
    model = predictor.model
    folder.mkdir(exist_ok=True)
    arrays = model.arrays()
    _write_arrays(folder / WEIGHTS, arrays)
    _write_mlmodel(folder, model.inputs, layout)
    record = {
        "estimator": model.estimator.dump(),
        "keeps_patients": model.estimator.keeps_patients,
        "layout": layout.dump(),
        "predictor": predictor.state(),
        "inputs": model.inputs.model_dump(),
        "state": model.state(),
    }
    if predictor.refits:
        record["refits"] = [refit.state() for refit in predictor.refits]
        by_refit = (prefixed(f"{number}.", refit.arrays()) for number, refit in enumerate(predictor.refits))
        _write_arrays(folder / REFITS, {name: array for each in by_refit for name, array in each.items()})
    if plug_ins([record["estimator"], record["state"]]):
        record["check"] = {"order": list(arrays), "answers": answers_to(model.trials())}
    write_json(folder / "model.json", record)


def load_model(folder: Path) -> tuple[Predictor, Reader]:
    """Return the model's predictor, and the reader of its training data."""
    record = read_json(folder / "model.json")
    arrays = _read_arrays(folder / WEIGHTS)
    model = (
        _with_plug_ins(record, arrays) if plug_ins([record["estimator"], record["state"]]) else _built(record, arrays)
    )
    predictor = predictor_of(model.estimator).restore(model, record["predictor"])
    if states := record.get("refits"):
        arrays = _read_arrays(folder / REFITS)
        refits = [model.estimator.load(model.inputs, under(f"{k}.", arrays), state) for k, state in enumerate(states)]
        predictor = replace(predictor, refits=refits)
    return predictor, Reader.restore(record["layout"])


def _write_arrays(file: Path, arrays: Arrays) -> None:
    file.write_bytes(save({name: np.ascontiguousarray(array) for name, array in arrays.items()}))


def _read_arrays(file: Path) -> Arrays:
    try:
        return load_file(file)
    except SafetensorError as error:
        raise InputError(f"the weights in {file.parent} are damaged: {error}.\nCopy the run folder again.") from error


def _built(record: dict[str, Any], arrays: Arrays) -> Model:
    model = Estimator.restore(record["estimator"]).load(
        Inputs.model_validate(record["inputs"]), arrays, record["state"]
    )
    return with_recalibration(model, record["state"])


def _with_plug_ins(record: dict[str, Any], arrays: Arrays) -> Model:
    """Return the model, unless its plug-ins have changed. Without a check, only the weights' names can show that."""
    names, check = plug_ins([record["estimator"], record["state"]]), record.get("check")
    try:
        if check and check["answers"]:
            with finding_renamed_weights():
                model = _built(record, {name: arrays[name] for name in check["order"]})
            require_answers(check["answers"], model.trials(), names)
            return model
        model = _built(record, arrays)
    except (KeyError, RuntimeError) as error:
        raise ChangedPlugInError(names) from error
    if plug_ins(record["estimator"]) and model.arrays().keys() != arrays.keys():
        raise ChangedPlugInError(names)
    return model


def _write_mlmodel(folder: Path, inputs: Inputs, layout: Reader) -> None:
    """Write the MLmodel file with the model's signature, and the requirements that it names."""
    python = platform.python_version()
    environment = {"python": python, "build_dependencies": ["pip"], "dependencies": ["-r requirements.txt"]}
    (folder / "python_env.yaml").write_text(yaml.safe_dump(environment))
    (folder / "requirements.txt").write_text(_requirements())
    flavour = {"loader_module": "survcli.pyfunc", "python_version": python, "env": {"virtualenv": "python_env.yaml"}}
    columns = _columns(inputs, layout)
    signature = {"inputs": json.dumps(columns) if columns else None, "outputs": None, "params": json.dumps(PARAMS)}
    # JSON is YAML too, and is far quicker to write for thousands of columns.
    (folder / "MLmodel").write_text(
        json.dumps({"flavors": {"python_function": flavour}, "signature": signature}, indent=2) + "\n"
    )


def _columns(inputs: Inputs, layout: Reader) -> list[dict[str, Any]]:
    """Return the columns of a table that the model needs or can use. MLflow drops any that the signature lacks.

    Their type is `any`, because MLflow would refuse whole numbers for a `double`, and survcli checks the values itself.
    """
    if type(layout) is not Reader:  # slides and visits are read from more than the model's inputs
        return []
    required = inputs.columns.keys() - {inputs.treatment, inputs.strata}
    ids = [layout.id, *(layout.schema_.named("id") if layout.schema_ else ())]
    usable = dict.fromkeys(filter(None, [*ids, *inputs.columns, *layout.outcome_columns.values()]))
    return [{"type": "any", "name": name, "required": name in required} for name in usable]


@cache
def _requirements() -> str:
    """Return the installed version of each package that survcli needs.

    survcli is named only in a comment, since pip would otherwise install whatever has that name in a public index.
    """
    lines = [f"# Also install survcli {__version__}, from its source."]
    with suppress(PackageNotFoundError):
        for requirement in distribution("survcli").requires or ():
            if "extra ==" not in requirement:
                name = re.split(r"[^\w.-]", requirement)[0]
                with suppress(PackageNotFoundError):
                    lines.append(f"{name}=={distribution(name).version.partition('+')[0]}")
    return "\n".join(lines) + "\n"
