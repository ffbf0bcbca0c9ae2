"""These are the sentences about a comparison of runs."""

import numpy as np
import pandas as pd

from survcli.errors import listing
from survcli.evaluation.narrative.common import interval
from survcli.evaluation.standing import Standing
from survcli.findings import Claim, Finding, headline

FEWER_METRICS = "Costs are compared only under one loss, and Brier scores only at shared times."
WITH_ENTRY = "Costs are compared only under one loss. With delayed entry, Uno's C and Brier scores are not reported."


def best_model(name: str, patients: int, metric: str, score: float, optimism: float, predicts: bool | None) -> Finding:
    """Name the best model, and say whether it `predicts`, which is None for a metric that has no level of chance."""
    start = f"On the same {patients:,} test patients, "
    if predicts is False:
        start += "no model is clearly better than chance; "
    return headline(
        f"{start}{name} {'is better than chance, and ' if predicts else ''}has the highest {metric}, {score:.3f}, "
        f"or {score - optimism:.3f} once corrected for having been picked on them.",
        Claim.PREDICTS if predicts else None,
    )


def lead(second: pd.Series, predicts: bool | None) -> Finding:
    """State the best model's lead. `second` is the runner-up's row of the table of runs."""
    gain, upper, lower = -second[["difference", "difference_lower", "difference_upper"]]
    standing = Standing.of(gain, lower, upper)
    wins = standing is Standing.BETTER and predicts is not False
    verb = standing.verb if wins or standing is Standing.ALIKE else "does not clearly beat"
    if standing is Standing.BETTER and not wins:
        verb = "scores higher than"
    return headline(
        f"It {verb} {second['run']}, with a difference of {interval(gain, lower, upper, against=0)}.",
        Claim.BEATS_OTHER_RUN if wins else None,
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
