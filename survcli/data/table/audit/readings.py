"""What a column that is tied to the outcome may be, and what is then done: leave it out, ask, or keep it with an alert.

Such a column may be the study's design: a weight, a count, a time of entry, or a flag of the sampling or the censoring.
Leaving that out biases every risk. So each `_as_` function yields one reading of a column, if the evidence allows it.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.cohort import Cohort, Remarks
from survcli.data.table.audit.evidence import CLEAR, FACTORS, MAX_BANDS, SLACK, Evidence, rank_correlation, ranks
from survcli.data.table.labels import label_of
from survcli.data.table.names import DEATH, mentions, named_like_endpoint
from survcli.data.table.questions import Problems, Question
from survcli.data.table.statuses import NEEDS_BOUNDS
from survcli.errors import listing
from survcli.findings import Circumstance

IS_A_COHORT = "that the rows are a whole cohort, or a simple random sample of one"
FAVOURS_NO_CASES = f"{IS_A_COHORT}. If cases were favoured, then without weights even the hazard ratios are biased"
EXACT_TIMES = "that every event has its exact time"

WEIGHT = re.compile(
    r"wei?gh?t|wgt|(?<!gro)wt(?!1\b)|\b(s?ipt?c?|[psf])?w\d*\b|gewicht|poids|peso|\bpond|expansi|fexp|raking"
)
BODY = re.compile(r"birth|body|tumou?r|loss|gain|change|specimen|\b(kg|g|lbs?)\b")
SAMPLING = re.compile(r"sampl|survey|svy|\bs?ipt?w\b|design|final|\b[ps] ?(w|wt|wgt|weight)\b")
COUNT = re.compile(r"^(n|count|freq|frequency|anzahl|(n|num|number|no)( of)? ?(patients|subjects|people|persons|obs))$")
STRATUM = re.compile(r"stra(t|\b)|\b(var)?str\b")
CLUSTER = re.compile(r"psu\b|clust|varunit|sampling unit")
SUBCOHORT = re.compile(r"sub ?co|sub ?sampl|sampled|selected|random|in sample|\bsc\b|case ?cohort|\bcch\b")
CASE = re.compile(r"^cases?$")
ENTRY_TIME = re.compile(r"entry|\benter\b|\bt?start\b|\bt0\b|trunc|eintritt|enrol|recruit|consent")
OTHER_CENSORING = re.compile(r"\b(left|l|interval) ?cens|\bl?lo[dq]\b|^(left|interval)$")
BODY_SPREAD = 0.45  # adults' body weights have a smaller standard deviation than this share of their mean
MAX_COLUMNS_OF_COUNTS = 12
IS_A_WEIGHT = "is a sampling weight, or a count of patients"


class Verdict(Enum):
    RESTATED = auto()  # ask, since it is the outcome itself and the keys may name the wrong columns
    EVIDENT = auto()  # leave it out
    DOUBTFUL = auto()  # ask whether to leave it out
    ODD = auto()  # keep it, and say what is odd
    LIKELY = auto()  # ask, with its first reading as the guess
    OPEN = auto()  # ask, with no guess


class Reading(NamedTuple):
    """One thing that a column may be, other than a covariate or a leak."""

    evidence: str  # completes 'Column "x" ...'
    meaning: str  # completes "If it ..."
    cure: Mapping[str, Any] | str  # the keys of `data` that say so, or else what to do
    assumption: str  # what an analysis without the column takes for granted
    is_evident: bool = False  # whether the evidence picks it


@dataclass(frozen=True)
class Leak:
    verdict: Verdict
    reason: str  # completes 'Column "x" ...'
    is_status: bool = False  # whether one of its values implies the event, or its absence
    readings: Sequence[Reading] = ()
    flatters: bool = True  # whether it would flatter the scores as a covariate, which a survey's weight does not


Leaks = dict[str, Leak]  # by column
ONLY_FOR_SURVIVORS = Leak(Verdict.DOUBTFUL, "is filled only for patients who were followed for some time")


def without_leaks(
    cohort: Cohort, leaks: Leaks, forced: Collection[str], problems: Problems, remarks: Remarks
) -> Cohort:
    """Leave out the evident leaks and ask about the others. The conclusion names any that was `forced` in.

    For a column that is no covariate but may be the design, the conclusion says what ignoring it assumes.
    """
    told = {name: f'"{name}" {leak.reason}' for name, leak in leaks.items()}
    used = {*cohort.covariates, *forced}
    ignored = {name: leak for name, leak in leaks.items() if leak.readings and name not in used}
    for assumption in dict.fromkeys(leak.readings[0].assumption for leak in ignored.values()):
        found = listing(told[name] for name, leak in ignored.items() if leak.readings[0].assumption == assumption)
        remarks.alert(f"Not used, though it may be the design: {found}. That assumes {assumption}.")
    # Keeping the mark of a sample as a covariate does not make the rows a cohort.
    marks = [leak for name, leak in leaks.items() if name in ignored or name in cohort.covariates]
    if any(
        reading.is_evident and reading.assumption == FAVOURS_NO_CASES for leak in marks for reading in leak.readings
    ):
        cohort = as_sampled(cohort)
    leaks = {name: leak for name, leak in leaks.items() if name in cohort.covariates}

    def free(*verdicts: Verdict) -> list[str]:
        return [name for name, leak in leaks.items() if name not in forced and leak.verdict in verdicts]

    flattering = [name for name, leak in leaks.items() if leak.flatters and leak.verdict != Verdict.ODD]
    if kept := [told[name] for name in flattering if name in forced]:
        doubt = "These covariates were kept as asked, but may be part of the outcome and flatter every score"
        remarks.alert(f"{doubt}: {listing(kept)}.", Circumstance.KEPT_LEAK)
    if odd := free(Verdict.ODD):
        remarks.alert(f"Check that these are known when follow-up starts: {listing(map(told.get, odd))}.")
    problems += [question_about(name, leaks[name]) for name in free(Verdict.LIKELY, Verdict.OPEN)]
    evident = free(Verdict.EVIDENT)
    if asked := free(Verdict.RESTATED, Verdict.DOUBTFUL):
        found = listing(map(told.get, asked + evident), 20)
        text = f"some covariates seem to be part of the outcome: {found}.\nA covariate must be known when "
        problems.append(Question(f"{text}follow-up starts.", trust=asked, drop=asked + evident))
    if not evident:
        return cohort
    remarks.alert(f"Left out as part of the outcome: {listing(map(told.get, evident))}.")
    remarks.left_out |= {name: leaks[name].reason for name in evident}
    return replace(cohort, covariates=cohort.covariates.drop(columns=evident))


def question_about(name: str, leak: Leak) -> Question:
    """List each reading of a column with its line."""
    options = {f"it {reading.meaning}": reading.cure for reading in leak.readings}
    if leak.flatters:
        options["it is known only after follow-up starts"] = {"drop": [name]}
    if not leak.readings:
        options["it is known from the start, and is only that strong"] = {"trust": [name]}
    guess = leak.readings[0].cure if leak.verdict == Verdict.LIKELY else {}
    keys = {} if isinstance(guess, str) else guess
    return Question(f'column "{name}" {leak.reason}.', [name], options, **keys)


def as_sampled(cohort: Cohort) -> Cohort:
    """Mark the rows as chosen by their outcome, so that they get no absolute risks."""
    return replace(cohort, observed=replace(cohort.stratified_by(None), outcome_sampled=np.ones(len(cohort), bool)))


def as_design(columns: Evidence, name: str, leak: Leak | None) -> Leak | None:
    """Return the readings of a column as part of the design, if any fit. `leak` is its reading as a leak."""
    is_unweighted = columns.outcome.weight is None
    by_outcome = [*_as_subcohort(columns, name, leak), *_as_weight(columns, name, leak)] if is_unweighted else []
    readings = [*by_outcome, *_as_censoring(columns, name, leak), *_as_landmark(columns, name)]
    readings = readings or list(_as_entry(columns, name))
    if readings:
        picked = [reading for reading in readings if reading.is_evident][:1]
        reason = leak.reason if leak and by_outcome else readings[0].evidence
        return Leak(Verdict.LIKELY if picked else Verdict.OPEN, reason, readings=picked or readings)
    if is_unweighted and (evidence := _why_a_weight(columns, name)):
        reading = Reading(evidence, IS_A_WEIGHT, {"weight": name}, IS_A_COHORT)
        return Leak(Verdict.OPEN, evidence, readings=[reading], flatters=leak is not None)
    return None


def survey_units(columns: Evidence, found: Leaks) -> Leaks:
    """Return a survey's strata, clusters and further weights. Their names count only beside a weight, or together."""
    names, weight = [name for name in columns.numbers if name not in found], columns.outcome.weight
    strata, clusters = ([name for name in names if mentions(each, name)] for each in (STRATUM, CLUSTER))
    has_weight = weight is not None or not all(leak.flatters for leak in found.values())
    if not has_weight and not (strata and clusters) and not any("psu" in name.lower() for name in clusters):
        return {}
    evidence = dict.fromkeys([*strata, *clusters], "is named like a survey's stratum or cluster")
    for name in filter(_is_named_weight, names if weight is not None else ()):
        if rank_correlation(columns.numbers[name], np.asarray(weight)) > 0.4 and _why_a_weight(columns, name):
            evidence[name] = "seems to be another weight of the survey"
    assumption = "that people were sampled one by one: if they were sampled in clusters, the intervals are too narrow"
    assumption += "" if has_weight else ". It also assumes that the survey needs no weights"
    units = {}
    for name, reason in evidence.items():
        cure = {"drop": [name]} if has_weight else f"name the survey's weight in data.weight, and drop {name}"
        reading = Reading(reason, "is one, and so no covariate", cure, assumption)
        units[name] = Leak(Verdict.LIKELY, reason, readings=[reading], flatters=False)
    return units


