"""This computes every metric of a table of predictions, with its bootstrap interval."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats, Indices
from survcli.data.table.predictions import event_probabilities, outcome_of, time_key, times_of, units_of
from survcli.evaluation.settings import Evaluation
from survcli.outcomes import Outcome
from survcli.stats.bootstrap import ENOUGH_FOR_PERCENTILES, Estimate, Part, Statistics, bootstrap, default_resamples
from survcli.stats.concordance import Concordance
from survcli.stats.horizons import CumulativeAuc, Horizons, followed
from survcli.stats.incidence import FEW_AT_RISK
from survcli.stats.sums import ratio, risk_ranks

PATIENTS_PER_PART = 5000
FEWEST_PER_PART = 100  # of the events by the first horizon, of those followed to the last, and of a stratum's rows

NAMES = {
    "cost": "cost",
    "ems": "EMS",
    "c_index": "Harrell's C",
    "uno_c": "Uno's C",
    "ibs": "integrated Brier",
    "ibs_km": "integrated Brier, Kaplan-Meier",
    "auc": "AUC",
    "brier": "Brier",
    "brier_km": "Brier, Kaplan-Meier",
    "scaled_brier": "scaled Brier",
    "observed_expected": "observed / expected",
    "observed_expected_events": "observed / expected events",
    "calibration_slope": "calibration slope",
    "calibration_slope_to": "calibration slope",
    "ici": "ICI",
    "e50": "E50",
    "e90": "E90",
}
COMPETING_NAMES = {
    "c_index": "Wolbers's C",
    "uno_c": "Wolbers's C, censoring-weighted",
    "ibs_km": "integrated Brier, Aalen-Johansen",
    "brier_km": "Brier, Aalen-Johansen",
}

RANGES = {
    **dict.fromkeys(("c_index", "uno_c", "ibs", "ibs_km", "auc", "brier", "brier_km"), (0, 1)),
    **dict.fromkeys(("auroc", "auprc", "purity", "nmi", "accuracy"), (0, 1)),
    **dict.fromkeys(("log_loss", "decision_loss", "ems", "rmse", "mae", "observed_expected"), (0, np.inf)),
    "observed_expected_events": (0, np.inf),
    **dict.fromkeys(("r2", "ari", "silhouette", "scaled_brier"), (-np.inf, 1)),
}


def metric_names(predictions: pd.DataFrame) -> dict[str, str]:
    if "competing" not in predictions:
        return NAMES
    return NAMES | ({"c_index": "cause-specific C"} if "entry" in predictions else COMPETING_NAMES)


def followed_times(predictions: pd.DataFrame) -> Floats:
    """Return the horizons through which more than a handful of these patients are followed. With entry, none is."""
    if "entry" in predictions:
        return np.empty(0)
    return followed(Outcome.from_frame(predictions), times_of(predictions), FEW_AT_RISK)


def uno_tau(times: Floats) -> float:
    """Return the time up to which Uno's C counts events, given the horizons that are scored."""
    return float(times[-1]) if len(times) else np.inf


def statistics(predictions: pd.DataFrame, times: Floats, tau: float | None = None) -> Statistics:
    """Return a function from case weights to all the metrics that the table's columns allow.

    Uno's C counts events up to `tau`, which by default is the last of the `times`.
    """
    outcome = outcome_of(predictions)
    if outcome.entry is None:
        scores = _from_zero(predictions, outcome, times, uno_tau(times) if tau is None else tau)
    else:
        scores = _from_entry(predictions, outcome)

    def compute(weights: Floats) -> dict[str, Floats]:
        metrics = {}
        if "cost" in predictions and predictions["cost"].notna().any():
            costs = predictions["cost"].to_numpy(float)  # they have the sampling weights already
            metrics["cost"] = np.full(weights.shape[1], np.inf) if np.isinf(costs).any() else costs @ weights
        if "squared_error" in predictions:
            errors = outcome.weights * predictions["squared_error"].to_numpy(float)
            metrics["ems"] = errors @ weights / (outcome.weights @ weights)
        return metrics | scores(weights)

    return compute


