"""Are the rows several endpoints or landmarks of each patient, stacked, rather than paired organs?"""

import numpy as np
import pandas as pd

from survcli.data.table.audit.evidence import as_numbers
from survcli.data.table.audit.intervals import overlaps
from survcli.data.table.audit.patient_rows import MAX_ROW_LABELS, Rows
from survcli.data.table.labels import as_labels
from survcli.data.table.names import ARM, ENDPOINT_LABEL, ORGAN, SIDES, fold, mentions, named_like_endpoint
from survcli.data.table.questions import Question
from survcli.errors import counted, listing


def refuse_named_endpoints(rows: Rows, repeats: bool) -> None:
    """Refuse a column of labels such as OS and PFS. That needs no id."""
    for name, column in rows.table.select_dtypes("category").items():
        labels = list(column.cat.categories)
        if not 2 <= len(labels) <= MAX_ROW_LABELS or _names_sides(labels) or rows.time_column in rows.trusted:
            continue
        are_endpoints = sum(map(named_like_endpoint, labels)) > max(1, len(labels) / 2)
        if repeats and name in rows.row_labels and (are_endpoints or mentions(ENDPOINT_LABEL, name)):
            raise endpoints_question(rows, name)
        if are_endpoints and not repeats and _is_in_every_block(rows, column):
            raise endpoints_question(rows, name)


def _is_in_every_block(rows: Rows, column: pd.Series) -> bool:
    """Return whether each label has about as many rows, with events and censorings, as stacked endpoints do."""
    counts = pd.crosstab(column, rows.cohort.event)
    return bool(
        counts.shape[1] == 2 and counts.min(axis=None) > 0 and counts.sum(axis=1).min() * 2 > counts.sum(axis=1).max()
    )


def refuse_landmarks(rows: Rows) -> None:
    """Refuse rows that repeat those still at risk at later and later times. Only the first time has every patient."""
    ended = rows.cohort.event[rows.pairs[0]]
    if rows.cohort.entry is not None and overlaps(rows).mean() < 0.5:
        return
    if not ended.any() or ended.mean() > 0.9:  # intervals, or the gaps between recurrent events
        return
    for name in [name for name, share in rows.varying.items() if share == 1 and name in rows.frame.columns]:
        labels = as_labels(rows.table[name])
        counts, own = np.bincount(labels.codes + 1)[1:], np.bincount(rows.patients)
        is_nested = (np.bincount(rows.patients, labels.codes) == own * (own - 1) / 2).mean() > 0.98
        if is_nested and counts[-1] < 0.95 * counts[0]:
            raise Question(
                f'the rows seem to be landmarks: each later value of "{name}" repeats those who are still at risk.\n'
                "Keep the first, since a later one has only survivors, or use data=visits.",
                trust=[str(rows.cohort.id_column)],
                where=[f"{name}={labels.categories[0]}"],
            )


def refuse_stacked_endpoints(rows: Rows) -> None:
    """Refuse rows that a label tells apart, if one label always ends first or nothing else differs between them."""
    first, second = rows.pairs
    apart = rows.differs(rows.cohort.time)
    others = [name for name in rows.varying if name not in rows.row_labels and name in rows.used]
    for name in rows.row_labels:
        labels = as_numbers(rows.table[name])
        earlier, later = labels[first][apart], labels[second][apart]
        is_last = [((later == label).sum(), (earlier == label).sum()) for label in np.unique(later[~np.isnan(later)])]
        is_ordered = any(last >= 10 and before <= 0.02 * last for last, before in is_last)
        if is_ordered and len(np.unique(np.bincount(rows.patients))) > 2 and not rows.cohort.event[first].any():
            return  # the label counts visits
        if is_ordered:
            raise endpoints_question(rows, name)
        if not others and rows.is_person and name != rows.cohort.treatment and not mentions(ARM, name):
            raise Question(
                f'each patient has a row for each "{name}", with an outcome of its own. They could be several '
                f"endpoints, or paired organs.\nIf they are endpoints, keep one, as in data.where=[{name}=...].",
                trust=[str(rows.cohort.id_column)],
            )


def endpoints_question(rows: Rows, name: str) -> Question:
    labels = as_labels(rows.table[name])
    # The guess must not select patients, so it is the longest of the endpoints that nearly all have.
    times = pd.Series(rows.cohort.time).groupby(labels, observed=True).agg(["size", "mean"])
    longest = times["mean"][times["size"] >= 0.95 * times["size"].max()].idxmax()
    found = listing(f"{label} ({counted(count, 'row')})" for label, count in labels.value_counts().items())
    return Question(
        f'the rows seem to be several endpoints of each patient: column "{name}" holds {found}.\n'
        "Analyse one endpoint at a time, by keeping its rows.",
        trust=[rows.time_column if rows.cohort.ids.is_unique else str(rows.cohort.id_column)],
        where=[f"{name}={longest}"],
    )


def names_organs(rows: Rows, name: str) -> bool:
    return mentions(ORGAN, name) or _names_sides(list(as_labels(rows.table[name]).categories))


def _names_sides(labels: list[str]) -> bool:
    return {fold(label).removesuffix(" eye") for label in labels} <= SIDES
