"""The model/ folder: JSON and safetensors, with no pickle and no patient rows."""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from survcli.data.table.layout import Layout
from survcli.errors import InputError
from survcli.losses.base import Loss
from survcli.models.base import Estimator
from survcli.models.inputs import Inputs
from survcli.protocol.results import Predictor
from survcli.runs.formats import read_json, write_json


def save_model(folder: Path, predictor: Predictor, layout: Layout) -> None:
    model = predictor.model
    folder.mkdir()
    arrays = {name: np.ascontiguousarray(array) for name, array in model.arrays().items()}
    (folder / "weights.safetensors").write_bytes(save(arrays))
    write_json(
        folder / "model.json",
        {
            "estimator": model.estimator.dump(),
            "state": model.state(),
            "layout": layout.model_dump(),
            "times": predictor.times,
            "follow_up": predictor.follow_up,
            "risk_cuts": predictor.risk_cuts,
            "inputs": model.inputs.model_dump(),
            "loss": model.loss.dump(),
        },
    )


def load_model(folder: Path) -> tuple[Predictor, Layout]:
    """The model, and how its training table was read."""
    record = read_json(folder / "model.json")
    try:
        arrays = load_file(folder / "weights.safetensors")
    except SafetensorError as error:
        raise InputError(f"the weights in {folder} are damaged: {error}.\nCopy the run folder again.") from error
    inputs, loss = Inputs.model_validate(record["inputs"]), Loss.restore(record["loss"])
    model = Estimator.restore(record["estimator"]).load(inputs, loss, arrays, record["state"])
    predictor = Predictor(model, np.array(record["times"]), np.array(record["risk_cuts"]), record["follow_up"])
    return predictor, Layout.model_validate(record["layout"])
