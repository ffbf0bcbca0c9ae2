"""The forest and boosting beside other libraries', on the development cohorts."""

import time
from functools import partial

import numpy as np
import pandas as pd

from survcli.cohort import Remarks
from survcli.data.inputs import Inputs
from survcli.data.sampling import by_folds
from survcli.evaluation.metrics.curves import curve_scores
from survcli.losses.cox import Cox
from survcli.losses.prediction import prediction_of
from tests.benchmarks.development import cohorts
from tests.support import configured

FOREST = "model._target_=sksurv.ensemble.RandomSurvivalForest"
MODELS = {
    "forest": ("model=forest",),
    "forest, 100 trees": ("model=forest", "model.trees=100"),
    "RandomSurvivalForest": (FOREST,),
    "RandomSurvivalForest, leaves of 15": (FOREST, "model.min_samples_leaf=15"),  # as in its user guide
    "boosting": ("model=boosting",),
    "GradientBoostingSurvivalAnalysis": ("model._target_=sksurv.ensemble.GradientBoostingSurvivalAnalysis",),
}


class XgboostCox:
    """XGBoost's Cox model with the number of rounds from its own cross-validation, and our baseline hazard."""

    def __init__(self, patients):
        import xgboost

        self.inputs = Inputs.fit(patients, False, Remarks())
        x, settings = self.inputs.sample(patients).x, {"objective": "survival:cox", "nthread": 1}
        settings |= {"eta": 0.05, "max_depth": 3, "subsample": 0.7, "colsample_bytree": 0.7}
        data = xgboost.DMatrix(x, np.where(patients.event, 1, -1) * (patients.time + 1e-6))
        rounds = len(xgboost.cv(settings, data, 1000, nfold=3, early_stopping_rounds=20))
        self.risk = partial(xgboost.train(settings, data, rounds).inplace_predict, predict_type="margin")
        self.loss = Cox(ties="efron").calibrate(self.risk(x).astype(float)[:, None], patients.outcome)

    def predict(self, patients):
        return prediction_of(self.loss, self.risk(self.inputs.sample(patients).x).astype(float)[:, None], None)


def trees(most_rows=3000, folds=3):
    """Three-fold cross-validation on other folds than chose the defaults, with each cohort cut to 3,000 rows."""
    configs = {label: configured(*keys) for label, keys in MODELS.items()}
    fits = {label: partial(each.model.fit, val=None, recipe=each.recipe) for label, each in configs.items()}
    fits["XGBoost"], rows = XgboostCox, []
    for name, whole in cohorts():
        cohort = whole[np.sort(np.random.default_rng(1).permutation(len(whole))[:most_rows])]
        dealt = by_folds(cohort, 3, 200)
        for fold in range(folds):
            for label, fit in fits.items():
                start = time.process_time()
                model = fit(cohort[dealt != fold])
                seconds, scores = time.process_time() - start, curve_scores(model, cohort[dealt == fold])
                rows.append((name, label, scores["c_index"], scores["ibs_dense"], seconds))
    table = pd.DataFrame(rows, columns=["cohort", "model", "C", "IBS", "seconds"])
    table = table.groupby(["cohort", "model"], sort=False).mean().unstack(sort=False)
    print(table["seconds"].round(2).to_string())
    print(table.mean().unstack(0, sort=False).assign(median_seconds=table["seconds"].median()).round(4).to_string())
    for ours, peer in (
        ("forest", list(fits)[2]),
        ("forest", list(fits)[3]),
        *(("boosting", p) for p in list(fits)[5:]),
    ):
        gains = {score: table[score, ours] - table[score, peer] for score in ("C", "IBS")}
        print(f"  {ours} less {peer}:", *(f"{k} {each.mean():+.4f} (SE {each.sem():.4f})" for k, each in gains.items()))
