"""What is a row? A patient's several rows are copies, samples, visits, intervals, endpoints, landmarks or organs.

Copies and samples are merged, so that no death counts twice. Intervals must make up one history.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats, Indices
from survcli.cohort import Cohort
from survcli.data.table.audit.evidence import as_numbers, rank_correlation
from survcli.data.table.dates import days_since_epoch
from survcli.data.table.identifiers import is_barcode, sample_rank
from survcli.data.table.labels import as_labels, tally
from survcli.data.table.layout import KeyedTable
from survcli.data.table.names import fold, mentions, named_like_endpoint, named_like_id, named_like_patient, words_of
from survcli.data.table.questions import Question, typed_key
from survcli.data.table.statuses import is_death
from survcli.errors import InputError, counted, listing
from survcli.outcomes import Feature

NEARLY_ALL = 0.9
MAX_ROW_LABELS = 12

NORMAL_TISSUE = {"normal", "adjacent", "healthy", "control", "benign"}

MAX_CODED_VALUES = 10  # a number with no more values is a code, which has no mean
OFTEN = 0.2  # a code that differs within more than this share of the patients describes rows, and not patients
MANY_REPEATS = 0.02  # of the rows
TIMES_CHANCE = 10
ROWS_TO_COMPARE = 20_000

ROWS_TO_SEARCH = 10_000
COLUMNS_TO_SEARCH = 40
ROUNDING = 1e-9  # of the time, by which a row may start before the last one stops
MANY_EVENTS = 10
MULTI_STATE = "survcli does not fit multi-state data. Keep each patient's rows up to the event to analyse."
ENDPOINT_LABEL = re.compile(r"\b(param(cd|n)?|endpoint|etype|outcome|endpunkt)\b")
ORGAN = re.compile(
    r"\b(eye|ear|side|laterality|limb|knee|hip|kidney|tooth|lesion|implant|auge|seite|oeil|cote|ojo)s?\b"
)
ARM = re.compile(r"\b(trt|treat|treated|treatment|arm|rx)\b")
SITE = re.compile(r"\b(site|cent(er|re|ro)|hospital|clinic|zentrum|klinik)\b")
SIDES = {"l", "r", "left", "right", "od", "os", "links", "rechts", "gauche", "droit", "izquierdo", "derecho"}
VISIT = re.compile(r"\b(a?visit|visitnum|besuch|visite|visita|timepoint|wave|cycle|визит)\b")


@dataclass(frozen=True)
class Rows(KeyedTable):
    """A cohort with all else that its table says about each row, arranged to compare the rows of one patient."""

    cohort: Cohort  # its covariates include the columns that were left out, with dates as times
    used: Collection[str]  # the columns that are really wanted
    fixed: Collection[str]  # those of them that must be the same on all of a patient's rows

    @property
    def time_column(self) -> str:
        return self.names["time"]

    @property
    def id_column(self) -> str:
        return str(self.cohort.id_column)

    @cached_property
    def is_person(self) -> bool:
        """Return whether an id is a patient, rather than a family or another cluster."""
        name = self.cohort.id_column
        return bool(name and (named_like_patient(name) or not named_like_id(name) or is_barcode(self.cohort.ids)))

    @property
    def is_death(self) -> bool:
        return "event" in self.names and is_death(self.values, self.names["event"], self.cohort.event)

    @property
    def table(self) -> pd.DataFrame:
        return self.cohort.covariates

    @cached_property
    def patients(self) -> Indices:
        return self.cohort.patient_codes

    @cached_property
    def pairs(self) -> tuple[Indices, Indices]:
        """Return each row but a patient's last, by time, with the row that follows it."""
        order = np.lexsort((self.cohort.event, self.cohort.time, self.patients))
        follows = self.patients[order][1:] == self.patients[order][:-1]
        return order[:-1][follows], order[1:][follows]

    def differs(self, values: Floats) -> Flags:
        """Flag the pairs whose rows have different values. A blank differs from nothing."""
        first, second = values[self.pairs[0]], values[self.pairs[1]]
        return (first != second) & ~np.isnan(first + second)

    def patients_of(self, pairs: Flags) -> str:
        """Name the patients of some pairs, and their rows."""
        flagged = np.zeros(len(self.cohort), bool)
        flagged[self.pairs[0][pairs]] = flagged[self.pairs[1][pairs]] = True
        return f"{listing(self.cohort.ids[flagged].unique())}, in {self.frame.where(flagged)}"

    @cached_property
    def conflicts(self) -> Flags:
        """Flag the pairs whose rows have different outcomes."""
        outcome = self.cohort.stratified_by(None).to_frame().drop(columns="weight", errors="ignore")
        return np.any([self.differs(np.nan_to_num(as_numbers(part), nan=-1)) for _, part in outcome.items()], axis=0)

    @cached_property
    def varying(self) -> dict[str, float]:
        """Return the share of the pairs in which each column differs, for the columns that ever do."""
        shares = {name: self.differs(as_numbers(column)).mean() for name, column in self.table.items()}
        return {name: share for name, share in shares.items() if share}

    @cached_property
    def row_labels(self) -> list[str]:
        """Return the columns that tell a patient's rows apart with a few labels, such as OS and PFS."""
        distinct = [name for name, share in self.varying.items() if share >= NEARLY_ALL]
        return [name for name in distinct if self.table[name].nunique() <= MAX_ROW_LABELS]


