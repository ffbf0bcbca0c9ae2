"""Curves, scores and models for events that are found at visits."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from survcli.analyses.assumption import CLEAR_GAIN
from survcli.analyses.calibration import calibration_at_times, calibration_of_counts
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.findings import Claim
from survcli.losses.exponential import Exponential
from survcli.losses.prediction import LossPrediction
from survcli.stats.group_tests import interval_log_rank
from survcli.stats.turnbull import Turnbull
from tests.support import scores_of
from tests.truth.cohorts import INTERVALS, SCALE, TIMES, Trait
from tests.truth.regression import cohort_of, config_of
from tests.truth.scores import EVERYONE, LAST, PATIENTS, assessed, distorted, estimate, with_censoring_as_it_is
from tests.truth.suite import Observation, covers, error, falsely, rightly, study

FROM_ZERO = INTERVALS | {Trait.CROSSING, Trait.WEIGHTS}
NEEDS = {"needs": {Trait.INTERVALS}}
WRONG = {"slope": 0.6, "shift": 0.5}


@cache
def with_exact_times(design, **distortion):
    """Return the scores on very many patients, whose events all have exact times."""
    patients = design.lifetimes(design.patients(EVERYONE, 0), 0)
    return scores_of(design.predictions(patients, distorted(design.probabilities(patients), **distortion)), TIMES)


def scored(design, seed, **distortion):
    cohort = design.cohort(PATIENTS, seed)
    rows = design.predictions(cohort, distorted(design.probabilities(cohort), **distortion))
    return cohort, rows, *assessed(rows, seed)


def as_with_exact_times(metrics, truth):
    for name in ("ibs", "auc", "brier", "scaled_brier", "observed_expected"):
        for horizon in (0, -1):
            (value, lower, upper), true = estimate(metrics, name, horizon), np.ravel(truth[name])[horizon]
            yield covers(name, lower, upper, true)
            yield error(name, value, true, 0.02 if name in ("scaled_brier", "observed_expected") else 0.005)


@study(FROM_ZERO, {Claim.WRONG_ON_AVERAGE, Claim.WRONG_SPREAD}, **NEEDS, cohorts=200, slow=6)
def true_probabilities_at_visits(design, seed):
    _, rows, metrics, said = scored(design, seed)
    yield from (falsely(claim, said) for claim in (Claim.WRONG_ON_AVERAGE, Claim.WRONG_SPREAD))
    yield from as_with_exact_times(metrics, with_exact_times(design))
    yield covers("calibration_slope", *metrics["calibration_slope_ci"], 1)
    for name in ("ici", "e50", "e90"):
        yield covers(name, *estimate(metrics, name)[1:], 0)
    yield covers("c_index", *metrics["c_index_ci"], with_censoring_as_it_is(design)["c_index"])
    yield rightly("known pairs give a higher C", metrics["c_index"] > with_exact_times(design)["c_index"].item())
    points = calibration_at_times(SurvivalPredictions(rows).scored_on(TIMES[-1:])).dropna(subset="observed_lower")
    point = points.iloc[seed % len(points)]
    yield covers("calibration group", point["observed_lower"], point["observed_upper"], point["predicted"])


@study(FROM_ZERO, **NEEDS, cohorts=200, slow=6)
def wrong_probabilities_at_visits(design, seed):
    """Wrong predictions must not vouch for themselves where a patient's status is unknown."""
    cohort, rows, metrics, _ = scored(design, seed, **WRONG)
    yield from as_with_exact_times(metrics, with_exact_times(design, **WRONG))
    yield covers("calibration_slope", *metrics["calibration_slope_ci"], WRONG["slope"])
    gaps = np.abs(design.probabilities(cohort) - SurvivalPredictions(rows).probabilities(TIMES))[:, -1]
    yield covers("ici", *metrics["ici_ci"][LAST], np.average(gaps, weights=cohort.get("weight")))


