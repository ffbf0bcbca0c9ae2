"""What is a row? A patient's several rows are copies, samples, visits, intervals, endpoints, landmarks or organs."""

from dataclasses import replace

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Indices
from survcli.cohort import Cohort, Remarks
from survcli.data.table.audit.evidence import as_numbers, rank_correlation
from survcli.data.table.audit.intervals import (
    as_histories,
    intervals_refusal,
    overlaps,
    refuse_intervals,
    refuse_intervals_without_ids,
    refuse_transitions,
)
from survcli.data.table.audit.merge import OFTEN, hidden_repeats, one_row_each, without_copies
from survcli.data.table.audit.patient_rows import MAX_ROW_LABELS, NEARLY_ALL, Rows
from survcli.data.table.identifiers import sample_rank
from survcli.data.table.labels import as_labels
from survcli.data.table.names import (
    ARM,
    ENDPOINT_LABEL,
    ORGAN,
    SIDES,
    SITE,
    VISIT,
    fold,
    mentions,
    named_like_endpoint,
    named_like_patient,
    words_of,
)
from survcli.data.table.questions import Question
from survcli.errors import InputError, counted, listing

NORMAL_TISSUE = {"normal", "adjacent", "healthy", "control", "benign"}


def audit_rows(rows: Rows, remarks: Remarks) -> Cohort:
    """Return the cohort in which no event is counted twice, or refuse."""
    cohort = rows.cohort
    if cohort.id_column in rows.trusted:
        return _kept_together(cohort, "separate observations, as asked", remarks)
    repeats = cohort.id_column is not None and not cohort.ids.is_unique
    refuse_named_endpoints(rows, repeats)
    if cohort.entry is None:
        refuse_intervals(rows, repeats)
    elif not repeats:
        refuse_intervals_without_ids(rows)
    if not repeats:
        return _without_hidden_repeats(rows, remarks)
    if site := _numbering_site(rows):
        remarks.alert(f'The ids in "{cohort.id_column}" start again in each "{site}", so both together name a patient.')
        ids = pd.Index(rows.frame.text(site).to_pandas()) + "/" + cohort.ids
        return audit_rows(replace(rows, cohort=replace(cohort, ids=ids)), remarks)

    first, second = rows.pairs
    conflict = rows.conflicts
    had_event = cohort.event[first] | cohort.event[second]
    if not conflict.any():
        _refuse_visits(rows)
        if (reweighted := rows.differs(cohort.stratified_by(None).weights)).any():
            raise _conflict(rows, reweighted, "rows with one outcome have different values in data.weight")
        return one_row_each(cohort, _sample_ranks(rows), rows.used, rows.fixed, remarks)
    are_organs = any(names_organs(rows, name) for name in rows.row_labels)
    if rows.is_person and not are_organs:
        refuse_transitions(rows)
        refuse_landmarks(rows)
    if cohort.entry is not None:
        are_clustered = (are_organs or not rows.is_person) and overlaps(rows).mean() > OFTEN
        if not are_clustered:
            return as_histories(rows, remarks)
    if are_organs:
        return _kept_together(cohort, "paired organs", remarks)
    refuse_stacked_endpoints(rows)
    if rows.is_person and conflict[had_event if had_event.any() else slice(None)].mean() < 0.2:
        raise _conflict(rows, conflict, "most patients have the same outcome on all their rows, but these do not")
    if rows.is_person and (np.bincount(rows.patients) > 1).mean() < 0.1:
        raise _conflict(rows, conflict, "a few patients have several rows with different outcomes")
    ends_on_last_row = not cohort.event[first].any() and had_event.sum() >= 10 and conflict.mean() >= NEARLY_ALL
    if rows.is_person and ends_on_last_row:
        raise intervals_refusal(rows, "a patient's event is only ever on the last of the patient's rows")
    if rows.is_person and rows.is_death and (after_death := cohort.event[first]).any():
        raise _conflict(rows, after_death, "a patient dies twice, or has a row that ends after the death")
    one_status = had_event.sum() >= 10 and not cohort.event.all() and not rows.differs(cohort.event.astype(float)).any()
    if rows.is_person and (one_status or not rows.varying):
        raise _conflict(rows, conflict, "patients have several times, and nothing shows that they are separate events")
    # Copies among rows that are otherwise different would still count an event twice.
    return _kept_together(without_copies(rows, remarks), "separate observations", remarks)


