"""Whether a model of classes or of numbers predicts, and how it compares with its baselines."""

import numpy as np
from scipy.special import expit
from scipy.stats import rankdata

from survcli.findings import Claim
from tests.support import trained
from tests.truth.cohorts import COVARIATES, Trait
from tests.truth.suite import covers, falsely, rightly, study

ON_NOISE = (Claim.PREDICTS, Claim.WORSE_THAN_CHANCE, Claim.BEATS_BASELINE, Claim.WORSE_THAN_BASELINE)
KEYS = ("evaluation.resamples=200", "model.sigma=[0.25,0.5,1,2,8]")
LOSSES = np.array([[0, 1], [9, 0]])
POPULATION = 5000


def fitted(design, patients, target, *keys):
    patients.assign(y=target).to_csv("cohort.csv", index=False)
    split = ["split=kfold", "split.folds=3"] if Trait.FOLDS in design else []
    return trained("data=table", "data.path=cohort.csv", "data.target=y", *split, *KEYS, *keys)


def curved(patients):
    """Return an effect that no linear model can see."""
    return patients["x1"].to_numpy() ** 2 - 1


@study([Trait.FOLDS], ON_NOISE, cohorts=120, quick=2, slow=8)
def classes_on_noise(design, seed):
    """The cohorts take turns: a rare class, the same under a loss matrix, two equal classes and three."""
    shares = [[0.93, 0.07], [0.93, 0.07], [0.5, 0.5], [0.5, 0.3, 0.2]][seed % 4]
    classes = np.random.default_rng([seed, 3]).choice(list("abc")[: len(shares)], 400, p=shares)
    losses = ["model.losses=[[0,1],[9,0]]"] if seed % 4 == 1 else []
    results = fitted(design, design.patients(400, seed), classes, "model=pnn", *losses)
    yield from (falsely(claim, results) for claim in ON_NOISE)


@study([Trait.FOLDS], cohorts=60, slow=3)
def a_rare_class_under_a_loss_matrix(design, seed):
    """The truth is the saved model's score on new patients, so only a holdout's intervals are judged."""
    everyone = design.patients(1000 + POPULATION, seed)
    positive = np.random.default_rng([seed, 3]).random(len(everyone)) < expit(1.2 * curved(everyone) - 2.5)
    results = fitted(design, everyone[:1000], 1 * positive[:1000], "model=pnn", "model.losses=[[0,1],[9,0]]")
    yield rightly(Claim.PREDICTS, results)
    yield rightly(Claim.BEATS_BASELINE, results)
    if Trait.FOLDS not in design:
        model, new, truth = results.predictor.model, everyone[1000:], positive[1000:]
        probabilities = model.estimates(model.inputs.encoder.transform(new[COVARIATES]))
        auc = (rankdata(probabilities[:, 1])[truth].mean() - (truth.sum() + 1) / 2) / (~truth).sum()
        yield covers("AUC", *results.metrics["test"]["auroc_ci"], auc)
        single = results.metrics["single_decision"]
        losses = LOSSES[1 * truth, model.decide(probabilities)] - LOSSES[1 * truth, int(single["decision"])]
        yield covers("loss against a single decision", *single["difference_ci"], losses.mean())


@study([Trait.FOLDS], ON_NOISE, cohorts=100, quick=2, slow=6)
def numbers_on_noise(design, seed):
    results = fitted(
        design, design.patients(300, seed), np.random.default_rng([seed, 3]).normal(size=300), "model=grnn"
    )
    yield from (falsely(claim, results) for claim in ON_NOISE)


@study([Trait.FOLDS], cohorts=60, slow=3)
def a_number_with_a_curved_effect(design, seed):
    everyone = design.patients(600 + POPULATION, seed)
    y = np.cos(2 * everyone["x1"].to_numpy()) + np.random.default_rng([seed, 3]).normal(0, 0.5, len(everyone))
    results = fitted(design, everyone[:600], y[:600], "model=grnn")
    yield rightly(Claim.PREDICTS, results)
    yield rightly(Claim.BEATS_BASELINE, results)
    if Trait.FOLDS not in design:
        model = results.predictor.model
        errors = model.estimates(model.inputs.encoder.transform(everyone[600:][COVARIATES]))[:, 0] - y[600:]
        yield covers("R²", *results.metrics["test"]["r2_ci"], 1 - np.mean(errors**2) / y[600:].var())
