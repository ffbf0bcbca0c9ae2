"""The search for leaks is adapted here to visits, where a column may tell of the outcome or of later visits."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from survcli.cohort import Cohort, VisitCohort
from survcli.data.table.audit.evidence import (
    MAX_BANDS,
    as_numbers,
    divides_the_events,
    follows_time,
    most_related,
    sample_rows,
)
from survcli.data.table.audit.leaks import cohort_leaks, target_leaks
from survcli.data.table.audit.verdicts import ONLY_FOR_SURVIVORS, Leak, Verdict
from survcli.data.visits.labels import remaining_follow_up
from survcli.data.visits.later import later_visit_leaks
from survcli.outcomes import Outcome


def visit_leaks(visits: Cohort, settled: Collection[str] = ()) -> dict[str, Leak]:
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


def _of_the_patient(visits: VisitCohort, settled: Collection[str]) -> dict[str, Leak]:
    """Audit each patient's first visit. A column that never changes may be on any row, as a cause of death is."""
    first_visits, by_patient = visits[~visits.ids.duplicated()], visits.covariates.groupby(visits.patient_codes)
    changing = visits.covariates.columns[by_patient.nunique().max() > 1]
    first_values = by_patient.first()
    first_values[changing] = first_visits.covariates[changing]
    leaks = cohort_leaks(first_values, first_visits.outcome, first_visits.patient_codes, settled)
    # A test that is made only at later visits tells nothing ahead of its time.
    comes_later = first_visits.covariates.count() < first_values.count()
    return {name: leak for name, leak in leaks.items() if not (leak == ONLY_FOR_SURVIVORS and comes_later[name])}


def _of_what_remains(visits: VisitCohort) -> dict[str, Leak]:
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
