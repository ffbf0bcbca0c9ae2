"""The `trainer` and `optimizer` sections of the config."""

from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator

from survcli.settings import Settings


class Trainer(Settings):
    max_epochs: Annotated[int, Field(ge=1, le=100_000)]
    batch_size: PositiveInt | None
    accelerator: Literal["auto", "cpu", "gpu", "cuda"]
    devices: Annotated[int, Field(ge=1, le=1)]
    cuda_graph: bool

    @field_validator("accelerator")
    @classmethod
    def _is_present(cls, accelerator: str) -> str:
        if accelerator in ("gpu", "cuda") and not torch.cuda.is_available():
            raise ValueError("torch finds no CUDA device here; use trainer.accelerator=cpu")
        return accelerator

    @property
    def on_gpu(self) -> bool:
        return self.accelerator != "cpu" and torch.cuda.is_available()


class Optimizer(Settings):
    """The step in iteration i = 0, 1, ... is lr / (1 + lr_decay·i)."""

    rule: Literal["adam", "sgd"]
    lr: PositiveFloat
    lr_decay: NonNegativeFloat
    momentum: Annotated[float, Field(ge=0, lt=1)]  # Nesterov's, for sgd
    clip: PositiveFloat | None  # the largest norm of a member's gradient
    batch_size: PositiveInt | None  # unless trainer.batch_size is set; None is the full batch

    @property
    def label(self) -> str:
        rule = {"adam": "Adam", "sgd": "stochastic gradient descent"}[self.rule]
        decay = f" / (1 + {self.lr_decay:g} i) in iteration i" if self.lr_decay else ""
        momentum = f", Nesterov momentum {self.momentum:g}" if self.momentum and self.rule == "sgd" else ""
        clip = f", gradients clipped at a norm of {self.clip:g}" if self.clip else ""
        return f"{rule} with a step of {self.lr:g}{decay}{momentum}{clip}"
