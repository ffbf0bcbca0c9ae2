"""Simulated cohorts of every kind of outcome, whose true probabilities are known."""

from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np
import pandas as pd

from survcli.cohort import Cohort
from survcli.data.table.predictions import incidence_columns, survival_columns
from survcli.outcomes import Outcome
from tests.support import saved

TIMES = np.array([2.0, 5.0])
COVARIATES = ["x1", "x2", "x3"]
COEFFICIENTS = np.array([0.7, -0.5, 0.0])
SITES = {"a": 0.5, "b": 1.0, "c": 2.0}  # each multiplies the baseline hazard
SCALE = 8.0
SAMPLED = 0.4  # the share of patients without an event whom a weighted cohort keeps


class Trait(Enum):
    CROSSING = auto()  # x2 decides whether the hazard rises or falls
    COMPETING = auto()
    ENTRY = auto()
    WEIGHTS = auto()
    STRATA = auto()
    TIES = auto()  # times are whole years
    DEPENDENT_CENSORING = auto()  # the sickest drop out first
    FOLDS = auto()
    INTERVALS = auto()  # an event is found at the next visit, and visits are one to three years apart
    ONE_VISIT = auto()  # current-status data


INTERVALS = frozenset({Trait.INTERVALS, Trait.ONE_VISIT})
EVERY_TRAIT = frozenset(Trait) - INTERVALS  # of exact times


@dataclass(frozen=True)
class Design:
    name: str
    traits: frozenset[Trait] = frozenset()
    shape: float = 1.0  # below 1, the event's hazard falls with time

    def __contains__(self, trait):
        return trait in self.traits

    def patients(self, size, seed):
        """Draw covariates. x3 has no effect."""
        rng = np.random.default_rng([seed, 0])
        patients = pd.DataFrame(rng.standard_normal((size, 3)), columns=COVARIATES)
        return patients.assign(site=rng.choice(list(SITES), size)) if Trait.STRATA in self else patients

    def log_hazard(self, patients, effect=1.0):
        """Return the linear predictor. An `effect` of 0 leaves nothing to find."""
        return effect * patients[COVARIATES].to_numpy() @ COEFFICIENTS

    def probabilities(self, patients, times=TIMES, effect=1.0, survived=None):
        """Return the true probability of the event by each time, [patients, times], counted from any time survived."""
        rate, shape, other = (each[:, None, None] for each in self._hazards(patients, effect))
        now = 0 if survived is None else survived[:, None, None]
        before = rate * (now / SCALE) ** shape
        hazard = rate * ((now + times[:, None]) / SCALE) ** shape - before
        if Trait.COMPETING not in self:
            return -np.expm1(-hazard[..., 0])
        nodes, weights = np.polynomial.legendre.leggauss(24)
        shares = (nodes + 1) / 2  # of the hazard at the horizon
        waited = SCALE * ((before + hazard * shares) / rate) ** (1 / shape) - now
        free = np.exp(-hazard * shares - other * waited)
        return hazard[..., 0] * (free @ weights) / 2

    def lifetimes(self, patients, seed, effect=1.0):
        """Add `time` and `event`, as they would be without censoring. The competing event is 2."""
        rng = np.random.default_rng([seed, 1])
        rate, shape, other = self._hazards(patients, effect)
        time, event = SCALE * (rng.exponential(size=len(patients)) / rate) ** (1 / shape), np.ones(len(patients), int)
        if Trait.COMPETING in self:
            competing = rng.exponential(1 / other)
            time, event = np.minimum(time, competing), np.where(competing < time, 2, 1)
        return patients.assign(time=np.ceil(time) if Trait.TIES in self else time, event=event)

    def observed(self, lifetimes, seed):
        """Return the rows that a study would see, after censoring, late entry and sampling."""
        rng, size = np.random.default_rng([seed, 2]), len(lifetimes)
        haste = np.exp(0.8 * lifetimes["x1"]) if Trait.DEPENDENT_CENSORING in self else 1
        censoring = np.minimum(rng.exponential(10, size) / haste, rng.uniform(6, 12, size))
        censoring = np.ceil(censoring) if Trait.TIES in self else censoring
        rows = lifetimes.assign(
            time=np.minimum(lifetimes["time"], censoring), event=lifetimes["event"] * (lifetimes["time"] <= censoring)
        )
        is_seen = np.ones(size, bool)
        if Trait.ENTRY in self:
            rows["entry"] = np.maximum(0, rng.uniform(-1, 3, size))
            is_seen &= rows["entry"] < rows["time"]
        if Trait.INTERVALS in self:
            rows = self._at_visits(rows.assign(time=lifetimes["time"]), censoring, rng)
            is_seen &= rows.get("entry", 0) < rows["time"]
        if Trait.WEIGHTS in self:
            rows["weight"] = np.where(rows["event"] == 1, 1, 1 / SAMPLED)
            is_seen &= rng.random(size) < 1 / rows["weight"]
        return rows[is_seen].reset_index(drop=True)

    def _at_visits(self, rows, censoring, rng):
        start, time = np.zeros((len(rows), 1)) + rows.filter(["entry"]).to_numpy().sum(1)[:, None], rows[["time"]]
        gaps = rng.uniform(1, 3, (len(rows), 12))
        if Trait.ONE_VISIT in self:
            gaps, censoring = rng.uniform(0.5, 9, (len(rows), 1)), np.full(len(rows), np.inf)
        visits = start + gaps.cumsum(1)
        was_made, is_free = visits <= np.asarray(censoring)[:, None], visits < time.to_numpy()
        free = np.where(was_made & is_free, visits, start).max(1)
        found = np.where(was_made & ~is_free, visits, np.inf).min(1)
        return rows.assign(last_free=free, time=np.where(found < np.inf, found, free), event=1 * (found < np.inf))

    def cohort(self, size, seed, effect=1.0):
        """Return a table as a user would bring it. Entry and sampling leave fewer rows than `size`."""
        return self.observed(self.lifetimes(self.patients(size, seed), seed, effect), seed)

    def keys(self, cohort):
        """Save the table, and return the keys that read and split it."""
        keys = {
            Trait.COMPETING: "data.event_value=1",
            Trait.ENTRY: "data.entry=entry",
            Trait.WEIGHTS: "data.weight=weight",
            Trait.STRATA: "data.strata=site",
            Trait.FOLDS: "split=kfold",
        }
        times = f"evaluation.times=[{','.join(map(str, TIMES))}]"
        source = saved(cohort)
        if Trait.INTERVALS in self:
            bounds = {"left": cohort["last_free"], "right": cohort["time"].where(cohort["event"] == 1)}
            table = cohort.drop(columns=["time", "event", "last_free"]).assign(**bounds)
            source = *saved(table)[:2], "data.interval=[left,right]"
        return *source, times, *(key for trait, key in keys.items() if trait in self)

    def as_cohort(self, table):
        """Return the table as a model takes it, without the reading and the audit."""
        rows, covariates = self.predictions(table, np.zeros((len(table), 2))), table[COVARIATES]
        if Trait.STRATA not in self:
            return Cohort(table.index, covariates, Outcome.from_frame(rows))
        covariates = covariates.assign(site=table["site"].astype("category"))
        return Cohort(table.index, covariates, Outcome.from_frame(rows), "site")

    def predictions(self, cohort, probabilities):
        """Return these probabilities of the event by the `TIMES`, as a table of predictions for test patients."""
        rows = cohort.drop(columns=COVARIATES).rename(columns={"site": "stratum"})
        rows = rows.assign(id=rows.index, split="test", event=1 * (cohort["event"] == 1), risk=probabilities[:, -1])
        if Trait.COMPETING in self:
            rows["competing"] = pd.Categorical(np.where(cohort["event"] == 2, "2", None))
            rows[incidence_columns(TIMES)] = probabilities
        else:
            rows[survival_columns(TIMES)] = 1 - probabilities
        return rows.assign(fold=rows.index % 5 + 1) if Trait.FOLDS in self else rows

    def _hazards(self, patients, effect):
        """Return the Weibull rate and shape of the event, and the constant hazard of the competing one."""
        rate = np.exp(self.log_hazard(patients, effect))
        if Trait.STRATA in self:
            rate = rate * patients["site"].map(SITES).to_numpy(float)
        x1, x2 = patients["x1"].to_numpy(), patients["x2"].to_numpy()
        shape = np.exp(0.7 * effect * np.tanh(x2)) if Trait.CROSSING in self else np.full(len(patients), 1.0)
        return rate, self.shape * shape, 0.08 * np.exp(effect * (0.6 * x1 + 0.4 * x2))


