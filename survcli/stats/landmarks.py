"""The event within a horizon of each visit, weighted by the inverse probability of censoring."""

import numpy as np

from survcli.arrays import Flags, Floats, Indices
from survcli.outcomes import Outcome

LEAST_CHANCE = 0.1  # of being followed from a visit to its horizon; it bounds the weights


def status_after(visit: Floats, outcome: Outcome, patients: Indices, horizon: float) -> tuple[Flags, Floats]:
    """Whether the event came within the horizon h of each visit v, and the weight G(v) / G(min(T, v + h)−).

    G is the patients' probability of being still uncensored. It is conditioned on the visit, since a later visit
    has less follow-up left. The weight is 0 for a visit censored before its horizon; and for every visit, followed
    by an event or not, from which too few patients are followed that far: only the events would be seen there.
    """
    _, first = np.unique(patients, return_index=True)
    times, log_g = _log_uncensored(visit[first], outcome[first])
    end = visit + horizon
    at_visit = log_g[np.searchsorted(times, visit, "right")]
    to_end, to_outcome = (
        np.exp(log_g[np.searchsorted(times, t)] - at_visit) for t in (end, np.minimum(outcome.time, end))
    )
    failed = outcome.event & (outcome.time <= end)
    known = (failed | (outcome.time >= end)) & (to_end >= LEAST_CHANCE)
    return failed, known / np.maximum(to_outcome, LEAST_CHANCE)


def _log_uncensored(entry: Floats, outcome: Outcome) -> tuple[Floats, Floats]:
    """The censoring times, and log G before the first and after each. Events leave the risk set first."""
    times, censored = np.unique(outcome.time[~outcome.event], return_counts=True)
    staying = np.searchsorted(np.sort(entry), times) - np.searchsorted(np.sort(outcome.time), times, "right")
    steps = np.maximum(staying / (staying + censored), 1e-9)  # after a zero, patients who enter later start afresh
    return times, np.append(0, np.log(steps).cumsum())
