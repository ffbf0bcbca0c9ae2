"""A run's model/ folder holds its fitted model as JSON and safetensors, with no pickle."""

from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from survcli.data.inputs import Inputs
from survcli.data.table.reader import Reader
from survcli.errors import InputError
from survcli.evaluation.analyses import predictor_of
from survcli.evaluation.predictor import Predictor
from survcli.models.base import Arrays, Estimator, Model, finding_renamed_weights
from survcli.models.recalibrated import with_recalibration
from survcli.plug_ins import ChangedPlugInError, answers_to, plug_ins, require_answers
from survcli.store.formats import read_json, write_json
from survcli.store.mlmodel import write_mlmodel


def save_model(folder: Path, predictor: Predictor, layout: Reader) -> None:
    model = predictor.model
    folder.mkdir(exist_ok=True)
    arrays = {name: np.ascontiguousarray(array) for name, array in model.arrays().items()}
    (folder / "weights.safetensors").write_bytes(save(arrays))
    write_mlmodel(folder, model.inputs, layout)
    record = {
        "estimator": model.estimator.dump(),
        "keeps_patients": model.estimator.keeps_patients,
        "layout": layout.dump(),
        "predictor": predictor.state(),
        "inputs": model.inputs.model_dump(),
        "state": model.state(),
    }
    if plug_ins([record["estimator"], record["state"]]):
        record["check"] = {"order": list(arrays), "answers": answers_to(model.trials())}
    write_json(folder / "model.json", record)


def load_model(folder: Path) -> tuple[Predictor, Reader]:
    """Return the model's predictor, and the reader of its training data."""
    record = read_json(folder / "model.json")
    try:
        arrays = load_file(folder / "weights.safetensors")
    except SafetensorError as error:
        raise InputError(f"the weights in {folder} are damaged: {error}.\nCopy the run folder again.") from error
    model = (
        _with_plug_ins(record, arrays) if plug_ins([record["estimator"], record["state"]]) else _built(record, arrays)
    )
    return predictor_of(model.estimator).restore(model, record["predictor"]), Reader.restore(record["layout"])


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
