"""The patients and their outcomes in the groups of one column, which `evaluation.by` names. No model plays a part."""

from dataclasses import replace

import numpy as np
import pandas as pd

from survcli.analyses.base import EVERY_KIND, FROM_ENTRY, HIDDEN_COUNTS, Analysis, Exhibit, Heading, Tested
from survcli.analyses.drawing import WEIGHTED, curves_exhibit
from survcli.arrays import Flags, Floats, Indices
from survcli.cohort import Cohort, VisitCohort
from survcli.data.blocks import with_blocks_as_flags
from survcli.disclosure import FEWEST_SHOWN, OTHER
from survcli.errors import counted
from survcli.evaluation.censoring import CensoringModel
from survcli.evaluation.cohort_table import describe, first_rows
from survcli.evaluation.groups import survival_by_group, unstable_curves, unstable_groups
from survcli.evaluation.section import Section
from survcli.findings import note
from survcli.outcomes import ANY_OUTCOME, Outcome
from survcli.stats.curves import FEW_AT_RISK
from survcli.stats.group_tests import p_between_groups
from survcli.stats.horizons import followed

WHOLE = "This is the whole cohort, and no model plays a part."
MOST_GROUPS = 10
MOST_TESTED = 500  # covariates
MISSING = "(missing)"
UNTESTED = "The covariates are not tested between the groups of evaluation.by, because "
NOT_WITH_WEIGHTS = UNTESTED + "the tests do not allow for weights."
TOO_MANY = UNTESTED + f"there are more than {MOST_TESTED}."
REPEATED = UNTESTED + "rows that share an id are not independent."


def by_column(cohort: Cohort, name: str, times: Floats, unit: str | None = None) -> Section:
    """Return Table 1 and the curves of the column's groups, for the whole cohort. No model plays a part."""
    if name not in cohort.covariates:
        return Section([note(_not_in_cohort(name))])
    first = first_rows(cohort)
    groups = _groups(cohort.covariates[name], first, cohort.people)
    is_grouped = groups.codes >= 0
    if len(groups.categories) < 2:
        return Section([note(_too_few_groups(name))])
    left_out = len(np.unique(cohort.people[~is_grouped]))
    section = Section([note(_about_left_out(name, left_out))]) + _table_one(cohort, name, groups)
    if cohort.follow_up is None or cohort.has_targets or isinstance(cohort, VisitCohort):
        return section + Section([note(f'There are no curves by "{name}" for visits, classes or numbers.')])
    if cohort.follow_up.outcome_sampled is not None:  # its curves would not be the population's
        return section
    return section + _curves(cohort, name, times, unit)


def _groups(column: pd.Series, first: Flags, patients: Indices) -> pd.Categorical:
    """Return each row's group. Rare values are pooled, and a row is in no group if they are still too few."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        labels = column.cat.rename_categories(str).array
    elif column.nunique() > MOST_GROUPS:
        labels = _quarters(column, first)
    else:
        labels = pd.Categorical(column).rename_categories(lambda value: f"{value:.15g}")
    cells = pd.Series(labels).astype(object).fillna(MISSING)
    sizes = pd.Series(patients).groupby(cells).nunique()
    kept = sizes[sizes >= FEWEST_SHOWN].nlargest(MOST_GROUPS - (len(sizes) > MOST_GROUPS)).index
    order = [name for name in dict.fromkeys([*labels.categories, MISSING]) if name in kept]
    if len(np.unique(patients[~cells.isin(kept)])) >= FEWEST_SHOWN:
        cells, order = cells.where(cells.isin(kept), OTHER), list(dict.fromkeys([*order, OTHER]))
    return pd.Categorical(cells.where(cells.isin(order)), order)


def _quarters(column: pd.Series, first: Flags) -> pd.Categorical:
    """Cut a number at its quartiles, which are rounded so that the labels state the cuts exactly."""
    known = column[first].dropna() if column[first].notna().any() else column.dropna()
    quartiles = known.quantile([0.25, 0.5, 0.75], interpolation="lower")
    digits = 3 + max(0, int(np.log10(max(1, quartiles.abs().max() / column.std()))))
    cuts = sorted({float(f"{cut:.{digits}g}") for cut in quartiles})
    texts = [f"{cut:.15g}" for cut in cuts]
    labels = [f"≤ {texts[0]}", *map("> {} to {}".format, texts, texts[1:]), f"> {texts[-1]}"]
    return pd.cut(column, [-np.inf, *cuts, np.inf], labels=labels).array


def _table_one(cohort: Cohort, name: str, groups: pd.Categorical) -> Section:
    """Describe each group. A patient whose visits or intervals change group is described in that of the first."""
    first = first_rows(cohort)
    patients = np.arange(len(cohort)) if first.all() else cohort.people  # two eyes are each in their own group
    codes = np.full(patients.max() + 1, -1)
    codes[patients[first]] = groups.codes[first]
    sizes = np.bincount(codes[codes >= 0], minlength=len(groups.categories))
    codes = np.where(np.isin(codes, np.flatnonzero(sizes >= FEWEST_SHOWN)), codes, -1)[patients]
    if len(set(codes) - {-1}) < 2:
        return Section([note(_no_table(name))])
    # Without the patients of no group, the others cannot be subtracted from all to describe those few.
    cohort, codes, first = cohort[codes >= 0], codes[codes >= 0], first[codes >= 0]
    rows = {_heading(name, groups.categories[code]): np.flatnonzero(codes == code) for code in np.unique(codes)}
    others = with_blocks_as_flags(cohort).drop(columns=name, errors="ignore")
    if cohort.follow_up is not None and cohort.follow_up.weight is not None:
        reason = NOT_WITH_WEIGHTS
    elif not cohort.ids[first].is_unique:
        reason = REPEATED
    else:
        reason = TOO_MANY if others.shape[1] > MOST_TESTED else ""
    if reason:
        return Section([note(reason)], tables={"cohort_by": describe(cohort, rows, without=name)})
    tested = first & (groups.categories[codes] != MISSING)
    p_values = {str(other): p_between_groups(column[tested], codes[tested]) for other, column in others.items()}
    table = describe(cohort, rows, without=name, p_values=p_values)
    return Section(scoring_methods=[_tests(name)], tables={"cohort_by": table})


def followed_groups(cohort: Cohort, name: str, times: Floats) -> tuple[Cohort, pd.Categorical, Outcome, Floats] | None:
    """Return the patients whose group is known, their groups, their follow-up, and the horizons that they reach.

    Return None unless there are two groups.
    """
    if name not in cohort.covariates:
        return None
    groups = _groups(cohort.covariates[name], first_rows(cohort), cohort.people)
    known = np.asarray(pd.notna(groups) & (groups.astype(object) != MISSING))
    cohort, groups = cohort[known], groups[known].remove_unused_categories()
    if len(groups.categories) < 2:
        return None
    outcome = cohort.stratified_by(None)
    times = followed(outcome, times, FEW_AT_RISK)
    censoring_risk = CensoringModel.fit(cohort, times).risk(cohort.covariates)
    return cohort, groups, replace(outcome, censoring_risk=censoring_risk), times


def _curves(cohort: Cohort, name: str, times: Floats, unit: str | None) -> Section:
    """Return the groups' curves, and the test between them."""
    if (found := followed_groups(cohort, name, times)) is None:
        return Section([note(_too_few_groups(name))])
    cohort, groups, outcome, times = found
    table, curves, test = survival_by_group(outcome, groups, cohort.patient_codes, max(times, default=None))
    methods = _curve_methods(name, test.get("test", "log-rank"), "weighted" in curves, "censoring_weighted" in curves)
    return Section(
        findings=[note(unstable_curves(unstable_groups(outcome, groups), unit, f'groups of "{name}"'))],
        scoring_methods=[methods],
        metrics={"by": {"column": name, "test": "log-rank", **test}},
        tables={"survival_by": table.assign(by=[name, *[None] * (len(table) - 1)])[["by", *table]]},
        figures={"survival_by": curves.assign(by=name)},
    )


