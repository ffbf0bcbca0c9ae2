"""From the command line to typed settings. A wrong key or value is refused here, before any work."""

import re
import shlex
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

import yaml
from pydantic import Field, ValidationError
from pydantic.fields import FieldInfo

from survcli.config.compose import compose_values
from survcli.config.grammar import as_structure, escaped, is_nested, resolved, with_inner_keys, without_functions
from survcli.config.launcher import LauncherSettings
from survcli.config.overrides import GROUPS, REMOVED, as_list, as_text
from survcli.config.stored import locate_frames, read_config
from survcli.data.formula import categories, quoted
from survcli.data.source import OFFERS, Source
from survcli.data.splits import Split
from survcli.data.table.reader import Reader
from survcli.data.table.source import Table
from survcli.errors import InputError, listing, suggestion
from survcli.evaluation.settings import Evaluation
from survcli.losses.base import Loss
from survcli.models.base import Estimator, Recipe
from survcli.models.module_stack import module_class
from survcli.models.neural import NeuralEstimator
from survcli.models.scikit_survival import is_of_scikit_survival
from survcli.report.settings import Report
from survcli.selection.optuna_search import OptunaSearch
from survcli.selection.space import searchable
from survcli.selection.study import Selection
from survcli.selection.trials import Tuned
from survcli.settings import Settings, imported
from survcli.tags import import_path
from survcli.training.settings import Optimizer, Trainer

S = TypeVar("S", bound=Settings)
REQUIRED = "???"
FREE = FieldInfo.from_annotated_attribute(Any, None)  # a key that takes any value, or none
# A fitted model cannot obey the first of these keys of `data`, and a prediction reads no outcome either.
OF_THE_MODEL = frozenset({"features", "reference", "strata", "treatment"})
OF_THE_OUTCOME = frozenset({"event_value", "competing", "weight", "censor_at", "censor_time", "missing_outcome"})
NOT_FOR_PREDICTION = OF_THE_MODEL | OF_THE_OUTCOME | {"current_status", "drop", "categorical", "target"}

WRAPPED = {"module": "module", "sksurv": "estimator"}  # the key under which each such option names its class
LISTS = {"model.hidden": "hidden", "model.clusters": "clusters"}  # the key of `select` that lists each one's candidates
NUMBERS = {"model.restarts": "restarts", "model.folds": "folds"}  # and the key of `select` that stands for each


class Tracking(Settings):
    enabled: bool
    experiment: Annotated[str, Field(min_length=1, max_length=250)]
    upload_patient_rows: bool


class Root(Settings):
    seed: Annotated[int, Field(ge=0, lt=2**63)]


SECTIONS: dict[str, type[Settings]] = {
    "data": Source,
    "split": Split,
    "model": Estimator,
    "loss": Loss,
    "optimizer": Optimizer,
    "trainer": Trainer,
    "select": Selection,
    "evaluation": Evaluation,
    "report": Report,
    "tracking": Tracking,
    "launcher": LauncherSettings,
}


@dataclass(frozen=True)
class Request:
    """What the user typed. Later sources win: the packaged files, `config_dir`, `config_file`, `overrides`."""

    command: str
    overrides: dict[str, str] = field(default_factory=dict)
    config_dir: Path | None = None
    config_file: Path | None = None

    def command_line(self) -> str:
        """Return the request as it would be typed in a shell."""
        words = [f"~{key}" if text == REMOVED else f"{key}={text}" for key, text in self.overrides.items()]
        for flag, path in (("--config-dir", self.config_dir), ("--config", self.config_file)):
            words += [flag, str(path)] if path else []
        return shlex.join(["survcli", *self.command.split(), *words])


@dataclass(frozen=True)
class Config:
    seed: int
    data: Source
    split: Split
    model: Estimator
    loss: Loss
    optimizer: Optimizer
    trainer: Trainer
    select: Selection
    evaluation: Evaluation
    report: Report
    tracking: Tracking
    launcher: LauncherSettings
    names: dict[str, str]  # each group's option
    request: Request = field(compare=False)  # what was typed for it

    @property
    def recipe(self) -> Recipe:
        return Recipe(self.loss, self.optimizer, self.trainer, self.seed)

    def values(self) -> dict[str, Any]:
        """Return the contents of config.yaml."""
        values: dict[str, Any] = {"seed": self.seed}
        for section in SECTIONS:
            dumped = getattr(self, section).dump()
            kept = {key: dumped[key] for key in keys_of(type(getattr(self, section)))}
            kept |= getattr(self, section).model_extra or {}
            named = {"name": self.names[section], "_target_": dumped["_target_"]} if section in self.names else {}
            values[section] = named | kept
        return values


