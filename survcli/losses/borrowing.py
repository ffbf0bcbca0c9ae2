"""A stratum with few events, or with short follow-up, borrows the shape of its baseline hazard from the other strata.

Where it borrows, its hazard is a multiple of one that all strata share, as if the stratum were a covariate.
"""

from dataclasses import replace

import numpy as np

from survcli.arrays import Floats
from survcli.outcomes import Outcome
from survcli.settings import Settings
from survcli.stats.risk_sets import RiskSets

FEWEST_EVENTS = 5  # for a stratum to have steps of its own
FEW_AT_RISK = 5
CENSORED_TO_ONE_AT_RISK = 10  # beyond this, a few who remain are too few to stand for their stratum
PRIOR_EVENTS = 1.0, 10.0  # the least and the most by which a ratio is drawn towards 1


class Borrowing(Settings):
    """In each span of time, (start, end], a stratum's baseline hazard is `ratio` times the shared one."""

    ratio: float
    spans: list[tuple[float, float]]

    def overlaps(self, starts: Floats, end: float) -> np.ndarray:
        """Flag the curves that borrow, given the times from which they run and the time at which they end."""
        return np.any([np.maximum(starts, first) < min(end, last) for first, last in self.spans], axis=0)


def at_risk(outcome: Outcome, times: Floats) -> np.ndarray:
    """Count the rows at risk at each time."""
    entered = len(outcome) if outcome.entry is None else np.searchsorted(np.sort(outcome.entry), times)
    return entered - np.searchsorted(np.sort(outcome.time), times)


def spans_to_borrow(stratum: Outcome, times: Floats, everyone_at_risk: np.ndarray) -> list[tuple[float, float]]:
    """Return the spans of the cohort's event `times` in which this stratum cannot tell its hazard, and others can."""
    before = min(0, times[0]) - 1
    if stratum.event.sum() < FEWEST_EVENTS:
        return [(float(before), float(times[-1]))]
    first = 0
    if stratum.entry is None:  # only the tail can be thin
        first = int(np.searchsorted(times, np.sort(stratum.time)[-FEW_AT_RISK]))
    edges = np.append(times[first - 1] if first else before, times[first:])
    times, everyone_at_risk = times[first:], everyone_at_risk[first:]
    own = at_risk(stratum, times)
    censored = np.searchsorted(np.sort(stratum.time[~stratum.any_event]), times)
    is_thin = (own < FEW_AT_RISK) & (CENSORED_TO_ONE_AT_RISK * own <= censored)
    borrows = is_thin & (everyone_at_risk - own >= FEW_AT_RISK)
    changes = edges[np.flatnonzero(np.diff(borrows, prepend=False, append=False))].tolist()
    return list(zip(changes[::2], changes[1::2], strict=True))


def shrunk_ratios(observed: Floats, expected: Floats) -> Floats:
    """Return each stratum's ratio of observed to expected events, drawn towards 1 by an empirical gamma prior."""
    prior = _prior_events(observed, expected)
    return (observed + prior) / (expected + prior)


def precision_of_strata(outcome: Outcome) -> float | None:
    """Return the prior precision of the strata's log hazard ratios, or None if each stratum has enough events.

    This is how strata borrow where they are a covariate.
    """
    if outcome.strata is None:
        return None
    stratum = np.unique(outcome.stratum_codes, return_inverse=True)[1]
    if not outcome.event.any() or np.bincount(stratum, outcome.event).min() >= FEWEST_EVENTS:
        return None
    sets, weights = RiskSets(replace(outcome, strata=None), outcome.event), outcome.weights
    expected = sets.while_at_risk(sets.ending(weights, outcome.event) / sets.at_risk(weights))
    weights = weights / np.average(weights[outcome.event], weights=weights[outcome.event])
    return _prior_events(np.bincount(stratum, weights * outcome.event), np.bincount(stratum, weights * expected))


def _prior_events(observed: Floats, expected: Floats) -> float:
    """Return one over DerSimonian and Laird's variance of the ratios, so that unlike strata are drawn together less."""
    is_known = expected > 0
    seen, due = observed[is_known], expected[is_known]
    variance = 0.0
    if len(due) > 1:
        excess = ((seen - due) ** 2 / due).sum() - (len(due) - 1)
        variance = excess / max(due.sum() - due @ due / due.sum(), 1e-9)
    return float(1 / np.clip(variance, 1 / PRIOR_EVENTS[1], 1 / PRIOR_EVENTS[0]))
