"""Weights mean something only with the code that learned them, and a user can edit a plug-in's code at any time.

So a check is kept with the weights: what the code answered to some made-up inputs. It holds no patient's row and no
source text, so an edit fails it only if it changes an answer.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from survcli.arrays import Floats
from survcli.errors import InputError, listing
from survcli.settings import Settings
from survcli.tags import PATHS

# A trial computes some numbers from made-up inputs. Stored checks rely on its name and its inputs, so neither changes.
Trials = dict[str, Callable[[], Any]]
Answers = dict[str, list[float]]
Shapes = Mapping[str, Sequence[int]]

MADE_UP_ROWS = 32
SPREADS = {"usual": 1, "far": 3}  # in standard deviations
TOLERANCE = 3e-4  # the share of a trial's largest answer that is put down to another processor's rounding
NEGLIGIBLE = 1e-5


class ChangedPlugInError(InputError):
    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(
            f"the code of {listing(names)} does not compute what it did when this run's weights were saved.\n"
            "Restore that code, and put the edited one under another name. To use the edited code, train a new run."
        )


def is_plug_in(code: Any) -> bool:
    """Return whether a class or a function is defined outside survcli."""
    return not code.__module__.startswith("survcli.")


def plug_ins(value: Any) -> list[str]:
    """Return the import paths of the plug-ins among settings, or their dumps, which may be nested in any way."""
    value, names = value.dump() if isinstance(value, Settings) else value, []
    if isinstance(value, dict):
        target = value["module"] if value.get("_target_") == "model/module" else value.get("_target_")
        if isinstance(target, str) and target not in PATHS and not target.startswith("survcli."):
            names.append(target)
        value = list(value.values())
    elif not isinstance(value, list | tuple) or (value and isinstance(value[0], float | str)):
        return []  # A baseline hazard may have a million steps.
    return list(dict.fromkeys([*names, *(name for each in value for name in plug_ins(each))]))


def made_up(*shape: int) -> Floats:
    """Return standard normal numbers, which are the same in every version of NumPy."""
    return np.random.RandomState(0).standard_normal(shape)


def answers_to(trials: Trials) -> Answers:
    """Run the trials. One is left out if the code refuses its made-up inputs, or answers at random."""
    answers = {}
    for name, trial in trials.items():
        with suppress(Exception):
            if _agree(first := _answer(trial), _answer(trial, seed=1)):
                answers[name] = first.tolist()
    return answers


def require_answers(saved: Answers, trials: Trials, names: Sequence[str]) -> None:
    """Refuse the named plug-ins unless the trials give the answers that were saved."""
    for name, answer in saved.items():
        try:
            found = _answer(trials[name])
        except Exception as error:
            raise ChangedPlugInError(names) from error
        if not _agree(np.array(answer, float), found):
            raise ChangedPlugInError(names)


def on_cpu(module: nn.Module, weights: Mapping[str, Tensor], compute: Callable[..., Tensor], *arguments: Any) -> Tensor:
    """Call `compute` while the module is in evaluation mode, on the CPU, with these `weights` in place of its own.

    The module is left as it was, so this can be done in the middle of training.
    """
    state = {**dict(module.named_parameters()), **dict(module.named_buffers()), **weights}
    copies = {f"module.{name}": tensor.detach().to("cpu", copy=True) for name, tensor in state.items()}
    modes = {part: part.training for part in module.modules()}
    try:
        with torch.no_grad():
            return functional_call(_Caller(module.eval()), copies, (compute, *arguments))
    finally:
        for part, mode in modes.items():
            part.training = mode


def saved_names(present: Shapes, saved: Shapes) -> dict[str, str]:
    """Return the name under which each of a network's tensors was saved, for those that were.

    A tensor that was renamed is recognised by its shape and its place among the others. That is only a guess, which
    the trials must confirm.
    """
    present, saved = ({name: tuple(shape) or (1,) for name, shape in each.items()} for each in (present, saved))
    if present.keys() != saved.keys() and list(present.values()) == list(saved.values()):
        return dict(zip(present, saved, strict=True))  # a new layer without weights renumbers those after it
    names = {name: name for name, shape in present.items() if saved.get(name) == shape}
    unclaimed = [name for name in saved if name not in names]
    for name, shape in present.items():
        if name not in names and (alike := [other for other in unclaimed if saved[other] == shape]):
            names[name] = alike[0]
            unclaimed.remove(alike[0])
    return names


def shapes_of(tensors: Mapping[str, Any]) -> dict[str, list[int]]:
    return {name: list(tensor.shape) for name, tensor in tensors.items()}


class _Caller(nn.Module):
    """`functional_call` calls only `forward`, and this lets it call anything that uses the module."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, compute: Callable[..., Tensor], *arguments: Any) -> Tensor:
        return compute(*arguments)


def _answer(trial: Callable[[], Any], seed: int = 0) -> Floats:
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):  # made-up inputs can overflow
        torch.default_generator.manual_seed(seed)
        answer = trial()
    values = np.asarray(answer.detach().double() if isinstance(answer, Tensor) else answer, float).ravel()
    return np.where(np.isfinite(values), values, np.nan)


def _agree(saved: Floats, found: Floats) -> bool:
    allowed = NEGLIGIBLE + TOLERANCE * np.abs(np.nan_to_num(saved)).max(initial=0)
    return saved.shape == found.shape and np.allclose(saved, found, 0, allowed, equal_nan=True)
