"""Models of a class or a number."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd

from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort
from survcli.errors import InputError, listing
from survcli.models.base import Model


@dataclass
class TargetModel(Model):
    """Its estimates are [patients, classes] of probabilities, or [patients, 1] of numbers."""

    # For a model that learned from Vl too, its estimates for Vl's rows when each was left out.
    out_of_fold: Floats | None = field(default=None, kw_only=True)
    # Plainer models to stand beside it, from encoded rows to estimates. They are not saved.
    rivals: dict[str, Callable[[Floats], Floats]] = field(default_factory=dict, kw_only=True)

    @abstractmethod
    def estimates(self, x: Floats) -> Floats: ...


@dataclass
class ClassModel(TargetModel):
    classes: list[str] = field(kw_only=True)
    losses: Floats = field(kw_only=True)  # [true class, decision]

    def decide(self, probabilities: Floats) -> Indices:
        """The class of least expected loss."""
        return (probabilities @ self.losses).argmin(1)


def numbers_of(cohort: Cohort) -> Floats:
    target = cohort.targets.iloc[:, 0]
    if isinstance(target.dtype, pd.CategoricalDtype):
        raise InputError(
            f'column "{target.name}" (data.target) holds {listing(target.cat.categories)}, which are not all numbers.\n'
            "For a class, use model=pnn."
        )
    return target.to_numpy(float)
