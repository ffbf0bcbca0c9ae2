"""Large simulated cohorts of several kinds, on which the default model's design for large cohorts was chosen.

Each function returns the covariates and each patient's time to the event, in days. `table` censors them.
"""

import numpy as np
import pandas as pd

SCALE = 9000  # days, the mean time of a patient whose log hazard is 0


def normal(rng, rows, columns, correlation=0.0):
    """Standard normal columns, correlated within runs of five."""
    own = rng.standard_normal((rows, columns), np.float32)
    if not correlation:
        return own
    shared = rng.standard_normal((rows, columns // 5 + 1), np.float32).repeat(5, 1)[:, :columns]
    return (1 - correlation) ** 0.5 * own + correlation**0.5 * shared


def framed(x):
    return pd.DataFrame(x.round(3)).add_prefix("x")


def times(rng, log_hazard):
    return rng.exponential(SCALE / np.exp(log_hazard))


def registry(rng, rows, columns=50):
    """Ten linear effects, an interaction and a U shape, with blanks in ten columns."""
    x = normal(rng, rows, columns)
    log_hazard = x[:, :10] @ np.linspace(0.5, 0.05, 10) + 0.4 * x[:, 0] * x[:, 1] + 0.3 * (x[:, 2] ** 2 - 1)
    x[:, 5:15][rng.random((rows, 10)) < 0.05] = np.nan
    return framed(x), times(rng, log_hazard)


def clinical(rng, rows, columns=40):
    """Skewed laboratory values, thresholds, ten categories, and blanks that tell of the risk."""
    z = normal(rng, rows, columns - 10, 0.4)
    codes = [(levels * rng.random(rows) ** 2).astype(int) for levels in (2, 2, 2, 3, 4, 5, 8, 12, 20, 40)]
    log_hazard = 0.5 * z[:, 0] + 0.3 * z[:, 1] + 0.6 * (z[:, 6] > 0.8) + 0.4 * np.abs(z[:, 11]) + 0.3 * z[:, 16].clip(0)
    log_hazard += 0.4 * codes[0] + 0.3 * np.sin(codes[6]) + 0.25 * np.cos(2 * codes[9]) - 0.4 * codes[1] * z[:, 0] - 1
    blank = rng.random(z.shape) < 0.15 * (np.arange(z.shape[1]) % 3 == 1)
    log_hazard -= 0.4 * blank[:, 4]
    z[:, 1::2] = 10 * np.exp(z[:, 1::2])
    labels = {f"c{at}": pd.Categorical.from_codes(each, [f"L{n}" for n in range(40)]) for at, each in enumerate(codes)}
    return framed(np.where(blank, np.nan, z)).assign(**labels), times(rng, log_hazard)


def rare(rng, rows, columns=30):
    """About one patient in a hundred has the event."""
    x = normal(rng, rows, columns, 0.3)
    log_hazard = x[:, :24:3] @ np.linspace(0.5, 0.1, 8) + 0.3 * x[:, 0] * x[:, 6] + 0.2 * x[:, 12] ** 2 - 4.2
    return framed(x), times(rng, log_hazard)


def weak(rng, rows, columns=300):
    """Every column has a small effect, and half of them are skewed."""
    z = normal(rng, rows, columns, 0.3)
    log_hazard = z @ np.random.default_rng(0).normal(0, 0.6 / columns**0.5, columns)
    z[:, ::2] = np.exp(z[:, ::2])
    return framed(z), times(rng, log_hazard)


def sparse(rng, rows, columns=100):
    """Five linear effects among noise."""
    x = normal(rng, rows, columns, 0.5)
    return framed(x), times(rng, x[:, :35:7] @ [0.5, -0.4, 0.3, 0.2, -0.1])


def interactions(rng, rows, columns=40):
    """Products of columns that have no effect alone, a corner and a wave."""
    x = normal(rng, rows, columns)
    log_hazard = 0.6 * x[:, 0] * x[:, 1] - 0.5 * x[:, 2] * x[:, 3] + 0.4 * x[:, 4] * x[:, 5] * np.sign(x[:, 6])
    log_hazard += 1.0 * ((x[:, 7] > 0) & (x[:, 8] > 0.3)) + 0.5 * np.sin(2 * x[:, 9]) - 0.3
    return framed(x), times(rng, log_hazard)


def crossing(rng, rows, columns=15):
    """Two columns change the shape of a Weibull hazard, so that the curves cross."""
    x = normal(rng, rows, columns)
    shape = np.exp(0.8 * (x[:, 0] > 0) - 0.4 + 0.2 * x[:, 1])
    return framed(x), 3000 * (rng.exponential(size=rows) / np.exp(0.5 * x[:, 2] + 0.3 * x[:, 3] * x[:, 4])) ** (
        1 / shape
    )


def competing(rng, rows, columns=20):
    """Twenty sites with baselines of their own, and a second cause, whose times are in the column `other`."""
    x, site = normal(rng, rows, columns), rng.integers(20, size=rows)
    first = times(rng, 0.6 * x[:, 0] + 0.4 * x[:, 1] * x[:, 2] + 0.3 * np.abs(x[:, 3]) + np.sin(site) / 2 - 0.5)
    other = times(rng, 0.5 * x[:, 4] - 0.4 * x[:, 0] + 0.3 * x[:, 5] ** 2 - 0.5)
    return framed(x).assign(site=pd.Categorical(site.astype(str)), other=other), first


KINDS = {each.__name__: each for each in (registry, clinical, rare, weak, sparse, interactions, crossing, competing)}


def table(kind, rows, *columns, seed=0):
    """Return a cohort with `time`, `event` (2 for a competing one), and the `part` of each row."""
    rng = np.random.default_rng(seed)
    frame, true = KINDS[kind](rng, rows, *columns)
    ends = np.array([rng.uniform(300, 5000, rows), true, *([frame.pop("other")] if "other" in frame else [])])
    part = rng.choice(["train", "val", "test"], rows, p=[0.5, 0.15, 0.35])
    return frame.assign(time=np.ceil(ends.min(0)), event=ends.argmin(0), part=part)