def audit_rows(rows: Rows) -> Cohort:
    """Return the cohort in which no event is counted twice, or refuse."""
    cohort = rows.cohort
    if cohort.id_column in rows.trusted:
        return _kept_together(rows, cohort, "separate observations, as asked")
    repeats = cohort.id_column is not None and not cohort.ids.is_unique
    _refuse_named_endpoints(rows, repeats)
    if cohort.entry is None:
        _refuse_intervals(rows, repeats)
    elif not repeats:
        _refuse_intervals_without_ids(rows)
    if not repeats:
        return cohort if rows.time_column in rows.trusted else _without_hidden_repeats(rows)
    if site := _numbering_site(rows):
        rows.remarks.alert(
            f'The ids in "{cohort.id_column}" start again in each "{site}", so both together name a patient.'
        )
        ids = rows.frame.cells(site) + "/" + cohort.ids
        return audit_rows(replace(rows, cohort=replace(cohort, ids=ids)))

    if not rows.conflicts.any():
        _refuse_visits(rows)
        if (reweighted := rows.differs(cohort.stratified_by(None).weights)).any():
            raise _conflict(rows, reweighted, "rows with one outcome have different values in data.weight")
        return _one_row_each(rows)
    are_organs = any(_names_organs(rows, name) for name in rows.row_labels)
    if named_like_patient(rows.id_column) and not are_organs:
        _refuse_several_intervals(rows)
    if rows.is_person and not are_organs:
        _refuse_transitions(rows)
        _refuse_landmarks(rows)
    if cohort.entry is not None:
        are_clustered = (are_organs or not rows.is_person) and _overlaps(rows).mean() > OFTEN
        if not are_clustered:
            _refuse_several_intervals(rows)
            return _as_histories(rows)
    if are_organs:
        return _kept_together(rows, cohort, "paired organs")
    _refuse_stacked_endpoints(rows)
    if rows.is_person:
        _refuse_conflicts(rows)
    # Copies among rows that are otherwise different would still count an event twice.
    return _kept_together(rows, _without_copies(rows), "separate observations")


def _refuse_several_intervals(rows: Rows) -> None:
    """Refuse a patient's several outcomes where the times are bounds, as with start/stop rows or one for each visit."""
    if rows.layout.interval or rows.cohort.stratified_by(None).last_free is not None:
        cause = f"patients have several rows, and start/stop rows cannot go with {Feature.INTERVAL}"
        raise _conflict(rows, rows.conflicts, cause)


