"""The default fit and whole commands on small cohorts."""

import statistics
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from tests.benchmarks.measure import python, report, seconds
from tests.benchmarks.tables import simulated
from tests.support import configured, prepared, saved


def cohort_file(patients, columns=13):
    """Write a simulated cohort, whose columns after the 13th are noise, and return the keys that read it."""
    cohort, _ = simulated(patients)
    noise = pd.DataFrame(np.random.default_rng(0).standard_normal((patients, columns - 13))).add_prefix("gene")
    frame = pd.concat([cohort.covariates, noise], axis=1).round(5).assign(time=cohort.time, event=1 * cohort.event)
    return saved(frame, f"{patients}.csv")


def fit(*sizes):
    """The default fit alone on 13 covariates, the median of three. `fit=500,5000` chooses the numbers of rows."""
    for rows in sizes or (500, 5000):
        keys = cohort_file(rows)
        config, parts = configured(*keys), prepared(*keys).partition()
        report(f"{rows:,} rows", seconds(partial(config.model.fit, parts.train, parts.val, config.recipe), repeats=3))


def in_turn(lines, repeats):
    """Run Python with each of these arguments in turn, and return the median seconds of each by its label."""
    python("-m", "survcli", "train", "--out", "first")  # which makes MLflow's database
    rounds = [{label: python(*arguments).wall for label, arguments in lines.items()} for _ in range(repeats)]
    times = {label: statistics.median(each[label] for each in rounds) for label in lines}
    for label, elapsed in times.items():
        report(label, elapsed)
    return times


def whole(repeats=3):
    """Whole commands on WHAS500: medians of three. `whole=1` runs each once."""
    prepared().cohort.covariates.to_csv("new.csv", index=False)
    typed = "train", "select-architecture", "predict first new.csv", "evaluate first"
    lines = {line: ["-m", "survcli", *line.split()] for line in typed}
    in_turn(lines | {"survcli.train()": ["-c", "import survcli; survcli.train()"]}, repeats)


def refits(repeats=3):
    """What the refits behind the intervals add to the whole `train`: medians of three."""
    cohorts = {"WHAS500": (), "5,000 rows": cohort_file(5000)}
    lines = {
        f"{name}, {count} refits": ["-m", "survcli", "train", *keys, f"evaluation.refits={count}"]
        for name, keys in cohorts.items()
        for count in (0, 12)
    }
    times = in_turn(lines, repeats)
    for name in cohorts:
        print(f"  {name}: they add {times[f'{name}, 12 refits'] / times[f'{name}, 0 refits'] - 1:.0%}")


def omics():
    """The default `train` on 200 x 20,000."""
    usage = python("-m", "survcli", "train", *cohort_file(200, 20_000), "--out", "run")
    size = sum(file.stat().st_size for file in Path("run/model").rglob("*")) / 1e6
    report("train", usage.wall, f"{usage.gigabytes:.2f} GB", f"a model of {size:.1f} MB")
