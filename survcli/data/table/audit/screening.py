"""In a large table, only some rows and columns are examined for leaks."""

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Indices
from survcli.data.table.audit import restated
from survcli.data.table.names import ENDPOINTS
from survcli.outcomes import Outcome

ROWS_OF_EACH_STATUS = 2500  # a sample of this size shows any leak that matters
COLUMNS_TO_EXAMINE = 100


def sample_rows(event: Flags) -> Indices:
    """Return up to a fixed number of the rows of each status."""
    rng = np.random.default_rng(0)
    parts = [np.flatnonzero(event == status) for status in (True, False)]
    return np.sort(np.concatenate([rng.choice(rows, min(len(rows), ROWS_OF_EACH_STATUS), False) for rows in parts]))


def most_related(table: pd.DataFrame, outcome: Outcome) -> list[str]:
    """Return the columns worth a close look: in a wide table, those that go most with the time or the event."""
    numeric = table.select_dtypes("number")
    if table.shape[1] <= COLUMNS_TO_EXAMINE:
        return list(table)
    matrix = numeric.to_numpy(np.float32)
    blank = np.isnan(matrix)
    outcomes = np.array([restated.ranks(outcome.time), outcome.event], np.float32)
    outcomes = (outcomes - outcomes.mean(1, keepdims=True)) / (outcomes.std(1, keepdims=True) + 1e-9)
    scores = np.zeros(matrix.shape[1])
    for each in (np.where(blank, 0, np.sign(matrix) * np.sqrt(np.abs(matrix))), blank):
        scores = np.maximum(scores, np.abs(outcomes @ each).max(0) / (each.std(0) + 1e-9))
    ranked = numeric.columns[np.argsort(-scores, kind="stable")]
    # The clinical columns of such a table usually come first or last.
    chosen = {*ranked[: COLUMNS_TO_EXAMINE // 2], *numeric.columns[:20], *numeric.columns[-10:]}
    chosen |= set(numeric.columns[numeric.columns.str.lower().str.match(rf"({ENDPOINTS.pattern})(\W|_|$)")])
    chosen |= set(list(table.select_dtypes("category"))[: 5 * COLUMNS_TO_EXAMINE])
    return [name for name in table.columns.tolist() if name in chosen]
