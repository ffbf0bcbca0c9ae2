"""Whole bags of embeddings: five folds against a plain loop, a small lesion, and the memory that large bags need."""

import os
import time
from unittest.mock import patch

import h5py
import numpy as np
import torch

from survcli.console import quiet
from survcli.models.images.aggregators import GatedAttention
from survcli.training.bag_fit import BagFit
from tests import images
from tests.benchmarks.measure import command, report
from tests.support import configured, prepared, trained

SHAPES = [  # cases, the range of their patches, and features
    ("regions, as TCGA's", 400, (5, 75), 192),
    ("patches", 128, (1000, 3000), 1024),
    ("patches", 64, (8000, 12_000), 1024),
]
EPOCHS = 5
CLOCK = time.process_time if torch.get_num_threads() == 1 and not torch.cuda.is_available() else time.perf_counter
LARGE = 10_000, 1024
DISTINCT_FILES = 4


def five_folds():
    """Gated attention on five folds, for five passes with validation, against a plain loop of one bag a step."""
    rng = np.random.default_rng(0)
    for label, cases, sizes, width in SHAPES:
        frame = images.outcomes([f"{sizes[0]}-{case}" for case in range(cases)])
        pool = rng.standard_normal((sizes[1], width), np.float32).astype(np.float16)
        for name in frame["slide"]:
            images.embedding(name, pool[: rng.integers(*sizes)], coords=False)
        keys = *images.arguments(frame, "embeddings"), "loss=exponential", "model.restarts=1", "split=none"
        config = configured(*keys, f"trainer.max_epochs={EPOCHS}")
        plain, ours = _plain_loop(frame, width, config.trainer.device), _our_steps(config, prepared(*keys).cohort)
        report(f"{cases} bags of {sizes[0]:,} to {sizes[1]:,} {label} x {width:,}: plain", plain)
        report("survcli", ours, f"{plain / ours:.1f} times as fast")


def _our_steps(config, cohort):
    """The time in the epochs, which read the files and validate. Imports are left out, as for the plain loop."""
    times = []

    def note_the_time(fit):
        fit.iteration.item()
        times.append(CLOCK())

    with quiet(), patch.multiple(BagFit, on_fit_start=note_the_time, on_train_end=note_the_time):
        config.model.fit(cohort, None, config.recipe)
    return times[1] - times[0]


def _plain_loop(frame, width, device):
    """The same aggregator and loss, a fold at a time. As in CLAM, each step reads its bag's file."""
    folds, elapsed = np.arange(len(frame)) % 5, 0
    for fold in range(5):
        aggregator = GatedAttention(width).to(device)
        last = torch.nn.Sequential(torch.nn.Linear(width, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1)).to(device)
        optimizer = torch.optim.Adam([*aggregator.parameters(), *last.parameters()], 1e-4, fused=True)
        start = CLOCK()
        for _ in range(EPOCHS):
            for learns in (True, False):
                for case in frame[(folds != fold) == learns].itertuples():
                    with h5py.File(f"embeddings/{case.slide}.h5") as store:
                        x = torch.from_numpy(store["features"][:]).to(device).float()
                    with torch.set_grad_enabled(learns):
                        log_hazard = last(aggregator(x)[0])
                        cost = case.time * log_hazard.exp() - case.event * log_hazard
                    if learns:
                        optimizer.zero_grad()
                        cost.backward()
                        optimizer.step()
        cost.item()
        elapsed += CLOCK() - start
    return elapsed


def lesion():
    """A default `train` on 400 cases, half of which have a lesion in 12 of their 4,000 patches."""
    frame = images.lesion_cohort()
    results = trained(*images.arguments(frame, "embeddings"))
    truth = images.concordance_of_the_lesion(frame, results.predictions)
    print(
        f"  C {results.metrics['test']['c_index']:.3f}, against {truth:.3f} for the true label; the lesion has "
        f"{results.heatmaps.maps[0].attention[:12].mean():.0f} times the mean attention"
    )


def large_bags(cases=200):
    """One epoch of a default `train` on bags of 10,000 x 1,024, for a tenth of 2,000 cases, and the peak memory.

    `large_bags=2000` runs them all. The files are links to a few, which spares the disk.
    """
    rng, frame = np.random.default_rng(0), images.outcomes([f"s{case}" for case in range(cases)])
    for case, name in enumerate(frame["slide"]):
        if case < DISTINCT_FILES:
            images.embedding(name, rng.standard_normal(LARGE, np.float32).astype(np.float16))
        else:
            os.link(f"embeddings/s{case % DISTINCT_FILES}.h5", f"embeddings/{name}.h5")
    keys = *images.arguments(frame, "embeddings"), "trainer.max_epochs=1", "evaluation.heatmaps=1"
    elapsed, memory = command("train", *keys, "--out", "run")
    report(f"{cases} cases", elapsed, f"{memory:.2f} GB")
