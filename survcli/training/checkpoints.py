"""A checkpoint is one safetensors file with JSON in its header, and its name is a digest of the fit's inputs."""

import hashlib
import json
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from survcli.console import say
from survcli.files import replacing
from survcli.settings import Settings
from survcli.training.settings import Trainer

State = dict[str, Any]  # tensors and JSON values, nested in dicts and lists

TENSOR = "__tensor__"  # in the JSON, {TENSOR: key} stands for the file's tensor of that key


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint stores nested dicts and lists of tensors and JSON values. As in JSON, keys come back as strings."""

    path: Path

    @classmethod
    def of(cls, inputs: object, folder: Path | None) -> "Checkpoint | None":
        """Return the checkpoint of the work that `inputs` determine, or None if there is no folder to keep it in."""
        if folder is None:
            return None
        return cls(folder / f"{digest(inputs)[:32]}.safetensors")

    def read(self) -> State | None:
        """Return what was written, or None if the file is missing or damaged. The next `write` replaces it."""
        if not self.path.exists():
            return None
        try:
            with safe_open(self.path, "pt") as file:
                header = file.metadata() or {}
                tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
        except SafetensorError:
            header, tensors = {}, {}
        if header.get("checksum") != digest([header.get("state"), tensors]):
            say(f"The checkpoint {self.path} is damaged, so its work is done again.")
            return None
        return json.loads(header["state"], object_hook=lambda node: tensors[node[TENSOR]] if TENSOR in node else node)

    def write(self, state: State) -> None:
        """Replace the file in one step, so that a process killed meanwhile leaves the earlier checkpoint whole."""
        tensors: dict[str, Tensor] = {}

        def store(tensor: Tensor) -> dict[str, str]:
            key = str(len(tensors))
            tensors[key] = tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
            return {TENSOR: key}

        text = json.dumps(state, default=store)
        with replacing(self.path) as partial:  # save_file would not report a full disk as an OSError
            partial.write_bytes(save(tensors, {"state": text, "checksum": digest([text, tensors])}))


def digest(value: object) -> str:
    """Return a SHA-256 of settings, dataclasses, arrays, tensors and plain values, nested in any way.

    Tensors count bit for bit. Other floats count in single precision, as training sees them, so that nodes whose
    CPUs round a double differently still agree.
    """
    return hashlib.sha256(json.dumps(_described(value), sort_keys=True, default=repr).encode()).hexdigest()


def _described(value: Any) -> Any:
    """Replace each array by its hash, and each object by its fields."""
    if isinstance(value, Trainer):
        value = value.digested()
    elif isinstance(value, Settings):
        value = value.dump()
    elif is_dataclass(value):
        value = [type(value).__name__, *(getattr(value, field.name) for field in fields(value))]
    elif isinstance(value, pd.Categorical):
        value = value.codes
    elif isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    elif isinstance(value, list) and set(map(type, value)) == {float}:  # a baseline hazard may have a million steps
        value = np.array(value)

    if isinstance(value, np.ndarray):
        value = torch.from_numpy(value.astype(np.float32 if value.dtype == np.float64 else value.dtype, order="C"))
    if isinstance(value, Tensor):
        contents = value.cpu().contiguous().flatten().view(torch.uint8).numpy()
        return [str(value.dtype), list(value.shape), hashlib.sha256(contents.data).hexdigest()]
    if isinstance(value, dict):
        return {key: _described(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_described(each) for each in value]
    return f"{value:.6e}" if isinstance(value, float) else value
