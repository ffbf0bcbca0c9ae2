"""What Hydra and OmegaConf read in a value that is neither a path nor a column's name.

That is nested values, sweeps and search spaces; keys such as trainer.logger.save_dir, which reach inside a nested
value; and each ${...} of the YAML files and the command line, which is resolved with the typed values in place.
"""

import itertools
import re
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from decimal import Decimal
from pathlib import Path
from typing import Any, cast, get_args, get_origin

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import FloatRange, Glob, IntervalSweep, Override, QuotedString, RangeSweep
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import BaseModel

from survcli.config.overrides import (
    COLUMN_KEY,
    GROUPS,
    REMOVED,
    as_list,
    as_text,
    as_typed,
    function_of,
    is_as_typed,
    options,
    split,
)
from survcli.errors import InputError

MAX_RUNS = 10_000
SPACE = "select.space."  # Under this key, a sweep's function describes what to search, as for Hydra's Optuna sweeper.

TYPED = "typed"  # the section in which the command line's interpolations are resolved
GROUP = re.compile(r"\$\{(" + "|".join(GROUPS) + r")\}")


def as_structure(key: str, text: str) -> Any:
    """Return the number, flag, text, list or dict that Hydra reads in the value."""
    override = _parsed(key, text)
    if not override.is_sweep_override():
        return override.value()
    if not key.startswith(SPACE):
        raise InputError(f"{key}={text} is several values.\nAdd -m to run each of them, or write a list as [a,b].")
    values = override.value()
    if isinstance(values, IntervalSweep):
        return {"low": values.start, "high": values.end, "log": "log" in values.tags}
    listed = _values_of(key, text, override)
    if isinstance(values, RangeSweep) and values.step == 1 and "log" in values.tags and listed:
        return {"low": min(listed), "high": max(listed), "log": True}
    return listed


def without_functions(typed: dict[str, str]) -> dict[str, str]:
    """Return the typed values with each call, such as int(3.5), evaluated. One that makes a sweep is refused."""
    calls = [key for key, text in typed.items() if function_of(text) and not is_as_typed(key, text)]
    return typed | {key: as_typed(as_structure(key, typed[key])) for key in calls if not key.startswith(SPACE)}


def sweep(overrides: dict[str, str], config_dir: Path | None = None) -> list[dict[str, str]]:
    """Return every combination of the values that commas, range(), choice() or glob() list."""
    choices, runs = [], 1
    for key, text in overrides.items():
        choices.append(_swept(key, text, config_dir))
        runs *= len(choices[-1])
    if not 0 < runs <= MAX_RUNS:
        raise InputError(f"a sweep has from 1 to {MAX_RUNS:,} runs, and this one does not.\nCheck its values.")
    return [dict(zip(overrides, values, strict=True)) for values in itertools.product(*choices)]


def _swept(key: str, text: str, config_dir: Path | None) -> list[str]:
    """Return the text of each of the key's values. The name of an existing file is one value."""
    if text == REMOVED or (len(text) < 255 and Path(text).is_file()):
        return [text]
    function = function_of(text)
    if function is None or key.startswith(SPACE):
        return split(text)
    if function == "choice":  # Hydra would read the column 007 as 7, and refuse one with an accent.
        items = split(text.partition("(")[2][:-1])
        return [item.strip("'\"") if key in GROUPS else item for item in items if item]
    try:
        override = _parsed(key, text)
    except InputError:
        if is_as_typed(key, text):  # such as the column range(km)
            return [text]
        raise
    if not override.is_sweep_override():
        return [text]
    if isinstance(glob := override.value(), Glob) and key in GROUPS:
        return glob.filter(options(key, config_dir))
    return list(map(as_typed, _values_of(key, text, override)))


def _values_of(key: str, text: str, override: Override) -> list[Any]:
    if isinstance(override.value(), Glob):
        raise InputError(f"glob() picks among a group's options, and {key} is not a group.\nList the values.")
    if override.is_interval_sweep():
        raise InputError(
            f"{key}={text} has no list of values to run.\nUse range(start,stop,step), or search it with "
            f'select-architecture select=optuna "{SPACE}{key}={text}".'
        )
    iterator, span = override.sweep_iterator(), override.value()
    if isinstance(span, RangeSweep) and isinstance(span.range(), FloatRange):
        # In binary, as Hydra counts, range(0.1,0.4,0.1) would give 0.30000000000000004 and then 0.4.
        iterator = FloatRange(*(Decimal(str(number)) for number in (span.start, span.stop, span.step)))
    values = list(itertools.islice(iterator, MAX_RUNS + 1))
    if len(values) > MAX_RUNS:
        raise InputError(f"{key}={text} has over {MAX_RUNS:,} values.\nCheck its range.")
    return _unquoted(values)