def _is_named_weight(name: str) -> bool:
    return mentions(WEIGHT, name) and not mentions(BODY, name)


def _as_subcohort(columns: Evidence, name: str, leak: Leak | None) -> Iterator[Reading]:
    """Read a column as the flag of a subcohort, if all the censored have one value and many cases have another."""
    codes, event = columns.codes[name], columns.outcome.event
    if codes.max() > 2 or len(np.unique(codes[~event])) != 1:
        return
    outside, is_named = codes != codes[~event][0], columns.mentions(SUBCOHORT, name)
    is_named |= bool(outside[event].all()) and columns.mentions(CASE, name) and name in columns.categories
    if not outside.any() or named_like_endpoint(name) or mentions(DEATH, name):
        return
    if not is_named and (outside[event].all() or codes[~event][0] < 0 or columns.endpoints):  # as a status may look
        return
    is_drawn = columns.is_pure(outside, events=True) and not columns.orders_the_events(outside.astype(float))
    is_drawn &= is_named or bool(outside.sum() >= 3 * CLEAR)  # in a small group, early events need not show
    if is_drawn or (leak and (is_named or outside[event].mean() >= 0.5)):
        cure = (
            "the sample needs weights. Make a column that is 1 for each case, and for the others 1 over the share of "
            f"the cohort that was drawn. Name it in data.weight, and list {name} in data.drop"
        )
        evidence, meaning = "has a value that only cases have", "marks the subcohort of a case-cohort sample"
        # A weight that the cases in the subcohort share with its other members would count those cases many times.
        yield Reading(evidence, meaning, cure, FAVOURS_NO_CASES, is_named or _is_named_weight(name))


