"""This simulation has visits whose history matters, and survival curves that are known."""

import numpy as np
import pandas as pd

VISITS = 6  # one a year, from year 0
ONSET = 2  # the year of the third visit, before which nobody has the event
RATE = 0.15


def sloping_marker(patients, seed=0, competing_rate=0):
    """Return a table of visits, and each patient's true hazard by id.

    The hazard is constant from the onset, and rises with the slope of `marker`. Patients start at such different
    levels that one value says little about the slope. A competing cause, coded 2, has the same rate for everyone.
    """
    rng = np.random.default_rng(seed)
    slope, level, age = rng.standard_normal((3, patients))
    hazard = RATE * np.exp(slope + 0.5 * age)
    failure, censoring = rng.exponential(1 / hazard), rng.uniform(1, 10, patients)
    with np.errstate(divide="ignore"):
        ends = np.array([censoring, failure, rng.exponential(size=patients) / competing_rate])
    time = ONSET + ends.min(0)
    patient, year = np.nonzero(np.arange(VISITS) < time[:, None])
    frame = pd.DataFrame(
        {
            "id": [f"s{seed}p{number}" for number in patient],
            "day": year,
            "marker": 3 * level[patient] + slope[patient] * (year - ONSET) + rng.normal(0, 0.1, len(year)),
            "age": 60 + 10 * age[patient],
            "noise": rng.lognormal(size=len(year)),
            "time": time[patient],
            "event": ends.argmin(0)[patient],
        }
    )
    return frame, pd.Series(hazard[patient], frame["id"]).groupby("id").first()
