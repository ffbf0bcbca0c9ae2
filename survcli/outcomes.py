"""A cohort's rows have one of three kinds of outcome: a follow-up, targets, or one that is still unknown."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Self

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats, Indices, Selector
from survcli.errors import InputError


class Feature(StrEnum):
    """The ways in which a follow-up can go beyond one event followed from time zero."""

    COMPETING = "competing risks (data.competing)"
    ENTRY = "delayed entry or start/stop rows (data.entry)"
    WEIGHTS = "weights (data.weight)"
    SAMPLED = "a sample that is not a cohort"
    INTERVAL = "interval or left censoring (data.interval)"


# What a metric or an analysis may declare that it supports. A new feature is in none of these until it is added.
RIGHT_CENSORED = frozenset({Feature.COMPETING, Feature.ENTRY, Feature.WEIGHTS, Feature.SAMPLED})
FROM_TIME_ZERO = RIGHT_CENSORED - {Feature.ENTRY}
OF_A_COHORT = RIGHT_CENSORED - {Feature.SAMPLED}
WITH_INTERVALS = frozenset({Feature.INTERVAL})
# This is for code that reads a follow-up only through metrics, curves and losses, which declare their own support.
ANY_OUTCOME = frozenset(Feature)


@dataclass(frozen=True)
class Outcome:
    """Each row is at risk from just after its `entry` up to its `time`, in the user's unit.

    `event` flags the rows that end in the event of interest. `competing` names the cause of each row that ends in a
    competing event, and is missing elsewhere. Without `entry`, every row is at risk from time zero, inclusive.

    Under interval censoring, a row's event happened after `last_free` and by `time`, which is then only a bound. The
    two are equal for an exact time and for a censored row. A left-censored row was last free at its entry, or at 0.
    """

    time: Floats
    event: Flags
    strata: pd.Categorical | None = None
    entry: Floats | None = None
    weight: Floats | None = None  # positive sampling weights
    competing: pd.Categorical | None = None
    censoring_risk: Floats | None = None  # the log relative hazard of censoring, which censoring weights follow
    outcome_sampled: Flags | None = None  # set if the rows were chosen by their outcome, and so give no absolute risks
    last_free: Floats | None = None

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Selector) -> Self:
        return type(self)(**{name: part[rows] for name, part in self._parts().items()})

    def joined(self, other: Self) -> Self:
        return type(self)(**{name: _joined(part, getattr(other, name)) for name, part in self._parts().items()})

    def to_frame(self) -> pd.DataFrame:
        """Return a column for each part that this outcome has, apart from the strata."""
        return pd.DataFrame(replace(self, strata=None)._parts())

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> Self:
        """Read the columns that `to_frame` writes, ignoring any others."""
        names = ("time", "entry", "weight", "censoring_risk", "last_free")
        numbers: dict[str, Any] = {name: frame[name].to_numpy(float, copy=True) for name in names if name in frame}
        if "outcome_sampled" in frame:
            numbers["outcome_sampled"] = frame["outcome_sampled"].to_numpy(bool, copy=True)
        competing = pd.Categorical(frame["competing"]) if "competing" in frame else None
        return cls(event=frame["event"].to_numpy(bool, copy=True), competing=competing, **numbers)

    @property
    def features(self) -> list[Feature]:
        parts = self.competing, self.entry, self.weight, self.outcome_sampled, self.last_free
        return [feature for feature, part in zip(Feature, parts, strict=True) if part is not None]

    def require_support(self, supported: frozenset[Feature], subject: str, cure: str) -> None:
        """Refuse an outcome that has a feature which the `subject` would ignore."""
        for feature in self.features:
            if feature not in supported:
                raise InputError(f"{subject} does not support {feature}.\n{cure}")

    def require_exact_times(self, subject: str) -> None:
        """Refuse to let the `subject` take a bound for the time of an event."""
        self.require_support(RIGHT_CENSORED, subject, "It needs the exact time of each event.")

    def at_midpoints(self) -> Self:
        """Return a rough outcome without intervals, for a check or a description. No risk may rest on it."""
        return self if self.last_free is None else replace(self, time=(self.last_free + self.time) / 2, last_free=None)

    def without_events_at_zero(self) -> Self:
        """Count an event at time 0 as left-censored just after it. With no time at risk, it would inflate effects."""
        if self.last_free is None:
            return self
        bounds = np.append(self.last_free, self.time)
        return replace(self, time=np.where(self.event & (self.time == 0), bounds[bounds > 0].min() / 2, self.time))

    @property
    def free_until(self) -> Floats:
        """Return the time up to which each row is known to be free of events."""
        return self.time if self.last_free is None else self.last_free

    @property
    def in_interval(self) -> Flags:
        """Flag the events whose exact time is unknown."""
        return self.free_until < self.time

    @property
    def exact_event(self) -> Flags:
        """Flag the events whose exact time is known."""
        return self.event & ~self.in_interval

    @property
    def left_censored(self) -> Flags:
        """Flag the events that had happened by the first visit."""
        return self.in_interval & (self.free_until == (0 if self.entry is None else self.entry))

    @property
    def stratum_codes(self) -> Indices:
        return np.zeros(len(self), np.intp) if self.strata is None else self.strata.codes.astype(np.intp)

    @property
    def weights(self) -> Floats:
        """Return each row's weight, which is 1 unless the cohort is weighted."""
        return np.ones(len(self)) if self.weight is None else self.weight

    @property
    def exposure(self) -> Floats:
        """Return how long each row is at risk."""
        return self.time if self.entry is None else self.time - self.entry

    @property
    def competed(self) -> Flags:
        """Flag the rows that end in a competing event."""
        return np.zeros(len(self), bool) if self.competing is None else self.competing.codes >= 0

    @property
    def any_event(self) -> Flags:
        """Flag the rows that end in an event of any cause."""
        return self.event | self.competed

    def _parts(self) -> dict[str, Any]:
        return {name: part for name, part in vars(self).items() if part is not None}