def _refuse_conflicts(rows: Rows) -> None:
    """Refuse one person's rows with different outcomes, unless they can be separate events."""
    event, conflict, (first, second) = rows.cohort.event, rows.conflicts, rows.pairs
    had_event = event[first] | event[second]
    if conflict[had_event if had_event.any() else slice(None)].mean() < 0.2:
        raise _conflict(rows, conflict, "most patients have the same outcome on all their rows, but these do not")
    if (np.bincount(rows.patients) > 1).mean() < 0.1:
        raise _conflict(rows, conflict, "a few patients have several rows with different outcomes")
    if not event[first].any() and had_event.sum() >= 10 and conflict.mean() >= NEARLY_ALL:
        raise _intervals_refusal(rows, "a patient's event is only ever on the last of the patient's rows")
    if rows.is_death and event[first].any():
        raise _conflict(rows, event[first], "a patient dies twice, or has a row that ends after the death")
    if not rows.varying or (had_event.sum() >= 10 and not event.all() and (event[first] == event[second]).all()):
        raise _conflict(rows, conflict, "patients have several times, and nothing shows that they are separate events")


def _numbering_site(rows: Rows) -> str | None:
    """Return the column of sites, if each numbers its own patients: the rows of one id then have nothing in common."""
    sites = [name for name in rows.varying if rows.varying[name] == 1 and mentions(SITE, name)]
    informative = [name for name in rows.used if rows.table[name].nunique() > 1]
    return sites[0] if sites and all(name in rows.varying for name in informative) and len(informative) > 2 else None


def _kept_together(rows: Rows, cohort: Cohort, what: str) -> Cohort:
    if cohort.ids.is_unique:
        return cohort
    count, ids, name = f"{len(cohort):,}", cohort.ids.nunique(), rows.id_column
    if what != "paired organs" and not named_like_patient(name):
        clusters = f'{ids:,} clusters of "{name}"'
        rows.remarks.alert(f"The {count} patients are in {clusters}, which were split and resampled whole.")
        return replace(cohort, clustered=True)
    rows.remarks.alert(
        f'The {count} rows have {counted(ids, "id")} in "{name}". They were read as {what}, each with its own outcome, '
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


def _conflict(rows: Rows, pairs: Flags, cause: str) -> Question:
    cure = "Give each patient one outcome, unless the rows that share an id are different people or organs."
    return Question(f'by column "{rows.id_column}", {cause}: {rows.patients_of(pairs)}.\n{cure}', [rows.id_column])


def _refuse_named_endpoints(rows: Rows, repeats: bool) -> None:
    """Refuse a column of labels such as OS and PFS. That needs no id."""
    for name, column in rows.table.select_dtypes("category").items():
        labels = list(column.cat.categories)
        if not 2 <= len(labels) <= MAX_ROW_LABELS or _names_sides(labels) or rows.time_column in rows.trusted:
            continue
        are_endpoints = sum(map(named_like_endpoint, labels)) > max(1, len(labels) / 2)
        is_named = are_endpoints or mentions(ENDPOINT_LABEL, name)
        if (is_named and name in rows.row_labels) if repeats else (are_endpoints and _is_in_every_block(rows, column)):
            raise _endpoints_question(rows, name)


def _is_in_every_block(rows: Rows, column: pd.Series) -> bool:
    """Return whether each label has about as many rows, with events and censorings, as stacked endpoints do."""
    counts = pd.crosstab(column, rows.cohort.event)
    sizes = counts.sum(axis=1)
    return bool(counts.shape[1] == 2 and counts.min(axis=None) > 0 and 2 * sizes.min() > sizes.max())


def _refuse_landmarks(rows: Rows) -> None:
    """Refuse rows that repeat those still at risk at later and later times. Only the first time has every patient."""
    ended = rows.cohort.event[rows.pairs[0]]
    if rows.cohort.entry is not None and _overlaps(rows).mean() < 0.5:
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
                trust=[rows.id_column],
                where=[f"{name}={labels.categories[0]}"],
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
                trust=[rows.id_column],
            )


