"""The score test of proportional hazards, as R's `cox.zph` does it (Grambsch and Therneau 1994)."""

import numpy as np

from survcli.arrays import Floats
from survcli.outcomes import Outcome
from survcli.stats.kaplan_meier import KaplanMeier


def proportional_hazards_test(x: Floats, coef: Floats, outcome: Outcome, efron: bool) -> tuple[Floats, float]:
    """Chi-squares for adding x·g(t) to a fitted Cox model: one per term, and one for all of them.

    g is one minus the Kaplan-Meier curve just before t, centred on the events.
    """
    curve = KaplanMeier(outcome)
    g = 1 - curve.survival[np.searchsorted(curve.times, outcome.time)]
    g -= g[outcome.event].mean()
    terms = x.shape[1]
    score, moments = np.zeros(terms), np.zeros((3, terms, terms))
    strata = outcome.stratum_codes
    for stratum in np.unique(strata[outcome.event]):
        rows = np.flatnonzero(strata == stratum)
        stratum_score, stratum_moments = _score_and_information(x[rows], coef, outcome[rows], g[rows], efron)
        score += stratum_score
        moments += stratum_moments
    variance = moments[2] - moments[1] @ np.linalg.pinv(moments[0], hermitian=True) @ moments[1]
    with np.errstate(divide="ignore", invalid="ignore"):
        each = score**2 / np.diag(variance)
    return each, float(score @ np.linalg.pinv(variance, hermitian=True) @ score)


def _score_and_information(x: Floats, coef: Floats, outcome: Outcome, g: Floats, efron: bool) -> tuple[Floats, Floats]:
    """Σ g (x − x̄) and Σ gᵏ V for k = 0, 1, 2 over events, x̄ and V being the risk set's mean and variance."""
    order = np.argsort(outcome.time)
    x, g, event = x[order], g[order], outcome.event[order]
    _, first, time = np.unique(outcome.time[order], return_index=True, return_inverse=True)
    at = time[event]
    tied = np.bincount(at, minlength=len(first))
    gone = (np.arange(len(at)) - (tied.cumsum() - tied)[at]) / tied[at] * efron

    def over_risk_sets(values: Floats) -> Floats:
        later = np.add.reduceat(values, first)[::-1].cumsum(0)[::-1]
        return later[at] - gone[:, None] * np.add.reduceat(values * event[:, None], first)[at]

    predictor = x @ coef
    hazard = np.exp(predictor - predictor.max())[:, None]
    total = over_risk_sets(hazard)
    mean = over_risk_sets(hazard * x) / total
    moments = []
    for power in range(3):
        weight = g[event] ** power
        step = weight / total[:, 0]
        exposure = np.bincount(at, step, len(first)).cumsum()[time]
        exposure -= event * np.bincount(at, step * gone, len(first))[time]
        moments.append((x.T * (hazard[:, 0] * exposure)) @ x - (mean.T * weight) @ mean)
    return g[event] @ (x[event] - mean), np.array(moments)
