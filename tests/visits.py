"""A small simulated table of visits, and the settings that read it and train on it briefly."""

import numpy as np
import pandas as pd

FOLLOW_UP = ("data.time=time", "data.event=event")
BRIEF = ("model.hidden=[8]", "model.restarts=1", "trainer.max_epochs=8")


def registry(patients=80, seed=0):
    """A marker that drifts, and whose level carries the risk."""
    rng = np.random.default_rng(seed)
    level, time = rng.standard_normal(patients), rng.exponential(size=patients)
    frame = pd.DataFrame(
        (f"p{patient}", day, round(level[patient] + rng.normal(0, 0.3), 3), rng.choice(["a", "b"]))
        for patient in range(patients)
        for day in np.append(0, rng.integers(20, 200, 4).cumsum())
    ).set_axis(["id", "day", "marker", "kind"], axis=1)
    end = np.repeat(np.ceil(700 * time * np.exp(-1.5 * level)), 5)
    frame = frame.assign(time=np.minimum(end, 1500), event=1 * (end < 1500))
    frame.loc[rng.random(len(frame)) < 0.15, "marker"] = np.nan
    return frame[frame["day"] < frame["time"]].reset_index(drop=True)


def visits(frame, *outcome):
    frame.to_csv("visits.csv", index=False)
    outcome = outcome or (*FOLLOW_UP, "data.horizon=365")
    return "data=visits", "data.path=visits.csv", "data.id=id", "data.visit=day", *outcome
