"""The scores and the calibration of predictions whose truth is known."""

from functools import cache

import numpy as np
from scipy.integrate import trapezoid
from scipy.special import ndtr

from survcli.analyses.calibration import about_calibration, calibration_at_times, wrong_on_average
from survcli.analyses.censoring import describe_censoring
from survcli.analyses.decision_curve import decision_curves
from survcli.data.table.predictions import time_key
from survcli.evaluation.calibration import slope_of
from survcli.evaluation.censoring import CensoringModel
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.evaluation.settings import Evaluation
from survcli.findings import Claim
from survcli.stats.bootstrap import wald
from tests.support import calibration_of, metrics_of, scores_of, with_censoring
from tests.truth.cohorts import COVARIATES, EVERY_TRAIT, TIMES, Trait
from tests.truth.suite import covers, error, falsely, rightly, study

PATIENTS = 600
EVERYONE = 100_000
THRESHOLD = 0.4
SETTINGS = Evaluation(times=(), resamples=50, risk_groups=3, importance=False, seed=0, thresholds=(THRESHOLD,))
FROM_ZERO = EVERY_TRAIT - {Trait.ENTRY}
SCORES = ("uno_c", "ibs", "ibs_km", "auc", "brier", "brier_km", "scaled_brier", "observed_expected")
LAST = time_key(TIMES[-1])


def distorted(probabilities, slope=1.0, shift=0.0):
    """Return predictions whose true log hazard is `shift` + `slope` × theirs, around a risk of about a third."""
    return -np.expm1(-np.exp((np.log(-np.log1p(-probabilities.clip(max=1 - 1e-12))) + 1 - shift) / slope - 1))


def predictions(design, cohort, **distortion):
    """Return the rows that a run would score, if its model gave the true probabilities."""
    rows = design.predictions(cohort, distorted(design.probabilities(cohort), **distortion))
    if Trait.ENTRY in design:
        hazard = -np.log1p(-distorted(design.probabilities(cohort, np.ones(1)), **distortion))[:, 0]
        return rows.assign(expected_events=hazard * (rows["time"] - rows["entry"]))
    covariates = cohort[COVARIATES].assign(**{"site": cohort["site"].astype("category")} if "site" in cohort else {})
    censoring = CensoringModel.of(covariates, SurvivalPredictions(rows).outcome, TIMES[-1])
    return with_censoring(rows.assign(**censoring.columns(covariates)))


def assessed(rows, seed):
    """Return the metrics, and what the conclusion says of calibration."""
    metrics = metrics_of(rows, SETTINGS.replace(seed=seed)) | calibration_of(rows, seed)
    return metrics, about_calibration(metrics, "test", SurvivalPredictions(rows), None)


@cache
def without_censoring(design):
    """Return the scores of the true probabilities on very many patients, who are all followed to the end."""
    patients = design.lifetimes(design.patients(EVERYONE, 0), 0)
    rows = design.predictions(patients, design.probabilities(patients))
    truth = scores_of(rows, TIMES)
    # Expectations over the true probabilities have less noise than the simulated events.
    risk = SurvivalPredictions(rows).probabilities(TIMES)
    brier, reference = (risk * (1 - risk)).mean(0), risk.mean(0) * (1 - risk.mean(0))
    gains = (risk[:, -1] - THRESHOLD) / (1 - THRESHOLD)
    return truth | {
        "brier": brier,
        "brier_km": reference,
        "scaled_brier": 1 - brier / reference,
        "ibs": trapezoid(brier, TIMES) / np.ptp(TIMES),
        "ibs_km": trapezoid(reference, TIMES) / np.ptp(TIMES),
        "observed_expected": np.ones(len(TIMES)),
        "model": gains.clip(0).mean(),
        "treat_all": gains.mean(),
    }


@cache
def with_censoring_as_it_is(design):
    """Return the scores that have no censoring weights, on very many patients who are censored as in the design."""
    cohort = design.cohort(EVERYONE, 0)
    rows = with_costs(design.predictions(cohort, design.probabilities(cohort)))
    found = scores_of(rows, np.empty(0))
    return {name: found[name].item() for name in ("c_index", "cost", "ems")}


def with_costs(rows):
    """Add the cost and the squared error of the constant hazard that gives each row's risk by the last time."""
    hazard = -np.log1p(-rows["risk"].clip(upper=0.999)) / TIMES[-1]
    cost = rows["time"] * hazard - rows["event"] * np.log(hazard)
    return rows.assign(cost=cost, squared_error=(rows["time"] - (1 / hazard).clip(upper=TIMES[-1])) ** 2)


def estimate(metrics, name, horizon=-1):
    """Return a metric's value and bounds, at this horizon if it has one for each."""
    value, bounds, time = metrics[name], metrics[f"{name}_ci"], time_key(TIMES[horizon])
    return (value[time], *bounds[time]) if isinstance(value, dict) else (value, *bounds)


