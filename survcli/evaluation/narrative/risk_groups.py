"""The sentences about how risk groups were cut and compared."""

from survcli.evaluation.narrative.common import duration

OWN_PATIENTS = "The risk groups are not tested, because the model was fitted to these patients' outcomes."
WITHIN_STRATA = "The test between the risk groups compared patients of the same stratum."
CENSORING_WEIGHTED = "The curves of the risk groups have censoring weights, and their test has none."
WIDENED = "Because the folds share their training patients, the variance of the test between risk groups was doubled."


def cuts(time: float | None, unit: str | None, is_by_stratum: bool) -> str:
    if time is not None:
        return f"Risk groups were cut on the predicted probability of the event by {duration(time, unit)}."
    return "Risk groups were cut within each stratum." if is_by_stratum else ""