def _as_weight(columns: Evidence, name: str, leak: Leak | None) -> Iterator[Reading]:
    """Read a column that tells the status as the weight of a sample that favours cases, or as the weight's inverse."""
    numbers, event, is_named = columns.numbers[name], columns.outcome.event, _is_named_weight(name)
    is_endpoint = named_like_endpoint(name) or (mentions(DEATH, name) and not is_named)
    if name in columns.categories or is_endpoint or event.all() or not event.any() or not np.fmin.reduce(numbers) > 0:
        return
    cases, others, evidence = numbers[event], numbers[~event], "tells the cases from the others"
    if np.isnan(numbers).mean() > 0.1:
        if is_named and np.isnan(cases).all():
            cure = "give each case a weight of 1, and name the column in data.weight"
            yield Reading(evidence, "is a sampling weight", cure, FAVOURS_NO_CASES, is_evident=True)
        return
    cases, others, order = cases[cases > 0], others[others > 0], ranks(numbers)
    are_apart = order[~event].mean() - order[event].mean() > 0.45 * len(order)  # an area under the ROC curve of 0.95
    are_apart &= min(len(cases), len(others)) >= 2 * CLEAR and not columns.orders_the_events(numbers)
    if not (are_apart or (leak and leak.is_status)) or not len(cases) or not len(others):
        return
    if np.ptp(others) == 0 and others[0] in cases:  # it only marks a subcohort
        return
    if others.mean() > cases.mean():
        is_odd = (others % 1).any() and len(np.unique(cases)) <= MAX_BANDS  # a status may be 1 or 2, but not 1 or 12.5
        is_evident = bool((is_named or is_odd) and cases.max() < others.mean())
        yield Reading(evidence, IS_A_WEIGHT, {"weight": name}, FAVOURS_NO_CASES, is_evident)
    elif cases.max() in (1, 100):
        cure, is_evident = "name a column of its inverse in data.weight", bool((cases == 1).all())
        yield Reading(evidence, "is the chance of being sampled", cure, FAVOURS_NO_CASES, is_evident)


