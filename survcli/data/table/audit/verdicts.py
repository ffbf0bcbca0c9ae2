"""A column that is tied to the outcome or to the sampling is left out, asked about, or kept with an alert."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from survcli.cohort import Cohort, Remarks
from survcli.data.table.questions import Problems, Question
from survcli.errors import listing
from survcli.findings import Circumstance

NOT_FITTED = "survcli fits only right-censored times, and taking either bound for the time would bias the risks."
IS_A_COHORT = "that the rows are a whole cohort, or a simple random sample of one"
FAVOURS_NO_CASES = f"{IS_A_COHORT}. If cases were favoured, then without weights even the hazard ratios are biased"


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


ONLY_FOR_SURVIVORS = Leak(Verdict.DOUBTFUL, "is filled only for patients who were followed for some time")


def without_leaks(
    cohort: Cohort, leaks: dict[str, Leak], forced: Collection[str], problems: Problems, remarks: Remarks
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
