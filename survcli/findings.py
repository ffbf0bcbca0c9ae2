"""A finding is one sentence of a report, with how prominently it is shown and a code for what it says.

Programs recognise a finding by its code, never by its wording. Codes are stored in run folders, so they do not change.
"""

from enum import Enum, StrEnum, auto
from typing import Any, NamedTuple


class Severity(Enum):
    """How prominently a finding is shown. The first three make up the conclusion, in this order."""

    HEADLINE = "a main result, which is one short sentence with one figure"
    CAVEAT = "a qualification of the main result"
    ALERT = "a doubt about the data, or a change that the audit made to it"
    REMARK = "how the data were read or the model was fitted, which is a note that the terminal always shows"
    NOTE = "a detail, which is listed apart from the conclusion"


class Claim(StrEnum):
    """What a conclusion can assert from a test or an interval, and so can assert by chance.

    A finding has one of these codes only when it makes the claim. "Does not clearly beat" has none.
    """

    PREDICTS = auto()
    WORSE_THAN_CHANCE = auto()
    WRONG_ON_AVERAGE = auto()  # the predicted risks are too high or too low
    WRONG_SPREAD = auto()  # they are too close together or too far apart
    DEPENDENT_CENSORING = auto()
    HAZARD_NOT_CONSTANT = auto()
    EFFECTS_CHANGE = auto()  # with time, so the hazards are not proportional
    BEATS_BASELINE = auto()  # a simpler model that was fitted beside it, or an existing score
    WORSE_THAN_BASELINE = auto()
    BEATS_OTHER_RUN = auto()
    SITE_PREDICTS = auto()
    IMAGE_IS_PROGNOSTIC = auto()
    MODALITY_ADDS = auto()
    PERSONALISING_HELPS = auto()
    ONE_ARM_IS_BEST = auto()  # of a treatment, for everyone
    ARMS_UNBALANCED = auto()  # even after weighting by propensity
    PHENOTYPES_DIFFER = auto()


class Circumstance(StrEnum):
    """A fact about a run that a later command must recognise."""

    KEPT_LEAK = auto()  # a column that may be part of the outcome was kept, as the user asked
    NOT_CONVERGED = auto()


Code = Claim | Circumstance
CODES: dict[str, Code] = {code.value: code for kind in (Claim, Circumstance) for code in kind}


class Finding(NamedTuple):
    text: str
    severity: Severity
    code: Code | None = None
    topic: str = ""  # under which the page's first findings show a headline or a caveat; it is not stored

    def stored(self) -> dict[str, str | None]:
        """Return the finding as run.json and prepared.json hold it."""
        return {"text": self.text, "severity": self.severity.name.lower(), "code": self.code}

    @classmethod
    def from_stored(cls, values: dict[str, Any]) -> "Finding":
        return cls(values["text"], Severity[values["severity"].upper()], CODES.get(values["code"]))


def headline(text: str, code: Code | None = None, topic: str = "") -> Finding:
    return Finding(text, Severity.HEADLINE, code, topic)


def caveat(text: str, code: Code | None = None, topic: str = "") -> Finding:
    return Finding(text, Severity.CAVEAT, code, topic)


def alert(text: str, code: Code | None = None) -> Finding:
    return Finding(text, Severity.ALERT, code)


def note(text: str, code: Code | None = None) -> Finding:
    return Finding(text, Severity.NOTE, code)
