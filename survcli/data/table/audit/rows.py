"""What is a row? A patient's several rows are copies, samples, visits, intervals, endpoints or paired organs."""

from dataclasses import replace

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Indices
from survcli.cohort import Cohort, Remarks
from survcli.data.table.audit.evidence import rank_correlation
from survcli.data.table.audit.intervals import (
    as_histories,
    intervals_refusal,
    overlaps,
    refuse_intervals,
    refuse_intervals_without_ids,
)
from survcli.data.table.audit.merge import OFTEN, hidden_repeats, one_row_each, without_copies
from survcli.data.table.audit.patient_rows import MAX_ROW_LABELS, NEARLY_ALL, Rows
from survcli.data.table.audit.stacked import (
    endpoints_question,
    names_organs,
    refuse_landmarks,
    refuse_named_endpoints,
    refuse_stacked_endpoints,
)
from survcli.data.table.identifiers import sample_rank
from survcli.data.table.names import SITE, VISIT, mentions, named_like_patient, words_of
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
