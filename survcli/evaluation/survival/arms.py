"""This gives each patient's prospects under every treatment arm."""

from dataclasses import replace

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.cohort import Cohort
from survcli.data.table.predictions import survival_columns
from survcli.models.base import SurvivalModel
from survcli.outcomes import Feature, Outcome


def check_treatment(treatment: str | None, outcome: Outcome, cure: str) -> None:
    """Refuse to recommend treatments where the arm of lowest risk need not be the best, or cannot be shown to be.

    An arm can lower an incidence by causing a competing event, and patients who enter late were treated before.
    """
    if treatment:
        outcome.require_support(frozenset({Feature.WEIGHTS}), "recommending a treatment (data.treatment)", cure)


def under_every_arm(model: SurvivalModel, patients: Cohort, times: Floats) -> pd.DataFrame:
    """Return the columns `recommended`, the arm of lowest risk, then `risk_<arm>` and `S_<time>_<arm>`."""
    arms, columns = model.inputs.arms, {}
    for arm in arms:
        treated = pd.Categorical.from_codes(np.zeros(len(patients), int), [arm])
        covariates = patients.covariates.assign(**{str(model.inputs.treatment): treated})
        prediction = model.predict(replace(patients, covariates=covariates))
        columns[f"risk_{arm}"] = prediction.risk
        for name, survival in zip(survival_columns(times), prediction.survival(times).T, strict=True):
            columns[f"{name}_{arm}"] = survival
    best = np.argmin([columns[f"risk_{arm}"] for arm in arms], axis=0)
    return pd.DataFrame({"recommended": np.array(arms)[best], **columns})


def as_treated(model: SurvivalModel, cohort: Cohort) -> pd.DataFrame:
    """Return the column `treatment`: the arm that each patient got, as the training rows spell it."""
    return pd.DataFrame({"treatment": model.inputs.arm_of(cohort.covariates)})
