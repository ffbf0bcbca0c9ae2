"""The catalogue has an entry for every table and figure. Under a heading, they are shown in the order given here.

To add one, give its title, caption and `Heading` in the file of its topic, and any column headings in columns.py.
Name a column `covariate` or `term` if it holds the names of covariates, so that the user's labels replace them.
"""

from collections.abc import Collection

from survcli.report.catalogue import (
    development,
    explanation,
    papers,
    patients,
    regression,
    selection,
    slides,
    targets,
    treatments,
    validation,
    visits,
)
from survcli.report.catalogue.columns import HEADINGS, PAPER_HEADINGS
from survcli.report.catalogue.entry import SCORED, TIME_UNIT, Entry, Heading

__all__ = [
    "BY_HORIZON",
    "FIGURES",
    "HEADINGS",
    "PAPER_HEADINGS",
    "PAPER_TERMS",
    "SCORED",
    "TABLES",
    "TIME_UNIT",
    "Entry",
    "Heading",
    "entries_for",
]

_TOPICS = (
    patients,
    regression,
    validation,
    development,
    explanation,
    selection,
    treatments,
    slides,
    visits,
    targets,
    papers,
)
TABLES: dict[str, Entry] = {name: entry for topic in _TOPICS for name, entry in topic.TABLES.items()}
FIGURES: dict[str, Entry] = {name: entry for topic in _TOPICS for name, entry in topic.FIGURES.items()}
BY_HORIZON = Entry(
    "Performance at each horizon",
    "With 95% intervals. Higher is better for AUC and scaled Brier, and lower for Brier; observed / expected "
    "and the calibration slope should be 1. "
    "ICI, E50 and E90 are the mean, median and 90th percentile of the error in a patient's risk.",
)
# Only these tables say Tr, Vl, Ts and Le, as Ciampi and Lechevallier do. The others use words.
PAPER_TERMS = (
    "selection",
    "bias",
    "bias_overall",
    "comparison",
    "refit",
    *(name for name in TABLES if "ciampi" in name),
)


def entries_for(names: Collection[str], catalogue: dict[str, Entry]) -> dict[str, Entry]:
    """Return the entries in the catalogue's order. A plug-in's own names come last, and are their own titles."""
    listed = {name: entry for name, entry in catalogue.items() if name in names}
    return listed | {name: Entry(name, "") for name in names if name not in catalogue}