@study({Trait.INTERVALS, Trait.ENTRY}, needs={Trait.INTERVALS, Trait.ENTRY}, cohorts=200, quick=2, slow=10)
def expected_events_at_visits(design, seed):
    """After a delayed entry, calibration is by counts. The true hazards pass, and those two thirds as high do not."""
    cohort = design.cohort(PATIENTS, seed)

    def counted(factor):
        hazards = LossPrediction(Exponential(rate_=factor / SCALE), design.log_hazard(cohort)[:, None], None)
        rows = design.predictions(cohort, design.probabilities(cohort))
        return rows.assign(expected_events=hazards.expected_events(cohort_of(cohort).outcome))

    metrics, said = assessed(rows := counted(1), seed)
    yield falsely(Claim.WRONG_ON_AVERAGE, said)
    yield covers("observed_expected_events", *metrics["observed_expected_events_ci"], 1)
    points = calibration_of_counts(SurvivalPredictions(rows))
    point = points.iloc[seed % len(points)]
    yield covers("calibration group", point["observed_lower"], point["observed_upper"], point["expected_events"])
    metrics, said = assessed(counted(2 / 3), seed)
    yield rightly(Claim.WRONG_ON_AVERAGE, said)
    yield error("observed_expected_events", metrics["observed_expected_events"], 1.5, 0.05)


@study({Trait.INTERVALS, Trait.CROSSING, Trait.WEIGHTS}, **NEEDS, cohorts=20)
def gain_from_time_at_visits(design, seed):
    config = config_of()
    model = config.model.fit(cohort_of(design.cohort(1000, seed)), None, config.recipe)
    observe = rightly if Trait.CROSSING in design else falsely
    yield observe("effects that change gain clearly", model.metrics["time_varying_gain"] > CLEAR_GAIN)


@study(INTERVALS | {Trait.WEIGHTS, Trait.ENTRY}, **NEEDS, cohorts=200, quick=3, slow=20)
def turnbulls_curve_and_test(design, seed):
    """One group also misses every second visit, which says nothing of its hazard."""
    rows = design.cohort(400, seed, effect=0)
    outcome, patients = cohort_of(rows).outcome, np.arange(len(rows))
    curve = Turnbull(outcome).at(TIMES)
    for survival, lower, upper, truth in zip(*list(vars(curve).values())[:3], np.exp(-TIMES / SCALE), strict=True):
        yield covers("survival", lower, upper, truth)
        yield error("survival", survival, truth, 0.01)
    groups = 1 * (rows["x1"] > 0).to_numpy()
    stretch = np.where(groups, 2, 1)  # the hazard is constant, so slow clocks give rare visits
    slow = design.lifetimes(rows[["x1", "x2", "x3"]], seed + 1, effect=0)
    slow = design.observed(slow.assign(time=slow["time"] / stretch, stretch=stretch), seed)
    times = slow.columns.intersection(["time", "last_free", "entry"])
    slow[times] = slow[times].mul(slow["stretch"], axis=0)
    _, p = interval_log_rank(cohort_of(slow).outcome, slow["stretch"].to_numpy(), np.arange(len(slow)))
    yield falsely("groups with other visits differ", p < 0.05)
    rows = design.cohort(len(patients), seed)
    _, p = interval_log_rank(cohort_of(rows).outcome, 1 * (rows["x1"] > 0).to_numpy(), np.arange(len(rows)))
    yield rightly("groups differ", p < 0.05)


@study({Trait.INTERVALS}, **NEEDS, cohorts=10, slow=1)
def default_model_at_visits(design, seed):
    """The hazard rises with time, one covariate has a square and two interact. Midpoints are the usual shortcut."""
    x = pd.DataFrame(np.random.default_rng(seed).standard_normal((3000, 5))).add_prefix("x")
    rate = np.exp(0.5 * (x["x0"] ** 2 - 1) + 0.7 * x["x1"] * x["x2"] + 0.6 * x["x3"]).to_numpy()
    lifetimes = x.assign(time=4 * np.random.default_rng([seed, 1]).exponential(1 / rate) ** (2 / 3), event=1)
    cohort = cohort_of(design.observed(lifetimes[:2500], seed)[:2000])
    new, times = cohort_of(lifetimes[2500:].reset_index(drop=True)), np.arange(0.5, 8.1, 0.5)
    truth, config = np.exp(-rate[2500:, None] * (times / 4) ** 1.5), config_of()
    own, of_midpoints = (
        np.abs(config.model.fit(each, None, config.recipe).predict(new).survival(times) - truth).mean()
        for each in (cohort, replace(cohort, observed=cohort.outcome.at_midpoints()))
    )
    yield error("each patient's curve", own, 0, 0.04)
    yield Observation("each patient's curve, less that of midpoints", max(own - of_midpoints, 0))
    yield error("each patient's curve from midpoints", of_midpoints, 0, 1)
