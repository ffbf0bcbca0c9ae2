"""These functions say what the rows of one patient have to do with each other. `patients` numbers them from 0."""

import numpy as np

from survcli.arrays import Floats, Indices
from survcli.outcomes import Outcome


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
