"""Refusing covariates that restate the outcome, which would give a near-perfect score."""

import numpy as np
import pandas as pd

from survcli.cohort import Cohort, Flags, Floats
from survcli.errors import InputError, listing

MAX_RANK_CORRELATION = 0.99
SAME = 1 - 1e-9
# With less than this, an honest covariate can match the outcome by chance.
MIN_ROWS = 20
MIN_OF_EACH_STATUS = 5
MIN_ROWS_PER_LEVEL = 5
ROWS_TO_CORRELATE = 50_000


def refuse_leaks(cohort: Cohort, exempt: list[str | None]) -> None:
    reasons = {}
    targets = {} if cohort.targets is None else {name: _numbers(column) for name, column in cohort.targets.items()}
    for name, column in cohort.covariates.drop(columns=exempt, errors="ignore").items():
        is_category, values = isinstance(column.dtype, pd.CategoricalDtype), _numbers(column)
        if _determines_event(values, cohort.event, is_category):
            reasons[name] = f'"{name}" determines the event'
        elif cohort.is_followed and not is_category and _follows_time(values, cohort.time):
            reasons[name] = f'"{name}" follows the time'
        elif copied := [target for target in targets if _restates(values, targets[target])]:
            reasons[name] = f'"{name}" restates "{copied[0]}"'
    if reasons:
        raise InputError(
            f"the outcome is restated among the covariates: {listing(reasons.values())}.\n"
            f'Add "data.drop=[{",".join(map(str, reasons))}]", or name what is really known at the start of '
            "follow-up in data.features."
        )


def _numbers(column: pd.Series) -> Floats:
    is_category = isinstance(column.dtype, pd.CategoricalDtype)
    return (column.cat.codes.where(column.notna()) if is_category else column).to_numpy(float)


def _restates(values: Floats, target: Floats) -> bool:
    """Whether it is the target recoded or rescaled. Merely predicting a target perfectly is allowed."""
    both = np.flatnonzero(~np.isnan(values + target))[:ROWS_TO_CORRELATE]
    values, target = values[both], target[both]
    levels = {len(np.unique(each, axis=0)) for each in (values, target, np.column_stack([values, target]))}
    if len(both) < MIN_ROWS or len(levels) > 1 or levels == {1}:
        return False
    return (
        min(levels) * MIN_ROWS_PER_LEVEL <= len(both) or abs(np.corrcoef(_ranks(values), _ranks(target))[0, 1]) > SAME
    )


def _determines_event(values: Floats, event: Flags, is_category: bool) -> bool:
    """Whether the value, or its absence, tells the events from the censored rows in both directions."""
    present = ~np.isnan(values)
    if len(event) < MIN_ROWS or min(event.sum(), (~event).sum()) < MIN_OF_EACH_STATUS:
        return False
    if (present == event).all() or (present != event).all():
        return True
    cases, others = values[present & event], values[present & ~event]
    if min(len(cases), len(others)) < MIN_OF_EACH_STATUS or present.sum() < MIN_ROWS:
        return False
    if cases.min() > others.max() or cases.max() < others.min():
        return True
    if not is_category and (values[present] % 1 != 0).any():
        return False
    levels = np.unique(cases), np.unique(others)
    return sum(map(len, levels)) * MIN_ROWS_PER_LEVEL <= present.sum() and not np.isin(*levels).any()


def _follows_time(values: Floats, time: Floats) -> bool:
    rows = np.flatnonzero(~np.isnan(values + time))
    rows = rows[:: len(rows) // ROWS_TO_CORRELATE + 1]
    if len(rows) < MIN_ROWS or np.ptp(values[rows]) == 0 or np.ptp(time[rows]) == 0:
        return False
    return abs(np.corrcoef(_ranks(values[rows]), _ranks(time[rows]))[0, 1]) > MAX_RANK_CORRELATION


def _ranks(values: Floats) -> Floats:
    _, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[index]
