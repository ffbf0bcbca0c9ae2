"""A model's training patients are recognised in another table, without their covariates being kept."""

import hashlib

import numpy as np
import pandas as pd
from scipy.special import bdtrc, pdtrc

from survcli.cohort import Cohort
from survcli.errors import InputError, counted, listing
from survcli.models.base import Model

SMALL_INTEGER = r"0|[1-9]\d{0,4}"
UNLIKELY = 1e-4


def fingerprints(model: Model, cohort: Cohort) -> pd.DataFrame:
    digests = [hashlib.blake2b(row, digest_size=8).hexdigest() for row in model.identify(cohort)]
    return pd.DataFrame({"id": cohort.ids, "covariates": np.array(digests)})


def check_overlap(training: pd.DataFrame, new: pd.DataFrame, have_ids: bool) -> str | None:
    """Refuse patients whose id and covariates both match, and describe the lesser matches.

    Only what chance cannot explain counts. Two cohorts may both number their patients from 1, and with a few
    categories as covariates, many patients are alike.
    """
    training, rows = training.drop_duplicates(), new
    new = rows.drop_duplicates()  # a patient's start/stop rows are not so many coincidences
    others_alike = training["covariates"].value_counts() - 1
    chance_of_alike = new["covariates"].map(others_alike).fillna(0) / len(training)
    share_alike = training["covariates"].duplicated(keep=False).mean()
    alike, matches = new["covariates"].isin(training["covariates"]).sum(), {}
    if alike and bdtrc(alike - 1, len(new), min(1, share_alike + 3 * (share_alike / len(training)) ** 0.5)) < UNLIKELY:
        matches["covariates"] = rows["covariates"].isin(training["covariates"]).sum()
    if have_ids:
        same_id = new["id"].isin(training["id"])
        are_counters = new["id"][same_id].str.fullmatch(SMALL_INTEGER).all()
        both = new.merge(training)["id"].unique()
        if len(both) and (not are_counters or pdtrc(len(both) - 1, chance_of_alike[same_id].sum()) < UNLIKELY):
            raise InputError(
                f"the model was trained on {counted(len(both), 'patient')} of this table, with the same id and "
                f"covariates: {listing(both)}.\nRemove them; a validation cohort must be new to the model."
            )
        if not are_counters:
            matches["id"] = rows["id"].isin(training["id"]).sum()
    if not matches:
        return None
    found = [f"{count:,} had the {what}" for what, count in matches.items()]
    return (
        f"Of these {len(rows):,} rows, {listing(found)} of a training patient; "
        "if they are the same people, the scores are too good."
    )
