"""The net benefit of treating some patients, under censoring (Vickers et al. 2008)."""

import numpy as np

from survcli.arrays import Flags, Floats, Indices
from survcli.outcomes import Outcome
from survcli.stats.horizons import HorizonStatus
from survcli.stats.sums import count_up_to, ratio, running_total, sum_by


class NetBenefit:
    """At the threshold p, the net benefit is the share treated × (F − (1 − F) p / (1 − p)).

    F is the treated patients' probability of the event by the horizon: Kaplan-Meier's, or under competing risks Aalen
    and Johansen's. `units` numbers the patients or matched sets from 0.
    """

    def __init__(self, outcome: Outcome, horizon: float, units: Indices) -> None:
        self.units, self.shares = units, outcome.weights / outcome.weights.sum()
        self.has_clusters = units.max() + 1 < len(units)
        self.ended = outcome.any_event & (outcome.time <= horizon)
        self.is_case = self.ended & outcome.event
        times = np.unique(outcome.time[self.ended])
        # Step 0 comes before the first event. Each row is at risk up to its own step.
        self.step, self.steps = count_up_to(times, outcome.time), len(times) + 1

    def __call__(self, treated: Flags, threshold: float) -> tuple[float, float]:
        """Return the net benefit, and its standard error by the infinitesimal jackknife."""
        rows = np.flatnonzero(treated)
        odds, own = threshold / (1 - threshold), self.shares[rows]
        share, (risk, on_risk) = own.sum(), self._incidence(rows)
        each = risk * (1 + odds) - odds
        influence = -each * share * self.shares
        influence[rows] += each * own + share * (1 + odds) * on_risk
        return float(share * each) + 0.0, self._error(influence)

    def of_treating_all(self, thresholds: Floats) -> tuple[Floats, Floats]:
        """Return the net benefit of treating everyone at each threshold, and its standard error."""
        odds = thresholds / (1 - thresholds)
        risk, influence = self._incidence(np.arange(len(self.units)))
        return risk * (1 + odds) - odds, (1 + odds) * self._error(influence)

    def _error(self, influence: Floats) -> float:
        return float(np.linalg.norm(np.bincount(self.units, influence) if self.has_clusters else influence))

    def _incidence(self, rows: Indices) -> tuple[float, Floats]:
        """Return these rows' cumulative incidence at the horizon, and the influence of each on it."""
        step, weights, ended, is_case = self.step[rows], self.shares[rows], self.ended[rows], self.is_case[rows]
        at_risk = sum_by(step, weights, self.steps)[::-1].cumsum()[::-1]
        cases, events = (sum_by(step, weights * flags, self.steps) for flags in (is_case, ended))
        hazard, any_hazard = ratio(cases, at_risk, otherwise=0), ratio(events, at_risk, otherwise=0)
        free_before = np.append(1, np.cumprod(1 - any_hazard)[:-1])
        incidence = running_total(free_before * hazard)[1:]
        # An event of interest adds its own step, and an event of any cause shrinks all the later ones.
        gain = ratio(free_before, at_risk, otherwise=0)
        loss = ratio(incidence[-1] - incidence, at_risk - events, otherwise=0)
        expected = np.cumsum(gain * hazard - loss * any_hazard)
        return incidence[-1], weights * (is_case * gain[step] - ended * loss[step] - expected[step])


class WeightedNetBenefit:
    """The net benefit under censoring weights, for when censoring differs among the treated patients."""

    def __init__(self, status: HorizonStatus, units: Indices) -> None:
        self.status, self.units, self.everyone = status, units, np.ones(len(units), bool)

    def __call__(self, treated: Flags, threshold: float) -> tuple[float, float]:
        gains = treated * np.where(self.status.is_case, 1, -threshold / (1 - threshold))
        value, error = self.status.mean(gains, self.everyone, self.units)
        return value + 0.0, error

    def of_treating_all(self, thresholds: Floats) -> tuple[Floats, Floats]:
        odds, (risk, error) = thresholds / (1 - thresholds), self(self.everyone, 0)
        return risk * (1 + odds) - odds, (1 + odds) * error
