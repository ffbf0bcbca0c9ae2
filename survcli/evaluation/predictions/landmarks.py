"""Predictions from visits, which are scored in each window after each landmark.

The table has a column for each model, landmark and window. It holds the probability of the event within the window, for
a patient who is at risk at the landmark. Each such patient has the value on the row of their last visit at or before
the landmark. All other rows are blank.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from survcli.arrays import Floats, Indices
from survcli.data.table.predictions import incidence_columns, survival_columns, time_key
from survcli.errors import InputError, listing
from survcli.evaluation.censoring import CENSORING_RISK
from survcli.evaluation.predictions.base import Predictions
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.outcomes import Feature, Outcome
from survcli.stats.bootstrap import Statistics
from survcli.stats.landmarks import last_visits
from survcli.time_units import horizon_label

FEWEST = 5  # events within a window, and patients followed beyond it
IN_WINDOWS = ("auc", "brier", "brier_km", "c_index", "observed_expected")
NETWORK_COLUMN = re.compile(r"landmark_(-?[\d.]+)_F_([\d.]+)")
MOST_NAMED = 100


class Window(NamedTuple):
    """A window runs for `length` from its `landmark`."""

    landmark: float
    length: float

    @property
    def network_column(self) -> str:
        return f"landmark_{time_key(self.landmark)}_F_{time_key(self.length)}"

    @property
    def cox_column(self) -> str:
        return f"landmark_{time_key(self.landmark)}_cox_F_{time_key(self.length)}"


def censoring_column(landmark: float) -> str:
    """Name the column that the censoring weights follow after a landmark. It is absent if they follow no covariate."""
    return f"landmark_{time_key(landmark)}_censoring_risk"


@dataclass(frozen=True, eq=False)
class AtRisk:
    """The patients at risk at a window's landmark. Each is represented by their last visit until then."""

    window: Window
    places: Indices  # of those visits among all the rows
    rows: pd.DataFrame

    @property
    def time(self) -> pd.Series:
        return self.rows["time"] - self.window.landmark

    @property
    def event(self) -> pd.Series:
        """Flag the events within the window. Later ones count as censored, so that C too is that of the window."""
        return (self.rows["event"] == 1) & (self.time <= self.window.length)

    @property
    def obstacle(self) -> str:
        """Say why the window cannot be scored, or return an empty string if it can."""
        if self.event.sum() < FEWEST:
            return f"fewer than {FEWEST} events"
        if (self.time > self.window.length).sum() < FEWEST:
            return f"fewer than {FEWEST} patients followed to the end"
        if self.rows[self.window.network_column].isna().any():
            return "too few events or too little follow-up in training"
        return ""

    @cached_property
    def models(self) -> list[SurvivalPredictions]:
        """Return the network's predictions as those of a table, and then any of the Cox model."""
        times, window = np.array([self.window.length]), self.window
        common = self.rows.rename(columns={censoring_column(window.landmark): CENSORING_RISK})
        common = common.filter(["fold", "competing", CENSORING_RISK]).assign(time=self.time, event=self.event)
        tables = []
        for _, risk in self.rows.filter([window.network_column, window.cox_column]).astype(float).items():
            curve = {survival_columns(times)[0]: 1 - risk}
            if "competing" in common:
                curve = {incidence_columns(times)[0]: risk}
            if risk.notna().all():
                tables.append(SurvivalPredictions(common.assign(risk=risk, **curve)))
        return tables

    @cached_property
    def weighted_models(self) -> list[SurvivalPredictions]:
        """Return the `models` with shared weights, which follow their risks if no covariate shows censoring."""
        return SurvivalPredictions.sharing_weights(self.models)


class LandmarkPredictions(Predictions):
    shown: ClassVar = ("mean_auc", "mean_c_index", "mean_brier", "mean_brier_km", "cost")
    compared: ClassVar = shown[:3]

    @property
    def features(self) -> list[Feature]:
        return Outcome.from_frame(self.rows).features

    @property
    def outcome_columns(self) -> list[str]:
        return ["visit", "time", "event", *(["competing"] if Feature.COMPETING in self.features else [])]

    @cached_property
    def windows(self) -> list[AtRisk]:
        """Return the windows that the table has columns for, by landmark and then by length."""
        matches, found = filter(None, map(NETWORK_COLUMN.fullmatch, self.rows)), []
        visit, time = self.rows["visit"].to_numpy(float), self.rows["time"].to_numpy(float)
        for window in sorted(Window(float(match[1]), float(match[2])) for match in matches):
            places = last_visits(visit, time, self.patient_codes, window.landmark)
            found.append(AtRisk(window, places, self.rows.iloc[places]))
        return found

    @property
    def scored_windows(self) -> list[AtRisk]:
        return [each for each in self.windows if not each.obstacle]

    def statistics_of(self, models: Sequence[SurvivalPredictions]) -> Statistics:
        """Return each metric in each scored window, [windows, resamples], and its mean. Each window has a model."""
        windows = [
            (each.places, model.scored_on(np.array([each.window.length])).statistics(IN_WINDOWS))
            for each, model in zip(self.scored_windows, models, strict=True)
        ]

        def compute(weights: Floats) -> dict[str, Floats]:
            scores = [statistics(weights[places]) for places, statistics in windows]
            found = {name: np.array([each[name].ravel() for each in scores]) for name in IN_WINDOWS if scores}
            return found | {f"mean_{name}": values.mean(0) for name, values in found.items()}

        return compute

    def statistics(self, names: Collection[str] = ()) -> Statistics:
        """Runs and folds are compared under weights that follow no model's risks."""
        return self.statistics_of([each.models[0] for each in self.scored_windows])

    def scored_at(self) -> str:
        if not self.scored_windows:
            raise InputError("no landmark has enough events among these test patients.\nCompare on more of them.")
        return named_windows(each.window for each in self.scored_windows)

    @classmethod
    def sharing_weights(cls, models: Sequence[Self]) -> list[Self]:
        shared = pd.concat([each.rows.filter(like=CENSORING_RISK) for each in models]).groupby(level=0).mean()
        return [each.assign(**shared) for each in models]


def named_windows(windows: Iterable[tuple[float, float]], unit: str | None = None) -> str:
    """Return a phrase such as '1 year and 2 years after landmark 0 days; 1 year after landmark 2 years'."""
    lengths = defaultdict(list)
    for landmark, length in windows:
        lengths[horizon_label(landmark, unit)].append(horizon_label(length, unit))
    return "; ".join(f"{listing(own, MOST_NAMED)} after landmark {landmark}" for landmark, own in lengths.items())
