"""Composing the YAML files with Hydra."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any, cast

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException
from hydra.version import VersionBase
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from survcli.config.overrides import GROUPS, REMOVED, function_of, options, packaged_folder
from survcli.errors import InputError, suggestion


def compose_values(command: str, overrides: dict[str, str], config_dir: Path | None) -> dict[str, Any]:
    """Return the command's config under the chosen options, as plain values. Each option records its `name`.

    Interpolations are left as they are, since they may refer to what is typed.
    """
    choices = {group: overrides[group] for group in GROUPS if group in overrides}
    if config_dir is not None and not config_dir.is_dir():
        raise InputError(f"--config-dir {config_dir} is not a folder.\nCheck the path.")
    if choices.get("experiment") == REMOVED:
        del choices["experiment"]
    for group, option in choices.items():
        valid = options(group, config_dir)
        if option == REMOVED:
            raise InputError(f"every run has a {group}, so ~{group} cannot remove it.\n{suggestion('', valid)}")
        if option not in valid:
            hint = "Add -m to run each of them." if "," in option or function_of(option) else suggestion(option, valid)
            raise InputError(f'{group} has no option "{option}".\n{hint}')
    try:
        if config_dir:  # A user's files may change between calls, and the packaged ones cannot.
            return _compose(command, tuple(choices.items()), config_dir)
        return deepcopy(_compose_once(command, tuple(choices.items()), None))
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
        cause = " ".join(str(error).split("\n\n")[0].split())
        raise InputError(f"the config cannot be composed: {cause}\nCorrect the YAML file.") from error


def _compose(command: str, choices: tuple[tuple[str, str], ...], config_dir: Path | None) -> dict[str, Any]:
    """Return what Hydra composes. The user's folder comes before the packaged one, so that a file of theirs wins."""
    folders = [_quoted(f"file://{folder.resolve()}") for folder in (config_dir, packaged_folder()) if folder]
    overrides = [f"hydra.searchpath=[{','.join(folders)}]", *(f"{group}={_quoted(name)}" for group, name in choices)]
    commands = str((packaged_folder() / "command").resolve())
    with _callers_hydra_set_aside(), hydra.initialize_config_dir(commands, version_base="1.3"):
        config = hydra.compose(command, overrides, return_hydra_config=True)
    values = cast(dict[str, Any], OmegaConf.to_container(config))
    chosen = values.pop("hydra")["runtime"]["choices"]
    for group in GROUPS:
        if isinstance(values.get(group), dict):
            values[group] = {"name": chosen.get(group), **values[group]}
    return values


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


@contextmanager
def _callers_hydra_set_aside() -> Iterator[None]:
    """Let a program that uses Hydra itself call survcli. A process has one Hydra, so the program's waits meanwhile."""
    callers = GlobalHydra.instance().hydra
    if callers is None:
        yield
        return
    version_base, job_name = cast(Any, hydra.version.getbase()), JobRuntime().get("name")
    GlobalHydra.instance().clear()
    try:
        yield
    finally:
        GlobalHydra.instance().initialize(callers)
        VersionBase.instance().setbase(version_base)
        JobRuntime().set("name", job_name)


_compose_once = cache(_compose)