def load_config(request: Request) -> Config:
    """Compose the options, lay any file and the typed keys over them, and build each section's settings."""
    target = as_text(request.overrides.get("model._target_", ""))
    values, in_file = _values(request, {"model": _wrapper_of(target) or "module"} if target else {})
    if "model" not in request.overrides and _has_nothing_to_cluster_by(values, request.overrides):
        values, in_file = _values(request, {"model": "recurrent"})
    typed = {key: value for key, value in request.overrides.items() if key not in GROUPS}
    values, typed = resolved(values, without_functions(typed))
    names = {section: str(values[section].pop("name", None)) for section in SECTIONS if section in GROUPS}
    classes = _take_classes(values, typed, names)
    _check_all_keys(classes, values, typed, names)
    sections: dict[str, Any] = {s: build(cls, f"{s}.", values[s], typed) for s, cls in classes.items()}
    sections["data"] = _with_formula(sections["data"], sections["model"], sections["evaluation"])
    config = Config(
        seed=build(Root, "", {"seed": values["seed"]}, typed).seed, names=names, request=request, **sections
    )
    _check_fit(config)
    if request.command != "select-architecture":
        return config
    given = [*request.overrides, *(key for key in in_file if f"select.space.{key}" not in typed)]
    return replace(config, select=holding_fixed(config.select, given, config.model, config.recipe))


def as_yaml(requests: list[Request], part: str) -> str:
    """Return what `--cfg job` prints: the config.yaml that each run would have."""
    if part not in ("job", "all"):
        raise InputError(f"--cfg {part} has nothing to show, since Hydra's own settings are not used.\nUse --cfg job.")
    return yaml.safe_dump_all([load_config(each).values() for each in requests], sort_keys=False, allow_unicode=True)


def _values(request: Request, defaults: dict[str, str]) -> tuple[dict[str, Any], list[str]]:
    """Return the composed config, and the keys that its file fixes. `defaults` choose options, and give way to it."""
    values = compose_values(request.command, defaults | request.overrides, request.config_dir)
    if target := as_text(request.overrides.get("loss._target_", "")):
        values["loss"] = _inherited(values["loss"], target)
    if request.config_file is None:
        return values, []
    stored = _read_file(request.config_file)
    _merge_file(values, stored, request.overrides)
    return values, _set_in_file(stored)


def _inherited(option: dict[str, Any], target: str) -> dict[str, Any]:
    """Return the values with which `loss._target_` starts. Only a subclass of the option's own class takes its keys."""
    if "_target_" not in option or issubclass(Loss.locate(target), Loss.locate(option["_target_"])):
        return option
    return {"name": target}


def _wrapper_of(target: str) -> str | None:
    """Return the option of `model` that wraps the class at this path, if it is another library's."""
    if module_class(import_path(target)):
        return "module"
    return "sksurv" if is_of_scikit_survival(imported(import_path(target))) else None


def _take_classes(values: dict[str, Any], typed: dict[str, str], names: dict[str, str]) -> dict[str, type[Settings]]:
    """Remove each section's `_target_` from the values and the typed keys, and return the class that it names."""
    classes = {}
    for section, base in SECTIONS.items():
        target = values[section].pop("_target_", None)
        if section in GROUPS and f"{section}._target_" in typed:
            target = as_text(typed.pop(f"{section}._target_"))
        if section == "model" and target and (wrapper := _wrapper_of(target)):
            target, values[section][WRAPPED[wrapper]] = f"model/{wrapper}", target
        if target is None and base.__abstractmethods__:
            raise InputError(
                f"{section}={names[section]} has no _target_.\n"
                f"Start its file from another option, with a line such as `defaults: [{_example(section)}]`."
            )
        classes[section] = base.locate(target) if target else base
    if "module" in values["model"] and "module" not in classes["model"].model_fields and names["model"] == "module":
        raise InputError(
            f"{classes['model'].__name__} is an Estimator, which takes the defaults of its keys from an option.\n"
            "Add the option that it builds on, as in model=mlp, or give it a YAML file of its own in --config-dir."
        )
    return classes


