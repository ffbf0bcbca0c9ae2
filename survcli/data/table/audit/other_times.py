"""Is a column another endpoint's time? Two endpoints of a patient often end on the same day, whatever their units."""

from dataclasses import dataclass
from itertools import permutations

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from survcli.arrays import Flags, Floats
from survcli.outcomes import Outcome

DAYS_PER_UNIT = np.array([1 / 24, 1, 7, 365.25 / 12, 365.25])  # hours to years
FACTORS = np.unique(np.divide.outer(DAYS_PER_UNIT, DAYS_PER_UNIT))
SLACK = 0.02  # of the time, for the ways in which people convert units
MIN_DISTINCT = 5
MIN_EXCESS = 0.08  # the share of the patients who must agree, beyond chance
SIGNIFICANT = 1e-8
COLUMNS_TO_PAIR = 40


@dataclass(frozen=True)
class OtherTime:
    """This is how a column relates to the outcome's time, once both are in one unit."""

    same: Flags  # the rows in which the two agree
    later: Flags  # the rows in which it is the longer, by however little if they have one unit
    is_later: bool  # whether it is usually the longer where they differ
    coincides: bool  # whether they agree far more often than they nearly agree; if not, one only bounds the other


def as_other_time(column: Floats, times: Floats) -> OtherTime | None:
    """Return how a column relates to the time, if it does so in a way that no baseline covariate can."""
    rows = np.flatnonzero(column >= 0)
    x, time = column[rows], times[rows]
    if len(np.unique(x)) < MIN_DISTINCT or 10 * (column < 0).sum() > len(rows):
        return None
    positive = (x > 0) & (time > 0)
    usual = (
        np.quantile(x[positive] / time[positive], [0.1, 0.5, 0.9], method="lower") if positive.any() else np.empty(0)
    )
    factors = np.append(FACTORS, usual)[:, None]
    converted = factors * time
    tolerance = np.maximum(_resolution(x), factors * _resolution(time)) + SLACK * converted + 1e-12
    # In one unit the two should be equal, and a tolerance would only let chance in.
    converted, tolerance = np.vstack([time, converted]), np.vstack([1e-6 * (1 + time), tolerance])
    distance = (x - converted) / tolerance
    ordered = np.sort(x)
    below, not_above = (
        np.searchsorted(ordered, converted - tolerance),
        np.searchsorted(ordered, converted + tolerance, "right"),
    )

    zeros = int((x == 0).sum())
    best = _coinciding(x, time, distance, (not_above - np.maximum(below, zeros)).clip(0) / max(len(x) - zeros, 1))
    coincides = best is not None
    if best is None:
        known = slice(0, len(FACTORS) + 1)
        chances = below[known] / len(x), 1 - not_above[known] / len(x)
        # The time of an event is blank for those who never had it, so blanks make a bound more believable.
        best = _bounding(x, converted[known], distance[known], *chances, 12 if len(x) > 0.9 * len(column) else 6)
    if best is None:
        return None
    same, later = np.zeros((2, len(column)), bool)
    same[rows] = np.abs(distance[best]) <= 1
    is_exact = (np.abs(distance[0]) <= 1).sum() >= 0.8 * same.sum() > 0
    later[rows] = distance[0 if is_exact else best] > 1
    return OtherTime(same, later, bool((distance[best] > 1).sum() > (distance[best] < -1).sum()), coincides)


