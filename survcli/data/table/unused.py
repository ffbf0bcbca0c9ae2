"""The audit also takes evidence from the columns that are not covariates."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import product

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.data.table.audit.evidence import rank_correlation
from survcli.data.table.dates import DAYS, days_since_epoch
from survcli.data.table.infer import kind_of
from survcli.data.table.layout import Layout
from survcli.data.table.values import Values
from survcli.errors import InputError

UNUSED_COLUMNS_TO_READ = 200
MAX_LABELS_TO_READ = 20_000
MAX_DATES_TO_PAIR = 8


def unused_columns(values: Values, names: Sequence[str], layout: Layout, time: Floats) -> pd.DataFrame:
    """Read the first columns among `names`, leaving out any that cannot be read.

    A date becomes the time since follow-up began, so that the date of a relapse is seen to be another endpoint.
    """
    columns: dict[str, Floats | pd.Categorical] = {}
    dates: dict[str, Floats] = {}
    for name in names[:UNUSED_COLUMNS_TO_READ]:
        with suppress(InputError):
            kind = kind_of(values, name)
            if kind == "date" and (days := days_since_epoch(values, [name], layout.date_order)):
                dates[name] = days[0]
            elif kind == "number":
                columns[name] = values.numbers_and_text(name)[0]
            elif len(values.frame.columns[name].unique()) <= MAX_LABELS_TO_READ:
                columns[name] = values.categories(name)
    if dates:
        start = _start_of_follow_up(values, layout, list(dates.values()), time)
        columns |= {name: (days - start) / DAYS[layout.time_unit or "days"] for name, days in dates.items()}
    return pd.DataFrame(columns, index=range(len(values.frame)))


def possible_times(values: Values, names: Sequence[str], layout: Layout, time: Floats) -> Mapping[str, Floats]:
    """Return the columns among `names` that hold numbers or dates."""
    numeric = unused_columns(values, names, layout, time).select_dtypes("number")
    return {name: column.to_numpy(float) for name, column in numeric.items()}


def _start_of_follow_up(values: Values, layout: Layout, dates: list[Floats], time: Floats) -> Floats:
    """Return the dates of data.start; or those from which the time runs to another date; or the last that all have."""
    with suppress(InputError):
        if layout.start and (given := days_since_epoch(values, values.frame.matches(layout.start), layout.date_order)):
            return given[0]
    complete = [days for days in dates[:MAX_DATES_TO_PAIR] if np.isnan(days).mean() < 0.05]
    for start, end in product(complete, dates[:MAX_DATES_TO_PAIR]):
        if rank_correlation(end - start, time) > 0.99:
            return start
    return max(complete, key=np.nanmedian, default=np.zeros(len(time)))
