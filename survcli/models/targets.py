"""Models that predict a class or a number, which is the target."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd

from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort
from survcli.errors import InputError, listing
from survcli.models.base import Model, patient_trials
from survcli.plug_ins import Trials, is_plug_in


@dataclass
class TargetModel(Model):
    """A target model estimates a number, or the probability of each class."""

    # A model that also learned from the validation patients has their leave-one-out estimates here.
    out_of_fold: Floats | None = field(default=None, kw_only=True)
    # The report compares it with these simpler models, which map encoded rows to estimates. They are not saved.
    rivals: dict[str, Callable[[Floats], Floats]] = field(default_factory=dict, kw_only=True)

    @abstractmethod
    def estimates(self, x: Floats) -> Floats:
        """Return probabilities [rows, classes], or numbers [rows, 1], for encoded rows."""

    def trials(self) -> Trials:
        return patient_trials("estimates", self.inputs, lambda patients: self.estimates(self.encode(patients)))


@dataclass
class ClassModel(TargetModel):
    classes: list[str] = field(kw_only=True)
    losses: Floats = field(kw_only=True)  # [true class, decision]

    def decide(self, probabilities: Floats) -> Indices:
        """Return, for each row, the class with the least expected loss."""
        return (probabilities @ self.losses).argmin(1)

    def trials(self) -> Trials:
        decisions = patient_trials(
            "decisions", self.inputs, lambda each: self.decide(self.estimates(self.encode(each)))
        )
        return super().trials() | decisions if is_plug_in(type(self).decide) else super().trials()


def numbers_of(cohort: Cohort) -> Floats:
    """Return the cohort's target, and refuse it unless it is numeric."""
    target = cohort.targets.iloc[:, 0]
    if isinstance(target.dtype, pd.CategoricalDtype):
        raise InputError(
            f'column "{target.name}" (data.target) holds {listing(target.cat.categories)}, which are not all numbers.\n'
            "For a class, use model=pnn."
        )
    return target.to_numpy(float)
