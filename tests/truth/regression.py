"""The regression's hazard ratios, tests, prediction intervals and rare levels, and the checks of assumptions."""

from functools import cache

import numpy as np
import pandas as pd

from survcli.analyses.assumption import check_assumption
from survcli.analyses.regression.contrasts import Contrasts, joint_tests
from survcli.analyses.regression.hazard_ratios import hazard_ratios
from survcli.cohort import Cohort
from survcli.evaluation.predictors.base import predict_patients
from survcli.findings import Claim
from survcli.outcomes import Outcome
from tests.support import configured, with_intervals
from tests.truth.cohorts import COEFFICIENTS, COVARIATES, EVERY_TRAIT, INTERVALS, SCALE, TIMES, Trait
from tests.truth.suite import covers, error, falsely, rightly, study

# Crossing hazards have no true hazard ratio, and folds do not change the regression that is reported.
PROPORTIONAL = EVERY_TRAIT - {Trait.CROSSING, Trait.FOLDS}


def cohort_of(rows):
    frame = rows.assign(event=rows["event"] == 1)
    if (rows["event"] == 2).any():
        frame["competing"] = np.where(rows["event"] == 2, "2", None)
    covariates = rows.drop(columns=["time", "event", "entry", "weight", "id", "last_free"], errors="ignore")
    covariates = covariates.astype(dict.fromkeys(covariates.select_dtypes(exclude="number"), "category"))
    ids = pd.Index(rows.get("id", rows.index))
    return Cohort(ids, covariates, Outcome.from_frame(frame), strata="site" if "site" in rows else None)


config_of = cache(configured)


def fitted(cohort, *keys):
    config = config_of("model=linear", "loss=cox", *keys)
    return config.model.fit(cohort, None, config.recipe)


def contrasts_of(model):
    return Contrasts(model.estimates.design, model.estimates.of_interest)


def covered(name, model, truth):
    rows = model.tables["coefficients"].itertuples()
    return [covers(name, row.hr_lower, row.hr_upper, np.exp(each)) for row, each in zip(rows, truth, strict=True)]


@study(PROPORTIONAL | INTERVALS, cohorts=40, quick=1, slow=3)
def cox_table(design, seed):
    """The truth is linear in x1 and x2, and the same in each group. Neither x3 nor the group has an effect."""
    rows = design.cohort(500, seed)
    rows["group"] = np.random.default_rng(seed).choice(["a", "b", "c"], len(rows))
    model = fitted(cohort_of(rows), "model.formula=rcs(x1, 4) + group + group:x2 + rcs(x3, 3)")
    joint = joint_tests(contrasts_of(model))
    p = joint.set_index(["covariate", "test"])["p"]
    yield falsely("a spline has an effect", p["x3", "any effect"] < 0.05)
    yield falsely("an effect is not linear", p["x1", "nonlinearity"] < 0.05)
    yield falsely("there is an interaction", p["group:x2", "interaction"] < 0.05)
    yield rightly("a spline has an effect", p["x1", "any effect"] < 0.05)
    table = hazard_ratios(model.estimates, model.inputs, contrasts_of(model), joint).tables["hazard_ratios"]
    for row in table[table["note"] != "reference"].itertuples():
        high, low = map(float, row.level.split(" vs ")) if " vs " in row.level else (0, 0)
        truth = np.exp(dict(zip(COVARIATES, COEFFICIENTS, strict=True)).get(row.covariate, 0) * (high - low))
        yield covers("hazard ratios", row.adjusted_lower, row.adjusted_upper, truth)


@study(cohorts=40, quick=3)
def curves_and_interactions(design, seed):
    rows = design.cohort(600, seed)
    sign = np.where(np.arange(len(rows)) % 2, 1, -1)
    rows = rows.assign(x1=np.exp(rows["x1"]), x2=rows["x2"] * sign, group=np.where(sign > 0, "a", "b"))
    model = fitted(cohort_of(rows), "model.formula=rcs(x1, 4) + x2:group")
    p = joint_tests(contrasts_of(model)).set_index(["covariate", "test"])["p"]
    yield rightly("an effect is not linear", p["x1", "nonlinearity"] < 0.05)
    yield rightly("there is an interaction", p["x2", "interactions"] < 0.05)


@study({Trait.INTERVALS}, cohorts=300, quick=5, slow=40)
def few_clusters(design, seed):
    """Fifteen centres differ in their risks, and each gives one treatment, which has no effect."""
    rng, centre = np.random.default_rng(seed), np.arange(300) % 15
    patients = design.patients(300, seed).assign(x1=rng.standard_normal(15)[centre])
    rows = design.observed(design.lifetimes(patients, seed).assign(id=centre, x1=1.0 * (centre % 2)), seed)
    row = fitted(cohort_of(rows)).tables["coefficients"].iloc[0]
    yield covers("a centre's treatment", row["hr_lower"], row["hr_upper"], 1)