def _as_censoring(columns: Evidence, name: str, leak: Leak | None) -> Iterator[Reading]:
    """Read a column as saying that some times are only bounds. A side of the body is not tied to the outcome."""
    is_named = name in columns.statuses and columns.mentions(OTHER_CENSORING, name)
    if is_named and (leak or "cens" in name.lower()) and columns.outcome.last_free is None:
        evidence = "seems to mark left-censored or interval-censored times"
        yield Reading(evidence, "does", f"a{NEEDS_BOUNDS[1:-1]}", EXACT_TIMES, True)


def _as_landmark(columns: Evidence, name: str) -> Iterator[Reading]:
    """Read a column by its name as the landmark of a stacked table, where no id shows that patients repeat."""
    counts = columns.table[name].value_counts() if name.lower() == "lm" or "landmark" in name.lower() else ()
    if len(counts) > (2 if name.lower() == "lm" else 1) and name not in columns.categories:  # LM is an artery too
        first = label_of(np.nanmin(columns.numbers[name]))
        meaning, cure = "repeats those who are still at risk", {"where": [f"{name}={first}"]}
        yield Reading("is named like a landmark", meaning, cure, "that each row is a different patient")


def _as_entry(columns: Evidence, name: str) -> Iterator[Reading]:
    """Read a column as the time of entry if, in some unit, it is above the time far less often than by chance."""
    filled, is_named = columns.codes[name] >= 0, mentions(ENTRY_TIME, name)
    numbers, time = columns.numbers[name][filled], columns.outcome.time[filled]
    least_filled = 0.1 if is_named else 0.99 if named_like_endpoint(name) else 0.75  # a blank may mean no event
    if columns.outcome.entry is not None or name in columns.categories or filled.mean() < least_filled:
        return
    entries, correlation = numbers / FACTORS[:, None], rank_correlation(numbers, time)
    earliest = entries / np.where(FACTORS == 1, 1, 1 + SLACK)[:, None]  # a conversion is not exact
    crossings, by_chance = (earliest > time).sum(1), np.searchsorted(np.sort(time), earliest).sum(1) / len(time)
    fits = by_chance >= (CLEAR / 3 + 2 * crossings if is_named else 2 * CLEAR / 3 + 5 * crossings)
    comes_near = (entries > 0.7 * time).mean(1) > 0.03
    is_clear = by_chance >= CLEAR + 10 * crossings  # as it must be, where many units are tried
    fits &= np.where(FACTORS == 1, comes_near | is_named | (crossings == 0), comes_near & is_clear)
    if not fits.any() or numbers.min() < 0 or correlation > 0.9999:
        return
    unit = np.argmax(fits * np.where(FACTORS == 1, len(time), by_chance))
    entry, factor = entries[unit], FACTORS[unit]
    is_an_age = (entry > time / 2).mean() > 0.75 and correlation > 0.5 and np.quantile(entry, 0.01) > time.max() / 10
    is_evident = bool(factor == 1 and (is_named or is_an_age) and filled.mean() > 0.95)
    if (entry < time).mean() < (0.5 if is_evident else 0.8) or (name in columns.endpoints and not is_evident):
        return
    keys = {"entry": name} | ({} if factor == 1 else {"scale": [f"{name}=1/{factor:.8f}".rstrip("0").rstrip(".")]})
    evidence = f"{'hardly ever' if crossings[unit] else 'never'} exceeds the time"
    assumption = "that each patient was observed from time zero: if it is their time of entry, the risks are too low"
    yield Reading(evidence, "is when a patient came under observation (delayed entry)", keys, assumption, is_evident)


