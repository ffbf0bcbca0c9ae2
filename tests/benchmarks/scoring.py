"""A saved model on very many patients, and a regression on a large table beside R's."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd

from survcli.losses.cox import Cox
from survcli.solvers.solver import Solver
from tests import follow_up, registries
from tests.benchmarks.measure import command, report, report_command, seconds
from tests.support import configured, prepared, saved, study_of, table

# It reads the standardised terms, and prints the seconds of each fit and then coxph's coefficients.
PEERS = """
suppressMessages({library(survival); library(glmnet)})
rows <- read.csv("outcome.csv"); y <- Surv(rows$time, rows$event)
x <- matrix(readBin("terms.bin", "double", file.size("terms.bin") / 8), nrow(rows), byrow = TRUE)
spent <- function(fit) system.time(fit)[["elapsed"]]
of_three <- function(...) median(sapply(1:3, function(.) spent(glmnet(x, y, "cox", ...))))
times <- c(of_three(lambda = 0), of_three(), spent(found <- coef(coxph(y ~ x))))
cat(sprintf("%.12g", c(times, found)))
"""


def many_patients(rows=200_000):
    """The default model under competing risks, trained on 10,000 patients and applied to a CSV file of others."""
    command("train", *saved(follow_up.two_causes(10_000, 0).round(5)), "data.event_value=1", "--out", "run")
    saved(follow_up.two_causes(rows, 1).round(5), "new.csv")
    report_command(f"predict, {rows:,} rows", "predict", "run", "new.csv", "--out", "risks.csv")
    report_command("evaluate --data", "evaluate", "run", "--data", "new.csv")


def large_regression(rows=50_000, columns=500):
    """Cox's regression on a registry with blanks. Rscript must have survival and glmnet.

    R's programs take no blanks, so the single fits are of the filled terms with their indicators, already in memory.
    """
    registries.table("registry", rows, columns).to_parquet("cohort.parquet")
    keys = *table("cohort.parquet"), "split=column", "split.column=part", "model=linear"
    report_command("the whole train command, with five imputations", "train", *keys)
    study = study_of(configured(*keys, "model.missing=indicator"), prepared(*keys))
    learning = study.partition.learning_set
    sample = study.estimator.fit(learning, None, study.recipe).inputs.sample(learning)
    solutions, solver = [], Solver(Cox(ties="efron").learn(sample.outcome))
    ours = seconds(lambda: solutions.append(solver.fit(sample)), repeats=3)
    report(f"one fit of {len(sample):,} × {sample.x.shape[1]}, with standard errors", ours)
    if shutil.which("Rscript") is None:
        print("  Rscript is not on the PATH, so R is not timed.", file=sys.stderr)
        return
    np.ascontiguousarray(sample.x).tofile("terms.bin")
    pd.DataFrame({"time": learning.time, "event": 1 * learning.event}).to_csv("outcome.csv", index=False)
    printed = subprocess.run(["Rscript", "-e", PEERS], check=True, stdout=subprocess.PIPE, text=True).stdout
    unpenalised, path, coxph, *coefficients = map(float, printed.split())
    report("glmnet, without a penalty", unpenalised, f"{unpenalised / ours:.1f} times as long")
    report("glmnet, its default path", path, f"{path / ours:.1f} times as long")
    gap = np.abs(solutions[0].coef - coefficients).max()
    report("coxph", coxph, f"{coxph / ours:.1f} times as long", f"coefficients within {gap:.0e}")
