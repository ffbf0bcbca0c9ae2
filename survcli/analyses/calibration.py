"""What happened, beside what was predicted: in groups of the prediction, and along a smooth curve."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtri

from survcli.analyses.base import SCORED, Analysis, Exhibit, Heading, Scored
from survcli.analyses.drawing import BLUE, GREY, ORANGE, WIDTH, by_horizon, panel_grid
from survcli.arrays import LARGE_COHORT, Flags, Floats, Indices
from survcli.data.table.predictions import time_key
from survcli.disclosure import FEWEST_SHOWN
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.evaluation.section import Section
from survcli.evaluation.standing import Standing
from survcli.evaluation.wording import CALIBRATION, interval
from survcli.findings import Claim, Finding, caveat, headline, note
from survcli.outcomes import OF_A_COHORT, WITH_INTERVALS, Outcome
from survcli.process import in_threads
from survcli.stats.bootstrap import Z_95
from survcli.stats.calibration import FEWEST_EVENTS, Slope, SmoothCurve, count_interval, probability
from survcli.stats.curves import AalenJohansen
from survcli.stats.horizons import HorizonStatus, Status
from survcli.stats.risk_sets import needs_robust_variance, patient_shares
from survcli.stats.sums import lower_quantiles
from survcli.stats.turnbull import survival_curve
from survcli.time_units import duration, durations

EVENTS_PER_GROUP = 20
CURVE_POINTS = 40
BINS = 25
SMALLEST_RATIO = 1.05  # of observed to expected risk, or the reverse, that matters
SMALLEST_IN_SLOPE = 0.1  # from 1
COX = "a Cox regression of the events up to it"
BINOMIAL = "a binomial regression of having the event by then, with the complementary log-log link"
HISTOGRAM_SHARE = 0.16  # of the range of risks, taken below zero


def calibration(given: Scored[SurvivalPredictions]) -> Section:
    predictions, smooth = given.scored, given.scored.calibration
    section = about_calibration(given.earlier.metrics[given.role], given.role, predictions, given.settings.time_unit_)
    curves = [curve for curve in smooth.curves if curve is not None]
    binomial = f"{BINOMIAL} and censoring weights" if predictions.has_censoring_weights else BINOMIAL
    section += Section(scoring_methods=[_calibration_methods(smooth.overall, smooth.slopes, curves, binomial)])
    if predictions.expected_events is not None:
        return section + Section(figures={"calibration": calibration_of_counts(predictions)})
    if not len(predictions.scored_times):
        return section
    points = pd.concat([calibration_at_times(predictions), *_smooth_points(predictions)], ignore_index=True)
    return section + Section(figures={"calibration": points.astype({"n": "Int64", "patients": "Int64"})})


def about_calibration(
    metrics: dict[str, Any], role: str, predictions: SurvivalPredictions, unit: str | None
) -> Section:
    """Put calibration in the conclusion, unless it is that of the model's own patients, which says little."""
    lacking = _not_estimated(metrics, len(predictions.times) > 0, not predictions.has_horizons, unit)
    if role != "test":
        return Section([note(lacking)])
    faults = [each._replace(topic=CALIBRATION) for each in (wrong_on_average(metrics, unit), wrong_spread(metrics))]
    return Section([note(lacking), *slope_and_ratio(metrics, unit), *faults])


def calibration_at_times(predictions: SurvivalPredictions) -> pd.DataFrame:
    """Tabulate predicted and observed probabilities of the event, in groups of the predicted one."""
    outcome, patients = predictions.outcome, predictions.patients
    horizons, times = predictions.at_horizons, predictions.scored_times

    def in_groups(status: Status, predicted: Floats) -> list[dict[str, Any]]:
        time, counted, rows = times[status.number], np.flatnonzero(horizons.counts[:, status.number]), []
        own, groups = outcome[counted], np.full(len(outcome), -1)
        groups[counted] = _groups(predicted[counted], own, own.weight)
        for group in np.flatnonzero(np.bincount(groups[counted])):
            members = np.flatnonzero(groups == group)
            if horizons.weights_differ:
                observed, lower, upper = _weighted_share(cast(HorizonStatus, status), groups == group, patients)
            else:
                observed, lower, upper = _observed(outcome[members], patients[members], time)
            rows.append(
                {
                    "time": time_key(time),
                    "n": len(members),
                    "predicted": np.average(predicted[members], weights=outcome[members].weights),
                    "observed": observed,
                    "observed_lower": lower,
                    "observed_upper": upper,
                }
            )
        return rows

    tasks = [
        partial(in_groups, *own) for own in zip(horizons.statuses(), predictions.probabilities(times).T, strict=True)
    ]
    table = pd.DataFrame([row for rows in in_threads(tasks, len(outcome) >= LARGE_COHORT) for row in rows])
    if outcome.last_free is not None:
        return table.assign(turnbull=True)
    if horizons.weights_differ:
        return table.assign(censoring_weighted=True)
    return table if outcome.competing is None else table.assign(aalen_johansen=True)


