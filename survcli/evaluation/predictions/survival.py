"""Predictions of survival, whether a run's or another tool's.

Where censoring follows the covariates, the table has the column `censoring_risk`, and every censoring weight follows
that. It comes from no model, so all the models of one cohort share it. A table without it is tested by its own risks.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

from survcli.arrays import Flags, Floats, Indices
from survcli.data.table.predictions import (
    INCIDENCE_COLUMN,
    SURVIVAL_COLUMN,
    columns_by_time,
    incidence_columns,
    numbers_in,
    survival_columns,
)
from survcli.evaluation.calibration import SmoothCalibration
from survcli.evaluation.censoring import CENSORING_RISK, CensoringModel, some_rows
from survcli.evaluation.estimand import Estimand
from survcli.evaluation.metrics import SURVIVAL_METRICS
from survcli.evaluation.metrics.base import Resample
from survcli.evaluation.predictions.base import Predictions
from survcli.outcomes import FROM_TIME_ZERO, Feature, Outcome
from survcli.stats.bootstrap import ENOUGH_FOR_PERCENTILES, Statistics
from survcli.stats.calibration import log_hazards
from survcli.stats.curves import FEW_AT_RISK
from survcli.stats.horizons import AtHorizons, Horizons, Weighted, followed
from survcli.stats.imputed_horizons import ImputedHorizons, is_seen
from survcli.stats.sums import risk_ranks

PATIENTS_PER_PART = 5000
FEWEST_PER_PART = 100  # of the events by the first horizon, of those followed to the last, and of a stratum's rows


def are_of_survival(rows: pd.DataFrame) -> bool:
    """Tell a run's survival predictions from the others, which can be scored only with their model's classes."""
    return "risk_group" in rows


@dataclass(frozen=True, eq=False)
class SurvivalPredictions(Predictions):
    ems_horizon: float | None = None  # to which the predicted mean times are restricted
    fixed_times: Floats | None = None  # the horizons to score, in place of those that these patients reach
    fixed_tau: float | None = None  # the time up to which Uno's C counts events, in place of the last horizon
    share: float = 1.0  # of the cohort that these rows stand for, if they are a `part` of it

    shown: ClassVar = tuple(SURVIVAL_METRICS)
    compared: ClassVar = ("c_index", "uno_c", "ibs", "cost")

    @cached_property
    def outcome(self) -> Outcome:
        """Return the follow-up. Its strata are the groups within which risks compare."""
        return replace(Outcome.from_frame(self.rows), strata=self.comparable_groups)

    @property
    def features(self) -> list[Feature]:
        return self.outcome.features

    @property
    def outcome_columns(self) -> list[str]:
        return ["time", "event", *(name for name in ("competing", "entry", "weight", "last_free") if name in self.rows)]

    @property
    def event_count(self) -> int:
        return int(self.outcome.event.sum())

    @property
    def patients(self) -> Indices:
        """Number the patients, for the variance of curves and tests. In plain survival data, each row counts as one."""
        if {Feature.ENTRY, Feature.WEIGHTS, Feature.COMPETING}.isdisjoint(self.features):
            return np.arange(len(self))
        return self.patient_codes

    @property
    def estimand(self) -> Estimand:
        return Estimand.of(self.outcome, self.patients)

    @property
    def labels(self) -> dict[str, str]:
        return {name: metric.label_for(self.outcome) for name, metric in SURVIVAL_METRICS.items()}

    @property
    def risk(self) -> Floats:
        return self.rows["risk"].to_numpy(float)

    @property
    def costs(self) -> Floats | None:
        costs = self.column("cost")
        return None if costs is None or np.isnan(costs).all() else costs

    @property
    def squared_errors(self) -> Floats | None:
        return self.column("squared_error")

    @property
    def expected_events(self) -> Floats | None:
        return self.column("expected_events")

    @property
    def has_recommendations(self) -> bool:
        return "recommended" in self.rows

    @cached_property
    def times(self) -> Floats:
        """Return the times at which the table gives the probability of the event."""
        pattern = SURVIVAL_COLUMN if self.outcome.competing is None else INCIDENCE_COLUMN
        return np.array(list(columns_by_time(self.rows, pattern)))

    @cached_property
    def scored_times(self) -> Floats:
        """Return the horizons through which more than a handful of these patients are followed."""
        if self.fixed_times is not None:
            return self.fixed_times
        times = followed(self.outcome, self.times, FEW_AT_RISK) if self.has_horizons else np.empty(0)
        return times if self.outcome.last_free is None else times[is_seen(self.outcome, times)]

    @property
    def uno_tau(self) -> float:
        """Return the time up to which Uno's C counts events."""
        return self.fixed_tau or max(self.scored_times.tolist(), default=np.inf)

    def scored_on(self, times: Floats, tau: float | None = None) -> Self:
        """Return a copy that is scored at these horizons, as is any subset of it."""
        return replace(self, fixed_times=times, fixed_tau=tau)

    @property
    def has_censoring_weights(self) -> bool:
        return FROM_TIME_ZERO.issuperset(self.features)

    @property
    def has_horizons(self) -> bool:
        return self.outcome.entry is None

    @cached_property
    def horizons(self) -> Horizons:
        return Horizons(self.outcome, self.scored_times)

    @cached_property
    def at_horizons(self) -> AtHorizons:
        """Return the `horizons`, or under interval censoring what takes the place of their censoring weights."""
        if self.outcome.last_free is None:
            return self.horizons
        survival = 1 - self.probabilities(self.times)
        return ImputedHorizons(self.outcome, self.scored_times, survival, self.times, self.share)

    def probabilities(self, times: Floats) -> Floats:
        """Return the predicted probability of the event of interest by each time, [rows, times]."""
        if self.outcome.competing is None:
            return 1 - numbers_in(self.rows, survival_columns(times))
        return numbers_in(self.rows, incidence_columns(times))

    def log_hazards(self, times: Floats) -> Floats:
        """Return log(−log(1 − F)), [rows, times]. Survival is taken as it is stored, to keep its smallest values."""
        with np.errstate(divide="ignore"):
            if self.outcome.competing is None:
                hazards = -np.log(numbers_in(self.rows, survival_columns(times)).clip(0, 1))
            else:
                hazards = -np.log1p(-self.probabilities(times).clip(0, 1))
        return np.array([log_hazards(column) for column in hazards.T]).reshape(len(times), len(self)).T

    def ranks_at(self, time: float) -> Indices:
        """Rank the probabilities of the event by a time. The risk breaks their ties, as where a curve is flat at 1."""
        if time not in self._ranks:
            ranks = risk_ranks(self.probabilities(np.array([time]))[:, 0])
            if ranks.max(initial=0) + 1 < len(self):
                ranks = np.unique(ranks * len(self) + self._risk_ranks, return_inverse=True)[1]
            self._ranks[time] = ranks
        return self._ranks[time]

    @cached_property
    def _ranks(self) -> dict[float, Indices]:
        return {}

    @cached_property
    def _risk_ranks(self) -> Indices:
        return risk_ranks(self.risk)

    def ranked_by(self, score: Floats) -> Self:
        """Return a copy in which a score takes the place of the risk at every horizon. Only its ranking has meaning."""
        if self.outcome.last_free is not None:  # `ImputedHorizons` needs curves, and any of this order will do
            hazard = np.exp(ndtri((pd.Series(score).rank().to_numpy() - 0.5) / len(score)))
            curves = (np.exp(-hazard * time / self.times[-1]) for time in self.times)
            return self.assign(risk=score, **dict(zip(survival_columns(self.times), curves, strict=True)))
        incidences = dict.fromkeys(incidence_columns(self.times), score)
        return self.assign(risk=score, **incidences, **dict.fromkeys(survival_columns(self.times), -score))

    @cached_property
    def calibration(self) -> SmoothCalibration:
        return SmoothCalibration(self)

    def statistics(self, names: Collection[str] = ()) -> Statistics:
        asked = [metric for name, metric in SURVIVAL_METRICS.items() if metric.scorer and (name in names or not names)]
        unsupported = [metric for metric in asked if not metric.supports.issuperset(self.features)]
        scorers = dict.fromkeys(metric.scorer for metric in asked if metric not in unsupported)
        prepared = [scorer(self) for scorer in scorers if scorer]

        def weigh(counts: Floats) -> Weighted | None:
            return self.at_horizons.weigh(counts) if self.has_horizons else None

        def compute(counts: Floats) -> dict[str, Floats]:
            drawn = Resample(counts, weigh)
            found = {metric.name: metric.blank(counts.shape[1]) for metric in unsupported}
            for scores in prepared:
                found |= scores(drawn)
            return {metric.name: found[metric.name] for metric in asked if metric.name in found}

        return compute

    def part_count(self, resamples: int) -> int:
        """Each part must be a large sample at every horizon."""
        if resamples >= ENOUGH_FOR_PERCENTILES or len(self) < 2 * PATIENTS_PER_PART:
            return 1
        by_size, by_information = (self.units.max() + 1) / PATIENTS_PER_PART, self._fewest / FEWEST_PER_PART
        return max(1, int(min(by_size, by_information)))

    @property
    def is_large_sample(self) -> bool:
        """Return whether there are so many patients, cases and controls that every estimate is about normal."""
        return bool(self.units.max() + 1 >= PATIENTS_PER_PART and self._fewest >= FEWEST_PER_PART)

    @cached_property
    def _fewest(self) -> float:
        """Return the least of the cases by the first horizon, the controls at the last, and a stratum's mean size."""
        outcome, units, times = self.outcome, self.units, self.scored_times

        def effective(rows: Flags) -> float:
            """Return Kish's number of equal units that are as informative as these rows."""
            weights = np.bincount(units[rows], outcome.weights[rows])
            return weights.sum() ** 2 / (weights @ weights) if rows.any() else 0

        first, last = (times[0], times[-1]) if len(times) else (np.inf, -np.inf)
        cases, controls = effective(outcome.event & (outcome.time <= first)), effective(outcome.free_until >= last)
        per_stratum = len(outcome) / (outcome.stratum_codes.max() + 1)
        return min(cases, controls, per_stratum)

    def part(self, rows: Indices, count: float) -> Self:
        part = replace(self.scored_on(self.scored_times, self.fixed_tau)[rows], share=self.share / count)
        return part if part.costs is None else part.assign(cost=count * part.costs)  # the cost is a sum

    @classmethod
    def sharing_weights(cls, models: Sequence[Self]) -> list[Self]:
        """The weights follow the covariates if any table says how, and otherwise the risks, if censoring does."""
        given = [each.column(CENSORING_RISK) for each in models]
        known = [column for column in given if column is not None and not np.isnan(column).any()]
        if known:
            column = known[0] if all(np.array_equal(each, known[0]) for each in known) else np.mean(known, 0)
            return [each.assign(**{CENSORING_RISK: column}) for each in models]
        models = [replace(each, rows=each.rows.drop(columns=CENSORING_RISK, errors="ignore")) for each in models]
        first, times = models[0], np.concatenate([each.scored_times for each in models])
        # A model has seen its training patients' events, so its risks there would seem to foretell censoring.
        is_training = "split" in first.rows and (first.rows["split"] == "train").all()
        if not len(times) or is_training or not first.has_censoring_weights:
            return list(models)

        def markers(rows: Indices | slice) -> pd.DataFrame:
            found = pd.DataFrame(np.column_stack([each._markers(rows) for each in models])).rename(columns=str)
            return (
                found if first.strata is None else found.assign(stratum=pd.Categorical(first.strata.astype(str))[rows])
            )

        rows = some_rows(len(first), 1)
        censoring = CensoringModel.of(markers(rows), replace(first.outcome, strata=None)[rows], times.max())
        if not len(censoring.coef):
            return list(models)
        columns = censoring.columns(markers(slice(None)))
        return [each.assign(**columns) for each in models]

    def _markers(self, rows: Indices | slice) -> Floats:
        """Return the normal scores of the risk, and of the first and last probabilities where they rank otherwise."""
        times, sample = self.scored_times, some_rows(len(self), 1)
        kept, seen = list[Floats](), list[Floats]()
        for marker in (self.risk, *self.probabilities(np.union1d(times[:1], times[-1:])).T):
            distinct, rank, counts = np.unique(marker[sample], return_inverse=True, return_counts=True)
            scores = ndtri((counts.cumsum() - counts / 2) / len(sample))
            if all(np.abs(scores[rank] - other).mean() > 0.01 for other in seen):
                seen.append(scores[rank])
                kept.append(np.interp(marker[rows], distinct, scores))
        return np.column_stack(kept)