def _endpoints_question(rows: Rows, name: str) -> Question:
    labels = as_labels(rows.table[name])
    # The guess must not select patients, so it is the longest of the endpoints that nearly all have.
    times = pd.Series(rows.cohort.time).groupby(labels, observed=True).agg(["size", "mean"])
    longest = times["mean"][times["size"] >= 0.95 * times["size"].max()].idxmax()
    return Question(
        f'the rows seem to be several endpoints of each patient: column "{name}" holds {tally(labels.value_counts())}.'
        "\nAnalyse one endpoint at a time, by keeping its rows.",
        trust=[rows.time_column if rows.cohort.ids.is_unique else rows.id_column],
        where=[f"{name}={longest}"],
    )


def _names_organs(rows: Rows, name: str) -> bool:
    return mentions(ORGAN, name) or _names_sides(list(as_labels(rows.table[name]).categories))


def _names_sides(labels: list[str]) -> bool:
    return {fold(label).removesuffix(" eye") for label in labels} <= SIDES


def _one_row_each(rows: Rows) -> Cohort:
    """Merge each patient's rows, or only the best samples among them, in a way that does not depend on their order.

    Measurements are averaged. A code or a label that differs between a patient's rows is unknown for that patient.
    The `fixed` columns must not differ. Only what happens to the `used` columns is reported.
    """
    ranks = _sample_ranks(rows)
    preferred = ranks == pd.Series(ranks).groupby(rows.patients).transform("min").to_numpy()
    cohort = rows.cohort[preferred]
    patients, table = cohort.patient_codes, cohort.covariates
    by_patient = pd.DataFrame({name: as_numbers(column) for name, column in table.items()}).groupby(patients)
    differs, means = (by_patient.min() < by_patient.max()), by_patient.mean()
    merged = table.groupby(patients).first()
    averaged, blanked, dropped = [], [], []
    for name in differs.columns[differs.any() & differs.columns.isin(list(rows.used))]:
        if name in rows.fixed:
            raise InputError(
                f'column "{name}" differs between the rows of {listing(cohort.ids.unique()[differs[name]])}, which '
                "have one outcome.\nGive all of a patient's rows the same value, or keep one of them with data.where."
            )
        if table[name].dtype == float and table[name].nunique() > MAX_CODED_VALUES:
            merged[name] = merged[name].mask(differs[name], means[name])
            averaged.append(name)
        elif differs[name].mean() > OFTEN or differs[name].sum() > 0.8 * (np.bincount(patients) > 1).sum() >= 8:
            rows.remarks.left_out[name] = "differs between a patient's rows"
            dropped.append(name)
        else:
            merged[name] = merged[name].mask(differs[name])
            blanked.append(name)

    steps = [] if preferred.all() else [f"{counted((~preferred).sum(), 'sample')} gave way to a primary tumour's"]
    for names, what in ((averaged, "averaged"), (blanked, "left blank where they differ"), (dropped, "left out")):
        steps += [f"{listing(names, 5)} {'was' if len(names) == 1 else 'were'} {what}"] if names else []
    rows.remarks.alert(
        f'By "{rows.id_column}", the {len(ranks):,} rows repeat the outcomes of {counted(len(merged), "patient")}, so '
        f"each patient's rows were merged into one{': ' if steps else ''}{'; '.join(steps)}."
    )
    first = cohort[~cohort.ids.duplicated()]
    return replace(first, covariates=merged.drop(columns=dropped).reset_index(drop=True))


