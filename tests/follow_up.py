"""Simulated cohorts with competing risks, delayed entry or changing covariates, and their true curves."""

import numpy as np
import pandas as pd

COVARIATES = [f"x{number}" for number in range(1, 7)]
SHAPES = np.array([1.4, 0.9])  # of the two causes' Weibull hazards


def covariates(rows, rng):
    return pd.DataFrame(rng.standard_normal((rows, len(COVARIATES))), columns=COVARIATES)


def cause_rates(table):
    """The cumulative hazard of cause k is rate k × t ^ shape k. Neither log rate is linear."""
    x1, x2, x3, x4 = (table[name].to_numpy() for name in COVARIATES[:4])
    first = -3.0 + 0.5 * x1 + 0.6 * x2 * x3 + 0.8 * (np.abs(x4) - 0.8)
    second = -2.4 + 0.7 * np.sin(1.5 * x1) + 0.4 * x2
    return np.exp([first, second])


def two_causes(rows, seed):
    rng = np.random.default_rng(seed)
    table = covariates(rows, rng)
    failures = (rng.exponential(size=(2, rows)) / cause_rates(table)) ** (1 / SHAPES[:, None])
    latent = np.vstack([rng.uniform(1, 14, rows), failures])
    return table.assign(time=latent.min(0), event=latent.argmin(0))


def true_incidence(table, time):
    """The cumulative incidence of each cause, [2, rows], by the midpoint rule."""
    edges = time * np.linspace(0, 1, 401) ** 2
    hazards = cause_rates(table)[..., None] * edges ** SHAPES[:, None, None]
    free = np.exp(-(hazards[..., 1:] + hazards[..., :-1]).sum(0) / 2)
    return (free * np.diff(hazards)).sum(2)


def true_survival(table, age):
    """Survival from the age of 50, under a Gompertz hazard."""
    return np.exp(-_gompertz_rate(table) * np.expm1(0.09 * (age - 50)))


def left_truncated(rows, seed):
    """People enter between 50 and 80 if they are still alive, and are followed for up to 15 years."""
    rng = np.random.default_rng(seed)
    table = covariates(4 * rows, rng)
    death = 50 + np.log1p(rng.exponential(size=len(table)) / _gompertz_rate(table)) / 0.09
    entry = np.maximum(rng.uniform(45, 80, len(table)), 50)
    end = entry + rng.uniform(5, 15, len(table))
    return table.assign(entry=entry, time=np.minimum(death, end), event=1 * (death <= end))[death > entry][:rows]


def start_stop(rows, seed):
    """Each patient has up to ten intervals of whole days, and the first two covariates change at each."""
    rng = np.random.default_rng(seed)
    patient = np.repeat(np.arange(rows // 4), 10)
    table = covariates(rows // 4, rng).iloc[patient].reset_index(drop=True)
    table[COVARIATES[:2]] += rng.standard_normal((len(table), 2))
    length = rng.integers(30, 400, len(table))
    failure = np.ceil(rng.exponential(4000 / np.exp(0.5 * table["x1"] - 0.3 * table["x3"])))
    entry, event = pd.Series(length).groupby(patient).cumsum() - length, 1 * (failure <= length)
    table = table.assign(id=patient, entry=entry, time=entry + np.minimum(length, failure), event=event)
    return table[table.groupby("id")["event"].cumsum() == event][:rows]


def _gompertz_rate(table):
    return 0.06 * np.exp(0.6 * table["x1"] + 0.8 * (table["x2"].abs() - 0.8)).to_numpy()