@study(EVERY_TRAIT, {Claim.WRONG_ON_AVERAGE, Claim.WRONG_SPREAD, Claim.DEPENDENT_CENSORING}, cohorts=200, slow=8)
def true_probabilities(design, seed):
    """They pass every check of calibration, and score as they would without censoring."""
    rows = predictions(design, cohort := design.cohort(PATIENTS, seed))
    metrics, said = assessed(rows, seed)
    yield falsely(Claim.WRONG_ON_AVERAGE, said)
    yield covers("c_index", *metrics["c_index_ci"], with_censoring_as_it_is(design)["c_index"])
    if Trait.ENTRY in design:
        yield covers("observed_expected_events", *metrics["observed_expected_events_ci"], 1)
        return
    yield falsely(Claim.WRONG_SPREAD, said)
    censoring = describe_censoring(SurvivalPredictions(rows), metrics, None)
    yield (rightly if Trait.DEPENDENT_CENSORING in design else falsely)(Claim.DEPENDENT_CENSORING, censoring)

    truth = without_censoring(design) | {"calibration_slope": 1}
    for name in (*SCORES, "calibration_slope"):
        # F (1 − F) cannot pass a quarter, so its interval always covers where F is a half, as at the last horizon.
        horizon = 0 if name == "brier_km" else -1
        (value, lower, upper), true = estimate(metrics, name, horizon), np.ravel(truth[name])[horizon]
        yield covers(name, lower, upper, true)
        yield error(name, value, true, 0.02 if name == "calibration_slope" else 0.005)
    yield covers("calibration_slope_to", *estimate(metrics, "calibration_slope_to", 0)[1:], 1)
    subgroup = wald(*slope_of(SurvivalPredictions(rows[cohort["x2"] > 0]))[:2])
    yield covers("calibration_slope of a subgroup", subgroup.lower, subgroup.upper, 1)
    for name in ("ici", "e50", "e90"):
        yield covers(name, *estimate(metrics, name)[1:], 0)
    at_the_last = SurvivalPredictions(rows).scored_on(TIMES[-1:])
    benefit = decision_curves(at_the_last, SETTINGS).tables["net_benefit"].iloc[0]
    for name in ("model", "treat_all"):
        yield covers(f"net benefit of {name}", benefit[f"{name}_lower"], benefit[f"{name}_upper"], truth[name])
    points = calibration_at_times(at_the_last)
    point = points.iloc[seed % len(points)]
    yield covers("calibration group", point["observed_lower"], point["observed_upper"], point["predicted"])


@study(EVERY_TRAIT, cohorts=30, slow=3)
def wrong_probabilities(design, seed):
    """Risks that are too low and too far apart are found to be so, and their errors are measured."""
    cohort = design.cohort(2 * PATIENTS, seed)
    wrong = {"slope": 0.6, "shift": 0.5}
    metrics, said = assessed(rows := predictions(design, cohort, **wrong), seed)
    yield rightly(Claim.WRONG_ON_AVERAGE, said)
    if Trait.ENTRY in design:
        return
    yield rightly(Claim.WRONG_SPREAD, said)
    yield covers("calibration_slope", *metrics["calibration_slope_ci"], wrong["slope"])
    gaps = np.abs(design.probabilities(cohort) - SurvivalPredictions(rows).probabilities(TIMES))[:, -1]
    yield covers("ici", *metrics["ici_ci"][LAST], np.average(gaps, weights=cohort.get("weight")))


@study(FROM_ZERO, cohorts=2, quick=1)
def large_cohort(design, seed):
    """A bias that a small cohort's noise would hide shows here. Only the probability at one horizon is known."""
    cohort = design.cohort(20_000, seed)
    rows = predictions(design, cohort).drop(columns=["S_2", "F_2"], errors="ignore")
    metrics = calibration_of(rows, seed)
    yield error("calibration_slope", metrics["calibration_slope"], 1, 0.06)
    yield error("ici", metrics["ici"][LAST], 0, 0.015)


@study({Trait.DEPENDENT_CENSORING}, {Claim.WRONG_ON_AVERAGE}, cohorts=200, slow=10)
def percentile_intervals(design, seed):
    """Small cohorts get percentile intervals by default. The other studies take standard errors, which are quicker."""
    rows = with_costs(predictions(design, design.cohort(PATIENTS // 2, seed)))
    metrics = metrics_of(rows, SETTINGS.replace(seed=seed, resamples=500))
    truth = without_censoring(design) | with_censoring_as_it_is(design)
    truth["cost"] *= len(rows) / EVERYONE
    for name in ("cost", "ems", "c_index", "uno_c", "ibs", "auc", "brier", "scaled_brier", "observed_expected"):
        yield covers(name, *estimate(metrics, name)[1:], np.ravel(truth[name])[-1])
    yield falsely(Claim.WRONG_ON_AVERAGE, wrong_on_average(metrics, None).code)


@study({Trait.CROSSING}, {Claim.WRONG_ON_AVERAGE, Claim.WRONG_SPREAD}, cohorts=200, slow=10)
def late_recruits(design, seed):
    """The date of entry fixes the end of follow-up, and the sickest third of the patients cannot reach the horizon."""
    patients = design.lifetimes(design.patients(PATIENTS, seed), seed)
    end = 13 - 12 * ndtr(patients["x1"])
    cohort = patients.assign(time=np.minimum(patients["time"], end), event=patients["event"] * (patients["time"] < end))
    metrics, said = assessed(predictions(design, cohort), seed)
    yield from (falsely(claim, said) for claim in (Claim.WRONG_ON_AVERAGE, Claim.WRONG_SPREAD))
    for name in ("observed_expected", "calibration_slope"):
        yield error(name, estimate(metrics, name)[0], 1, 0.04)
