"""Competing risks, start/stop rows and intervals, beside R and lifelines. Rscript must have survival and cmprsk."""

import os
import shutil
import subprocess
import sys
from itertools import product

import numpy as np

from tests import follow_up
from tests.benchmarks.measure import report, report_command, seconds
from tests.support import configured, prepared, saved, study_of
from tests.truth.cohorts import COVARIATES, Design, Trait

TERMS = " + ".join(follow_up.COVARIATES)
REGRESSION = ("model=linear", "split=none")
VISITS = Design("visits", frozenset({Trait.INTERVALS}))
LIFELINES = """
import statistics, time
import numpy as np, pandas as pd
from lifelines import WeibullAFTFitter
rows, times = pd.read_csv("cohort.csv").fillna({"right": np.inf}), []
rows["left"] = rows["left"].clip(1e-10)  # it takes no zero
for _ in range(3):
    start = time.perf_counter()
    fit = WeibullAFTFitter().fit_interval_censoring(rows, "left", "right")
    times.append(time.perf_counter() - start)
names = list(rows.drop(columns=["left", "right"]))
print(statistics.median(times), *-fit.params_["lambda_"][names] * np.exp(fit.params_["rho_"].item()))
"""


def fine_gray():
    """Fine and Gray's regression on 20,000 rows × 6. R skips the standard errors, which take it over ten minutes."""
    source = saved(follow_up.two_causes(20_000, 0).round(5))
    call = "cmprsk::crr(rows$time, rows$event, rows[1:6], variance = FALSE)$coef"
    _beside_r("cmprsk's crr", call, *source, "data.event_value=1", *REGRESSION, "loss=fine_gray")


def start_stop():
    """Cox's regression on 1,000,000 start/stop rows × 6."""
    source = saved(follow_up.start_stop(1_000_000, 0).round(5))
    call = f"coef(survival::coxph(survival::Surv(entry, time, event) ~ {TERMS}, rows))"
    _beside_r("survival's coxph", call, *source, "data.id=id", "data.entry=entry", *REGRESSION, "loss=cox")


def intervals(rows=100_000):
    """The whole `train` on events that were found at visits, beside the same patients with exact times."""
    cohort = VISITS.cohort(rows * 3 // 2, 0)[:rows].round(5)
    exact = cohort.assign(time=(cohort["time"] + cohort["last_free"]) / 2).drop(columns="last_free")
    for model in ("model=ensemble", "model=linear"):
        plain = report_command(f"{model}, right-censored", "train", *saved(exact), model)
        own = report_command(f"{model}, interval-censored", "train", *VISITS.keys(cohort)[:3], model)
        print(f"  {own / plain:.2f} times as long")


def interval_regression(*sizes):
    """Weibull's regression beside lifelines, which needs an older pandas: LIFELINES_PYTHON names its interpreter."""
    for rows, columns in product(sizes or (1000, 100_000), (3, 10)):
        cohort = VISITS.cohort(rows * 3 // 2, 0)[:rows]
        noise = {f"z{at}": np.random.default_rng(at).standard_normal(rows) for at in range(columns - len(COVARIATES))}
        arguments = *VISITS.keys(cohort.assign(**noise).round(5))[:3], *REGRESSION, "loss=weibull"
        ours, model = _fitted(*arguments)
        if "LIFELINES_PYTHON" not in os.environ:
            report(f"survcli, {rows:,} rows", ours, "LIFELINES_PYTHON is not set")
            continue
        printed = subprocess.check_output([os.environ["LIFELINES_PYTHON"], "-c", LIFELINES], text=True)
        _compared(f"lifelines, {rows:,} rows × {columns}", printed, ours, model)


def _fitted(*arguments):
    """Return the seconds of a fit whose rows are in memory, and its model."""
    study, models = study_of(configured(*arguments), prepared(*arguments)), []
    ours = seconds(lambda: models.append(study.estimator.fit(study.partition.train, None, study.recipe)), repeats=3)
    return ours, models[0]


def _compared(peer, printed, ours, model):
    theirs, *coefficients = map(float, printed.split())
    gap = np.abs(model.tables["coefficients"]["coef"] - coefficients).max()
    report(peer, theirs)
    report("survcli", ours, f"{theirs / ours:.1f} times as fast", f"coefficients within {gap:.0e}")


def _beside_r(peer, call, *arguments):
    """Time the fit in each program once its rows are in memory, and then survcli's whole command."""
    ours, model = _fitted(*arguments)
    if shutil.which("Rscript") is None:
        print("  Rscript is not on the PATH, so R is not timed.", file=sys.stderr)
        report("survcli", ours)
    else:
        script = (
            f'library(survival); rows <- read.csv("cohort.csv"); spent <- system.time(found <- {call})[["elapsed"]]; '
            'cat(sprintf("%.12g", c(spent, found)))'
        )
        printed = subprocess.run(["Rscript", "-e", script], check=True, stdout=subprocess.PIPE, text=True).stdout
        _compared(peer, printed, ours, model)
    report_command("the whole train command, with its evaluation", "train", *arguments)