def _check_all_keys(
    classes: dict[str, type[Settings]], values: dict[str, Any], typed: dict[str, str], names: dict[str, str]
) -> None:
    """Refuse a key, typed or in a file, that its section's class lacks. One inside a nested value is checked later."""
    valid, nested = ["seed"], []
    for section, cls in classes.items():
        given = values[section] | _under(f"{section}.", typed)
        further = cls.further_keys(given)
        valid += [f"{section}.{key}" for key in (*keys_of(cls), *further)]
        nested += [f"{section}.{key}." for key in further]
        nested += [f"{section}.{key}." for key in keys_of(cls) if is_nested(cls.model_fields[key].annotation)]
    composed = [key for key in values if key not in SECTIONS]
    composed += [f"{section}.{key}" for section in SECTIONS for key in values[section]]
    check_keys([*(key for key in typed if not key.startswith(tuple(nested))), *composed], valid, names)


def _with_formula(data: Source, model: Estimator, evaluation: Evaluation) -> Source:
    """Tell a table which columns a regression's formula reads, and which of them it takes for categories."""
    formula = getattr(model, "formula", None)
    if not (formula and isinstance(data, Table)):
        return data
    return data.replace(
        formula_=f"{formula} + {quoted(evaluation.by)}" if evaluation.by else formula,
        categorical=tuple(dict.fromkeys([*data.categorical, *categories(formula)])),
    )


def _has_nothing_to_cluster_by(values: dict[str, Any], typed: dict[str, str]) -> bool:
    """Return whether `data=visits` has brought in AC-TPC, but has neither a horizon nor labels for it."""
    data = values["data"]
    if values["model"].get("name") != "actpc" or "horizon" not in data:
        return False
    return not any(
        as_list(typed[f"data.{key}"]) if f"data.{key}" in typed else data.get(key) for key in ("horizon", "target")
    )


def _check_fit(config: Config) -> None:
    model, name = config.model, f"model={config.names['model']}"
    if model.needs not in config.data.offers:
        hint = "For data.target, use model=pnn (a class) or model=grnn (a number)."
        raise InputError(
            f"{name} needs {OFFERS[model.needs]}.\n"
            + (hint if "target" in config.data.offers else "Choose other data or another model.")
        )
    if model.needs not in ("survival", "patches", "embeddings"):
        for key, _ in config.evaluation.reported.columns.values():
            raise InputError(f"{key} is for survival models of a table or of slides, unlike {name}.\nLeave it out.")
    if config.trainer.processes > 1 and not model.distributes:
        raise InputError(f"{name} trains on one device.\nLeave trainer.devices and trainer.num_nodes at 1.")


def keys_of(cls: type[Settings]) -> list[str]:
    return [name for name in cls.model_fields if not name.endswith("_")]


def _under(prefix: str, typed: dict[str, str]) -> dict[str, str]:
    """Return the typed keys of a section, by their names within it."""
    return {key.removeprefix(prefix).split(".")[0]: text for key, text in typed.items() if key.startswith(prefix)}


def check_keys(keys: list[str], valid: list[str], names: dict[str, str]) -> None:
    for key in keys:
        if key in valid:
            continue
        section, _, name = key.rpartition(".")
        siblings = {other.rpartition(".")[2]: other for other in valid if other.startswith(f"{section}.")}
        elsewhere = [other for other in valid if other.rpartition(".")[2] == name]
        if elsewhere:
            hint = f"Did you mean {' or '.join(elsewhere)}?"
        elif siblings:
            hint = suggestion(name, siblings).replace("mean ", f"mean {section}.")
        else:
            hint = suggestion(key, [*valid, *(GROUPS if names else ())])
        owner = f"{section}={names[section]} has" if section in names else "there is"
        if owner.startswith("data=") and name in ("path", "time", "event", "interval"):
            hint = "Add data=table to read your own file."
        elif key in ("split.folds", "split.files", "split.group", "split.column"):
            hint = f"Add split=kfold to cross-validate. {hint}"
        elif key.startswith("hydra"):
            hint = "Use --out for the folder, launcher=slurm for a cluster, and select=optuna for a search."
        raise InputError(f"{owner} no key {key}.\n{hint}")


