"""Metrics, and tables that are long or wide."""

import numpy as np
import pandas as pd

from survcli.cohort import Remarks
from survcli.data.examples import Simulated, true_log_hazard
from survcli.stats.concordance import harrell_c
from tests.benchmarks.measure import report, report_command, seconds
from tests.support import configured, metrics_of, saved


def simulated(patients):
    cohort = Simulated(patients=patients, seed=0).load(Remarks())
    return cohort, true_log_hazard(cohort.covariates.to_numpy())


def metrics():
    """Concordance, and the bootstrap of every metric at five horizons."""
    from sksurv.metrics import concordance_index_censored

    cohort, risk = simulated(100_000)
    peer = seconds(lambda: concordance_index_censored(cohort.event, cohort.time, risk))
    ours = seconds(lambda: harrell_c(cohort.outcome, risk), repeats=5)
    report("scikit-survival, C on 100,000 rows", peer)
    report("survcli", ours, f"{peer / ours:.0f} times as fast")

    cohort, risk = simulated(10_000)
    curves = {f"S_{time}": np.exp(-time * np.exp(risk)) for time in range(1, 6)}
    frame = pd.DataFrame({"id": cohort.ids, "time": cohort.time, "event": cohort.event, "risk": risk, **curves})
    settings = configured("evaluation.resamples=1000").evaluation
    report(
        "1,000 resamples on 10,000 rows",
        seconds(lambda: metrics_of(frame.assign(cost=risk, squared_error=1), settings)),
    )


def long_table():
    """A CSV file of 13 covariates."""
    totals = []
    for rows in (100_000, 1_000_000):
        cohort, _ = simulated(rows)
        source = saved(cohort.covariates.assign(time=cohort.time, event=1 * cohort.event).round(5), f"{rows}.csv")
        totals.append(
            report_command(f"prepare, {rows:,} rows", "prepare", *source)
            + report_command("train model=mlp", "train", *source, "model=mlp", "--out", f"run{rows}")
            + report_command("evaluate", "evaluate", f"run{rows}")
        )
    report("all three on ten times the rows", totals[1], f"{totals[1] / totals[0]:.1f} times as long")


def wide_table():
    """A CSV file of 300 rows and 5,000 columns."""
    cohort, _ = simulated(300)
    noise = pd.DataFrame(np.random.default_rng(0).standard_normal((300, 5000 - 13))).add_prefix("gene")
    source = saved(pd.concat([cohort.covariates.assign(time=cohort.time, event=1 * cohort.event), noise], axis=1))
    report_command("prepare", "prepare", *source)
    for model in ("linear", "mlp", "ensemble"):
        report_command(f"train model={model}", "train", *source, f"model={model}")
    report_command("select-architecture", "select-architecture", *source)
