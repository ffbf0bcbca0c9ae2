"""What an analysis declares, and what it is given."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import pandas as pd

from survcli.arrays import Floats
from survcli.cohort import Cohort
from survcli.evaluation.section import SCORES, Section
from survcli.evaluation.settings import Evaluation
from survcli.outcomes import Feature

if TYPE_CHECKING:  # importing them loads torch, which `survcli runs` does not need
    from matplotlib.figure import Figure

    from survcli.data.prepared import Partition
    from survcli.evaluation.predictions.base import Predictions
    from survcli.evaluation.predictors.base import Predictor
    from survcli.models.base import Recipe

P = TypeVar("P", bound="Predictions")
R = TypeVar("R", bound="Predictor")

SURVIVAL = frozenset({"survival", "slides", "joint"})  # kinds of model, as `Estimator.analysis` names them
TARGETS = frozenset({"classes", "numbers"})
EVERY_KIND = SURVIVAL | TARGETS | {"landmarks", "phenotypes"}
# A report replaces this in a caption with a sentence such as "These are the 177 test patients."
SCORED = "{scored}"
SMALL = "Groups of fewer than five patients are not described."
HIDDEN_COUNTS = "A count below five is hidden, and those that would give it away are ranges."
FROM_ENTRY = "A row counts in its group from its entry, so a patient with start/stop rows can be in several. "

Draw = Callable[[pd.DataFrame, str | None], "Figure"]  # It is given a figure's points and the unit of time.


@dataclass(frozen=True, kw_only=True)
class Scored(Generic[P]):
    """Predictions alone, which may be a stored run's or another tool's."""

    kind: str
    label: str  # of the model, for the sentences
    predictions: P  # the rows that are stored
    splits: Mapping[str, P]  # the rows that are scored, with their censoring weights
    settings: Evaluation
    predictor: "Predictor | None" = None
    earlier: Section = field(default_factory=Section)  # what the analyses before this one have found

    @property
    def role(self) -> str:
        """Return the split that the report describes: `test`, unless no patients were kept for testing."""
        return list(self.splits)[-1]

    @property
    def scored(self) -> P:
        return self.splits[self.role]

    @property
    def is_test(self) -> bool:
        return self.role == "test"


@dataclass(frozen=True, kw_only=True)
class Tested(Scored[P], Generic[P, R]):
    """Predictions with the model and the patients' covariates, as in a training run or an external validation."""

    predictor: R
    cohort: Cohort  # all the patients
    patients: Cohort  # those of the `scored` rows, in their order
    fits: Sequence[tuple[R, Cohort]]  # the model with the scored patients, or each fold's with its own
    times: Floats


@dataclass(frozen=True, kw_only=True)
class Developed(Tested[P, R]):
    """All that a training run has."""

    learning: Cohort  # the training and validation patients of the saved model
    parts: Sequence["Partition"]  # the split, or the folds, if they have test patients
    recipe: "Recipe"


class Heading(Enum):
    """The headings of the report, in the order of a paper."""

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


class Exhibit(NamedTuple):
    """The title and caption of a table or a figure, and its place in the report."""

    title: str
    caption: str
    heading: Heading = Heading.OTHER
    leads: bool = False  # the conclusion rests on it, so it is first under its heading and is printed on the terminal
    variants: Mapping[str, tuple[str, str]] = {}  # the title and caption to use instead, if the table has that column
    additions: Mapping[str, str] = {}  # a sentence to add to the caption, if the table has that column
    draw: Draw | None = None  # a figure
    has_users_headings: bool = False  # its columns are named by the user, so their names mean nothing to us
    rows_shown: int | None = None  # on the page, of a long list that is meant for programs
    times: Collection[str] = ()  # columns that hold measured times, beside those that `report/times.py` knows by name
    is_detail: bool = False  # few readers need it, so the page folds it away

    def for_columns(self, columns: Collection[str]) -> "Exhibit":
        title, caption = next((self.variants[name] for name in self.variants if name in columns), self[:2])
        start, scored, end = caption.partition(f" {SCORED}")
        added = "".join(f" {sentence}" for name, sentence in self.additions.items() if name in columns)
        caption = start + added + scored + end
        return self._replace(title=title, caption=caption, variants={}, additions={})


@dataclass(frozen=True, kw_only=True)
class Analysis:
    """One part of the report. It is skipped by name for an outcome with a feature that it does not list."""

    label: str  # as in "the report leaves out the decision curve"
    run: Callable[[Any], Section]  # It is given what it `needs`.
    needs: type[Scored]
    supports: frozenset[Feature]
    kinds: Collection[str] = SURVIVAL
    key: str | None = None  # the key of `evaluation` that governs it, and may switch it off
    when: Callable[[Any], object] | None = None  # any further condition on what it is given
    tables: Mapping[str, Exhibit] = field(default_factory=dict)
    figures: Mapping[str, Exhibit] = field(default_factory=dict)

    def is_wanted(self, given: Scored) -> bool:
        if given.kind not in self.kinds or not isinstance(given, self.needs):
            return False
        return self.key not in given.settings.switched_off and (self.when is None or bool(self.when(given)))

    @property
    def origin(self) -> str | None:
        """Return the name under which a run stores what this made, so that `evaluate RUN` can replace or drop it."""
        return SCORES if self.needs is Scored else self.key