def _without_hidden_repeats(rows: Rows, remarks: Remarks) -> Cohort:
    """Where no id repeats, look for rows that are too alike to be different patients."""
    found = hidden_repeats(rows.cohort, rows.used) if rows.time_column not in rows.trusted else None
    if found is None:
        return rows.cohort
    if found.same_outcome and not found.differing:
        return without_copies(rows, remarks, by_id=False)
    if found.differing and not found.same_outcome:
        raise endpoints_question(rows, found.differing)
    apart_from = f'"{found.differing}"' if found.differing else "the outcome"
    raise Question(
        f"about {found.share:.0%} of the rows repeat another row apart from {apart_from}, so they seem to be the same "
        "patients.\nGive the table a column that names the patient, in data.id.",
        trust=[rows.time_column],
    )


def _numbering_site(rows: Rows) -> str | None:
    """Return the column of sites, if each numbers its own patients: the rows of one id then have nothing in common."""
    sites = [name for name in rows.varying if rows.varying[name] == 1 and mentions(SITE, name)]
    informative = [name for name in rows.used if rows.table[name].nunique() > 1]
    return sites[0] if sites and all(name in rows.varying for name in informative) and len(informative) > 2 else None


def _kept_together(cohort: Cohort, what: str, remarks: Remarks) -> Cohort:
    if cohort.ids.is_unique:
        return cohort
    rows, ids, name = f"{len(cohort):,}", cohort.ids.nunique(), str(cohort.id_column)
    if what != "paired organs" and not named_like_patient(name):
        remarks.alert(f'The {rows} patients are in {ids:,} clusters of "{name}", which were split and resampled whole.')
        return replace(cohort, clustered=True)
    remarks.alert(
        f'The {rows} rows have {counted(ids, "id")} in "{name}". They were read as {what}, each with its own outcome, '
        "and rows that share an id were split and resampled together."
    )
    return cohort


def _refuse_visits(rows: Rows) -> None:
    """Refuse to merge measurements that were taken during follow-up, since later ones know who survived."""
    counts = np.bincount(rows.patients)
    measured = [name for name in rows.varying if name in rows.used]
    clocks = [name for name, share in rows.varying.items() if share >= NEARLY_ALL and rows.table[name].nunique() > 1]
    named = [name for name in clocks if mentions(VISIT, name)]
    first_rows = np.unique(rows.patients, return_index=True)[1]
    with_time = rank_correlation(counts.astype(float), rows.cohort.time[first_rows])
    grows_with_time = with_time > 0.3 and with_time * np.sqrt(len(counts)) > 3.5
    if not (named or grows_with_time) or not set(measured) - set(named):
        return
    text = (
        f"the rows seem to be visits: patients have up to {counts.max():,}, and {listing(measured)} change between "
        "them. A later visit's values would tell the model who survived.\nKeep each patient's first visit, or use "
        "data=visits."
    )
    for name in named + clocks:
        column = rows.table[name]
        baseline = column.value_counts().sort_index().idxmax()
        spellings = rows.frame.spellings((column == baseline).to_numpy(), name) if name in rows.frame.columns else []
        if (column == baseline).sum() >= NEARLY_ALL * len(counts) and len(spellings) == 1:
            raise Question(text, where=[f"{name}={spellings[0]}"])
    raise InputError(text)


def _sample_ranks(rows: Rows) -> Indices:
    """Rank a patient's rows, so that a tumour comes before normal tissue."""
    id_column = str(rows.cohort.id_column)
    ranks = sample_rank(pd.Index(rows.frame.text(id_column).to_pandas()))
    for name in rows.varying:
        column = rows.table[name]
        if isinstance(column.dtype, pd.CategoricalDtype):
            labels = pd.Index(column.cat.categories)
            is_normal = np.array([bool(NORMAL_TISSUE.intersection(words_of(label))) for label in labels])
            is_tissue = len(labels) <= MAX_ROW_LABELS and labels.str.contains("(?i)tumou?r|cancer|primary").any()
            ranks = ranks + np.append(sample_rank(labels) + 2 * (is_normal & is_tissue), 0)[column.cat.codes]
    return ranks


def _conflict(rows: Rows, pairs: Flags, cause: str) -> Question:
    name = str(rows.cohort.id_column)
    return Question(
        f'by column "{name}", {cause}: {rows.patients_of(pairs)}.\n'
        "Give each patient one outcome, unless the rows that share an id are different people or organs.",
        trust=[name],
    )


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
    own, ends = np.bincount(rows.patients), pd.Series(rows.cohort.time).groupby(rows.patients).max().to_numpy()
    for name in [name for name, share in rows.varying.items() if share == 1 and name in rows.frame.columns]:
        labels = as_labels(rows.table[name])
        labels = labels.reorder_categories(labels.value_counts().sort_values(ascending=False, kind="stable").index)
        is_nested = (np.bincount(rows.patients, labels.codes) == own * (own - 1) / 2).mean() > 0.98
        is_short = own < len(labels.categories)
        left_first = is_short.any() and ends[is_short].max() < ends[~is_short].min(initial=np.inf)
        if is_nested and (left_first or is_short.mean() > 0.05):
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
