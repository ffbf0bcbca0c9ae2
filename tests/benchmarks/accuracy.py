"""The default model on the DeepSurv paper's data sets and on scikit-survival's."""

from contextlib import redirect_stdout
from io import StringIO

import numpy as np
import pandas as pd

from survcli.papers.deepsurv import forest_risk
from survcli.stats.concordance import harrell_c
from tests.benchmarks.measure import report_command
from tests.support import ROOT, configured, prepared, saved, trained

SETS = ("support", "metabric", "gbsg", "sim_linear", "sim_gaussian", "sim_treatment")
LOCAL = ROOT.parent / "shared/data/deepsurv"
SOURCE = [f"data.root={LOCAL}"] if LOCAL.is_dir() else []


def concordance():
    """Test C of a bare `survcli train` with seeds 0, 1 and 2."""
    for name in SETS:
        with redirect_stdout(StringIO()):
            scores = [trained(f"data={name}", *SOURCE, f"seed={seed}").metrics["test"]["c_index"] for seed in range(3)]
        print(f"  {name:<16}{np.mean(scores):.4f}  ({', '.join(f'{score:.4f}' for score in scores)})", flush=True)


def default_train():
    """A bare `survcli train`, in a new folder."""
    for name in ("metabric", "support"):
        report_command(name, "train", f"data={name}", *SOURCE)


def development():
    """Mean C over three folds of the cohorts that the ensemble was developed on."""
    from sksurv import datasets

    cohorts = {
        "veteran": datasets.load_veterans_lung_cancer,
        "whas500": datasets.load_whas500,
        "breast_cancer": datasets.load_breast_cancer,
        "aids": datasets.load_aids,
        "flchain": datasets.load_flchain,
    }
    scores = []
    for name, load in cohorts.items():
        covariates, outcome = load()
        event, time = (outcome[field] for field in outcome.dtype.names)
        # Neither of these is known at baseline.
        frame = covariates.drop(columns=["los", "chapter"], errors="ignore").assign(time=time, event=event)
        cohort = prepared(*saved(frame), "split=kfold", "split.folds=3")
        for fold in map(cohort.fold, (1, 2, 3)):
            with redirect_stdout(StringIO()):
                configs = {model: configured(f"model={model}") for model in ("linear", "ensemble")}
                models = {model: each.model.fit(fold.train, None, each.recipe) for model, each in configs.items()}
            risks = {label: model.predict(fold.test).risk for label, model in models.items()}
            risks["forest"] = forest_risk(models["linear"].inputs.encoder, fold.train, fold.test, seed=0)
            scores.append({"cohort": name} | {label: harrell_c(fold.test.outcome, r) for label, r in risks.items()})
    table = pd.DataFrame(scores).groupby("cohort", sort=False).mean()
    print(pd.concat([table, table.mean().to_frame("mean").T]).round(3))
