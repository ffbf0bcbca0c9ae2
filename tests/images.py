"""Small slides and embeddings for the tests."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from survcli.data.slides.demo import texture, write_slide

PINK = (225, 150, 190)
TINY_CNN = ("data.mpp=2", "data.patch_size=32", "model.patches=4", "model.stages=2")


def stained(side=512, crowded=False, seed=0):
    return texture(np.random.default_rng(seed), crowded, side)


def slide(name, image=None, mpp=0.5):
    write_slide(Path("slides", name), image or stained(), mpp)


def outcomes(slides, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"slide": slides, "time": rng.uniform(1, 50, len(slides)).round(1), "event": 1})


def arguments(frame, kind="slides"):
    frame.to_csv("cases.csv", index=False)
    keys = {"path": "cases.csv", "folder": kind, "slide": "slide", "time": "time", "event": "event"}
    return f"data={kind}", *(f"data.{key}={value}" for key, value in keys.items())


def slide_cohort(cases=24):
    """Crowded nuclei mean an early event."""
    frame = outcomes([f"s{number}" for number in range(cases)])
    for row in frame.itertuples():
        slide(f"{row.slide}.svs", stained(256, row.time < 25, row.Index))
    return arguments(frame)


def embedding(name, features, key="features", coords=True):
    Path("embeddings").mkdir(exist_ok=True)
    with h5py.File(Path("embeddings", f"{name}.h5"), "w") as store:
        store[key] = features
        if coords:
            store["coords"] = 512 * np.column_stack(np.divmod(np.arange(len(features)), 3))


def lesion_cohort(cases=400, patches=4000, width=16, seed=0):
    """Half of the cases have a lesion, which is the first 0.3% of their patches. Each slide has a tint of its own."""
    rng = np.random.default_rng(seed)
    lesion, direction = rng.random(cases) < 0.5, rng.choice([-1.5, 1.5], width)
    failure, censoring = rng.exponential(np.exp(-1.5 * lesion)), rng.exponential(2, cases)
    for case in range(cases):
        features = rng.standard_normal((patches, width), np.float32) + rng.normal(0, 0.1, width)
        features[: round(0.003 * patches)] += lesion[case] * direction
        embedding(f"s{case}", features.astype(np.float16))
    outcome = {"time": np.minimum(failure, censoring), "event": 1 * (failure < censoring)}
    return pd.DataFrame({"slide": [f"s{case}" for case in range(cases)], **outcome, "lesion": 1 * lesion})


def concordance_of_the_lesion(frame, predictions):
    """What knowing the lesion would score on the test cases."""
    test = predictions.query("split == 'test'")
    lesion, time = frame.set_index("slide")["lesion"][test["id"]].to_numpy(), test["time"].to_numpy()
    pairs = (test["event"].to_numpy()[:, None] > 0) & (time[:, None] < time)
    return (0.5 + np.sign(lesion[:, None] - lesion) / 2)[pairs].mean()


def embedding_cohort(cases=120, seed=0):
    """The first feature carries the risk. The second study has times ten times as long."""
    rng = np.random.default_rng(seed)
    signal, stage, study = rng.standard_normal(cases), rng.integers(1, 4, cases), np.arange(cases) % 2
    failure = rng.exponential(np.exp(-1.5 * signal - 0.5 * stage)) * 10**study
    frame = pd.DataFrame(
        {"slide": [f"s{n}" for n in range(cases)], "time": failure, "event": 1 * (rng.random(cases) < 0.8)}
    )
    for name, own in zip(frame["slide"], signal, strict=True):
        embedding(name, (rng.standard_normal((rng.integers(3, 10), 6)) + own * np.eye(6)[0] * 2).astype(np.float16))
    return frame.assign(stage=stage, study=np.array(["a", "b"])[study], signal=signal)
