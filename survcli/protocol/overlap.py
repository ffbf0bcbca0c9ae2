"""Recognising a model's training patients in another table, without keeping their covariates."""

import hashlib

import numpy as np
import pandas as pd

from survcli.cohort import Cohort
from survcli.errors import InputError, counted, listing
from survcli.models.base import Model


def fingerprints(model: Model, cohort: Cohort) -> pd.DataFrame:
    digests = [hashlib.blake2b(row, digest_size=8).hexdigest() for row in model.identify(cohort)]
    return pd.DataFrame({"id": cohort.ids, "covariates": np.array(digests)})


def check_overlap(training: pd.DataFrame, new: pd.DataFrame, have_ids: bool) -> str | None:
    """Refuse patients whose id and covariates both match; describe the lesser matches, if any."""
    same_covariates = new["covariates"].isin(training["covariates"])
    matches = {"covariates": same_covariates.sum()}
    if have_ids:
        if len(both := new.merge(training.drop_duplicates())["id"].unique()):
            raise InputError(
                f"the model was trained on {counted(len(both), 'patient')} of this table, with the same id and "
                f"covariates: {listing(both)}.\nRemove them; a validation cohort must be new to the model."
            )
        matches["id"] = new["id"].isin(training["id"]).sum()
    found = [f"{count:,} had the {what}" for what, count in matches.items() if count]
    if not found:
        return None
    return (
        f"Of these {len(new):,} rows, {listing(found)} of a training patient; "
        "if they are the same people, the scores are too good."
    )
