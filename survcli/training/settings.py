"""These classes hold the `trainer` and `optimizer` sections of the config."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from survcli.arrays import Floats, Indices
from survcli.errors import InputError, counted, listing
from survcli.settings import Settings
from survcli.training.devices import why_no_gpu

HOOKS = ("callbacks", "logger", "profiler")
Entries = tuple[dict[str, Any], ...]  # each is a `_target_` with its arguments


class Trainer(Settings):
    """The trainer's settings say how long to train, on which devices, and how often to write a checkpoint."""

    max_epochs: Annotated[int, Field(ge=1, le=100_000)]
    batch_size: PositiveInt | None
    accelerator: Literal["auto", "cpu", "gpu", "cuda"]
    devices: Annotated[int, Field(ge=1, le=64)] = 1
    num_nodes: Annotated[int, Field(ge=1, le=1024)] = 1
    checkpoint_seconds: NonNegativeFloat = 30
    precision: Literal["32", "bf16"] = "32"
    cuda_graph: bool | None = None
    gradient_clip_val: NonNegativeFloat | None = None
    gradient_clip_algorithm: Literal["norm", "value"] = "norm"
    callbacks: Entries = ()
    logger: Entries = ()
    profiler: Entries = ()
    # The command sets this, so it is not a config key. With None, no checkpoint is read or written.
    checkpoint_folder_: Path | None = Field(None, exclude=True)

    @model_validator(mode="before")
    @classmethod
    def _with_checked_hooks(cls, values: dict[str, Any]) -> dict[str, Any]:
        values = dict(values)
        for key in HOOKS:
            values[key] = _entries(f"trainer.{key}", values.get(key))
            for each in values[key]:
                from survcli.training import hooks  # Lightning takes seconds to import

                hooks.check(key, each)
        if len(values["profiler"]) > 1:
            raise InputError("trainer.profiler names several profilers.\nChoose one.")
        return values

    @property
    def has_hooks(self) -> bool:
        return any(getattr(self, key) for key in HOOKS)

    @property
    def needs_each_step(self) -> bool:
        """Return whether Lightning must take each step of a fit, for its hooks or its clipping."""
        return self.has_hooks or bool(self.gradient_clip_val)

    @property
    def averages_weights(self) -> bool:
        """Return whether a callback averages the weights. Its last average is then the result of each fit."""
        if not self.callbacks:
            return False
        from survcli.training import hooks

        return any(map(hooks.averages_weights, self.callbacks))

    @property
    def description(self) -> list[str]:
        """Return the sentences of the methods paragraph on whatever changes a fit from outside the model."""
        sentences = []
        if self.gradient_clip_val:
            limit = f"a {self.gradient_clip_algorithm} of {self.gradient_clip_val:g}"
            sentences.append(f"Each network's gradient was clipped at {limit}.")
        if self.callbacks:
            names = listing(each["_target_"].rpartition(".")[2] for each in self.callbacks)
            sentences.append(f"Training ran with these Lightning callbacks: {names}.")
        if self.averages_weights:
            sentences.append("Each network kept the final average of its weights, and not those of its best iteration.")
        return sentences

    def digested(self) -> dict[str, Any]:
        """Return the values that name a checkpoint. Keys for clipping count only if used: older runs lack them."""
        return {key: value for key, value in self.dump().items() if self.gradient_clip_val or "_clip_" not in key}

    @field_validator("precision", mode="before")
    @classmethod
    def _as_lightning_spells_it(cls, precision: object) -> str:
        """Accept Lightning's spellings, such as `bf16-mixed` and `32-true`."""
        return str(precision).removesuffix("-mixed").removesuffix("-true")

    def require_devices(self) -> None:
        """Raise an InputError if the devices are missing. Call it in the job, since a login node may have none."""
        if self.accelerator in ("gpu", "cuda") and not self.on_gpu:
            raise InputError(f"there is no usable CUDA device here. {why_no_gpu()}\nOr use trainer.accelerator=cpu.")
        if self.on_gpu and self.devices > torch.cuda.device_count():
            raise InputError(f"torch finds only {torch.cuda.device_count()} GPUs here.\nLower trainer.devices.")
        tasks = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
        if self.processes > 1 and tasks != self.processes and (tasks > 1 or self.num_nodes > 1):
            raise InputError(
                f"{self.num_nodes} nodes with {self.devices} devices need {self.processes} tasks, not {tasks}.\n"
                f"Use launcher=slurm, or srun --nodes={self.num_nodes} --ntasks-per-node={self.devices} survcli ..."
            )

    @property
    def processes(self) -> int:
        return self.devices * self.num_nodes

    @property
    def srun_rank(self) -> int | None:
        """Return this process's rank if srun has started one process for each device, and otherwise None."""
        started = self.processes > 1 and os.environ.get("SLURM_STEP_NUM_TASKS") == str(self.processes)
        return int(os.environ["SLURM_PROCID"]) if started else None

    @property
    def device(self) -> torch.device:
        """Return the device for work outside the engine, such as prediction."""
        return torch.device("cuda" if self.on_gpu else "cpu")

    @property
    def on_gpu(self) -> bool:
        return self.accelerator != "cpu" and why_no_gpu() is None