def calibration_of_counts(predictions: SurvivalPredictions) -> pd.DataFrame:
    """Tabulate observed and expected events in groups of risk, which needs no censoring weights.

    The groups cannot be those of the expected events, which depend on when a row's follow-up ended.
    """
    outcome, patients = predictions.outcome, predictions.patients
    expected, robust = predictions.expected_events, needs_robust_variance(outcome, patients)
    assert expected is not None
    groups, rows = _groups(predictions.risk, outcome, patient_shares(outcome, patients)), []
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
        curve = survival_curve(outcome, patients).at(np.array([time]))
        return 1 - curve.survival[0], 1 - curve.upper[0], 1 - curve.lower[0]
    incidence = AalenJohansen(outcome, patients).at(np.array([time]))
    return incidence.incidence[0], incidence.lower[0], incidence.upper[0]


def _weighted_share(status: HorizonStatus, members: Flags, patients: Indices) -> tuple[float, float, float]:
    """Return the members' share of events under censoring weights, with Wilson's interval for its effective size."""
    share, error = status.mean(1.0 * status.is_case, members, patients)
    weights = status.weights[members]
    is_followed = status.horizons.outcome.time[members].max() >= status.horizons.times[status.number]
    if np.isnan(share) or not (is_followed or weights.all()):  # the events alone would stand for the censored
        return np.nan, np.nan, np.nan
    size = share * (1 - share) / error**2 if 0 < share < 1 - 1e-9 else weights.sum() ** 2 / (weights @ weights)
    pull = Z_95**2 / size
    middle, margin = share + pull / 2, np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return share, (middle - margin) / (1 + pull), (middle + margin) / (1 + pull)


def _smooth_points(predictions: SurvivalPredictions) -> Iterator[pd.DataFrame]:
    """Yield the histogram of the risks at each horizon, and the smooth curve if it has one."""
    smooth = predictions.calibration
    for each, curve in zip(smooth.at_horizons, smooth.curves, strict=True):
        time = time_key(each.time)
        is_counted = predictions.at_horizons.counts[:, each.status.number]
        yield _histogram(predictions.probabilities(np.array([each.time]))[is_counted, 0]).assign(time=time)
        if curve is not None:
            yield _curve_points(curve, each.log_hazard[each.counted]).assign(time=time)


