"""This module builds Lightning's callbacks, loggers and profiler from the `trainer` section of the config."""

import inspect
import logging
import pickle
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from survcli.errors import InputError, suggestion
from survcli.settings import imported

# For each key, Lightning's module of such classes, and their base.
KINDS: dict[str, tuple[Any, type]] = {
    "callbacks": (pl.callbacks, pl.Callback),
    "logger": (pl.loggers, pl.loggers.Logger),
    "profiler": (pl.profilers, pl.profilers.Profiler),
}
PROFILERS = {"simple": "SimpleProfiler", "advanced": "AdvancedProfiler", "pytorch": "PyTorchProfiler"}
SEARCH = "it would change a setting behind the back of the run's config and its report; search with select=optuna"
REFUSED = {
    "BaseFinetuning": "a fit's optimiser takes no new parameters on the way; see model.frozen and model.tuning_lr",
    "ModelPruning": "it renames the weights that it prunes, and would rank those of all a fit's networks together",
    "LearningRateFinder": SEARCH,
    "BatchSizeFinder": SEARCH,
    "BasePredictionWriter": "Lightning makes none of the predictions, which are in predictions.csv",
    "MLFlowLogger": "survcli already sends the losses to MLflow, and to a server if MLFLOW_TRACKING_URI names one",
}
AVERAGING = {"WeightAveraging", "StochasticWeightAveraging"}
FOLDERS = ("save_dir", "dirpath")

# The callbacks log only what they were asked to show, as with verbose=true.
logging.getLogger("pytorch_lightning.callbacks").setLevel(logging.INFO)


def check(key: str, given: dict[str, Any]) -> None:
    """Refuse an entry of `trainer.<key>` that cannot work. A user's own class is not constructed until a fit."""
    cls = _class_of(key, given)
    if cls.__module__.startswith("pytorch_lightning."):
        build(key, given, Path())


def build(key: str, given: dict[str, Any], folder: Path) -> Any:
    """Construct an entry of `trainer.<key>`. Its files go in `folder`, unless it names an absolute path."""
    cls = _class_of(key, given)
    arguments = {name: value for name, value in given.items() if name != "_target_"}
    takes = inspect.signature(cls).parameters
    for name in FOLDERS:
        if name in takes and "://" not in str(arguments.get(name)):
            arguments[name] = str(folder / str(arguments.get(name) or ""))
    if key == "profiler" and "filename" in takes:  # without one, the profile is only logged
        arguments.setdefault("filename", "profile")
    try:
        return cls(**arguments)
    except ModuleNotFoundError as error:
        reason = str(error).splitlines()[0].split(". ")[0].rstrip(".")
        raise InputError(f"trainer.{key} cannot use {cls.__name__}: {reason}.\nInstall it with pip.") from error
    except (TypeError, ValueError, MisconfigurationException) as error:
        raise InputError(f"trainer.{key} cannot use {cls.__name__}: {error}\nCorrect its arguments.") from error


def for_spawning(callback: pl.Callback, given: dict[str, Any], folder: Path) -> pl.Callback:
    """Return the callback of an entry in a form that can be sent to a new process, as `EMAWeightAveraging` cannot."""
    try:
        pickle.dumps(callback)
    except (pickle.PicklingError, AttributeError, TypeError):
        return _BuiltOnArrival(given, folder)
    return callback


class _BuiltOnArrival(pl.Callback):
    """A stand-in that is unpickled as the callback that its entry names."""

    def __init__(self, given: dict[str, Any], folder: Path) -> None:
        self.given, self.folder = given, folder

    def __reduce__(self) -> tuple[Any, ...]:
        return build, ("callbacks", self.given, self.folder)


def averages_weights(given: dict[str, Any]) -> bool:
    """Return whether an entry of `trainer.callbacks` is one of Lightning's ways of averaging weights, or a subclass."""
    return any(base.__name__ in AVERAGING for base in _located("callbacks", given["_target_"]).__mro__)


def check_optimizers(callbacks: list[pl.Callback], fit: pl.LightningModule) -> None:
    """Refuse a callback that Lightning supports only for a single optimiser, if this fit has several."""
    needs_one = pl.callbacks.StochasticWeightAveraging, pl.callbacks.GradientAccumulationScheduler
    for each in callbacks:
        if isinstance(each, needs_one) and not fit.automatic_optimization:
            raise InputError(
                f"{type(each).__name__} needs a single optimiser, and this model steps several in turn.\nLeave it out."
            )


def check_average_was_applied(trainer: pl.Trainer, epochs_left: int) -> None:
    """Refuse a fit that ended before stochastic weight averaging handed over its average, at the last epoch."""
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    if epochs_left and any(isinstance(each, pl.callbacks.StochasticWeightAveraging) for each in callbacks):
        raise InputError(
            "StochasticWeightAveraging gives its average only after the last epoch, and a callback stopped the fit "
            "sooner.\nLeave one of them out, or use WeightAveraging or EMAWeightAveraging."
        )


def check_monitors(trainer: pl.Trainer) -> None:
    """Refuse a callback that waits for a metric which this fit has not logged."""
    logged = list(trainer.callback_metrics)
    for each in (*trainer.early_stopping_callbacks, *trainer.checkpoint_callbacks):
        monitor = getattr(each, "monitor", None)
        if monitor not in (None, "epoch", "step", *logged) and getattr(each, "strict", True):
            reason = "this fit does not log it"
            if monitor in ("val_loss", "val_c_index") and "val_loss" not in logged:
                reason = "this fit has no validation patients"
            raise InputError(
                f"{type(each).__name__} monitors {monitor}, but {reason}.\nMonitor one of {', '.join(logged)}."
            )


def _class_of(key: str, given: dict[str, Any]) -> type:
    cls, target = _located(key, given["_target_"]), given["_target_"]
    if reasons := [REFUSED[base.__name__] for base in cls.__mro__ if base.__name__ in REFUSED]:
        raise InputError(f"trainer.{key} cannot use {target}: {reasons[0]}.\nLeave it out.")
    if nested := [name for name, value in given.items() if isinstance(value, dict) and "_target_" in value]:
        raise InputError(
            f"{nested[0]} of {target} has a _target_, but arguments are plain values.\nSet it in a subclass."
        )
    return cls


def _located(key: str, target: str) -> type:
    """Return the class that a `_target_` names. One of Lightning's own needs only its name."""
    module, base = KINDS[key]
    if target.startswith("<"):  # how Python writes an object or a class
        raise InputError(
            f"trainer.{key} takes names and not objects, because each fit constructs its own.\n"
            'Write {"_target_": "module.Class", ...}; a class of a script or a notebook is in the module __main__.'
        )
    if "." not in target:
        name = PROFILERS.get(target, target) if key == "profiler" else target
        if name not in module.__all__:
            names = list(PROFILERS) if key == "profiler" else module.__all__
            raise InputError(f'trainer.{key} has no option "{target}".\n{suggestion(target, names)}')
        return getattr(module, name)
    path = target
    if target.startswith("lightning.pytorch."):  # the same classes, as the other of Lightning's packages names them
        path = target.replace("lightning.pytorch", "pytorch_lightning", 1)
    found = imported(path)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"trainer.{key} cannot use {target}.\nGive a subclass of {module.__name__}.{base.__name__}.")
    return found
