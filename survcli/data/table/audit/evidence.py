"""The measures of how a column is tied to the outcome. What a tie means is decided elsewhere.

An honest risk factor can have a value that only the events have: everyone who has it may die. But then they die early.
So a group is judged by how many patients of the other status it should have had, given how long it was followed.
"""

import math
import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from survcli.arrays import Flags, Floats, Indices
from survcli.data.table.names import ENDPOINTS, mentions
from survcli.data.table.numbers import by_chunks, widened
from survcli.outcomes import Outcome

MAX_RANK_CORRELATION = 0.99
SAME = 1 - 1e-9
# With less than this, an honest covariate can match the outcome by chance.
MIN_ROWS = 20
MIN_OF_EACH_STATUS = 5
MIN_ROWS_PER_LEVEL = 5
CLEAR = 12  # so many expected, and none seen, has a chance of 6 in a million
SLIPS = 0.03  # of the expected number, which may be seen all the same
MAX_STATUS_LEVELS = 4
MAX_BANDS = 10
ROWS_OF_EACH_STATUS = 2500  # a sample of this size shows any leak that matters
COLUMNS_TO_EXAMINE = 100

DAYS_PER_UNIT = np.array([1 / 24, 1, 7, 365.25 / 12, 365.25])  # hours to years
FACTORS = np.unique(np.divide.outer(DAYS_PER_UNIT, DAYS_PER_UNIT))
SLACK = 0.02  # of the time, for the ways in which people convert units
MIN_DISTINCT = 5
MIN_EXCESS = 0.08  # the share of the patients who must agree, beyond chance
SIGNIFICANT_SPIKE = 1e-8
COLUMNS_TO_PAIR = 40


@dataclass(frozen=True)
class OtherTime:
    """How a column relates to the outcome's time, once both are in one unit."""

    same: Flags  # the rows in which the two agree
    later: Flags  # the rows in which it is the longer, by however little if they have one unit
    is_later: bool  # whether it is usually the longer where they differ
    coincides: bool  # whether they agree far more often than they nearly agree; if not, one only bounds the other


