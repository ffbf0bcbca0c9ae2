"""Is a column the outcome itself, under another name or in another form?"""

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats

MAX_RANK_CORRELATION = 0.99
SAME = 1 - 1e-9
# With less than this, an honest covariate can match the outcome by chance.
MIN_ROWS = 20
MIN_OF_EACH_STATUS = 5
MIN_ROWS_PER_LEVEL = 5


def as_numbers(column: pd.Series) -> Floats:
    """Return a column's numbers, or a category's codes, with NaN for a blank."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return np.where(column.array.codes < 0, np.nan, column.array.codes)
    return column.to_numpy(float)


def restates_target(values: Floats, target: Floats) -> bool:
    """Return whether a column is the target recoded or rescaled. Merely predicting a target perfectly is allowed."""
    both = ~np.isnan(values + target)
    values, target = values[both], target[both]
    levels = {len(np.unique(each, axis=0)) for each in (values, target, np.column_stack([values, target]))}
    if len(values) < MIN_ROWS or len(levels) > 1 or levels == {1}:
        return False
    return min(levels) * MIN_ROWS_PER_LEVEL <= len(values) or abs(rank_correlation(values, target)) > SAME


def determines_event(values: Floats, event: Flags, is_category: bool) -> bool:
    """Return whether a column's values tell the events from the censored rows, in both directions."""
    present = ~np.isnan(values)
    cases, others = values[present & event], values[present & ~event]
    if min(len(cases), len(others)) < MIN_OF_EACH_STATUS or present.sum() < MIN_ROWS:
        return False
    if cases.min() > others.max() or cases.max() < others.min():
        return True
    if not is_category and (values[present] % 1 != 0).any():
        return False
    levels = np.unique(cases), np.unique(others)
    return sum(map(len, levels)) * MIN_ROWS_PER_LEVEL <= present.sum() and not np.isin(*levels).any()


def follows_time(values: Floats, time: Floats) -> bool:
    return abs(rank_correlation(values, time)) > MAX_RANK_CORRELATION


def rank_correlation(first: Floats, second: Floats) -> float:
    """Return Spearman's correlation over the rows that have both, or 0 if it is not defined."""
    both = ~np.isnan(first + second)
    if both.sum() < MIN_ROWS or np.ptp(first[both]) == 0 or np.ptp(second[both]) == 0:
        return 0
    return float(np.corrcoef(ranks(first[both]), ranks(second[both]))[0, 1])


def ranks(values: Floats) -> Floats:
    _, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[index]
