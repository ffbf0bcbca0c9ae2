"""These are the sentences about survival predictions."""

import pandas as pd

from survcli.arrays import Floats
from survcli.evaluation.estimand import Estimand
from survcli.evaluation.narrative.common import about_intervals, durations
from survcli.evaluation.narrative.estimand import concordance
from survcli.evaluation.scoring import part_count
from survcli.evaluation.settings import Evaluation

NO_TRAINING_ROWS = "The file has no training rows, so the risk groups are cut on the scored patients' risks."


def scoring_methods(predictions: pd.DataFrame, times: Floats, settings: Evaluation, estimand: Estimand) -> str:
    if estimand.first_entry is not None:
        index = f"Harrell's {concordance(estimand)} among the rows at risk at each event"
    elif estimand.causes is not None:
        index = "Wolbers's concordance for competing risks, with and without censoring weights,"
    else:
        index = "Harrell's and Uno's concordance"
    text = f"Discrimination was measured by {index}"
    if "stratum" in predictions:
        text += " within strata"
    if len(times):
        controls = "" if estimand.causes is None else " (competing events being controls)"
        text += (
            f" and by the cumulative/dynamic AUC{controls} at {durations(times, settings.time_unit_)}, "
            "accuracy by the Brier score at those times and its trapezoidal mean, and calibration by observed over "
            "expected risk, with inverse-probability-of-censoring weights"
        )
    if estimand.first_entry is not None and "expected_events" in predictions:
        text += ", and calibration by observed over expected events"
    text = f"{text.removesuffix(',')}. {about_intervals(len(predictions), settings)}"
    if (parts := part_count(predictions, times, settings)) > 1:
        text += f" Each resample was of one of {parts} random parts of the patients, and was rescaled to the whole."
    return text


def too_wide_for_importance(limit: int) -> str:
    return f"Permutation importance is not computed above {limit} covariates."
