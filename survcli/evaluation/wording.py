"""Phrases that the reports of every kind of outcome share."""

from collections.abc import Iterable

from survcli.data.table.dates import DAYS
from survcli.errors import listing

MOST_DIGITS = 6
OPTIMISTIC = "; no patients were kept for testing, so this is optimistic."


def interval(
    value: float, lower: float, upper: float, digits: int = 3, against: float | None = None, signed: bool = False
) -> str:
    """Return an estimate in the form '0.712 (95% CI 0.655 to 0.768)'.

    It gets more than `digits` decimals if its bounds would look equal. So it does if it is compared `against` a
    value, such as 0 for a difference, and a bound that excludes that value would look equal to it.
    """
    apart = [(lower, upper)] if lower < upper else []
    if against is not None and (lower > against or upper < against):
        apart += [(lower, against), (upper, against)]
    while digits < MOST_DIGITS and any(round(one, digits) == round(other, digits) for one, other in apart):
        digits += 1
    sign = "+" if signed else ""
    shown = (f"{each:{sign}z.{digits}f}" if abs(each) < 1e7 else f"{each:{sign}.2g}" for each in (value, lower, upper))
    return "{} (95% CI {} to {})".format(*shown)


def duration(time: float, unit: str | None) -> str:
    """Return a phrase such as '90 days', or '3 years' for 1,095 days. Without a unit it is 'time 90'."""
    if unit is None:
        return f"time {time:g}"
    years = round(time / DAYS["years"])
    if unit == "days" and years and 365 * years <= time <= DAYS["years"] * years + 0.75:
        time, unit = years, "years"
    return f"{time:g} {unit.removesuffix('s') if time == 1 else unit}"


def durations(times: Iterable[float | str], unit: str | None) -> str:
    """Return a phrase such as '90 days and 1 year'."""
    return listing((duration(float(time), unit) for time in times), 100)


def no_such_column(name: str) -> str:
    return f'These patients have no column "{name}", so the report leaves out what the run showed by it.'
