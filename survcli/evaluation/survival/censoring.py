"""The scores at a horizon weight patients by one curve of censoring, which is right only if it is the same for all."""

from dataclasses import replace

import numpy as np
import pandas as pd

from survcli.data.table.predictions import outcome_of
from survcli.evaluation.narrative import validation as narrative
from survcli.evaluation.section import Section
from survcli.findings import caveat
from survcli.stats.concordance import harrell_c

SMALLEST_DEPARTURE = 0.1  # of the concordance from a half
CHANCE_DEPARTURE = 1.1  # over the root of the number censored, this is about three standard errors


def check_censoring(predictions: pd.DataFrame, horizon: float) -> Section:
    """Warn if the predicted risk also predicts who is censored before the last horizon."""
    outcome = outcome_of(predictions)
    censored = ~outcome.any_event & (outcome.time < horizon)
    if not censored.any():
        return Section()
    concordance = harrell_c(replace(outcome, event=censored, competing=None), predictions["risk"].to_numpy(float))
    if abs(concordance - 0.5) > max(SMALLEST_DEPARTURE, CHANCE_DEPARTURE / np.sqrt(censored.sum())):
        return Section([caveat(narrative.dependent_censoring(concordance))])
    return Section()
