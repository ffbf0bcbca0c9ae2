"""Is a column another endpoint's status? Such a column has a value that only the events, or only the censored, have.

An honest risk factor can look like that too: everyone who has it may die. But then they die early. So each check
asks how many patients of the other status the group should have had, given how long its members were followed.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats, Indices
from survcli.outcomes import Outcome

CLEAR = 12  # so many expected, and none seen, has a chance of 6 in a million
SLIPS = 0.03  # of the expected number, which may be seen all the same


@dataclass(frozen=True)
class Expected:
    """These are the events and the censorings that each row's follow-up would have at the cohort's average rates."""

    outcome: Outcome

    @cached_property
    def events(self) -> Floats:
        return self._cumulative_hazard(self.outcome.event)

    @cached_property
    def censorings(self) -> Floats:
        return self._cumulative_hazard(~self.outcome.event)

    def lacks(self, group: Flags, events: bool, clear: float = CLEAR) -> bool:
        """Return whether a group has next to no events, or next to no censorings, where it should have many."""
        expected = (self.events if events else self.censorings)[group].sum()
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


def unlike_the_usual(codes: Indices, status: Flags) -> Flags | None:
    """Flag the rows that differ from the one value that nearly all rows of a status have, if there is such a value."""
    counts = np.bincount(codes[status] + 1)
    return codes + 1 != counts.argmax() if counts.max() >= 0.95 * status.sum() else None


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


def odds_ratio(codes: Indices, event: Flags) -> tuple[float, float]:
    """Return the largest odds ratio of the event for one value against the others, either way round, and its z."""
    table = pd.crosstab(codes[codes >= 0], event[codes >= 0]).reindex(columns=[False, True], fill_value=0).to_numpy()
    cells = np.hstack([table, table.sum(0) - table]) + 0.5
    log_ratio = np.abs(np.log(cells) @ np.array([1, -1, -1, 1]))
    z = log_ratio / np.sqrt((1 / cells).sum(1))
    return float(np.exp(log_ratio[z.argmax()])), float(z.max())
