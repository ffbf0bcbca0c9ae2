"""Are the rows intervals of follow-up, as in a start/stop table?"""

import numpy as np

from survcli.arrays import Floats
from survcli.data.table.audit.patient_rows import Rows
from survcli.data.table.questions import Question

ROWS_TO_SEARCH = 10_000


def refuse_intervals(rows: Rows, repeats: bool) -> None:
    """Refuse rows that begin where another ends."""
    cohort = rows.cohort
    candidates = [rows.interval] if rows.interval else []
    numeric = rows.table.select_dtypes("number")
    first_rows = numeric.iloc[:1000].to_numpy()
    starts_earlier = (first_rows <= cohort.time[:1000, None]).all(0)
    if not repeats:
        starts_earlier &= (first_rows == 0).any(0) | (len(cohort) > 1000)
    candidates += [(name, numeric[name].to_numpy(), cohort.time) for name in numeric.columns[starts_earlier]]
    for name, start, stop in candidates:
        if repeats:
            order = np.lexsort((stop, rows.patients))
            follows = rows.patients[order][1:] == rows.patients[order][:-1]
            gaps = (start[order][1:] - stop[order][:-1])[follows]
            is_chained = (start <= stop).all() and ((gaps >= -1e-6) & (gaps <= 1)).mean() > 0.5 and gaps.size >= 2
            is_chained &= np.diff(stop[order])[follows].all()
        else:
            is_chained = not cohort.id_column and stop is cohort.time and _continues_other_rows(start, stop)
        if is_chained and name not in rows.trusted:
            raise intervals_refusal(rows, f'a row starts, in "{name}", where an earlier one stops', name)


def _continues_other_rows(start: Floats, stop: Floats) -> bool:
    """Without ids, return whether each late start is the end of another row, and comes before its own row's end."""
    if not (start <= stop).all() or (start == 0).mean() < 0.1:  # each patient has a first row
        return False
    late = start[start > 0][:ROWS_TO_SEARCH]
    by_chance = np.searchsorted(np.sort(stop), late).sum() / len(stop)
    return bool(by_chance >= 10 and (start < stop).mean() > 0.97 and np.isin(late, stop).mean() >= 0.95)


def intervals_refusal(rows: Rows, evidence: str, start: str = "") -> Question:
    return Question(
        f"the rows are intervals of follow-up: {evidence}. Fitted as separate patients they would give wrong results, "
        "and survcli does not support start/stop rows (data.entry) yet.\nGive each patient one row, with the "
        "covariates of the first interval and the time and event of the last. Or use data=visits.",
        trust=[rows.cohort.id_column or start],
    )
