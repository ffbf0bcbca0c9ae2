"""Does a visit's covariate tell of the outcome or of later visits, such as that it is the patient's last?

Such a column is made once the table is complete. Nobody could have known it at the visit, and it gives away who is
about to leave the study. An honest marker can be grave too, so a column must tell the future almost without fail.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats, Indices
from survcli.cohort import Cohort, VisitCohort
from survcli.data.table.audit.evidence import (
    CLEAR,
    MAX_BANDS,
    MAX_RANK_CORRELATION,
    MIN_ROWS,
    SLIPS,
    agrees_with_event,
    as_numbers,
    divides_the_events,
    follows_time,
    most_related,
    rank_correlation,
    sample_rows,
)
from survcli.data.table.audit.leaks import cohort_leaks, target_leaks
from survcli.data.table.audit.readings import ONLY_FOR_SURVIVORS, Leak, Leaks, Verdict
from survcli.data.visits.labels import remaining_follow_up
from survcli.outcomes import Outcome

MOST = 0.7  # of the last visits; in the Mayo Clinic's real table, some tests are blank at over a third of the deaths'
SOME = 0.2
FEW = 3  # rows that should have gone on, which are enough if a column marks the last ones exactly
MAX_LEVELS = 10
NEIGHBOURS = 11  # rows that are nearest in time
BY_VALUE = "has some values"
BY_EXTREME = "has its extreme values"
BEFORE_CENSORING = "the last visit before a censoring"


def visit_leaks(visits: Cohort, settled: Collection[str] = ()) -> Leaks:
    """Return the covariates that could not have been known at their visit."""
    visits = visits.of_kind(VisitCohort)
    of_later_visits = later_visit_leaks(visits.covariates, _as_intervals(visits), visits.patient_codes)
    if visits.has_targets:
        return of_later_visits | target_leaks(visits.covariates, visits.targets)
    others = replace(visits, covariates=visits.covariates.drop(columns=list(of_later_visits)))
    return of_later_visits | _of_the_patient(others, settled) | _of_what_remains(others)


def _as_intervals(visits: VisitCohort) -> Outcome:
    """Return a start/stop row for each visit. Under labels, how and when the last one ends is not known."""
    following = pd.Series(visits.visit).groupby(visits.patient_codes).shift(-1).to_numpy()
    is_last = np.isnan(following)
    if visits.has_targets:
        return Outcome(following, np.zeros(len(visits), bool), entry=visits.visit)
    return replace(visits.outcome, time=np.where(is_last, visits.time, following), entry=visits.visit)


def _of_the_patient(visits: VisitCohort, settled: Collection[str]) -> Leaks:
    """Audit each patient's first visit. A column that never changes may be on any row, as a cause of death is."""
    first_visits, by_patient = visits[~visits.ids.duplicated()], visits.covariates.groupby(visits.patient_codes)
    changing = visits.covariates.columns[by_patient.nunique().max() > 1]
    first_values = by_patient.first()
    first_values[changing] = first_visits.covariates[changing]
    leaks = cohort_leaks(first_values, first_visits.outcome, first_visits.patient_codes, settled)
    # A test that is made only at later visits tells nothing ahead of its time.
    comes_later = first_visits.covariates.count() < first_values.count()
    return {name: leak for name, leak in leaks.items() if not (leak == ONLY_FOR_SURVIVORS and comes_later[name])}


def _of_what_remains(visits: VisitCohort) -> Leaks:
    """Find the follow-up that remains after each visit, and labels made from it, such as "died within a year"."""
    sample = visits[sample_rows(visits.event)]
    remaining, leaks = remaining_follow_up(sample), {}
    for name in most_related(sample.covariates, remaining):
        numbers = as_numbers(sample.covariates[name])
        codes = pd.factorize(numbers, use_na_sentinel=False)[0]
        if follows_time(numbers, remaining.time):
            leaks[name] = Leak(Verdict.RESTATED, "follows the time")
        elif 1 <= codes.max() < MAX_BANDS and divides_the_events(codes, remaining):
            leaks[name] = Leak(Verdict.EVIDENT, "tells how soon after each visit the event comes")
    return leaks


