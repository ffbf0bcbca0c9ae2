"""These are the sentences about the folds of a cross-validation, and about sites."""

import pandas as pd

from survcli.errors import counted
from survcli.evaluation.narrative.common import interval

WIDENED = (
    "Because cross-validated models share their training patients, the bootstrap variance of a difference was doubled, "
    "and any further variance between the folds was added to it."
)
SITE_METHODS = (
    "Site alone was scored by each site's ratio of observed to expected events among other patients, shrunk towards 1."
)


def widened(rows: pd.DataFrame) -> str:
    """Return the methods of a comparison on these rows, if they are cross-validated."""
    return WIDENED if "fold" in rows and rows["fold"].nunique() > 1 else ""


def too_small(fewest: int) -> str:
    return f"There is no table of folds, because they have fewer than {fewest} patients each."


def not_shown(folds: int, fewest: int) -> str:
    if not folds:
        return ""
    return f"The tables of folds leave out {counted(folds, 'fold')} of fewer than {fewest} patients."


def overlap(patients: int) -> str:
    if not patients:
        return ""
    return (
        f"The folds' test sets overlap in {counted(patients, 'patient')}. Each fold is scored on all of its own, and "
        "the pooled results count each patient in one fold only."
    )


def spread(scored: int, folds: int, row: pd.Series) -> str:
    which = f"the {folds} folds" if scored == folds else f"the {scored} of {folds} folds that can be scored"
    return f"Over {which}, {row['metric']} has a mean of {row['mean']:.3f} and an sd of {row['sd']:.3f}."


def site_alone(alone: pd.Series, within: pd.Series, sites: int, is_held_out: bool) -> str:
    """State how well site predicts the outcome, from the rows of the table of sites."""
    score = interval(*alone[["c_index", "c_index_lower", "c_index_upper"]], against=0.5)
    start = f"Site alone ({sites:,} sites) has a concordance of {score}"
    if is_held_out:
        return f"{start} in random folds of these patients, but the model was tested on sites that it had not seen."
    if pd.isna(within["c_index"]):
        return f"{start}."
    return f"{start}, and between patients of the same site the model has {within['c_index']:.3f}."


def hold_out_sites(column: str) -> str:
    return f"To test on sites that the model has not seen, use split=kfold split.group={column}."
