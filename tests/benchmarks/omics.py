"""The default model on wide tables, beside scikit-survival's ridge and lasso."""

import warnings
from contextlib import redirect_stdout
from io import StringIO

import numpy as np
import pandas as pd

from survcli.cohort import Cohort
from survcli.data.blocks import with_blocks
from survcli.data.sampling import by_folds
from survcli.data.table.schema import Schema
from survcli.outcomes import Outcome
from survcli.stats.concordance import harrell_c
from survcli.stats.cox import CoxRegression
from survcli.stats.curves import KaplanMeier
from survcli.stats.horizons import Horizons
from tests.support import ROOT, configured

DEVELOPMENT = ROOT.parent / "shared/data/development"


def simulated(signal, has_clinical, seed, patients, genes):
    """Return a table whose genes share 20 factors. The first factor also shows in the clinical column `size`."""
    rng = np.random.default_rng(seed)
    factors = rng.standard_normal((patients, 20))
    loadings = rng.standard_normal((20, genes)) * (rng.random((20, genes)) < 0.08) * np.linspace(1, 0.3, 20)[:, None]
    x = factors @ loadings + rng.standard_normal((patients, genes))
    x /= x.std(0)
    weights = {"noise": np.zeros(genes), "sparse": np.arange(genes) < 5, "dense": loadings[[0, 6, 14]].sum(0)}[signal]
    log_hazard = x @ weights / ((x @ weights).std() or 1)
    clinical = pd.DataFrame(rng.standard_normal((patients, 4)), columns=["age", "size", "stage", "bmi"])
    clinical["size"] = 0.7 * (clinical["size"] + factors[:, 0])
    if has_clinical:
        log_hazard += clinical.to_numpy() @ [0.7, 0.6, 0.3, 0]
    time, end = rng.exponential(np.exp(-log_hazard)), rng.exponential(2, patients)
    table = pd.concat([clinical if has_clinical else None, pd.DataFrame(x).add_prefix("gene")], axis=1)
    return table.assign(time=np.minimum(time, end), event=1 * (time < end))


def omics_accuracy(first_seed=100):
    """Mean C, scaled Brier score and calibration slope: five folds of real cohorts, and new simulated patients."""
    rows, seeds = [], range(first_seed, first_seed + 4)
    for name in ("DLBCL", "MCLcleaned", "NSBCD", "vdv") if DEVELOPMENT.is_dir() else ():
        cohort = _cohort(pd.read_csv(DEVELOPMENT / f"{name}.csv.gz"))
        folds = by_folds(cohort, 5, seeds[0])
        rows += [(name, *row) for fold in range(5) for row in _scores(cohort[folds != fold], cohort[folds == fold])]
    for signal in ("noise", "sparse", "dense"):
        for has_clinical in (False, True):
            for seed in seeds:
                cohort, is_new = _cohort(simulated(signal, has_clinical, seed, 1150, 2000)), np.arange(1150) >= 150
                name = signal + " and clinical" * has_clinical
                rows += [(name, *row) for row in _scores(cohort[~is_new], cohort[is_new])]
    table = pd.DataFrame(rows, columns=["cohort", "model", "C", "scaled Brier", "slope"])
    means = table.groupby(["cohort", "model"], sort=False).agg({"C": "mean", "scaled Brier": "mean", "slope": "median"})
    print(means.unstack(sort=False).round(3).to_string())


def _cohort(table):
    outcome = Outcome(table.pop("time").to_numpy(float), table.pop("event").to_numpy(bool))
    cohort = Cohort(table.index, table.astype(float), outcome)
    return with_blocks(cohort, Schema().describing(cohort))


def _scores(train, test):
    times, config = np.quantile(train.time[train.event], np.linspace(0.1, 0.8, 8)), configured()
    with redirect_stdout(StringIO()):
        prediction = config.model.fit(train, None, config.recipe).predict(test)
    predicted = {"survcli": (prediction.risk, prediction.survival(times))} | dict(_peers(train, test, times))
    horizons = Horizons(test.outcome, times)
    sample, flat = horizons.weigh(np.ones((len(test), 1))), KaplanMeier(train.outcome).at(times).survival
    for label, (risk, survival) in predicted.items():
        own, null = (horizons.brier(sample, each).mean() for each in (survival, np.tile(flat, (len(test), 1))))
        fit = CoxRegression(test.outcome).fit(np.log(-np.log(survival[:, 4:5].clip(1e-12, 1 - 1e-12))))
        yield label, harrell_c(test.outcome, risk), 1 - own / null, fit.coef[0] if fit else np.nan


def _peers(train, test, times):
    """Ridge and lasso, with the penalty of the best five-fold partial likelihood. The ridge is solved on components."""
    from sksurv.linear_model import CoxnetSurvivalAnalysis, CoxPHSurvivalAnalysis
    from sksurv.linear_model.coxph import BreslowEstimator
    from sksurv.util import Surv

    x, new = (
        ((each.covariates - train.covariates.mean()) / train.covariates.std()).to_numpy() for each in (train, test)
    )
    y, folds, axes = Surv.from_arrays(train.event, train.time), by_folds(train, 5, 0), np.linalg.svd(x, False)[2].T

    def ridge(rows):
        alphas = x.shape[1] * np.array([30, 10, 3, 1, 0.3])
        return axes @ np.transpose(
            [CoxPHSurvivalAnalysis(alpha).fit(x[rows] @ axes, y[rows]).coef_ for alpha in alphas]
        )

    def lasso(rows):
        alphas = np.geomspace(0.4, 0.06, 10)
        return CoxnetSurvivalAnalysis(alphas=alphas, l1_ratio=1, tol=1e-5).fit(x[rows], y[rows]).coef_

    for path in (ridge, lasso):
        with warnings.catch_warnings(action="ignore"):
            coef = path(folds >= 0)
            held_out = np.zeros((len(x), coef.shape[1]))
            for fold in range(5):
                held_out[folds == fold] = x[folds == fold] @ path(folds != fold)
        at_risk = train.time[train.event, None] <= train.time
        best = coef[:, (held_out[train.event] - np.log(at_risk @ np.exp(held_out))).sum(0).argmax()]
        baseline = BreslowEstimator().fit(x @ best, train.event, train.time).cum_baseline_hazard_(times)
        yield path.__name__, (new @ best, np.exp(-np.outer(np.exp(new @ best), baseline)))
