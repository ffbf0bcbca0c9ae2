"""What a trial reports of each group of `evaluation.by`: its median, its survival, and its restricted mean."""

from dataclasses import replace
from functools import reduce
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from survcli.analyses.base import TIME_UNIT, Analysis, Exhibit, Heading, Tested
from survcli.analyses.by_column import WHOLE, followed_groups
from survcli.arrays import Floats
from survcli.cohort import Cohort
from survcli.data.table.predictions import time_key
from survcli.evaluation.groups import allowing_for_censoring, between_groups
from survcli.evaluation.section import Section
from survcli.outcomes import Feature
from survcli.stats.bootstrap import Estimate, wald
from survcli.stats.horizons import followed
from survcli.stats.incidence import FEW_AT_RISK
from survcli.stats.kaplan_meier import KaplanMeier
from survcli.stats.sums import ratio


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
        reached[group] = followed(outcome[groups == group], times, FEW_AT_RISK)
    table = pd.DataFrame([{"group": group, "median": _median(curve)} for group, curve in curves.items()])
    strata = cohort.outcome.strata if cohort.strata != name else None
    stratified = replace(pieces, strata=None if strata is None else strata[whose])
    test, (chi_square, p) = between_groups(stratified, groups.codes[whose], patients[whose], cautious=False)
    test += "" if strata is None else f", within the strata of {cohort.strata}"
    table.loc[0, ["test", "chi_square", "p"]] = test, chi_square, p
    tables = {"medians_by": table}
    at_horizons = [_survival(group, curves[group], own) for group, own in reached.items() if len(own)]
    if at_horizons:
        tables["horizons_by"] = pd.concat(at_horizons, ignore_index=True)
    if len(shared := reduce(np.intersect1d, reached.values())):
        tables |= _restricted_means(curves, shared[-1], patients.max() + 1)
    summary = {"test": test, "chi_square": chi_square, "df": len(curves) - 1, "p": p}
    return Section(scoring_methods=[METHODS], metrics={"by_comparison": summary}, tables=tables)


def _median(fit: KaplanMeier) -> str:
    """Return the median with its interval, which runs between the times at which the curve's bounds reach a half."""
    curve = fit.at(fit.times)
    bounds = [min(fit.times[bound <= 0.5], default=np.nan) for bound in (curve.lower, curve.upper)]
    return "{} ({} to {})".format(
        *("not reached" if np.isnan(time) else f"{time:.6g}" for time in (fit.median(), *bounds))
    )


def _survival(group: str, fit: KaplanMeier, times: Floats) -> pd.DataFrame:
    curve = fit.at(times)
    columns = Estimate(curve.survival, curve.lower, curve.upper).columns("survival")
    return pd.DataFrame({"group": group, "by_time": list(map(time_key, times)), **columns})


def _restricted_means(curves: dict[str, KaplanMeier], tau: float, patients: int) -> dict[str, pd.DataFrame]:
    """Tabulate each group's area under its curve up to `tau`, and the difference between every two."""
    means = {group: restricted_mean(fit, tau, patients) for group, fit in curves.items()}
    own, differences = [], []
    for group, (mean, influence) in means.items():
        error = float(np.linalg.norm(influence))
        own.append({"group": group, "by_time": time_key(tau), **_columns("rmst", mean, error), "se": error})
    for first, second in combinations(means, 2):
        gap, error = means[second][0] - means[first][0], float(np.linalg.norm(means[second][1] - means[first][1]))
        p = chdtrc(1, (gap / error) ** 2) if error else np.nan
        differences.append({"group": second, "against": first, **_columns("difference", gap, error), "p": p})
    return {"means_by": pd.DataFrame(own), "differences_by": pd.DataFrame(differences)}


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
    return float(strips.sum()), np.bincount(fit.patients, influence * fit.outcome.weights, patients)


def _columns(name: str, value: float, error: float) -> dict[str, float]:
    return {key: float(each) for key, each in wald(value, error).columns(name).items()}


METHODS = (
    "Each group's median and survival came from its Kaplan-Meier curve, with intervals that are normal on the log "
    "scale. Restricted means were counted up to the last horizon that every group reached, and their differences "
    "were adjusted neither for strata nor for their number."
)
IN_UNITS = f"Times are in {TIME_UNIT}, and intervals are 95%. {WHOLE}"

ANALYSIS = Analysis(
    label="the groups' medians and restricted means",
    run=lambda given: compare_groups(given.cohort, given.settings.by, given.times),
    needs=Tested,
    supports=frozenset({Feature.WEIGHTS}),
    key="by",
    tables={
        "medians_by": Exhibit(
            "Median survival by group",
            f"With the test between the groups, which respects any strata. {IN_UNITS}",
            Heading.PATIENTS,
        ),
        "horizons_by": Exhibit(
            "Survival at each horizon by group",
            f"At the horizons through which {FEW_AT_RISK} of a group's patients are followed. {IN_UNITS}",
            Heading.PATIENTS,
        ),
        "means_by": Exhibit(
            "Restricted mean survival by group",
            f"The mean time free of the event, counted up to the time shown. {IN_UNITS}",
            Heading.PATIENTS,
        ),
        "differences_by": Exhibit(
            "Differences in restricted mean survival",
            f"The group's mean less that of the one that it is set against. {IN_UNITS}",
            Heading.PATIENTS,
        ),
    },
)