@study(PROPORTIONAL | INTERVALS, cohorts=10, slow=1)
def missing_at_random(design, seed):
    """x2 and x3 each lack 30% of their values, mostly where x1 is high."""
    rows, rng = design.cohort(400, seed), np.random.default_rng(seed)
    for name in ("x2", "x3"):
        rows[name] = rows[name].mask(rng.random(len(rows)) < 1 / (1 + np.exp(1 - rows["x1"])))
    yield from covered("hazard ratios", fitted(cohort_of(rows)), COEFFICIENTS)


@study({Trait.ENTRY, Trait.STRATA, Trait.TIES, Trait.DEPENDENT_CENSORING} | INTERVALS, cohorts=100, quick=1, slow=6)
def prediction_intervals(design, seed):
    """These are by the delta method. One level has four patients, and often no event."""
    rows, new = design.cohort(400, seed), design.patients(4, seed + 1)
    cohort = cohort_of(rows.assign(level=np.where(rows.index < 4, "rare", "usual")))
    model, levels = fitted(cohort), ["usual", "usual", "usual", "rare"]
    patients = cohort_of(new.assign(level=levels, time=1.0, event=1))
    table = predict_patients(with_intervals(model, cohort, TIMES, config_of()), patients, contributions=False)[0]
    bounds = table.filter(regex="^(lower|upper)_").to_numpy().reshape(len(new), -1, 2)
    for at, (level, survival) in enumerate(zip(levels, 1 - design.probabilities(new), strict=True)):
        which = (seed + at) % len(TIMES)
        yield covers(f"survival in a {level} level", *bounds[at, which], survival[which])


@study(PROPORTIONAL, cohorts=10, quick=1)
def rare_levels(design, seed):
    """Half of 24 hospitals have about two patients each. Hospitals have no effect, so their ratios should be near 1."""
    rng, shares = np.random.default_rng(seed), np.repeat([0.5, 0.05], 12)
    rows = design.cohort(300, seed)
    rows["hospital"] = rng.choice(24, len(rows), p=shares / shares.sum()).astype(str)
    model = fitted(cohort_of(rows))
    yield falsely(Claim.EFFECTS_CHANGE, check_assumption(model, cohort_of(rows)))
    new = design.patients(2000, seed + 1).assign(hospital=rng.choice(rows["hospital"], 2000), time=1.0, event=1)
    predicted, truth = model.outputs(model.encode(cohort_of(new)))[:, 0], design.log_hazard(new)
    yield falsely(
        "a hazard is wrong by a factor of 100",
        np.abs(predicted - truth - np.mean(predicted - truth)).max() > np.log(100),
    )
    yield error("the calibration slope", np.polyfit(predicted, truth, 1)[0], 1, tolerance=0.35)


def effects_change(design, seed, size, *keys):
    """Observe whether a model's effects are said to change with time, as they do only under crossing hazards."""
    cohort, config = cohort_of(design.cohort(size, seed)), config_of(*keys)
    observe = rightly if Trait.CROSSING in design else falsely
    return observe(Claim.EFFECTS_CHANGE, check_assumption(config.model.fit(cohort, None, config.recipe), cohort))


@study(EVERY_TRAIT - {Trait.FOLDS}, {Claim.EFFECTS_CHANGE}, cohorts=80, quick=1, slow=5)
def proportional_hazards(design, seed):
    yield effects_change(design, seed, 400, "model=linear", "loss=cox")


@study(EVERY_TRAIT - {Trait.FOLDS}, {Claim.EFFECTS_CHANGE}, cohorts=10, slow=1)
def default_models_effects_over_time(design, seed):
    yield effects_change(design, seed, 400)


@study(EVERY_TRAIT - {Trait.FOLDS}, cohorts=30)
def proportional_hazards_of_trees(design, seed):
    yield effects_change(design, seed, 600, "model=boosting")


@study(PROPORTIONAL - {Trait.TIES}, {Claim.HAZARD_NOT_CONSTANT}, cohorts=40, quick=1, slow=4)
def constant_hazard(design, seed):
    """Times that are rounded up to whole years have no constant hazard. Nor have those whose root is taken."""
    rows = design.cohort(400, seed)
    rising = rows.assign(**{name: SCALE * (rows[name] / SCALE) ** 0.7 for name in ("time", "entry") if name in rows})
    for observe, cohort in ((falsely, cohort_of(rows)), (rightly, cohort_of(rising))):
        yield observe(Claim.HAZARD_NOT_CONSTANT, check_assumption(fitted(cohort, "loss=exponential"), cohort))
