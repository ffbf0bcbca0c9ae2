"""A metric is declared once: its label, its range, its direction, and the outcomes that it supports."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from survcli.arrays import Floats
from survcli.outcomes import Feature, Outcome
from survcli.stats.horizons import Weighted

if TYPE_CHECKING:
    from survcli.evaluation.predictions.survival import SurvivalPredictions

SHARE, POSITIVE, UP_TO_ONE = (0, 1), (0, np.inf), (-np.inf, 1)  # the usual ranges


class Better(Enum):
    HIGHER = auto()
    LOWER = auto()
    NEARER_ONE = auto()


@dataclass(frozen=True)
class Metric:
    name: str  # in metrics.json, and of a table's column
    label: str
    better: Better
    range: tuple[float, float] = (-np.inf, np.inf)  # which its intervals keep to
    chance: float | None = None  # what predictions that know nothing would score
    heading: str | None = None  # of a column, where the label is too long
    follows: str | None = None  # the metric after which tables show it

    @property
    def sign(self) -> int:
        """Return −1 if a lower value is better, and otherwise 1."""
        return -1 if self.better is Better.LOWER else 1


@dataclass(frozen=True)
class Resample:
    """A block of bootstrap resamples."""

    counts: Floats  # how often each row is drawn, [rows, resamples]
    weigh: Callable[[Floats], Weighted | None]

    @cached_property
    def weighted(self) -> Weighted | None:
        """Return the censoring weights of each resample, if the outcome has any."""
        return self.weigh(self.counts)


# A scorer prepares what it can for one table, and returns a function from resamples to one or more metrics by name.
Scores = Callable[[Resample], dict[str, Floats]]
Scorer = Callable[["SurvivalPredictions"], Scores]


@dataclass(frozen=True, kw_only=True)
class SurvivalMetric(Metric):
    """A metric of survival predictions. It is blank for an outcome with a feature that it does not support.

    Metrics that share their work share their `scorer`. One without a scorer has an interval of its own kind.
    """

    scorer: Scorer | None
    supports: frozenset[Feature]
    by_horizon: bool = False
    competing_label: str | None = None
    cause_specific_label: str | None = None  # under competing risks with delayed entry
    interval_label: str | None = None

    @property
    def every_label(self) -> list[str]:
        return list(filter(None, [self.label, self.competing_label, self.cause_specific_label, self.interval_label]))

    def label_for(self, outcome: Outcome) -> str:
        if outcome.last_free is not None:
            return self.interval_label or self.label
        if outcome.competing is None:
            return self.label
        return (self.competing_label if outcome.entry is None else self.cause_specific_label) or self.label

    def blank(self, resamples: int) -> Floats:
        return np.empty((0, resamples)) if self.by_horizon else np.full(resamples, np.nan)
