"""This module composes the YAML files with Hydra."""

from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any, cast

import yaml
from hydra import compose, initialize_config_module
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from survcli.config.options import GROUPS, options
from survcli.errors import InputError, suggestion


def compose_values(command: str, overrides: dict[str, str], config_dir: Path | None) -> dict[str, Any]:
    """Return the command's config under the chosen options, as plain values. Each option records its `name`."""
    choices = {group: overrides[group] for group in GROUPS if group in overrides}
    if config_dir is not None and not config_dir.is_dir():
        raise InputError(f"--config-dir {config_dir} is not a folder.\nCheck the path.")
    # The user's folder comes before the packaged one, so that a file of the same name wins.
    folders = ["pkg://survcli.conf"]
    if config_dir:
        folders.insert(0, f"file://{config_dir.resolve()}")
    arguments = [f"hydra.searchpath=[{','.join(map(_quoted, folders))}]"]
    for group, option in choices.items():
        if option not in options(group, config_dir):
            hint = "Add -m to run each of them." if "," in option else suggestion(option, options(group, config_dir))
            raise InputError(f'{group} has no option "{option}".\n{hint}')
        arguments.append(f"{group}={_quoted(option)}")
    try:
        # A user's files may change between calls, and the packaged ones cannot.
        config, chosen = deepcopy((_compose if config_dir else _compose_once)(command, tuple(arguments)))
        _expose(config, overrides)
        values = cast(dict[str, Any], OmegaConf.to_container(config, resolve=True))
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
        cause = " ".join(str(error).split("\n\n")[0].split())
        raise InputError(f"the config cannot be composed: {cause}\nCorrect the YAML file.") from error
    for group in GROUPS:
        if isinstance(values.get(group), dict):
            values[group] = {"name": chosen.get(group), **values[group]}
    return values


def _compose(command: str, arguments: tuple[str, ...]) -> tuple[DictConfig, dict[str, str]]:
    """Return the config without Hydra's own section, and the option of each group."""
    with initialize_config_module("survcli.conf.command", version_base=None):
        config = compose(command, list(arguments), return_hydra_config=True)
    chosen = dict(config.hydra.runtime.choices)
    with open_dict(config):
        del config["hydra"]
    return config, chosen


_compose_once = cache(_compose)


def _expose(config: DictConfig, overrides: dict[str, str]) -> None:
    """Put the command line's values into the config, so that an interpolation such as ${seed} uses them."""
    for key, value in overrides.items():
        section, _, name = key.rpartition(".")
        parent = config.get(section) if section else config
        is_value = isinstance(parent, DictConfig) and name in list(parent) and (section or name == "seed")
        if is_value and "${" not in value:
            parent[name] = value


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()
