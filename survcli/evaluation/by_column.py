"""This describes the patients and their outcomes in the groups of one column, which `evaluation.by` names."""

from dataclasses import replace

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats, Indices
from survcli.cohort import Cohort, VisitCohort
from survcli.data.blocks import with_blocks_as_flags
from survcli.disclosure import FEWEST_SHOWN
from survcli.errors import InputError, suggestion
from survcli.evaluation.cohort_table import describe, first_rows
from survcli.evaluation.narrative import by_column as narrative
from survcli.evaluation.narrative import estimand as about_estimand
from survcli.evaluation.section import Section
from survcli.evaluation.survival.censoring import CensoringModel
from survcli.evaluation.survival.groups import survival_by_group, unstable_groups
from survcli.findings import note
from survcli.stats.covariate_tests import p_between_groups
from survcli.stats.horizons import followed
from survcli.stats.incidence import FEW_AT_RISK

MOST_GROUPS = 10
MOST_TESTED = 500  # covariates
OTHER, MISSING = "(other)", "(missing)"


def check_column(cohort: Cohort, name: str | None) -> None:
    if name is not None and name not in cohort.covariates:
        hint = suggestion(name, cohort.covariates) if cohort.covariates.shape[1] else "Leave that key out."
        raise InputError(f'evaluation.by names "{name}", which is not one of the covariates.\n{hint}')


def by_column(cohort: Cohort, name: str | None, times: Floats) -> Section:
    """Return Table 1 and the curves of the column's groups, for the whole cohort. No model plays a part."""
    if name is None:
        return Section()
    if name not in cohort.covariates:
        return Section([note(narrative.not_in_cohort(name))])
    first = first_rows(cohort)
    groups = _groups(cohort.covariates[name], first, cohort.people)
    is_grouped = groups.codes >= 0
    if len(groups.categories) < 2:
        return Section([note(narrative.too_few_groups(name, FEWEST_SHOWN))])
    left_out = len(np.unique(cohort.people[~is_grouped]))
    section = Section([note(narrative.left_out(name, left_out, FEWEST_SHOWN))]) + _table_one(cohort, name, groups)
    if cohort.follow_up is None or cohort.has_targets or isinstance(cohort, VisitCohort):
        return section + Section([note(narrative.no_curves(name))])
    if cohort.follow_up.outcome_sampled is not None:  # its curves would not be the population's
        return section
    return section + _curves(cohort[is_grouped], name, groups[is_grouped], times)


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
        return Section([note(narrative.no_table(name))])
    # Without the patients of no group, the others cannot be subtracted from all to describe those few.
    cohort, codes, first = cohort[codes >= 0], codes[codes >= 0], first[codes >= 0]
    rows = {_heading(name, groups.categories[code]): np.flatnonzero(codes == code) for code in np.unique(codes)}
    others = with_blocks_as_flags(cohort).drop(columns=name, errors="ignore")
    if cohort.follow_up is not None and cohort.follow_up.weight is not None:
        reason = narrative.WEIGHTED
    elif not cohort.ids[first].is_unique:
        reason = narrative.REPEATED
    else:
        reason = narrative.too_many(MOST_TESTED) if others.shape[1] > MOST_TESTED else ""
    if reason:
        return Section([note(reason)], tables={"cohort_by": describe(cohort, rows, without=name)})
    tested = first & _is_tested(groups.categories, codes)
    p_values = {str(other): p_between_groups(column[tested], codes[tested]) for other, column in others.items()}
    table = describe(cohort, rows, without=name, p_values=p_values)
    return Section(scoring_methods=[narrative.tests(name)], tables={"cohort_by": table})


def _curves(cohort: Cohort, name: str, groups: pd.Categorical, times: Floats) -> Section:
    """Return the curves of the patients whose group is known, and the test between them."""
    known = _is_tested(groups.categories, groups.codes)
    cohort, groups = cohort[known], groups[known].remove_unused_categories()
    if len(groups.categories) < 2:
        return Section([note(narrative.too_few_groups(name, FEWEST_SHOWN))])
    outcome = cohort.stratified_by(None)
    times = followed(outcome, times, FEW_AT_RISK)
    outcome = replace(outcome, censoring_risk=CensoringModel.fit(cohort, times).risk(cohort.covariates))
    table, curves, test = survival_by_group(outcome, groups, cohort.patient_codes, max(times, default=None))
    methods = narrative.curves(name, test.get("test", "log-rank"), "weighted" in curves, "censoring_weighted" in curves)
    return Section(
        findings=[note(about_estimand.unstable_curves(unstable_groups(outcome, groups), f'groups of "{name}"'))],
        scoring_methods=[methods],
        metrics={"by": {"column": name, "test": "log-rank", **test}},
        tables={"survival_by": table.assign(by=[name, *[None] * (len(table) - 1)])[["by", *table]]},
        figures={"survival_by": curves.assign(by=name)},
    )


def _is_tested(labels: pd.Index, codes: Indices) -> Flags:
    return labels[codes] != MISSING


def _heading(name: str, label: str) -> str:
    return f"{name} {label}" if label.startswith(("≤", ">", "<", "(")) else f"{name} = {label}"