def _sample_ranks(rows: Rows) -> Indices:
    """Rank a patient's rows, so that a tumour comes before normal tissue."""
    ranks = sample_rank(rows.frame.cells(rows.id_column))
    for name in rows.varying:
        column = rows.table[name]
        if isinstance(column.dtype, pd.CategoricalDtype):
            labels = pd.Index(column.cat.categories)
            is_normal = np.array([bool(NORMAL_TISSUE.intersection(words_of(label))) for label in labels])
            is_tissue = len(labels) <= MAX_ROW_LABELS and labels.str.contains("(?i)tumou?r|cancer|primary").any()
            ranks = ranks + np.append(sample_rank(labels) + 2 * (is_normal & is_tissue), 0)[column.cat.codes]
    return ranks


def _without_copies(rows: Rows, by_id: bool = True) -> Cohort:
    """Drop the rows that repeat another's outcome and its used columns, and if `by_id` its id."""
    cohort = rows.cohort
    table = cohort.covariates if by_id else cohort.covariates[list(rows.used)]
    keys = {"row": pd.util.hash_pandas_object(table, index=False), "id": cohort.patient_codes if by_id else 0}
    copies = cohort.stratified_by(None).to_frame().assign(**keys).duplicated().to_numpy()
    if copies.any():
        keep = typed_key("trust", [cohort.id_column if by_id else rows.time_column])
        rows.remarks.alert(
            f"Left out {counted(copies.sum(), 'row')} that only repeated another, outcome and all. "
            f"To keep such rows, add {keep}."
        )
    return cohort[~copies]


def _without_hidden_repeats(rows: Rows) -> Cohort:
    """Where no id repeats, drop or ask about the rows that are too alike to be different patients.

    Rows with one outcome are compared with what shuffled outcomes give. Rows with different outcomes count only if
    nearly all come in groups of one size, as stacked endpoints do.
    """
    cohort, names = rows.cohort, list(rows.used)[:COLUMNS_TO_SEARCH]
    if len(names) < 2:
        return cohort
    columns = {name: as_numbers(cohort.covariates[name]) for name in names}
    band, rng = _band(columns), np.random.default_rng(0)
    parts = {name: _hashed(column[band], rng) for name, column in columns.items()}
    everything: np.ndarray = np.add.reduce(list(parts.values()))
    outcome = _hashed(np.where(cohort.event, cohort.time + 1, -cohort.time)[band], rng)
    shuffled = rng.permutation(outcome)
    for name in [None, *names]:
        inputs = everything if name is None else everything - parts[name]
        count, by_chance = _repeats(inputs + outcome), _repeats(inputs + shuffled)
        is_detailed = count >= 0.8 * _repeats(inputs)  # rows that are alike nearly always share their outcome
        if count >= max(5, MANY_REPEATS * len(inputs), TIMES_CHANCE * by_chance) and is_detailed:
            if name:
                raise _same_patients(rows, count / len(inputs), f'"{name}"')
            return _without_copies(rows, by_id=False)
    for name in [None, *names]:
        if name is not None and len(pd.unique(parts[name])) > MAX_ROW_LABELS:
            continue
        inputs = everything if name is None else everything - parts[name]
        sizes = np.bincount(np.unique(inputs, return_counts=True)[1])
        size = int(sizes.argmax())
        if size > 1 and sizes[size] >= 20 and size * sizes[size] >= 0.8 * len(inputs):
            if name:
                raise _endpoints_question(rows, name)
            raise _same_patients(rows, 1 - sizes.sum() / len(inputs), "the outcome")
    return cohort


def _same_patients(rows: Rows, share: float, apart_from: str) -> Question:
    return Question(
        f"about {share:.0%} of the rows repeat another row apart from {apart_from}, so they seem to be the same "
        "patients.\nGive the table a column that names the patient, in data.id.",
        trust=[rows.time_column],
    )


def _band(columns: dict[str, np.ndarray]) -> np.ndarray | slice:
    """Return some rows of a long table, chosen by their most detailed column so that twins are chosen together."""
    column = max(columns.values(), key=lambda each: len(pd.unique(each[:1000])))
    if len(column) <= ROWS_TO_COMPARE:
        return slice(None)
    share = 0.5 * ROWS_TO_COMPARE / len(column)
    low, high = np.nanquantile(column[:ROWS_TO_COMPARE], [0.5, 0.5 + share], method="lower")
    return np.flatnonzero((column >= low) & (column <= high))


