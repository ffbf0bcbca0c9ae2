"""This version beside the release, each in a process and a folder of its own."""

import compileall
import json
import statistics
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from survcli.outcomes import Outcome
from survcli.stats.concordance import harrell_c
from tests.benchmarks.measure import python, report
from tests.benchmarks.tables import simulated
from tests.support import ROOT, prepared, table

RELEASE = "a1130a4"
# This times the default fit, after a short one that pays for the imports. It saves the test outcomes and risks.
FIT = """
import json, sys, time
import numpy as np
from survcli.config.load import Request, load_config
from survcli.process import set_up
from survcli.store.preparation import prepare
set_up()
keys = dict(key.split("=") for key in sys.argv[1:])
config, short = (load_config(Request("train", keys | more)) for more in ({}, {"trainer.max_epochs": "2"}))
rows = prepare(config).prepared.partition()
short.model.fit(rows.train[np.arange(200)], rows.val[np.arange(50)], short.recipe)
start = time.perf_counter()
model = config.model.fit(rows.train, rows.val, config.recipe)
json.dump(time.perf_counter() - start, open("seconds.json", "w"))
np.savez("test", time=rows.test.time, event=rows.test.event)
np.save("risk", model.predict(rows.test).risk)
"""


def versions():
    """Return a working folder for each version, and a function that runs Python there with that version."""
    source = Path("source").absolute()
    source.mkdir()
    archive = subprocess.run(["git", "archive", RELEASE, "survcli", "conf"], cwd=ROOT, capture_output=True, check=True)
    subprocess.run(["tar", "-x"], cwd=source, input=archive.stdout, check=True)
    (source / "conf").rename(source / "survcli/conf")
    found = {}
    for name, root in {"release": source, "current": ROOT}.items():
        compileall.compile_dir(root / "survcli", quiet=1)  # as an installed package is
        Path(name).mkdir()
        found[Path(name)] = partial(python, folder=name, source=root)
    return found


def cohort_file(patients, columns=13):
    """Write a simulated cohort, whose columns after the 13th are noise, and return the keys that read it."""
    cohort, _ = simulated(patients)
    noise = pd.DataFrame(np.random.default_rng(0).standard_normal((patients, columns - 13))).add_prefix("gene")
    frame = pd.concat([cohort.covariates, noise], axis=1).round(5).assign(time=cohort.time, event=1 * cohort.event)
    csv.write_csv(pa.Table.from_pandas(frame, preserve_index=False), path := Path(f"{patients}.csv").absolute())
    return table(path)


def on_test(risk, folder):
    test = np.load(folder / "test.npz")
    return f"test C {harrell_c(Outcome(test['time'], test['event']), risk):.3f}"


def against_release(folder, times):
    return [f"{times[Path('release')] / times[folder]:.2f} times as fast"] if folder.name == "current" else []


def fit(*sizes):
    """The default fit alone, on 13 covariates. `fit=500,5000` chooses the numbers of rows."""
    runners = versions()
    for rows in sizes or (500, 5000, 100_000):
        keys, times = cohort_file(rows), {}
        for folder, run in runners.items():
            run("-c", FIT, *keys)
            times[folder] = json.loads((folder / "seconds.json").read_text())
            score = on_test(np.load(folder / "risk.npy"), folder)
            report(f"{rows:,} rows, {folder}", times[folder], score, *against_release(folder, times))


def whole(repeats=3):
    """Whole commands on WHAS500 once MLflow's database exists: medians of three. `whole=1` runs each once."""
    runners = versions()
    for folder, run in runners.items():
        prepared().cohort.covariates.to_csv(folder / "new.csv", index=False)
        run("-m", "survcli", "train", "--out", "first")
    lines = {
        line: ["-m", "survcli", *line.split()]
        for line in ("train", "select-architecture", "predict first new.csv", "evaluate first")
    }
    for label, arguments in (lines | {"survcli.train()": ["-c", "import survcli; survcli.train()"]}).items():
        rounds = [{folder: run(*arguments) for folder, run in runners.items()} for _ in range(repeats)]
        times = {folder: statistics.median(each[folder].wall for each in rounds) for folder in runners}
        for folder in runners:
            cpu = statistics.median(each[folder].cpu for each in rounds)
            report(f"{label}, {folder}", times[folder], f"{cpu:.1f} s of CPU", *against_release(folder, times))


def train_once(keys, with_release):
    times = {}
    for folder, run in versions().items():
        if with_release or folder.name == "current":
            usage = run("-m", "survcli", "train", *keys, "tracking.enabled=false", "--out", "run")
            times[folder] = usage.wall
            size = sum(file.stat().st_size for file in (folder / "run/model").rglob("*")) / 1e6
            remarks = [f"{usage.gigabytes:.2f} GB", f"a model of {size:.1f} MB"]
            report(str(folder), usage.wall, *remarks, *(against_release(folder, times) if with_release else []))
            print(f"    {json.loads((folder / 'run/run.json').read_text())['seconds']}")


def omics(with_release=True):
    """The default `train` on 200 x 20,000, without MLflow. The release takes minutes, and `omics=0` leaves it out."""
    train_once(cohort_file(200, 20_000), with_release)
