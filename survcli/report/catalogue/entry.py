"""An entry gives a table or a figure its title, its caption and its place in the report."""

from collections.abc import Collection, Mapping
from enum import Enum
from typing import NamedTuple

# A report replaces these in a caption with a sentence such as "These are the 177 test patients." and with "days".
SCORED, TIME_UNIT = "{scored}", "{time unit}"
SMALL = "Groups of fewer than five patients are not described."
FROM_ENTRY = "A row counts in its group from its entry, so a patient with start/stop rows can be in several. "


class Heading(Enum):
    """These are the headings of the report, in the order of a paper."""

    PATIENTS = "Patients"
    PUBLISHED = "Beside the published results"
    SELECTION = "Choice of the model"
    MODEL = "The model"
    PHENOTYPES = "Phenotypes"
    PERFORMANCE = "Performance"
    CALIBRATION = "Calibration"
    USEFULNESS = "Clinical usefulness"
    RISK_GROUPS = "Risk groups"
    TREATMENT = "Treatment"
    COMPARISON = "Comparison with other models"
    SUBGROUPS = "Subgroups"
    STABILITY = "Stability and sample size"
    EXPLANATION = "What drives the predictions"
    ASSUMPTIONS = "Checks of assumptions"
    OTHER = "Other results"


class Entry(NamedTuple):
    title: str
    caption: str
    heading: Heading = Heading.OTHER
    leads: bool = False  # the conclusion rests on it, so it is first under its heading and is printed on the terminal
    variants: Mapping[str, tuple[str, str]] = {}  # the title and caption to use instead, if the table has that column
    additions: Mapping[str, str] = {}  # a sentence to add to the caption, if the table has that column

    def for_columns(self, columns: Collection[str]) -> "Entry":
        title, caption = next((self.variants[name] for name in self.variants if name in columns), self[:2])
        start, scored, end = caption.partition(f" {SCORED}")
        added = "".join(f" {sentence}" for name, sentence in self.additions.items() if name in columns)
        caption = start + added + scored + end
        return self._replace(title=title, caption=caption, variants={}, additions={})
