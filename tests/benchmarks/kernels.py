"""Choosing σ."""

import numpy as np
import pandas as pd
from statsmodels.nonparametric.kernel_regression import KernelReg

from survcli.cohort import Cohort
from survcli.outcomes import Targets
from tests.benchmarks.measure import report, report_command, seconds
from tests.support import configured


def table(rows, columns):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_normal((rows, columns))).add_prefix("x")
    return frame, np.sin(2 * frame["x0"]) + 0.5 * frame["x1"] + 0.3 * rng.standard_normal(rows)


def sigma():
    """Leave-one-out cross-validation of a GRNN on 5,000 rows of two covariates."""
    x, y = table(5000, 2)
    peer = seconds(lambda: KernelReg(y, x, "cc", "lc", "cv_ls"))
    report("statsmodels' KernelReg, a width for each", peer)
    cohort = Cohort(x.index.astype(str), x, Targets(y.to_frame("y")))
    for each, label in (("false", "34 values of one width"), ("true", "and then a width for each")):
        config = configured("data=diabetes", f"model.per_variable={each}")
        ours = seconds(lambda config=config: config.model.fit(cohort, None, config.recipe), repeats=3)
        report(f"survcli, {label}", ours, f"{peer / ours:.0f} times as fast")


def many_units():
    """Whole commands on 50,000 rows of ten covariates."""
    x, y = table(50_000, 10)
    x.assign(y=y).to_parquet("numbers.parquet")
    x.assign(time=np.exp(y), event=1 * (x.index % 3 > 0)).to_parquet("times.parquet")
    report_command(
        "grnn, all of them units",
        "train",
        "data=table",
        "data.path=numbers.parquet",
        "data.target=y",
        "model=grnn",
        "split=none",
    )
    report_command(
        "beran, two values of sigma",
        "train",
        "data=table",
        "data.path=times.parquet",
        "data.time=time",
        "data.event=event",
        "model=beran",
        "model.sigma=[0.5,1]",
        "evaluation.importance=false",
    )
