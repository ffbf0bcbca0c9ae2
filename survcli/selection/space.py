"""A search space gives each searched key a list of values or a range. A draw gives each of them one value."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import Field, ValidationError, model_validator

from survcli.errors import InputError, listing, suggestion
from survcli.models.base import Estimator, Recipe
from survcli.settings import Settings

E = TypeVar("E", bound=Estimator)
Draw = dict[str, Any]


class Range(Settings):
    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _is_drawable(self) -> "Range":
        if self.high < self.low or (self.log and self.low <= 0):
            raise ValueError("a range needs low ≤ high, and low > 0 on the log scale")
        return self

    def is_whole(self, configured: Any) -> bool:
        """Return whether it is a range of whole numbers, given the value that its key has in the config."""
        return not isinstance(configured, float) and float(self.low).is_integer() and float(self.high).is_integer()

    def rounded(self, value: float) -> float:
        """Round to two digits, so that a trial can be typed again, or to as many as a narrow range needs."""
        digits = 2
        if not self.log and self.high > self.low:
            digits += max(0, int(np.log10(max(abs(self.low), abs(self.high)) / (self.high - self.low))))
        return min(max(float(f"{value:.{digits}g}"), self.low), self.high)

    def at(self, share: float, configured: Any) -> float:
        """Return the value that lies this share of the way from `low` to `high`."""
        low, high = np.log([self.low, self.high]) if self.log else (self.low, self.high)
        value = low + share * (high - low)
        value = self.rounded(float(np.exp(value) if self.log else value))
        return round(value) if self.is_whole(configured) else value


Space = dict[str, Range | Annotated[list[Any], Field(min_length=1)]]


def value_at(values: Range | list[Any], share: float, configured: Any) -> Any:
    """Return the value at a share, from 0 to just below 1, of a range or a list."""
    return values.at(share, configured) if isinstance(values, Range) else values[int(share * len(values))]


def varies(values: Range | list[Any]) -> bool:
    return isinstance(values, Range) or len(values) > 1


def varies_loss(space: Mapping[str, Range | list[Any]]) -> bool:
    """Return whether the trials differ in a key of the loss, so that their costs cannot be compared."""
    return any(key.startswith("loss.") and varies(values) for key, values in space.items())


def about_space(space: Space) -> str:
    """Return a phrase such as 'model.depth of 1 or 2; model.dropout from 0 to 0.5'."""
    ranges = []
    for key, values in space.items():
        if isinstance(values, Range):
            ranges.append(f"{key} from {values.low:g} to {values.high:g}" + (" on the log scale" if values.log else ""))
        else:
            ranges.append(f"{key} of {listing(map(_as_typed, values), 12, 'or')}")
    return "; ".join(ranges)


def as_keys(draw: Draw) -> str:
    """Return the draw as it would be typed on the command line."""
    return " ".join(f"{key}={_as_typed(value)}" for key, value in draw.items())


def _as_typed(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value).replace(" ", "")


def searchable(estimator: Estimator, recipe: Recipe) -> Draw:
    """Return each key that can be searched, with the value that it has in the config."""
    sections = _sections(estimator, recipe)
    return {f"{name}.{key}": value for name in sections for key, value in _keys(sections[name]).items()}


def check_space(space: Mapping[str, Range | list[Any]], estimator: Estimator, recipe: Recipe) -> None:
    """Refuse a key that the model lacks or ignores, and a listed value or an end of a range that is not valid."""
    for key, values in space.items():
        if key.partition(".")[0] in estimator.ignores:
            raise InputError(f"select.space has {key}, which has no effect on {estimator.label}.\nLeave it out.")
        for value in (values.low, values.high) if isinstance(values, Range) else values:
            applied({key: value}, estimator, recipe)


def applied(draw: Draw, estimator: E, recipe: Recipe) -> tuple[E, Recipe]:
    """Return the estimator and the recipe with the drawn keys of `model`, `loss` and `optimizer` set."""
    configured, sections = searchable(estimator, recipe), _sections(estimator, recipe)
    changes: dict[str, Draw] = defaultdict(dict)
    for key, value in draw.items():
        if key not in configured:
            raise InputError(
                f"select.space has {key}, which is not a key of this model.\n{suggestion(key, configured)}"
            )
        section, name = key.split(".")
        changes[section][name] = value
    try:
        for section, values in changes.items():
            sections[section] = type(sections[section]).model_validate(sections[section].model_dump() | values)
    except ValidationError as error:
        problem = error.errors()[0]
        drawn = f"{problem['loc'][0]}={problem['input']}" if problem["loc"] else as_keys(draw)
        raise InputError(
            f"select.space draws {drawn}, which is not valid: {problem['msg']}.\nNarrow its range, or list its values."
        ) from error
    return sections["model"], replace(recipe, loss=sections["loss"], optimizer=sections["optimizer"])


def _sections(estimator: Estimator, recipe: Recipe) -> dict[str, Any]:
    return {"model": estimator, "loss": recipe.loss, "optimizer": recipe.optimizer}


def _keys(settings: Settings) -> Draw:
    return {key: value for key, value in settings.model_dump().items() if not key.endswith("_")}