def later_visit_leaks(table: pd.DataFrame, rows: Outcome, patients: Indices) -> Leaks:
    """Return the columns that tell of later visits, or that there are none.

    The `rows` are sorted by patient and then by time. Each enters at its visit, and stops at the next one or with the
    patient's outcome.
    """
    is_last = np.append(patients[1:] != patients[:-1], True)
    if is_last.sum() < MIN_ROWS or is_last.all() or table.empty:
        return {}
    kept = np.flatnonzero(np.isin(patients, patients[is_last][sample_rows(rows.any_event[is_last])]))
    table, visits = table.iloc[kept], _Visits(rows[kept], pd.factorize(patients[kept])[0])
    table = table[most_related(table, Outcome(visits.count - visits.number, visits.is_last))]
    numbers = pd.DataFrame({name: as_numbers(column) for name, column in table.items()})
    leaks = _summaries(numbers, visits)
    for name, column in table.items():
        values, is_category = numbers[name].to_numpy(), isinstance(column.dtype, pd.CategoricalDtype)
        if leak := _follows_the_future(values, visits) or _marks_the_end(values, is_category, visits):
            leaks[name] = leak
    return leaks


@dataclass(frozen=True)
class _Visits:
    rows: Outcome
    patients: Indices

    @cached_property
    def start(self) -> Floats:
        assert self.rows.entry is not None
        return self.rows.entry

    @cached_property
    def number(self) -> Floats:
        return self.of_patient(self.start).cumcount().to_numpy(float) + 1

    @cached_property
    def count(self) -> Floats:
        return self.final(self.number)

    @cached_property
    def is_last(self) -> Flags:
        return self.number == self.count

    @cached_property
    def going_on(self) -> list[Floats]:
        """Return each row's chance of a later one, as judged by its number and by its time.

        The last visit that a protocol plans has none, so a column that names that visit gives nothing away.
        """
        goes_on = pd.Series(1.0 - self.is_last)
        by_time = goes_on.iloc[np.argsort(self.start, kind="stable")].rolling(NEIGHBOURS, 1, center=True).mean()
        return [goes_on.groupby(self.number).transform("mean").to_numpy(), by_time.sort_index().to_numpy()]

    @cached_property
    def past(self) -> list[Floats]:
        """Return what is known of the schedule at each visit."""
        return [self.start, self.number, self.step(self.start)]

    @cached_property
    def future(self) -> list[tuple[str, Floats]]:
        """Return what is not."""
        closed = self.count + self.final(self.rows.any_event)  # a file may give the event a row of its own
        length = (self.rows.time - self.start).round(9)
        # The censored are left out of this, since a calendar date tells how long it is until a study closes.
        event_time = np.where(self.final(self.rows.any_event), self.final(self.rows.time), np.nan)
        return [
            ("the number of the patient's visits", self.count),
            ("the number of the patient's visits", closed),
            ("the number of visits that remain", self.count - self.number),
            ("the number of visits that remain", closed - self.number),
            ("the time of the next visit", self.rows.time),
            ("the time to the next visit", length),
            ("the time to the next visit", np.where(self.is_last, np.nan, length)),
            ("the time of the last visit", self.final(self.start)),
            ("the time that is left until the event", event_time - self.start),
            ("the time that is left until the event", event_time - self.rows.time),
        ]

    @cached_property
    def endings(self) -> list[tuple[Flags, str]]:
        """Flag all the last rows, and then those of each way to end."""
        is_last, rows = self.is_last, self.rows
        before_events = [is_last & kind for kind in (rows.event, rows.competed, rows.any_event)]
        return [
            (is_last, "a patient's last visit"),
            *((each, "the last visit before an event") for each in before_events if each.any()),
            (is_last & ~rows.any_event, BEFORE_CENSORING),
        ]

    @cached_property
    def forewarnings(self) -> list[tuple[Flags, str]]:
        """Flag the rows that precede an event's, as a copy of the event does once it is shifted from the next row."""
        ends = self.is_last & self.rows.event
        before = np.append(ends[1:], False) & ~self.is_last
        if len(np.unique(self.number[before])) < FEW:  # it may only be the name of a visit
            return []
        return [(before, "the last visit but one before an event"), (before | ends, "the last two before an event")]

    def of_patient(self, values: np.ndarray) -> "pd.api.typing.SeriesGroupBy":
        return pd.Series(values).groupby(self.patients)

    def final(self, values: np.ndarray) -> Floats:
        return self.of_patient(values).transform("last").to_numpy(float)

    def step(self, values: Floats) -> Floats:
        """Return the change since the patient's previous row."""
        return np.where(self.number > 1, np.diff(values, prepend=np.nan), np.nan).round(6)


