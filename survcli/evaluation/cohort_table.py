"""Table 1: a cohort's patients, by split or by group. It keeps to the rule of five, and follows any weights."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from survcli.arrays import LARGE_COHORT, Flags, Floats, Indices
from survcli.cohort import Cohort, SlideCohort, VisitCohort, distinct_count
from survcli.data.blocks import with_blocks_as_flags
from survcli.disclosure import FEW, FEWEST_SHOWN, hidden_counts, is_few, rare_labels, rare_pooled
from survcli.evaluation.groups import median_between
from survcli.outcomes import Outcome
from survcli.process import in_threads
from survcli.stats.curves import KaplanMeier, median_follow_up
from survcli.stats.risk_sets import events_recur
from survcli.stats.sums import lower_quantiles
from survcli.stats.turnbull import Turnbull

MAX_LEVELS_SHOWN = 20  # more than this may be names or other free text
ALL = "all"
QUARTILES = np.array([0.5, 0.25, 0.75])
Lines = dict[str, list[str]]  # each line's cell in each group


@dataclass(frozen=True)
class DescribedGroups:
    """The groups of rows that a table describes. If it `has_total`, the first holds all the others."""

    groups: list[Indices]
    has_total: bool = False
    weights: Floats | None = None

    def shares(self, codes: Indices, levels: int, missing: int | None = None) -> list[list[str]]:
        """Return each level's count and share, [levels, groups]. The other shares leave out the `missing` level."""
        counts = np.column_stack([np.bincount(codes[rows], minlength=levels) for rows in self.groups])
        sizes, kind = counts, ""
        if self.weights is not None:
            sizes = np.column_stack([np.bincount(codes[rows], self.weights[rows], levels) for rows in self.groups])
            kind = " weighted"
        totals = np.tile(sizes.sum(0), (levels, 1))
        if missing is not None:
            totals[np.arange(levels) != missing] -= sizes[missing]
        cells = np.stack([hidden_counts(counts, self.has_total), counts, sizes, totals], -1).tolist()
        return [
            [
                hidden or (f"{count:,} ({size / total:.0%}{kind})" if total else "")
                for hidden, count, size, total in line
            ]
            for line in cells
        ]


def describe(
    cohort: Cohort,
    groups: dict[str, Indices],
    without: str | None = None,
    p_values: Mapping[str, float] | None = None,
    flagged: Mapping[str, float | None] | None = None,
) -> pd.DataFrame:
    """Describe each group of rows. A patient with several visits or start/stop rows is described by the first.

    The covariate `without` is left out. `p_values`, by covariate, make a last column. A group with too few patients
    to be shown has only its size. `flagged` is as in `profile`.
    """
    if len(groups) > 1:
        groups = {ALL: np.arange(len(cohort)), **groups}
    people, first = cohort.people, first_rows(cohort)
    counts = {name: distinct_count(people[rows]) for name, rows in groups.items()}
    columns = {name: _sizes(cohort, rows, people, counts[name]) for name, rows in groups.items()}
    sizes = list(next(iter(columns.values())))
    small = [name for name, count in counts.items() if count < FEWEST_SHOWN]
    by_patient = {name: rows[first[rows]] for name, rows in groups.items()}
    if cohort.follow_up is not None:
        followed = by_patient if isinstance(cohort, VisitCohort) else groups
        for number, lines in enumerate(_outcomes(cohort, followed)):
            columns[list(groups)[number]] |= lines
    targets, covariates = cohort.targets if cohort.has_targets else None, with_blocks_as_flags(cohort)
    if without is not None:
        covariates = covariates.drop(columns=without, errors="ignore")
    if cohort.entry is not None and not first.all():
        covariates = _with_changes(covariates, people)
    weights = None if cohort.follow_up is None else cohort.follow_up.weight
    table = profile(pd.concat([targets, covariates], axis=1), by_patient, columns, p_values, weights, flagged)
    table.loc[~table["characteristic"].isin(sizes), small] = ""
    return table


def first_rows(cohort: Cohort) -> Flags:
    """Flag the rows by which patients are described: the first of their visits or of their start/stop rows."""
    if isinstance(cohort, VisitCohort):
        return ~cohort.ids.duplicated()
    if cohort.entry is None:
        return np.ones(len(cohort), bool)
    return _first_rows(cohort.entry, cohort.people)


