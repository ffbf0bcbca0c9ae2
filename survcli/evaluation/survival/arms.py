"""This gives each patient's prospects under every treatment arm, and the chance of the arm that they got."""

from dataclasses import replace

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.cohort import Cohort
from survcli.data.table.predictions import survival_columns
from survcli.data.table.schema import MAX_LEVELS
from survcli.models.base import SurvivalModel
from survcli.outcomes import Feature, Outcome

MIN_PER_ARM = 6  # to fit propensities at all
PROPENSITY_FOLDS = 3
INVERSE_PENALTIES = np.logspace(-4, 0, 5)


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
    """Return `treatment` and its `propensity`, from a penalised logistic regression on these rows' own covariates.

    It uses no outcome, and it must be these rows: another cohort may have been treated by other rules.
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV, StratifiedKFold

    inputs = model.inputs
    treatment = inputs.arm_of(cohort.covariates)
    arm, _ = pd.factorize(treatment)
    others = [variable.name != inputs.treatment for variable, _ in inputs.encoder.terms]
    counts, weights = np.bincount(arm), cohort.outcome.weight
    totals = np.bincount(arm, weights)
    propensity = totals[arm] / totals.sum()
    x = inputs.encoder.transform(cohort.covariates)[:, others]
    if inputs.strata:  # no input of the model, but it may well have decided the treatment
        common = cohort.covariates[inputs.strata].value_counts().index[:MAX_LEVELS]
        x = np.column_stack([x, *(2.0 * (cohort.covariates[inputs.strata] == stratum) for stratum in common)])
    if x.shape[1] and len(counts) > 1 and counts.min() >= MIN_PER_ARM:
        folds = StratifiedKFold(PROPENSITY_FOLDS, shuffle=True, random_state=0)
        search = GridSearchCV(
            LogisticRegression(max_iter=1000), {"C": INVERSE_PENALTIES}, scoring="neg_log_loss", cv=folds
        )
        weighted = {} if weights is None else {"sample_weight": weights / weights.mean()}
        propensity = search.fit(x, arm, **weighted).predict_proba(x)[np.arange(len(arm)), arm]
    return pd.DataFrame({"treatment": treatment, "propensity": propensity})