class Evidence:
    """A sample of the rows and the columns, with the measures of how each column is tied to the outcome."""

    def __init__(self, table: pd.DataFrame, outcome: Outcome) -> None:
        rows = sample_rows(outcome.event)
        table, outcome = table.iloc[rows] if len(rows) < len(table) else table, outcome[rows]
        table = table[most_related(table, outcome)]
        self.table, self.outcome = table, outcome
        # The events (True) and the censorings (False) that each row would have at the cohort's average rates.
        self.expected = {status: self._cumulative_hazard(outcome.event == status) for status in (True, False)}
        self.numbers: dict[str, Floats] = {name: as_numbers(column) for name, column in table.items()}
        self.codes: dict[str, Indices] = {name: pd.factorize(each)[0] for name, each in self.numbers.items()}
        self.categories = {name: list(each.cat.categories) for name, each in table.select_dtypes("category").items()}
        self.statuses = [name for name, codes in self.codes.items() if 1 <= codes.max() < MAX_STATUS_LEVELS]
        self.time_scales = [outcome]
        if outcome.entry is not None:  # the time since entry gives the outcome away too
            self.time_scales.append(replace(outcome, time=outcome.exposure.round(9), entry=None))

    def may_be_a_time(self, name: str) -> bool:
        """Return whether a column holds numbers, other than the entry over again, which is known from the start."""
        entry, numbers = self.outcome.entry, self.numbers[name]
        if name in self.categories:
            return False
        if entry is None or not follows_time(numbers, entry):
            return True
        return abs(rank_correlation(numbers, self.outcome.time)) > abs(rank_correlation(numbers, entry))

    def follows_time(self, name: str) -> bool:
        return self.may_be_a_time(name) and any(
            follows_time(self.numbers[name], outcome.time) for outcome in self.time_scales
        )

    def divides_the_events(self, name: str) -> bool:
        return 1 <= self.codes[name].max() < MAX_BANDS and divides_the_events(self.codes[name], self.outcome)

    def orders_the_events(self, numbers: Floats) -> bool:
        """Return whether some numbers tell how soon an event comes, as a risk factor does and the sampling does not."""
        event = self.outcome.event
        return bool(abs(rank_correlation(numbers[event], self.outcome.time[event])) * np.sqrt(event.sum()) > 3)

    def mentions(self, pattern: re.Pattern[str], name: str) -> bool:
        """Return whether the pattern occurs in a column's name, or in one of its first labels."""
        return any(mentions(pattern, text) for text in [name, *self.categories.get(name, [])[:MAX_STATUS_LEVELS]])

    def marks(self, name: str) -> list[Flags]:
        """Return the groups that a column tells apart: its filled rows, and each of its values if it has few."""
        codes = self.codes[name]
        return [codes >= 0, *(codes == code for code in range(codes.max() + 1) if name in self.statuses)]

    def goes_with_the_outcome(self, name: str) -> bool:
        """Return whether a status goes with the event, or a number with the time, as a strong risk factor may too."""
        if name not in self.statuses:
            return self.may_be_a_time(name) and rank_correlation(self.numbers[name], self.outcome.time) > 0.4
        least = max(0.12, 3 / np.sqrt(len(self.outcome)))
        return any(abs(rank_correlation(mark, self.outcome.event)) > least for mark in self.marks(name))

    def lacks(self, group: Flags, events: bool, clear: float = CLEAR) -> bool:
        """Return whether a group has next to no events, or next to no censorings, where it should have many."""
        expected = self.expected[events][group].sum()
        return bool(expected >= clear and (self.outcome.event[group] == events).sum() <= SLIPS * expected)

    def is_pure(self, group: Flags, events: bool) -> bool:
        """Return whether a group is all events, or all censored, and too large to be so by chance alone."""
        alike = self.outcome.event == events
        if not alike[group].all():
            return False
        drawn = np.arange(group.sum())
        return bool(np.log((alike.sum() - drawn) / (len(alike) - drawn)).sum() < -CLEAR)

    def only_survivors(self, group: Flags) -> bool:
        """Return whether a group has next to no one who left early, as when it takes a later visit to be in it."""
        time = self.outcome.exposure
        early = time < np.quantile(time[group], 0.01, method="lower")
        lost = (early & self.outcome.event).sum() * group.mean()
        return bool(lost >= CLEAR and 5 * (early & ~group).sum() >= (~group).sum())

    def _cumulative_hazard(self, happened: Flags) -> Floats:
        times, at = np.unique(self.outcome.time, return_inverse=True)
        entry = self.outcome.entry
        entered = np.zeros_like(at) if entry is None else np.searchsorted(times, entry, "right")
        at_risk = np.bincount(entered, minlength=len(times)).cumsum() - np.append(0, np.bincount(at).cumsum()[:-1])
        hazard = np.append(0, (np.bincount(at, happened) / at_risk).cumsum())
        return hazard[at + 1] - hazard[entered]

    @cached_property
    def other_times(self) -> dict[str, OtherTime]:
        """Return the columns that relate to the time as no baseline covariate can."""
        times = {}
        for name in filter(self.may_be_a_time, self.numbers):
            found = [as_other_time(self.numbers[name], outcome.time) for outcome in self.time_scales]
            if any(found):
                times[name] = max(filter(None, found), key=lambda time: time.coincides)
        return times

    @property
    def endpoints(self) -> list[str]:
        """Return the columns that end together with the time for many patients, as another endpoint's time does."""
        return [name for name, time in self.other_times.items() if time.coincides]


def sample_rows(event: Flags) -> Indices:
    """Return up to a fixed number of the rows of each status."""
    rng = np.random.default_rng(0)
    parts = [np.flatnonzero(event == status) for status in (True, False)]
    return np.sort(np.concatenate([rng.choice(rows, min(len(rows), ROWS_OF_EACH_STATUS), False) for rows in parts]))


