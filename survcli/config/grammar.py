"""Hydra's parser reads whatever is neither a path nor a column's name: nested values, sweeps and search spaces."""

import itertools
from decimal import Decimal
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import FloatRange, Glob, IntervalSweep, Override, QuotedString, RangeSweep
from hydra.errors import HydraException

from survcli.config.options import GROUPS, options
from survcli.config.overrides import REMOVED, as_typed, function_of, is_as_typed, split
from survcli.errors import InputError

MAX_RUNS = 10_000
SPACE = "select.space."  # Under this key, a sweep's function describes what to search, as for Hydra's Optuna sweeper.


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
