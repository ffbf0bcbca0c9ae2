"""How were the rows gathered? Those chosen or made by their outcome are no cohort, and have no absolute risks.

Those that were pooled from several studies must count time in one unit.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats, Indices
from survcli.cohort import FEWEST_MATCHED_SETS, Cohort
from survcli.data.table.audit.evidence import MIN_ROWS, most_related
from survcli.data.table.audit.readings import as_sampled
from survcli.data.table.audit.rows import COLUMNS_TO_SEARCH, MAX_ROW_LABELS, ROWS_TO_COMPARE, Rows, audit_rows
from survcli.data.table.infer import unused_columns
from survcli.data.table.labels import label_of
from survcli.data.table.layout import KeyedTable
from survcli.data.table.questions import Question
from survcli.data.table.schema import MAX_LEVELS, OTHER_TIME_UNIT
from survcli.data.table.values import FIRST_ROWS
from survcli.errors import listing
from survcli.outcomes import Outcome

ROWS_TO_TRY = 100
NEIGHBOURS = 12
FINE = 200  # distinct values

FEWEST_OF_A_GROUP = 5  # events, and censorings, of a group that can be compared
CUT = 1.25  # groups whose times meet this closely were made by cutting the time


def with_audited_rows(table: KeyedTable, cohort: Cohort, unused: Sequence[str], fixed: Collection[str]) -> Cohort:
    """Audit the rows of a survival cohort. What a row is may show only in the `unused` columns, which it gains.

    The `fixed` columns must be the same on all of a patient's rows.
    """
    columns = pd.concat([cohort.covariates, unused_columns(table, unused, cohort.time)], axis=1)
    whole = replace(cohort, covariates=columns)
    rows = Rows(table.values, table.layout, table.remarks, whole, cohort.covariates.columns, fixed)
    _refuse_mixed_units(rows)
    if matched := _as_matched_sets(rows):  # a control may be drawn again, or become a case
        return matched
    return audit_rows(replace(rows, cohort=_without_made_rows(rows)))


def _as_matched_sets(rows: Rows) -> Cohort | None:
    """Return the cohort, marked, if its rows are cases with controls who were sampled for them. Ask for the sets."""
    cohort, outcome = rows.cohort, rows.cohort.stratified_by(None)
    if cohort.strata and are_sets(rows.table[cohort.strata], outcome):
        rows.remarks.alert(f'Each set in "{cohort.strata}" is a case with controls, as in a nested case-control study.')
        return as_sampled(cohort)
    if outcome.weight is not None:  # weights can undo the matching
        return None
    names = list(rows.table)
    columns = {rows.id_column: pd.Series(cohort.ids), **rows.table[names[:COLUMNS_TO_SEARCH]]}
    columns |= {name: rows.table[name] for name in names[-COLUMNS_TO_SEARCH // 4 :]}
    matched = [name for name, column in columns.items() if are_sets(column, outcome, is_given=False)]
    found = next((name for name in matched if _hold_several_people(columns[name], rows)), None)
    times = pd.Series(outcome.time)
    if not found and not (are_sets(times, outcome) and _hold_several_people(times, rows)):
        return None
    evidence = f'each value of "{found}" has a case, with controls' if found else "each control has a case's time"
    if rows.time_column in rows.trusted or found in rows.frame.present(rows.layout.drop):
        rows.remarks.alert(
            f"The rows seem to be matched sets, since {evidence}, but the sets were not used. That assumes that the "
            "controls were not matched: if they were, the hazard ratios are biased."
        )
        return as_sampled(cohort)
    text = f"the rows seem to be a nested case-control sample, which gives no absolute risks: {evidence}.\n"
    text += "Its hazard ratios need a model that is trained with the column of the matched sets in data.strata."
    raise Question(text, [rows.time_column], strata=None if rows.layout.schema_ else found)  # a model has its own


def are_sets(column: pd.Series, outcome: Outcome, is_given: bool = True) -> bool:
    """Return whether the values have one case each, or a fixed share of cases, far more often than in a cohort.

    Some sets may have lost their case or their controls. Unless the column `is_given` as the strata, no control may
    leave before the case.
    """
    events = outcome.event.sum()
    if min(events, column[:ROWS_TO_COMPARE].nunique()) < FEWEST_MATCHED_SETS:
        return False

    def tallied(rows: Flags | slice) -> tuple[Indices, Indices, np.ndarray, Flags]:
        sets = pd.factorize(column[rows], use_na_sentinel=False)[0]
        sizes, cases = np.bincount(sets), np.bincount(sets, outcome.event[rows])
        has_the_share = (sizes * events == cases * len(outcome)) & (sizes >= 3 * cases)  # a table of counts has a half
        return sets, sizes, cases, ((cases == 1) | has_the_share)[sizes > 1]

    if len(column) > ROWS_TO_COMPARE:  # The sets of a few rows usually show that hardly any is matched.
        few = column.iloc[np.random.default_rng(0).integers(len(column), size=ROWS_TO_TRY)].drop_duplicates()
        if tallied(column.isin(few).to_numpy())[3].sum() < len(few) / 20:
            return False
    sets, sizes, cases, is_matched = tallied(slice(None))
    by_chance = len(is_matched) / 2 + 1.5 * np.sqrt(len(is_matched))  # at most half, in a cohort of pairs
    if len(is_matched) < len(sizes) / 2 or is_matched.sum() <= max(by_chance, 0.7 * len(is_matched)):
        return False
    lag = (outcome.time - (np.bincount(sets, outcome.time * outcome.event) / np.maximum(cases, 1))[sets]).round(9)
    has_cases = (cases > 0).mean() >= (0.7 if is_given or not lag[cases[sets] > 0].any() else 0.95)
    return bool(has_cases and not outcome.event.all() and (is_given or (lag >= 0).mean() > 0.98))


def _hold_several_people(sets: pd.Series, rows: Rows) -> bool:
    """Return whether a set's rows differ in more than a label, unlike one patient's rows for each cause or state."""
    table = rows.table.iloc[:, :COLUMNS_TO_SEARCH]
    by_set = table.groupby(pd.factorize(sets)[0])
    varies = (by_set.nunique() > 1)[by_set.size() > 1].mean()
    return bool(((varies > 0.1) & ((varies < 0.95) | (table.nunique() > MAX_ROW_LABELS))).any())


def _without_made_rows(rows: Rows) -> Cohort:
    """Ask about rows of one status that lie on lines between others, far more often than chance has it."""
    cohort = rows.cohort
    numeric = rows.table.iloc[:ROWS_TO_COMPARE, :COLUMNS_TO_SEARCH].select_dtypes("number").dropna(axis=1)
    names = [name for name in numeric if numeric[name].nunique() >= MIN_ROWS]
    count = min(cohort.event.sum(), (~cohort.event).sum(), ROWS_TO_COMPARE)
    is_fine = numeric.nunique().max() >= min(count, FINE)  # on a coarse grid, many rows line up
    if len(names) < 2 or count < 2 * MIN_ROWS or not is_fine:
        return cohort
    rng = np.random.default_rng(0)
    drawn = np.concatenate([rng.choice(np.flatnonzero(cohort.event == each), count, False) for each in (True, False)])
    points = np.column_stack([rows.table[names].iloc[drawn], cohort.time[drawn]])[:, : max(3, len(names))]
    with np.errstate(invalid="ignore"):  # a column may be constant in the rows that were drawn
        cases, others = np.split(np.nan_to_num((points - np.nanmean(points, 0)) / np.nanstd(points, 0)), 2)
    for own, other, who in ((cases, others, "with"), (others, cases, "without")):
        by_chance = min(np.quantile(_bends(each), 0.1) for each in (other, rng.permuted(own, axis=0)))
        if (_bends(own) < by_chance / 20).mean() < 0.15:
            continue
        text = f"rows {who} the event lie on straight lines between others, as SMOTE and other oversampling make them"
        if rows.time_column not in rows.trusted:
            cure = "Give the table as it was before: a test patient must not be made from training patients."
            raise Question(f"many {text}.\n{cure}", trust=[rows.time_column])
        rows.remarks.alert(f"Many {text}. That flatters every score, and makes every interval too narrow.")
        return as_sampled(cohort)
    return cohort


def _bends(points: Floats) -> Floats:
    """Return, for the first rows, 1 plus the cosine of the widest angle between two neighbours: 0 on a line."""
    first = points[:ROWS_TO_TRY]
    nearest = np.argpartition((points**2).sum(1) - 2 * first @ points.T, NEIGHBOURS)[:, : NEIGHBOURS + 1]
    steps = points[nearest] - first[:, None]
    steps *= (np.count_nonzero(steps, axis=2) >= 3)[..., None]  # rounded values line up along an axis by chance
    steps /= np.linalg.norm(steps, axis=2, keepdims=True) + 1e-12
    return 1 + (steps @ steps.transpose(0, 2, 1)).min((1, 2))


def _refuse_mixed_units(rows: Rows) -> None:
    """Ask about groups in which events and censorings both come several times as fast as in another.

    A worse prognosis hastens only the events, and a shorter study only the censorings.
    """
    table, outcome = rows.cohort.covariates, rows.cohort.stratified_by(None)
    if outcome.entry is not None and not rows.cohort.ids.is_unique:  # a patient's intervals end in no censoring
        return
    if len(table) > FIRST_ROWS:  # Most measurements show at once that they make no groups.
        table = table.loc[:, table.iloc[: 4 * MAX_LEVELS].nunique() <= MAX_LEVELS]
    for name in most_related(table, outcome):
        if name in rows.trusted or table[name].iloc[:FIRST_ROWS].nunique() > MAX_LEVELS:
            continue
        codes, labels = pd.factorize(table[name], use_na_sentinel=False)
        if pair := _in_two_units(codes, outcome):
            medians = [f"{np.median(outcome.time[codes == at]):.4g} for {label_of(labels[at])}" for at in pair]
            raise Question(
                f'the unit of "{rows.time_column}" seems to differ by "{name}": its median is {listing(medians)}, '
                "and the censorings differ as the events do.\n"
                "Convert the times to one unit, or keep one group with data.where.",
                trust=[name],
            )


def _in_two_units(codes: Indices, outcome: Outcome) -> tuple[int, int] | None:
    """Return a group with far shorter times, and the group with the longest."""
    counts = np.array([np.bincount(codes, ended) for ended in (outcome.any_event, ~outcome.any_event)])
    exposure = np.bincount(codes, outcome.exposure)
    groups = np.flatnonzero((counts.min(0) >= FEWEST_OF_A_GROUP) & (exposure > 0))
    if len(groups) < 2:
        return None
    counts, rates = counts[:, groups], counts[:, groups] / exposure[groups]
    slowest = rates.sum(0).argmin()
    margin = np.exp(2 * np.sqrt(1 / counts + 1 / counts[:, [slowest]]))  # two standard errors of a ratio of rates
    ratios = (rates / rates[:, [slowest]] / margin).min(0)
    has_gap = np.diff(np.log(np.sort(rates.sum(0)))).max() > np.log(OTHER_TIME_UNIT)  # unlike years of entry
    if not has_gap or ratios.max() <= OTHER_TIME_UNIT:
        return None
    fastest = groups[ratios.argmax()]
    end = outcome.time[codes == fastest].max()
    is_cut = pd.Series(outcome.time).groupby(codes).min().between(end, CUT * end).any()
    return None if is_cut else (fastest, groups[slowest])
