"""These are the sentences about validation: its horizons, calibration and net benefit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import ndtri

from survcli.arrays import Floats, Indices
from survcli.errors import listing
from survcli.evaluation.narrative.common import PATIENTS, duration, durations, interval
from survcli.evaluation.standing import Standing
from survcli.findings import Claim, Finding, caveat
from survcli.stats.bootstrap import Z_95
from survcli.stats.calibration import FEWEST_EVENTS, Slope, SmoothCurve
from survcli.stats.incidence import FEW_AT_RISK

SMALLEST_RATIO = 1.05  # of observed to expected risk, or the reverse, that matters
SMALLEST_IN_SLOPE = 0.1  # from 1

INDEPENDENT_CENSORING = (
    "The censoring weights came from one Kaplan-Meier curve, as no dependence of censoring that mattered was found."
)
COX = "a Cox regression of the events up to it"
BINOMIAL = (
    "a binomial regression of having the event by then, with the complementary log-log link and censoring weights"
)


def unscored_times(role: str, times: Floats, followed: Indices, unit: str | None) -> str:
    """Name the horizons that are not scored, given how many patients are followed through each."""
    if not len(times):
        return ""
    late, verb = durations(times, unit), "it is" if len(times) == 1 else "they are"
    if not followed.any():
        return f"No {PATIENTS[role]} patient is followed beyond {late}, so {verb} not scored."
    return (
        f"Fewer than {FEW_AT_RISK} {PATIENTS[role]} patients are still at risk at {late}, so {verb} not scored: "
        "so few cannot stand for everyone who is free of the event."
    )


def calibration(metrics: dict[str, Any], unit: str | None) -> str:
    """State the calibration slope, and the calibration at the last horizon that is scored."""
    clauses = []
    if not np.isnan(metrics["calibration_slope"]):
        clauses.append(
            f"the calibration slope is {_ratio(metrics['calibration_slope'], metrics['calibration_slope_ci'])}"
        )
    time = next(reversed(metrics["observed_expected"]), None)
    if time is not None and not np.isnan(metrics["observed_expected"][time]):
        ratio = _ratio(metrics["observed_expected"][time], metrics["observed_expected_ci"][time])
        clauses.append(f"observed over expected risk by {duration(float(time), unit)} is {ratio}")
    return f"Where 1 is ideal, {listing(clauses)}." if clauses else ""


def wrong_on_average(metrics: dict[str, Any], unit: str | None) -> Finding:
    """Name the last horizon by which the risks are too high or too low, allowing for the number of horizons."""
    if not np.isnan(ratio := metrics.get("observed_expected_events", np.nan)):
        if not _departs(ratio, metrics["observed_expected_events_ci"], 1):
            return caveat("")
        return caveat(f"The model expects too {'few' if ratio > 1 else 'many'} events.", Claim.WRONG_ON_AVERAGE)
    ratios = metrics["observed_expected"]
    for place, (time, ratio) in enumerate(reversed(ratios.items())):
        if _departs(ratio, bounds := metrics["observed_expected_ci"][time], len(ratios)):
            side, when = "low" if ratio > 1 else "high", duration(float(time), unit)
            size = f", where observed over expected risk is {_ratio(ratio, bounds)}" if place else ""
            return caveat(f"The predicted risks are too {side} on average by {when}{size}.", Claim.WRONG_ON_AVERAGE)
    return caveat("")


def _departs(ratio: float, bounds: Sequence[float], tests: int) -> bool:
    """Return whether a ratio differs from 1 by enough to matter, and beyond chance after Bonferroni's correction."""
    if not min(ratio, *bounds[1:]) > 0:
        return False
    gap, nearest = np.log(ratio), np.log(max(bounds[0] if ratio > 1 else bounds[1], 1e-12))
    margin = abs(gap - nearest) * ndtri(1 - 0.025 / tests) / Z_95
    return Standing.of(gap, gap - margin, gap + margin, np.log(SMALLEST_RATIO)) in (Standing.BETTER, Standing.WORSE)


def wrong_spread(metrics: dict[str, Any]) -> Finding:
    slope, (lower, upper) = metrics["calibration_slope"], metrics["calibration_slope_ci"]
    standing = Standing.of(slope - 1, lower - 1, upper - 1, SMALLEST_IN_SLOPE)
    if standing not in (Standing.BETTER, Standing.WORSE):
        return caveat("")
    return caveat(f"The predicted risks are too {'close together' if slope > 1 else 'far apart'}.", Claim.WRONG_SPREAD)