def _unquoted(value: Any) -> Any:
    """Return a parsed value with plain text in place of each of Hydra's quoted strings."""
    if isinstance(value, dict):
        return {key: _unquoted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_unquoted(item) for item in value]
    return value.text if isinstance(value, QuotedString) else value


def _parsed(key: str, text: str) -> Override:
    try:
        return OverridesParser.create().parse_override(f"key={text}")
    except HydraException as error:
        raise InputError(
            f"{key}={text} cannot be read: {str(error).splitlines()[0]}.\n"
            "Write a list as [a,b] and a dict as {a:1,b:2}, and put quotes around text with accents or punctuation."
        ) from error


def is_nested(annotation: Any) -> bool:
    """Return whether the type is, or holds, a dict or further settings."""
    kind = get_origin(annotation) or annotation
    if kind is Any or (isinstance(kind, type) and issubclass(kind, Mapping | BaseModel)):
        return True
    return any(map(is_nested, get_args(annotation)))


def with_inner_keys(value: Any, outer: str, typed: dict[str, str]) -> Any:
    """Return the value of the `outer` key, changed by each typed key that lies inside it."""
    for key, text in typed.items():
        if key.startswith(f"{outer}."):
            path = key.removeprefix(f"{outer}.").split(".")
            if key.startswith(SPACE):  # whose own keys are those of the config, such as optimizer.lr
                path = [".".join(path[:2]), *path[2:]]
            value = _changed(value, path, key, text)
    return value


def _changed(value: Any, path: list[str], key: str, text: str) -> Any:
    if not path:
        return as_structure(key, text)
    value = {} if value in (None, []) else value
    place: Any = path[0]
    if isinstance(value, list) and len(value) == 1 and not place.isdigit():  # a list of one stands for its item
        return [_changed(value[0], path, key, text)]
    if isinstance(value, list | tuple) and place.isdigit() and int(place) < len(value):
        value, place = list(value), int(place)
    elif isinstance(value, dict) and (place in value or text != REMOVED):
        value = {**value, place: value.get(place)}
    else:
        raise InputError(f"the config has no {place} on the way to {key}.\nSee what it holds with --cfg job.")
    if text == REMOVED and len(path) == 1:
        del value[place]
    else:
        value[place] = _changed(value[place], path[1:], key, text)
    return value


def resolved(values: dict[str, Any], typed: dict[str, str]) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the config's values and the typed ones, with every interpolation resolved."""
    pending = {key: _to_resolve(key, text) for key, text in typed.items() if _interpolates(key, text)}
    if not pending and "${" not in repr(values):
        return values, typed
    scope = deepcopy(values)
    for key, text in typed.items():
        section, _, name = key.rpartition(".")
        parent = scope.get(section) if section else scope
        if isinstance(parent, dict) and (section or name == "seed"):
            parent[name] = pending[key] if key in pending else escaped(_as_value(text, parent.get(name)))
    setup_globals()  # for ${now:...}
    try:
        config = OmegaConf.create(scope | {TYPED: list(pending.values())})
        found = cast(dict[str, Any], OmegaConf.to_container(config, resolve=True))
    except (OmegaConfBaseException, RecursionError) as error:
        raise InputError(
            f"an interpolation cannot be resolved: {str(error).splitlines()[0]}.\n"
            "Name a key that has a value, as in ${seed}, or write \\${ for the text itself."
        ) from error
    typed = typed | dict(zip(pending, map(as_typed, found.pop(TYPED)), strict=True))
    for key in typed:  # The typed keys are applied later, each by its type.
        section, _, name = key.rpartition(".")
        if isinstance(values.get(section), dict) and (name not in values[section] or typed[key] == REMOVED):
            found[section].pop(name)
    return found, typed


def escaped(value: Any) -> Any:
    """Return plain values in a form that `resolved` turns back into the same values."""
    if isinstance(value, dict):
        return {key: escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [escaped(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def _interpolates(key: str, text: str) -> bool:
    """Return whether a typed value is to be resolved. A column's name may only stand for another column's key."""
    if "${" not in text:
        return False
    if not is_as_typed(key, text):
        return True
    references = [re.fullmatch(r"\$\{(.*)\}", item or "") for item in as_list(text) if "${" in (item or "")]
    return all(match and COLUMN_KEY.fullmatch(match[1]) for match in references)


def _to_resolve(key: str, text: str) -> Any:
    text = GROUP.sub(r"${\1.name}", text)
    if text.startswith("[") and "{" not in text.replace("${", ""):  # a flat list, whose items stay as typed
        return as_list(text)
    return as_structure(key, text) if text.startswith(("[", "{")) else as_text(text)


def _as_value(text: str, default: Any) -> Any:
    """Return a typed value as an interpolation should find it: of the same kind as the value that it replaces."""
    if isinstance(default, list) or (default is None and text.startswith("[")):
        return as_list(text)
    if isinstance(default, int | float):
        with suppress(InputError):
            return as_structure("", text)
    return as_text(text)