def _follows_the_future(values: Floats, visits: _Visits) -> Leak | None:
    """Under a regular schedule, the past gives much of the future. A column must follow the future more closely."""
    for what, future in visits.future:
        if _follows(values, future, visits.past):
            return Leak(Verdict.EVIDENT, f"follows {what}")
    if _follows(visits.step(values), visits.step(visits.rows.time), visits.past):  # as does the age at that time
        return Leak(Verdict.EVIDENT, "follows the time of the next visit")
    return None


def _follows(values: Floats, future: Floats, past: list[Floats]) -> bool:
    def closeness(other: Floats, rows: Flags | slice) -> float:
        return abs(rank_correlation(values[rows], other[rows]))

    if closeness(future, slice(None)) <= MAX_RANK_CORRELATION:
        return False
    shared = [np.isfinite(future + known) for known in past]
    return all(
        1 - closeness(future, rows) < (1 - closeness(known, rows)) / 2 - 1e-9
        for known, rows in zip(past, shared, strict=True)
    )


def _marks_the_end(values: Floats, is_category: bool, visits: _Visits) -> Leak | None:
    """Look for a group of rows that would often go on to another visit, and next to never do."""
    is_last, found = visits.is_last, None
    may_be_a_year = pd.Series(values).nunique() > 2  # a study's last one nearly marks the censored, and is no secret
    for how, group in _groups(values, is_category, visits):
        expected = min(chances[group].sum() for chances in visits.going_on)
        if expected < FEW:
            continue
        for marked, which in (*visits.endings, *visits.forewarnings):
            if (group == marked).all():
                return Leak(Verdict.EVIDENT, f"{how} only for {which}")
        is_pure = (group & ~is_last).sum() <= SLIPS * group.sum()
        for ending, which in visits.endings:
            if expected < max(CLEAR, SOME * group.sum()) or (which == BEFORE_CENSORING and may_be_a_year):
                continue
            is_within = how == BY_VALUE and not (ending is is_last and may_be_a_year) and ending[group].all()
            if is_pure and group[ending].mean() >= (SOME if is_within else MOST):
                found = found or Leak(Verdict.DOUBTFUL, f"{how} almost only for {which}")
            elif agrees_with_event(group, ending) and ending[group].mean() > 0.5:
                found = found or Leak(Verdict.DOUBTFUL, f"nearly always marks {which}")
    return found


def _groups(values: Floats, is_category: bool, visits: _Visits) -> Iterator[tuple[str, Flags]]:
    """Yield the groups of rows that a column could set apart as the last ones, each with how it does so."""
    blank = np.isnan(values)
    yield "is blank", blank
    yield "is filled", ~blank
    earlier, last = values[~blank & ~visits.is_last], values[~blank & visits.is_last]
    if not (len(earlier) and len(last)):
        return
    levels = np.unique(values[~blank])
    yield BY_VALUE, ~blank & (values != _commonest(earlier))
    if len(levels) <= MAX_LEVELS or is_category:
        yield BY_VALUE, ~blank & ~np.isin(values, earlier)
    for level in levels if len(levels) <= MAX_LEVELS else [_commonest(last)]:
        yield BY_VALUE, values == level
    if not is_category:
        yield BY_EXTREME, values > earlier.max()
        yield BY_EXTREME, values < earlier.min()


def _commonest(values: Floats) -> float:
    levels, counts = np.unique(values, return_counts=True)
    return levels[counts.argmax()]


def _summaries(numbers: pd.DataFrame, visits: _Visits) -> Leaks:
    """Find the columns that give a patient, on every row, a summary of another column over all their visits."""
    by_patient = numbers.groupby(visits.patients)
    is_fixed = by_patient.nunique().max() <= 1
    first, changing = by_patient.first(), numbers.columns[~is_fixed]
    fixed = numbers.columns[is_fixed & (numbers[visits.number == 1].count() >= MIN_ROWS)]

    def distance(summary: pd.DataFrame) -> pd.DataFrame:
        """Return 1 − |r| of each fixed column with each changing one's summary."""
        both = pd.concat([first[fixed], summary[changing]], axis=1)
        return 1 - both.corr(min_periods=MIN_ROWS).loc[fixed, changing].abs()

    leaks, from_the_start = dict[str, Leak](), distance(first).fillna(1)
    for how, word in {"last": "last", "mean": "mean", "median": "median", "max": "highest", "min": "lowest"}.items():
        own = distance(by_patient.agg(how))
        for name, other in np.argwhere(((own < 0.001) & (own < from_the_start / 50 - 1e-9)).to_numpy()):
            leaks.setdefault(
                fixed[name], Leak(Verdict.DOUBTFUL, f'is the {word} "{changing[other]}" of all the patient\'s visits')
            )
    return leaks
