"""The unit of time, and how people read times in it. Files for programs always keep the data's own unit."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, Self

from survcli.errors import listing

TimeUnit = Literal["hours", "days", "weeks", "months", "years"]
DAYS = {"hours": 1 / 24, "days": 1.0, "weeks": 7.0, "months": 365.25 / 12, "years": 365.25}
LONG_IN_DAYS = 1000
HALF_A_YEAR = 365 / 2  # in days; the default horizons of a long follow-up are its multiples


class TimeScale(NamedTuple):
    """The unit of an axis, or of measured times such as medians. A time in the data's unit is divided by `size`."""

    unit: str | None
    size: float = 1

    @classmethod
    def of(cls, unit: str | None, longest: float) -> Self:
        """Return the scale for times up to `longest`: years for a long follow-up in days, and else the data's unit."""
        return cls("years", DAYS["years"]) if unit == "days" and longest > LONG_IN_DAYS else cls(unit)

    def label(self, name: str = "Time") -> str:
        return f"{name} ({self.unit})" if self.unit else name


def duration(time: float, unit: str | None) -> str:
    """Return the one spelling of a horizon, such as '90 days', or '3 years' for 1,095 days, or 'time 90'.

    Days become years only where they are whole or half years, so that no horizon is rounded.
    """
    if unit is None:
        return f"time {time:g}"
    years = round(2 * time / DAYS["years"]) / 2
    if unit == "days" and years >= 1 and int(365 * years) <= time <= DAYS["years"] * years + 0.75:
        time, unit = years, "years"
    return f"{time:g} {unit.removesuffix('s') if time == 1 else unit}"


def horizon_label(time: float | str, unit: str | None) -> str:
    """Return a horizon where it is evidently a time, as in a column of them, so that a bare number will do."""
    return duration(float(time), unit) if unit else f"{float(time):.10g}"


def durations(times: Iterable[float | str], unit: str | None) -> str:
    """Return a phrase such as '90 days and 1 year'."""
    return listing((duration(float(time), unit) for time in times), 100)
