"""The intervals that refits give for one patient's prediction, and predictions for those who have already survived."""

from dataclasses import replace

import numpy as np
import pandas as pd

from survcli.evaluation.predictors.base import predict_patients
from survcli.outcomes import Unknown
from tests.support import with_intervals
from tests.truth.cohorts import EVERY_TRAIT, INTERVALS, SCALE, TIMES, Trait
from tests.truth.regression import cohort_of, config_of
from tests.truth.suite import cover, error, study

NEW = 300
UNFOLDED = EVERY_TRAIT - {Trait.FOLDS}
PROPORTIONAL = UNFOLDED - {Trait.CROSSING}
LINEAR = "model=linear", "loss=cox"


def predicted(cohort, new, *keys, survived=None):
    config, patients = config_of(*keys), cohort_of(new.assign(time=1.0, event=1))
    predictor = with_intervals(config.model.fit(cohort, None, config.recipe), cohort, TIMES, config)
    patients = replace(patients, observed=Unknown(np.arange(len(new)), survived=survived))
    return predict_patients(predictor, patients, contributions=False)[0]


def by_thirds(table, truth, name=""):
    """Yield the coverage in each third of the true risk, unless the intervals are withheld."""
    if "lower_S_2" not in table:
        return
    lower, upper = (table.filter(like=f"{side}_F" if "F_2" in table else f"{side}_S") for side in ("lower", "upper"))
    lower, upper = (lower, upper) if "F_2" in table else (1 - upper, 1 - lower)
    for third, rows in zip(("low", "middle", "high"), np.array_split(truth[:, -1].argsort(), 3), strict=True):
        yield cover(f"{name}{third} risks", lower.to_numpy()[rows], upper.to_numpy()[rows], truth[rows])


def of_design(design, seed, *keys):
    new = design.patients(NEW, seed + 1)
    return by_thirds(predicted(cohort_of(design.cohort(600, seed)), new, *keys), design.probabilities(new))


@study(UNFOLDED | INTERVALS, cohorts=20)
def default_models_intervals(design, seed):
    yield from of_design(design, seed)


@study({Trait.CROSSING, Trait.COMPETING, *INTERVALS}, cohorts=8)
def default_model_of_a_large_cohort(design, seed):
    new = design.patients(NEW, seed + 1)
    table, truth = predicted(cohort_of(design.cohort(30_000, seed)), new), design.probabilities(new)
    risk = table["F_5"] if Trait.COMPETING in design else 1 - table["S_5"]
    yield error("each patient's risk", np.abs(risk - truth[:, -1]).mean(), 0, 0.02)


@study(PROPORTIONAL | INTERVALS, cohorts=100, slow=3)
def penalised_regressions_intervals(design, seed):
    """The penalties run from slight to one that halves the coefficients."""
    yield from of_design(design, seed, *LINEAR, f"model.penalty={(3, 30, 300)[seed % 3]}")


@study({Trait.COMPETING, Trait.WEIGHTS, Trait.TIES, Trait.DEPENDENT_CENSORING, *INTERVALS}, cohorts=200)
def plain_regressions_intervals(design, seed):
    """Those under competing risks or weights come from refits."""
    yield from of_design(design, seed, *LINEAR)


@study(cohorts=20, slow=4)
def intervals_of_a_nonlinear_truth(design, seed):
    """Of ten covariates, one has a square, two interact, one is linear and six have no effect."""
    x = pd.DataFrame(np.random.default_rng(seed).standard_normal((600 + NEW, 10))).add_prefix("x")
    rate = np.exp(0.7 * (x["x0"] ** 2 - 1) + 0.9 * x["x4"] * x["x5"] + 0.5 * x["x3"]).to_numpy()
    times = SCALE * np.random.default_rng([seed, 1]).exponential(1 / rate)
    cohort = cohort_of(design.observed(x.assign(time=times, event=1)[:600], seed))
    yield from by_thirds(
        predicted(cohort, x[600:].reset_index(drop=True)), -np.expm1(-rate[600:, None] * TIMES / SCALE)
    )