def profile(
    table: pd.DataFrame,
    groups: dict[str, Indices],
    first_lines: dict[str, dict[str, str]],
    p_values: Mapping[str, float] | None = None,
    weights: Floats | None = None,
    flagged: Mapping[str, float | None] | None = None,
) -> pd.DataFrame:
    """Return a column for each group of rows: its `first_lines`, then its medians and shares.

    A number with two values is described by the share of the higher. To match another table, `flagged` gives the value
    whose share is wanted, or None for the median.
    """
    columns, p_by_line = DescribedGroups(list(groups.values()), _has_total(groups), weights), {}
    tasks = [partial(_covariate, str(name), column, columns, flagged or {}) for name, column in table.items()]
    for name, lines in zip(map(str, table), in_threads(tasks, len(table) >= LARGE_COHORT), strict=True):
        for line, cells in lines.items():
            for group, cell in zip(groups, cells, strict=True):
                first_lines[group][line] = cell
        if p_values and lines:
            p_by_line[next(iter(lines))] = p_values.get(name, p_values.get(name.removesuffix(" at entry"), np.nan))
    described = pd.DataFrame(first_lines)
    if p_values:
        described["p"] = pd.Series(p_by_line, dtype=float)
    return described.rename_axis("characteristic").reset_index()


def _has_total(groups: dict[str, Indices]) -> bool:
    return len(groups) > 1 and next(iter(groups)) == ALL


def _sizes(cohort: Cohort, rows: Indices, codes: Indices, patients: int) -> dict[str, str]:
    lines = {"patients": f"{patients:,}"}
    if cohort.clustered:
        lines["clusters"] = f"{cohort.ids[rows].nunique():,}"
    if codes.max() + 1 < len(codes):
        lines["visits" if isinstance(cohort, VisitCohort) else "rows"] = f"{len(rows):,}"
    if isinstance(cohort, SlideCohort):
        lines["slides"] = f"{sum(map(len, cohort.slides[rows])):,}"
        if not all(cohort.slides):
            lines["patients without a slide"] = _share(sum(not files for files in cohort.slides[rows]), patients)
    return lines


def _outcomes(cohort: Cohort, groups: dict[str, Indices]) -> list[dict[str, str]]:
    """Return each group's lines about its events and its follow-up."""
    whole, people = cohort.stratified_by(None), cohort.people
    is_known = ~np.isnan(whole.time)
    if not is_known.any():
        return []
    known, recurs = [rows[is_known[rows]] for rows in groups.values()], events_recur(whole, people)
    causes = [] if whole.competing is None else whole.competing.categories
    status = np.where(whole.event, 1, 0 if whole.competing is None else (whole.competing.codes + 2) * whole.competed)
    ends = known
    if whole.entry is not None:  # a patient counts once, by the row with their first event or else their last row
        order = np.lexsort((np.where(whole.event, -whole.time, whole.time), whole.event, people))
        is_end = np.zeros(len(whole), bool)
        is_end[order[np.append(np.diff(people[order]) != 0, True)]] = True
        ends = [rows[is_end[rows]] for rows in known]
    _, events, *competing = DescribedGroups(ends, _has_total(groups), whole.weight).shares(status, 2 + len(causes))
    described = []
    for number, rows in enumerate(known):
        lines = {} if whole.weight is None else {"sum of weights": _total(whole.weight[ends[number]].sum())}
        if recurs:
            count = whole.event[rows].sum()
            lines["events"] = f"{count:,}" if "%" in events[number] else ""
        lines["patients with an event" if recurs else "events"] = events[number]
        for cause, cells in zip(causes, competing, strict=True):
            own = np.asarray(whole.competing[rows] == cause).sum() if recurs else 0  # type: ignore[index]
            lines[f"competing events = {cause}"] = _share(own, len(ends[number])) if recurs else cells[number]
        described.append(lines | _times(whole[rows], people[rows], recurs) if len(rows) else {})
    return described


def _times(outcome: Outcome, patients: Indices, recurs: bool) -> dict[str, str]:
    lines: dict[str, str] = {}
    if outcome.entry is not None:
        if outcome.last_free is None:
            lines["person-time"] = _total(outcome.exposure.sum())
        lines["median entry"] = _number(float(np.median(outcome.entry[_first_rows(outcome.entry, patients)])))
    if outcome.outcome_sampled is not None:  # its medians would not be the population's
        return lines
    medians = {"follow-up": median_follow_up(outcome, patients)}
    name = "survival" if outcome.competing is None else "time to any event"
    name = name if outcome.entry is None else f"{name}, allowing for entry"
    if not recurs and outcome.last_free is None:
        medians[name] = KaplanMeier(outcome).median()
    prefix = "median" if outcome.weight is None else "weighted median"
    for each, median in medians.items():
        lines[f"{prefix} {each}"] = "not reached" if np.isnan(median) else _number(median)
    if outcome.last_free is not None:
        widths = (outcome.time - outcome.last_free)[outcome.event]
        lines[f"{prefix} {name} (Turnbull)"] = median_between(*Turnbull(outcome).median_gap())
        lines["median interval of an event"] = _number(np.median(widths)) if len(widths) >= FEWEST_SHOWN else ""
    return lines


def _first_rows(entry: Floats, patients: Indices) -> Flags:
    """Flag each patient's earliest row."""
    return entry == pd.Series(entry).groupby(patients).transform("min").to_numpy()


