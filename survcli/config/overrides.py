"""The groups' options, and KEY=VALUE arguments as text, since Hydra's grammar would mangle paths and columns' names.

Nothing here imports Hydra, so that --help stays quick.
"""

import os
import re
from collections.abc import Iterable, Mapping
from importlib import resources
from numbers import Number
from pathlib import Path
from typing import Any

from survcli.errors import InputError

GROUPS = ("data", "split", "model", "loss", "optimizer", "select", "launcher", "experiment")

REMOVED = "<removed>"  # the value of a key that was typed as ~key
REMOVAL = re.compile(r"~[a-z][\w.]*")
CALL = re.compile(r"(range|choice|glob|interval|sort|shuffle|tag|int|float|str|bool)\s*\(.*\)")
PATH_KEY = re.compile(r"data\.(path|folder|root|join)|model\.(weights|encoder)")
# These keys hold the names of columns, or the values in them.
COLUMN_KEY = re.compile(
    r"data\.(time|event|interval|event_value|competing|entry|weight|start|censor_time|target|id|visit|slide|slide_mpp"
    r"|clinical|where|features|drop|categorical|reference|strata|treatment|missing|labels|recode|scale|trust|sheet)"
    r"|split\.(column|test_groups)|evaluation\.(subgroups|comparator|by|stage)|report\.(labels|units)|model\.formula"
)


def packaged_folder() -> Path:
    return Path(str(resources.files("survcli.conf")))


def options(group: str, config_dir: Path | None = None) -> list[str]:
    """Return the names of the group's options, both packaged and the user's own."""
    folders = filter(None, [packaged_folder(), config_dir])
    return sorted({file.stem for folder in folders for file in (folder / group).glob("*.yaml")})


def is_setting(argument: str) -> bool:
    """Return whether an argument is KEY=VALUE or ~KEY rather than a path."""
    return bool("=" in argument or REMOVAL.fullmatch(argument)) and not Path(argument).exists()


def parse(arguments: list[str]) -> dict[str, str]:
    """Return the last value that is given for each key. Hydra's leading + is accepted and ignored."""
    overrides = {}
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if REMOVAL.fullmatch(key):
            if equals:
                raise InputError(f"{argument} removes a key, so it takes no value.\nWrite {key}.")
            key, value = key[1:], REMOVED
        elif not equals or not key:
            raise InputError(
                f'"{argument}" is not KEY=VALUE.\nQuote a value that has spaces, as in "data.path=my cohort.csv".'
            )
        overrides[key.lstrip("+")] = value
    return overrides


def is_as_typed(key: str, text: str) -> bool:
    """Return whether the value is columns, files that exist or lines for a shell, which Hydra must not read."""
    if PATH_KEY.fullmatch(key):
        paths = [path for path in as_list(text) if path and ("${" in path or function_of(path))]
        return any(map(os.path.exists, [text, *paths]))  # Unlike Path's, this takes a name of any length.
    return bool(COLUMN_KEY.fullmatch(key)) or key == "launcher.setup"


def function_of(text: str) -> str | None:
    """Return the name of Hydra's function if the value is one call of it, such as range(3)."""
    match = CALL.fullmatch(text)
    return match[1] if match and len(split(text)) == 1 else None


def from_python(settings: Mapping[str, Any] | Iterable[str]) -> dict[str, str]:
    """Return the settings of a Python call: a dict of values, or one or several KEY=VALUE strings."""
    if isinstance(settings, Mapping):
        return {key: as_typed(value) for key, value in settings.items()}
    if isinstance(settings, str):
        return parse([settings])
    return parse([str(setting) for setting in settings])


def as_typed(value: Any) -> str:
    """Write a Python value as it would be typed on the command line."""
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_as_item(item)}" for key, item in value.items()) + "}"
    if isinstance(value, Iterable) and not isinstance(value, str):
        return "[" + ",".join(map(_as_item, value)) + "]"
    return "null" if value is None else str(value)


def _as_item(value: Any) -> str:
    """Write a value that stands inside a list or a dict, where text needs quotes."""
    if value is None or isinstance(value, Number | Mapping | list | tuple):
        return as_typed(value)
    return f'"{value}"' if "'" in str(value) else f"'{value}'"


def as_text(value: str) -> str | None:
    """Return None for null, and otherwise the value without any quotes around the whole of it, as Hydra does."""
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        return value[1:-1]
    return None if value in ("null", REMOVED) else value


def as_list(value: str) -> list[str | None]:
    """Return the items of a list that is written as [a,b] or as a,b."""
    if value in ("null", REMOVED):
        return []
    inner = value[1:-1] if value.startswith("[") and value.endswith("]") else value
    return [as_text(item) for item in split(inner)] if inner.strip() else []


def split(text: str) -> list[str]:
    """Split at the commas outside quotes and brackets."""
    items, depth, quote = [""], 0, ""
    for character in text:
        if quote:
            quote = "" if character == quote else quote
        elif character in "'\"" and items[-1].strip()[-1:] in "[,=({:":  # an apostrophe inside a word opens nothing
            quote = character
        elif character == "," and depth <= 0:
            items.append("")
            continue
        else:
            depth += (character in "[({") - (character in "])}")
        items[-1] += character
    return [item.strip() for item in items]
