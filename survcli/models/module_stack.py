"""Build a user's `torch.nn.Module` from plain values, once for each member of a population, and run them as one."""

import inspect
import random
import re
import traceback
import warnings
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from pydantic import JsonValue, TypeAdapter, ValidationError
from torch import Tensor, nn
from torch.func import functional_call

from survcli.errors import InputError, counted
from survcli.settings import imported
from survcli.training.network import Member

# An argument with such a name is given that size. Any other is given it if its value is the word itself.
SIZES = {
    "inputs": r"inputs|(n|num|d|dim)_?(in|inputs?|features|covariates)|(in|input)_?(features|size|dims?|channels)",
    "outputs": r"outputs|(n|num|d|dim)_?(out|outputs?|classes)|(out|output)_?(features|size|dims?|channels)",
}
# Likewise for an aggregator that takes a case's columns.
COLUMN_SIZES = {"covariates": r"((n|num)_)?covariates", "omics": r"((n|num)_)?omics", "omic_sizes": r"omics?_sizes"}
POSITIONAL = "_args_"  # Hydra's name for the arguments without names, such as the layers of a Sequential
CHECKED_TYPES = {"int": int, "float": float, "bool": bool}
TRIAL_PATIENTS = 19

State = dict[str, Tensor]  # a module's parameters or buffers, by name
Result = TypeVar("Result")


def module_class(target: str) -> type[nn.Module] | None:
    """Return the module class at an import path, or None if something else is there."""
    found = imported(target)
    return found if isinstance(found, type) and issubclass(found, nn.Module) else None


def arguments_of(target: str, given: list[str]) -> list[str]:
    """Return the names of the constructor's arguments. If it takes **kwargs, all the `given` names are among them."""
    names = []
    for name, parameter in _parameters(target).items():
        if parameter.kind == parameter.VAR_KEYWORD:
            names += given
        else:
            names.append(POSITIONAL if parameter.kind == parameter.VAR_POSITIONAL else name)
    return list(dict.fromkeys(names))


