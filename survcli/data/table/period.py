"""The last step in reading a cohort ends follow-up at `data.censor_at`, and names the causes that are left.

It comes after the audit, which needs the times as they were recorded.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from survcli.cohort import Cohort, Remarks, VisitCohort
from survcli.data.table.events import causes_that_occur
from survcli.data.table.labels import label_key
from survcli.data.table.layout import Layout
from survcli.data.table.schema import Schema, time_scale
from survcli.disclosure import FEWEST_SHOWN, private
from survcli.errors import InputError, counted, listing
from survcli.outcomes import Outcome

FEW_EVENTS_OF_A_CAUSE = 10
MAX_CAUSES = 10
POOLED = "other causes"


def for_training(cohort: Cohort, schema: Schema, layout: Layout, remarks: Remarks) -> tuple[Cohort, Schema]:
    """Return the cohort to analyse, and the schema with what a new table's outcome is compared with."""
    if not isinstance(cohort.observed, Outcome):
        return cohort, schema
    follow_up, event_rate = time_scale(cohort)
    cohort = censored_at(cohort, layout.censor_at, remarks)
    causes = _pooled_causes(cohort.stratified_by(None), remarks)
    earliest = None if cohort.entry is None else float(cohort.entry.min())
    schema = schema.replace(follow_up=follow_up, event_rate=event_rate, earliest_entry=earliest, causes=causes)
    return _with_causes(cohort, causes), schema


def for_validation(cohort: Cohort, layout: Layout, remarks: Remarks) -> Cohort:
    """Return a new cohort with its follow-up ended, and its causes named, as in training."""
    if not isinstance(cohort.observed, Outcome):
        return cohort
    cohort = censored_at(cohort, layout.censor_at, remarks)
    known, competing = layout.schema_.causes if layout.schema_ else {}, cohort.stratified_by(None).competing
    if competing is None:
        if known:
            remarks.alert(
                "The model allows for competing events, but these patients have none. If such events were recorded as "
                "censorings, the observed risks are too high to be compared with the model's."
            )
        return cohort
    if not known:
        raise InputError(
            "the model was trained without competing risks, so it predicts no cumulative incidence.\n"
            "Add data.competing=[] to count the other causes as censored, or train again with data.competing."
        )
    by_key, causes = {label_key(label): cause for label, cause in known.items()}, list(dict.fromkeys(known.values()))
    otherwise = causes[0] if len(causes) == 1 else POOLED if POOLED in causes else ""
    found = {label: by_key.get(label_key(label), otherwise) for label in competing.categories}
    if new := [label for label, cause in found.items() if not cause]:
        raise InputError(
            f'column "{layout.event}" has the competing cause {listing(new)}, but the model knows only '
            f'{listing(known)}.\nSay which cause each is, as in "data.recode=[{layout.event}:{new[0]}={causes[0]}]".'
        )
    return _with_causes(cohort, found, causes)


def censored_at(cohort: Cohort, end: float | None, remarks: Remarks) -> Cohort:
    """End all follow-up at `end`. An event at that very time stays an event."""
    if end is None:
        return cohort
    outcome = cohort.stratified_by(None)
    beyond, competing = outcome.time > end, outcome.competing
    if competing is not None:
        competing = competing.copy()
        competing[beyond] = None
        competing = causes_that_occur(competing)
    cut = replace(outcome, time=np.minimum(outcome.time, end), event=outcome.event & ~beyond, competing=competing)
    if not cut.event.any():
        raise InputError(
            f"data.censor_at={end:g} leaves no events: the first is at {outcome.time[outcome.event].min():g}.\n"
            "Give a later time, in the unit of data.time."
        )
    starts = cohort.visit if isinstance(cohort, VisitCohort) else outcome.entry
    kept = np.ones(len(cohort), bool) if starts is None else starts < end
    remarks.note(
        f"Follow-up ends at {end:g} (data.censor_at), which censors "
        f"{counted(cohort.ids[beyond & kept].nunique(), 'patient')}."
    )
    if not kept.all():
        remarks.note(f"Left out {counted((~kept).sum(), 'row')} that began at or after {end:g}.")
    return replace(cohort, observed=cut)[kept]


def _pooled_causes(outcome: Outcome, remarks: Remarks) -> dict[str, str]:
    """Return the cause under which each competing label is modelled. Rare labels share one."""
    if outcome.competing is None:
        return {}
    counts = outcome.competing.value_counts()
    ranked = counts.sort_values(ascending=False, kind="stable")
    own = list(ranked.index[ranked >= FEW_EVENTS_OF_A_CAUSE])
    if len(ranked) > MAX_CAUSES:
        own = own[: MAX_CAUSES - 1]
    if 0 < ranked.drop(own).sum() < FEW_EVENTS_OF_A_CAUSE:  # the pool itself would be too small
        own = own[:-1]
    rare = [label for label in counts.index if label not in own]
    if len(rare) < 2:
        if counts.sum() < FEW_EVENTS_OF_A_CAUSE:
            remarks.note(f"With {counted(counts.sum(), 'competing event')}, the competing risk is estimated poorly.")
        return {label: label for label in counts.index}
    named = listing(private(label) if counts[label] < FEWEST_SHOWN else label for label in rare)
    remarks.note(f'The competing causes {named} are pooled as "{POOLED}", since some have few events.')
    return {label: label for label in counts.index if label in own} | dict.fromkeys(rare, POOLED)


def _with_causes(cohort: Cohort, causes: dict[str, str], order: list[str] | None = None) -> Cohort:
    """Rename each competing label to its cause."""
    outcome = cohort.stratified_by(None)
    if outcome.competing is None:
        return cohort
    order = order or list(dict.fromkeys(causes.values()))
    codes = np.array([*(order.index(causes[label]) for label in outcome.competing.categories), -1])
    competing = pd.Categorical.from_codes(codes[outcome.competing.codes], pd.Index(order, dtype=str))
    return replace(cohort, observed=replace(outcome, competing=competing))
