"""The fits that `survcli doctor --gpu` compares: the packaged options, made brief.

The options are read without Hydra, which a machine that is being checked may lack. Only the forms that the packaged
files use are understood, and a test holds the result to Hydra's for every option.
"""

from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import yaml

from survcli.config.overrides import options, packaged_folder
from survcli.models.base import Estimator
from survcli.outcomes import RIGHT_CENSORED, Feature

Values = dict[str, Any]

TABLE_EPOCHS = 12  # enough for a CUDA graph to be recorded and then replayed
OTHER_EPOCHS = 3  # of the models of patches and of visits
UPPER_LIMITS = {"restarts": 2, "folds": 3, "patches": 4}
MINI_BATCHES: Values = {"trainer": {"batch_size": 64, "max_epochs": OTHER_EPOCHS}}
AS_LARGE: Values = MINI_BATCHES | {"model": {"many_rows": 100}}
FOR_MODEL: dict[str, Values] = {
    "backbone": {"model": {"weights": "random"}},  # which need no download
    "patch_cnn": {"optimizer": {"lr": 0.0002}},  # RMSprop's first steps at the usual rate magnify rounding
}

GLOBAL = "# @package _global_"
FITTING_GROUPS = ("model", "loss", "optimizer")  # an option may choose for those after its own


@dataclass(frozen=True)
class Case:
    """A case gives the `options` of some groups, `changes` to their keys, and what the simulated outcome has.

    Features that the model or the loss does not support are left out of the outcome.
    """

    name: str
    options: dict[str, str] = field(default_factory=dict)
    changes: Values = field(default_factory=dict)
    features: tuple[Feature, ...] = ()
    has_strata: bool = False

    def values(self) -> Values:
        """Return the packaged settings, with fewer epochs and networks, and with this case's changes."""
        values = packaged_values(self.options)
        model = values["model"]
        fewer = {key: min(model[key], most) for key, most in UPPER_LIMITS.items() if model.get(key)}
        import_module(model["_target_"].rpartition(".")[0])  # `locate` would not say which library is missing
        epochs = TABLE_EPOCHS if Estimator.locate(model["_target_"]).needs == "survival" else OTHER_EPOCHS
        brief = merged(values, {"model": fewer, "trainer": {"max_epochs": epochs}})
        return merged(merged(brief, FOR_MODEL.get(self.options.get("model", ""), {})), self.changes)


def all_cases() -> list[Case]:
    """Return every case, with the default model's first."""
    everything = tuple(RIGHT_CENSORED)
    cases = [
        Case("default model, mini-batches", changes=MINI_BATCHES),
        Case("default model, strata", has_strata=True),
        Case("default model, entry", features=(Feature.ENTRY,)),
        Case("default model, weights", features=(Feature.WEIGHTS,)),
        Case("default model, competing risks", features=(Feature.COMPETING,)),
        Case("default model, intervals", changes=MINI_BATCHES, features=(Feature.INTERVAL,)),
        Case("loss=weibull, intervals", {"model": "mlp", "loss": "weibull"}, features=(Feature.INTERVAL,)),
        Case("default model, large table", changes=AS_LARGE),
        Case("default model, large, complex", {}, AS_LARGE, everything, True),
    ]
    cases += [Case(f"model={name}", {"model": name}) for name in options("model")]
    for kind, encoder in {"ResNet": "test_resnet", "ViT": "test_vit"}.items():  # timm's smallest
        tuning = {"model": {"encoder": encoder, "frozen": False}, "trainer": {"max_epochs": 1}}
        cases.append(Case(f"model=backbone, fine-tuned {kind}", {"model": "backbone"}, tuning))
    cases += [
        Case("model=bag, complex outcome", {"model": "bag"}, MINI_BATCHES, everything, True),
        Case("model=recurrent, complex outcome", {"model": "recurrent"}, MINI_BATCHES, everything),
        Case("model=actpc, sampled", {"model": "actpc"}, {"model": {"gradient": "sampled"}}),
        Case("model=beran, per variable", {"model": "beran"}, {"model": {"per_variable": True}}),
    ]
    for pooling in ("mean", "max", "attention", "transformer"):
        cases.append(Case(f"model=bag, {pooling}", {"model": "bag"}, {"model": {"pooling": pooling}}))
    cases.append(Case("model=bag, random patches", {"model": "bag"}, {"model": {"patches": 4}}))
    for name in options("loss"):
        chosen = {"model": "mlp", "loss": name}
        cases.append(Case(f"loss={name}", chosen))
        cases.append(Case(f"loss={name}, complex outcome", chosen, {}, everything, True))
        cases.append(Case(f"loss={name}, complex, mini-batches", chosen, MINI_BATCHES, everything, True))
    cases += [Case(f"optimizer={name}", {"model": "mlp", "optimizer": name}) for name in _one_for_each_rule()]
    return cases


def _one_for_each_rule() -> list[str]:
    by_rule = {packaged_values({"optimizer": name})["optimizer"]["rule"]: name for name in options("optimizer")[::-1]}
    return sorted(by_rule.values())


def packaged_values(chosen: dict[str, str]) -> Values:
    """Return `seed`, `trainer`, `model`, `loss` and `optimizer`, with the `chosen` option of any of those groups."""
    values, _ = _read("settings", None)
    options: dict[str, str] = {}
    for entry in yaml.safe_load(_text("command/train"))["defaults"]:
        if isinstance(entry, dict):
            options |= entry
    for group in FITTING_GROUPS:
        own, overridden = _read(f"{group}/{chosen.get(group, options[group])}", group)
        values, options = merged(values, own), options | overridden
    return {key: values[key] for key in ("seed", "trainer", *FITTING_GROUPS)}


def merged(values: Values, changes: Values) -> Values:
    """Return nested values with the nested `changes` laid over them."""
    result = dict(values)
    for key, value in changes.items():
        is_nested = isinstance(value, dict) and isinstance(values.get(key), dict)
        result[key] = merged(values[key], value) if is_nested else value
    return result


def _read(name: str, group: str | None) -> tuple[Values, dict[str, str]]:
    """Return a file's values over those of the files that it starts from, and the options that it chooses."""
    text = _text(name)
    own = yaml.safe_load(text)
    values: Values = {}
    options: dict[str, str] = {}
    for entry in own.pop("defaults", []):
        if isinstance(entry, dict):  # as in `override /optimizer@_global_.optimizer: bag`
            options |= {key.removeprefix("override /").partition("@")[0]: option for key, option in entry.items()}
        elif entry != "_self_":  # as in `bag` or `/kernel_model@_here_`
            path = entry[1:].partition("@")[0] if entry.startswith("/") else f"{group}/{entry}"
            inherited, overridden = _read(path, group)
            values, options = merged(values, inherited), options | overridden
    return merged(values, own if group is None or text.startswith(GLOBAL) else {group: own}), options


def _text(name: str) -> str:
    return (packaged_folder() / f"{name}.yaml").read_text(encoding="utf-8")
