"""A visit's outcome is its labels, the event within a horizon, or the follow-up that remains."""

from dataclasses import replace

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.cohort import Cohort, VisitCohort
from survcli.data.table.labels import as_known
from survcli.errors import InputError
from survcli.outcomes import Outcome
from survcli.settings import Settings

EVENT = "event"
MAX_CLASSES = 50


class Labels(Settings):
    """Lists each label's classes, its reference first. Probabilities have a column for each of them."""

    classes: dict[str, list[str]]

    @classmethod
    def fit(cls, train: Cohort) -> "Labels":
        if not train.has_targets:
            return cls(classes={EVENT: ["0", "1"]})
        classes = {
            name: list(column.cat.remove_unused_categories().cat.categories) for name, column in train.targets.items()
        }
        for name, found in classes.items():
            if not 2 <= len(found) <= MAX_CLASSES:
                raise InputError(
                    f'column "{name}" (data.target) has {len(found):,} values in the training rows.\n'
                    f"A label needs from 2 to {MAX_CLASSES} classes."
                )
        return cls(classes=classes)

    @property
    def sizes(self) -> list[int]:
        return [len(classes) for classes in self.classes.values()]

    @property
    def columns(self) -> list[str]:
        return [f"p_{name}={each}" for name, classes in self.classes.items() for each in classes]

    def risk(self, probabilities: Floats) -> Floats:
        """Return the probability of any class but the reference, averaged over the labels."""
        return 1 - probabilities[:, np.cumsum(self.sizes) - self.sizes].mean(1)

    def indicators(self, observed: pd.DataFrame) -> Floats:
        """Turn the columns `y_<label>` into indicators, [visits, classes]. An unknown label's are all 0."""
        codes = [as_known(observed[f"y_{name}"], classes).codes for name, classes in self.classes.items()]
        return np.hstack(
            [1.0 * (each[:, None] == np.arange(size)) for each, size in zip(codes, self.sizes, strict=True)]
        )

    def unseen(self, observed: pd.DataFrame) -> list[pd.Series]:
        """Return the values that are none of their label's classes, as a series for each label that has any."""
        given = (observed[f"y_{name}"].dropna().rename(name) for name in self.classes)
        found = (each[as_known(each, self.classes[str(each.name)]).isna()] for each in given)
        return [each for each in found if len(each)]


def remaining_follow_up(visits: Cohort) -> Outcome:
    """Return each visit's outcome, with its time counted from the visit."""
    return replace(visits.outcome, time=visits.time - visits.of_kind(VisitCohort).visit)
