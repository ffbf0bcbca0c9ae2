"""Simulated cohorts that are hard but honest, and faults to plant in them.

Each cohort draws its own size, event rate, unit of time and censoring. A planted column has a name that says nothing,
and the rows and the columns are shuffled, so the audit has only the values to go by.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from survcli.cohort import Remarks
from survcli.data.table.source import Table
from survcli.errors import InputError

UNITS = {"days": (1, 0), "weeks": (7, 0), "months": (30.44, 1), "whole months": (30.44, 0), "years": (365.25, 2)}


@dataclass
class Simulation:
    rng: np.random.Generator
    table: pd.DataFrame
    failure: np.ndarray  # in days, like the censoring
    censoring: np.ndarray
    unit: str

    def written(self, days, unit=None):
        length, digits = UNITS[unit or self.rng.choice(list(UNITS))]
        return (days / length).round(digits)

    def some(self, share, at_least=3):
        rows = len(self.table)
        return np.isin(np.arange(rows), self.rng.choice(rows, max(at_least, int(share * rows)), replace=False))

    @property
    def days(self):
        return np.minimum(self.failure, self.censoring)


def honest(seed, patients=None):
    rng = np.random.default_rng(seed)
    n = patients or int(rng.choice([100, 300, 1000, 3000]))
    accrual, close = rng.uniform(0, 6 * 365, n), rng.uniform(7, 12) * 365
    table = pd.DataFrame(
        {
            "age": rng.normal(65, 11, n).clip(18, 99).round(),
            "sex": rng.choice(["F", "M"], n),
            "stage": rng.choice(["I", "II", "III", "IV"], n),
            "metastasis": 1 * (rng.random(n) < 0.15),
            "ecog": rng.choice(5, n, p=[0.4, 0.3, 0.2, 0.08, 0.02]),
            "nodes": rng.negative_binomial(0.4, 0.15, n),
            "psa": np.exp(rng.normal(2, 1.5, n)).round(1),
            "creatinine": np.exp(rng.normal(4.4, 0.3, n)).round(),
            "weight_change": rng.normal(-1, 3, n).round(),
            "dose": np.where(rng.random(n) < 0.5, 0, rng.integers(50, 71, n)),
            "year": 2005 + accrual // 365,
            "months_since_diagnosis": rng.exponential(20, n).round(),
            "prior_relapse": 1 * (rng.random(n) < 0.3),
        }
    )
    untested = rng.random(n) < 0.2
    risk = 0.03 * (table["age"] - 65) + 0.4 * table["ecog"] + 2 * table["metastasis"] + 0.3 * np.log1p(table["psa"])
    risk += 0.7 * table["prior_relapse"] - 0.02 * table["months_since_diagnosis"] + 0.7 * untested
    risk = (risk - risk.mean()).to_numpy()
    shape = rng.uniform(0.7, 1.6)
    failure = np.ceil(365 * np.exp(rng.uniform(0.5, 2.7)) * (rng.exponential(size=n) * np.exp(-risk)) ** (1 / shape))
    ending = close - accrual if rng.random() < 0.7 else np.full(n, 5 * 365.0)
    censoring = np.ceil(np.minimum(ending, rng.exponential(rng.choice([8, 40]) * 365, n)))
    simulation = Simulation(rng, table, failure, censoring, rng.choice(list(UNITS)))
    table["psa"] = table["psa"].mask(untested)
    table["t"], table["e"] = simulation.written(simulation.days, simulation.unit), 1 * (failure <= censoring)
    return simulation


def _earlier_endpoint(s):
    """The day of a progression, which some patients never have. A death without one counts as the event."""
    progression = np.ceil(s.failure * np.where(s.rng.random(len(s.table)) < 0.7, s.rng.beta(2, 2, len(s.table)), 1))
    return np.minimum(progression, s.censoring), 1 * (progression <= s.censoring)


def earlier_endpoint(s):
    days, status = _earlier_endpoint(s)
    return s.table.assign(v1=s.written(days), v2=status)


def later_endpoint(s):
    days, status = _earlier_endpoint(s)
    return s.table.assign(t=s.written(days, s.unit), e=status, v1=s.written(s.days), v2=s.table["e"])


def time_of_a_complication(s):
    day = np.ceil(s.rng.exponential(np.median(s.days), len(s.table)))
    return s.table.assign(v1=np.where(day < s.days, s.written(day), np.nan))


def age_at_the_end(s):
    return s.table.assign(v1=np.floor(s.table["age"] + s.rng.random(len(s.table)) + s.days / 365.25))


def cause_of_death(s):
    told = (s.table["e"] == 1) & s.some(0.8)
    return s.table.assign(v1=np.where(told, s.rng.choice(["C50", "I21", "J18"], len(told)), None))


def death_from_the_disease(s):
    return s.table.assign(v1=s.table["e"] * s.some(0.7))


def large_code(s):
    name = s.rng.choice(["age", "creatinine", "ecog", "nodes"])
    return s.table.assign(**{name: s.table[name].mask(s.some(0.03), s.rng.choice([999, 9999, 888]))})


def small_code(s):
    name, code = [("age", -1), ("ecog", 9), ("ecog", -3), ("nodes", -9), ("metastasis", 9)][s.rng.integers(5)]
    return s.table.assign(**{name: s.table[name].mask(s.some(0.03), code)})


def _named(s):
    return s.table.assign(v1=[f"K{number}" for number in s.rng.permutation(len(s.table))])


def copies(s):
    table = _named(s)
    return pd.concat([table, table[s.some(0.3)]])


def samples(s):
    table = _named(s)
    again = table[s.some(0.5)]
    return pd.concat([table, again.assign(creatinine=again["creatinine"] + s.rng.integers(-5, 6, len(again)))])


def intervals(s):
    table = _named(s)
    cut = (table["t"] * s.rng.uniform(0.1, 0.9, len(table))).round(UNITS[s.unit][1])
    cut = cut.where(s.some(0.6) & (cut < table["t"]), 0)
    return pd.concat([table.assign(v2=0, t=cut, e=0)[cut > 0], table.assign(v2=cut)])


def stacked_endpoints(s):
    table, (days, status) = _named(s), _earlier_endpoint(s)
    return pd.concat([table.assign(v2="a"), table.assign(v2="b", t=s.written(days, s.unit), e=status)])


COLUMN_FAULTS = earlier_endpoint, later_endpoint, time_of_a_complication, age_at_the_end, cause_of_death
COLUMN_FAULTS += (death_from_the_disease,)
CODE_FAULTS = large_code, small_code
ROW_FAULTS = copies, samples, intervals, stacked_endpoints
FAULTS = COLUMN_FAULTS + CODE_FAULTS + ROW_FAULTS


def verdict(simulation, fault=None):
    """Return "right", "asked" or "wrong". For an honest cohort, anything but "right" is a false alarm."""
    table = fault(simulation) if fault else simulation.table
    table = table.sample(frac=1, random_state=0).sample(frac=1, axis=1, random_state=simulation.rng.integers(99))
    table.to_csv("planted.csv", index=False)
    try:
        cohort = Table(path="planted.csv", time="t", event="e").load(Remarks())
    except InputError as error:
        if fault in COLUMN_FAULTS:  # the question must be about all that was planted
            return "asked" if all(f'"{name}"' in str(error) for name in table.filter(regex=r"^v\d")) else "wrong"
        return "asked"
    is_right = set(cohort.covariates) == set(simulation.table) - {"t", "e"} and len(cohort) == len(simulation.table)
    return "right" if is_right and fault not in CODE_FAULTS else "wrong"
