"""Do the studies of a pooled table count time in the same unit?"""

import numpy as np
import pandas as pd

from survcli.arrays import Indices
from survcli.data.table.audit.evidence import most_related
from survcli.data.table.audit.patient_rows import Rows
from survcli.data.table.labels import label_of
from survcli.data.table.questions import Question
from survcli.data.table.schema import MAX_LEVELS, OTHER_TIME_UNIT
from survcli.data.table.values import FIRST_ROWS
from survcli.errors import listing
from survcli.outcomes import Outcome

FEWEST = 5  # events, and censorings, of a group that can be compared
CUT = 1.25  # groups whose times meet this closely were made by cutting the time


def refuse_mixed_units(rows: Rows) -> None:
    """Ask about groups in which events and censorings both come several times as fast as in another.

    A worse prognosis hastens only the events, and a shorter study only the censorings.
    """
    table, outcome = rows.cohort.covariates, rows.cohort.stratified_by(None)
    if outcome.entry is not None and not rows.cohort.ids.is_unique:  # a patient's intervals end in no censoring
        return
    for name in most_related(table, outcome):
        if name in rows.trusted or table[name].iloc[:FIRST_ROWS].nunique() > MAX_LEVELS:
            continue
        codes, labels = pd.factorize(table[name], use_na_sentinel=False)
        if pair := _in_two_units(codes, outcome):
            medians = [f"{np.median(outcome.time[codes == at]):.4g} for {label_of(labels[at])}" for at in pair]
            raise Question(
                f'the unit of "{rows.time_column}" seems to differ by "{name}": its median is {listing(medians)}, '
                "and the censorings differ as the events do.\n"
                "Convert the times to one unit, or keep one group with data.where.",
                trust=[name],
            )


def _in_two_units(codes: Indices, outcome: Outcome) -> tuple[int, int] | None:
    """Return a group with far shorter times, and the group with the longest."""
    counts = np.array([np.bincount(codes, ended) for ended in (outcome.any_event, ~outcome.any_event)])
    exposure = np.bincount(codes, outcome.exposure)
    groups = np.flatnonzero((counts.min(0) >= FEWEST) & (exposure > 0))
    if len(groups) < 2:
        return None
    counts, rates = counts[:, groups], counts[:, groups] / exposure[groups]
    slowest = rates.sum(0).argmin()
    margin = np.exp(2 * np.sqrt(1 / counts + 1 / counts[:, [slowest]]))  # two standard errors of a ratio of rates
    ratios = (rates / rates[:, [slowest]] / margin).min(0)
    has_gap = np.diff(np.log(np.sort(rates.sum(0)))).max() > np.log(OTHER_TIME_UNIT)  # unlike years of entry
    if not has_gap or ratios.max() <= OTHER_TIME_UNIT:
        return None
    fastest = groups[ratios.argmax()]
    end = outcome.time[codes == fastest].max()
    is_cut = pd.Series(outcome.time).groupby(codes).min().between(end, CUT * end).any()
    return None if is_cut else (fastest, groups[slowest])
