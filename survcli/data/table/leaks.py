"""Refusing covariates that restate the outcome, which would give a near-perfect score."""

import numpy as np
import pandas as pd

from survcli.cohort import Flags, Floats, Outcome
from survcli.errors import InputError, listing

MAX_RANK_CORRELATION = 0.99
# With less than this, an honest covariate can match the outcome by chance.
MIN_ROWS = 20
MIN_OF_EACH_STATUS = 5
MIN_ROWS_PER_LEVEL = 5
ROWS_TO_CORRELATE = 50_000


def refuse_leaks(covariates: pd.DataFrame, outcome: Outcome) -> None:
    reasons = {}
    for name, column in covariates.items():
        is_category = isinstance(column.dtype, pd.CategoricalDtype)
        values = (column.cat.codes.where(column.notna()) if is_category else column).to_numpy(float)
        if _determines_event(values, outcome.event, is_category):
            reasons[name] = f'"{name}" determines the event'
        elif not is_category and _follows_time(values, outcome.time):
            reasons[name] = f'"{name}" follows the time'
    if reasons:
        raise InputError(
            f"the outcome is restated among the covariates: {listing(reasons.values())}.\n"
            f'Add "data.drop=[{",".join(map(str, reasons))}]", or name what is really known at the start of '
            "follow-up in data.features."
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
    rows = np.flatnonzero(~np.isnan(values))
    rows = rows[:: len(rows) // ROWS_TO_CORRELATE + 1]
    if len(rows) < MIN_ROWS or np.ptp(values[rows]) == 0 or np.ptp(time[rows]) == 0:
        return False
    return abs(np.corrcoef(_ranks(values[rows]), _ranks(time[rows]))[0, 1]) > MAX_RANK_CORRELATION


def _ranks(values: Floats) -> Floats:
    _, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[index]
