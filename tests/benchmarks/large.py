"""The whole default `train` on large tables, beside a bare XGBoost script that reads the same file."""

import json
from pathlib import Path

import torch

from tests import registries
from tests.benchmarks.measure import python, report
from tests.support import read_json, table

SIZES = (200_000, 50), (50_000, 500), (1_000_000, 20)
# One fit on the training rows, stopped on the validation rows, and its C on the test rows.
XGBOOST = """
import json, sys
import numpy as np, pandas as pd, xgboost as xgb
from survcli.outcomes import Outcome
from survcli.stats.concordance import harrell_c
frame = pd.read_parquet(sys.argv[1])
x, y = frame.drop(columns=["time", "event", "part"]), np.where(frame["event"] == 1, frame["time"], -frame["time"])
train, val, test = (frame["part"] == part for part in ("train", "val", "test"))
fitted = xgb.QuantileDMatrix(x[train], y[train], enable_categorical=True)
held_out = xgb.QuantileDMatrix(x[val], y[val], ref=fitted, enable_categorical=True)
settings = {"objective": "survival:cox", "eta": 0.1, "max_depth": 5, "device": sys.argv[2]}
stop = xgb.callback.EarlyStopping(rounds=10, save_best=True)
booster = xgb.train(settings, fitted, 1000, evals=[(held_out, "val")], callbacks=[stop], verbose_eval=False)
risk = booster.inplace_predict(x[test], predict_type="margin")
json.dump(harrell_c(Outcome(np.abs(y[test]), y[test] > 0), risk), open("xgboost.json", "w"))
"""


def written(kind, rows, *columns):
    path = Path(f"{kind}-{rows}.parquet")
    registries.table(kind, rows, *columns).to_parquet(path)
    return path


def trained(path, *keys):
    """Run the whole command, with its report and MLflow, and return its seconds in all and those of the fit."""
    out = "-".join([path.stem, *keys])
    usage = python("-m", "survcli", "train", *table(path), "split=column", "split.column=part", *keys, "--out", out)
    stages, score = read_json(f"{out}/run.json")["seconds"], read_json(f"{out}/metrics.json")["test"]["c_index"]
    remarks = f"{usage.cpu:.1f} s of CPU", f"test C {score:.4f}", f"{usage.gigabytes:.2f} GB", str(stages)
    report(" ".join(["  survcli", *keys]), usage.wall, *remarks)
    return usage.wall, stages["fit"]


def beside_xgboost(path, device="cpu"):
    print(f"  {path.stem}")
    script = python("-c", XGBOOST, path, "cuda" if device == "gpu" else "cpu")
    score = json.loads(Path("xgboost.json").read_text())
    report("  XGBoost", script.wall, f"{script.cpu:.1f} s of CPU", f"test C {score:.4f}", f"{script.gigabytes:.2f} GB")
    whole, fit = trained(path, f"trainer.accelerator={device}")
    report("  longer than the script by", whole - script.wall, f"the fit takes {fit / script.wall:.0%} of the script")


def large(*size):
    """A registry at three sizes. `large=300000,40` chooses the rows and the columns."""
    for rows, columns in [size] if size else SIZES:
        beside_xgboost(written("registry", rows, columns))


def large_kinds(rows=100_000):
    """Cohorts with categories, rare events, weak effects, interactions and crossing hazards."""
    for kind in ("clinical", "rare", "weak", "sparse", "interactions", "crossing"):
        beside_xgboost(written(kind, rows))


def biobank():
    """500,000 x 1,000."""
    trained(written("registry", 500_000, 1000), "trainer.accelerator=cpu")


def gpu_large():
    """5,000,000 x 50 with both programs on the GPU, and survcli on the same machine's CPU."""
    if not torch.cuda.is_available():
        print("  skipped: there is no GPU")
        return
    path = written("registry", 5_000_000, 50)
    beside_xgboost(path, "gpu")
    trained(path, "trainer.accelerator=cpu")
