"""Whether an image is prognostic, and whether it or another modality adds, where some cases lack one.

x1 and x2 decide the outcome. An image that only reflects x1 has nothing to add to it, however often x1 is missing.
"""

from functools import cache

import numpy as np
import pandas as pd

from survcli.analyses.added_value import ScoredCases, added_value
from survcli.analyses.modalities import Combined, what_each_adds
from survcli.cohort import Cohort
from survcli.findings import Claim
from survcli.outcomes import Outcome
from survcli.stats.concordance import harrell_c
from tests.images import arguments, embedding
from tests.support import configured, trained
from tests.truth.cohorts import EVERY_TRAIT, Trait
from tests.truth.suite import covers, falsely, rightly, study

TRAITS = EVERY_TRAIT - {Trait.ENTRY}
CLAIMS = (Claim.IMAGE_IS_PROGNOSTIC, Claim.MODALITY_ADDS, Claim.WORSE_THAN_CHANCE)
MISSING = 0.3


@cache
def settings():
    return configured("evaluation.resamples=100").evaluation


def cases_of(rows, clinical):
    strata = pd.Categorical(rows["site"]) if "site" in rows else None
    competing = pd.Categorical(np.where(rows["event"] == 2, "2", None)) if (rows["event"] == 2).any() else None
    weight = rows["weight"].to_numpy() if "weight" in rows else None
    outcome = Outcome(rows["time"].to_numpy(), (rows["event"] == 1).to_numpy(), None, None, weight, competing)
    covariates = clinical if strata is None else clinical.assign(site=strata)
    return Cohort(pd.RangeIndex(len(rows)), covariates, outcome, None if strata is None else "site")


def folds_of(design, rows):
    return np.arange(len(rows)) % (5 if Trait.FOLDS in design else 1)


def beside_x1(design, rows, image, seed):
    lacks = np.random.default_rng([seed, 4]).random(len(rows)) < MISSING
    cases = cases_of(rows, rows[["x1"]].assign(x1=rows["x1"].mask(lacks)))
    return added_value(
        ScoredCases(cases, image.to_numpy(), np.ones(len(rows), int), folds_of(design, rows)), settings()
    )


@study(TRAITS, CLAIMS, cohorts=60, quick=2)
def an_image_that_reflects_a_clinical_column(design, seed):
    rows = design.cohort(250, seed)
    section = beside_x1(design, rows, rows["x1"] + 0.5 * rows["x3"], seed)
    yield from (falsely(claim, section) for claim in CLAIMS)
    if Trait.FOLDS not in design:  # whose interval allows for a fit that this score did not have
        yield covers("hazard ratio", *section.tables["multivariable"].loc[0, ["hr_lower", "hr_upper"]], 1)


@study(TRAITS, cohorts=6, slow=1)
def an_image_that_sees_more(design, seed):
    rows = design.cohort(1500, seed)
    section = beside_x1(design, rows, 0.7 * rows["x1"] - 0.5 * rows["x2"], seed)
    yield rightly(Claim.IMAGE_IS_PROGNOSTIC, section)
    yield rightly(Claim.MODALITY_ADDS, section)


def joint_risks(rows, sees_more, has):
    """Return each combination's true risk. The assay gives x1, and the image a noisy x1, or x2."""
    image = has["image"] * (-0.5 * rows["x2"] if sees_more else 0.56 * (rows["x1"] + 0.5 * rows["x3"]))
    assay = has["rna"] * 0.7 * rows["x1"]
    # A fitted model gives a modality that adds nothing a little weight.
    both = image + assay if sees_more else (assay + 0.1 * image * rows["x3"].abs()).where(has["rna"], image)
    return {("image",): image.to_numpy(), ("rna",): assay.to_numpy(), ("image", "rna"): both.to_numpy()}


def with_missing_modalities(design, rows, sees_more, seed):
    draws = np.random.default_rng([seed, 4]).random(len(rows))
    has = pd.DataFrame({"image": draws < 0.9, "rna": draws > MISSING})
    cases = Combined(
        cases_of(rows, rows[[]]), pd.Series(folds_of(design, rows)), joint_risks(rows, sees_more, has), has
    )
    return what_each_adds(cases, settings())


@cache
def true_gain(design):
    """A concordance depends on the censoring, so this is the gain in a large cohort that is observed alike."""
    rows = design.cohort(200_000, 0)
    risks, outcome = joint_risks(rows, True, {"image": 1, "rna": 1}), cases_of(rows, rows[[]]).outcome
    return harrell_c(outcome, risks["image", "rna"]) - harrell_c(outcome, risks["rna",])


@study(TRAITS, [Claim.MODALITY_ADDS], cohorts=100, quick=2)
def an_image_that_reflects_an_assay(design, seed):
    image = with_missing_modalities(design, design.cohort(400, seed), False, seed).metrics["modalities"]["image"]
    yield falsely(Claim.MODALITY_ADDS, image["gain_lower"] > 0)


@study(TRAITS, cohorts=60, slow=1)
def modalities_that_each_see_something(design, seed):
    section = with_missing_modalities(design, design.cohort(800, seed), True, seed)
    yield rightly(Claim.MODALITY_ADDS, section)
    if Trait.FOLDS not in design:  # whose interval allows for a fit that these risks did not have
        image = section.metrics["modalities"]["image"]
        yield covers("gain", image["gain_lower"], image["gain_upper"], true_gain(design))


@study([Trait.FOLDS], [Claim.MODALITY_ADDS], cohorts=3)
def a_fitted_image_that_reflects_an_assay(design, seed):
    rows, rng = design.cohort(400, seed), np.random.default_rng([seed, 4])
    names = pd.Index([f"c{seed}-{number}" for number in rows.index], name="case")
    for name, seen in zip(names, rows["x1"], strict=True):
        embedding(name, (seen * np.eye(4)[0] + rng.standard_normal((3, 4))).astype(np.float32))
    rows[["x1", "x2"]].set_axis(names)[rng.random(len(rows)) > MISSING].to_csv("rna.csv")
    keys = arguments(rows[["time", "event"]].assign(case=names, slide=names), "embeddings")
    brief = "model.hidden=0", "model.restarts=1", "model.folds=2", "optimizer.lr=0.05", "trainer.max_epochs=6"
    split = ["split=kfold", "split.folds=2"] if Trait.FOLDS in design else []
    results = trained(*keys, "data.id=case", "data.join=[rna.csv]", *brief, *split, "evaluation.heatmaps=0")
    yield falsely(Claim.MODALITY_ADDS, results.metrics["modalities"]["image"]["gain_lower"] > 0)
