"""A prediction is what a fitted model says of some patients."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import numpy as np
import pandas as pd
import torch
from scipy.special import exprel

from survcli.arrays import Flags, Floats, Indices
from survcli.errors import InputError
from survcli.losses.base import Loss
from survcli.losses.competing import CompetingRisks
from survcli.outcomes import Feature, Outcome
from survcli.stats.sums import ratio

LOG_TIME_RANGE = (-40.0, 40.0)
BISECTIONS = 50
SIGNIFICANT_DIGITS = 10  # fewer than the bisection finds, so that a step at 450 is reported as 450
NO_ENTRY = f"this model does not support {Feature.ENTRY}.\nAdd data.entry=null."


class Prediction(ABC):
    """Each patient has a risk and a survival curve."""

    @property
    @abstractmethod
    def risk(self) -> Floats:
        """Return a score that is higher for a worse prognosis."""

    @abstractmethod
    def survival(self, times: Floats) -> Floats:
        """Return the probability of being free of every event, [patients, times]."""

    @abstractmethod
    def median(self) -> Floats:
        """Return the first time at which survival is a half or less, or NaN if the curve ends above it."""

    def costs(self, outcome: Outcome) -> Floats:
        """Return each patient's weighted share of the loss, or NaN for a model that has none."""
        return np.full(len(outcome), np.nan)

    def squared_errors(self, outcome: Outcome) -> Floats:
        """Return the terms of EMS, or NaN: (time − predicted mean)², a censored time completed by its residual life."""
        return np.full(len(outcome), np.nan)

    @property
    def causes(self) -> list[str]:
        """Return the labels of the competing causes."""
        return []

    def incidence(self, times: Floats) -> Floats:
        """Return the cumulative incidences, [causes, patients, times], with the event of interest first."""
        return 1 - self.survival(times)[None]

    def after(self, entry: Floats) -> Self:
        """Return the prediction for patients who are known to be free of events at their `entry`."""
        raise InputError(NO_ENTRY)

    def from_start(self) -> Self:
        """Return the prediction that `after` was applied to."""
        return self

    def expected_events(self, outcome: Outcome) -> Floats:
        """Return each row's cumulative hazard of the event of interest, over the time that it is at risk."""
        raise InputError(NO_ENTRY)


@dataclass(frozen=True)
class LossPrediction(Prediction):
    """The risks and curves that a loss makes of a model's outputs."""

    loss: Loss
    outputs: Floats
    strata: pd.Categorical | None
    entry: Floats | None = None

    @cached_property
    def risk(self) -> Floats:
        return self.loss.risk(self.outputs)

    def after(self, entry: Floats) -> Self:
        return replace(self, entry=entry)

    def from_start(self) -> Self:
        return replace(self, entry=None)

    def survival(self, times: Floats) -> Floats:
        return self._survival(times[None])

    def median(self) -> Floats:
        if self.loss.has_steps:
            return self._median_of_steps()
        end = min(self.loss.horizon, np.exp(LOG_TIME_RANGE[1]))
        low, high = (np.full((len(self.outputs), 1), bound) for bound in (LOG_TIME_RANGE[0], np.log(end)))
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            passed = self._survival(np.exp(middle)) <= 0.5
            low, high = np.where(passed, low, middle), np.where(passed, middle, high)
        at_start, at_end = self.survival(np.array([0, end])).T
        digits = 10 ** (SIGNIFICANT_DIGITS - np.ceil(high[:, 0] / np.log(10)))
        found = np.round(np.exp(high[:, 0]) * digits) / digits
        return np.select([at_start <= 0.5, at_end <= 0.5], [0, found], np.nan)

    def costs(self, outcome: Outcome) -> Floats:
        if outcome.last_free is not None and Feature.INTERVAL not in self.loss.supports:  # as of another cohort
            return super().costs(outcome)
        return self.loss.bind(outcome).per_patient(torch.tensor(self.outputs)[None])[0].numpy()

    def squared_errors(self, outcome: Outcome) -> Floats:
        if self.causes or self.start is not None or outcome.entry is not None or outcome.last_free is not None:
            return np.full(len(outcome), np.nan)
        mean = self.loss.residual_life(self.outputs, np.full(len(outcome), -1.0), self.strata)
        completed, censored = np.minimum(outcome.time, self.loss.mean_horizon, dtype=float), ~outcome.event
        if censored.any():
            strata = None if self.strata is None else self.strata[censored]
            completed[censored] += self.loss.residual_life(self.outputs[censored], outcome.time[censored], strata)
        return (completed - mean) ** 2

    def expected_events(self, outcome: Outcome) -> Floats:
        """An event in an interval is expected to have met only a part of its hazard (Farrington 2000)."""
        since_entry = replace(self, entry=outcome.entry)._hazard_since_start
        whole = since_entry(outcome.time[:, None])[:, 0]
        if outcome.last_free is None:
            return whole
        free = since_entry(outcome.last_free[:, None])[:, 0]
        return free + 1 - 1 / exprel(whole - free)

    @property
    def start(self) -> Floats | None:
        """Return the time from which each curve runs. The model knows nothing before the first training entry."""
        if self.entry is not None:
            return self.entry.clip(self.loss.first_entry_)
        return np.full(len(self.outputs), self.loss.first_entry_) if self.loss.first_entry_ else None

    def _median_of_steps(self) -> Floats:
        """Bisect the times at which the curves step down, which takes far fewer turns than bisecting time itself."""
        grid = np.union1d(0, np.asarray(self.loss.knots))
        before = _steps_before(lambda times: self._survival(times[:, None])[:, 0] <= 0.5, grid, len(self.outputs))
        return np.append(grid, np.nan)[before]

    def _survival(self, times: Floats) -> Floats:
        if self.start is None:
            return self.loss.survival(self.outputs, times, self.strata)
        return np.exp(-self._hazard_since_start(times))

    def _hazard_since_start(self, times: Floats) -> Floats:
        hazard, start = self.loss.cumulative_hazard(self.outputs, times, self.strata), self.start
        if start is None:
            return hazard
        return (hazard - self.loss.cumulative_hazard(self.outputs, start[:, None], self.strata)).clip(0)