def build(cls: type[S], prefix: str, values: dict[str, Any], typed: dict[str, str]) -> S:
    """Build settings from `values` and the `typed` keys that start with `prefix`, each read as its type asks."""
    values = dict(values)
    further = cls.further_keys(values | _under(prefix, typed))
    for name, info in (dict.fromkeys(further, FREE) | cls.model_fields).items():
        key = prefix + name
        if typed.get(key) == REMOVED and not info.is_required():
            values.pop(name, None)
        elif key in typed:
            values[name] = _typed_value(key, typed[key], info.annotation)
        elif name in values:
            values[name] = _stored_value(values[name], info.annotation)
        if any(other.startswith(f"{key}.") for other in typed):
            values[name] = with_inner_keys(values.get(name), key, typed)
    values |= {name: None for name in cls.excused(values) if values.get(name) == REQUIRED}
    if missing := [f"{prefix}{name}=..." for name, value in values.items() if value == REQUIRED]:
        raise InputError(f"some keys have no default.\nAdd {listing(missing)}")
    try:
        return cls.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        key = prefix + "".join(map(str, problem["loc"][:1]))
        if problem["type"] == "missing":
            raise InputError(f"{key} has no value.\nAdd {key}=...") from error
        given = typed.get(key, problem["input"])
        reason = re.sub("^(Input|Tuple|String) should", "it should", problem["msg"]).removeprefix("Value error, ")
        hint = ""
        if key in typed and "," in given and not given.startswith("["):
            hint = "\nAdd -m to run each of the values."
        elif problem["type"] == "literal_error":
            hint = "\n" + suggestion(str(given), re.findall("'(.*?)'", problem["ctx"]["expected"]))
        raise InputError(f"{key}={given} is not valid: {reason}.{hint}") from error


def _typed_value(key: str, text: str, annotation: Any) -> Any:
    """Return a value from the command line, in the shape that its type asks for."""
    if text == REMOVED and NoneType not in _alternatives(annotation) and not _is_list(annotation):
        raise InputError(f"{key} needs a value, so ~{key} cannot remove it.\nLeave that out, or write {key}=...")
    if text in ("null", REMOVED):
        return _stored_value(None, annotation)
    if is_nested(annotation):
        return _stored_value(as_structure(key, text), annotation)
    return as_list(text) if _is_list(annotation) else as_text(text)


def _stored_value(value: Any, annotation: Any) -> Any:
    """Return a value from a YAML file, where a list of one may be written as its item, and an empty one as null."""
    if not _is_list(annotation) or isinstance(value, list | tuple):
        return value
    if value is None:
        return None if NoneType in _alternatives(annotation) else []  # null may differ from []
    return [value if is_nested(annotation) else str(value)]


def _is_list(annotation: Any) -> bool:
    return any(get_origin(kind) is tuple for kind in _alternatives(annotation))


def _alternatives(annotation: Any) -> tuple[Any, ...]:
    """Return the types of a union, or else the one type."""
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def for_another_file(layout: Reader, typed: dict[str, str], unread: Collection[str] = OF_THE_MODEL) -> Reader:
    """Return a saved model's way of reading, with the `typed` keys of `data`. None may change an `unread` key."""
    check_keys(list(typed), [f"data.{key}" for key in keys_of(type(layout))], {})
    values = layout.for_another_file().model_dump(exclude={"schema_"})
    if typed.get("data.event", layout.event) != layout.event:  # another column may be coded the other way round
        values["event_value"] = ()
        if layout.competing and not (layout.schema_ and layout.schema_.has(layout.competing[0])):
            values["competing"] = None
    if bounds := as_list(typed.get("data.interval", "")):  # they take the place of the keys of a time
        values |= {"time": None, "censor_time": None, "current_status": False}
        if not layout.interval and layout.time not in bounds:
            values |= {"event": None, "event_value": (), "missing_outcome": "check"}
    elif as_text(typed.get("data.time", "null")) not in (None, *layout.interval):
        values["interval"] = ()
    found = build(type(layout), "data.", values, typed).replace(schema_=layout.schema_)
    for key in (*layout.fixed, *(["time_unit"] if layout.time_unit else [])):
        if getattr(found, key) != getattr(layout, key):
            cure = "Leave that key out"
            if key == "time_unit":
                example = f"data.scale=[{found.time_column}=30.44]"
                cure += f', and convert the times with a factor, as in "{example}" for months to days'
            raise InputError(f"the model was trained with data.{key}={getattr(layout, key)}.\n{cure}.")
    _check_read(found, layout, [key for key in unread if f"data.{key}" in typed])
    return found