@dataclass(frozen=True)
class TrueModel:
    """It predicts a design's true curves, with the effects multiplied by `slope` and the hazard by `factor`."""

    design: Design
    slope: float = 1.0
    factor: float = 1.0
    patients: pd.DataFrame | None = None

    def predict(self, cohort):
        return replace(self, patients=cohort.covariates)

    @property
    def risk(self):
        return self.incidence(TIMES)[0, :, -1]

    def survival(self, times):
        return (1 - self.design.probabilities(self.patients, times, self.slope)) ** self.factor

    def incidence(self, times):
        return 1 - self.survival(times)[None]


def _design(name, *traits):
    return Design(name, frozenset(traits))


DESIGNS = [
    _design("plain"),
    _design("crossing hazards", Trait.CROSSING),
    _design("competing risks", Trait.COMPETING),
    _design("delayed entry", Trait.ENTRY),
    _design("weights", Trait.WEIGHTS),
    _design("strata", Trait.STRATA),
    _design("heavy ties", Trait.TIES),
    _design("dependent censoring", Trait.DEPENDENT_CENSORING),
    _design("folds", Trait.FOLDS),
    _design("several at once", Trait.COMPETING, Trait.WEIGHTS, Trait.TIES, Trait.DEPENDENT_CENSORING),
    _design("intervals", Trait.INTERVALS),
    _design("current status", Trait.INTERVALS, Trait.ONE_VISIT),
    _design("intervals with crossing hazards", Trait.INTERVALS, Trait.CROSSING),
    _design("intervals with weights", Trait.INTERVALS, Trait.WEIGHTS),
    _design("intervals with delayed entry", Trait.INTERVALS, Trait.ENTRY),
    _design("intervals with folds", Trait.INTERVALS, Trait.FOLDS),
]