def most_related(table: pd.DataFrame, outcome: Outcome) -> list[str]:
    """Return the columns worth a close look: in a wide table, those that go most with the time or the event."""
    numeric = table.select_dtypes("number")
    if table.shape[1] <= COLUMNS_TO_EXAMINE:
        return list(table)
    outcomes = np.array([ranks(outcome.time), outcome.event], np.float32)
    outcomes = (outcomes - outcomes.mean(1, keepdims=True)) / (outcomes.std(1, keepdims=True) + 1e-9)
    scores = np.zeros(numeric.shape[1])
    for places, chunk in by_chunks(numeric):
        matrix = chunk.astype(np.float32)
        blank = np.isnan(matrix)
        for each in (np.where(blank, 0, np.copysign(np.sqrt(np.abs(matrix)), matrix)), blank.astype(np.float32)):
            scores[places] = np.maximum(scores[places], np.abs(each @ outcomes.T).max(1) / (each.std(1) + 1e-9))
    ranked = numeric.columns[np.argsort(-scores, kind="stable")]
    # The clinical columns of such a table usually come first or last.
    chosen = {*ranked[: COLUMNS_TO_EXAMINE // 2], *numeric.columns[:20], *numeric.columns[-10:]}
    chosen |= set(numeric.columns[numeric.columns.str.lower().str.match(rf"({ENDPOINTS.pattern})(\W|_|$)")])
    chosen |= set(list(table.select_dtypes("category"))[: 5 * COLUMNS_TO_EXAMINE])
    return [name for name in table.columns.tolist() if name in chosen]


def as_numbers(column: pd.Series) -> Floats:
    """Return a column's numbers, or a category's codes, with NaN for a blank."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return np.where(column.array.codes < 0, np.nan, column.array.codes)
    return widened(column.to_numpy()) if column.dtype == np.float32 else column.to_numpy(float)


def restates_target(values: Floats, target: Floats) -> bool:
    """Return whether a column is the target recoded or rescaled. Merely predicting a target perfectly is allowed."""
    both = ~np.isnan(values + target)
    values, target = values[both], target[both]
    levels = {len(np.unique(each, axis=0)) for each in (values, target, np.column_stack([values, target]))}
    if len(values) < MIN_ROWS or len(levels) > 1 or levels == {1}:
        return False
    return min(levels) * MIN_ROWS_PER_LEVEL <= len(values) or abs(rank_correlation(values, target)) > SAME


def determines_event(values: Floats, event: Flags, is_category: bool) -> bool:
    """Return whether a column's values tell the events from the censored rows, in both directions."""
    present = ~np.isnan(values)
    cases, others = values[present & event], values[present & ~event]
    if min(len(cases), len(others)) < MIN_OF_EACH_STATUS or present.sum() < MIN_ROWS:
        return False
    if cases.min() > others.max() or cases.max() < others.min():
        return True
    if not is_category and (values[present] % 1 != 0).any():
        return False
    levels = np.unique(cases), np.unique(others)
    return sum(map(len, levels)) * MIN_ROWS_PER_LEVEL <= present.sum() and not np.isin(*levels).any()


def follows_time(values: Floats, time: Floats) -> bool:
    return abs(rank_correlation(values, time)) > MAX_RANK_CORRELATION


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return Spearman's correlation over the rows that have both, or 0 if it is not defined. Flags count as 0 and 1."""
    first, second = np.asarray(first, float), np.asarray(second, float)
    both = ~np.isnan(first + second)
    if both.sum() < MIN_ROWS or np.ptp(first[both]) == 0 or np.ptp(second[both]) == 0:
        return 0
    return float(np.corrcoef(ranks(first[both]), ranks(second[both]))[0, 1])


def ranks(values: Floats) -> Floats:
    _, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[index]


def goes_with_other_time(codes: Indices, same: Flags, event: Flags) -> float:
    """Score a column as the status of an endpoint that ends no later than the outcome, or return 0.

    Where that endpoint ends earlier, it is an event. So its value for "no event" is nearly absent from those rows, but
    common where both end together in a censoring. The score is the gap between those two shares.
    """
    earlier, together = ~same & (codes >= 0), same & ~event & (codes >= 0)
    if min(earlier.sum(), together.sum()) < 5:
        return 0
    in_earlier, in_together = (
        np.bincount(codes[rows], minlength=codes.max() + 1) / rows.sum() for rows in (earlier, together)
    )
    gap = in_together - in_earlier
    is_absent = (in_earlier <= SLIPS) & (gap >= 0.35) & (in_together * earlier.sum() >= CLEAR)
    return float(np.max(gap * (is_absent | (gap > 0.6))))


def agrees_with_event(flags: Flags, event: Flags) -> bool:
    """Return whether a yes-or-no column is the event, or its opposite, apart from a few slips."""
    if min(event.sum(), (~event).sum()) < 10:
        return False
    return bool(abs(flags[event].mean() - flags[~event].mean()) >= 0.85)


def divides_the_events(codes: Indices, outcome: Outcome) -> bool:
    """Return whether one value marks exactly the early events, or the late ones, as "died within a year" does."""
    rows = outcome.event & (codes >= 0)
    codes, time = codes[rows], outcome.time[rows]
    for code in np.unique(codes):
        inside, outside = time[codes == code], time[codes != code]
        if not len(outside) or (inside.max() > outside.min() and inside.min() < outside.max()):
            continue
        is_sharp = (inside.max() < outside.min() or inside.min() > outside.max()) and len(np.unique(time)) > 5
        if is_sharp and math.log(math.comb(len(time), len(inside))) > 1.5 * CLEAR:
            return True
    return False


def as_other_time(column: Floats, times: Floats) -> OtherTime | None:
    """Return how a column relates to the time, if it does so in a way that no baseline covariate can."""
    rows = np.flatnonzero(column >= 0)
    x, time = column[rows], times[rows]
    if len(np.unique(x)) < MIN_DISTINCT or 10 * (column < 0).sum() > len(rows):
        return None
    positive = (x > 0) & (time > 0)
    ratios = x[positive] / time[positive]
    usual = np.quantile(ratios, [0.1, 0.5, 0.9], method="lower") if len(ratios) else ratios
    factors = np.append(FACTORS, usual)[:, None]
    converted = factors * time
    tolerance = np.maximum(_resolution(x), factors * _resolution(time)) + SLACK * converted + 1e-12
    # In one unit the two should be equal, and a tolerance would only let chance in.
    converted, tolerance = np.vstack([time, converted]), np.vstack([1e-6 * (1 + time), tolerance])
    distance = (x - converted) / tolerance
    ordered = np.sort(x)
    below = np.searchsorted(ordered, converted - tolerance)
    not_above = np.searchsorted(ordered, converted + tolerance, "right")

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
    columns = {name: as_numbers(column) for name, column in table.select_dtypes("number").items()}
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
        is_closer = (correlation > least) & ~(np.fmax.outer(alone, alone) > correlation - 0.01)
        for first, second in np.argwhere(is_closer):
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
    is_spike &= bdtrc(np.maximum(np.round(agreeing * len(x)) - 1, 0), len(x), expected) < SIGNIFICANT_SPIKE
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
        is_clear = (crossing.sum(1) <= 0.03 * expected) & (expected >= least * max(1, len(x) / 200))
        is_bound = is_clear & (near.mean(1) >= 0.1)
        if is_bound.any():
            return int(np.argmax(is_bound * expected))
    return None


def _resolution(numbers: Floats) -> float:
    """Return the step to which numbers were rounded, or 0 if they have more than two decimals."""
    for step in (1, 0.5, 0.1, 0.01):
        if (np.abs(numbers / step - np.round(numbers / step)) < 1e-4).all():
            return step
    return 0
