"""The usual metrics of survival predictions, in the order of the tables."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from survcli.arrays import Floats
from survcli.evaluation.metrics.base import POSITIVE, SHARE, UP_TO_ONE, Better, Resample, Scores, SurvivalMetric
from survcli.outcomes import ANY_OUTCOME, FROM_TIME_ZERO, WITH_INTERVALS
from survcli.stats.concordance import Concordance
from survcli.stats.sums import ratio

if TYPE_CHECKING:
    from survcli.evaluation.predictions.survival import SurvivalPredictions

HIGHER, LOWER, NEARER_ONE = Better.HIGHER, Better.LOWER, Better.NEARER_ONE


def _cost(predictions: "SurvivalPredictions") -> Scores:
    costs = predictions.costs  # they have the sampling weights already
    if costs is None:
        return lambda _: {}
    if np.isinf(costs).any():
        return lambda drawn: {"cost": np.full(drawn.counts.shape[1], np.inf)}
    return lambda drawn: {"cost": costs @ drawn.counts}


def _ems(predictions: "SurvivalPredictions") -> Scores:
    errors, weights = predictions.squared_errors, predictions.outcome.weights
    if errors is None:
        return lambda _: {}
    return lambda drawn: {"ems": (weights * errors) @ drawn.counts / (weights @ drawn.counts)}


def _concordance(predictions: "SurvivalPredictions") -> Scores:
    censoring = predictions.horizons.censoring if predictions.has_censoring_weights else None
    concordance, tau = Concordance(predictions.outcome, predictions.risk, censoring), predictions.uno_tau

    def scores(drawn: Resample) -> dict[str, Floats]:
        if censoring is None or drawn.weighted is None:
            return {"c_index": concordance.harrell(drawn.counts)}
        c_index, uno_c = concordance.harrell_and_uno(drawn.counts, drawn.weighted.curves, tau)
        return {"c_index": c_index, "uno_c": uno_c}

    return scores


def _auc(predictions: "SurvivalPredictions") -> Scores:
    times = predictions.scored_times  # curves may cross, so each time has its own markers
    if predictions.outcome.competing is None and len(times):
        markers = np.array([predictions.ranks_at(time) for time in times]).T
    else:
        markers = predictions.probabilities(times)
    auc = predictions.at_horizons.auc(markers)

    def scores(drawn: Resample) -> dict[str, Floats]:
        assert drawn.weighted is not None
        return {"auc": auc(drawn.weighted)}

    return scores


def _errors(predictions: "SurvivalPredictions") -> Scores:
    horizons, survival = predictions.at_horizons, 1 - predictions.probabilities(predictions.scored_times)

    def scores(drawn: Resample) -> dict[str, Floats]:
        assert drawn.weighted is not None
        brier, baseline = horizons.brier(drawn.weighted, survival), horizons.brier_of_kaplan_meier(drawn.weighted)
        return {
            "ibs": horizons.integrate(brier),
            "ibs_km": horizons.integrate(baseline),
            "brier": brier,
            "brier_km": baseline,
            "scaled_brier": 1 - ratio(brier, baseline),
            "observed_expected": horizons.observed_over_expected(drawn.weighted, survival),
        }

    return scores


def _event_counts(predictions: "SurvivalPredictions") -> Scores:
    """Compare observed with expected events, which takes the place of the horizons under delayed entry."""
    outcome, expected = predictions.outcome, predictions.expected_events
    if outcome.entry is None:
        return lambda _: {}
    observed, weighted = outcome.weights * outcome.event, outcome.weights * (np.nan if expected is None else expected)
    return lambda drawn: {"observed_expected_events": ratio(observed @ drawn.counts, weighted @ drawn.counts)}


_of_any = partial(SurvivalMetric, supports=ANY_OUTCOME)
_weighted = partial(SurvivalMetric, supports=FROM_TIME_ZERO)
_from_zero = partial(SurvivalMetric, supports=FROM_TIME_ZERO | WITH_INTERVALS)
_at_horizons = partial(_from_zero, by_horizon=True)

METRICS = (
    _of_any("cost", "cost", LOWER, scorer=_cost),
    _of_any("ems", "EMS", LOWER, POSITIVE, scorer=_ems),
    _of_any(
        "c_index",
        "Harrell's C",
        HIGHER,
        SHARE,
        chance=0.5,
        heading="C",
        scorer=_concordance,
        competing_label="Wolbers's C",
        cause_specific_label="cause-specific C",
        interval_label="C of known pairs",
    ),
    _weighted(
        "uno_c", "Uno's C", HIGHER, SHARE, 0.5, scorer=_concordance, competing_label="Wolbers's C, censoring-weighted"
    ),
    _from_zero("ibs", "integrated Brier", LOWER, SHARE, scorer=_errors),
    _from_zero(
        "ibs_km",
        "integrated Brier, Kaplan-Meier",
        LOWER,
        SHARE,
        scorer=_errors,
        competing_label="integrated Brier, Aalen-Johansen",
        interval_label="integrated Brier, no covariates",
    ),
    _at_horizons("auc", "AUC", HIGHER, SHARE, chance=0.5, scorer=_auc),
    _at_horizons("brier", "Brier", LOWER, SHARE, scorer=_errors),
    _at_horizons(
        "brier_km",
        "Brier, Kaplan-Meier",
        LOWER,
        SHARE,
        heading="Brier without covariates",
        scorer=_errors,
        competing_label="Brier, Aalen-Johansen",
        interval_label="Brier, no covariates",
    ),
    _at_horizons("scaled_brier", "scaled Brier", HIGHER, UP_TO_ONE, chance=0, scorer=_errors),
    _at_horizons("observed_expected", "observed / expected", NEARER_ONE, POSITIVE, scorer=_errors),
    _of_any("observed_expected_events", "observed / expected events", NEARER_ONE, POSITIVE, scorer=_event_counts),
    # These come from the regressions of evaluation/calibration.py.
    _from_zero("calibration_slope", "calibration slope", NEARER_ONE, scorer=None),
    _at_horizons("calibration_slope_to", "calibration slope", NEARER_ONE, scorer=None),
    _at_horizons("ici", "ICI", LOWER, SHARE, scorer=None),
    _at_horizons("e50", "E50", LOWER, SHARE, scorer=None),
    _at_horizons("e90", "E90", LOWER, SHARE, scorer=None),
)
