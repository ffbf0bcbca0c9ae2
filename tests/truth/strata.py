"""Thin strata, risk groups and the groups of `evaluation.by`."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from survcli.analyses.by_column import by_column
from survcli.analyses.group_comparison import compare_groups
from survcli.analyses.risk_groups import describe_risk_groups
from survcli.cohort import Cohort
from survcli.evaluation.censoring import CensoringModel
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.evaluation.predictors.risk_cuts import RiskCuts
from survcli.losses.competing import learn_loss
from survcli.losses.cox import Cox
from survcli.losses.prediction import prediction_of
from survcli.outcomes import Outcome
from survcli.stats.cox import CoxRegression
from tests.truth.cohorts import COVARIATES, EVERY_TRAIT, TIMES, Trait
from tests.truth.suite import covers, error, falsely, rightly, study

FOLDS = 5
POPULATION = 40_000


def outcome_of(rows):
    competing = pd.Categorical(np.where(rows["event"] == 2, "2", None)) if (rows["event"] == 2).any() else None
    optional = {name: rows[name].to_numpy(float) for name in ("entry", "weight") if name in rows}
    strata = pd.Categorical(rows["site"]) if "site" in rows else None
    return Outcome(
        rows["time"].to_numpy(float), (rows["event"] == 1).to_numpy(), strata, competing=competing, **optional
    )


def fitted(rows):
    """Fit a Cox model of each cause, and return the function that predicts for other rows from time zero."""
    outcome, x = outcome_of(rows), rows[COVARIATES].to_numpy()
    events = [outcome.event] if outcome.competing is None else [outcome.event, outcome.competed]
    coef = np.column_stack([CoxRegression(replace(outcome, event=own, competing=None)).fit(x).coef for own in events])
    loss = learn_loss(Cox(ties="efron"), outcome).calibrate(x @ coef, outcome)
    return lambda new: prediction_of(loss, new[COVARIATES].to_numpy() @ coef, outcome_of(new).strata)


@study(EVERY_TRAIT - {Trait.FOLDS}, cohorts=60, slow=10)
def curves_of_thin_strata(design, seed):
    """Site c is followed for 2 years only. Two centres like site b have 8 patients, and one of them has just opened."""
    design = replace(design, traits=design.traits | {Trait.STRATA})
    rows = design.cohort(900, seed)
    centre = rows["site"].copy()
    like_b = rows.index[(rows["site"] == "b") & (rows.get("entry", 0) == 0)]
    centre[like_b[:8]], centre[like_b[8:16]] = "small", "new"
    end = centre.map({"c": 2, "new": 0.01}).fillna(np.inf)
    seen = rows.assign(site=centre, time=np.minimum(rows["time"], end), event=rows["event"] * (rows["time"] <= end))
    seen = seen[seen.get("entry", -1) < seen["time"]]
    predicted = fitted(seen)(seen).incidence(TIMES)[0, :, -1]
    truth = design.probabilities(rows.loc[seen.index])[:, -1]
    for name, kind in (("c", "a short"), ("small", "a small"), ("new", "an eventless"), ("a", "a well-followed")):
        own = (seen["site"] == name).to_numpy()
        yield error(f"risk in {kind} stratum", predicted[own].mean(), truth[own].mean(), 0.04)


def cross_validated_groups(design, rows):
    fold, groups = np.arange(len(rows)) % FOLDS, np.zeros(len(rows), int)
    for number in range(FOLDS):
        train = rows[fold != number]
        predict = fitted(train)
        cuts = RiskCuts.of_cohort(predict(train), outcome_of(train), np.arange(len(train)), TIMES, 3)
        groups[fold == number] = cuts.groups_of(predict(rows[fold == number]), None)
    return design.predictions(rows, np.zeros((len(rows), len(TIMES)))).assign(risk_group=groups, fold=fold + 1)


def p_of(predictions):
    (test,) = describe_risk_groups(SurvivalPredictions(predictions))[1].values()
    return test["p"]


@study(EVERY_TRAIT, cohorts=80, quick=1, slow=3)
def risk_groups_of_noise(design, seed):
    predictions = cross_validated_groups(design, design.cohort(500, seed, effect=0))
    yield falsely("cross-validated risk groups differ", p_of(predictions) < 0.05)
    held_out = predictions[predictions["fold"] == 1].drop(columns="fold")
    yield falsely("held-out risk groups differ", p_of(held_out) < 0.05)


@study(EVERY_TRAIT, cohorts=15, slow=1)
def risk_groups_of_a_real_effect(design, seed):
    rows = design.cohort(500, seed)
    predictions = cross_validated_groups(design, rows)
    yield rightly("cross-validated risk groups differ", p_of(predictions) < 0.05)
    truth = pd.Series(design.probabilities(rows)[:, -1]).groupby(predictions["risk_group"]).mean()
    yield rightly("risk groups are in the order of their true risks", truth.is_monotonic_increasing)


@cache
def population(design):
    """Return the tertiles of the true risk by the last time, and the true risk in each third and each half of x2."""
    patients = design.patients(POPULATION, 0)
    risk = pd.Series(design.probabilities(patients)[:, -1])
    cuts = np.quantile(risk, [1 / 3, 2 / 3])
    return cuts, risk.groupby(np.searchsorted(cuts, risk)).mean(), risk.groupby(patients["x2"] > 0).mean()


def band_covers(name, curves, group, risk):
    """Observe the band at the first point from the last time on, unless too few were left for it to be drawn."""
    point = curves[(curves["group"] == group) & (curves["time"] >= TIMES[-1])].iloc[0]
    if not np.isnan(point["lower"]):
        yield covers(name, point["lower"], point["upper"], risk if "incidence" in curves else 1 - risk)


@study(EVERY_TRAIT - {Trait.FOLDS}, cohorts=100, quick=1, slow=8)
def curves_of_groups(design, seed):
    rows, (cuts, of_thirds, of_halves) = design.cohort(600, seed), population(design)
    probabilities = design.probabilities(rows)
    groups = np.searchsorted(cuts, probabilities[:, -1]) + 1
    predictions = design.predictions(rows, probabilities).assign(risk_group=groups)
    outcome = replace(outcome_of(rows), strata=None)
    cohort = Cohort(rows.index.astype(str), rows[["x1"]].join(1.0 * (rows[["x2", "x3"]] > 0)), outcome)
    censoring = CensoringModel.fit(cohort, TIMES).columns(cohort.covariates)
    curves = describe_risk_groups(SurvivalPredictions(predictions.assign(**censoring)))[0].figures
    for number, name in enumerate(["low", "middle", "high"]):
        yield from band_covers("curve of a risk group", curves["risk_groups"], name, of_thirds[number])
    curves = by_column(cohort, "x2", TIMES).figures["survival_by"]
    for half in (0, 1):
        yield from band_covers("curve of evaluation.by", curves, str(half), of_halves.iloc[half])
    yield falsely("groups of evaluation.by differ", by_column(cohort, "x3", TIMES).metrics["by"]["p"] < 0.05)


@study({Trait.CROSSING, Trait.WEIGHTS, Trait.TIES, Trait.DEPENDENT_CENSORING}, cohorts=200, quick=2, slow=10)
def restricted_means_of_groups(design, seed):
    rows = design.cohort(600, seed)
    outcome = replace(outcome_of(rows), strata=None)
    cohort = Cohort(rows.index.astype(str), rows[["x1"]].join(1.0 * (rows[["x2", "x3"]] > 0)), outcome)
    tables = compare_groups(cohort, "x2", TIMES).tables
    truth = mean_lifetimes(design, float(tables["means_by"]["by_time"][0]))
    mean, gap = tables["means_by"].iloc[seed % 2], tables["differences_by"].iloc[0]
    yield covers("a restricted mean", mean["rmst_lower"], mean["rmst_upper"], truth[seed % 2])
    yield covers("their difference", gap["difference_lower"], gap["difference_upper"], truth[1] - truth[0])
    yield falsely("the means differ", compare_groups(cohort, "x3", TIMES).tables["differences_by"]["p"][0] < 0.05)


@cache
def mean_lifetimes(design, tau):
    lives = design.lifetimes(design.patients(200_000, 0), 0)
    return lives["time"].clip(upper=tau).groupby(lives["x2"] > 0).mean().to_numpy()
