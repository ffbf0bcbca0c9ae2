"""This sets what happened beside what was predicted, in groups of the prediction."""

import numpy as np
import pandas as pd

from survcli.arrays import Floats, Indices
from survcli.data.table.predictions import event_probabilities, outcome_of, patients_of, time_key
from survcli.outcomes import Outcome
from survcli.stats.event_counts import count_interval
from survcli.stats.incidence import AalenJohansen
from survcli.stats.kaplan_meier import KaplanMeier
from survcli.stats.patients import needs_robust_variance, patient_shares
from survcli.stats.sums import lower_quantiles

EVENTS_PER_GROUP = 20


def calibration_at_times(predictions: pd.DataFrame, times: Floats) -> pd.DataFrame:
    """Tabulate predicted and observed probabilities of the event, in groups of the predicted one."""
    outcome, patients, rows = outcome_of(predictions), patients_of(predictions), []
    for time, predicted in zip(times, event_probabilities(predictions, times).T, strict=True):
        groups = _groups(predicted, outcome, outcome.weight)
        for group in np.unique(groups):
            members = groups == group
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
