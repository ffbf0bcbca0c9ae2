"""`survcli benchmark`: its speed beside pycox with Optuna, and the manual's table of the development cohorts."""

import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from survcli.cohort import Remarks
from survcli.commands.benchmark.fits import fits_of
from survcli.commands.benchmark.plan import BenchmarkPlan
from survcli.data.inputs import Inputs
from survcli.stats.concordance import harrell_c
from tests.benchmarks.development import DEVELOPMENT
from tests.benchmarks.measure import python, report
from tests.support import table

TRIALS = 20
# These are the development cohorts of 1,000 to 5,000 patients, the size of most that DeepSurv has been published on.
TIMED = ("actg", "dataDIVAT2", "scania", "divorce", "dataDIVAT3")


def development_plan(names, **keys):
    """Write plan.yaml. SurvSet's numbered factors are categories, and a competing event is censored."""
    cohorts = {}
    for name in names:
        file = DEVELOPMENT / f"{name}.csv.gz"
        factors = ",".join(pd.read_csv(file, nrows=0).filter(like="fac_"))
        cohorts[name] = [*table(file), "data.event_value=1", "data.competing=[]", f"data.categorical=[{factors}]"]
    Path("plan.yaml").write_text(yaml.safe_dump({"cohorts": cohorts, **keys}, sort_keys=False))


def pycox_with_optuna(part, seed):
    """Return the test concordance of the best of the trials, each of which is stopped on the validation patients.

    The layers, batches and stopping are those of pycox's own example, and the ranges are usual ones.
    """
    import optuna
    import torch
    import torchtuples
    from pycox.models import CoxPH

    encode = Inputs.fit(part.train, False, Remarks()).encoder.transform
    train, val, test = (
        (np.float32(encode(each.covariates)), (np.float32(each.time), np.float32(each.event)))
        for each in part.parts().values()
    )
    models, batch_size = [], 256 + (len(part.train) % 256 == 1)  # batch normalisation refuses a batch of one

    def objective(trial):
        layers = [trial.suggest_categorical("hidden", [16, 32, 64])] * trial.suggest_int("depth", 1, 3)
        dropout = trial.suggest_float("dropout", 0, 0.5)
        network = torchtuples.practical.MLPVanilla(train[0].shape[1], layers, 1, True, dropout, output_bias=False)
        lr, decay = trial.suggest_float("lr", 1e-3, 1e-1, log=True), trial.suggest_float("decay", 1e-6, 1e-2, log=True)
        models.append(CoxPH(network, torchtuples.optim.Adam(lr, weight_decay=decay), device="cpu"))
        models[-1].fit(*train, batch_size, 512, [torchtuples.callbacks.EarlyStopping()], False, val_data=val)
        return harrell_c(part.val.outcome, np.float64(models[-1].predict(val[0])[:, 0]))

    torch.set_num_threads(1)  # as each of survcli's fits has
    torch.manual_seed(seed)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    with warnings.catch_warnings(action="ignore"):
        study.optimize(objective, TRIALS, catch=(Exception,))
    return harrell_c(part.test.outcome, np.float64(models[study.best_trial.number].predict(test[0])[:, 0]))


def tuning(peer_repeats=5):
    """5 cohorts x 5 repeats x DeepSurv with 20 trials. `tuning=1` times the peer on one repeat, and scales it."""
    if not DEVELOPMENT.exists():
        print("  skipped: it needs ../shared/data/development")
        return
    development_plan(TIMED, methods={"DeepSurv": ["model=deepsurv"]}, repeats=5, trials=TRIALS)
    ours = python("-m", "survcli", "benchmark", "plan.yaml", "tracking.enabled=false", "--out", "ours")
    rows = pd.read_csv("ours/tables/benchmark.csv")
    report("survcli, the whole command", ours.wall, f"{ours.cpu:.0f} s of CPU")
    plan = BenchmarkPlan.read(Path("plan.yaml"), {"repeats": str(peer_repeats)})
    fits, scores, wall, cpu = fits_of(plan, plan.configs()), [], time.perf_counter(), time.process_time()
    for fit in fits:
        scores.append(pycox_with_optuna(fit.prepared.partition(), fit.repeat))
    wall, cpu = (
        (now - start) * 5 / peer_repeats for now, start in ((time.perf_counter(), wall), (time.process_time(), cpu))
    )
    gain = rows["c_index"][rows["repeat"] < peer_repeats] - scores
    report("pycox with Optuna, without its imports", wall, f"{cpu:.0f} s of CPU", f"C {np.mean(scores):.4f}")
    print(f"  the whole command is {wall / ours.wall:.1f} times as fast")
    report(
        "survcli's fits alone, on one core", rows["seconds"].sum(), f"{cpu / rows['seconds'].sum():.1f} times as fast"
    )
    print(f"  C, ours less theirs on the same {len(gain)} splits: {gain.mean():+.4f} (SE {gain.sem():.4f})")


def all_methods(repeats=1, trials=6):
    """The built-in methods on the development cohorts. `all_methods=5,20` has 5 repeats and 20 trials."""
    if not DEVELOPMENT.exists():
        print("  skipped: it needs ../shared/data/development")
        return
    names = sorted((file.name.removesuffix(".csv.gz") for file in DEVELOPMENT.glob("*.csv.gz")), key=str.lower)
    development_plan(names, repeats=repeats, trials=trials)
    usage = python("-m", "survcli", "benchmark", "plan.yaml", "tracking.enabled=false", "--out", "all")
    report("the whole command", usage.wall, f"{usage.cpu:.0f} s of CPU")
    for name in ("ranks", "benchmark_c_index", "gain_from_test"):
        print(Path(f"all/tables/{name}.md").read_text())
