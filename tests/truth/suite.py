"""A study runs one analysis on many simulated cohorts, and its observations are judged against the truth.

A study declares the traits that it supports, and runs on every design that has no other. So a new kind of outcome
joins the suite as a `Design`, and a new analysis as a function under `@study`, in any module of this folder.
"""

import importlib
import pkgutil
import zlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.stats import binom

from survcli.findings import Claim
from tests.truth.cohorts import DESIGNS

CHANCE = 0.001  # A rate fails if it is outside its target by more than chance explains this often.
ENOUGH_SHARES = 10  # cohorts, to tell that intervals are too wide


class Rate(Enum):
    """The lowest and highest share of cohorts in which each kind of observation should be true."""

    COVERAGE = (0.92, 0.98)
    FALSE_CLAIM = (0.0, 0.05)
    POWER = (0.8, 1.0)


class Observation(NamedTuple):
    """What one cohort showed. Without a `rate`, the value is an error, whose mean must be within the `tolerance`."""

    name: str
    value: float
    rate: Rate | None = None
    tolerance: float = 0.0


def covers(name, lower, upper, truth):
    return Observation(name, lower <= truth <= upper, Rate.COVERAGE)


def cover(name, lower, upper, truth):
    """Observe the share of many intervals that cover, which must average 90 to 98%. Blank ones do not count."""
    return Observation(name, np.mean(((lower <= truth) & (truth <= upper))[~np.isnan(lower)]), Rate.COVERAGE, 0.02)


def falsely(claim, made):
    """Observe a claim where there is nothing to find. `made` is a `Section`, or whether the claim was made."""
    return Observation(claim, _is_made(claim, made), Rate.FALSE_CLAIM)


def rightly(claim, made):
    """Observe a claim where there is something to find."""
    return Observation(claim, _is_made(claim, made), Rate.POWER)


def error(name, estimate, truth, tolerance):
    return Observation(name, estimate - truth, None, tolerance)


def _is_made(claim, made):
    return claim in made.claims if hasattr(made, "claims") else bool(made)


@dataclass(frozen=True)
class Study:
    observe: Callable  # (design, seed) yields the observations of one cohort
    supports: frozenset
    needs: frozenset
    claims: frozenset[Claim]  # those that it observes where there is nothing to find
    cohorts: int  # of each design, in the full suite
    quick: int  # in `make test`
    slow: int  # in `make test-slow`

    @property
    def name(self):
        return self.observe.__name__

    @property
    def designs(self):
        return [design for design in DESIGNS if self.needs <= design.traits <= self.supports]

    def run(self, design, cohorts):
        first = zlib.crc32(design.name.encode()) % 10**5 * 10**4  # designs do not share their luck
        observed = defaultdict(list)
        for seed in range(first, first + cohorts):
            for each in self.observe(design, seed):
                observed[each.name, each.rate, each.tolerance].append(each.value)
        return [Result(*key, np.array(values, float)) for key, values in observed.items()]


class Result(NamedTuple):
    name: str
    rate: Rate | None
    tolerance: float
    values: np.ndarray

    @property
    def holds(self):
        count = len(self.values)
        noise = 3 * self.values.std(ddof=1) / np.sqrt(count) if count > 1 else 0
        if self.rate is None:
            return abs(self.values.mean()) <= self.tolerance + noise
        (lowest, highest), times = self.rate.value, self.values.sum()
        if self.tolerance:  # Each value is itself a share. Most are 1, so a few cohorts can show no noise at all.
            is_too_wide = count >= ENOUGH_SHARES and self.values.mean() > highest + noise
            return self.values.mean() >= lowest - self.tolerance - noise and not is_too_wide
        return min(binom.cdf(times, count, lowest), binom.sf(times - 1, count, highest)) > CHANCE

    def __str__(self):
        if self.rate is None:
            return f"error of {self.name}: {self.values.mean():+.4f} (within {self.tolerance:g})"
        kind = self.rate.name.lower().replace("_", " ")
        return f"{kind}, {self.name}: {self.values.mean():.1%} of {len(self.values)}"


_studies = []


def study(supports=(), claims=(), *, needs=(), cohorts, quick=0, slow=0):
    """Add a function to the suite. It runs on the designs that have the traits it `needs`, and no unsupported one."""

    def add(observe):
        _studies.append(Study(observe, frozenset(supports), frozenset(needs), frozenset(claims), cohorts, quick, slow))
        return observe

    return add


def studies():
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if not module.name.startswith(("_", "test_")):
            importlib.import_module(f"{__package__}.{module.name}")
    return sorted(_studies, key=lambda each: (each.observe.__module__, each.name))