def _heading(name: str, label: str) -> str:
    return f"{name} {label}" if label.startswith(("≤", ">", "<", "(")) else f"{name} = {label}"


def _not_in_cohort(name: str) -> str:
    return f'The patients are not described by "{name}", which is not one of the model\'s covariates.'


def _too_few_groups(name: str) -> str:
    return f'"{name}" does not give two groups of {FEWEST_SHOWN} or more patients, so there is nothing to compare.'


def _no_table(name: str) -> str:
    return f'The first rows of the patients do not give two groups of "{name}", so there is no table of them.'


def _about_left_out(name: str, patients: int) -> str:
    if not patients:
        return ""
    return (
        f'The tables by "{name}" leave out {counted(patients, "patient")} with a rare or missing value, because no '
        f"group of fewer than {FEWEST_SHOWN} is described."
    )


def _tests(name: str) -> str:
    return (
        f'Between the groups of "{name}", numbers were compared by the Kruskal-Wallis test, and categories by '
        "Pearson's chi-square test, or by Fisher's exact test in a two-by-two table with an expected count below five."
    )


def _curve_methods(name: str, test: str, is_weighted: bool, allows_for_censoring: bool) -> str:
    test = test if test.endswith(" test") else f"the {test} test"
    how = "with the weights of data.weight, and no other adjustment" if is_weighted else "without adjustment or strata"
    if allows_for_censoring:
        how = f"with {'the weights of data.weight and ' * is_weighted}censoring weights, which followed the covariates"
    return f'The outcomes in the groups of "{name}" were compared by {test}, {how}.'


ANALYSIS = Analysis(
    label="the tables by group",
    run=lambda given: by_column(given.cohort, given.settings.by, given.times, given.settings.time_unit_),
    needs=Tested,
    supports=ANY_OUTCOME,
    kinds=EVERY_KIND,
    key="by",
    tables={
        "cohort_by": Exhibit(
            "Patients by group",
            f"The whole cohort. Follow-up is the reverse Kaplan-Meier median. {HIDDEN_COUNTS}",
            Heading.PATIENTS,
            additions={
                "p": "The p-values compare the groups whose value is known, by the Kruskal-Wallis, chi-square or "
                "Fisher's exact test. One is blank if the counts are too small, and none is adjusted for their number."
            },
        ),
        "survival_by": Exhibit(
            "Survival by group",
            "Kaplan-Meier medians, with the test between the groups. " + WHOLE,
            Heading.PATIENTS,
            additions={"sum_of_weights": WEIGHTED},
            variants={
                "interval_events": (
                    "Survival by group",
                    "Turnbull's medians, with the groups' test. " + WHOLE,
                ),
                "mean_count": ("Events by group", "The mean number of events, with its 95% interval. " + WHOLE),
                "competing_events": (
                    "Cumulative incidence by group",
                    "Of the event of interest (Aalen-Johansen, 95% interval). " + WHOLE,
                ),
                "person_time": (
                    "Survival by group",
                    "Kaplan-Meier medians, allowing for entry. " + FROM_ENTRY + WHOLE,
                ),
            },
        ),
    },
    figures={
        "survival_by": curves_exhibit("group", WHOLE, Heading.PATIENTS),
    },
)