def _check_read(found: Reader, layout: Reader, unread: list[str]) -> None:
    """Refuse a change to a key that would be ignored. A cohort may go without a treatment, and drop other columns."""
    changed = [key for key in sorted(unread) if getattr(found, key) != getattr(layout, key)]
    if found.treatment is None:
        changed = [key for key in changed if key != "treatment"]
    if layout.schema_ and (set(found.drop) - set(layout.drop)) & set(layout.schema_.named("covariate")):
        changed.insert(0, "drop")
    if changed and changed[0] in (*OF_THE_MODEL, "drop") and layout.schema_:
        raise InputError(
            f"data.{changed[0]} shapes a model, and this one is already fitted.\n"
            "Train with that key, or leave it out and give each column the name that it had in training."
        )
    if changed:
        raise InputError(f"this command has no use for data.{changed[0]}.\nLeave it out.")


def _example(section: str) -> str:
    return {"data": "table", "split": "holdout", "model": "mlp", "loss": "cox", "select": "grid"}[section]


def _read_file(path: Path) -> dict[str, Any]:
    if path.name == "config.yaml" and path.with_name("run.json").is_file():
        read_config(path)  # any other file may be just a part of a config
    try:
        stored = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise InputError(f"--config {path} is not YAML: {' '.join(str(error).split())}") from error
    if not isinstance(stored, dict) or not all(isinstance(stored.get(name, {}), dict) for name in SECTIONS):
        raise InputError(f"--config {path} is not a config.\nGive the config.yaml of a run, or a part of one.")
    if str(stored.get("select", {}).get("_target_")).startswith("survcli.protocol."):
        raise InputError(
            f"--config {path} is of survcli 0.1.0, which had other keys and read tables differently.\n"
            "In a copy, delete select, launcher and trainer.gpu_decoding. To read a table as before, add "
            "data.competing=[], and for a start that holds numbers data.subtract_start=true."
        )
    locate_frames(stored.get("data", {}), path.parent)
    return stored


def _merge_file(values: dict[str, Any], stored: dict[str, Any], overrides: dict[str, str]) -> None:
    """Lay a file over the `values`, apart from the sections that a choice on the command line replaces."""
    for key, value in escaped(stored).items():
        if key not in SECTIONS:
            values[key] = value
        elif "_target_" not in value:
            values[key] |= value
        elif key not in overrides and not (key in ("select", "optimizer") and "model" in overrides):
            values[key] = value


def holding_fixed(select: Selection, given: Collection[str], estimator: Estimator, recipe: Recipe) -> Selection:
    """Return the selection with one candidate for each `given` key, so that a search leaves the user's value alone."""
    configured, values = searchable(estimator, recipe), select.model_dump()
    if isinstance(select, Tuned) or (isinstance(select, OptunaSearch) and isinstance(estimator, NeuralEstimator)):
        values["space"] = dict(select.space_for(estimator, recipe))
    if isinstance(select, Tuned) and isinstance(estimator, NeuralEstimator) and "model.restarts" in given:
        values["space"].setdefault("model.folds", [estimator.folds])  # an average of folds would have no restarts
    fixed = {"optimizer.rule" if key == "optimizer" else key for key in given}
    changes: dict[str, Any] = {}
    for key in sorted(fixed & configured.keys()):
        value = configured[key]
        if key in values.get("space", {}):
            name, changes["space"] = f"space.{key}", changes.get("space", values["space"]) | {key: [value]}
        elif LISTS.get(key) in values and key in select.chooses:
            name, changes[LISTS[key]] = LISTS[key], [value]
        elif NUMBERS.get(key) in values and isinstance(estimator, NeuralEstimator) and value is not None:
            name, changes[NUMBERS[key]] = NUMBERS[key], value
        else:
            continue
        is_listed_too = any(f"select.{name}.".startswith(f"{other}.") for other in given if "." in other)
        if key in given and is_listed_too:
            raise InputError(f"{key} and select.{name} both decide that key.\nLeave out one of them.")
    return type(select).model_validate(values | changes) if changes or isinstance(select, Tuned) else select


def _set_in_file(stored: dict[str, Any]) -> list[str]:
    """Return the keys that a --config file fixes. A run's own has every key, and so singles out none."""
    select = stored.get("select", {})
    keys = [f"{section}.{key}" for section in ("model", "loss", "optimizer") for key in stored.get(section, {})]
    return [] if "_target_" in select else [key for key in keys if key not in (select.get("space") or ())]
