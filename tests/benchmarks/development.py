"""The default model on the cohorts and simulations by which its settings were chosen."""

import time

import numpy as np
import pandas as pd

from survcli.cohort import Cohort
from survcli.console import quiet
from survcli.data.sampling import by_folds
from survcli.outcomes import Outcome
from survcli.stats.concordance import harrell_c
from survcli.stats.horizons import Horizons
from tests.losses import test_time_varying as simulation
from tests.models.test_gated import grid_concordance, with_truth
from tests.support import ROOT, configured

DEVELOPMENT = ROOT.parent / "shared/data/development"
MODELS = {"default": (), "loss=cox": ("loss=cox",), "regression": ("model=linear",)}


def cohorts():
    """Yield the name and the cohort of two of scikit-survival's tables, and of SurvSet's that are not wide."""
    from sksurv import datasets

    tables = {file.name.removesuffix(".csv.gz"): pd.read_csv(file) for file in sorted(DEVELOPMENT.glob("*.csv.gz"))}
    for name, load in {"veteran": datasets.load_veterans_lung_cancer, "whas500": datasets.load_whas500}.items():
        covariates, outcome = load()
        event, times = (outcome[field] for field in outcome.dtype.names)
        # The length of stay is not known at baseline.
        tables[name] = covariates.drop(columns="los", errors="ignore").assign(time=times, event=event)
    for name, table in tables.items():
        if table.shape[1] < len(table):
            covariates = table.drop(columns=["time", "event"])
            covariates = covariates.astype(dict.fromkeys(covariates.filter(like="num_"), float))
            for column in covariates.filter(like="fac_"):
                covariates[column] = covariates[column].map(str, na_action="ignore").astype("category")
            yield (
                name,
                Cohort(table.index, covariates, Outcome(table["time"].to_numpy(float), table["event"].to_numpy(bool))),
            )


def scores(config, train, test, times):
    """Return Harrell's C, the Brier score over the times scaled by Kaplan-Meier's, and the fit's CPU seconds."""
    start = time.process_time()
    with quiet():
        model = config.model.fit(train, None, config.recipe)
    seconds, prediction, horizons = time.process_time() - start, model.predict(test), Horizons(test.outcome, times)
    sample = horizons.weigh(np.ones((len(test), 1)))
    brier = horizons.brier(sample, prediction.survival(times)).sum() / horizons.brier_of_kaplan_meier(sample).sum()
    return {"C": harrell_c(test.outcome, prediction.risk), "scaled Brier": 1 - brier, "seconds": seconds}


def development(repeats=2):
    """Repeated three-fold cross-validation on the development cohorts. `development=1` runs it once."""
    configs, rows = {label: configured(*keys) for label, keys in MODELS.items()}, []
    for name, cohort in cohorts():
        times = np.unique(np.quantile(cohort.time[cohort.event], np.linspace(0.1, 0.9, 9)))
        times = times[times < np.quantile(cohort.time, 0.95)]
        for repeat in range(repeats):
            folds = by_folds(cohort, 3, 100 + repeat)
            for fold in range(3):
                split = cohort[folds != fold], cohort[folds == fold]
                rows += [
                    {"cohort": name, "model": label} | scores(each, *split, times) for label, each in configs.items()
                ]
    table = pd.DataFrame(rows).groupby(["cohort", "model"], sort=False).mean().unstack(sort=False)
    print(pd.concat([table, table.mean().to_frame("mean").T]).round(3).to_string())
    for score in ("C", "scaled Brier"):
        for label in list(MODELS)[1:]:
            gain = table[score, "default"] - table[score, label]
            print(f"  {score}, the default less {label}: {gain.mean():+.4f} (SE {gain.sem():.4f})")


def curves(seeds=5):
    """The mean absolute error of the survival curves, under crossing and under proportional hazards."""
    for name, shapes in {"crossing": (2.5, 0.6), "proportional": (1.3, 1.3)}.items():
        for rows in (300, 1500):
            samples = [simulation.simulated(rows, shapes, seed) for seed in range(seeds)]
            for label, keys in MODELS.items():
                with quiet():
                    errors = [simulation.curve_error(simulation.fitted(each, *keys), shapes) for each in samples]
                print(f"  {name}, {rows:,} patients, {label}: {np.mean(errors):.3f}", flush=True)


def interactions(seeds=10):
    """The C on new patients of the default model and of the main job's choice, with an interaction and without."""
    config = configured()
    for truth in ("interaction", "linear"):
        for patients in (320, 640):
            rows = []
            for seed in range(seeds):
                (learning, _), (new, log_hazard) = with_truth(truth, patients, seed), with_truth(truth, 3000, 999)
                with quiet():
                    risks = {
                        "truth": log_hazard,
                        "train": config.model.fit(learning, None, config.recipe).predict(new).risk,
                    }
                    grids = {model: grid_concordance(learning, new, f"model={model}") for model in ("gated", "mlp")}
                rows.append({name: harrell_c(new.outcome, risk) for name, risk in risks.items()} | grids)
            print(f"  {truth}, {patients} patients: {pd.DataFrame(rows).mean().round(3).to_dict()}", flush=True)
