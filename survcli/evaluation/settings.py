"""The `evaluation` section of the config, and the times at which survival is reported."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat

from survcli.arrays import Floats
from survcli.data.table.reported import Reported
from survcli.errors import InputError
from survcli.outcomes import Outcome
from survcli.settings import Settings
from survcli.stats.bootstrap import default_resamples
from survcli.stats.horizons import still_followed
from survcli.stats.imputed_horizons import NEAR, is_seen
from survcli.stats.risk_sets import number_at_risk
from survcli.time_units import HALF_A_YEAR, TimeScale, duration

HORIZONS = 5
LANDMARKS: dict[str, list[float]] = {
    "hours": [1, 2, 6, 12, 24, 48, 72, 168, 336, 720],
    "days": [1, 2, 3, 7, 14, 30, 60, 90, 180, 365, 730, 1095, 1825, 3650, 5475, 7300],
    "weeks": [1, 2, 4, 8, 12, 26, 52, 104, 156, 260, 520],
    "months": [1, 3, 6, 12, 24, 36, 60, 120, 180, 240],
    "years": [0.25, 0.5, 1, 2, 3, 5, 10, 15, 20],
}
# These values leave something out of the report, which is always possible.
OFF: dict[str, Any] = {"subgroups": (), "comparator": None, "by": None, "refits": 0, "heatmaps": 0}
OFF |= dict.fromkeys(("importance", "effects", "regression_details", "spline_cox"), False)


class Evaluation(Settings):
    times: Annotated[tuple[PositiveFloat, ...], Field(max_length=100)]
    resamples: Annotated[int, Field(ge=20, le=100_000)] | None
    risk_groups: Annotated[int, Field(ge=2, le=10)]
    importance: bool
    seed: NonNegativeInt
    by: str | None = None
    effects: bool = True
    heatmaps: NonNegativeInt = 8
    stage: str | None = None
    regression_details: bool = True
    spline_cox: bool = True
    refits: Annotated[int, Field(ge=0, le=10_000)] | None = None
    anticipated_r2: Annotated[float, Field(gt=0, lt=0.9)] | None = None
    subgroups: Annotated[tuple[str, ...], Field(max_length=20)] = ()
    comparator: str | None = None
    site: str | None = None
    thresholds: Annotated[tuple[Annotated[float, Field(gt=0, lt=1)], ...], Field(max_length=100)] = ()
    landmarks: Annotated[tuple[float, ...], Field(max_length=20)] = ()
    time_unit_: Annotated[str | None, Field(exclude=True)] = None  # the data's, for the sentences
    saves_model_: Annotated[bool, Field(exclude=True)] = False  # If not, it is not refitted for intervals.

    @property
    def reported(self) -> Reported:
        return Reported(self.subgroups, self.comparator, self.site)

    @property
    def switched_off(self) -> list[str]:
        return [name for name, value in OFF.items() if getattr(self, name) == value]

    def resamples_for(self, rows: int) -> int:
        return self.resamples or default_resamples(rows)

    def with_resamples_for(self, rows: int) -> Self:
        """Give the subsets of some rows as many resamples as the whole has, so that together they take no longer."""
        return self.replace(resamples=self.resamples_for(rows))

    def horizons(self, train: Outcome, unit: str | None) -> Floats:
        """Return the user's times, or up to five that span the training events while a tenth remain at risk.

        If a tenth of the rows are censored together at the end of follow-up, that is the last of them.
        """
        if train.outcome_sampled is not None:  # such a sample has no absolute risk at any time
            return np.empty(0)
        if self.times:
            start = 0 if train.entry is None else float(train.entry.min())
            check_times(np.array(self.times), float(train.time.max()), "evaluation.times", start)
            return np.unique(self.times)
        events = train.time[train.event]
        first, last = np.quantile(events, np.array([0.1, 0.95]), method="lower")
        last = min(last, _last_well_followed(train))
        times = np.array([time for time in LANDMARKS.get(unit or "", []) if first <= time <= last], np.float64)
        if len(times) < 3 and TimeScale.of(unit, train.time.max()).unit != unit and last - first > 365:
            times = np.unique(np.floor(HALF_A_YEAR * np.round(2 * round_times(first / 365, last / 365))))
        elif len(times) < 3 and train.entry is not None and first < last:  # as on an age scale
            times = round_times(first, last)
        if train.last_free is not None:
            times = times[is_seen(train, times)]
        if len(times) >= 3:
            times = times[np.linspace(0, len(times) - 1, min(len(times), HORIZONS)).round().astype(int)]
        else:
            spread = np.quantile(np.minimum(events, last), np.linspace(0.1, 0.9, HORIZONS), method="lower")
            times = np.unique([float(f"{time:.3g}") for time in spread])
            if train.last_free is not None and train.entry is None:  # one for each round of visits
                times = times[np.diff(times, append=np.inf) > NEAR / 2 * times]
        end = train.time.max()
        times = times[(times > (0 if train.entry is None else train.entry.min())) & (times < end)]
        if train.entry is None and still_followed(train, np.array([end]))[0] >= len(train) / 10:
            earlier = [time for time in times if duration(time, unit) != duration(end, unit)]  # 1,825 and 1,826 days
            return np.append(earlier[: HORIZONS - 1], end)
        return times


def _last_well_followed(outcome: Outcome) -> float:
    """Return the last time at which a tenth as many rows are at risk as ever are."""
    if outcome.entry is None:
        return float(np.quantile(outcome.time, 0.9, method="lower"))
    times = np.unique(outcome.time[outcome.event])
    at_risk = number_at_risk(outcome, times)
    return float(times[at_risk >= at_risk.max() / 10][-1])


def round_times(start: float, end: float, multiples: Sequence[float] = (1, 2, 2.5, 5, 10)) -> Floats:
    """Return up to seven round times from `start` to `end`, in steps of one of the `multiples` of a power of ten."""
    steps = 10 ** np.floor(np.log10((end - start) / 6)) * np.array(multiples)
    step = steps[np.argmax((end - start) / steps < 7)]
    times = step * np.arange(-(-start // step), end // step + 1)
    return np.array([float(f"{time + 0:.12g}") for time in times])  # 0.3, and not 3 × 0.1


def check_times(times: Floats, follow_up: float, asked_by: str, first_entry: float = 0) -> None:
    if not (times >= 0).all():
        raise InputError(f"{asked_by} holds a time that is negative or no number.\nGive numbers such as 365 and 730.")
    if first_entry and (times <= first_entry).any():
        raise InputError(
            f"{asked_by} asks for {times.min():g}, but no training row is at risk until after {first_entry:g}.\n"
            "Give times on the scale of the time column, such as ages, and not times since entry."
        )
    if len(times) and times.max() > follow_up:
        raise InputError(
            f"{asked_by} asks for {times.max():g}, but the training rows' follow-up ends at {follow_up:g}.\n"
            "Give times inside the follow-up, in the unit of the time column."
        )