def _from_zero(predictions: pd.DataFrame, outcome: Outcome, times: Floats, tau: float) -> Statistics:
    risk, probabilities = predictions["risk"].to_numpy(float), event_probabilities(predictions, times)
    horizons, survival = Horizons(outcome, times), 1 - probabilities
    concordance = Concordance(outcome, risk, horizons.censoring)
    # Curves may cross, so each time has its own marker: the probability of the event by then.
    auc = CumulativeAuc(horizons, _untied(probabilities, risk) if outcome.competing is None else probabilities)

    def compute(weights: Floats) -> dict[str, Floats]:
        sample = horizons.weigh(weights)
        c_index, uno_c = concordance.harrell_and_uno(weights, sample.curves, tau)
        brier, baseline = horizons.brier(sample, survival), horizons.brier_of_kaplan_meier(sample)
        return {
            "c_index": c_index,
            "uno_c": uno_c,
            "ibs": horizons.integrate(brier),
            "ibs_km": horizons.integrate(baseline),
            "auc": auc(sample),
            "brier": brier,
            "brier_km": baseline,
            "scaled_brier": 1 - ratio(brier, baseline),
            "observed_expected": horizons.observed_over_expected(sample, survival),
        }

    return compute


def _untied(probabilities: Floats, risk: Floats) -> Floats:
    """Return the ranks of each column of probabilities. The risk breaks their ties, as where a curve is flat at 1."""
    ranks, by_risk = np.empty(probabilities.shape), risk_ranks(risk)
    for horizon, column in enumerate(probabilities.T):
        ranks[:, horizon] = np.unique(risk_ranks(column) * len(risk) + by_risk, return_inverse=True)[1]
    return ranks


def _from_entry(predictions: pd.DataFrame, outcome: Outcome) -> Statistics:
    """Return the metrics that need only risk sets. Those that need censoring weights are left empty."""
    concordance = Concordance(outcome, predictions["risk"].to_numpy(float))
    observed = outcome.weights * outcome.event
    expected = outcome.weights * np.asarray(predictions.get("expected_events", np.nan), float)

    def compute(weights: Floats) -> dict[str, Floats]:
        resamples = weights.shape[1]
        return {
            "c_index": concordance.harrell(weights),
            "observed_expected_events": ratio(observed @ weights, expected @ weights),
            **dict.fromkeys(("uno_c", "ibs", "ibs_km"), np.full(resamples, np.nan)),
            **dict.fromkeys(
                ("auc", "brier", "brier_km", "scaled_brier", "observed_expected"), np.empty((0, resamples))
            ),
        }

    return compute


def estimates(
    compute: Statistics, units: pd.Series | pd.Index | Indices, settings: Evaluation, parts: Sequence[Part] = ()
) -> dict[str, Estimate]:
    """Resample the rows, keeping together those that share one of the `units`: a patient, or a matched set.

    An interval from a standard error is kept inside its metric's range.
    """
    resamples = settings.resamples or default_resamples(len(units))
    found = bootstrap(compute, pd.factorize(units)[0], resamples, settings.seed, parts)
    return found | {name: found[name].within(*RANGES[name]) for name in found if name in RANGES}


def survival_estimates(
    statistics_of: Callable[..., Statistics], tables: Sequence[pd.DataFrame], times: Floats, settings: Evaluation
) -> dict[str, Estimate]:
    """Estimate `statistics_of(*tables)`, for predictions of the same rows. Many rows are resampled in parts."""
    units, count = units_of(tables[0]), part_count(tables[0], times, settings)
    if count == 1:
        return estimates(statistics_of(*tables), units, settings)

    def part(rows: Indices) -> tuple[Statistics, Indices]:
        own = [table.iloc[rows] for table in tables]
        # The cost is a sum, and like the other metrics it must have the scale of the whole.
        own = [table.assign(cost=count * table["cost"]) if "cost" in table else table for table in own]
        return statistics_of(*own), pd.factorize(units[rows])[0]

    numbers = np.random.default_rng(settings.seed).permutation(units.max() + 1)[units] % count
    parts = [partial(part, np.flatnonzero(numbers == number)) for number in range(count)]
    return estimates(statistics_of(*tables), units, settings, parts)


