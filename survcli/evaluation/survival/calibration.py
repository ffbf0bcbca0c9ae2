"""This sets what happened beside what was predicted, in groups of the prediction."""

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats, Indices
from survcli.data.table.predictions import event_probabilities, outcome_of, patients_of, time_key
from survcli.outcomes import Outcome
from survcli.stats.bootstrap import Z_95
from survcli.stats.event_counts import count_interval
from survcli.stats.horizons import Horizons, Status
from survcli.stats.incidence import AalenJohansen
from survcli.stats.kaplan_meier import KaplanMeier
from survcli.stats.patients import needs_robust_variance, patient_shares
from survcli.stats.sums import lower_quantiles

EVENTS_PER_GROUP = 20


def calibration_at_times(predictions: pd.DataFrame, times: Floats) -> pd.DataFrame:
    """Tabulate predicted and observed probabilities of the event, in groups of the predicted one."""
    outcome, patients, rows = outcome_of(predictions), patients_of(predictions), []
    horizons = Horizons(outcome, times)
    for status, predicted in zip(horizons.statuses(), event_probabilities(predictions, times).T, strict=True):
        time, counted = times[status.number], horizons.counts[:, status.number]
        own, groups = outcome[counted], np.full(len(outcome), -1)
        groups[counted] = _groups(predicted[counted], own, own.weight)
        for group in np.unique(groups[counted]):
            members = groups == group
            if horizons.censoring.count > 1:
                observed, lower, upper = _weighted_share(status, members, patients)
            else:
                observed, lower, upper = _observed(outcome[members], patients[members], time)
            rows.append(
                {
                    "time": time_key(time),
                    "n": members.sum(),
                    "predicted": np.average(predicted[members], weights=outcome.weights[members]),
                    "observed": observed,
                    "observed_lower": lower,
                    "observed_upper": upper,
                }
            )
    table = pd.DataFrame(rows)
    if horizons.censoring.count > 1:
        return table.assign(censoring_weighted=True)
    return table if outcome.competing is None else table.assign(aalen_johansen=True)


def calibration_of_counts(predictions: pd.DataFrame) -> pd.DataFrame:
    """Tabulate observed and expected events in groups of risk, which needs no censoring weights.

    The groups cannot be those of the expected events, which depend on when a row's follow-up ended.
    """
    outcome, patients = outcome_of(predictions), patients_of(predictions)
    expected, robust = predictions["expected_events"].to_numpy(float), needs_robust_variance(outcome, patients)
    groups, rows = _groups(predictions["risk"].to_numpy(float), outcome, patient_shares(outcome, patients)), []
    for number, group in enumerate(np.unique(groups), 1):
        members = groups == group
        own = outcome[members]
        lower, upper = count_interval(own, expected[members], patients[members], robust)
        rows.append(
            {
                "group": number,
                "n": len(np.unique(patients[members])),
                "expected_events": own.weights @ expected[members],
                "observed": own.weights @ own.event,
                "observed_lower": lower,
                "observed_upper": upper,
            }
        )
    return pd.DataFrame(rows)


def _groups(values: Floats, outcome: Outcome, weights: Floats | None) -> Indices:
    """Cut the values into up to ten groups of equal weight."""
    count = int(np.clip(outcome.event.sum() // EVENTS_PER_GROUP, 2, 10))
    levels = np.arange(1, count) / count
    cuts = np.quantile(values, levels) if weights is None else lower_quantiles(values, levels, weights)
    return np.searchsorted(cuts, values)


def _observed(outcome: Outcome, patients: Indices, time: float) -> tuple[float, float, float]:
    """Return the probability of the event by the time, with its 95% interval."""
    if outcome.competing is None:
        curve = KaplanMeier(outcome, patients).at(np.array([time]))
        return 1 - curve.survival[0], 1 - curve.upper[0], 1 - curve.lower[0]
    incidence = AalenJohansen(outcome, patients).at(np.array([time]))
    return incidence.incidence[0], incidence.lower[0], incidence.upper[0]


def _weighted_share(status: Status, members: Flags, patients: Indices) -> tuple[float, float, float]:
    """Return the members' share of events under censoring weights, with Wilson's interval for its effective size."""
    share, error = status.mean(1.0 * status.is_case, members, patients)
    weights = status.weights[members]
    if np.isnan(share):
        return share, share, share
    size = share * (1 - share) / error**2 if 0 < share < 1 - 1e-9 else weights.sum() ** 2 / (weights @ weights)
    pull = Z_95**2 / size
    middle, margin = share + pull / 2, np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return share, (middle - margin) / (1 + pull), (middle + margin) / (1 + pull)
