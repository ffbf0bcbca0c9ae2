"""What a trial reports of each group of `evaluation.by`: its median, its survival, and its restricted mean."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from survcli.analyses.base import Analysis, Exhibit, Heading, Tested
from survcli.analyses.by_column import WHOLE, followed_groups
from survcli.arrays import Floats
from survcli.cohort import Cohort
from survcli.data.table.predictions import time_key
from survcli.disclosure import is_few
from survcli.errors import listing
from survcli.evaluation.groups import allowing_for_censoring, between_groups, median_text
from survcli.evaluation.section import Section
from survcli.findings import note
from survcli.outcomes import Feature
from survcli.stats.bootstrap import Estimate, wald
from survcli.stats.curves import FEW_AT_RISK, KaplanMeier
from survcli.stats.horizons import followed
from survcli.stats.sums import ratio, sum_by

INTERVALS = f"Intervals are 95%. {WHOLE}"
WITHOUT_EVENTS = "An estimate that rests on no event has no interval."


def compare_groups(cohort: Cohort, name: str, times: Floats) -> Section:
    """Describe the whole cohort's groups, and compare them. No model plays a part."""
    if (found := followed_groups(cohort, name, times)) is None:
        return Section()
    cohort, groups, outcome, times = found
    patients = cohort.patient_codes
    weighted = allowing_for_censoring(outcome, groups.codes, patients, times[-1]) if len(times) else None
    pieces, whose = weighted or (outcome, np.arange(len(outcome)))
    curves, reached = {}, {}
    for group in groups.categories:
        is_own = (groups == group)[whose]
        curves[group] = KaplanMeier(pieces[is_own], patients[whose][is_own])
        if len(own := followed(outcome[groups == group], times, FEW_AT_RISK)):
            reached[group] = own
    table = pd.DataFrame([{"group": group, "median": _median(curve)} for group, curve in curves.items()])

    strata = cohort.outcome.strata if cohort.strata != name else None
    stratified = replace(pieces, strata=None if strata is None else strata[whose])
    test, (chi_square, p) = between_groups(stratified, groups.codes[whose], patients[whose], cautious=False)
    test += "" if strata is None else f", within the strata of {cohort.strata}"
    table.loc[0, ["test", "chi_square", "p"]] = test, chi_square, p

    tables = {"medians_by": table}
    if reached:
        at_horizons = [_survival(group, curves[group], own) for group, own in reached.items()]
        tables["horizons_by"] = pd.concat(at_horizons, ignore_index=True)
        tau = min(own[-1] for own in reached.values())
        tables |= _restricted_means({group: curves[group] for group in reached}, tau, patients.max() + 1)
    return Section(
        [note(_not_followed(name, [group for group in curves if group not in reached]))],
        scoring_methods=[_methods(outcome.weight is not None, bool(weighted), strata is not None)],
        metrics={"by_comparison": {"test": test, "chi_square": chi_square, "df": len(curves) - 1, "p": p}},
        tables=tables,
    )


def _median(fit: KaplanMeier) -> str:
    """Return the median with its interval, which runs between the times at which the curve's bounds reach a half.

    Each of the three is the time of a patient's event. So they are rounded, and a few events get no interval.
    """
    curve, median = fit.at(fit.times), fit.median()
    lower, upper = (min(fit.times[bound <= 0.5], default=np.nan) for bound in (curve.lower, curve.upper))
    lower = np.fmin(lower, median)  # a curve that falls to zero has no bounds there
    if is_few(fit.fit.outcome.event.sum()) and not np.isnan(lower):
        return median_text(median)
    return "{} ({} to {})".format(*map(median_text, (median, lower, upper)))


def _survival(group: str, fit: KaplanMeier, times: Floats) -> pd.DataFrame:
    curve = fit.at(times)
    lower, upper = np.where(curve.survival < 1, [curve.lower, curve.upper], np.nan)
    columns = Estimate(curve.survival, lower, upper).columns("survival")
    return pd.DataFrame({"group": group, "by_time": list(map(time_key, times)), **columns})


