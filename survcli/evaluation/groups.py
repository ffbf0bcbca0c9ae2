"""What happened to groups of patients: their curves, and the test of whether they differ."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from survcli.arrays import Flags, Floats, Indices
from survcli.cohort import distinct_count
from survcli.disclosure import FEWEST_SHOWN
from survcli.errors import listing
from survcli.evaluation.settings import round_times
from survcli.outcomes import Outcome
from survcli.stats.bootstrap import Z_95
from survcli.stats.censoring import weighted_pieces
from survcli.stats.curves import FEW_AT_RISK, AalenJohansen, KaplanMeier
from survcli.stats.group_tests import gray_test, interval_log_rank, log_rank, robust_log_rank
from survcli.stats.risk_sets import events_recur, needs_robust_variance, number_at_risk
from survcli.stats.turnbull import Turnbull
from survcli.time_units import DAYS, LONG_IN_DAYS, duration

CURVE_POINTS = 400
POINTS_TO_A_MARK = 5
ROUNDING = 1e-9
WIDE_GAP = 0.1  # of its end
LOG_RANK, GRAY = "log-rank", "Gray's test"
GROUP_NAMES = {1: ["low"], 2: ["low", "high"], 3: ["low", "middle", "high"]}


def survival_by_group(
    outcome: Outcome,
    groups: pd.Categorical,
    patients: Indices | None = None,
    horizon: float | None = None,
    inflation: float | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, Any]]:
    """Return a table of the groups, their curves with numbers at risk, and the test between them.

    The curves are of `survival`, of `incidence` under competing risks, or of the `mean_count` of recurrent events.
    The table gives the last two at the `horizon`. `patients` numbers each row's patient; by default, each is another.
    Groups that a model made give the `inflation` of their test's variance, which is NaN if they cannot be tested.
    They are often small, so their robust test is the cautious one.

    If the outcome's `censoring_risk` matters by the `horizon`, the curves have censoring weights, and so has the test
    of groups that no model made.
    """
    patients = np.arange(len(outcome)) if patients is None else patients
    quantity = "survival" if outcome.competing is None else "incidence"
    if events_recur(outcome, patients):
        quantity = "mean_count"
    weighted = None if horizon is None else allowing_for_censoring(outcome, groups.codes, patients, horizon)
    pieces, whose = weighted or (outcome, np.arange(len(outcome)))
    if inflation is None:
        test, (chi_square, _) = between_groups(pieces, groups.codes[whose], patients[whose], cautious=False)
    else:
        test, (chi_square, _) = between_groups(outcome, groups.codes, patients, cautious=True)
    chi_square /= inflation or 1
    ends = {name: _end_of_curve(outcome[groups == name]) for name in groups.remove_unused_categories().categories}
    start, end = 0 if outcome.entry is None else outcome.entry.min(), max(ends.values())
    end = end if end > start else outcome.time.max()
    ticks = round_times(start, end)
    year_ticks = _year_ticks(start, end)
    grid = np.unique(np.concatenate([np.linspace(start, end, CURVE_POINTS), ticks, year_ticks]))
    rows, curves = [], []
    for name, own_end in ends.items():
        members, own = outcome[groups == name], patients[groups == name]
        is_own = (groups == name)[whose]
        summary, curve = _curve(pieces[is_own], patients[whose][is_own], quantity, grid, horizon)
        rows.append({"group": name, **_counts(members, own), **summary})
        curve = pd.DataFrame({"group": name, "time": grid, **curve}).assign(at_risk=number_at_risk(members, grid))
        is_drawn = (grid >= (0 if members.entry is None else members.entry.min())) & (grid <= own_end)
        curve.loc[~is_drawn, [quantity, "lower", "upper"]] = np.nan
        curves.append(curve.assign(tick=np.isin(grid, ticks), censored=_censor_marks(members, own, grid) & is_drawn))
    table, points = pd.DataFrame(rows), pd.concat(curves)
    if len(year_ticks):
        points["year_tick"] = points["time"].isin(year_ticks)
    if outcome.entry is not None:
        points["from_entry"] = True
    if outcome.weight is not None:
        points["weighted"] = True
    if outcome.last_free is not None:
        points["turnbull"] = True
    if weighted:
        points["censoring_weighted"] = True
    p = float(chdtrc(len(rows) - 1, chi_square))
    result = {"chi_square": chi_square, "df": len(rows) - 1, "p": p}
    if test == LOG_RANK:
        table.loc[0, ["log_rank_chi_square", "p"]] = chi_square, p
        return table, points.assign(log_rank_p=p), result
    table.loc[0, ["test", "chi_square", "p"]] = test, chi_square, p
    return table, points.assign(test=test, p=p), result | {"test": test}


def without_small_groups(table: pd.DataFrame, curves: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Hide the outcomes and the curve of each group that has too few patients, leaving only its size."""
    shown = table["n"] >= FEWEST_SHOWN
    counts = table.filter(regex="events$").astype("Int64")
    others = table.filter(regex="^(median_survival|person_time|sum_of_weights|incidence|mean_count)")
    hidden = {str(name): column.where(shown) for name, column in (*counts.items(), *others.items())}
    return table.assign(**hidden), curves[curves["group"].isin(table["group"][shown])]


