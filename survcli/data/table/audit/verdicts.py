"""A covariate that looks like part of the outcome is left out, asked about, or kept with an alert."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import Enum, auto

from survcli.cohort import Cohort, Remarks
from survcli.data.table.questions import Problems, Question, typed_key
from survcli.errors import listing
from survcli.findings import Circumstance


class Verdict(Enum):
    RESTATED = auto()  # ask, since it is the outcome itself and the keys may name the wrong columns
    EVIDENT = auto()  # leave it out
    DOUBTFUL = auto()  # ask
    ODD = auto()  # keep it, and say what is odd


@dataclass(frozen=True)
class Leak:
    verdict: Verdict
    reason: str  # completes 'Column "x" ...'
    is_status: bool = False  # whether one of its values implies the event, or its absence


ONLY_FOR_SURVIVORS = Leak(Verdict.DOUBTFUL, "is filled only for patients who were followed for some time")
ENTRY = Leak(Verdict.DOUBTFUL, "never exceeds the time")


def without_leaks(
    cohort: Cohort, leaks: dict[str, Leak], forced: Collection[str], problems: Problems, remarks: Remarks
) -> Cohort:
    """Leave out the evident leaks and ask about the others. The conclusion names any that was `forced` in."""
    leaks = {name: leak for name, leak in leaks.items() if name in cohort.covariates}
    told = {name: f'"{name}" {leak.reason}' for name, leak in leaks.items()}
    free = {name: leak.verdict for name, leak in leaks.items() if name not in forced}
    if kept := [told[name] for name, leak in leaks.items() if name in forced and leak.verdict != Verdict.ODD]:
        doubt = "These covariates were kept as asked, but may be part of the outcome and flatter every score"
        remarks.alert(f"{doubt}: {listing(kept)}.", Circumstance.KEPT_LEAK)
    if odd := [told[name] for name, verdict in free.items() if verdict == Verdict.ODD]:
        remarks.alert(f"Check that these are known when follow-up starts: {listing(odd)}.")
    for name in [name for name in free if leaks[name] == ENTRY]:
        problems.append(_entry_question(name))
        del free[name]
    evident = [name for name, verdict in free.items() if verdict == Verdict.EVIDENT]
    if asked := [name for name, verdict in free.items() if verdict in (Verdict.RESTATED, Verdict.DOUBTFUL)]:
        problems.append(
            Question(
                f"some covariates seem to be part of the outcome: {listing([told[n] for n in asked + evident], 20)}.\n"
                "A covariate must be known when follow-up starts.",
                trust=asked,
                drop=asked + evident,
            )
        )
    if evident:
        remarks.alert(f"Left out as part of the outcome: {listing(told[name] for name in evident)}.")
        remarks.left_out |= {name: leaks[name].reason for name in evident}
    return replace(cohort, covariates=cohort.covariates.drop(columns=evident)) if evident else cohort


def _entry_question(name: str) -> Question:
    return Question(
        f'column "{name}" {ENTRY.reason}. If it is when a patient came under observation, such as the age at entry, '
        "that is delayed entry.\nIf it is the time of another event, list it in data.drop. To analyse the time since "
        f"entry instead, add {typed_key('start', name)} data.subtract_start=true.",
        trust=[name],
        entry=name,
    )