def _why_a_weight(columns: Evidence, name: str) -> str | None:
    """Return what suggests a weight or a count in a column, whatever the outcome says about it."""
    numbers, is_named = columns.numbers[name][columns.codes[name] >= 0], _is_named_weight(name)
    if name in columns.categories or len(numbers) <= 0.9 * len(columns.table) or not 0 <= numbers.min() < numbers.max():
        return None
    is_uneven, is_whole = numbers.std() > BODY_SPREAD * numbers.mean(), not (numbers % 1).any()
    if is_whole and is_uneven and columns.table.shape[1] <= MAX_COLUMNS_OF_COUNTS:
        others = [codes for other, codes in columns.codes.items() if other != name]
        rows = pd.DataFrame(np.column_stack([*others, columns.outcome.time, columns.outcome.event]))
        least = 0 if mentions(COUNT, name) and numbers.max() > 4 else max(CLEAR / 2, len(rows) / 10)  # not TNM's N
        if not rows.duplicated().any() and rows.apply(np.random.default_rng(0).permutation).duplicated().sum() >= least:
            return f"may count patients, since {'' if least else 'it is named so, and '}no two rows are otherwise alike"
    if (numbers > 0).mean() <= 0.85:
        return None
    is_by_stratum = not is_whole and columns.codes[name].max() < MAX_BANDS
    if is_named and (is_uneven or is_by_stratum or mentions(SAMPLING, name) or numbers.mean() > 10**4):
        return f"is named like a weight, and runs from {numbers.min():,.8g} to {numbers.max():,.8g}"
    if numbers.std() > 0.2 and abs(numbers.mean() - 1) < (0.1 if is_named else 1e-4):
        return "has a mean of 1, as standardised weights have"
    is_large = np.median(numbers) > 1000 and is_uneven and not is_whole
    has_clusters = is_large and any(columns.table[each].isin([1, 2, 3]).all() for each in columns.statuses)
    if has_clusters and any(map(_numbers_strata, columns.numbers.values())):
        return "is large and uneven, as a survey's weight is, and other columns may number its strata and clusters"
    return None


def _numbers_strata(numbers: Floats) -> bool:
    """Return whether a column is a run of whole numbers that are about equally common, and are no years or ages."""
    counts = pd.Series(numbers).value_counts()
    is_a_run = MAX_BANDS <= len(counts) == np.ptp(counts.index) + 1 and not 1900 < counts.index[0] < 2100
    return bool(is_a_run and counts.min() > max(counts.mean() / 2, CLEAR))