@dataclass(frozen=True)
class Targets:
    """Classes or numbers to predict, with a column for each.

    Labelled visits may also have a follow-up, which only draws curves. Its time is NaN where it is unknown.
    """

    table: pd.DataFrame
    follow_up: Outcome | None = None

    def __getitem__(self, rows: Selector) -> Self:
        follow_up = None if self.follow_up is None else self.follow_up[rows]
        return type(self)(self.table.iloc[rows].reset_index(drop=True), follow_up)

    def joined(self, other: Self) -> Self:
        follow_up = None
        if self.follow_up is not None and other.follow_up is not None:
            follow_up = self.follow_up.joined(other.follow_up)
        return type(self)(pd.concat([self.table, other.table], ignore_index=True), follow_up)


@dataclass(frozen=True)
class Unknown:
    """This stands for the outcome of new patients, which is to be predicted."""

    places: Indices  # each row's position in the user's table, from 0
    entry: Floats | None = None  # the time at which each row is known to be free of the event
    survived: Floats | None = None  # the same, where the times to predict for are counted from it
    time_column: str | None = None  # of the user's table, if it has the one that the model was trained on

    @classmethod
    def in_order(cls, rows: int) -> Self:
        return cls(np.arange(rows))

    def __getitem__(self, rows: Selector) -> Self:
        return replace(self, **{name: part[rows] for name, part in self._parts().items()})

    def joined(self, other: Self) -> Self:
        return replace(self, **{name: _joined(part, getattr(other, name)) for name, part in self._parts().items()})

    def _parts(self) -> dict[str, Any]:
        return {name: part for name, part in vars(self).items() if isinstance(part, np.ndarray)}


def _joined(first: Any, second: Any) -> Any:
    if isinstance(first, pd.Categorical):
        return pd.api.types.union_categoricals([first, second])
    return np.concatenate([first, second])
