"""These are the tests of Table 1, for whether a covariate differs between groups."""

import numpy as np
import pandas as pd

from survcli.arrays import Indices

FEWEST_EXPECTED = 5


def p_between_groups(column: pd.Series, groups: Indices) -> float:
    """Return the p-value of R's `kruskal.test` for a number, and for a category that of `chisq.test(correct=FALSE)`.

    Where an expected count is below five, a two-by-two table gets `fisher.test`. A larger one that breaks Cochran's
    rule (no expected count below one, and at most a fifth below five) gets NaN. Missing values are left out.
    """
    from scipy import stats

    known = column.notna().to_numpy()
    column, groups = column[known], pd.factorize(groups[known])[0]
    codes, values = pd.factorize(column)
    if len(values) < 2 or groups.max() < 1:
        return np.nan
    if len(values) > 2 and not isinstance(column.dtype, pd.CategoricalDtype):
        numbers = column.to_numpy(float)
        return float(stats.kruskal(*(numbers[groups == group] for group in range(groups.max() + 1))).pvalue)
    counts = np.zeros((len(values), groups.max() + 1), int)
    np.add.at(counts, (codes, groups), 1)
    expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    if counts.shape == (2, 2) and expected.min() < FEWEST_EXPECTED:
        return float(stats.fisher_exact(counts).pvalue)
    if expected.min() < 1 or (expected < FEWEST_EXPECTED).mean() > 0.2:
        return np.nan
    return float(stats.chi2_contingency(counts, correction=False).pvalue)
