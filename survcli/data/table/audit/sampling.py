"""Were the rows chosen, or made, by their outcome? Such a sample is no cohort, and has no absolute risks."""

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.cohort import FEWEST_MATCHED_SETS, Cohort, Remarks
from survcli.data.table.audit.evidence import MIN_ROWS
from survcli.data.table.audit.patient_rows import Rows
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
    if cohort.strata and _are_sets(rows.table[cohort.strata], outcome):
        remarks.alert(f'Each set in "{cohort.strata}" is a case with controls, as in a nested case-control study.')
        return as_sampled(cohort)
    if outcome.weight is not None or rows.time_column in rows.trusted:  # weights can undo the matching
        return None
    columns = {str(cohort.id_column): pd.Series(cohort.ids), **rows.table.iloc[:, :COLUMNS_TO_SEARCH]}
    found = next((name for name, column in columns.items() if _are_sets(column, outcome, by_time=True)), None)
    if found in rows.frame.present(rows.layout.drop):
        remarks.alert(
            f'"{found}" seems to number sets of a case with controls, and was not used. That assumes that the controls '
            "were not matched: if they were, the hazard ratios are biased."
        )
        return as_sampled(cohort)
    text = "the rows seem to be a nested case-control sample, which gives hazard ratios but no absolute risks: "
    if found and not rows.layout.schema_:  # a fitted model cannot take other strata
        raise Question(f'{text}each value of "{found}" has a case, with controls.', [rows.time_column], strata=found)
    if found or (_are_sets(pd.Series(outcome.time), outcome) and outcome.event.sum() > 2 * MIN_ROWS):
        cure = "Such a sample needs a model that is trained with the column of the matched sets in data.strata."
        raise Question(f"{text}each control goes with one case.\n{cure}", [rows.time_column])
    return None


def _are_sets(column: pd.Series, outcome: Outcome, by_time: bool = False) -> bool:
    """Return whether nearly every value has one case and some controls. `by_time`, no control may leave before it."""
    events = outcome.event.sum()
    if events < FEWEST_MATCHED_SETS or len(outcome) < 1.8 * events:
        return False
    if column[:ROWS_TO_SEARCH].nunique() < FEWEST_MATCHED_SETS:
        return False
    sets = pd.factorize(column, use_na_sentinel=False)[0]
    sizes, cases = np.bincount(sets), np.bincount(sets, outcome.event)
    if ((cases >= 1) & (sizes > cases)).mean() < 0.95 or (cases == 1).mean() < 0.7:
        return False
    of_case = np.bincount(sets, outcome.time * outcome.event) / np.maximum(cases, 1)
    is_later = outcome.time >= of_case[sets] * (1 - 1e-9)
    return not by_time or bool(is_later.mean() > 0.98 and events >= MIN_ROWS)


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
    groups = [points[rng.choice(np.flatnonzero(cohort.event == each), count, False)] for each in (True, False)]
    for own, other, who in ((*groups, "with"), (*groups[::-1], "without")):
        by_chance = min(np.quantile(_bends(each), 0.1) for each in (other, rng.permuted(own, axis=0)))
        if (_bends(own) < by_chance / 20).mean() < 0.25:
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
