"""From a cohort's columns to the inputs of a model."""

import numpy as np
import pandas as pd

from survcli.cohort import Cohort, Remarks
from survcli.data.encoder import Encoder, lacking
from survcli.data.table.values import match_labels
from survcli.errors import InputError, counted
from survcli.losses.base import Loss
from survcli.settings import Settings
from survcli.training.sample import Sample

MAX_ARMS = 20


class Inputs(Settings):
    """How a cohort becomes what a loss and a network take, as learned from the training rows."""

    encoder: Encoder
    strata: str | None  # the column of strata, if the loss has a use for them
    known_strata: list[str]
    treatment: str | None
    arms: list[str]

    @classmethod
    def fit(cls, train: Cohort, loss: Loss, remarks: Remarks) -> "Inputs":
        strata, treatment = train.strata if loss.stratified else None, train.treatment
        # The treatment comes first, so that it is kept if another column is a copy of it.
        names = sorted((name for name in train.covariates if name != strata), key=lambda name: name != treatment)
        known_strata, arms = (
            list(train.covariates[name].cat.remove_unused_categories().cat.categories) if name else []
            for name in (strata, treatment)
        )
        if treatment and not 2 <= len(arms) <= MAX_ARMS:
            raise InputError(
                f'column "{treatment}" (data.treatment) has {counted(len(arms), "value")} in the training rows.\n'
                f"A treatment needs from 2 to {MAX_ARMS} arms."
            )
        encoder = Encoder.fit(train.covariates[names], remarks)
        return cls(encoder=encoder, strata=strata, known_strata=known_strata, treatment=treatment, arms=arms)

    @property
    def columns(self) -> dict[str, list[str] | None]:
        """What prediction needs: each column's levels, or None if it is a number."""
        columns = {variable.name: variable.levels for variable in self.encoder.variables}
        return columns | ({self.strata: self.known_strata} if self.strata else {})

    def note_unseen(self, covariates: pd.DataFrame, remarks: Remarks) -> None:
        self.encoder.note_unseen(covariates, remarks)
        strata = self.strata_of(covariates)
        if strata is not None and strata.isna().any():
            unseen = covariates[self.strata][strata.isna()]
            remarks.note(f"{lacking(unseen)}; they get the baseline hazard of all strata pooled.")

    def strata_of(self, covariates: pd.DataFrame) -> pd.Categorical | None:
        return _as_known(covariates[self.strata], self.known_strata) if self.strata else None

    def arm_of(self, covariates: pd.DataFrame) -> pd.Series:
        """As the training rows spell it, if they have it."""
        given = covariates[self.treatment]
        return pd.Series(_as_known(given, self.arms)).astype(object).fillna(given.astype(object))

    def sample(self, cohort: Cohort) -> Sample:
        return Sample(self.encoder.transform(cohort.covariates), cohort.stratified_by(self.strata))


def _as_known(column: pd.Series, known: list[str]) -> pd.Categorical:
    """The labels as `known` spells them; missing where it lacks them."""
    labels = pd.Categorical(column)
    return pd.Categorical.from_codes(np.append(match_labels(list(labels.categories), known), -1)[labels.codes], known)