def pairs_that_give_the_time(table: pd.DataFrame, outcome: Outcome) -> dict[str, str]:
    """Return the columns that give the time when another is subtracted or divided out, each with that other.

    Age at death less age at diagnosis is one such pair, and a total dose over a daily dose is another.
    """
    columns = {name: column.to_numpy(float) for name, column in table.select_dtypes("number").items()}
    names = [name for name, column in columns.items() if len(pd.unique(column)) >= MIN_DISTINCT][:COLUMNS_TO_PAIR]
    if len(names) < 2 or len(outcome) < 30:
        return {}
    matrix, found = np.column_stack([*(columns[name] for name in names), outcome.time]), {}
    logs = np.log(np.where(matrix > 0, matrix, np.nan))
    for scaled, least in ((matrix, 0.75), (logs, 0.98)):
        covariance = pd.DataFrame(scaled).cov(min_periods=30).to_numpy()
        with_time, variance = covariance[-1, :-1], np.diag(covariance)
        spread = np.add.outer(variance[:-1], variance[:-1]) - 2 * covariance[:-1, :-1]
        with np.errstate(invalid="ignore", divide="ignore"):
            spread = np.where(spread > 1e-9 * variance[:-1], spread, np.nan)  # two copies of a column give nothing
            correlation = np.subtract.outer(with_time, with_time) / np.sqrt(spread * variance[-1])
            alone = np.abs(with_time) / np.sqrt(variance[:-1] * variance[-1])
        for first, second in permutations(range(len(names)), 2):
            if (
                not correlation[first, second] > least
                or max(alone[first], alone[second]) > correlation[first, second] - 0.01
            ):
                continue
            if scaled is logs:
                leak, other = (first, second) if alone[first] >= alone[second] else (second, first)
                found[names[leak]] = names[other]
            elif _is_the_time(matrix[:, first] - matrix[:, second], outcome):
                found[names[first]] = names[second]
    return found


def _is_the_time(difference: Floats, outcome: Outcome) -> bool:
    """Return whether a difference is the time in some unit, apart from the rounding of both its terms."""
    known, difference = ~np.isnan(difference), difference.round(6)
    converted = FACTORS[:, None] * outcome.time[known]
    close = np.abs(difference[known] - converted) <= 1.1 * _resolution(difference[known]) + SLACK * converted
    related = as_other_time(difference, outcome.time)
    return bool(close.mean(1).max() > 0.9 or (related and related.coincides))


def _coinciding(x: Floats, time: Floats, distance: Floats, chance: Floats) -> int | None:
    """Return the unit in which the column has a spike at the time, if there is one.

    The arrays are [units, rows]: the distance in tolerances, and the chance that another row's value would agree.
    """
    # Where many patients leave on the last day, agreeing with that day says little.
    times, counts = np.unique(time, return_counts=True)
    rows = time != times[counts.argmax()] if counts.max() > len(time) / 10 else np.ones(len(time), bool)
    rows &= x > 0  # in a coarse unit, a zero agrees with every short time
    if rows.sum() < 2 * MIN_DISTINCT:
        return None
    apart, x = np.abs(distance[:, rows]), x[rows]
    agreeing, by_chance = (apart <= 1).mean(1), chance[:, rows].mean(1)
    nearly = ((apart > 1) & (apart <= 3)).mean(1) / 2
    nearly[0] = (np.abs(x - time[rows]) == _resolution(x)).mean() / 2 if _resolution(x) else 0
    expected = np.maximum(np.maximum(by_chance, nearly), 0.5 / len(x))
    excess = (agreeing - expected) / np.maximum(1 - expected, 1e-9)
    is_spike = (agreeing >= 3 * nearly) & (excess >= MIN_EXCESS) & ((agreeing >= 3 * by_chance) | (excess >= 0.4))
    is_spike &= bdtrc(np.maximum(np.round(agreeing * len(x)) - 1, 0), len(x), expected) < SIGNIFICANT
    units = [unit for unit in np.flatnonzero(is_spike) if len(np.unique(x[apart[unit] <= 1])) >= MIN_DISTINCT - 1]
    return int(max(units, key=excess.__getitem__)) if units else None


def _bounding(x: Floats, converted: Floats, distance: Floats, below: Floats, above: Floats, least: int) -> int | None:
    """Return the unit in which the column comes up to the time, but crosses it far less often than by chance.

    `below` and `above` are each row's chance of a crossing, and `least` is how many chance must have given.
    """
    for crossing, by_chance, near in (
        (distance > 1, above, x > 0.7 * converted),
        (distance < -1, below, x < 1.4 * converted),
    ):
        expected = by_chance.sum(1)
        is_bound = (
            (crossing.sum(1) <= 0.03 * expected) & (expected >= least * max(1, len(x) / 200)) & (near.mean(1) >= 0.1)
        )
        if is_bound.any():
            return int(np.argmax(is_bound * expected))
    return None


def _resolution(numbers: Floats) -> float:
    """Return the step to which numbers were rounded, or 0 if they have more than two decimals."""
    for step in (1, 0.5, 0.1, 0.01):
        if (np.abs(numbers / step - np.round(numbers / step)) < 1e-4).all():
            return step
    return 0