def unstable_groups(outcome: Outcome, groups: pd.Categorical) -> dict[str, float]:
    """Return the groups whose curves step on small early risk sets, each with the time of the last such step."""
    if outcome.entry is None:
        return {}
    rough = outcome.at_midpoints()
    found = {name: AalenJohansen(rough[groups == name]).unstable_until() for name in groups.unique().sort_values()}
    return {name: time for name, time in found.items() if time is not None}


def allowing_for_censoring(
    outcome: Outcome, groups: Indices, patients: Indices, horizon: float
) -> tuple[Outcome, Indices] | None:
    """Return the `weighted_pieces` if they move some group's curve by half its standard error, and otherwise None."""
    if outcome.censoring_risk is None or outcome.entry is not None:
        return None
    pieces, whose = weighted_pieces(outcome, groups)
    times = np.array([horizon / 2, horizon])
    for group in np.unique(groups):
        plain = AalenJohansen(outcome[groups == group], patients[groups == group]).at(times)
        fit = AalenJohansen(pieces[groups[whose] == group])
        moved = np.abs(fit.incidence[np.searchsorted(fit.times, times, "right")] - plain.incidence)
        if (moved > (plain.upper - plain.lower) / (2 * Z_95) / 2 + ROUNDING).any():
            return pieces, whose
    return None


def between_groups(
    outcome: Outcome, groups: Indices, patients: Indices, cautious: bool
) -> tuple[str, tuple[float, float]]:
    """Return the name and the result of a test that is valid for this outcome."""
    hazard = LOG_RANK if outcome.competing is None else f"cause-specific {LOG_RANK}"
    if outcome.last_free is not None:
        return f"generalised {LOG_RANK}", interval_log_rank(outcome, groups, patients)
    if needs_robust_variance(outcome, patients):
        return f"robust {hazard}", robust_log_rank(outcome, groups, patients, cautious)
    if outcome.competing is not None and outcome.entry is None:
        return GRAY, gray_test(outcome, groups)
    return hazard, log_rank(outcome, groups)


