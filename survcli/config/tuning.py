"""A search leaves alone any key that the user has set."""

from collections.abc import Collection
from typing import Any

from survcli.errors import InputError
from survcli.models.base import Estimator, Recipe
from survcli.models.neural import NeuralEstimator
from survcli.selection.optuna_search import OptunaSearch
from survcli.selection.space import searchable
from survcli.selection.study import Selection

LISTS = {"model.hidden": "hidden", "model.clusters": "clusters"}  # the key of `select` that lists each one's candidates
NUMBERS = {"model.restarts": "restarts", "model.folds": "folds"}  # and the key of `select` that stands for each


def holding_fixed(select: Selection, given: Collection[str], estimator: Estimator, recipe: Recipe) -> Selection:
    """Return the selection with one candidate, the configured value, for each of the `given` keys."""
    configured, values = searchable(estimator, recipe), select.model_dump()
    if isinstance(select, OptunaSearch) and isinstance(estimator, NeuralEstimator):
        values["space"] = dict(select.space_for(estimator, recipe))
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
    return type(select).model_validate(values | changes) if changes else select


def set_in_file(stored: dict[str, Any]) -> list[str]:
    """Return the keys that a --config file fixes. A run's own has every key, and so singles out none."""
    select = stored.get("select", {})
    keys = [f"{section}.{key}" for section in ("model", "optimizer") for key in stored.get(section, {})]
    return [] if "_target_" in select else [key for key in keys if key not in (select.get("space") or ())]
