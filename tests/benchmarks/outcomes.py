"""Regressions under competing risks and on start/stop rows, beside R's. Rscript must have survival and cmprsk."""

import shutil
import subprocess
import sys

import numpy as np

from tests import follow_up
from tests.benchmarks.measure import report, report_command, seconds
from tests.support import configured, prepared, saved, study_of

TERMS = " + ".join(follow_up.COVARIATES)
REGRESSION = ("model=linear", "split=none")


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


def _beside_r(peer, call, *arguments):
    """Time the fit in each program once its rows are in memory, and then survcli's whole command."""
    config = configured(*arguments)
    study, models = study_of(config, prepared(*arguments)), []
    ours = seconds(lambda: models.append(study.estimator.fit(study.partition.train, None, study.recipe)), repeats=3)
    if shutil.which("Rscript") is None:
        print("  Rscript is not on the PATH, so R is not timed.", file=sys.stderr)
        report("survcli", ours)
    else:
        script = (
            f'library(survival); rows <- read.csv("cohort.csv"); spent <- system.time(found <- {call})[["elapsed"]]; '
            'cat(sprintf("%.12g", c(spent, found)))'
        )
        printed = subprocess.run(["Rscript", "-e", script], check=True, stdout=subprocess.PIPE, text=True).stdout
        theirs, *coefficients = map(float, printed.split())
        gap = np.abs(models[0].tables["coefficients"]["coef"] - coefficients).max()
        report(peer, theirs)
        report("survcli", ours, f"{theirs / ours:.1f} times as fast", f"coefficients within {gap:.0e}")
    report_command("the whole train command, with its evaluation", "train", *arguments)