def part_count(predictions: pd.DataFrame, times: Floats, settings: Evaluation) -> int:
    """Return into how many parts the rows can be divided, so that each is a large sample at every horizon."""
    resamples = settings.resamples or default_resamples(len(predictions))
    if resamples >= ENOUGH_FOR_PERCENTILES or len(predictions) < 2 * PATIENTS_PER_PART:
        return 1
    outcome, units = outcome_of(predictions), units_of(predictions)

    def effective(rows: Flags) -> float:
        """Return Kish's number of equal units that are as informative as these rows."""
        weights = np.bincount(units[rows], outcome.weights[rows])
        return weights.sum() ** 2 / (weights @ weights) if rows.any() else 0

    first, last = (times[0], times[-1]) if len(times) else (np.inf, -np.inf)
    cases, controls = effective(outcome.event & (outcome.time <= first)), effective(outcome.time >= last)
    per_stratum = len(outcome) / (outcome.stratum_codes.max() + 1)
    most = min((units.max() + 1) / PATIENTS_PER_PART, min(cases, controls, per_stratum) / FEWEST_PER_PART, resamples)
    return max(1, int(most))


def score(predictions: pd.DataFrame, settings: Evaluation, ems_horizon: float | None = None) -> dict[str, Any]:
    """Return one split's part of metrics.json."""
    times = followed_times(predictions)
    metrics: dict[str, Any] = {"n": len(predictions), "events": int(predictions["event"].sum())}
    if "competing" in predictions:
        metrics["competing_events"] = int(predictions["competing"].notna().sum())
    if "squared_error" not in predictions:
        ems_horizon = None
    metrics |= {"cost": np.nan, "cost_ci": None, "ems": np.nan, "ems_ci": None}
    found = survival_estimates(partial(statistics, times=times), [predictions], times, settings)
    metrics |= with_intervals(found, list(map(time_key, times)))
    return metrics | {"ems_restricted_to": ems_horizon, "uno_tau": times[-1] if len(times) else None}


def with_intervals(found: dict[str, Estimate], keys: Sequence[str] = ()) -> dict[str, Any]:
    """Lay estimates out for metrics.json, as `x` and `x_ci`. A metric with several values is keyed by `keys`."""
    metrics = {}
    for name, estimate in found.items():
        bounds = np.stack([estimate.lower, estimate.upper], -1)
        for key, values in ((name, estimate.value.tolist()), (f"{name}_ci", bounds.tolist())):
            metrics[key] = dict(zip(keys, values, strict=True)) if estimate.value.ndim else values
    return metrics


def fold_codes(predictions: pd.DataFrame) -> Indices:
    return pd.factorize(predictions["fold"])[0] if "fold" in predictions else np.zeros(len(predictions), np.intp)


def performance_table(metrics: dict[str, Any], splits: list[str], names: dict[str, str] = NAMES) -> pd.DataFrame:
    rows: dict[str, dict[str, float]] = {}
    for name, label in names.items():
        for split in (split for split in splits if name in metrics[split]):
            value, bounds = metrics[split][name], metrics[split][f"{name}_ci"]
            if isinstance(value, dict):
                lines = {f"{label} at {time}": (value[time], *bounds[time]) for time in value}
            else:
                horizon = metrics[split]["ems_restricted_to"] if name == "ems" else None
                line = f"{label}, restricted to {horizon:g}" if horizon else label
                lines = {} if np.isnan(value) else {line: (value, *bounds)}
            for line, numbers in lines.items():
                rows.setdefault(line, {}).update(zip([split, f"{split}_lower", f"{split}_upper"], numbers, strict=True))
    columns = [f"{split}{part}" for split in splits for part in ("", "_lower", "_upper")]
    return pd.DataFrame(rows.values(), index=pd.Index(rows, name="metric"), columns=columns).reset_index()