@dataclass(frozen=True)
class CompetingPrediction(LossPrediction):
    loss: CompetingRisks

    @property
    def causes(self) -> list[str]:
        return self.loss.causes

    def after(self, entry: Floats) -> Self:
        if self.loss.is_subdistribution:  # its hazards are not those of patients who are free of events
            raise InputError(NO_ENTRY)
        return super().after(entry)

    def incidence(self, times: Floats) -> Floats:
        return self.loss.incidence(self.outputs, times, self.strata, self.start)

    def survival(self, times: Floats) -> Floats:
        return (1 - self.incidence(times).sum(0)).clip(0)

    def median(self) -> Floats:
        if self.loss.product_limit_:
            return self.loss.median_of_product_limit(self.outputs, self.strata, self.start)

        def failed_by(times: Floats) -> Floats:
            return self.loss.failed_by(self.outputs, times, self.strata, self.start)

        grid = np.union1d(0, self.loss.knots)
        before = _steps_before(lambda times: failed_by(times) >= 0.5, grid, len(self.outputs))
        step = before.clip(max=len(grid) - 1)
        median, earlier = grid[step], grid[step - 1]
        if not self.loss.has_steps:
            after = failed_by(median)
            share = ratio(after - 0.5, after - failed_by(earlier), otherwise=0)
            median = median - (median - earlier) * share
        return np.where(before < len(grid), median, np.nan)


def _steps_before(has_passed: Callable[[Floats], Flags], grid: Floats, patients: int) -> Indices:
    """Count, by bisection, the times of the grid before the first at which each patient `has_passed` some level."""
    before = np.zeros(patients, np.intp)
    for power in reversed(range(len(grid).bit_length())):
        tried = np.minimum(before + 2**power, len(grid))
        before = np.where(has_passed(grid[tried - 1]), before, tried)
    return before


def prediction_of(
    loss: Loss, outputs: Floats, strata: pd.Categorical | None, entry: Floats | None = None
) -> LossPrediction:
    if loss.competing_causes:
        return CompetingPrediction(cast(CompetingRisks, loss), outputs, strata, entry)
    return LossPrediction(loss, outputs, strata, entry)


def borrowing_rows(loss: Loss, strata: pd.Categorical, entry: Floats | None, time: float | Floats) -> Flags:
    """Flag the rows whose curves, between their entry and a time, borrow from other strata than their own."""
    flags, ends = np.zeros(len(strata), bool), np.broadcast_to(time, len(strata))
    starts = np.full(len(strata), -np.inf) if entry is None else entry
    for own in loss.of_each_cause:
        for name, spans in own.borrowed_spans.items():
            rows = np.asarray(strata == name)
            for first, last in spans:
                flags[rows] |= np.maximum(starts[rows], first) < np.minimum(ends[rows], last)
    return flags
