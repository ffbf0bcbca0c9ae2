"""This is the predictions table, which a run writes and which any other tool may supply.

Its columns are `id`, `split`, `time`, `event`, `risk` and `S_<time>`, and where they apply `fold`, `stratum`,
`risk_group`, `cost`, `squared_error`, `weight`, `entry` with `expected_events`, and `competing` with `F_<time>`.
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from survcli.arrays import Floats, Indices
from survcli.cohort import Remarks, sampling_units
from survcli.data.splits import ROLES, roles_from_labels
from survcli.data.table.identifiers import patient_ids
from survcli.data.table.layout import Layout
from survcli.data.table.outcomes import read_outcome
from survcli.data.table.values import Values
from survcli.errors import InputError, listing
from survcli.outcomes import Outcome

TIME = r"(\d+(?:[.,]\d+)?(?:[eE][+-]?\d+)?)"
SURVIVAL_COLUMN = re.compile(f"[sS]_{TIME}")
INCIDENCE_COLUMN = re.compile(f"F_{TIME}")  # f_1 is more likely a feature
VISIT_COLUMN = re.compile(r"cluster|landmark_.+_F_.+", re.IGNORECASE)
ROUNDING = 1e-6


def time_key(time: float) -> str:
    """Return '365' for 365.0."""
    return np.format_float_positional(time, trim="-")


def survival_columns(times: Floats) -> list[str]:
    return [f"S_{time_key(time)}" for time in times]


def incidence_columns(times: Floats) -> list[str]:
    return [f"F_{time_key(time)}" for time in times]


def times_of(predictions: pd.DataFrame) -> Floats:
    """Return the times at which the table gives the probability of the event."""
    return np.array(
        list(_curve_columns(predictions, INCIDENCE_COLUMN if "competing" in predictions else SURVIVAL_COLUMN))
    )


def event_probabilities(predictions: pd.DataFrame, times: Floats) -> Floats:
    """Return the predicted probability of the event of interest by each time, [rows, times]."""
    if "competing" in predictions:
        return predictions[incidence_columns(times)].to_numpy(float)
    return 1 - predictions[survival_columns(times)].to_numpy(float)


def comparable_groups(predictions: pd.DataFrame) -> pd.Categorical | None:
    """Return the groups within which risks compare, which share a fold and a stratum, or None if there is one."""
    keys = [name for name in ("fold", "stratum") if name in predictions]
    return pd.Categorical(predictions.groupby(keys, observed=True).ngroup()) if keys else None


def units_of(predictions: pd.DataFrame) -> Indices:
    """Return each row's patient or matched set, which a resample keeps whole."""
    return sampling_units(predictions["id"], predictions.get("stratum"))


def patients_of(predictions: pd.DataFrame) -> Indices:
    """Number the patients, for the variance of curves and tests. In plain survival data, each row counts as one."""
    if {"entry", "weight", "competing"}.isdisjoint(predictions):
        return np.arange(len(predictions))
    return pd.factorize(predictions["id"])[0]


def outcome_of(predictions: pd.DataFrame) -> Outcome:
    return replace(Outcome.from_frame(predictions), strata=comparable_groups(predictions))


def outcome_columns(outcome: Outcome) -> pd.DataFrame:
    return outcome.to_frame().astype({"event": int})


def read_predictions(path: Path, layout: Layout, remarks: Remarks) -> pd.DataFrame:
    values = layout.values(layout.open(str(path), [*layout.expected, "risk"]), remarks)
    if values.frame.matches("visit") and any(map(VISIT_COLUMN.fullmatch, values.frame.columns)):
        raise InputError(f"{path.name} holds visits, not patients.\nEvaluate the run's folder instead.")
    outcome, complete = read_outcome(values, layout, remarks)
    values = values[complete]
    frame = values.frame

    def optional(name: str | None, default: str) -> str | None:
        return frame.find(name or default, "a predictions file") if name or frame.matches(default) else None

    split = optional(None, "split")
    predictions = pd.DataFrame(
        {
            "id": patient_ids(values, optional(layout.id, "id")),
            "split": np.array(ROLES)[roles_from_labels(values.categories(split), split)] if split else "test",
            "time": outcome.time,
            "event": outcome.event.astype(int),
            "risk": _complete_numbers(values, frame.find("risk", "a predictions file; higher is worse")),
        }
    )
    for name, column in (("fold", optional(None, "fold")), ("stratum", optional(layout.strata, "stratum"))):
        if column:
            predictions[name] = values.strata(column)
    twice = predictions.drop_duplicates(["id", "time", "event", "split"]).duplicated(["id", "time", "event"])
    if twice.any():
        raise InputError(
            f"{frame.name} has {listing(predictions['id'][twice.index[twice]].unique())} in two splits.\n"
            "Keep each patient in one; for cross-validation, keep the out-of-fold rows and add a `fold` column."
        )
    matches = [match for match in map(SURVIVAL_COLUMN.fullmatch, frame.columns) if match]
    curves = dict(sorted((float(match[1].replace(",", ".")), match[0]) for match in matches))
    previous = np.ones(len(predictions))
    for time, name in curves.items():
        survival = _complete_numbers(values, name)
        if (wrong := (survival < -ROUNDING) | (survival > previous + ROUNDING)).any():
            raise InputError(
                f'column "{name}" is not a survival probability in {frame.where(wrong, name)}.\n'
                "Each S_<time> is the probability of no event by that time: from 0 to 1, and falling with time."
            )
        predictions[f"S_{time_key(time)}"] = previous = survival
    return predictions


def _curve_columns(names: Iterable, pattern: re.Pattern) -> dict[float, str]:
    """Return the matching columns by their times, in order."""
    matches = filter(None, map(pattern.fullmatch, names))
    return dict(sorted((float(match[1].replace(",", ".")), match[0]) for match in matches))


def _complete_numbers(values: Values, name: str) -> Floats:
    numbers = values.numbers(name)
    if (missing := np.isnan(numbers)).any():
        raise InputError(
            f'column "{name}" has no prediction in {values.frame.where(missing)}.\nFill in or remove those rows.'
        )
    return numbers
