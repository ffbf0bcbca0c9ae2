"""Freeze the results of varied runs, to show that a change of the code changes none of them.

`python -m tests.frozen BEFORE` writes the runs into that folder. After the change, `python -m tests.frozen AFTER
--against BEFORE` writes them again, and lists every number, sentence and file that differs. Figures are compared by
their points. Both must run on one machine.
"""

import argparse
import contextlib
import difflib
import json
import re
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from survcli.report import figures
from tests import images
from tests.models import test_joint
from tests.support import COX, SMALL_GRID, clean, saved, survcli
from tests.truth.cohorts import DESIGNS
from tests.visits import BRIEF, FOLLOW_UP, registry, visits

SETTINGS = "tracking.enabled=false", "evaluation.resamples=30"
# These are the numbers whose digits show rounding: those with many, and 1.0 where it may become 0.9999999999999999.
NUMBER = re.compile(r"(-?\d+\.\d{5,}(?:e[-+]?\d+)?|-?\d{9,}\.\d+|-?\d+\.0(?!\d))")
TOLERANCE = 1e-6
SAID = "findings", "methods", "scoring_methods"
RUNS = {}


def frozen(run):
    RUNS[run.__name__] = run
    return run


def train(*keys, out="run", command="train"):
    survcli(command, *keys, *SETTINGS, "--out", out)


def evaluate(*arguments, out):
    survcli("evaluate", *arguments, *SETTINGS, "--out", out)


def predict(table="cohort.csv", *keys):
    survcli("predict", "run", table, *keys, "--out", "predicted.csv")


def designed(name, size=500, seed=0):
    design = next(each for each in DESIGNS if each.name == name)
    return design.keys(design.cohort(size, seed))


def with_columns():
    design = DESIGNS[0]
    cohort, rng = design.cohort(500, 0), np.random.default_rng(0)
    cohort["arm"], cohort["centre"] = rng.choice(["a", "b"], 500), rng.choice(list("pqrs"), 500)
    cohort["score"] = cohort["x1"] + rng.standard_normal(500)
    return design.keys(cohort.assign(x3=cohort["x3"].mask(rng.random(500) < 0.1)))


@frozen
def default():
    reported = "evaluation.by=arm", "evaluation.subgroups=[arm]", "evaluation.comparator=score"
    train(*with_columns(), *reported, "evaluation.site=centre")
    predict()
    evaluate("run", "evaluation.risk_groups=2", out="again")
    evaluate("run/predictions.csv", out="file")


@frozen
def regression():
    train(*with_columns(), *COX, "model.formula=rcs(x1)+x2*arm+x3", "evaluation.refits=10")
    predict()


@frozen
def intervals():
    train(*designed("intervals with weights"))
    predict()
    train(*designed("intervals with delayed entry"), "model=linear", out="entry")


@frozen
def validation():
    train(*designed("plain"), "model=linear", "loss=cox", "model.penalty=1")
    designed("plain", seed=1)
    evaluate("run", "--data", "cohort.csv", out="external")
    evaluate("run", "--data", "cohort.csv", "--recalibrate", "slope", out="recalibrated")


@frozen
def comparison():
    keys = *designed("folds"), "split.folds=3", "evaluation.comparator=x1"
    train(*keys, "model=mlp", "model.folds=2", "loss=weibull", "trainer.max_epochs=30")
    train(*keys, "model=linear", "loss=weibull", out="other")
    evaluate("run", "other", out="compared")


@frozen
def competing():
    train(*designed("several at once", 900))
    predict()
    train(*designed("competing risks"), "model=linear", "loss=fine_gray", out="fine_gray")


@frozen
def entry_and_strata():
    train(*designed("delayed entry"), "model=linear", "loss=cox")
    train(*designed("strata"), "model=deepsurv", "trainer.max_epochs=30", out="strata")


@frozen
def treatment():
    train(*with_columns(), "data.treatment=arm", "model=mlp", "trainer.max_epochs=30")
    predict()


@frozen
def selection():
    train(*designed("plain"), *SMALL_GRID, command="select-architecture")


@frozen
def wide():
    cohort = DESIGNS[0].cohort(200, 0)
    genes = np.random.default_rng(0).standard_normal((200, 400)) + 0.3 * cohort[["x1"]].to_numpy()
    train(*saved(cohort.join(pd.DataFrame(genes.round(2)).add_prefix("g"))))
    predict()


@frozen
def kernels():
    train(*saved(clean()), "model=beran")
    train("data=iris", "model=pnn", out="classes")
    train("data=diabetes", "model=grnn", "split=kfold", out="numbers")


@frozen
def slides():
    keys = images.arguments(images.embedding_cohort(), "embeddings")
    train(*keys, "data.clinical=[stage]", "trainer.max_epochs=4", "evaluation.heatmaps=0")
    predict("cases.csv")


@frozen
def joint():
    keys = images.arguments(test_joint.with_gaps(test_joint.cohort(200)), "embeddings")
    train(*keys, *test_joint.KEYS, *test_joint.BRIEF, "evaluation.heatmaps=0")


@frozen
def histories():
    keys = "model=recurrent", "model.hidden=4", "model.folds=2", "evaluation.landmarks=[100]", "trainer.max_epochs=4"
    train(*visits(registry(200), *FOLLOW_UP), *keys)
    predict("visits.csv")
    train(*visits(registry(120)), *BRIEF, out="phenotypes")


def write(folder, names):
    figures.save_figure = lambda name, points, unit, folder, fonts: (folder / f"{name}.png").touch()
    for name in names:
        shutil.rmtree(folder / name, ignore_errors=True)
        (folder / name).mkdir(parents=True)
        start = time.process_time()
        with contextlib.chdir(folder / name):
            RUNS[name]()
        print(f"{name}: {time.process_time() - start:.0f} s", flush=True)


def results(folder):
    """Return the lines of each file of results."""
    patterns = "predict*.csv", "metrics.json", "tables/*", "figures/*.csv", "report.html", "run.json"
    found = {}
    for file in (file for pattern in patterns for file in folder.rglob(pattern)):
        if "prepared" in file.relative_to(folder).parts:  # named after a digest of the code; each run has its table too
            continue
        text = file.read_text()
        if file.name == "run.json":
            text = json.dumps([json.loads(text).get(key) for key in SAID], indent=0)
        if file.name == "metrics.json":
            text = json.dumps(json.loads(text), indent=0, sort_keys=True)
        found[file.relative_to(folder)] = text.splitlines()
    return found


def same(first, second):
    """Compare two lines, allowing for rounding in their long numbers."""
    first, second = NUMBER.split(first), NUMBER.split(second)
    if first[::2] != second[::2]:
        return False
    return np.allclose(np.array(first[1::2], float), np.array(second[1::2], float), TOLERANCE, TOLERANCE)


def differences(before, after):
    earlier, later = results(before), results(after)
    for name in sorted(earlier.keys() | later.keys()):
        old, new = earlier.get(name, []), later.get(name, [])
        if len(old) != len(new) or not all(map(same, old, new)):
            changed = [line[:300] for line in difflib.unified_diff(old, new, n=0) if line[:1] in "+-"]
            yield "\n    ".join([str(after / name), *changed[2:8]])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--against", type=Path, help="the folder of the earlier results")
    parser.add_argument("--only", nargs="*", choices=RUNS, default=list(RUNS))
    asked = parser.parse_args()
    write(asked.folder.resolve(), asked.only)
    if asked.against:
        found = [each for name in asked.only for each in differences(asked.against / name, asked.folder / name)]
        print("\n".join(found) or "Nothing differs.")
        sys.exit(bool(found))
