"""Is a column the study's design: a weight, a count, a time of entry, or a flag of the sampling?

Such a column can be tied to the outcome as a leak is, but leaving it out biases every risk.
"""

import re

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.data.table.audit.evidence import CLEAR, MAX_BANDS, Columns, rank_correlation, unlike_the_usual
from survcli.data.table.audit.verdicts import Leak, Reading, Verdict
from survcli.data.table.names import DEATH, mentions, named_like_endpoint

WEIGHT = re.compile(r"wei?gh?t|wgt|\bwt(?!1\b)|wt\d*\b|\b(s?ipt?c?|[psf])?w\d*\b|gewicht|poids|peso|ponder|expan")
BODY = re.compile(r"birth|body|tumou?r|loss|gain|change|specimen|\b(kg|g|lbs?)\b")
SAMPLING = re.compile(r"sampl|survey|svy|\bs?ipt?w\b|design|final|\b[ps] ?(w|wt|wgt|weight)\b")
SURVEY_UNIT = re.compile(r"psu|stra(t|\b)|\b(var)?str\b|clust|varunit")
SUBCOHORT = re.compile(r"sub ?co|sub ?sampl|sampled|selected|random|in sample|\bsc\b|case ?cohort|\bcch\b")
ENTRY_TIME = re.compile(r"entry|\benter\b|\bt?start\b|\bt0\b|trunc|eintritt|enrol|recruit|consent")
RATIOS = np.array([1, 7, 12, 24, 365.25 / 12, 365.25])  # between the units of time that one table may mix
FACTORS = np.unique([*RATIOS, *1 / RATIOS])
BODY_SPREAD = 0.45  # adults' body weights have a smaller standard deviation than this share of their mean
MAX_COLUMNS_OF_COUNTS = 12
IS_A_COHORT = "that the rows are a whole cohort, or a simple random sample of one"


def as_design(columns: Columns, name: str, leak: Leak | None) -> Leak | None:
    """Return the readings of a column as part of the design, if any fit. `leak` is its reading as a leak."""
    endpoints = [other for other, time in columns.other_times.items() if time.coincides]
    if named_like_endpoint(name):
        return None
    fitting, is_weighted = list[tuple[Reading, bool]](), columns.outcome.weight is not None
    numbers = np.nan_to_num(columns.numbers[name], nan=np.fmin.reduce(columns.numbers[name]))
    is_complete = name not in columns.categories and (columns.codes[name] >= 0).mean() > 0.9
    is_complete &= bool(0 <= numbers.min() < numbers.max())
    if leak and not is_weighted and not mentions(DEATH, name):
        fitting += _as_weight(columns, name, numbers) if is_complete and leak.is_status else []
        # Another endpoint's status looks like a flag too.
        fitting += [(each, is_named) for each, is_named in _as_subcohort(columns, name) if is_named or not endpoints]
    if leak and fitting:
        picked = [reading for reading, is_evident in fitting if is_evident][-1:]
        readings = picked or [reading for reading, _ in fitting]
        return Leak(Verdict.LIKELY if picked else Verdict.OPEN, leak.reason, readings=readings)
    if is_complete and columns.outcome.entry is None and (entry := _as_entry(columns, name, numbers)):
        return entry if name not in endpoints or entry.verdict == Verdict.LIKELY else None
    if is_complete and not is_weighted and not leak and (reason := _why_a_weight(columns, name, numbers)):
        return Leak(Verdict.OPEN, reason, readings=[_weight(name, is_by_outcome=False)], flatters=False)
    return None


def survey_units(columns: Columns, found: dict[str, Leak]) -> dict[str, Leak]:
    """Return the strata and the clusters of a survey. They are looked for only beside a weight, given or `found`."""
    if columns.outcome.weight is None and all(leak.flatters for leak in found.values()):
        return {}
    reason, meaning = "is named like a survey's stratum or cluster", "is one, and so no covariate"
    assumption = "that people were sampled one by one: if they were sampled in clusters, the intervals are too narrow"
    return {
        name: Leak(Verdict.LIKELY, reason, readings=[Reading(meaning, {"drop": [name]}, assumption)], flatters=False)
        for name in columns.numbers
        if name not in found and mentions(SURVEY_UNIT, name)
    }


def _weight(name: str, is_by_outcome: bool) -> Reading:
    return Reading("is a sampling weight, or a count of patients", {"weight": name}, IS_A_COHORT, is_by_outcome)


def _as_weight(columns: Columns, name: str, numbers: Floats) -> list[tuple[Reading, bool]]:
    """Read a column that tells the status as the weight of a sample that favours cases, and say if that is evident."""
    cases, others = numbers[columns.outcome.event], numbers[~columns.outcome.event]
    if numbers.min() == 0:
        return []
    if others.mean() > 1.5 * cases.mean():  # a status may be coded 1 and 2, but not 1 and 12.5
        is_evident = mentions(WEIGHT, name) or ((others % 1).any() and len(np.unique(cases)) <= MAX_BANDS)
        return [(_weight(name, is_by_outcome=True), bool(is_evident))]
    if numbers.max() == 1 and cases.mean() > 1.5 * others.mean():
        cure = "name a column of its inverse in data.weight"
        return [(Reading("is the chance of being sampled", cure, IS_A_COHORT, True), bool((cases == 1).all()))]
    return []