@study({Trait.INTERVALS}, cohorts=12)
def intervals_from_clusters(design, seed):
    """Each of 60 centres has its own x1, and its patients' times are so alike that they count as few."""
    rng, centre = np.random.default_rng(seed), np.arange(600) % 60
    patients = design.patients(600, seed).assign(x1=rng.standard_normal(60)[centre])
    luck = np.where(rng.random(600) < 0.7, rng.exponential(size=60)[centre], rng.exponential(size=600))
    lifetimes = patients.assign(time=SCALE * luck / np.exp(design.log_hazard(patients)), event=1, id=centre)
    cohort, new = replace(cohort_of(design.observed(lifetimes, seed)), clustered=True), design.patients(NEW, seed + 1)
    yield from by_thirds(predicted(cohort, new), design.probabilities(new), "default model, ")
    yield from by_thirds(predicted(cohort, new, *LINEAR), design.probabilities(new), "regression, ")


@study(cohorts=60)
def intervals_of_a_small_group(design, seed):
    """From 2% to a fifth of the patients have a gene that halves, doubles or quadruples their hazard."""
    rng, effect = np.random.default_rng(seed), np.log((0.5, 2, 4)[seed % 3])
    gene = 1.0 * (rng.random(600) < 0.02 * 10 ** rng.random())
    lifetimes = design.lifetimes(design.patients(600, seed), seed).assign(gene=gene)
    cohort = cohort_of(design.observed(lifetimes.assign(time=lifetimes["time"] / np.exp(effect * gene)), seed))
    new = design.patients(NEW, seed + 1).assign(gene=1.0)
    table, truth = predicted(cohort, new), (1 - design.probabilities(new)) ** np.exp(effect)
    if (lower := table.filter(like="lower_S")).notna().any(axis=None):
        yield cover("its risks", lower.to_numpy(), table.filter(like="upper_S").to_numpy(), truth)


def from_now(design, seed, *keys):
    """Yield the errors and the coverage of what lies ahead of patients who have survived for up to two years."""
    new, survived = design.patients(NEW, seed + 1), np.random.default_rng(seed).uniform(0, 2, NEW)
    table = predicted(cohort_of(design.cohort(600, seed)), new, *keys, survived=survived)
    truth = design.probabilities(new, survived=survived)
    risk, name = (table["F_5"], "incidence") if Trait.COMPETING in design else (1 - table["S_5"], "risk")
    for half, rows in (("lower", new["x2"] < 0), ("higher", new["x2"] >= 0)):
        yield error(f"the {name} from now, at {half} x2", np.mean((risk - truth[:, -1])[rows]), 0, 0.02)
    yield from by_thirds(table, truth)
    if Trait.COMPETING not in design:
        middles = (np.arange(100) + 0.5) / 20
        survival = 1 - design.probabilities(new, middles, survived=survived)
        yield error("the restricted mean from now", np.mean(table["restricted_mean_5"] - survival.sum(1) / 20), 0, 0.05)
        is_soon = survival[:, 60] < 0.5
        ratio = table["median_remaining"][is_soon] / middles[(survival[is_soon] < 0.5).argmax(1)]
        yield error("the median from now, as a ratio", ratio.median(), 1, 0.1)


@study({Trait.COMPETING, Trait.ENTRY, Trait.STRATA, *INTERVALS}, cohorts=100, slow=3)
def a_regression_from_now(design, seed):
    """The hazards fall with time, so what lies ahead is not what lay ahead at the start."""
    yield from from_now(replace(design, shape=0.6), seed, *LINEAR)


@study({Trait.CROSSING, Trait.COMPETING, Trait.INTERVALS}, cohorts=20)
def the_default_model_from_now(design, seed):
    yield from from_now(replace(design, shape=0.6), seed)