def _with_changes(covariates: pd.DataFrame, patients: Indices) -> pd.DataFrame:
    """Call each covariate that changes between a patient's rows "at entry", and follow it with whose it does."""
    changes, columns = covariates.groupby(patients).nunique() > 1, {}
    for name, column in covariates.items():
        if changes[name].any():
            columns[f"{name} at entry"] = column
            columns[f"{name} changes later"] = pd.Categorical.from_codes(
                1 * changes[name].iloc[patients], ["no", "yes"]
            )
        else:
            columns[str(name)] = column
    return pd.DataFrame(columns)


def _covariate(name: str, column: pd.Series, columns: DescribedGroups, flagged: Mapping[str, float | None]) -> Lines:
    is_category = isinstance(column.dtype, pd.CategoricalDtype)
    if is_category and len(column.cat.categories) <= MAX_LEVELS_SHOWN:
        shown = np.concatenate(columns.groups[: 1 if columns.has_total else None])
        column = rare_pooled(column, rare_labels(column.iloc[shown], np.arange(len(shown))))
    values = (column.cat.codes.where(column.notna()) if is_category else column).to_numpy(float)
    missing = np.isnan(values)
    low, high = (values[~missing].min(), values[~missing].max()) if not missing.all() else (0, 1)
    flag = flagged.get(name, high if ((values == low) | (values == high) | missing).all() else None)
    lines: Lines = {}
    names: list[str | None] = [None]  # of each level's line, if it has one
    codes = np.zeros(len(values), np.intp)
    if is_category and len(column.cat.categories) > MAX_LEVELS_SHOWN:
        lines[f"{name}, levels"] = [f"{len(np.unique(values[rows[~missing[rows]]])):,}" for rows in columns.groups]
    elif is_category:
        names, codes = [f"{name} = {level}" for level in column.cat.categories], column.cat.codes.to_numpy(np.intp)
    elif flag is not None:
        names, codes = [None, f"{name} = {flag:g}"], 1 * (values == flag)
    else:
        lines = _averages(name, values, [rows[~missing[rows]] for rows in columns.groups], columns.weights)
    if any(names) or missing.any():
        shares = columns.shares(np.where(missing, len(names), codes), len(names) + 1, missing=len(names))
        names.append(f"{name}, missing" if missing.any() else None)
        lines |= {line: cells for line, cells in zip(names, shares, strict=True) if line}
    return lines


def _averages(name: str, values: Floats, groups: list[Indices], weights: Floats | None) -> Lines:
    def summaries(rows: Indices) -> list[list[float]]:
        if weights is None:
            return [_quartiles(values[rows])]
        own, shares = values[rows], weights[rows] / weights[rows].sum()
        mean, quartiles = own @ shares, lower_quantiles(own, QUARTILES, weights[rows])
        return [quartiles.tolist(), [mean, np.sqrt((own - mean) ** 2 @ shares / (1 - shares @ shares))]]

    found = [summaries(rows) if len(rows) >= FEWEST_SHOWN else None for rows in groups]
    decimals = _decimals(next(filter(None, found))[0], values) if any(found) else 0
    kinds = ["median (IQR)"] if weights is None else ["weighted median (IQR)", "weighted mean (SD)"]
    forms = ["{0:z.{3}f} ({1:z.{3}f} to {2:z.{3}f})", "{0:z.{2}f} ({1:z.{2}f})"]  # a mean has one more decimal
    return {
        f"{name}, {kind}": [forms[at].format(*each[at], decimals + at) if each else "" for each in found]
        for at, kind in enumerate(kinds)
    }


def _decimals(quartiles: Sequence[float], values: Floats) -> int:
    """Return the decimals of a line: enough for two digits of its spread, but no more than the values have."""
    _, lower, upper = quartiles
    finest = min((size for size in (upper - lower, max(abs(lower), (upper - lower) / 100)) if size > 0), default=1)
    decimals, sample = max(0, 1 - math.floor(math.log10(finest))), values[:: len(values) // 100 + 1]
    while decimals and np.array_equal(sample.round(decimals - 1), sample, equal_nan=True):
        decimals -= 1
    return decimals


def _quartiles(values: Floats) -> list[float]:
    """Return the median and the quartiles as np.quantile does, which is too slow for 20,000 genes."""
    places = (len(values) - 1) * QUARTILES
    below, above = np.sort(values)[np.array([np.floor(places), np.ceil(places)], np.intp)]
    return (below + (above - below) * (places % 1)).tolist()


def _share(count: float, total: int) -> str:
    if is_few(count) or is_few(total - count):
        return FEW if is_few(count) else f"{total - FEWEST_SHOWN + 1:,} to {total:,}"
    return f"{int(count):,} ({count / total:.0%})" if total else ""


def _number(value: float) -> str:
    """Return a time. It has no thousands separator, since it may be a calendar year."""
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _total(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else _number(value)
