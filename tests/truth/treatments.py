"""Treatment policies, in trials and under confounding that is not linear.

The model's recommendations are fixed rules, and its risk knows nothing of the confounder.
"""

from functools import cache

import numpy as np
import pandas as pd

from survcli.analyses.balance import balance
from survcli.analyses.treatments import evaluate_policy
from survcli.evaluation.adjustment import adjust
from survcli.evaluation.censoring import CensoringModel
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.findings import Claim
from tests.support import configured
from tests.truth.cohorts import COEFFICIENTS, COVARIATES, EVERY_TRAIT, TIMES, Trait
from tests.truth.selection import as_cohort
from tests.truth.suite import covers, falsely, rightly, study

SIZE = 800
ACCEPTED = EVERY_TRAIT - {Trait.COMPETING, Trait.ENTRY}
CONFOUNDERS = {
    "none": lambda x: 0 * x["x3"],
    "U": lambda x: np.minimum(x["x3"] ** 2, 4) - 1,
    "product": lambda x: (x["x2"] * x["x3"]).clip(-2.5, 2.5),
    "band": lambda x: 2.0 * (x["x3"].abs() > 0.7) - 1,
}


@cache
def settings():
    return configured("evaluation.resamples=200").evaluation


def as_if(patients, treated, confounder, interaction):
    """Return patients whose x1 carries the effects of the confounder and of the treatment, which helps if x3 > 0."""
    log_ratio = 0.6 * CONFOUNDERS[confounder](patients) - interaction * treated * patients["x3"]
    return patients.assign(x1=patients["x1"] + log_ratio / COEFFICIENTS[0])


@cache
def true_means(design, confounder, interaction):
    """Return the restricted means of treating if x3 > 0, of treating no one, and of treating everyone."""
    patients, tau = design.patients(40_000, 0), TIMES[-1]
    times = np.arange(tau) if Trait.TIES in design else (np.arange(25) + 0.5) * tau / 25
    return [
        tau * (1 - design.probabilities(as_if(patients, treated, confounder, interaction), times).mean())
        for treated in (patients["x3"] > 0, 0, 1)
    ]


def evaluated(design, seed, confounder, interaction=0.0, personalised=True):
    patients = design.patients(SIZE, seed)
    chance = 1 / (1 + np.exp(-CONFOUNDERS[confounder](patients)))
    treated = 1 * (np.random.default_rng([seed, 3]).random(SIZE) < chance)
    lifetimes = design.lifetimes(as_if(patients, treated, confounder, interaction), seed)
    frame = design.observed(lifetimes.assign(x1=patients["x1"], arm=treated.astype(str)), seed)
    rows = design.predictions(frame, design.probabilities(frame)).rename(columns={"arm": "treatment"})
    risk, benefit = frame[COVARIATES] @ COEFFICIENTS, 0.2 * (frame["x3"] if personalised else -1)
    rows = rows.assign(risk_0=risk, risk_1=risk - benefit, recommended=np.where(benefit > 0, "1", "0"))
    cohort = as_cohort(frame.assign(arm=pd.Categorical(frame["arm"])), treatment="arm")
    rows = rows.assign(**CensoringModel.fit(cohort, TIMES).columns(cohort.covariates))
    adjusted = SurvivalPredictions(rows.join(adjust(SurvivalPredictions(rows), cohort, "arm")))
    return balance(adjusted, cohort, "arm") + evaluate_policy(adjusted, "test", settings().replace(seed=seed))


def coverage(design, section, truths):
    for row, truth in zip(section.tables["policy"].itertuples(), truths, strict=True):
        yield covers("a policy's mean survival", row.rmst_lower, row.rmst_upper, truth)
        if row.gain_lower < row.gain_upper and Trait.FOLDS not in design:  # folds widen it for rules that are learned
            yield covers("the gain over one arm", row.gain_lower, row.gain_upper, truths[0] - truth)


@study(ACCEPTED, [Claim.PERSONALISING_HELPS, Claim.ONE_ARM_IS_BEST], cohorts=72, quick=2)
def a_useless_treatment_under_confounding(design, seed):
    confounder, personalised = ["U", "product", "band"][seed % 3], seed % 2 == 0
    section = evaluated(design, seed, confounder, personalised=personalised)
    yield falsely(Claim.PERSONALISING_HELPS if personalised else Claim.ONE_ARM_IS_BEST, section)
    if np.isfinite(p := section.metrics["treatment"]["log_rank"]["p"]):
        yield falsely("recommended against not", p < 0.05)
    yield rightly("the arms are balanced", Claim.ARMS_UNBALANCED not in section.claims)
    yield from coverage(design, section, true_means(design, confounder, 0.0))


@study(ACCEPTED, [Claim.ARMS_UNBALANCED], cohorts=30, slow=4)
def a_trial_with_an_interaction(design, seed):
    section = evaluated(design, seed, "none", interaction=1.2)
    yield rightly(Claim.PERSONALISING_HELPS, section)
    yield falsely(Claim.ARMS_UNBALANCED, section)
    yield from coverage(design, section, true_means(design, "none", 1.2))