def _as_subcohort(columns: Columns, name: str) -> list[tuple[Reading, bool]]:
    """Read a column as a subcohort's flag, if it holds all the censored and few cases, and say if that is evident."""
    codes, event = columns.codes[name], columns.outcome.event
    is_named = any(mentions(SUBCOHORT, text) for text in [name, *columns.categories.get(name, [])[:3]])
    outside = unlike_the_usual(codes, ~event)
    if outside is None or codes.max() > 2 or outside[~event].any() or (codes[~event] < 0).any():
        return []
    if not is_named and not 0.5 <= outside[event].mean() < 1:
        return []
    cure = (
        "the sample needs weights. Make a column that is 1 for each case, and for the others 1 over the share of the "
        f"cohort that the subcohort is. Name it in data.weight, and list {name} in data.drop"
    )
    assumption = f"{IS_A_COHORT}. In a case-cohort sample without weights, even the hazard ratios are biased"
    return [(Reading("marks the subcohort of a case-cohort sample", cure, assumption, True), is_named)]


def _as_entry(columns: Columns, name: str, numbers: Floats) -> Leak | None:
    """Read a column as the time of entry if it is always below the time, in some unit, though by chance it is not."""
    time, is_named = columns.outcome.time, mentions(ENTRY_TIME, name)
    crossings = (numbers > np.outer(FACTORS, time)).mean(1)
    factor = FACTORS[np.argmax(crossings <= np.where(FACTORS == 1, 0, 0.005))]  # a conversion is not exact
    entry, correlation = numbers / factor, rank_correlation(numbers, time)
    by_chance = np.searchsorted(np.sort(time), entry).sum() / len(time)
    is_clear = by_chance >= (CLEAR / 2 if is_named else CLEAR) + 10 * (entry > time).sum()
    comes_near = factor == 1 or (entry > 0.7 * time).mean() > 0.03
    if not is_clear or not comes_near or (entry < time).mean() < 0.8 or correlation > 0.9999:
        return None
    keys = {"entry": name} | ({} if factor == 1 else {"scale": [f"{name}=1/{factor:.8f}".rstrip("0").rstrip(".")]})
    meaning = "is when a patient came under observation (delayed entry)"
    assumption = "that each patient was observed from time zero: if it is their time of entry, the risks are too low"
    is_an_age = (entry > time / 2).mean() > 0.75 and correlation > 0.5 and np.quantile(entry, 0.01) > time.max() / 10
    verdict = Verdict.LIKELY if factor == 1 and (is_named or is_an_age) else Verdict.OPEN
    return Leak(verdict, "never exceeds the time", readings=[Reading(meaning, keys, assumption)])


def _why_a_weight(columns: Columns, name: str, numbers: Floats) -> str | None:
    """Return what suggests a weight or a count in a column that the outcome says nothing about."""
    is_named = mentions(WEIGHT, name) and not mentions(BODY, name)
    spread, is_positive = numbers.std() / numbers.mean(), (numbers > 0).mean() > 0.85
    if is_positive and is_named and (spread > BODY_SPREAD or mentions(SAMPLING, name) or numbers.mean() > 10**4):
        return f"is named like a weight, and runs from {numbers.min():,.8g} to {numbers.max():,.8g}"
    if is_positive and spread > 0.2 and abs(numbers.mean() - 1) < (0.1 if is_named else 1e-4):
        return "has a mean of 1, as standardised weights have"
    is_large = np.median(numbers) > 1000 and spread > BODY_SPREAD and (numbers % 1).any()
    has_clusters = any(columns.table[each].isin([1, 2, 3]).all() for each in columns.statuses if is_large)
    if is_positive and has_clusters and any(map(_numbers_strata, columns.numbers.values())):
        return "is large and uneven, as a survey's weight is, and other columns may number its strata and clusters"
    if columns.table.shape[1] <= MAX_COLUMNS_OF_COUNTS and numbers.min() >= 1 and not (numbers % 1).any():
        others = [codes for other, codes in columns.codes.items() if other != name]
        rows = pd.DataFrame(np.column_stack([*others, columns.outcome.time, columns.outcome.event]))
        if spread > BODY_SPREAD and not rows.duplicated().any():
            shuffled = rows.apply(np.random.default_rng(0).permutation)
            if shuffled.duplicated().sum() >= max(CLEAR / 2, len(rows) / 10):
                return "may count patients, since each combination of the other columns has just one row"
    return None


def _numbers_strata(numbers: Floats) -> bool:
    """Return whether a column is a run of whole numbers that are about equally common, and are no years or ages."""
    counts = pd.Series(numbers).value_counts()
    is_a_run = MAX_BANDS <= len(counts) == np.ptp(counts.index) + 1 and not 1900 < counts.index[0] < 2100
    return bool(is_a_run and counts.min() > max(counts.mean() / 2, CLEAR))
