"""Simulated studies that are not plain cohorts, all drawn from one population whose risks are known.

The column of the design is `v`, a name that says nothing. Each study draws its own size and unit of time.
"""

import numpy as np
import pandas as pd

from survcli.cohort import Remarks
from survcli.data.table.source import Table
from survcli.errors import InputError

LOG_HAZARD_RATIO = 0.5  # of the marker


def population(rng, patients, rate):
    """Return the patients, and the time of each one's event in the table's unit. `rate` is per year."""
    table = pd.DataFrame(
        {
            "age": rng.normal(62, 10, patients).round(),
            "sex": rng.choice(["F", "M"], patients),
            "marker": rng.normal(size=patients).round(2),
            "bmi": rng.normal(27, 4, patients).round(1),
        }
    )
    unit = rng.choice([1, 12, 365.25])
    failure = unit * rng.exponential(np.exp(-LOG_HAZARD_RATIO * table["marker"]) / rate)
    censoring = unit * rng.uniform(1, 12, patients)
    return table.assign(t=np.minimum(failure, censoring).round(3) + 0.001, e=1 * (failure <= censoring)), failure


def case_cohort(rng):
    table, share = population(rng, 5000, 0.006)[0], rng.uniform(0.04, 0.3)
    table["v"] = np.where(table["e"], 1, round(1 / share, 2))
    return table[(table["e"] == 1) | (rng.random(len(table)) < share)]


def stratified_case_cohort(rng):
    table = population(rng, 5000, 0.006)[0]
    share = np.where(table["e"], 1, np.where(table["age"] > 65, 0.25, 0.05))
    return table.assign(v=(1 / share).round())[rng.random(len(table)) < share]


def sampling_probabilities(rng):
    table = case_cohort(rng)
    return table.assign(v=1 / table["v"])


def subcohort_flag(rng):
    table = population(rng, 5000, 0.006)[0]
    drawn = rng.random(len(table)) < rng.uniform(0.05, 0.3)
    labels = [(1, 0), ("yes", "no"), ("a", None), (0, 1)][rng.integers(4)]
    return table.assign(v=np.where(drawn, *labels))[drawn | (table["e"] == 1)]


def nested_case_control(rng):
    table, controls = population(rng, 4000, 0.005)[0], rng.integers(1, 5)
    times, has_own_times, sets = table["t"].to_numpy(), rng.random() < 0.3, []
    for case in np.flatnonzero(table["e"]):
        at_risk = np.flatnonzero(times > times[case])
        rows = [case, *rng.choice(at_risk, min(controls, len(at_risk)), replace=False)]
        sets += [(row, case, times[row if has_own_times else case], 1 * (row == case)) for row in rows]
    rows, v, t, e = zip(*sets, strict=True)
    return table.iloc[list(rows)].assign(v=v, t=t, e=e)


def survey(rng):
    table = population(rng, 1000, 0.05)[0]
    weight = rng.lognormal(0, 0.7, 1000) * np.where(table["age"] > 65, 1, 4)
    if rng.random() < 0.5:
        return table.assign(v=(weight / weight.mean()).round(5))
    return table.assign(v=(5000 * weight).round(1), u=rng.integers(44, 59, 1000), z=rng.integers(1, 3, 1000))


def counts(rng):
    table = population(rng, 3000, 0.1)[0]
    years = np.ceil(12 * table["t"] / table["t"].max())
    table = table.assign(age=table["age"] > 65, marker=table["marker"] > 0, t=years)
    return table.groupby(["age", "sex", "marker", "t", "e"]).size().rename("v").reset_index()


def delayed_entry(rng):
    table = population(rng, rng.choice([300, 1500]), 0.2)[0]
    entry = (table["t"].median() * rng.exponential(rng.uniform(0.2, 1), len(table))).round(3)
    return table.assign(v=entry)[entry < table["t"]]


def interval_censored(rng):
    table, failure = population(rng, 400, 0.15)
    visits = table["t"].max() * np.cumsum(rng.uniform(0.05, 0.25, (400, 6)), 1).round(3)
    lower = np.where(visits < failure[:, None], visits, 0).max(1)
    upper = np.where(visits >= failure[:, None], visits, np.inf).min(1)
    e, upper = 1 * np.isfinite(upper), np.where(np.isfinite(upper), upper, lower if rng.random() < 0.5 else np.nan)
    return table.assign(t=upper, v=lower, e=e) if rng.random() < 0.5 else table.assign(t=lower, v=upper, e=e)


def landmarks(rng):
    table = population(rng, 300, 0.15)[0].assign(patient=range(300))
    step, stack = table["t"].max() / 12, []
    for number in range(rng.integers(2, 6)):
        start, end = number * step, (number + 4) * step
        rows = table[table["t"] > start]
        marker = rows["marker"] + rng.normal(0, 0.2, len(rows)).round(2)
        event = rows["e"] * (rows["t"] <= end)
        stack.append(rows.assign(v=number, marker=marker, t=rows["t"].clip(upper=end), e=event))
    return pd.concat(stack)


def oversampled(rng):
    table = population(rng, 800, 0.03)[0].drop(columns="sex")
    cases = table[table["e"] == 1].to_numpy()
    scaled = cases[:, :4] / cases[:, :4].std(0)
    nearest = np.linalg.norm(scaled[:, None] - scaled, axis=2).argsort(1)[:, 1:6]
    first = rng.integers(len(cases), size=800 - 2 * len(cases))
    second = nearest[first, rng.integers(5, size=len(first))]
    made = cases[first] + rng.random((len(first), 1)) * (cases[second] - cases[first])
    return pd.concat([table, pd.DataFrame(made.round(3), columns=table.columns)])


def fixed_lifetime(rng):
    make = rng.integers(3, size=400)
    failure, censoring = 60 + 15 * make + rng.uniform(0, 10, 400), rng.uniform(1, 200, 400)
    table = population(rng, 400, 1)[0].assign(v=np.array(list("abc"))[make])
    return table.assign(t=np.minimum(failure, censoring).round(1), e=1 * (failure < censoring))


# What the question must name, and the only line that it may offer as its guess.
STUDIES = {
    case_cohort: ("data.weight=v", "data.weight=v"),
    stratified_case_cohort: ("data.weight=v", "data.weight=v"),
    sampling_probabilities: ("its inverse in data.weight", None),
    subcohort_flag: ("case-cohort", None),
    nested_case_control: ("nested case-control", "data.strata=v"),
    survey: ("data.weight=v", None),
    counts: ("data.weight=v", None),
    delayed_entry: ("data.entry=v", "data.entry=v"),
    interval_censored: ("interval-censored", "'data.interval=[v,t]'"),
    landmarks: ("landmarks", "'data.where=[v=0]'"),
    oversampled: ("SMOTE", None),
    fixed_lifetime: ("known from the start", None),
}


def verdict(study, seed):
    """Return "named", "unnamed" for another refusal, "misled" for a wrong line to paste, or "missed"."""
    table = study(np.random.default_rng(seed))
    table.sample(frac=1, random_state=0).to_csv("designed.csv", index=False)
    name, right = STUDIES[study]
    if study is interval_censored and (table["t"] < table["v"]).any():
        right = "'data.interval=[t,v]'"
    try:
        Table(path="designed.csv", time="t", event="e").load(Remarks())
    except InputError as error:
        guess = str(error).partition("If that is right, add: ")[2].partition("\n")[0]
        return "misled" if guess and guess != right else "named" if name in str(error) else "unnamed"
    return "missed"