def _end_of_curve(outcome: Outcome) -> float:
    """Return the last time at which ten rows are at risk, or five of a small group. Later steps are mostly chance."""
    times = np.unique(outcome.free_until)
    at_risk = number_at_risk(outcome, times)
    fewest = min(np.clip(at_risk.max() // 10, FEWEST_SHOWN, FEW_AT_RISK), at_risk.max())
    return float(times[at_risk >= fewest][-1])


def _year_ticks(start: float, end: float) -> Floats:
    """Return the times of round years, if the span is long. They are used where its unit turns out to be days."""
    if end - start <= LONG_IN_DAYS:
        return np.empty(0)
    years = round_times(start / DAYS["years"], end / 365, (1, 2, 5, 10))  # 1,825 days is five years
    return np.minimum(years * DAYS["years"], end)


def _censor_marks(outcome: Outcome, patients: Indices, grid: Floats) -> Flags:
    """Flag a point of the grid in each short stretch in which a patient's follow-up ends without an event.

    The marks are not at the patients' own times, so a figure does not list those.
    """
    marks = np.zeros(len(grid), bool)
    if distinct_count(patients) < FEWEST_SHOWN:
        return marks
    censored = ~outcome.any_event
    if outcome.entry is not None:  # a start/stop row that another one follows is no censoring
        censored &= outcome.time == pd.Series(outcome.time).groupby(patients).transform("max").to_numpy()
    before = np.searchsorted(grid, outcome.time[censored], "right") - 1
    marks[before - before % POINTS_TO_A_MARK] = True
    return marks


def _counts(outcome: Outcome, patients: Indices) -> dict[str, Any]:
    counts: dict[str, Any] = {
        "n": len(outcome) if outcome.entry is None else distinct_count(patients),  # start/stop rows are one patient
        "events": outcome.event.sum(),
    }
    if outcome.weight is not None:
        counts["sum_of_weights"] = outcome.weight.sum()
    if outcome.competing is not None:
        counts["competing_events"] = outcome.competed.sum()
    if outcome.last_free is not None:
        counts["interval_events"] = outcome.in_interval.sum()
    elif outcome.entry is not None:
        counts["person_time"] = outcome.exposure.sum()
    return counts


def _curve(
    outcome: Outcome, patients: Indices, quantity: str, grid: Floats, horizon: float | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return one group's columns of the table, and those of its curve."""
    if outcome.last_free is not None:
        turnbull = Turnbull(outcome, patients)
        return {"median_survival": median_between(*turnbull.median_gap())}, vars(turnbull.at(grid))
    if quantity == "survival":
        fit = KaplanMeier(outcome, patients)
        return {"median_survival": median_text(fit.median())}, vars(fit.at(grid))
    times = grid if horizon is None else np.append(grid, horizon)
    value, lower, upper, at_risk = vars(AalenJohansen(outcome, patients, quantity == "mean_count").at(times)).values()
    curve = {quantity: value, "lower": lower, "upper": upper, "at_risk": at_risk}
    if horizon is None:
        return {}, curve
    if value[-1] == 0:  # without an event, the variance is 0 and says nothing
        lower[-1] = upper[-1] = np.nan
    summary = {"by_time": f"{horizon:g}", quantity: value[-1], f"{quantity}_lower": lower[-1]}
    return summary | {f"{quantity}_upper": upper[-1]}, {name: column[:-1] for name, column in curve.items()}


def median_text(time: float) -> str:
    return "not reached" if np.isnan(time) else f"{time:.4g}"


def median_between(start: float, end: float) -> str:
    """Return the middle of the gap in which Turnbull's curve falls to a half, or the gap itself if it is wide."""
    return f"between {start:.4g} and {end:.4g}" if end - start > WIDE_GAP * end else median_text((start + end) / 2)


def unstable_curves(groups: dict[str, float], unit: str | None, kind: str = "risk groups") -> str:
    if not groups:
        return ""
    return (
        f"The curves of these {kind} are unstable: {listing(groups, 10)}. Up to "
        f"{duration(max(groups.values()), unit)} they have events with fewer than {FEW_AT_RISK} patients at risk, and "
        "each such step stays in the curve. Concordance and expected events are hardly affected."
    )


def named_groups(numbers: np.ndarray) -> pd.Categorical:
    names = GROUP_NAMES.get(numbers.max(), [f"group {number}" for number in range(1, numbers.max() + 1)])
    return pd.Categorical.from_codes(numbers - 1, names)
