"""Looking ahead from a point in a patient's follow-up: from each visit, or from a common landmark."""

from dataclasses import replace

import numpy as np

from survcli.arrays import Flags, Floats, Indices
from survcli.outcomes import Outcome
from survcli.stats.censoring import CensoringCurves, censoring_coefficients

LEAST_CHANCE = 0.1  # of being followed from a visit to its horizon; it bounds the weights


def usual_landmarks(visit: Floats) -> Floats:
    """Return the quartiles of the visits' times, rounded up so that each follows the visits that it was taken from."""
    quartiles = np.quantile(visit, [0.25, 0.5, 0.75], method="lower")
    if np.ptp(visit) == 0:
        return quartiles[:1]
    decimals = 2 - int(np.floor(np.log10(np.ptp(visit))))
    rounded = np.ceil((quartiles * 10.0**decimals).round(6)) / 10.0**decimals
    return np.unique(rounded.round(decimals)) + 0.0  # no −0


def last_visits(visit: Floats, time: Floats, patients: Indices, landmark: float) -> Indices:
    """Return the row of the last visit at or before the landmark, for each patient who is followed beyond it."""
    rows = np.flatnonzero((visit <= landmark) & (time > landmark))
    latest_first = rows[np.argsort(-visit[rows], kind="stable")]
    return latest_first[np.unique(patients[latest_first], return_index=True)[1]]


def status_after(
    visit: Floats, outcome: Outcome, patients: Indices, horizon: float, x: Floats | None = None
) -> tuple[Flags, Floats]:
    """Flag the visits v with an event within the horizon h, and give each the weight G(v) / G(min(T, v + h)−).

    G is the patients' probability of being still uncensored. It is conditioned on the visit, since a later visit
    has less follow-up left. The weight is 0 for a visit censored before its horizon; and for every visit, followed
    by an event or not, from which too few patients are followed that far: only the events would be seen there.

    If censoring follows the visits' standardised terms `x`, each group of visits that are alike in that has its own G.
    """
    _, first = np.unique(patients, return_index=True)
    failed, weights = outcome.event & (outcome.time <= visit + horizon), np.zeros(len(visit))
    remaining = Outcome(outcome.time - visit, outcome.event)
    coef = np.empty(0) if x is None else censoring_coefficients(remaining[first], x[first], remaining.time.max())
    if x is None or not coef.any():
        return failed, _weights(visit, outcome, horizon, *_log_uncensored(visit[first], outcome[first]))
    groups = CensoringCurves(replace(remaining, censoring_risk=x @ coef), np.array([horizon])).groups
    to_horizon = Outcome(np.minimum(outcome.time, visit + horizon), outcome.event | (outcome.time > visit + horizon))
    for rows in groups == np.unique(groups)[:, None]:
        weights[rows] = _weights(visit[rows], outcome[rows], horizon, *_log_uncensored(visit[rows], to_horizon[rows]))
    return failed, weights


def _weights(visit: Floats, outcome: Outcome, horizon: float, times: Floats, log_g: Floats) -> Floats:
    end, at_visit = visit + horizon, log_g[np.searchsorted(times, visit, "right")]
    to_end, to_outcome = (
        np.exp(log_g[np.searchsorted(times, t)] - at_visit) for t in (end, np.minimum(outcome.time, end))
    )
    known = (outcome.event | (outcome.time >= end)) & (to_end >= LEAST_CHANCE)
    return known / np.maximum(to_outcome, LEAST_CHANCE)


def _log_uncensored(entry: Floats, outcome: Outcome) -> tuple[Floats, Floats]:
    """Return the censoring times, and log G before the first and after each. Events leave the risk set first."""
    times, censored = np.unique(outcome.time[~outcome.event], return_counts=True)
    staying = np.searchsorted(np.sort(entry), times) - np.searchsorted(np.sort(outcome.time), times, "right")
    steps = np.maximum(staying / (staying + censored), 1e-9)  # after a zero, patients who enter later start afresh
    return times, np.append(0, np.log(steps).cumsum())
