"""What is a row? A patient's several rows are copies, samples, visits, intervals, endpoints or paired organs."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from survcli.cohort import Cohort, Flags, Floats, Indices, Remarks
from survcli.data.table.audit.merge import one_row_each, without_copies
from survcli.data.table.audit.restated import as_numbers, rank_correlation
from survcli.data.table.audit.twins import hidden_repeats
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
    words_of,
)
from survcli.data.table.questions import Question
from survcli.data.table.read.frame import Frame
from survcli.errors import InputError, counted, listing

NEARLY_ALL = 0.9
MAX_ROW_LABELS = 12
ROWS_TO_SEARCH = 10_000
NORMAL_TISSUE = {"normal", "adjacent", "healthy", "control", "benign"}


@dataclass(frozen=True)
class Rows:
    """A cohort with all else that its table says about each row."""

    cohort: Cohort  # its covariates include the columns that were left out, with dates as days
    used: Collection[str]  # the columns that are really wanted
    fixed: Collection[str]  # those of them that must be the same on all of a patient's rows
    frame: Frame
    interval: tuple[str, Floats, Floats] | None  # the column of data.start, with each row's start and end
    is_person: bool  # whether an id is a patient, rather than a family or another cluster
    is_death: bool
    trusted: Collection[str]  # if the id is among these, each row is an observation of its own
    time_column: str

    @property
    def table(self) -> pd.DataFrame:
        return self.cohort.covariates

    @cached_property
    def patients(self) -> Indices:
        return self.cohort.patient_codes

    @cached_property
    def pairs(self) -> tuple[Indices, Indices]:
        """Each row but a patient's last, by time, with the row that follows it."""
        order = np.lexsort((self.cohort.event, self.cohort.time, self.patients))
        follows = self.patients[order][1:] == self.patients[order][:-1]
        return order[:-1][follows], order[1:][follows]

    def differs(self, values: Floats) -> Flags:
        """Flag the pairs whose rows have different values. A blank differs from nothing."""
        first, second = values[self.pairs[0]], values[self.pairs[1]]
        return (first != second) & ~np.isnan(first + second)

    @cached_property
    def varying(self) -> dict[str, float]:
        """The share of the pairs in which each column differs, for the columns that ever do."""
        shares = {name: self.differs(as_numbers(column)).mean() for name, column in self.table.items()}
        return {name: share for name, share in shares.items() if share}

    @cached_property
    def row_labels(self) -> list[str]:
        """The columns that tell a patient's rows apart with a few labels, such as OS and PFS, or left and right."""
        distinct = [name for name, share in self.varying.items() if share >= NEARLY_ALL]
        return [name for name in distinct if self.table[name].nunique() <= MAX_ROW_LABELS]


def audit_rows(rows: Rows, remarks: Remarks) -> Cohort:
    """Return the cohort in which no event is counted twice, or refuse."""
    cohort = rows.cohort
    if cohort.id_column in rows.trusted:
        return _kept_together(cohort, "separate observations, as asked", remarks)
    repeats = cohort.id_column is not None and not cohort.ids.is_unique
    _refuse_named_endpoints(rows, repeats)
    _refuse_intervals(rows, repeats)
    if not repeats:
        return _without_hidden_repeats(rows, remarks)
    if site := _numbering_site(rows):
        remarks.alert(f'The ids in "{cohort.id_column}" start again in each "{site}", so both together name a patient.')
        ids = pd.Index(rows.frame.text(site).to_pandas()) + "/" + cohort.ids
        return audit_rows(replace(rows, cohort=replace(cohort, ids=ids)), remarks)

    first, second = rows.pairs
    conflict = rows.differs(cohort.time) | rows.differs(cohort.event.astype(float))
    had_event = cohort.event[first] | cohort.event[second]
    if not conflict.any():
        _refuse_visits(rows)
        return one_row_each(cohort, _sample_ranks(rows), rows.used, rows.fixed, remarks)
    if any(_names_organs(rows, name) for name in rows.row_labels):
        return _kept_together(cohort, "paired organs", remarks)
    _refuse_stacked_endpoints(rows)
    if rows.is_person and conflict[had_event if had_event.any() else slice(None)].mean() < 0.2:
        raise _conflict(rows, conflict, "most patients have the same outcome on all their rows, but these do not")
    if rows.is_person and (np.bincount(rows.patients) > 1).mean() < 0.1:
        raise _conflict(rows, conflict, "a few patients have several rows with different outcomes")
    ends_on_last_row = not cohort.event[first].any() and had_event.sum() >= 10 and conflict.mean() >= NEARLY_ALL
    if rows.is_person and ends_on_last_row:
        raise _intervals_refusal(rows, "a patient's event is only ever on the last of the patient's rows")
    if rows.is_person and rows.is_death and (after_death := cohort.event[first]).any():
        raise _conflict(rows, after_death, "a patient dies twice, or has a row that ends after the death")
    one_status = had_event.sum() >= 10 and not cohort.event.all() and not rows.differs(cohort.event.astype(float)).any()
    if rows.is_person and (one_status or not rows.varying):
        raise _conflict(rows, conflict, "patients have several times, and nothing shows that they are separate events")
    # Copies among rows that are otherwise different would still count an event twice.
    return _kept_together(without_copies(cohort, rows.used, remarks), "separate observations", remarks)


