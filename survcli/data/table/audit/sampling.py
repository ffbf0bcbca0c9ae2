"""Were the rows chosen, or made, by their outcome? Such a sample is no cohort, and has no absolute risks."""

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.cohort import FEWEST_MATCHED_SETS, Cohort, Remarks
from survcli.data.table.audit.evidence import MIN_ROWS
from survcli.data.table.audit.patient_rows import MAX_ROW_LABELS, Rows
from survcli.data.table.audit.verdicts import as_sampled
from survcli.data.table.questions import Question
from survcli.outcomes import Outcome

COLUMNS_TO_SEARCH = 40
ROWS_TO_SEARCH = 20_000
ROWS_TO_TRY = 100
NEIGHBOURS = 12
FINE = 200  # distinct values


def as_matched_sets(rows: Rows, remarks: Remarks) -> Cohort | None:
    """Return the cohort, marked, if its rows are cases with controls who were sampled for them. Ask for the sets."""
    cohort, outcome = rows.cohort, rows.cohort.stratified_by(None)
    if cohort.strata and are_sets(rows.table[cohort.strata], outcome):
        remarks.alert(f'Each set in "{cohort.strata}" is a case with controls, as in a nested case-control study.')
        return as_sampled(cohort)
    if outcome.weight is not None:  # weights can undo the matching
        return None
    names = list(rows.table)
    columns = {str(cohort.id_column): pd.Series(cohort.ids), **rows.table[names[:COLUMNS_TO_SEARCH]]}
    columns |= {name: rows.table[name] for name in names[-COLUMNS_TO_SEARCH // 4 :]}
    matched = [name for name, column in columns.items() if are_sets(column, outcome, is_given=False)]
    found = next((name for name in matched if _hold_several_people(columns[name], rows)), None)
    times = pd.Series(outcome.time)
    if not found and not (are_sets(times, outcome) and _hold_several_people(times, rows)):
        return None
    evidence = f'each value of "{found}" has a case, with controls' if found else "each control has a case's time"
    if rows.time_column in rows.trusted or found in rows.frame.present(rows.layout.drop):
        remarks.alert(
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
    if min(events, column[:ROWS_TO_SEARCH].nunique()) < FEWEST_MATCHED_SETS:
        return False
    sets = pd.factorize(column, use_na_sentinel=False)[0]
    sizes, cases = np.bincount(sets), np.bincount(sets, outcome.event)
    has_the_share = (sizes * events == cases * len(outcome)) & (sizes >= 3 * cases)  # a table of counts has a half
    is_matched = ((cases == 1) | has_the_share)[sizes > 1]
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


def without_made_rows(rows: Rows, remarks: Remarks) -> Cohort:
    """Ask about rows of one status that lie on lines between others, far more often than chance has it."""
    cohort = rows.cohort
    numeric = rows.table.iloc[:ROWS_TO_SEARCH, :COLUMNS_TO_SEARCH].select_dtypes("number").dropna(axis=1)
    names = [name for name in numeric if numeric[name].nunique() >= MIN_ROWS]
    count = min(cohort.event.sum(), (~cohort.event).sum(), ROWS_TO_SEARCH)
    is_fine = numeric.nunique().max() >= min(count, FINE)  # on a coarse grid, many rows line up
    if len(names) < 2 or count < 2 * MIN_ROWS or not is_fine:
        return cohort
    points = np.column_stack([rows.table[names], cohort.time])[:, : max(3, len(names))]
    points, rng = np.nan_to_num((points - np.nanmean(points, 0)) / np.nanstd(points, 0)), np.random.default_rng(0)
    cases, others = (points[rng.choice(np.flatnonzero(cohort.event == each), count, False)] for each in (True, False))
    for own, other, who in ((cases, others, "with"), (others, cases, "without")):
        by_chance = min(np.quantile(_bends(each), 0.1) for each in (other, rng.permuted(own, axis=0)))
        if (_bends(own) < by_chance / 20).mean() < 0.15:
            continue
        text = f"rows {who} the event lie on straight lines between others, as SMOTE and other oversampling make them"
        if rows.time_column not in rows.trusted:
            cure = "Give the table as it was before: a test patient must not be made from training patients."
            raise Question(f"many {text}.\n{cure}", trust=[rows.time_column])
        remarks.alert(f"Many {text}. That flatters every score, and makes every interval too narrow.")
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