def _restricted_means(curves: dict[str, KaplanMeier], tau: float, patients: int) -> dict[str, pd.DataFrame]:
    """Tabulate each group's area under its curve up to `tau`, and the difference between every two."""
    means, influences, own, differences = {}, {}, [], []
    for group, curve in curves.items():
        means[group], influences[group] = restricted_mean(curve, tau, patients)
        error = float(np.linalg.norm(influences[group])) or np.nan
        columns = wald(means[group], error).within(0, tau).cells("rmst")
        own.append({"group": group, "by_time": time_key(tau), **columns, "se": error})
    for first, second in combinations(curves, 2):
        gap = means[second] - means[first]
        error = float(np.linalg.norm(influences[second] - influences[first])) or np.nan
        columns = wald(gap, error).cells("difference")
        differences.append({"group": second, "against": first, **columns, "p": chdtrc(1, (gap / error) ** 2)})
    return {name: pd.DataFrame(rows) for name, rows in {"means_by": own, "differences_by": differences}.items() if rows}


def restricted_mean(curve: KaplanMeier, tau: float, patients: int) -> tuple[float, Floats]:
    """Return the area under the curve up to `tau`, and each patient's influence on it.

    For independent, unweighted patients, the squared influences add up to the usual variance, which is Greenwood's.
    """
    fit = curve.fit
    strips = np.diff(np.concatenate([[0], np.minimum(fit.times, tau), [tau]])) * fit.survival
    later = strips[:0:-1].cumsum()[::-1]  # the area after each time of an event
    per_event = ratio(later, fit.at_risk * (1 - fit.hazard), otherwise=0)
    influence = fit.sets.while_at_risk(per_event * fit.hazard)
    influence[fit.outcome.event] -= per_event[fit.sets.stop[fit.outcome.event] - 1]
    return float(strips.sum()), sum_by(fit.patients, influence * fit.outcome.weights, patients)


def _not_followed(name: str, groups: list[str]) -> str:
    if not groups:
        return ""
    return (
        f'There is no survival at a horizon or restricted mean where "{name}" is {listing(groups, 10, "or")}: fewer '
        f"than {FEW_AT_RISK} such patients are followed to any horizon."
    )


def _methods(is_weighted: bool, allows_for_censoring: bool, is_stratified: bool) -> str:
    weights = ["the weights of data.weight"] * is_weighted + ["censoring weights"] * allows_for_censoring
    curve = f"Kaplan-Meier curve under {listing(weights)}" if weights else "Kaplan-Meier curve"
    return (
        f"Each group's median and survival came from its {curve}, with intervals that are normal on the log "
        "scale. Restricted means were counted up to the last horizon that every group reached, and their differences "
        "were adjusted neither for strata nor for their number."
        + (" The test beside the medians compared patients of the same stratum." if is_stratified else "")
    )


ANALYSIS = Analysis(
    label="the groups' medians and restricted means",
    run=lambda given: compare_groups(given.cohort, given.settings.by, given.times),
    needs=Tested,
    supports=frozenset({Feature.WEIGHTS}),
    key="by",
    tables={
        "medians_by": Exhibit(
            "Median survival by group",
            "With the test between the groups, which respects any strata. A median of fewer than five events has no "
            f"interval. {INTERVALS}",
            Heading.PATIENTS,
            times=["median"],
        ),
        "horizons_by": Exhibit(
            "Survival at each horizon by group",
            f"At the horizons through which {FEW_AT_RISK} of a group's patients are followed. "
            f"{WITHOUT_EVENTS} {INTERVALS}",
            Heading.PATIENTS,
        ),
        "means_by": Exhibit(
            "Restricted mean survival by group",
            f"The mean time free of the event, counted up to the time shown. {WITHOUT_EVENTS} {INTERVALS}",
            Heading.PATIENTS,
            times=["se"],
            is_detail=True,
        ),
        "differences_by": Exhibit(
            "Differences in restricted mean survival",
            f"The group's mean less that of the one that it is set against, up to the same time. {INTERVALS}",
            Heading.PATIENTS,
            times=["difference"],
            is_detail=True,
        ),
    },
)