def _without_hidden_repeats(rows: Rows, remarks: Remarks) -> Cohort:
    """Where no id repeats, look for rows that are too alike to be different patients."""
    found = hidden_repeats(rows.cohort, rows.used) if rows.time_column not in rows.trusted else None
    if found is None:
        return rows.cohort
    if found.same_outcome and not found.differing:
        return without_copies(rows.cohort, rows.used, remarks, by_id=False)
    if found.differing and not found.same_outcome:
        raise _endpoints_question(rows, found.differing)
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
    if not cohort.ids.is_unique:
        remarks.alert(
            f'The {len(cohort):,} rows have {counted(cohort.ids.nunique(), "id")} in "{cohort.id_column}". They were '
            f"read as {what}, each with its own outcome, and rows that share an id were split and resampled together."
        )
    return cohort


def _refuse_named_endpoints(rows: Rows, repeats: bool) -> None:
    """Refuse a column of labels such as OS and PFS. That needs no id."""
    for name, column in rows.table.select_dtypes("category").items():
        labels = list(column.cat.categories)
        if not 2 <= len(labels) <= MAX_ROW_LABELS or _names_sides(labels) or rows.time_column in rows.trusted:
            continue
        are_endpoints = sum(map(named_like_endpoint, labels)) > max(1, len(labels) / 2)
        if repeats and name in rows.row_labels and (are_endpoints or mentions(ENDPOINT_LABEL, name)):
            raise _endpoints_question(rows, name)
        if are_endpoints and not repeats and _is_in_every_block(rows, column):
            raise _endpoints_question(rows, name)


def _is_in_every_block(rows: Rows, column: pd.Series) -> bool:
    """Stacked endpoints have about as many rows each, and each has both events and censorings. A status has not."""
    counts = pd.crosstab(column, rows.cohort.event)
    return bool(
        counts.shape[1] == 2 and counts.min(axis=None) > 0 and counts.sum(axis=1).min() * 2 > counts.sum(axis=1).max()
    )


def _refuse_stacked_endpoints(rows: Rows) -> None:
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
            raise _endpoints_question(rows, name)
        if not others and rows.is_person and name != rows.cohort.treatment and not mentions(ARM, name):
            raise Question(
                f'each patient has a row for each "{name}", with an outcome of its own. They could be several '
                f"endpoints, or paired organs.\nIf they are endpoints, keep one, as in data.where=[{name}=...].",
                trust=[str(rows.cohort.id_column)],
            )


def _endpoints_question(rows: Rows, name: str) -> Question:
    labels = as_labels(rows.table[name])
    longest = pd.Series(rows.cohort.time).groupby(labels, observed=True).mean().idxmax()
    found = listing(f"{label} ({counted(count, 'row')})" for label, count in labels.value_counts().items())
    return Question(
        f'the rows seem to be several endpoints of each patient: column "{name}" holds {found}.\n'
        "Analyse one endpoint at a time, by keeping its rows.",
        trust=[rows.time_column if rows.cohort.ids.is_unique else str(rows.cohort.id_column)],
        where=[f"{name}={longest}"],
    )


def _refuse_intervals(rows: Rows, repeats: bool) -> None:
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
            raise _intervals_refusal(rows, f'a row starts, in "{name}", where an earlier one stops', name)


def _continues_other_rows(start: Floats, stop: Floats) -> bool:
    """Without ids, return whether each late start is the end of another row, and comes before its own row's end."""
    if not (start <= stop).all() or not (start == 0).any():
        return False
    late = start[start > 0][:ROWS_TO_SEARCH]
    by_chance = np.searchsorted(np.sort(stop), late).sum() / len(stop)
    return bool(by_chance >= 10 and (start < stop).mean() > 0.97 and np.isin(late, stop).mean() >= 0.95)


def _intervals_refusal(rows: Rows, evidence: str, start: str = "") -> Question:
    return Question(
        f"the rows are intervals of follow-up: {evidence}. Fitted as separate patients they would give wrong results, "
        "and survcli does not support start/stop rows (data.entry) yet.\nGive each patient one row, with the "
        "covariates of the first interval and the time and event of the last. Or use data=visits.",
        trust=[rows.cohort.id_column or start],
    )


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
    ids = rows.cohort.ids[rows.pairs[0][pairs]].unique()
    name = str(rows.cohort.id_column)
    return Question(
        f'by column "{name}", {cause}: {listing(ids)}, in {rows.frame.where(rows.cohort.ids.isin(ids))}.\n'
        "Give each patient one outcome, unless the rows that share an id are different people or organs.",
        trust=[name],
    )


def _names_organs(rows: Rows, name: str) -> bool:
    return mentions(ORGAN, name) or _names_sides(list(as_labels(rows.table[name]).categories))


def _names_sides(labels: list[str]) -> bool:
    return {fold(label).removesuffix(" eye") for label in labels} <= SIDES