def forward_arguments(module: type[nn.Module]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(module.forward).parameters


def with_defaults(
    target: str, given: dict[str, Any], reserved: Container[str], key: str = "model", patterns: dict[str, str] = SIZES
) -> dict[str, Any]:
    """Return the arguments `given` under the config's `key`, checked, and the others' defaults if plain values."""
    arguments = {}
    for name, parameter in _parameters(target).items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if name in reserved:
            raise InputError(f"{target} has an argument `{name}`, which is a key of every network.\nRename it.")
        if name in given:
            arguments[name] = _checked(given[name], parameter, key)
        elif sizes := [size for size, pattern in patterns.items() if re.fullmatch(pattern, name)]:
            arguments[name] = sizes[0]
        elif parameter.default is parameter.empty:
            raise InputError(
                f"{target} needs a value for its argument `{name}`.\nAdd {key}.{name}=..., or {key}.{name}=inputs if "
                f"it is the number of inputs, or {key}.{name}=outputs if it is the number of outputs."
            )
        else:
            default = list(parameter.default) if isinstance(parameter.default, tuple) else parameter.default
            try:
                arguments[name] = TypeAdapter(JsonValue).validate_python(default)
            except ValidationError:  # such as a class, which the constructor is left to supply
                continue
    return given | arguments


def build_module(
    target: str, arguments: dict[str, Any], inputs: int, outputs: int, seed: int, **columns: Any
) -> nn.Module:
    """Return a new module whose initial weights follow from the seed, and whose every tensor is registered.

    `columns` has the `COLUMN_SIZES` of an aggregator that takes a case's columns.
    """
    with seeded(seed), explained(target, inputs):
        module = _constructed({"_target_": target, **arguments}, {"inputs": inputs, "outputs": outputs, **columns})
        if any(map(nn.parameter.is_lazy, [*module.parameters(), *module.buffers()])):
            named = {name: torch.zeros(columns[name]) for name in columns.keys() & forward_arguments(type(module))}
            with torch.no_grad():
                module.eval()(trial_patients(inputs), **named)
    for part in module.modules():
        for name, value in list(vars(part).items()):
            if isinstance(value, Tensor):  # It would otherwise be neither saved nor moved to the GPU.
                delattr(part, name)
                part.register_buffer(name, value.detach())
    return module


def trial_patients(inputs: int) -> Tensor:
    """Return made-up standardised covariates to try a module on, [patients, inputs]."""
    return torch.randn(TRIAL_PATIENTS, inputs, generator=torch.Generator().manual_seed(0))


@contextmanager
def explained(target: str, inputs: int, rows: str = "patient") -> Iterator[None]:
    """Turn an exception in the user's module into an InputError that names its line."""
    try:
        yield
    except (InputError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        libraries = Path(torch.__file__).parent, Path(__file__).parents[1]
        frames = traceback.extract_tb(error.__traceback__)
        own = [each for each in frames[1:] if not any(map(Path(each.filename).is_relative_to, libraries))]
        place = f" at line {own[-1].lineno} of {own[-1].filename}" if own else ""
        raise InputError(
            f"{target} raises {type(error).__name__}{place}: {error}\n"
            f"It is given one tensor, with a row for each {rows} and {counted(inputs, 'column')}. To be told that "
            "number, give its constructor an argument `inputs`."
        ) from error


def _required_class(target: str) -> type[nn.Module]:
    """Only modules are constructed, so that opening a run folder cannot call any function that it names."""
    found = module_class(target)
    if found is None:
        raise InputError(f"_target_ {target} must be a subclass of torch.nn.Module.\nWrap it in one.")
    return found


def _parameters(target: str) -> dict[str, inspect.Parameter]:
    constructor = _required_class(target).__init__
    if constructor is nn.Module.__init__:
        return {}
    return dict(list(inspect.signature(constructor).parameters.items())[1:])


def _checked(value: Any, parameter: inspect.Parameter, key: str) -> Any:
    """Return the value as the number or flag that the argument is annotated as, if it is."""
    kind = CHECKED_TYPES.get(getattr(parameter.annotation, "__name__", str(parameter.annotation)))
    if kind is None or value is None or value in (*SIZES, *COLUMN_SIZES):
        return value
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        raise InputError(
            f"{key}.{parameter.name}={value} is not valid.\nGive a value of type {kind.__name__}."
        ) from error


def _constructed(value: Any, sizes: dict[str, Any]) -> Any:
    """Replace each size's name by its number, and each dict with a `_target_` by its module, as Hydra would."""
    if isinstance(value, str):
        return sizes.get(value, value)
    if isinstance(value, list):
        return [_constructed(item, sizes) for item in value]
    if not isinstance(value, dict):
        return value
    named = {key: _constructed(item, sizes) for key, item in value.items()}
    if "_target_" not in named:
        return named
    cls, unnamed, is_partial = (
        _required_class(named.pop("_target_")),
        named.pop(POSITIONAL, []),
        named.pop("_partial_", False),
    )
    return partial(cls, *unnamed, **named) if is_partial else cls(*unnamed, **named)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed every generator that other people's code might draw from, and restore them afterwards."""
    of_numpy, of_python = np.random.get_state(), random.getstate()
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            np.random.seed(seed)
            random.seed(seed)
            yield
    finally:
        np.random.set_state(of_numpy)
        random.setstate(of_python)


class ModuleStack(nn.ParameterDict):
    """Each tensor of the module is stacked over the members, and one copy of its code runs on them through torch.func.

    Buffers, such as batch normalisation's running statistics, become parameters without a gradient, so that early
    stopping keeps them with the best weights. The module always computes in the types that it was built with.
    """

    def __init__(self, build: Callable[[int], nn.Module], members: Sequence[Member]) -> None:
        """`build` returns a new module whose initial weights follow from the seed that it is given."""
        super().__init__()
        each = [_tensors_of(build(int(member.rng().integers(2**32)))) for member in members]
        self.types = {key: tensor.dtype for key, tensor in each[0].items()}
        for key, first in each[0].items():
            # An infinite weight counts as divergence, so a mask of −∞ gets the lowest finite number.
            values = torch.stack([tensors[key].detach() for tensors in each]).float().nan_to_num()
            self[stored(key)] = nn.Parameter(values, isinstance(first, nn.Parameter) and first.requires_grad)
        self.buffer_names = [key for key, tensor in each[0].items() if not isinstance(tensor, nn.Parameter)]
        self.code = (build(0),)  # Outside a tuple, this module's own tensors would count as weights.
        self.can_vmap = True

    def state(self) -> tuple[State, State]:
        """Return the module's parameters and its buffers, each [members, ...] and of the type it was built with."""
        weights = {key: _as_type(self[stored(key)], dtype) for key, dtype in self.types.items()}
        buffers = {key: weights.pop(key) for key in self.buffer_names}
        return weights, buffers

    @torch.no_grad()
    def keep(self, buffers: State) -> None:
        """Store the buffers [members, ...] as a step of training left them."""
        for key, values in buffers.items():
            self[stored(key)].copy_(values)

    def at_once_or_in_turn(self, at_once: Callable[[], Result], in_turn: Callable[[], Result]) -> Result:
        """Call `at_once`, which uses vmap. Once that has failed on this module, call `in_turn`, which loops."""
        if self.can_vmap:
            try:
                with warnings.catch_warnings(action="ignore"):  # vmap warns of each operation that it must loop over
                    return at_once()
            except Exception:  # It cannot take .item(), for one. A fault of the module's own is raised again below.
                self.can_vmap = False
        return in_turn()


def call(module: nn.Module, weights: State, buffers: State, x: Tensor, **named: Any) -> tuple[Any, State]:
    """Run the module with one member's tensors. Return its result, and its buffers as it left them."""
    state = weights | {key: values.clone() for key, values in buffers.items()}
    result = functional_call(module, state, (x,), named)
    return result, {key: state[key].detach() for key in buffers}


def split_auxiliary(result: Any) -> tuple[list[Any], Tensor | None]:
    """Return the parts of what a module returned, and apart from them its auxiliary loss: a last, scalar tensor.

    None and 0 stand for a part that the module has not computed.
    """
    first, *rest = result if isinstance(result, tuple | list) else [result]
    rest = [each for each in rest if each is not None and not (isinstance(each, int | float) and each == 0)]
    auxiliary = rest.pop() if rest and isinstance(rest[-1], Tensor) and rest[-1].ndim == 0 else None
    return [first, *rest], auxiliary


def of_member(stacked: dict[str, Any], member: int | slice) -> State:
    return {key: values[member] for key, values in stacked.items()}


def stacked(each: Sequence[State]) -> State:
    """Stack the tensors of each name. Where one is lacking, as an auxiliary loss may be, it counts as zero."""
    every = {key: tensor for one in each for key, tensor in one.items()}
    return {
        key: torch.stack([one[key] if key in one else torch.zeros_like(like) for one in each])
        for key, like in every.items()
    }


def unstacked(state: State) -> dict[str, Sequence[Tensor]]:
    """Split each tensor by member at once. Indexing it for each member would make a whole gradient for each."""
    return {key: values.unbind() for key, values in state.items()}


def stored(key: str) -> str:
    """Return a tensor's name in a form that a ParameterDict accepts."""
    return "/" + key.replace(".", "/")


def same_scores(first: Tensor, second: Tensor, tolerance: float) -> bool:
    """Return whether they differ by less than a share of the largest score, which is put down to rounding."""
    scale = max(1.0, float(first.nan_to_num(0, 0, 0).abs().max()))
    return torch.allclose(first, second, rtol=0, atol=tolerance * scale, equal_nan=True)


def _tensors_of(module: nn.Module) -> State:
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}


def _as_type(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Convert stored values. Weight averaging can leave a whole number a little too small, which must not cut it."""
    return (values if dtype.is_floating_point else values.round()).to(dtype)