def _curve_points(curve: SmoothCurve, log_hazard: Floats) -> pd.DataFrame:
    """Trace the curve over the central 98% of the risks, and never out to the most extreme few patients."""
    ordered = np.sort(log_hazard)
    skipped = min(max(len(ordered) // 100, FEWEST_SHOWN - 1), len(ordered) // 4)
    grid = np.linspace(ordered[skipped], ordered[-1 - skipped], CURVE_POINTS)
    return pd.DataFrame({"risk": probability(grid), **curve.observed(grid).columns("smooth")})


def _histogram(risks: Floats) -> pd.DataFrame:
    """Count the risks in equal bins. A bin that holds too few patients to be shown is joined to its neighbours."""
    top = min(1, np.ceil(risks.max() * 100 + 1e-9) / 100)
    counts, edges = np.histogram(risks.clip(0, top), BINS, (0, top))
    bins: list[list[Any]] = []
    for place in np.flatnonzero(counts):
        if bins and (bins[-1][2] < FEWEST_SHOWN or counts[place:].sum() < FEWEST_SHOWN):
            bins[-1][1:] = edges[place + 1], bins[-1][2] + counts[place]
        else:
            bins.append([edges[place], edges[place + 1], counts[place]])
    return pd.DataFrame(bins, columns=["bin_start", "bin_end", "patients"])


def slope_and_ratio(metrics: dict[str, Any], unit: str | None) -> Iterator[Finding]:
    """State the calibration at the last horizon that is scored, and the calibration slope."""
    time = next(reversed(metrics["observed_expected"]), None)
    if time is not None and not np.isnan(metrics["observed_expected"][time]):
        ratio = _ratio(metrics["observed_expected"][time], metrics["observed_expected_ci"][time])
        when = duration(float(time), unit)
        yield headline(f"Observed over expected risk by {when} is {ratio}, where 1 is ideal.", topic=CALIBRATION)
    if not np.isnan(metrics["calibration_slope"]):
        slope = _ratio(metrics["calibration_slope"], metrics["calibration_slope_ci"])
        yield headline(f"The calibration slope is {slope}, where 1 is ideal.", topic=CALIBRATION)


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


def _not_estimated(metrics: dict[str, Any], has_curves: bool, has_entry: bool, unit: str | None) -> str:
    """Say which measures of calibration are left out, and why."""
    if has_entry:
        return (
            "With delayed entry or start/stop rows, patients have no common horizon, so there is no calibration "
            "slope, smooth calibration curve or ICI."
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


def _calibration_methods(overall: Slope, slopes: Sequence[Slope], curves: Sequence[SmoothCurve], binomial: str) -> str:
    """Name the regressions that gave the `overall` slope, the `slopes` at each horizon and the smooth curves."""
    are_cox = {each.cox_until is not None for each in (overall, *slopes) if not np.isnan(each.value)}
    are_cox |= {curve.is_cox for curve in curves}
    if not are_cox:
        return ""
    regression = COX if True in are_cox else binomial
    if len(are_cox) == 2:
        regression += f" where its assumptions held, and otherwise by {binomial}"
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


def draw(points: pd.DataFrame, time_unit: str | None) -> Figure:
    return _draw_counts(points) if "expected_events" in points else _draw_horizons(points, time_unit)


def _draw_counts(points: pd.DataFrame) -> Figure:
    figure = Figure((WIDTH, 3.2))
    axes = figure.subplots()
    expected = points["expected_events"].where(points["expected_events"] > 0)
    ratios = points[["observed", "observed_lower", "observed_upper"]].div(expected, axis=0)
    axes.axhline(1, color=GREY, linewidth=0.6)
    axes.vlines(points["group"], ratios["observed_lower"], ratios["observed_upper"], color=BLUE, lw=1)
    axes.plot(points["group"], ratios["observed"], "o", color=BLUE, markersize=4)
    axes.set(xticks=points["group"], xlim=(0.5, len(points) + 0.5), ylim=(0, None))
    axes.set(xlabel="Group of predicted risk, from the lowest", ylabel="Observed / expected events")
    return figure


def _draw_horizons(points: pd.DataFrame, time_unit: str | None) -> Figure:
    """Draw the rows of groups as points, those with `smooth` as a curve, and those with `patients` as a histogram."""
    figure, panels = panel_grid(points["time"].nunique(), shared=False)
    for panel, (time, rows) in zip(panels, points.groupby("time", sort=False), strict=True):
        groups = rows.dropna(subset="predicted")
        highest = rows.filter(["predicted", "observed", "observed_upper", "risk", "smooth"]).max(axis=None)
        top = min(1, 1.1 * highest) or 1
        panel.plot([0, 1], [0, 1], color=GREY, linewidth=0.6)
        panel.vlines(groups["predicted"], groups["observed_lower"], groups["observed_upper"], color=BLUE, lw=1)
        panel.plot(groups["predicted"], groups["observed"], "o", color=BLUE, markersize=3.5, zorder=3)
        if "smooth" in rows:
            curve = rows.dropna(subset="smooth")
            panel.plot(curve["risk"], curve["smooth"], color=ORANGE, linewidth=1.4)
            band = curve["smooth_lower"], curve["smooth_upper"]
            panel.fill_between(curve["risk"], *band, color=ORANGE, alpha=0.2, lw=0)
        bottom = _draw_histogram(panel, rows.dropna(subset="patients"), top) if "patients" in rows else 0
        ticks = [
            tick
            for tick in MaxNLocator(4 if len(panels) > 1 else 5, steps=[1, 2, 2.5, 5, 10]).tick_values(0, top)
            if tick <= top
        ]
        panel.set(title=by_horizon(time, time_unit), aspect="equal", xticks=ticks, yticks=ticks)
        panel.set(xlim=(-0.04 * top, 1.04 * top), ylim=(bottom or -0.04 * top, 1.04 * top))
    figure.supylabel("Observed", fontsize="medium")
    figure.supxlabel("Predicted probability of the event", fontsize="medium")
    return figure


def _draw_histogram(panel: Axes, bins: pd.DataFrame, top: float) -> float:
    """Draw the bins in a strip below zero, and return where it ends. Their areas are their numbers of patients."""
    bottom = -HISTOGRAM_SHARE * top
    density = bins["patients"].to_numpy(float) / (bins["bin_end"] - bins["bin_start"]).to_numpy()
    heights = bottom * (1 - 0.85 * density / density.max())
    corners = bins[["bin_start", "bin_start", "bin_end", "bin_end"]].to_numpy().ravel()
    outline = [level for height in heights for level in (bottom, height, height, bottom)]
    panel.fill_between(corners, bottom, outline, color=GREY, alpha=0.6, lw=0)
    return bottom


ANALYSIS = Analysis(
    label="calibration",
    run=calibration,
    needs=Scored,
    supports=OF_A_COHORT | WITH_INTERVALS,
    figures={
        "calibration": Exhibit(
            "Calibration",
            "Observed (Kaplan-Meier, 95% interval) against predicted probability of the event. " + SCORED,
            Heading.CALIBRATION,
            additions={
                "smooth": "The line is a smooth curve, with its 95% band.",
                "patients": "The histogram shows the predicted risks.",
            },
            variants={
                "aalen_johansen": (
                    "Calibration",
                    "Observed (Aalen-Johansen, 95% interval) against predicted cumulative incidence. " + SCORED,
                ),
                "turnbull": (
                    "Calibration",
                    "Observed (Turnbull, 95% interval) against predicted probability of the event. " + SCORED,
                ),
                "censoring_weighted": (
                    "Calibration",
                    "Observed (with censoring weights, 95% interval) against predicted probability of the event. "
                    + SCORED,
                ),
                "expected_events": (
                    "Calibration",
                    "Observed over expected events, with 95% intervals, in groups of predicted risk. " + SCORED,
                ),
            },
            draw=draw,
        ),
    },
)
