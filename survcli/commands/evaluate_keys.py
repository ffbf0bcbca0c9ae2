"""Each kind of `survcli evaluate` obeys some keys of `evaluation`, and refuses any other that asks for something."""

from collections.abc import Callable, Collection
from enum import Enum, auto

from survcli.errors import InputError
from survcli.evaluation.settings import Evaluation


class Kind(Enum):
    AGAIN = auto()  # a run's stored predictions
    FILE = auto()  # any tool's predictions
    EXTERNAL = auto()
    RECALIBRATION = auto()
    COMPARISON = auto()
    EXTERNAL_COMPARISON = auto()


OF_SCORES = {"resamples", "seed", "risk_groups", "subgroups", "comparator", "site", "thresholds"}
OBEYS = {
    Kind.AGAIN: OF_SCORES | {"anticipated_r2"},
    Kind.FILE: OF_SCORES,
    Kind.EXTERNAL: OF_SCORES | {"times", "by", "importance", "heatmaps", "stage"},
    Kind.RECALIBRATION: OF_SCORES - {"site"} | {"times"},
    Kind.COMPARISON: {"resamples", "seed"},
    Kind.EXTERNAL_COMPARISON: {"resamples", "seed", "times"},
}


def check_obeyed(
    kind: Kind, names: Collection[str], settings: Evaluation, before: Evaluation, is_reported: Callable[[str], bool]
) -> None:
    """Refuse any of the typed `names` that would be ignored. `before` holds the settings without them."""
    for name in sorted(set(names) - set(settings.switched_off)):
        value, earlier = getattr(settings, name), getattr(before, name)
        if not (value or earlier):
            continue
        if not is_reported(name):
            raise InputError(f"the report of this model has no use for evaluation.{name}.\nLeave it out.")
        is_carried_over = kind is Kind.AGAIN and value == earlier and name != "heatmaps"
        if name not in OBEYS[kind] and not is_carried_over:
            raise InputError(_why_not(kind, name))


def _why_not(kind: Kind, name: str) -> str:
    key = f"evaluation.{name}"
    if kind in (Kind.AGAIN, Kind.FILE, Kind.COMPARISON) and name == "times":
        return f"stored predictions are scored at their own times.\nTrain with {key}, or give the patients with --data."
    if name == "landmarks":
        return f"a run is scored at its own landmarks, at which its Cox models were fitted.\nTrain with {key}."
    if kind in (Kind.COMPARISON, Kind.EXTERNAL_COMPARISON):
        return f"a comparison of runs has no use for {key}.\nLeave it out, or evaluate each run on its own."
    if name not in OBEYS[Kind.EXTERNAL]:
        return f"{key} needs the training patients' covariates, which no run keeps.\nTrain with {key}."
    if kind is Kind.RECALIBRATION:
        return f"a recalibration has no use for {key}.\nLeave out one of the two."
    return (
        f"{key} needs the patients' table, and stored predictions hold no covariates.\n"
        f"Train with {key}, or give one run and its table with --data."
    )