class Optimizer(Settings):
    """One member's optimiser settings."""

    rule: Literal["adam", "rmsprop", "sgd"]
    lr: PositiveFloat
    lr_decay: NonNegativeFloat
    momentum: Annotated[float, Field(ge=0, lt=1)]  # Nesterov's, for sgd
    clip: PositiveFloat | None  # the largest norm of a member's gradient
    batch_size: PositiveInt | None  # unless trainer.batch_size is set; None is the full batch
    weight_decay: NonNegativeFloat = 0  # decoupled from the gradient, as in AdamW
    schedule: Literal["constant", "cosine"] = "constant"
    warmup: NonNegativeInt = 0  # epochs
    longest_memory_: float = Field(default=1.0, exclude=True)  # the most that a model lets β2 be

    @property
    def is_constant(self) -> bool:
        return self.schedule == "constant" and not (self.lr_decay or self.warmup)

    def learning_rate(self, epoch: Indices | int, max_epochs: int) -> Floats:
        """Return the learning rate in each epoch i = 0, 1, ..., which without a schedule is lr / (1 + lr_decay·i).

        A warm-up rises to that in equal steps. The cosine schedule then falls, to reach 0 just after the last epoch.
        """
        rate = self.lr / (1 + self.lr_decay * epoch) * np.minimum(1, (epoch + 1) / (self.warmup + 1))
        if self.schedule == "cosine":
            progress = np.maximum(epoch - self.warmup, 0) / max(max_epochs - self.warmup, 1)
            rate = rate * (1 + np.cos(np.pi * progress)) / 2
        return rate

    @property
    def label(self) -> str:
        """Describe the optimiser for the methods paragraph."""
        rule = {"adam": "Adam", "rmsprop": "RMSprop", "sgd": "stochastic gradient descent"}[self.rule]
        decay = f" / (1 + {self.lr_decay:g} i) in iteration i" if self.lr_decay else ""
        momentum = f", Nesterov momentum {self.momentum:g}" if self.momentum and self.rule == "sgd" else ""
        clip = f", gradients clipped at a norm of {self.clip:g}" if self.clip else ""
        warmup = f", {counted(self.warmup, 'iteration')} of linear warm-up" if self.warmup else ""
        cosine = ", cosine annealing" if self.schedule == "cosine" else ""
        shrinks = f", decoupled weight decay of {self.weight_decay:g}" if self.weight_decay else ""
        if self.weight_decay and self.rule == "adam":
            rule = "AdamW"
        return f"{rule} with a step of {self.lr:g}{decay}{warmup}{cosine}{momentum}{shrinks}{clip}"


def _entries(key: str, given: Any) -> list[dict[str, Any]]:
    """Return a dict with a `_target_` for each object that is `given` under the key, as Hydra's users write it.

    That is one entry, a list of them, or a dict of named ones. An entry is such a dict, or only its target.
    """
    found = []
    for item in given if isinstance(given, list | tuple) else [given]:
        if isinstance(item, str):
            found.append({"_target_": item})
        elif isinstance(item, dict) and "_target_" not in item:
            found += [each for each in item.values() if each is not None]
        elif item:  # Lightning's users write `false` for none
            found.append(item)
    if not all(isinstance(each, dict) and isinstance(each.get("_target_"), str) for each in found):
        raise InputError(f'each entry of {key} needs a _target_.\nWrite "{key}=[{{_target_: NAME, KEY: VALUE}}]".')
    return found
