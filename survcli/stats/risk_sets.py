"""Sums over the rows that are at risk at each event, and what one patient's rows have to do with each other.

`patients` numbers each row's patient from 0.
"""

import numpy as np

from survcli.arrays import Flags, Floats, Indices
from survcli.outcomes import Outcome
from survcli.stats.sums import count_up_to, running_total, sum_by


class RiskSets:
    """There is a risk set for each distinct time, within a stratum, at which one of the `events` happens.

    The sets are numbered by stratum and then by time. Each row is in those from its `start` up to its `stop`.
    """

    def __init__(self, outcome: Outcome, events: Flags) -> None:
        outcome.require_exact_times("a risk set")
        distinct = np.unique(outcome.time[events])
        stop = count_up_to(distinct, outcome.time)
        if outcome.strata is None:
            self.times, self.stop = distinct, stop
            self.start = np.zeros_like(stop) if outcome.entry is None else count_up_to(distinct, outcome.entry)
            return
        offset = outcome.stratum_codes * (len(distinct) + 1)
        leaves = offset + stop
        enters = offset if outcome.entry is None else offset + count_up_to(distinct, outcome.entry)
        keys = np.unique(leaves[events])
        self.times = distinct[keys % (len(distinct) + 1) - 1]
        self.start, self.stop = count_up_to(keys, enters), count_up_to(keys, leaves)

    def __len__(self) -> int:
        return len(self.times)

    def at_risk(self, values: Floats) -> Floats:
        """Sum the rows' values over each risk set."""
        changes = sum_by(self.stop, values, len(self) + 1)
        if self.start.any():
            changes -= sum_by(self.start, values, len(self) + 1)
        return changes[:0:-1].cumsum(0)[::-1]

    def ending(self, values: Floats, events: Flags) -> Floats:
        """Sum the values of the flagged rows, which must be among the events, at the times of their events."""
        return sum_by(self.stop[events] - 1, values[events], len(self))

    def while_at_risk(self, steps: Floats) -> Floats:
        """Sum, for each row, the steps of the risk sets that it is in."""
        total = running_total(steps)
        sums = total.take(self.stop, 0)
        return sums - total.take(self.start, 0) if self.start.any() else sums


def number_at_risk(outcome: Outcome, times: Floats) -> Indices:
    """Count the rows known to be at risk at each time, unweighted. At the earliest entry, those who enter count."""
    left = np.searchsorted(np.sort(outcome.free_until), times)
    if outcome.entry is None:
        return len(outcome) - left
    entries = np.sort(outcome.entry)
    entered = np.where(times == entries[0], np.searchsorted(entries, times, "right"), np.searchsorted(entries, times))
    return entered - left


def events_recur(outcome: Outcome, patients: Indices) -> bool:
    """Return whether some patient's start/stop rows go on after an event of interest."""
    if outcome.entry is None:
        return False
    end = np.full(patients.max() + 1, -np.inf)
    np.maximum.at(end, patients, outcome.time)
    return bool((outcome.event & (outcome.time < end[patients])).any())


def needs_robust_variance(outcome: Outcome, patients: Indices) -> bool:
    """Return whether events are weighted, or can come several to a patient, so that their count is no guide."""
    if outcome.weight is not None or events_recur(outcome, patients):
        return True
    return bool(np.bincount(patients, outcome.any_event).max() > 1)


def patient_shares(outcome: Outcome, patients: Indices) -> Floats:
    """Divide each patient's weight among their start/stop rows, by the length of each."""
    if outcome.entry is None:
        return outcome.weights
    return outcome.weights * outcome.exposure / np.bincount(patients, outcome.exposure)[patients]


def time_on_study(outcome: Outcome, patients: Indices) -> Outcome:
    """Return a row for each patient, with their total time at risk, and an event if one ended their follow-up."""
    if outcome.entry is None:
        return Outcome(outcome.time, outcome.any_event, weight=outcome.weight)
    order = np.lexsort((outcome.time, patients))
    last = order[np.append(np.diff(patients[order]) != 0, True)]
    ended = outcome.competed if events_recur(outcome, patients) else outcome.any_event
    weight = None if outcome.weight is None else outcome.weight[last]
    return Outcome(np.bincount(patients, outcome.exposure)[patients[last]], ended[last], weight=weight)
