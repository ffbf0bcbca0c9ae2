"""These are the sentences about a comparison of runs."""

import numpy as np
import pandas as pd

from survcli.errors import listing
from survcli.evaluation.narrative.common import interval

FEWER_METRICS = "Costs are compared only under one loss, and Brier scores only at shared times."
WITH_ENTRY = "Costs are compared only under one loss. With delayed entry, Uno's C and Brier scores are not reported."


def best_model(name: str, patients: int, metric: str, score: float, optimism: float, second: pd.Series) -> str:
    """Name the best model and its lead. `second` is the runner-up's row of the table of runs."""
    lead = interval(*(0 - second[["difference", "difference_upper", "difference_lower"]]))  # no −0 for a tie
    return (
        f"On the same {patients:,} test patients, {name} has the highest {metric}, "
        f"{score:.3f}, or {score - optimism:.3f} once corrected for having been picked on "
        f"them; it {'beats' if second['difference_upper'] < 0 else 'does not clearly beat'} {second['run']}, "
        f"with a difference of {lead}."
    )


def methods(models: int, metric: str) -> str:
    return (
        f"{models} models were compared on the same test patients by paired bootstrap resampling of patients; "
        f"the 95% intervals are not adjusted for the number of comparisons. The best model's {metric} was "
        "corrected for selection by ten repeats of tenfold cross-validation of the choice among the models."
    )


def different_taus(metric: str, taus: dict[str, float]) -> str:
    ends = listing(f"{f'{tau:g}' if np.isfinite(tau) else 'the end'} for {name}" for name, tau in taus.items())
    return (
        f"{metric} counts events up to each run's own last horizon: {ends}. Its difference is given only between "
        "runs that share that horizon."
    )


def left_out_of_sweep(runs: list[str]) -> str:
    return f"Left out {listing(runs)} of the sweep."