def _ratio(value: float, bounds: Sequence[float]) -> str:
    return interval(value, bounds[0], bounds[1], digits=2, against=1)


def dependent_censoring(metrics: dict[str, Any], has_competing: bool) -> str:
    text = (
        "Some kinds of patient were censored sooner than others. The scores at each horizon allow for that, but the "
        "plain concordance cannot"
    )
    if np.isnan(metrics["uno_c"]):
        return text + "."
    name = "its censoring-weighted form" if has_competing else "Uno's C, which does,"
    return f"{text}; {name} is {interval(metrics['uno_c'], *metrics['uno_c_ci'])}."


def unfollowed(times: Floats, left_out: Indices, patients: int, unit: str | None) -> str:
    """Say how many of the patients each horizon leaves out, because no one like them was followed so long."""
    counts = [f"{count:,} at {duration(time, unit)}" for time, count in zip(times, left_out, strict=True) if count]
    if not counts:
        return ""
    return (
        f"Of the {patients:,} patients, the scores at a horizon leave out {listing(counts, 100)}, because hardly "
        "anyone like them was followed that long, as with late recruits or a site that closed early."
    )


def censoring_methods(groups: int) -> str:
    return (
        "Score tests showed that censoring depended on the patients' covariates or predicted risks. A Cox "
        f"regression of censoring divided the patients into {groups} groups, and the censoring weights came from each "
        "group's Kaplan-Meier curve. A group with few patients left was pooled with its neighbour. The plain "
        "concordance has no such weights, and so depends on who was followed."
    )


def not_estimated(metrics: dict[str, Any], has_curves: bool, has_entry: bool, unit: str | None) -> str:
    """Say which measures of calibration are left out, and why."""
    if has_entry:
        return (
            "With delayed entry or start/stop rows, patients have no common horizon, so there is no calibration "
            "slope, smooth calibration curve, ICI or decision curve."
        )
    if not has_curves:
        return "Calibration and the decision curve need predicted probabilities, in a column S_<time> or F_<time>."
    lacking = ["calibration slope"] if np.isnan(metrics["calibration_slope"]) else []
    if times := [time for time, value in metrics["ici"].items() if np.isnan(value)]:
        lacking.append(f"smooth calibration curve or ICI at {durations(times, unit)}")
    if not lacking:
        return ""
    return (
        f"There is no {', and no '.join(lacking)}. That needs at least {FEWEST_EVENTS} events by a horizon that is "
        "scored, predictions that vary, and a regression of the outcome on them that converges."
    )


def calibration_methods(overall: Slope, slopes: Sequence[Slope], curves: Sequence[SmoothCurve]) -> str:
    """Name the regressions that gave the `overall` slope, the `slopes` at each horizon and the smooth curves."""
    are_cox = {each.cox_until is not None for each in (overall, *slopes) if not np.isnan(each.value)}
    are_cox |= {curve.is_cox for curve in curves}
    if not are_cox:
        return ""
    regression = COX if True in are_cox else BINOMIAL
    if len(are_cox) == 2:
        regression += f" where its assumptions held, and otherwise by {BINOMIAL}"
    sentences = [f"Calibration at each horizon was measured by {regression}."]
    if not np.isnan(overall.value):
        which = "the last horizon's" if overall.cox_until != np.inf else "from a Cox regression of all the follow-up"
        sentences.append(
            "A calibration slope is the coefficient of the predicted log(−log(1 − risk)), with Wald's interval; the "
            f"overall one is {which}."
        )
    if curves:
        sentences.append(
            "Smooth calibration curves use a restricted cubic spline of the predicted log(−log(1 − risk)) with three "
            "knots. ICI, E50 and E90 are the mean, median and 90th percentile of the distance between predicted risks "
            "and that curve, with intervals from draws of its coefficients."
        )
    return " ".join(sentences)


def net_benefit_methods(has_competing: bool, is_weighted: bool) -> str:
    estimate = "censoring-weighted" if is_weighted else "Aalen-Johansen" if has_competing else "Kaplan-Meier"
    return (
        f"Net benefit uses the {estimate} estimate of risk among the patients whose predicted risk is above each "
        "threshold, with infinitesimal-jackknife intervals."
    )


def too_few_treated(fewest: int) -> str:
    return f"The model's net benefit is blank at thresholds where it would treat fewer than {fewest} patients."