def _hashed(column: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Hash a column, so that a row's hash is the sum of its columns' and one can be taken out again."""
    return pd.util.hash_array(np.nan_to_num(column, nan=np.pi) + 0.0) * (rng.integers(2**62, dtype=np.uint64) * 2 + 1)


def _repeats(hashes: np.ndarray) -> int:
    return len(hashes) - len(pd.unique(hashes))


def _refuse_intervals(rows: Rows, repeats: bool) -> None:
    """Refuse rows that begin where another ends."""
    cohort, layout, candidates = rows.cohort, rows.layout, []
    if "start" in rows.names:
        columns = [rows.names["start"], rows.time_column]
        days = days_since_epoch(rows.values, columns, layout.date_order, layout.subtract_start)
        start, stop = days or map(rows.values.numbers, columns)
        candidates.append((columns[0], start, stop))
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


def _refuse_intervals_without_ids(rows: Rows) -> None:
    """Refuse start/stop rows that name no patient, since a split would then put one patient on both sides."""
    entry, time = rows.cohort.entry, rows.cohort.time
    assert entry is not None
    if (name := rows.names["entry"]) in rows.trusted:
        return
    starts, stops = pd.Series(entry[entry > 0]).value_counts(), pd.Series(time).value_counts()
    continued = np.minimum(starts, stops.reindex(starts.index, fill_value=0)).sum()
    # On a scale such as age, first rows start late too. Their times then rarely meet another row's end by chance.
    is_fine = len(stops) > len(time) / 2 and not np.allclose(time, time.round(1))
    is_chained = continued >= 0.95 * starts.sum() and _continues_other_rows(entry, time)
    if is_chained or _continue_alike_rows(rows, entry) or (is_fine and continued >= max(10, 0.3 * len(time))):
        raise Question(
            f'the rows seem to be intervals of follow-up: a row starts, in "{name}", where another stops. '
            "No column shows whose they are, so a patient could be both trained on and tested on.\n"
            "Name the patient in data.id, unless each row is a different patient.",
            trust=[name],
        )


def _continue_alike_rows(rows: Rows, entry: Floats) -> bool:
    """Return whether many rows start where a row with the very same measurements stops, far beyond chance."""
    numeric = rows.table[list(rows.used)[:COLUMNS_TO_SEARCH]].select_dtypes("number")
    detailed = numeric.iloc[:ROWS_TO_SEARCH].nunique().nlargest(2).index
    if detailed.empty:
        return False
    alike = pd.util.hash_pandas_object(numeric[detailed], index=False).to_numpy()
    stops = alike + pd.util.hash_array(rows.cohort.time)
    found, by_chance = (
        pd.Series(each + pd.util.hash_array(entry)).isin(stops).sum()
        for each in (alike, np.random.default_rng(0).permutation(alike))
    )
    # Coarse measurements that go with the entry also beat chance, but not in nearly every row that could continue one.
    is_usual = found >= 0.8 * np.isin(entry, rows.cohort.time).sum()
    is_detailed = len(pd.unique(alike)) >= 0.8 * (len(entry) - found)
    return bool(found >= max(10, len(entry) / 10, 1.5 * by_chance) and (is_usual or is_detailed))


def _continues_other_rows(start: Floats, stop: Floats) -> bool:
    """Without ids, return whether each late start is the end of another row, and comes before its own row's end."""
    if not (start <= stop).all() or (start == 0).mean() < 0.1:  # each patient has a first row
        return False
    late = start[start > 0][:ROWS_TO_SEARCH]
    by_chance = np.searchsorted(np.sort(stop), late).sum() / len(stop)
    return bool(by_chance >= 10 and (start < stop).mean() > 0.97 and np.isin(late, stop).mean() >= 0.95)


def _intervals_refusal(rows: Rows, evidence: str, start: str = "") -> Question:
    """Return the refusal of intervals without `data.entry`. `start` is the column of their starts, if it is known."""
    text = f"the rows are intervals of follow-up: {evidence}. Fitted as separate patients they would be wrong.\n"
    trust = [rows.cohort.id_column or start]
    if start == rows.names.get("start"):
        cure = f"Replace data.start with {typed_key('entry', start)}. If it holds dates, also set data.start to the "
        return Question(f"{text}{cure}date that is time zero.", trust)
    text += "Name the time at which each row starts in data.entry"
    return Question(f"{text}.", trust, entry=start) if start else Question(f"{text}, or use data=visits.", trust)


def _refuse_transitions(rows: Rows) -> None:
    """Refuse a row for each state that could come next. Such rows end together, and only one can have the event."""
    first, second = (rows.cohort.event[each][~rows.differs(rows.cohort.time)] for each in rows.pairs)
    if (first != second).sum() >= max(MANY_EVENTS, len(rows.pairs[0]) / 10) and not (first & second).any():
        raise Question(
            "a patient seems to have a row for each possible transition, since rows end together but only one with "
            f"an event.\n{MULTI_STATE} For competing risks, give each patient one row, with the cause as its status.",
            trust=[rows.id_column],
        )


def _overlaps(rows: Rows) -> Flags:
    """Flag the pairs in which a row starts before the earlier one stops."""
    first, second = rows.pairs
    return np.asarray(rows.cohort.entry)[second] < rows.cohort.time[first] * (1 - ROUNDING)


def _as_histories(rows: Rows) -> Cohort:
    """Return start/stop rows with each patient's together and in order of time, or refuse them."""
    cohort, (first, second) = rows.cohort, rows.pairs
    outcome, id_column, status = cohort.stratified_by(None), rows.id_column, rows.names["event"]
    if (overlapping := _overlaps(rows)).any():
        raise Question(
            f"the intervals of a patient overlap, for {rows.patients_of(overlapping)}.\nEach row must start at or "
            f'after the end of the one before. If "{id_column}" names families or matched sets, give the patient in '
            f"data.id. If there is a row for each possible transition: {MULTI_STATE}",
            trust=[id_column],
        )
    if (after := outcome.competed[first]).any():
        raise InputError(
            f"a row follows a competing event, for {rows.patients_of(after)}.\nA competing event ends follow-up, so "
            f"these are multi-state rows. {MULTI_STATE} If it does not preclude the event, leave it out of "
            "data.competing, as in data.competing=[]."
        )
    repeated = cohort.event[first]
    recurrent = (np.bincount(rows.patients, cohort.event) > 1).sum()
    if repeated.any() and status not in rows.trusted:
        if not recurrent and not rows.is_death and len(rows.values.categories(status).categories) > 2:
            raise InputError(
                f'by "{status}", patients go on to other states after the event, which never recurs: '
                f"{rows.patients_of(repeated)}.\n{MULTI_STATE}"
            )
        is_final = repeated.sum() >= MANY_EVENTS and (repeated == cohort.event[second]).all() and not repeated.all()
        if rows.is_death or is_final:
            fault = "the status is the same on all of a patient's rows" if is_final else "a row follows a death"
            raise Question(
                f'by "{status}", {fault}, for {rows.patients_of(repeated)}.\n'
                "Mark an event only on the row that ends with it.",
                trust=[status],
            )
    rows.remarks.note(
        f'By "{id_column}", the {len(cohort):,} rows are intervals of {counted(cohort.ids.nunique(), "patient")}, who '
        "are split and resampled whole. A row's covariates must be known when it starts."
    )
    if recurrent:
        rows.remarks.note(f"The events are recurrent: {counted(recurrent, 'patient')} had more than one.")
    entry = np.array(cohort.entry)
    entry[second] = np.maximum(entry[second], cohort.time[first])
    return replace(cohort, observed=replace(outcome, entry=entry))[np.lexsort((entry, rows.patients))]
